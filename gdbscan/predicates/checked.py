"""A wrapper that makes the neighbourhoods of a user's code reflexive, and checks their symmetry.

The engine assumes that each row lists itself, lists no row twice, and is listed by each row that it
lists. `Checked` is put around any bound predicate that has `needs_check`. It mends the first two,
and raises an error that names a pair if the third fails.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, sample
from gdbscan.engine.stored import Stored
from gdbscan.pairs import PairBuffer, Pairs, coalesced
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run

# A spot check takes this many random rows, and this many of their neighbours.
_SAMPLED_ROWS = 32
_SAMPLED_NEIGHBORS = 256


class Checked(Neighborhoods):
    """A user's `Neighborhoods`, in which each row has itself and each neighbour once.

    A pair that holds one way only is an error, unless `one_way` allows it or the relation declares
    it. `show` describes a row for that message. `own` is the user's relation, which `one_way`
    marks in place as not symmetric.
    """

    needs_check = False

    def __init__(
        self, own: Neighborhoods, show: Callable[[int], str], run: Run, one_way: bool = False
    ) -> None:
        self.n = own.n
        if one_way:
            own.symmetric = False
        self.symmetric = own.symmetric
        self.threads = own.threads
        self.has_distances = own.has_distances
        self.own = own
        self._show = show
        self._run = run
        self._is_prepared = False
        self._stored: Stored | None = None  # All pairs, if the check has listed them and they fit.

    def prepare(self) -> None:
        if self._is_prepared:
            return
        self.own.prepare()
        self.threads = self.own.threads
        if self.symmetric and (self._overrides("pairs") or self._overrides("answers")):
            # The user wrote these methods to avoid listing all pairs, so only a sample is checked.
            self._checked_pairs(self._sampled_rows())
        elif self.symmetric:
            self._stored = self._checked_pairs(np.arange(self.n))
        if self._stored and not self._overrides("test"):
            self.threads = True  # A search then runs none of the user's code.
        self._is_prepared = True

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return self._stored.neighbors(rows) if self._stored else self._listed(rows)

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        if self._stored:
            return self._stored.pairs(positions, joined)
        if self.symmetric and self._overrides("pairs"):
            return self.own.pairs(positions, joined)
        return super().pairs(positions, joined)

    def answers(self, core: Cores, run: Run) -> Answers | None:
        return self.own.answers(core, run) if self.symmetric else None

    def test(self, p: Rows, q: Rows) -> Mask:
        if not self._overrides("test"):
            return super().test(p, q)
        forward = np.asarray(self.own.test(p, q), bool)
        if self.symmetric:
            backward = np.asarray(self.own.test(q, p), bool)
            one_way = np.flatnonzero(forward != backward)
            if len(one_way):
                i = one_way[0]
                raise self._asymmetry(p[i], q[i]) if forward[i] else self._asymmetry(q[i], p[i])
        return np.asarray(forward | (p == q))

    def effort(self) -> float:
        return self.own.effort()

    def distances(self, p: Rows, q: Rows) -> Floats:
        if self._overrides("distances"):
            return self.own.distances(p, q)
        return super().distances(p, q)

    def rank(self, rows: Rows) -> Rows:
        return self.own.rank(rows)

    def twins(self, rows: Rows) -> Rows | None:
        return self.own.twins(rows)

    def take(self, rows: Rows) -> "Checked | None":
        subset = self.own.take(rows)
        if subset is None:
            return None
        one_way = not self.symmetric
        return Checked(subset, lambda row: self._show(rows[row]), self._run, one_way)

    def _overrides(self, method: str) -> bool:
        """Whether the user's class has its own version of this method of the protocol."""
        return getattr(type(self.own), method) is not getattr(Neighborhoods, method)

    def _listed(self, rows: Rows) -> Iterator[Pairs]:
        """The user's lists, with each row added to its own and with repeats dropped."""
        unanswered = rows
        for pairs in coalesced(self.own.neighbors(rows)):
            owners = np.unique(pairs.p)
            unanswered = np.setdiff1d(unanswered, owners, assume_unique=True)
            pairs = Pairs.concatenate([self_pairs(owners), pairs])
            _, firsts = np.unique(pairs.keys(), return_index=True)
            yield pairs.where(firsts)
        if len(unanswered):
            yield self_pairs(unanswered)

    def _sampled_rows(self) -> Rows:
        """A few rows and some of their neighbours, since few random pairs are near."""
        rows = sample(self.n, _SAMPLED_ROWS)
        neighbors = np.unique(Pairs.concatenate(self._listed(rows)).q)
        return np.union1d(rows, neighbors[sample(len(neighbors), _SAMPLED_NEIGHBORS)])

    def _checked_pairs(self, rows: Rows) -> Stored | None:
        """Raise if a pair of these rows is listed one way only. Return the pairs if they fit.

        The check takes linear memory. Each row has a random fingerprint, and the sum over the rows
        that it lists must equal the sum over the rows that list it.
        """
        fingerprints = np.random.default_rng(0).integers(2**62, size=self.n)
        balance = np.zeros(self.n, np.int64)
        is_asked = np.zeros(self.n, bool)
        is_asked[rows] = True
        buffer = PairBuffer(budget(self.n))
        for pairs in self._run.stream(self._listed, rows, self.threads):
            pairs = pairs.where(is_asked[pairs.q])
            np.add.at(balance, pairs.p, fingerprints[pairs.q])
            np.subtract.at(balance, pairs.q, fingerprints[pairs.p])
            buffer.add(pairs.where(pairs.p < pairs.q))
        if balance.any():
            raise self._one_way_pair(int(np.flatnonzero(balance)[0]), rows)
        return None if buffer.overflowed else Stored(self.n, buffer.concatenated())

    def _one_way_pair(self, row: int, rows: Rows) -> ValueError:
        """The error for a row whose sums differ. It names a row at the pair's other end."""
        outgoing = Pairs.concatenate(self._listed(np.array([row]))).q
        incoming = Pairs.concatenate(pairs.where(pairs.q == row) for pairs in self._listed(rows)).p
        differing = np.setxor1d(np.intersect1d(outgoing, rows), incoming)
        if not len(differing):
            return ValueError(
                "The neighbours of " + self._show(row) + " change from call to call. They must not."
            )
        other = differing[0]
        return self._asymmetry(row, other) if other in outgoing else self._asymmetry(other, row)

    def _asymmetry(self, a: int, b: int) -> ValueError:
        return ValueError(
            "The neighbourhood is not symmetric: "
            + self._show(a)
            + " lists "
            + self._show(b)
            + ", which does not list it. List each pair from both ends, "
            + "or pass directed=True to cluster."
        )


def unchecked(bound: Neighborhoods) -> Neighborhoods:
    """What the predicate's own `bind` returned, if `Checked` has been put around it."""
    return bound.own if isinstance(bound, Checked) else bound


def self_pairs(rows: Rows) -> Pairs:
    """Each of these rows as its own neighbour, at distance 0."""
    return Pairs(rows, rows, np.zeros(len(rows)))
