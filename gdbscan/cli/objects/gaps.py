"""Let the operands of a neighbourhood pass over the rows with gaps, which are empty cells.

Under `a | b`, a row with an empty cell that only `a` reads keeps its neighbours under `b`. So `a`
is bound to the filled rows alone, and its pairs are renumbered to all rows. Under `a`, each other
row is near only itself.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.checks import is_missing
from gdbscan.cli.objects.comparison import Operand
from gdbscan.data import Data
from gdbscan.pairs import Pairs
from gdbscan.predicates.neighborhood import Extend, Fitted, Neighborhood, fold, operands
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.results.predictor import Extender, new_inputs
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.run import Run


def skipping_gaps(
    formula: Neighborhood, gapped: Sequence[str], compared: Sequence[str]
) -> Neighborhood | None:
    """The formula with `WhereFilled` around each operand that needs it, or None if none does.

    `gapped` are the columns that have gaps. An operand with no key reads the `compared` ones.
    """

    def gaps_of(predicate: Neighborhood) -> tuple[str, ...]:
        operand = Operand(predicate)
        columns = [] if operand.skips_missing else operand.columns(compared)
        return tuple(name for name in columns if name in gapped)

    def wrapped(predicate: Neighborhood) -> Neighborhood:
        gaps = gaps_of(predicate)
        return WhereFilled(predicate, gaps) if gaps else predicate

    if not any(map(gaps_of, operands(formula))):
        return None
    return fold(
        formula,
        wrapped,
        lambda parts: functools.reduce(operator.and_, parts),
        lambda parts: functools.reduce(operator.or_, parts),
    )


@dataclass(frozen=True)
class WhereFilled(Neighborhood):
    """A predicate among the rows that have a cell in each of these columns."""

    predicate: Neighborhood
    columns: tuple[str, ...]

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        is_filled, filled = self._filled(data)
        # A recipe is the record of a call. It binds the predicate, and `extender` needs it later.
        recipe, _ = Recipe.bound(
            filled.values, self.predicate, key=None, by=None, border="nearest", run=run
        )
        return _Scattered(recipe.neighborhoods(), is_filled, recipe)

    def extender(self, fitted: Fitted) -> Extend:
        """For `predict`: a function that gives the neighbourhoods of the old rows and new ones.

        The new rows are numbered after the old ones, both among all rows and among the filled.
        """
        old = fitted.bound  # What `bind` returned.
        assert isinstance(old, _Scattered)
        recipe = old.recipe
        with_new_rows = Extender(recipe, np.arange(recipe.data.n))

        def extend(new: Data, run: Run) -> Neighborhoods:
            is_filled, filled = self._filled(new)
            if filled.n and recipe.data.n:
                inner = with_new_rows(new_inputs(recipe, filled), run)
                is_in_inner = np.append(old.is_filled, is_filled)
            else:  # One side has nothing to compare, so `inner` holds only the old rows.
                inner = recipe.neighborhoods()
                is_in_inner = np.append(old.is_filled, np.zeros(new.n, bool))
            # Of the old rows, `predict` wants only those that it has named as members.
            return fitted.among_members(_Scattered(inner, is_in_inner, recipe))

        return extend

    def _filled(self, data: Data) -> tuple[Mask, Data]:
        """Which rows have a cell in each of the columns, and those rows."""
        is_filled = np.ones(data.n, bool)
        for name in self.columns:
            is_filled &= ~np.fromiter(map(is_missing, data.select(name).objects), bool, data.n)
        return is_filled, data if is_filled.all() else Data(data.values.filter(is_filled))


class _Scattered(Neighborhoods):
    """The neighbourhoods of the filled rows, among other rows that are near only themselves.

    The engine calls these methods with rows of the whole table. Each passes the filled ones on to
    `inner`, which knows them by their positions among the filled rows alone.
    """

    needs_check = False

    def __init__(self, inner: Neighborhoods, is_filled: Mask, recipe: Recipe) -> None:
        self.n = len(is_filled)
        self.threads = inner.threads
        self.has_distances = inner.has_distances
        self.symmetric = inner.symmetric
        self.is_filled = is_filled
        self.recipe = recipe
        self._inner = inner
        self._rows = np.flatnonzero(is_filled)
        self._positions = np.cumsum(is_filled) - 1

    def prepare(self) -> None:
        if self._inner.n:
            self._inner.prepare()
            self.threads &= self._inner.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        alone = rows[~self.is_filled[rows]]
        if len(alone):
            yield Pairs(alone, alone, np.zeros(len(alone)))
        positions = self._among_filled(rows)
        if len(positions):
            for pairs in self._inner.neighbors(positions):
                yield pairs.renumbered(self._rows)

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        """One thread's share of all pairs. Those that are `joined` in a cluster may be skipped."""
        share = self._among_filled(positions)  # The protocol's `positions` are rows here.
        if len(share):
            for pairs in self._inner.pairs(share, lambda rows: joined(self._rows[rows])):
                yield pairs.renumbered(self._rows)

    def test(self, p: Rows, q: Rows) -> Mask:
        holds = np.asarray(p == q)
        known = self.is_filled[p] & self.is_filled[q]
        if known.any():
            holds[known] = self._inner.test(self._positions[p[known]], self._positions[q[known]])
        return holds

    def distances(self, p: Rows, q: Rows) -> Floats:
        found = np.where(p == q, 0.0, np.inf)
        known = self.is_filled[p] & self.is_filled[q]
        if known.any():
            found[known] = self._inner.distances(
                self._positions[p[known]], self._positions[q[known]]
            )
        return found

    def effort(self) -> float:
        """Expected seconds to list all pairs. In `a & b`, the part with less effort lists them."""
        return self._inner.effort() if self._inner.n else 0

    def take(self, rows: Rows) -> Neighborhoods | None:
        inner = self._inner.take(self._among_filled(rows))
        return None if inner is None else _Scattered(inner, self.is_filled[rows], self.recipe)

    def _among_filled(self, rows: Rows) -> Rows:
        """The positions, among the filled rows, of those of these rows that are filled."""
        return self._positions[rows[self.is_filled[rows]]]
