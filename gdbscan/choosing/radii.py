"""DBSCAN at many radii, for `sweep`, from as few neighbour searches as memory allows.

The engine clusters by asking an `Answers` object for the cores, their links and the borders. A
*step* is the position of a radius among the ascending radii. The answers of a step come by one of
three routes, and `_shared_answers` picks those with the least estimated time:

1. All pairs within some radius are stored once, and serve every radius up to that one.
2. A minimum spanning forest and each row's neighbours within its core distance are stored, and
   serve all radii.
3. The radius gets a run of its own. Some indexes can *widen* the run of the radius before, and so
   keep its cores and links.

The *budget* is the number of pairs that may be stored, which is linear in the number of rows.

Invariant: on every route, the labels at a radius are those of `cluster` at that radius.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import (
    BLOCK,
    Array,
    Floats,
    Groups,
    Mask,
    Rows,
    batches,
    offsets,
    ranges,
    sample,
)
from gdbscan.binding import Bound
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.duplicates import collapse
from gdbscan.engine.gdbscan import answer, best_answers
from gdbscan.engine.textbook import Textbook
from gdbscan.engine.union_find import DisjointSets
from gdbscan.hierarchy.parts import balls_and_mask
from gdbscan.hierarchy.reachability import ReachabilityGraph
from gdbscan.indexes.choice import choose_index
from gdbscan.pairs import Block, PairBuffer, Pairs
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

    One object may serve several radii, and moves on as it is asked. So the caller must finish with
    one radius before it takes the answers for the next.
    """
    near = widest.near
    all_pairs_fit = near.n * (near.n - 1) // 2 <= budget(near.n)
    # Asking for the cost of a user's function would call it on pairs that the mask rules out.
    is_masked_function = widest.mask is not None and widest.balls.calls_function
    if all_pairs_fit and (is_masked_function or widest.balls.space.cost > STORED_PAIR_COST()):
        # This metric is too costly to spend calls on estimating the other routes.
        shared = _from_all_pairs(radii, near, core, run)
        assert shared is not None
        # The same object answers for each radius in turn.
        yield from [shared] * len(radii)
        return
    near.prepare()
    # `of_index` is None unless the index finds clusters by a method of its own, and `widening` is
    # None unless that method can also be carried from one radius to the next.
    of_index = near.answers(core, run)
    widening = None if of_index is None else of_index.widened(float(radii[0]))
    shared = _shared_answers(radii, widest, core, widening is not None, run)
    if shared is not None:
        yield from [shared] * shared.n_steps
        radii = radii[shared.n_steps :]
        del shared  # Free its pairs.
    # The remaining radii take route 3. Once widening fails, all later ones get fresh runs.
    for eps in radii.tolist():
        if widening is not None:
            widening = widening.widened(eps)
        yield widening or best_answers(widest.at(eps, run).near, core, None, run)


def _shared_answers(
    radii: Floats, widest: _MaskedBalls, core: Cores, can_widen: bool, run: Run
) -> "_SteppedAnswers | None":
    """Answers from stored pairs for the first `n_steps` radii, or None if runs are quicker."""
    search_seconds = widest.search_cost()
    n_shared, seconds = _best_sharing(radii, widest, core, can_widen, search_seconds)
    allows_forest = core.monotone and widest.mask is None and not can_widen
    if allows_forest and _forest_seconds(widest.n, core, search_seconds) < seconds:
        answers = _from_forest(radii, widest.balls, core, run)
        if answers is not None:
            return answers
    # If the estimate was too low and the pairs overflow, half as many radii may still fit.
    for count in (n_shared, n_shared // 2):
        if count:
            narrower = widest.at(radii[count - 1], run).near
            answers = _from_all_pairs(radii[:count], narrower, core, run)
            if answers is not None:
                return answers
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
            steps = _first_steps(radii, _with_distances(pairs, balls))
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


# The two sources of stored pairs.


class _Overflow(Exception):
    """Stops a search whose pairs have outgrown the budget."""


def _from_all_pairs(
    radii: Floats, balls: Neighborhoods, core: Cores, run: Run
) -> "_SteppedAnswers | None":
    """Answers from every pair within the largest radius, or None if those do not fit."""
    buffer = PairBuffer(budget(balls.n))
    with run.step("pairs"):
        balls.prepare()
        for pairs in Textbook(balls, core, run).pairs():
            if not buffer.add(_with_distances(pairs, balls)):
                return None
    pairs = buffer.concatenated()
    by_step = _PairsByStep(balls.n, len(radii), pairs, _first_steps(radii, pairs))
    if isinstance(core, Additive):
        return _SteppedAnswers(by_step, _cores_by_sums(by_step, core))
    return _SteppedAnswers(by_step, _cores_by_tests(by_step, core, run))


def _from_forest(radii: Floats, balls: Balls, core: Cores, run: Run) -> "_SteppedAnswers | None":
    """Answers from a spanning forest and the core balls, or None if those do not fit.

    The forest's edges link the cores, and their `distance` is the mutual reachability. A core ball,
    the rows within a row's core distance, has plain distances and serves to place border objects.
    """
    core_balls = PairBuffer(budget(balls.n))

    def keep(pairs: Pairs) -> None:
        if not core_balls.add(pairs):
            raise _Overflow

    try:
        core_distances, forest = ReachabilityGraph(balls, core, run).spanning_forest(keep)
    except _Overflow:
        return None
    core_from = radii.searchsorted(core_distances)  # By row: the first step at which it is a core.
    kept = [forest]
    steps = [_first_steps(radii, forest)]
    for pairs in core_balls.blocks:
        # A pair matters only while p is a border object, with q as one of its cores.
        start = np.maximum(_first_steps(radii, pairs), core_from[pairs.q])
        matters = start < core_from[pairs.p]
        kept.append(pairs.where(matters))
        steps.append(start[matters])
    by_step = _PairsByStep(balls.n, len(radii), Pairs.concatenate(kept), np.concatenate(steps))
    return _SteppedAnswers(by_step, (core_from <= step for step in range(len(radii))))


def _with_distances(pairs: Pairs, balls: Neighborhoods) -> Pairs:
    if pairs.distance is not None:
        return pairs
    return pairs._replace(distance=balls.distances(pairs.p, pairs.q))


def _first_steps(radii: Floats, pairs: Pairs) -> Rows:
    """For each pair, the first step whose radius takes it in."""
    return radii.searchsorted(np.asarray(pairs.distance))


# Answers from stored pairs.


class _PairsByStep:
    """Pairs of the rows below n, sorted by the step from which each counts."""

    def __init__(self, n: int, n_steps: int, pairs: Pairs, first_steps: Rows) -> None:
        groups = Groups(first_steps, n_steps)
        self.n = n
        self.n_steps = n_steps
        self.pairs = pairs.where(groups.rows)
        self.starts = groups.starts

    def new_at(self, step: int) -> Pairs:
        return self.pairs.where(slice(self.starts[step], self.starts[step + 1]))

    def up_to(self, step: int) -> Pairs:
        return self.pairs.where(slice(self.starts[step + 1]))


class _SteppedAnswers(Answers):
    """The engine's three questions, asked again at each step. Asking for the cores takes a step.

    A pair waits until both of its ends are cores, and then links them. Clusters only merge until
    some core stops being one, as it may if the core predicate is not monotone. Then all are linked
    anew. The engine must call `cores`, `links` and then `borders`, in that order, at each step.
    """

    def __init__(self, by_step: _PairsByStep, cores_by_step: Iterator[Mask]) -> None:
        self.n_steps = by_step.n_steps
        self._by_step = by_step
        self._cores_by_step = cores_by_step
        self._step = -1
        self._was_core = np.ones(by_step.n, bool)
        self._waiting = Pairs.concatenate([])

    def cores(self) -> Mask:
        self._step += 1
        return next(self._cores_by_step)

    def links(self, is_core: Mask) -> Rows:
        if self._step == 0 or (self._was_core & ~is_core).any():
            self._sets = DisjointSets(self._by_step.n)
            self._roots = np.arange(self._by_step.n)
            blocks = [self._by_step.up_to(self._step)]
        else:
            blocks = [self._waiting, self._by_step.new_at(self._step)]
        unlinked = []
        for pairs in blocks:
            is_linked = self._sets.link(pairs.p, pairs.q, is_core)
            unlinked.append(pairs.where(~is_linked))
        self._waiting = Pairs.concatenate(unlinked)
        self._was_core = is_core
        self._roots = self._sets.roots(self._roots)
        return self._roots

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        # A waiting pair has at most one core, so if `q` is that core, `p` is a border object.
        both_ways = self._waiting, self._waiting.flipped()
        yield Pairs.concatenate(pairs.where(is_core[pairs.q]) for pairs in both_ways)


def _cores_by_sums(by_step: _PairsByStep, core: Additive) -> Iterator[Mask]:
    """The cores at each step, from a running total of each row's neighbours' weights."""
    totals = core.weights.copy()
    is_core = totals >= core.threshold
    for step in range(by_step.n_steps):
        pairs = by_step.new_at(step)
        core.add(totals, is_core, pairs.p, pairs.q)
        core.add(totals, is_core, pairs.q, pairs.p)
        yield is_core.copy()


def _cores_by_tests(by_step: _PairsByStep, core: Cores, run: Run) -> Iterator[Mask]:
    """The cores at each step. A row is tested again only if a new neighbour can change that."""
    n = by_step.n
    neighbors, distances, first_steps, sizes = _adjacency_lists(by_step, core.needs_distances)
    starts = offsets(sizes)

    def test(rows: Rows) -> Iterator[tuple[Rows, Mask]]:
        """Test these rows on their balls at the current step."""
        for batch in batches(sizes[rows]):
            some = rows[batch]
            entries = ranges(starts[some], sizes[some])
            is_near = first_steps[entries] <= step
            # At the start of each row's list, count the near entries that come before it.
            indptr = offsets(is_near)[offsets(sizes[some])]
            entries = entries[is_near]
            block = Block(some, indptr, neighbors[entries])
            if distances is not None:
                block = block.with_distances(distances[entries])
            yield some, core.test(block)

    is_core = np.zeros(n, bool)
    for step in range(by_step.n_steps):
        needs_test = np.full(n, step == 0)
        pairs = by_step.new_at(step)
        needs_test[pairs.p] = True
        needs_test[pairs.q] = True
        if core.monotone:
            needs_test &= ~is_core
        for some, passed in run.stream(test, np.flatnonzero(needs_test), core.threads):
            is_core[some] = passed
        yield is_core.copy()


def _adjacency_lists(
    by_step: _PairsByStep, measured: bool
) -> tuple[Rows, Floats | None, Array, Rows]:
    """Each row's ball at the largest radius, itself included, as adjacency lists.

    Returns the lists end to end, each entry's distance (if `measured`) and first step, and the
    length of each list.
    """
    p, q, _ = by_step.pairs
    rows = np.arange(by_step.n)
    entries = Pairs(np.concatenate([p, q, rows]), np.concatenate([q, p, rows]))
    steps = np.repeat(np.arange(by_step.n_steps, dtype=np.int32), np.diff(by_step.starts))
    steps = np.concatenate([steps, steps, np.zeros(by_step.n, np.int32)])
    order = np.argsort(entries.keys())
    lengths = np.asarray(by_step.pairs.distance)
    distances = np.concatenate([lengths, lengths, np.zeros(by_step.n)])[order] if measured else None
    return entries.q[order], distances, steps[order], np.bincount(entries.p)
