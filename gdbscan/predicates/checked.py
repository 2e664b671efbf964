"""Neighbourhoods that a user's code lists, held to the paper's terms: reflexive and symmetric."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, sample
from gdbscan.data import Data
from gdbscan.engine.stored import Stored
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.predicates import Answers, Cores, Joined, Neighborhoods
from gdbscan.runtime.run import Run

_SEEDS = 32
_NEAR_SEEDS = 256


class Checked(Neighborhoods):
    """A user's `Neighborhoods`, in which each row has itself and each neighbour once.

    A pair that holds one way only is an error.
    """

    def __init__(self, own: Neighborhoods, show: Callable[[int], str], run: Run) -> None:
        self.n = own.n
        self.threads = own.threads
        self.has_distances = own.has_distances
        self._own, self._show, self._run = own, show, run
        self._is_prepared = False
        self._stored: Stored | None = None

    def __getattr__(self, name: str) -> Any:
        """What else the user's class offers, such as `extended`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._own, name)

    def prepare(self) -> None:
        if self._is_prepared:
            return
        self._own.prepare()
        self.threads = self._own.threads
        if self._overrides("pairs") or self._overrides("answers"):
            # These shortcuts are there to spare a list of all pairs.
            deque(self._symmetric_pairs(self._some_rows()), 0)
        else:
            blocks = self._symmetric_pairs(np.arange(self.n))
            stored = Stored.if_small(self.n, blocks)
            deque(blocks, 0)  # the check needs every row, even if they are too many to store
            self._stored = stored
            if stored and not self._overrides("test"):
                self.threads = True  # a search then runs none of the user's code
        self._is_prepared = True

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return self._stored.neighbors(rows) if self._stored else self._listed(rows)

    def pairs(self, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        if self._stored:
            return self._stored.pairs(turns, joined)
        if self._overrides("pairs"):
            return self._own.pairs(turns, joined)
        return super().pairs(turns, joined)

    def answers(self, core: Cores, run: Run) -> Answers | None:
        return self._own.answers(core, run)

    def test(self, p: Rows, q: Rows) -> Mask:
        if not self._overrides("test"):
            return super().test(p, q)
        there = np.asarray(self._own.test(p, q), bool)
        one_way = np.flatnonzero(there != np.asarray(self._own.test(q, p), bool))
        if len(one_way):
            i = one_way[0]
            raise self._asymmetry(p[i], q[i]) if there[i] else self._asymmetry(q[i], p[i])
        return np.asarray(there | (p == q))

    def effort(self) -> float:
        return self._own.effort()

    def distances(self, p: Rows, q: Rows) -> Floats:
        return (
            self._own.distances(p, q) if self._overrides("distances") else super().distances(p, q)
        )

    def rank(self, rows: Rows) -> Rows:
        return self._own.rank(rows)

    def twins(self, rows: Rows) -> Rows | None:
        return self._own.twins(rows)

    def take(self, rows: Rows) -> "Checked | None":
        subset = self._own.take(rows)
        if subset is None:
            return None
        return Checked(subset, lambda row: self._show(rows[row]), self._run)

    def extended(self, data: Data) -> Neighborhoods:
        return self._own.extended(data)

    @property
    def can_extend(self) -> bool:
        return self._own.can_extend

    def _overrides(self, method: str) -> bool:
        return getattr(type(self._own), method) is not getattr(Neighborhoods, method)

    def _listed(self, rows: Rows) -> Iterator[Pairs]:
        unseen = rows
        for pairs in coalesced(self._own.neighbors(rows)):
            owners = np.unique(pairs.p)
            unseen = np.setdiff1d(unseen, owners, assume_unique=True)
            pairs = Pairs.concatenate([_themselves(owners), pairs])
            _, firsts = np.unique(pairs.keys(), return_index=True)
            yield pairs.where(firsts)
        if len(unseen):
            yield _themselves(unseen)

    def _some_rows(self) -> Rows:
        """A few rows and some of their neighbours, since few random pairs are near."""
        seeds = sample(self.n, _SEEDS)
        near = np.unique(Pairs.concatenate(self._listed(seeds)).q)
        return np.union1d(seeds, near[sample(len(near), _NEAR_SEEDS)])

    def _symmetric_pairs(self, rows: Rows) -> Iterator[Pairs]:
        """Each pair of these rows once, and at the end an error if one is listed one way only."""
        # A random token for each row: who lists me must add up to whom I list.
        token = np.random.default_rng(0).integers(2**62, size=self.n)
        balance = np.zeros(self.n, np.int64)
        is_asked = np.zeros(self.n, bool)
        is_asked[rows] = True
        for pairs in self._run.stream(self._listed, rows, self.threads):
            pairs = pairs.where(is_asked[pairs.q])
            np.add.at(balance, pairs.p, token[pairs.q])
            np.subtract.at(balance, pairs.q, token[pairs.p])
            yield pairs.where(pairs.p < pairs.q)
        if balance.any():
            raise self._one_way_pair(int(np.flatnonzero(balance)[0]), rows)

    def _one_way_pair(self, row: int, rows: Rows) -> ValueError:
        listed = Pairs.concatenate(self._listed(np.array([row]))).q
        listing = Pairs.concatenate(pairs.where(pairs.q == row) for pairs in self._listed(rows)).p
        differing = np.setxor1d(np.intersect1d(listed, rows), listing)
        if not len(differing):
            return ValueError(
                f"The neighbours of {self._show(row)} change from call to call. They must not."
            )
        other = differing[0]
        return self._asymmetry(row, other) if other in listed else self._asymmetry(other, row)

    def _asymmetry(self, a: int, b: int) -> ValueError:
        return ValueError(
            f"The neighbourhood is not symmetric: {self._show(a)} lists {self._show(b)}, which "
            "does not list it. List each pair from both ends."
        )


def _themselves(rows: Rows) -> Pairs:
    return Pairs(rows, rows, np.zeros(len(rows)))
