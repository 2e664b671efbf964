"""DBSCAN at many radii, for `sweep`, from as few neighbour searches as memory allows.

The engine clusters by asking an `Answers` object for the cores, their links and the borders. A
*step* is the position of a radius among the ascending radii. The answers of a step come by one of
three routes, and `_shared_answers` picks those with the least estimated time:

1. All pairs within some radius are stored once, and serve every radius up to that one.
2. A minimum spanning forest and each row's neighbours within its core distance are stored, and
   serve all radii.
3. The radius gets a run of its own. Some indexes can *widen* the run of the radius before, and so
   keep its cores and links.

`steps.py` has the first two routes. The *budget* is the number of pairs that may be stored.

Invariant: on every route, the labels at a radius are those of `cluster` at that radius.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Mask, Rows, sample
from gdbscan.binding import Bound
from gdbscan.choosing.steps import (
    StoredSteps,
    first_steps,
    from_all_pairs,
    from_forest,
    with_distances,
)
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.duplicates import collapse
from gdbscan.engine.gdbscan import answer, best_answers
from gdbscan.hierarchy.parts import balls_and_mask
from gdbscan.indexes.choice import choose_index
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.combined import among, both
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime import rates
from gdbscan.runtime.policy import Tunable, budget
from gdbscan.runtime.run import Run

STORED_PAIR_COST = Tunable(1.5 * rates.PAIR)
"""Seconds to list a pair, and to sort it by its step."""
FOREST_PAIR_COST = Tunable(4 * rates.PAIR)
"""Seconds to find a nearest neighbour or an edge of the forest, and to store it."""
FOREST_SEARCHES = Tunable(4.0)
"""Core distances and a spanning forest cost about as much as this many searches."""

_EDGES_PER_ROW = 4  # About how many edges are tried for each that the forest takes.
# A run that widens the one before is taken to cost this share of a fresh run.
_WIDENING_SHARE = 0.4
_UNKNOWN_CORE_SIZE = 8  # The neighbours that a user's core predicate is assumed to need.
_SAMPLED_ROWS = 32  # The number of pairs is estimated from the balls of this many rows.
_SAMPLE_BATCHES = 8  # They are searched in batches, to stop early if the balls are large.


class _MaskedBalls:
    """The balls of one radius, the `mask` of `by` and `where`, and both at once as `near`."""

    def __init__(self, balls: Balls, mask: Neighborhoods | None) -> None:
        self.n = balls.n
        self.balls = balls
        self.mask = mask
        self.near = balls if mask is None else both([balls, mask])

    def take(self, rows: Rows) -> "_MaskedBalls":
        mask = None if self.mask is None else among(self.mask, rows)
        return _MaskedBalls(self.balls.take(rows), mask)

    def at(self, eps: float, run: Run) -> "_MaskedBalls":
        balls = self.balls
        if eps == balls.eps:
            return self
        return _MaskedBalls(Balls(balls.space, float(eps), balls.index, run), self.mask)

    def search_cost(self) -> float:
        """Expected seconds for one search of all rows."""
        if self.mask is not None:
            return self.near.effort()
        return choose_index(self.balls.index, self.balls.space, Need(self.balls.eps)).cost


def cluster_at_radii(
    radii: Floats, bound: Bound, border: BorderOption, run: Run
) -> Iterator[tuple[Rows, Mask]]:
    """The labels and cores at each of these ascending radii. The bound balls have the largest."""
    widest = _MaskedBalls(*balls_and_mask(bound.recipe))
    core = bound.cores
    if not widest.n:
        yield from [(np.empty(0, np.intp), np.empty(0, bool))] * len(radii)
        return
    # Duplicates are clustered as one weighted row. `sets` leads from each row to that one.
    sets: Rows | slice = slice(None)
    if collapsed := collapse(widest.near, core):
        duplicates, core = collapsed
        widest = widest.take(duplicates.firsts)
        sets = duplicates.sets
    rule = border_rule(border, widest.near, bound.data)
    for answers in _answers_by_radius(radii, widest, core, run):
        labels, is_core = answer(answers, rule, run)
        yield labels[sets], is_core[sets]


# The choice of a route.


def _answers_by_radius(
    radii: Floats, widest: _MaskedBalls, core: Cores, run: Run
) -> Iterator[Answers]:
    """Answers for each radius in turn.

    They may share their state, so the caller must finish with one before it takes the next.
    """
    near = widest.near
    all_pairs_fit = near.n * (near.n - 1) // 2 <= budget(near.n)
    # Asking for the cost of a user's function would call it on pairs that the mask rules out.
    is_masked_function = widest.mask is not None and widest.balls.calls_function
    if all_pairs_fit and (is_masked_function or widest.balls.space.cost > STORED_PAIR_COST()):
        # This metric is too costly to spend calls on estimating the other routes.
        shared = from_all_pairs(radii, near, core, run)
        assert shared is not None
        yield from shared.answers(run)
        return
    near.prepare()
    # `of_index` is None unless the index finds clusters by a method of its own, and `widening` is
    # None unless that method can also be carried from one radius to the next.
    of_index = near.answers(core, run)
    widening = None if of_index is None else of_index.widened(float(radii[0]))
    shared = _shared_answers(radii, widest, core, widening is not None, run)
    if shared is not None:
        yield from shared.answers(run)
        radii = radii[shared.n_steps :]
        del shared  # Free its pairs.
    # The remaining radii take route 3. Once widening fails, all later ones get fresh runs.
    for eps in radii.tolist():
        if widening is not None:
            widening = widening.widened(eps)
        yield widening or best_answers(widest.at(eps, run).near, core, None, run)


def _shared_answers(
    radii: Floats, widest: _MaskedBalls, core: Cores, can_widen: bool, run: Run
) -> StoredSteps | None:
    """Answers from stored pairs for the first `n_steps` radii, or None if runs are quicker."""
    search_seconds = widest.search_cost()
    n_shared, seconds = _best_sharing(radii, widest, core, can_widen, search_seconds)
    allows_forest = core.monotone and widest.mask is None and not can_widen
    prefers_forest = allows_forest and _forest_seconds(widest.n, core, search_seconds) < seconds
    if prefers_forest and (stored := from_forest(radii, widest.balls, core, run)):
        return stored
    # If the estimate was too low and the pairs overflow, half as many radii may still fit.
    for count in (n_shared, n_shared // 2):
        if count:
            narrower = widest.at(radii[count - 1], run).near
            if stored := from_all_pairs(radii[:count], narrower, core, run):
                return stored
    return None


def _best_sharing(
    radii: Floats, widest: _MaskedBalls, core: Cores, can_widen: bool, search_seconds: float
) -> tuple[int, float]:
    """How many of the first radii should share stored pairs, and the seconds of such a sweep."""
    n_pairs = _expected_pairs(radii, widest.near)
    listing_seconds = n_pairs * STORED_PAIR_COST()
    own_run_seconds = np.full(len(radii), search_seconds)
    if not isinstance(core, Additive):  # Only a sum of weights lets a run skip pairs.
        own_run_seconds += listing_seconds
    if can_widen:
        own_run_seconds *= _WIDENING_SHARE
    # To share up to a radius costs one search, the pairs of that radius, and the later runs.
    later_runs = own_run_seconds.sum() - own_run_seconds.cumsum()
    sharing_seconds = search_seconds + listing_seconds + later_runs
    # Item i is the time of the sweep if the first i radii share pairs.
    totals = np.append(own_run_seconds.sum(), sharing_seconds[n_pairs <= budget(widest.n)])
    return int(totals.argmin()), float(totals.min())


def _forest_seconds(n: int, core: Cores, search_seconds: float) -> float:
    """The seconds of a sweep by a spanning forest, or infinity if the core balls would not fit."""
    core_pairs = n * _core_size(core)
    if core_pairs > budget(n):
        return np.inf
    n_pairs = core_pairs + _EDGES_PER_ROW * n
    return FOREST_SEARCHES() * search_seconds + n_pairs * FOREST_PAIR_COST()


def _expected_pairs(radii: Floats, balls: Neighborhoods) -> Floats:
    """An estimate of the number of pairs within each radius, from the balls of a few rows."""
    counts = np.zeros(len(radii))
    n_asked = 0
    for rows in np.array_split(sample(balls.n, _SAMPLED_ROWS), min(balls.n, _SAMPLE_BATCHES)):
        n_asked += len(rows)
        for pairs in balls.neighbors(rows):
            steps = first_steps(radii, with_distances(pairs, balls))
            counts += np.bincount(steps, minlength=len(radii))
        if counts.sum() > BLOCK:
            break
    others_in_ball = counts.cumsum() / n_asked - 1  # Each ball holds its own centre too.
    return others_in_ball * balls.n / 2


def _core_size(core: Cores) -> float:
    """About how many neighbours make a core."""
    if not isinstance(core, Additive):
        return _UNKNOWN_CORE_SIZE
    # If most weights are 0, so is the median, and a hundredth of the mean is used. The last term
    # avoids a division by 0 if all weights are 0.
    typical_weight = max(float(np.median(core.weights)), core.weights.mean() / 100, 1e-9)
    return core.threshold / typical_weight
