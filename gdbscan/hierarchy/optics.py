"""OPTICS (Ankerst, Breunig, Kriegel and Sander 1999): the function, and its two kinds of result.

`optics` splits the rows into `parts` with no edge between them. In each it collects the few edges
that matter (`candidates`), and follows them to put the rows in order (`ordering`). The result is an
`Ordering`. Its *reachability plot* shows the rows' reachabilities in that order, and the module
`xi` finds clusters as the `Valleys` of that plot.
"""

import functools
import math
from typing import Any

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Floats, Rows, ranks
from gdbscan.binding import Bound, bind, core_or_count
from gdbscan.data import Key
from gdbscan.distributed.pool import employing
from gdbscan.docstrings import documented
from gdbscan.engine.additive import Additive
from gdbscan.hierarchy.candidates import forest_and_candidates
from gdbscan.hierarchy.density import Density, FlatClustering, widest_ball
from gdbscan.hierarchy.ordering import ClusterOrder, cluster_order, merged_orders
from gdbscan.hierarchy.parts import joined_forests, parts
from gdbscan.hierarchy.predictor import valley_predictor
from gdbscan.hierarchy.xi import innermost, valleys
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import MetricOption
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.indexes import Index
from gdbscan.results import fields
from gdbscan.results.predictor import Predictor
from gdbscan.results.views import recall_note
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run

_DEFAULT_MIN_SAMPLES = 5
_LARGEST_COUNT = 2**62  # A count must fit a 64-bit integer.


@documented
def optics(
    data: Any,
    min_samples: float | None = None,
    *,
    max_eps: float = math.inf,
    core: Any = None,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    by: Any = None,
    where: Any = None,
    weights: Any = None,
    duplicates: str = "count",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
    executor: Any = None,
) -> "Ordering":
    """Put the objects in an order that shows their clusters at every radius.

    The next object is always the one that those before it reach at the smallest radius, its
    reachability. Clusters are then the valleys in the plot of those radii.

    Parameters
    ----------
    {data}
    min_samples : float, default 5
        The neighbours that a core needs, itself included. With `weights`, their total weight.
    max_eps : float or timedelta, default infinity
        The largest radius. A smaller one saves time.
    core : core predicate, optional
        In place of `min_samples`. It must stay true as the radius grows.
    {metric}
    {key}
    {index}
    {by}
    {where}
    {weights}
    {duplicates}
    {n_jobs}
    {progress}
    {executor}

    Returns
    -------
    Ordering
        The `order` and each row's `reachability`. Its methods `cut` and `xi` give clusters.

    Notes
    -----
    Memory is linear. The time is that of a search for each object's `min_samples` nearest, and of
    a minimum spanning tree: about n log n where an index prunes well, and quadratic at worst.
    Among equal reachabilities, the lowest row comes first.

    Examples
    --------
    >>> ordering = gd.optics([0, 1, 2, 50, 51, 52], min_samples=2)
    >>> ordering.reachability[ordering.order]
    array([inf,  1.,  1., 48.,  1.,  1.])

    References
    ----------
    Ankerst, Breunig, Kriegel and Sander (1999), "OPTICS: ordering points to identify the
    clustering structure".
    """
    ball = widest_ball(max_eps, metric, index)
    with Run(n_jobs, progress) as run, employing(executor, run):
        predicate = core_or_count(core, min_samples, _DEFAULT_MIN_SAMPLES, weights)
        bound = bind(data, ball, predicate, key, by, weights, duplicates, run, where=where)
        forests = []
        orders = []
        ball_sizes = np.zeros(bound.data.n, np.intp)
        # Without `by=` there is just one part. Its graph has a vertex for each set of equal rows.
        for rows, graph in parts(bound, run):
            core_distances, forest, candidates = forest_and_candidates(graph)
            with run.step("order"):
                orders.append((rows, cluster_order(graph, core_distances, candidates)))
            forests.append((rows, *graph.with_duplicates(core_distances, forest)))
            ball_sizes[rows] = graph.ball_sizes[graph.duplicates.sets]
        core_distances, forest = joined_forests(bound.data.n, forests)
        order = merged_orders(bound.data.n, orders)
    if core is None and weights is None:
        min_pts = int(min_samples or _DEFAULT_MIN_SAMPLES)
    else:
        min_pts = _typical_core_size(bound.cores, ball_sizes[core_distances < np.inf])
    return Ordering(bound, core_distances, forest, run.stats(), order, min_pts)


def _typical_core_size(cores: Cores, ball_sizes: Rows) -> int:
    """About how many rows make a core, which the xi method needs in place of `min_samples`.

    Under weights, it is how many rows of mean weight reach the threshold. Under any other core
    predicate, it is the median number of rows within a core distance.
    """
    if not isinstance(cores, Additive):
        return math.ceil(np.median(ball_sizes)) if ball_sizes.any() else 1
    total = cores.weights.sum(dtype=float)
    if not total:
        return 1
    return max(1, math.ceil(min(cores.threshold * len(cores.weights) / total, _LARGEST_COUNT)))


def _permutation_field(value: Any, n: int, n_clusters: int) -> Rows:
    order = fields.rows(value, n, n)
    fields.expect(np.bincount(order, minlength=n).all(), "the order")
    return order


class Ordering(Density, saved_as="Ordering"):
    """The result of `optics`: an order that puts each cluster, at every radius, in one stretch.

    Attributes
    ----------
    order : ndarray of int
        The rows, in that order.
    reachability : ndarray of float64
        By row. `reachability[order]` is the reachability plot.
    predecessor : ndarray of int
        By row: the row that gave it its reachability, or -1.
    core_distances : ndarray of float64
        By row: the smallest radius at which it is a core, or infinity.
    max_eps : float
        The largest radius at which it can be cut.
    min_pts : int
        `min_samples` or, for weights and other core predicates, the rows of a typical core.
    stats : dict
        The `index` that was used and the `reason`, `distance_calls`, and `seconds` by step.

    Examples
    --------
    >>> gd.optics([0, 50, 1, 51], min_samples=2).order
    array([0, 2, 1, 3])
    """

    # The attributes that a file stores, each with a function `(value, n_rows, n_clusters)` that
    # checks it on loading.
    saved_fields = Density.saved_fields | {
        "order": _permutation_field,
        "reachability": fields.scores_field,
        "predecessor": lambda value, n, k: fields.rows(value, n, n, -1),
        "min_pts": fields.count_field,
    }

    def __init__(
        self,
        bound: Bound,
        core: Floats,
        forest: Pairs,
        stats: dict[str, Any],
        order: ClusterOrder,
        min_pts: int,
    ) -> None:
        super().__init__(bound, core, forest, stats)
        self.order, self.reachability, self.predecessor = order
        self.min_pts = min_pts

    def xi(self, xi: float = 0.05, min_cluster_size: int | None = None) -> "Valleys":
        """Find the valleys of the reachability plot that have steep walls.

        Parameters
        ----------
        xi : float, default 0.05
            From 0 to below 1. A step is steep if the lower end is at least this share below the
            higher. A larger value finds fewer clusters.
        min_cluster_size : int, optional
            The least number of rows in a valley, whatever their weights. By default `min_pts`.

        Returns
        -------
        Valleys
            A `Clustering` of the innermost valleys, with the `ranges` of all.

        Notes
        -----
        It measures no distance. The time is linear, plus the number of steep areas times the depth
        to which they nest.

        Examples
        --------
        >>> gd.optics([0, 1, 2, 3, 40, 50, 60, 70, 500], min_samples=3).xi(0.3).labels
        array([ 0,  0,  0,  0,  1,  1,  1,  1, -1])

        References
        ----------
        Schubert and Gertz (2018), "Improving the cluster structure extracted from OPTICS plots".
        """
        checks.number("xi", xi, least=0)
        if xi >= 1:
            raise ValueError(errors.argument("xi") + f" is a share, and must be below 1, not {xi}.")
        if min_cluster_size is None:
            min_cluster_size = self.min_pts
        checks.whole("min_cluster_size", min_cluster_size)
        # The xi method works on positions. `ranks(order)` gives the position of each row.
        rows = self.predecessor[self.order]
        predecessors = np.where(rows < 0, -1, ranks(self.order)[rows])
        plot = self.reachability[self.order]
        return Valleys(self, valleys(plot, predecessors, xi, self.min_pts, min_cluster_size))

    def __repr__(self) -> str:
        return f"<Ordering of {len(self.order):,} objects{recall_note(self.stats)}>"


class Valleys(FlatClustering, saved_as="Valleys"):
    """The innermost clusters that `Ordering.xi` finds. It is a `Clustering` with no borders.

    Attributes
    ----------
    labels : ndarray of int
        The cluster of each row, numbered from 0 by first member. Noise is -1.
    ranges : ndarray of int, of shape (k, 2)
        The first and last position in `ordering.order` of every valley, nested ones first.
    ordering : Ordering
        The ordering in which they were found.

    Examples
    --------
    >>> gd.optics([0, 1, 2, 50, 51, 52], min_samples=2).xi().ranges.tolist()
    [[0, 2], [3, 5], [0, 5]]
    """

    _density: Ordering

    saved_fields = FlatClustering.saved_fields | {
        "ranges": lambda value, n, k: fields.array(value, "i", None, 2),
    }
    # A file stores the whole ordering inside the valleys.
    saved_results = {"_density": "Ordering"}  # noqa: RUF012

    def __init__(self, ordering: Ordering, ranges: Rows) -> None:
        by_position = innermost(ranges, len(ordering.order))
        super().__init__(ordering, by_position[ranks(ordering.order)])
        self.ranges = ranges

    @property
    def ordering(self) -> Ordering:
        """The ordering in which the valleys were found."""
        return self._density

    @functools.cached_property
    def _predictor(self) -> Predictor:
        ordering = self.ordering
        return valley_predictor(
            ordering._recipe, self.labels, ordering.order, ordering.reachability
        )
