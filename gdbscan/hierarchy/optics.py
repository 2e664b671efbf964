"""OPTICS (Ankerst, Breunig, Kriegel and Sander 1999): the function, its result, and the xi method.

The module `ordering` computes the order of the rows. The *reachability plot* shows their
reachabilities in that order, and the xi method finds clusters as its valleys. A step of the plot is
*steep* if its lower end is at most 1 - xi times its higher end. A valley lies between a run of
steep steps down and a run of steep steps up, its two *walls*. The rules for that are
scikit-learn's, except that a far outlier at the end of the order stays out.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Floats, Rows, ranks
from gdbscan.binding import Bound, bind, core_or_count
from gdbscan.data import Key
from gdbscan.distributed.pool import employing
from gdbscan.docstrings import documented
from gdbscan.engine.additive import Additive
from gdbscan.engine.gdbscan import NOISE
from gdbscan.hierarchy.attaching import AttachingPredictor, CoreRule
from gdbscan.hierarchy.candidates import forest_and_candidates
from gdbscan.hierarchy.density import Density, FlatClustering, widest_ball
from gdbscan.hierarchy.ordering import ClusterOrder, cluster_order, merged_orders
from gdbscan.hierarchy.parts import joined_forests, parts
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import MetricOption
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.indexes import Index
from gdbscan.results import fields
from gdbscan.results.predictor import Predictor
from gdbscan.results.views import recall_note
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.spaces.magnified import magnified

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
        # A part is a set of rows with no edge to any other. Without `by=` there is just one. Its
        # graph has one vertex for each set of equal rows.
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
        return Valleys(self, _xi_ranges(plot, predecessors, xi, self.min_pts, min_cluster_size))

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
        by_position = _innermost(ranges, len(ordering.order))
        super().__init__(ordering, by_position[ranks(ordering.order)])
        self.ranges = ranges

    @property
    def ordering(self) -> Ordering:
        """The ordering in which the valleys were found."""
        return self._density

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return valley_predictor(self.ordering, self.labels)


def valley_predictor(ordering: Ordering, labels: Rows) -> Predictor:
    """A predictor for clusters that are stretches of the order.

    A new object joins the cluster of its nearest row, if that row is no farther away than the
    highest reachability inside the cluster. The reachability of a valley's first row belongs to the
    wall, and so does not count.
    """
    earlier, later = ordering.order[:-1], ordering.order[1:]
    heights = ordering.reachability[later]
    is_inside = (labels[later] == labels[earlier]) & (labels[later] != NOISE) & (heights < np.inf)
    limits = np.zeros(labels.max(initial=NOISE) + 1)
    np.maximum.at(limits, labels[later[is_inside]], heights[is_inside])
    # If every row is a core at any radius, the plain distance decides.
    all_cores = CoreRule(np.zeros(len(labels)), np.ones(len(labels)), min_samples=1)
    return AttachingPredictor(ordering._recipe, labels, all_cores, limits)


# The xi method. All of it works on positions in the order.


@dataclass
class _SteepDownArea:
    start: int
    end: int
    max_in_between: float = 0
    """The highest reachability since its end: the paper's "mib"."""


def _xi_ranges(plot: Floats, predecessors: Rows, xi: float, min_pts: int, min_size: float) -> Rows:
    """The first and last position of each cluster, the inner ones first.

    `predecessors` has, for each position, that of its predecessor or -1.
    """
    # `magnified` scales up a plot whose heights are all so tiny that products would lose digits.
    heights = np.append(magnified(plot), np.inf)  # A wall closes the last valley.
    ratio = 1 - xi
    reach = heights.tolist()
    predecessor = predecessors.tolist()
    clusters = []
    downs: list[_SteepDownArea] = []  # The left walls that may still start a cluster.
    after_last_area = 0
    for start, end, is_up in _steep_areas(heights, ratio, min_pts):
        # A down area can start no more clusters once the plot has risen nearly to its top.
        highest = max(reach[after_last_area : start + 1])
        downs = [
            down for down in downs if highest <= ratio * reach[down.start] and highest < np.inf
        ]
        for down in downs:
            down.max_in_between = max(down.max_in_between, highest)
        after_last_area = end + 1
        if not is_up:
            downs.append(_SteepDownArea(start, end))
            continue
        # This area is a right wall. It closes a valley with each left wall, the nearest first,
        # unless the plot between the two rises nearly to the top of the right wall.
        for down in reversed(downs):
            if down.max_in_between > ratio * reach[end + 1]:
                continue
            first, last = _trimmed(reach, ratio, down, start, end)
            # Leave out each last row that was reached from outside (Schubert and Gertz 2018).
            while last > first and reach[last] >= reach[first]:
                if first <= predecessor[last] < last:
                    break
                last -= 1
            if last - first + 1 >= min_size and last >= start:
                clusters.append((first, last))
    return np.array(clusters, np.intp).reshape(-1, 2)


def _steep_areas(heights: Floats, ratio: float, min_pts: int) -> Iterator[tuple[int, int, bool]]:
    """The first and last position of each steep area, and whether it leads up.

    An area is a run of steep steps in one direction, with no step back, and with no more than
    `min_pts` other steps in a row.
    """
    here, after = heights[:-1], heights[1:]
    is_steep_up = (here < after) & (here <= ratio * after)
    is_steep_down = (after < here) & (after <= ratio * here)
    steep = np.flatnonzero(is_steep_up | is_steep_down)
    if not len(steep):
        return iter(())
    is_up = is_steep_up[steep]
    # For the gap from each steep step to the next, count the steps that rise and that fall. An area
    # ends where the direction turns, or where the gap has a step back or is too long.
    rises = np.diff(np.cumsum(after > here)[steep])
    falls = np.diff(np.cumsum(after < here)[steep])
    steps_back = np.where(is_up[1:], falls, rises)
    breaks = (is_up[1:] != is_up[:-1]) | (steps_back > 0) | (np.diff(steep) > min_pts + 1)
    is_first = np.append(True, breaks)
    is_last = np.append(breaks, True)
    return zip(
        steep[is_first].tolist(), steep[is_last].tolist(), is_up[is_first].tolist(), strict=True
    )


def _trimmed(
    reach: list[float], ratio: float, down: _SteepDownArea, up_start: int, up_end: int
) -> tuple[int, int]:
    """The ends of a valley, once the higher of its two walls is cut to the level of the lower.

    Walls of nearly equal height stay whole. Under an infinite right wall, the last rows are also
    dropped while they lie steeply above the left wall. These are the far outliers.
    """
    first = down.start
    last = up_end
    left_wall = reach[first]
    right_wall = reach[last + 1]
    if ratio * left_wall >= right_wall:
        while first < down.end and reach[first + 1] > right_wall:
            first += 1
    elif ratio * right_wall >= left_wall:
        while last > up_start:
            is_far_outlier = right_wall == np.inf and ratio * reach[last] > left_wall
            if reach[last - 1] <= left_wall and not is_far_outlier:
                break
            last -= 1
    return first, last


def _innermost(ranges: Rows, n: int) -> Rows:
    """By position: a number for its valley, if that holds no other valley, or else -1.

    Inner valleys come first in `ranges`, so one that starts within what is `covered` holds another.
    A valley's number is its last position.
    """
    groups = np.full(n, NOISE)
    covered = -1
    for first, last in ranges.tolist():
        if first > covered:
            groups[first : last + 1] = last
            covered = last
    return groups
