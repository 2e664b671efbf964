"""The engine's answers at many radii, from one search.

Few pairs decide them all: every pair within the largest radius, if those fit the budget, or else
a spanning forest and each row's neighbours within its core distance. A radius for which neither
fits gets a run of its own.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, sample
from gdbscan.choosing.growing import Growing, cores_by_radius
from gdbscan.data import Data
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.gdbscan import answer, gdbscan
from gdbscan.engine.pairs import Pairs, budget
from gdbscan.engine.protocols import Cores
from gdbscan.engine.run import Run
from gdbscan.engine.textbook import Textbook
from gdbscan.engine.twins import worthwhile_twins
from gdbscan.hierarchy.core_distances import first_guess
from gdbscan.hierarchy.survey import Survey
from gdbscan.predicates.ball import Balls

_PROBES = 32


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
    sets: Rows | slice = slice(None)
    twins = worthwhile_twins(balls) if balls.n else None
    if twins and (merged := core.merged(twins.sets, len(twins.firsts))):
        balls, core, sets = balls.take(twins.firsts), merged, twins.sets
    rule = border_rule(border, balls, data)
    growing = _growing(radii, balls, core, run) if balls.n else None
    for step, eps in enumerate(radii.tolist()):
        if growing and step < growing.steps:
            labels, is_core = answer(growing, rule, run)
        else:
            growing = None
            labels, is_core = gdbscan(_narrowed(balls, eps, run), core, rule, run)
        yield labels[sets], is_core[sets]


def _growing(radii: Floats, balls: Balls, core: Cores, run: Run) -> Growing | None:
    """Answers for as many of the radii as one search can serve."""
    fitting = radii[_expected_pairs(radii, balls) <= budget(balls.n)]
    size = first_guess(core, balls.n) if isinstance(core, Additive) else 1
    if len(fitting) < len(radii) and core.monotone and size * balls.n <= budget(balls.n):
        with contextlib.suppress(_TooMany):
            return _from_forest(radii, balls, core, run)
    for some in fitting, fitting[: len(fitting) // 2]:  # the estimate may have been too low
        if len(some):
            with contextlib.suppress(_TooMany):
                return _from_all_pairs(some, _narrowed(balls, some[-1], run), core, run)
    return None


def _expected_pairs(radii: Floats, balls: Balls) -> Floats:
    if balls.n * (balls.n - 1) // 2 <= budget(balls.n):
        return np.zeros(len(radii))
    balls.prepare()
    rows, counts = sample(balls.n, _PROBES), np.zeros(len(radii))
    for pairs in balls.neighbors(rows):
        counts += np.bincount(radii.searchsorted(np.asarray(pairs.distance)), None, len(radii))
    return (counts.cumsum() / len(rows) - 1) * balls.n / 2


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
