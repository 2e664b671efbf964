"""`Core(fn)` once it is bound: a user's test of an object and its neighbours, and two checks of it.

The function must return a truth value, and not a measure that the user forgot to compare. And if it
is declared monotone, more neighbours must never unmake a core.
"""

from collections.abc import Callable

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Mask, Rows, offsets, sample
from gdbscan.data import Data
from gdbscan.pairs import Block
from gdbscan.protocols.cores import Cores, sliced
from gdbscan.protocols.spaces import Remote, Workers
from gdbscan.spaces.calls import BlockFunction, Results, probe, telling_numbers, truths

_TESTED_ALONE = 64  # This many objects are tested with no neighbour but themselves.
# The check of monotonicity waits for a block with more than this many pairs of distinct rows.
_FEW_PAIRS = 8
_SIZES_TRIED = 8  # That check grows each neighbourhood in this many steps.


class FunctionCores(Cores):
    """The test that a function makes, with the options of `Core`."""

    def __init__(
        self, function: BlockFunction, monotone: bool, distances: bool, threads: bool
    ) -> None:
        self.monotone = monotone
        self.needs_distances = distances
        self.threads = threads or function.compiled
        self._function = function
        self._must_check_monotone = monotone
        self._returns_counts = False  # True once its numbers have been accepted as truth values.
        self._remote: Remote | None = None

    def use_workers(self, workers: Workers) -> None:
        """Let the workers of `executor=` make the calls from now on."""
        self._remote = workers.remote(self, self._function.compiled)

    def test(self, block: Block) -> Mask:
        if self._must_check_monotone and len(block.neighbors) - len(block.rows) > _FEW_PAIRS:
            self._must_check_monotone = False
            check_monotone(self.test, block, self._function.data)
        n_rows = len(block.rows)
        if not n_rows:
            return np.zeros(0, bool)
        if not self._remote:
            return self._test_here(block)
        pieces = self._remote.map("_test_here", n_rows, lambda at: (sliced(block, at),))
        return np.concatenate(pieces)

    def _test_here(self, block: Block) -> Mask:
        results = self._call(block)
        if not self._returns_counts and telling_numbers(results).any():
            self._refuse_unless_count(block.rows, results)
            self._returns_counts = True
        return truths(results)

    def _call(self, block: Block) -> Results:
        # A copy keeps a function that sorts its distances from changing those of the next test.
        distances = np.array(block.distances) if self.needs_distances else None
        return self._function(block, distances)

    def _refuse_unless_count(self, rows: Rows, results: Results) -> None:
        """Raise unless the function's numbers are counts that can serve as truth values.

        Such a count is whole and not negative. When sampled objects are tested with no neighbour
        but themselves, it must be 0 or 1 for all of them, and 0 for at least one. So
        `len(neighbours)` fails: it is never 0, and would make every object a core.
        """
        data = self._function.data
        some = sample(data.n, _TESTED_ALONE)
        block = Block(some, np.arange(len(some) + 1), some).with_distances(np.zeros(len(some)))
        alone = probe(lambda: self._call(block), len(some))
        numbers = telling_numbers(results)
        is_count = (numbers >= 0) & (numbers == np.floor(numbers))
        if not (is_count.all() and (alone == 0).any() and np.isin(alone, (0, 1)).all()):
            i = np.flatnonzero(numbers)[0]
            raise ValueError(
                f"The core predicate's function gave {results[i]} for "
                + data.show(rows[i])
                + ", which is no truth value. Compare it with a threshold, as in "
                "len(neighbours) >= 5."
            )


def check_monotone(test: Callable[[Block], Mask], block: Block, data: Data, most: int = 16) -> None:
    """Raise if more neighbours unmake a core, in up to `most` of the block's neighbourhoods."""
    rng = np.random.default_rng(0)
    with_others = np.flatnonzero(np.diff(block.indptr) > 1)
    for i in with_others[sample(len(with_others), most)].tolist():
        growing = _growing(block, i, rng)
        passed = test(growing)
        failures = np.flatnonzero(passed[:-1] & ~passed[1:])
        if len(failures):
            lists = np.split(data.boxed[growing.neighbors], growing.indptr[1:-1])
            fewer = checks.brief(lists[failures[0]].tolist())
            more = checks.brief(lists[failures[0] + 1].tolist())
            raise ValueError(
                "The core predicate is not monotone: "
                + data.show(block.rows[i])
                + f" is a core with the neighbours {fewer}, but not with {more}. "
                "Drop monotone=True."
            )


def _growing(block: Block, i: int, rng: np.random.Generator) -> Block:
    """The block's row i several times, with nested random parts of its neighbourhood."""
    entries = np.arange(block.indptr[i], block.indptr[i + 1])
    # The row is missing from its own list if it is a duplicate that does not count.
    is_itself = block.neighbors[entries] == block.rows[i]
    others = rng.permutation(entries[~is_itself])
    sizes = np.unique(np.geomspace(1, len(others) + 1, _SIZES_TRIED).round().astype(int))
    parts = [np.sort(np.append(others[: size - 1], entries[is_itself])) for size in sizes]
    parts = [part for part in parts if len(part)]
    indptr = offsets(np.array([len(part) for part in parts]))
    picked = np.concatenate(parts)
    growing = Block(np.full(len(parts), block.rows[i]), indptr, block.neighbors[picked])
    return growing.with_distances(None if block.distances is None else block.distances[picked])
