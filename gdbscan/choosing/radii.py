"""The engine's answers at many radii, from one search.

Few pairs decide them all: every pair within the largest radius, if those fit the budget, or else
a spanning forest and each row's neighbours within its core distance. A radius gets a run of its own
if neither fits, or if the index is quicker than listing its pairs. An index that can do so starts
that run from the cores and links of the last.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Mask, Rows, sample
from gdbscan.choosing.growing import Growing, cores_by_radius
from gdbscan.data import Data
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.duplicates import Duplicates
from gdbscan.engine.gdbscan import answer, best_answers
from gdbscan.engine.textbook import Textbook
from gdbscan.hierarchy.survey import Survey
from gdbscan.indexes.choice import choose_index
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.predicates import Answers, Cores
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run

_PROBES = 32
# Rough costs, which choose only among ways to one result.
_SECONDS_A_PAIR, _SECONDS_A_NEAREST, _FOREST_SEARCHES = 1.5e-7, 4e-7, 4
_WIDENED = 0.4  # of a run's cost


class _TooMany(Exception):
    """The pairs have outgrown the budget."""


class _Store:
    def __init__(self, n: int) -> None:
        self.blocks: list[Pairs] = []
        self._room = budget(n)

    def add(self, pairs: Pairs) -> None:
        self.blocks.append(pairs)
        self._room -= pairs.size
        if self._room < 0:
            raise _TooMany


def at_each(
    radii: Floats, balls: Balls, core: Cores, border: BorderOption, data: Data, run: Run
) -> Iterator[tuple[Rows, Mask]]:
    """The labels and cores at each of these ascending radii. `balls` has the largest."""
    if not balls.n:
        yield from [(np.empty(0, np.intp), np.empty(0, bool))] * len(radii)
        return
    sets: Rows | slice = slice(None)
    twins = Duplicates.if_many(balls)
    if twins and (merged := core.merged(twins.sets, len(twins.firsts))):
        balls, core, sets = balls.take(twins.firsts), merged, twins.sets
    rule = border_rule(border, balls, data)
    for answers in _answers(radii, balls, core, run):
        labels, is_core = answer(answers, rule, run)
        yield labels[sets], is_core[sets]


def _answers(radii: Floats, balls: Balls, core: Cores, run: Run) -> Iterator[Answers]:
    """For each radius in turn. Each must have been asked before the next is taken."""
    if balls.space.cost > _SECONDS_A_PAIR and balls.n * (balls.n - 1) // 2 <= budget(balls.n):
        yield from [_from_all_pairs(radii, balls, core, run)] * len(radii)  # too costly to probe
        return
    balls.prepare()
    own = balls.answers(core, run)
    widening = own and own.widened(float(radii[0]))
    if growing := _growing(radii, balls, core, bool(widening), run):
        yield from [growing] * growing.steps
        radii, growing = radii[growing.steps :], None
    for eps in radii.tolist():
        if widening:
            widening = widening.widened(eps)
        if widening:
            yield widening
        else:
            yield best_answers(_narrowed(balls, eps, run), core, None, run)


def _growing(radii: Floats, balls: Balls, core: Cores, widens: bool, run: Run) -> Growing | None:
    """Answers for as many of the radii as stored pairs should serve."""
    search = choose_index(balls.index, balls.space, Need(balls.eps)).cost
    pairs = np.append(0, _expected_pairs(radii, balls))
    listing = pairs * _SECONDS_A_PAIR
    runs = search + listing[1:] * (not isinstance(core, Additive))  # only those can skip pairs
    runs *= _WIDENED if widens else 1
    # The seconds that it takes if the first 0, 1, 2, ... radii share their pairs.
    seconds = listing + np.append(runs.sum(), search + runs.sum() - runs.cumsum())
    shared = int(np.argmin(seconds[pairs <= budget(balls.n)]))
    near = balls.n * _core_size(core)
    forest = _FOREST_SEARCHES * search + (near + 4 * balls.n) * _SECONDS_A_NEAREST
    if core.monotone and not widens and near <= budget(balls.n) and forest < seconds[shared]:
        with contextlib.suppress(_TooMany):
            return _from_forest(radii, balls, core, run)
    for some in radii[:shared], radii[: shared // 2]:  # the estimate may have been too low
        if len(some):
            with contextlib.suppress(_TooMany):
                return _from_all_pairs(some, _narrowed(balls, some[-1], run), core, run)
    return None


def _expected_pairs(radii: Floats, balls: Balls) -> Floats:
    """Within each radius, from the balls of a few rows."""
    counts, asked = np.zeros(len(radii)), 0
    for rows in np.array_split(sample(balls.n, _PROBES), min(balls.n, 8)):
        asked += len(rows)
        for pairs in balls.neighbors(rows):
            counts += np.bincount(radii.searchsorted(np.asarray(pairs.distance)), None, len(radii))
        if counts.sum() > BLOCK:
            break
    return (counts.cumsum() / asked - 1) * balls.n / 2


def _core_size(core: Cores) -> float:
    """About how many neighbours make a core."""
    if not isinstance(core, Additive):
        return 8
    return core.threshold / max(float(np.median(core.weights)), core.weights.mean() / 100, 1e-9)


def _from_all_pairs(radii: Floats, balls: Balls, core: Cores, run: Run) -> Growing:
    store = _Store(balls.n)
    with run.step("pairs"):
        balls.prepare()
        for pairs in Textbook(balls, core, run).pairs():
            if pairs.distance is None:
                pairs = pairs._replace(distance=balls.distances(pairs.p, pairs.q))
            store.add(pairs)
    pairs = Pairs.concatenate(store.blocks)
    steps = radii.searchsorted(np.asarray(pairs.distance))
    growing = Growing(balls.n, len(radii), pairs, steps)
    growing.masks = cores_by_radius(growing, core, run)
    return growing


def _from_forest(radii: Floats, balls: Balls, core: Cores, run: Run) -> Growing:
    store = _Store(balls.n)
    core_distances, forest = Survey(balls, core, run).measure(store.add)
    first = radii.searchsorted(core_distances)
    kept, steps = [forest], [radii.searchsorted(np.asarray(forest.distance))]
    for pairs in store.blocks:
        # A pair matters while one end is a core and the other is not.
        start = np.maximum(radii.searchsorted(np.asarray(pairs.distance)), first[pairs.q])
        matters = start < first[pairs.p]
        kept.append(pairs.where(matters))
        steps.append(start[matters])
    growing = Growing(balls.n, len(radii), Pairs.concatenate(kept), np.concatenate(steps))
    growing.masks = (first <= step for step in range(len(radii)))
    return growing


def _narrowed(balls: Balls, eps: float, run: Run) -> Balls:
    return balls if eps == balls.eps else Balls(balls.space, float(eps), balls.index, run)
