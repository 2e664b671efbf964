"""`suggest_eps`: a radius for DBSCAN, from the data alone.

The k-distance curve is the objects' core distances in ascending order. For points, the suggestion
is the knee of that curve (Ester, Kriegel, Sander and Xu 1996). Among names and sets, most clusters
are tiny and the curve has no such bend. For those it is the radius at which the clusters are most
stable.

As the radius grows, the components of the single-linkage tree form and merge. A component *lives*
from the radius at which it forms to that at which it merges into a larger one. Its *stability* is
its number of rows times that span, much as in HDBSCAN (Campello, Moulavi and Sander 2013). The
score of a radius is the total stability of the components that live at it, less a penalty if one
of them dominates. The constants of the score are heuristic, and come from no paper.

Invariant: a component that forms and merges at one radius counts for nothing, so no order of tied
edges changes the result.
"""

import decimal
import math
from typing import Any, Self

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import LARGEST, Floats
from gdbscan.binding import Bound, bind, core_or_count
from gdbscan.data import Key
from gdbscan.docstrings import documented
from gdbscan.hierarchy.dendrogram import Dendrogram, single_linkage, subtree_sums
from gdbscan.hierarchy.parts import balls_and_mask, core_distances, spanning_forest
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.measures import MetricOption
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.views import PointView
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.spaces.magnified import magnified

_KNEE_SHARE = 0.98  # The knee is sought in this share of the curve, without the far outliers.
# Weights are scaled to add up to at most this many rows, so that their squares stay finite.
_MOST_ROWS = 2.0**53

_LONE_ROW = 1 / 6  # What a row on its own counts for. At 1, leaving all rows apart would win.
_CHAIN_PENALTY = 1 / 3  # The share of the sum that is lost if one component holds all the pairs.
# A radius is ruled out once a cluster holds more than this share of both the rows and the distinct
# values, unless it has so few values that they may well be spellings of one name.
_LARGEST_SHARE = 0.6
_FEW_VALUES = 10
_SCORE_ROUNDING = 1e-9  # Scores this close are equal, whatever rounding did to the running sums.


class NoCoresError(ValueError):
    """There are too few objects for any to be a core, so there is no curve."""


class Suggestion(float):
    """The radius that `suggest_eps` proposes. It is a float, with the k-distance curve.

    Attributes
    ----------
    eps : float
        The radius, as a plain float.
    curve : ndarray of float64
        The core distances in ascending order. They are infinite for what is a core at no radius.
    share : float
        The share of the curve's objects that are cores at this radius.

    Examples
    --------
    >>> eps = gd.suggest_eps([0, 1, 2, 3, 30], min_samples=2)
    >>> eps.curve
    array([ 1.,  1.,  1.,  1., 27.])
    >>> eps.share
    0.8
    """

    curve: Floats

    def __new__(cls, eps: float, curve: Floats) -> Self:
        suggestion = super().__new__(cls, eps)
        suggestion.curve = curve
        return suggestion

    def __reduce__(self) -> tuple[type, tuple[float, Floats]]:
        return type(self), (self.eps, self.curve)

    @property
    def eps(self) -> float:
        """The radius, as a plain float."""
        return float(self)

    @property
    def share(self) -> float:
        """The share of the curve's objects that are cores at this radius."""
        return float(np.mean(self.curve <= self.eps))

    def radii(self, steps: int = 20) -> Floats:
        """Return round radii for `sweep`, up to at least twice this one.

        Parameters
        ----------
        steps : int, default 20
            How many equal steps to take.

        Returns
        -------
        ndarray of float64
            The radii. If the distances are small whole numbers, these are just 0, 1, 2 and so on,
            and stop one past the curve's end.

        Examples
        --------
        >>> gd.suggest_eps([0, 1, 2, 3, 30], min_samples=2).radii()
        array([0., 1., 2.])
        """
        finite = self.curve[self.curve < np.inf]
        # If the radius is 0, go up to the curve's end, and if that is 0 too, up to 1.
        largest = 2 * self.eps or float(finite.max()) or 1
        if (finite % 1 == 0).all() and largest <= steps:
            return np.arange(min(largest, finite.max() + 1) + 1.0)
        # The step is rounded up to one digit, in decimal so that its multiples are round too.
        step = decimal.Context(1, decimal.ROUND_UP).create_decimal(f"{largest / steps:.3g}")
        return np.array([float(step * (i + 1)) for i in range(steps)])


@documented
def suggest_eps(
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
    duplicates: str | None = None,
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> Suggestion:
    """Suggest a radius for `dbscan`. This is the radius that `eps="auto"` takes.

    For points, it is the knee of the k-distance curve. An object's k-distance is the smallest
    radius at which it is a core. In ascending order, these rise slowly through the clusters and
    steeply through the noise. The knee is where the curve, without its top 2%, lies farthest below
    the line between its ends.

    For strings, sets, sparse rows and records, it is the radius at which the clusters are most
    stable: they formed well below it, and merge only well above it.

    Parameters
    ----------
    {data}
    min_samples : float, default 5
        The neighbours that a core needs, itself included. With `weights`, their total weight.
    max_eps : float, default infinity
        Where to stop searching. A small radius saves time, and may lower the suggestion.
    core : core predicate, optional
        In place of `min_samples`. It must stay true as the radius grows.
    {metric}
    {key}
    {index}
    {by}
    {where}
    {weights}
    duplicates : {"count", "once"}, optional
        Whether every row counts towards a core, or each distinct value only once. The default is
        "once", since repeated values would pull the knee to 0. With `weights`, it is "count".
    {n_jobs}
    {progress}

    Returns
    -------
    Suggestion
        The radius as a float, which also has the `curve`.

    Notes
    -----
    A knee takes a search for each object's `min_samples` nearest, and the most stable radius
    takes as long as `hdbscan`. A curve with no clear bend has no good knee, so look at it with
    `gd.plot.k_distance`. Both rules assume that there are clusters, which `dedupe` does not.

    Examples
    --------
    >>> x = [0, 1, 2, 3, 30]
    >>> gd.dbscan(x, gd.suggest_eps(x, min_samples=2), 2).labels
    array([ 0,  0,  0,  0, -1])
    >>> gd.suggest_eps(["Meier", "Meyer", "Okafor", "Okaforr", "Lindqvist"], min_samples=2).eps
    1.0

    References
    ----------
    Ester, Kriegel, Sander and Xu (1996), "A density-based algorithm for discovering clusters in
    large spatial databases with noise".
    """
    checks.number("max_eps", max_eps, least=0)
    if duplicates is None:
        duplicates = "once" if weights is None else "count"
    with Run(n_jobs, progress) as run:
        ball = Ball(max_eps, metric, index=index)
        predicate = core_or_count(core, min_samples, 5, weights)
        bound = bind(data, ball, predicate, key, by, weights, duplicates, run, where=where)
        if not bound.cores.monotone:
            raise ValueError(
                "A k-distance curve needs cores that stay cores as the radius grows: no negative "
                "weights, and a monotone predicate. For any other, sweep over radii of your own."
            )
        if _suits_knee(bound):
            forest = None
            by_row = core_distances(bound, run)
        else:
            by_row, forest = spanning_forest(bound, run)
    curve = np.sort(by_row if bound.counted is None else by_row[bound.counted])
    if not np.isfinite(curve).any():
        which = "distinct values" if duplicates == "once" else "objects"
        cause = f"None of the {len(curve):,} {which} is a core at any radius"
        if max_eps == math.inf:
            raise NoCoresError(cause + ". Lower " + errors.argument("min_samples") + ".")
        raise ValueError(cause + " up to " + errors.argument("max_eps") + ". Raise it.")
    if forest is None:
        return Suggestion(knee(curve[curve < np.inf]), curve)
    tree = single_linkage(forest, by_row)
    return Suggestion(_most_stable_radius(tree, _rows_by_value(bound), max_eps), curve)


def _suits_knee(bound: Bound) -> bool:
    """Whether the objects are points, or at least nothing says that they are texts or sets."""
    space = balls_and_mask(bound.recipe)[0].space
    if space.view(PointView) is not None:
        return True
    if space.is_ratio:
        return False
    keys = bound.keys
    if keys.are_nodes or not isinstance(keys.values, list):
        return True
    return not any(isinstance(key, str | bytes | set | frozenset) for key in keys.values)


def _rows_by_value(bound: Bound) -> Floats:
    """How many rows have each value, given at its first row. The least weight counts as one row."""
    rows = np.arange(bound.data.n)
    weights = np.ones(len(rows)) if bound.weights is None else bound.weights.astype(float)
    first = bound.neighborhoods.twins(rows)
    totals = np.bincount(rows if first is None else first, weights, len(rows))
    least = max(weights[weights > 0].min(initial=np.inf), totals.sum() / _MOST_ROWS)
    return totals / least


def knee(curve: Floats) -> float:
    """The value at which an ascending curve lies farthest below the line between its ends."""
    body = curve[: int(_KNEE_SHARE * len(curve)) + 1]
    # Distances near the smallest float are scaled up, so that the chord loses no digits.
    heights = magnified(body)
    chord = np.linspace(heights[0], heights[-1], len(body))
    return float(body[np.argmax(chord - heights)])


def _most_stable_radius(tree: Dendrogram, rows: Floats, max_eps: float) -> float:
    """The smallest radius that has the best score.

    `rows` has, for each leaf of the tree, how many rows have its value, or 0 if it repeats the
    value of an earlier leaf.
    """
    n = len(rows)
    formed = np.concatenate([np.zeros(n), tree.height[n:]])  # The n leaves form at the radius 0.
    radii = _candidate_radii(formed, max_eps)
    # These are positions in `radii`, for each node of the tree.
    birth = np.minimum(np.searchsorted(radii, formed), len(radii) - 1)
    death = birth[tree.parent]  # A component ends where its parent forms.

    def total(by_component: Floats) -> Floats:
        """For each radius, the sum over the components that live at it."""
        gained = np.bincount(birth, by_component, len(radii))
        lost = np.bincount(death, by_component, len(radii))
        return np.cumsum(gained - lost)

    def largest(by_component: Floats) -> Floats:
        """For each radius, the maximum over the components that have formed."""
        peak = np.zeros(len(radii))
        np.maximum.at(peak, birth, by_component)
        return np.maximum.accumulate(peak)

    sizes = _component_sums(tree, rows)
    n_values = _component_sums(tree, np.sign(rows))
    heights = magnified(radii)  # Tiny radii are scaled up, so that products do not underflow.
    spans = heights[death] - heights[birth]
    stability = total(np.where(sizes > 1, sizes, _LONE_ROW * sizes) * spans)

    # A chain through unrelated objects shows as one component that holds most of the pairs.
    chained = _pairs(largest(sizes)) / np.maximum(total(_pairs(sizes)), 1)
    score = stability * (1 - _CHAIN_PENALTY * np.minimum(chained, 1))

    has_most_rows = sizes > _LARGEST_SHARE * sizes[-1]
    has_most_values = n_values > max(_LARGEST_SHARE * n_values[-1], _FEW_VALUES)
    first_ruled_out = birth[has_most_rows & has_most_values].min(initial=len(radii))
    score[first_ruled_out:] = 0
    is_best = score >= (1 - _SCORE_ROUNDING) * score.max()
    return float(radii[np.argmax(is_best)])


def _candidate_radii(formed: Floats, max_eps: float) -> Floats:
    """The distinct radii at which components form, in ascending order."""
    radii = np.unique(formed[formed < np.inf])
    if np.isfinite(formed).all():
        return radii
    # Components that never merge live on until max_eps, or at most twice the last merge's radius.
    return np.unique(np.append(radii, min(max_eps, 2 * float(radii[-1]), LARGEST)))


def _component_sums(tree: Dendrogram, by_leaf: Floats) -> Floats:
    """For each node of the tree, the sum over its leaves. The root is the last node."""
    by_node = np.zeros(len(tree.parent))
    by_node[: len(by_leaf)] = by_leaf
    return subtree_sums(tree.parent, by_node, math.inf)


def _pairs(sizes: Floats) -> Floats:
    return sizes * (sizes - 1) / 2
