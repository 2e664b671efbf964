"""An index is parameters; a search is an index built over a space.

An index may change the time that a run takes, never its result: bounds only propose or prune,
and the space's reference distance decides.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Self

from gdbscan.arrays import Floats, Rows
from gdbscan.engine.pairs import Pairs, coalesced
from gdbscan.engine.protocols import Answers, Cores, Joined, Neighborhoods
from gdbscan.engine.run import Run
from gdbscan.indexes.forest import Forest
from gdbscan.spaces.base import Space

_FIXED = "This index cannot change once it is built. Use index='mtree'."


class Need(NamedTuple):
    """What a search will be asked."""

    eps: float
    """The largest radius."""
    k: int = 0
    """How many neighbours `nearest` will be asked for, or 0 if only whole balls are wanted."""


class Index(ABC):
    needs_triangle = False
    """Whether it prunes by the triangle inequality. It then gets only spaces that keep it."""
    building = 0.1
    """The share of its cost that does not fall if few rows ask."""
    exhaustive = False
    """Whether it compares every pair, however small the radius."""

    def refusal(self, space: Space, need: Need) -> str | None:
        """Why this index cannot serve, or None if it can."""
        return None

    @abstractmethod
    def cost(self, space: Space, need: Need) -> float:
        """Expected seconds on one core to build it and answer for every row."""

    @abstractmethod
    def build(self, space: Space, need: Need, run: Run) -> "Search": ...


class Search(ABC):
    """Only `within` is required. The rest mirrors `Neighborhoods`, with a radius."""

    threads = False
    """Whether several threads may search at once, if the space allows it too."""
    finds_lightest = False
    """Whether it has `lightest`. If not, hierarchies list its balls."""

    def __init__(self, space: Space) -> None:
        self.space, self.n = space, space.n

    @abstractmethod
    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        """Each row's closed ball, itself included, with distances. Whole balls to a block."""

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """Of each row's ball, the k nearest (the row itself counts) and all that tie with them."""
        return (pairs.nearest(k) for pairs in coalesced(self.within(rows, eps)))

    def any_nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """As `nearest`, but it may leave out rows that only tie with the k-th."""
        return self.nearest(rows, k, eps)

    def kth_distances(self, k: int, eps: float, run: Run) -> Floats | None:
        """Each row's k-th distance (infinity past eps), if that is quicker than `nearest`."""
        return None

    def lightest(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """For each tree: the lightest edges from these of its rows to other trees, ties included.

        Heavier ones do no harm, and a tie is needless if it is no longer than a core distance.
        `forest.lighter` turns pairs into edges.
        """
        raise NotImplementedError

    def skeleton(self, core: Floats, eps: float, ties: bool, run: Run) -> Iterator[Pairs] | None:
        """If it knows few of them: pairs within eps that hold a minimum forest, in one pass.

        With `ties`, they hold each edge of any such forest that is longer than both core
        distances. A distance may be too long if the pair is needless, or also comes with its own.
        """
        return None

    def extended(self, space: Space) -> "Search | None":
        """This search for an `extended` space, if it needs no new build. `over` often does it.

        `within` and `nearest` then take the new rows too, and find members (below `n`) only.
        """
        return None

    def over(self, space: Space) -> Self:
        """A shallow copy that measures in another space."""
        search = copy.copy(self)
        search.space = space
        return search

    def insert(self, space: Space) -> None:
        """Make members of the new rows of an `extended` space."""
        raise TypeError(_FIXED)

    def delete(self, rows: Rows) -> None:
        """Find these members no more."""
        raise TypeError(_FIXED)

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for pairs in coalesced(self.within(turns, eps)):
            yield pairs.where(pairs.p < pairs.q)

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        return None
