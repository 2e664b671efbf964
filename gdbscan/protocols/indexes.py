"""The interface of an index: `Index` holds its parameters, and `Search` is one that is built.

`indexes/choice.py` asks each `Index` whether it can serve a space and at what cost, and builds one.
The engine, the hierarchies and `predict` then query the `Search`.

Terms: a "row" is the number of an object. The "ball" of a row is the set of rows within the radius
`eps`, itself included. A row's "core distance" is the least radius at which it is a core. Results
come in "blocks", which are `Pairs` of bounded size.

Invariant: an index may change the time that a run takes, but never its result. It may use bounds to
find or discard candidates, and the space's own distance decides which of them are neighbours. The
one exception is an index that declares itself `approximate`.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from gdbscan.arrays import LARGEST, Floats, Rows
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import policy
from gdbscan.runtime.run import Run

_CANNOT_CHANGE = "This index cannot change once it is built. Use index='mtree'."


class Need(NamedTuple):
    """What a search will be asked, so that an index can estimate its cost and size itself.

    Attributes
    ----------
    eps : float
        The largest radius.
    k : int
        How many neighbours `nearest` will be asked for, or 0 if only whole balls are wanted.

    Examples
    --------
    >>> gd.Need(0.5)
    Need(eps=0.5, k=0)
    """

    eps: float
    k: int = 0


class Forest(NamedTuple):
    """What an index sees of a minimum spanning forest during one round of Borůvka's algorithm.

    The weight of an edge is its mutual reachability: `max(core[p], core[q], distance)`.

    Attributes
    ----------
    components : ndarray of int
        The tree of each row, as an index into `bounds`.
    core : ndarray of float64
        Each row's core distance.
    bounds : ndarray of float64
        For each tree, an upper bound on the weight of its lightest outgoing edge. A search may
        skip heavier edges. `best_edges` lowers the bounds as it finds lighter ones.

    Examples
    --------
    >>> forest = gd.Forest(np.array([0, 1, 1]), np.ones(3), np.full(2, np.inf))
    >>> forest.best_edges(gd.Pairs.around(0, [1, 2], [0.5, 4.0])).distance
    array([1.])
    """

    components: Rows
    core: Floats
    bounds: Floats

    @property
    def ties(self) -> bool:
        """Whether all edges of equal weight are wanted.

        If not, a tree whose bound is below `eps` already has an edge of that weight, so a search
        may skip edges that only equal the bound.
        """
        return True

    def radii(self, rows: Rows) -> Floats:
        """How far each of these rows needs to search.

        Parameters
        ----------
        rows : ndarray of int
            Any rows.

        Returns
        -------
        ndarray of float64
            The bound of each row's tree.
        """
        return self.bounds[self.components[rows]]

    def one_of_each_first(self, rows: Rows) -> tuple[Rows, Rows]:
        """Split the rows into one of each tree and the rest.

        Searching from the first group gives each tree a finite bound, which prunes the other
        searches.

        Parameters
        ----------
        rows : ndarray of int
            The rows that will search.

        Returns
        -------
        tuple of two ndarrays of int
            The rows that go first, and the rest.
        """
        firsts = np.unique(self.components[rows], return_index=True)[1]
        return rows[firsts], np.delete(rows, firsts)

    def best_edges(self, pairs: Pairs) -> Pairs:
        """Keep the pairs that are the lightest edges so far out of the tree of `p`.

        It also lowers `bounds` to the weights of these edges.

        Parameters
        ----------
        pairs : Pairs
            Pairs with their distances.

        Returns
        -------
        Pairs
            The edges, with their weights as `distance`.
        """
        edges = crossing(pairs, self.components, self.core)
        trees = self.components[edges.p]
        np.minimum.at(self.bounds, trees, np.asarray(edges.distance))
        return edges.within(np.minimum(self.bounds[trees], LARGEST))


class AnyForest(Forest):
    """A forest for which any one of the edges that tie will do."""

    ties = False


def crossing(pairs: Pairs, components: Rows, core: Floats) -> Pairs:
    """The edges that these pairs make between different trees."""
    apart = components[pairs.p] != components[pairs.q]
    return reachability(pairs if apart.all() else pairs.where(apart), core)


def reachability(pairs: Pairs, core: Floats) -> Pairs:
    """The same pairs, with their mutual reachability in place of their distance."""
    cores = np.maximum(core[pairs.p], core[pairs.q])
    return pairs._replace(distance=np.maximum(cores, np.asarray(pairs.distance)))


class Index(ABC):
    """An index's parameters: what `index=` names.

    `cost` and `build` are required. `index="auto"` asks every registered index, and builds the
    cheapest that does not refuse. `gdbscan.testing.check_index` tests all that one offers.

    Attributes
    ----------
    needs_triangle : bool
        Whether it prunes by the triangle inequality. It then gets only spaces that keep it.
    exhaustive : bool
        Whether it compares every pair, however small the radius.
    approximate : bool
        Whether it may miss neighbours. It then serves only where `index=` names it. It must still
        report no false neighbour and no false distance. Its `build` must set
        `run.notes["recall"]` to the share of true neighbours that it finds for a sample of rows.
    compiled : bool
        Whether it needs numba. Small inputs then avoid it until the wait would pay.
    building : float
        The share of `cost` that goes into `build`. The rest is in proportion to the queries.
    extends : bool
        False if its search has no `extended`. It is then not kept for queries about new objects.
    suits_any_radius : bool
        Whether a search that was built for a wide `Need` serves a narrower one as quickly as a new
        search would.
    suits_trial : bool
        Whether the time of `pairs` or `within` for a few rows predicts that of a whole run.
        "auto" then times it against other such indexes, where estimates might mislead.

    Examples
    --------
    >>> class Scan(gd.Search):
    ...     def within(self, rows, eps):
    ...         for row in rows:
    ...             yield self.space.within(np.array([row]), np.arange(self.n), eps)
    >>> class Scanning(gd.Index):
    ...     def cost(self, space, need):
    ...         return space.n**2 * space.cost
    ...     def build(self, space, need, run):
    ...         return Scan(space)
    >>> gd.dbscan([0, 1, 5], 1, 2, index=Scanning()).labels
    array([ 0,  0, -1])
    """

    needs_triangle = False
    exhaustive = False
    approximate = False
    compiled = False
    building = 0.1
    extends = True
    suits_any_radius = False
    suits_trial = False

    def refusal(self, space: Space, need: Need) -> str | None:
        """Why this index cannot serve, or None if it can.

        Parameters
        ----------
        space : Space
            The objects and their distances.
        need : Need
            What the search will be asked.

        Returns
        -------
        str or None
            A clause that completes "it cannot serve here: ...".
        """
        return None

    @abstractmethod
    def cost(self, space: Space, need: Need) -> float:
        """Expected seconds on one core to build it and answer for every row. It changes nothing.

        Parameters
        ----------
        space : Space
            The objects and their distances.
        need : Need
            What the search will be asked.

        Returns
        -------
        float
            A count of operations times their rates. Within a factor of three is enough.
        """

    @abstractmethod
    def build(self, space: Space, need: Need, run: Run) -> "Search":
        """The search over this space.

        Parameters
        ----------
        space : Space
            The objects and their distances.
        need : Need
            What the search will be asked.
        run : Run
            The call's threads, progress and statistics.

        Returns
        -------
        Search
            The index, ready for queries.
        """

    def startup(self, space: Space, need: Need) -> float:
        """Seconds of waiting for the compiler, which the choice adds to `cost`.

        Parameters
        ----------
        space : Space
            The objects and their distances.
        need : Need
            What the search will be asked.

        Returns
        -------
        float
            0 unless the index is `compiled`, the input small, and its kernels not loaded.
        """
        return policy.wait(self.warm_up_key(need), space.n) if self.compiled else 0.0

    def warm_up_key(self, need: Need) -> tuple[type, bool]:
        """A name for its kernels. Balls and nearest neighbours have separate ones.

        Parameters
        ----------
        need : Need
            What the search will be asked.

        Returns
        -------
        hashable
            The key under which the wait for these kernels is recorded.
        """
        return type(self), need.k > 0


class Search(ABC):
    """An index built over the rows below `n` of a space. Only `within` is required.

    Parameters
    ----------
    space : Space
        What it measures in.

    Attributes
    ----------
    threads : bool
        Whether several threads may search at once, if the space allows it too.
    finds_minimum_edges : bool
        Whether it has `minimum_edges`. If not, hierarchies list its balls.
    exhaustive : bool
        Whether `minimum_edges` measures all its pairs again in each round, since it cannot prune.

    Examples
    --------
    >>> class Scan(gd.Search):
    ...     def within(self, rows, eps):
    ...         yield self.space.within(rows, np.arange(self.n), eps)
    >>> search = Scan(gd.metric("euclidean").bind(gd.Data([0, 1, 5])))
    >>> next(search.nearest(np.array([2]), 2, np.inf)).q
    array([2, 1])
    """

    threads = False
    finds_minimum_edges = False
    exhaustive = False

    def __init__(self, space: Space) -> None:
        self.space = space
        self.n = space.n

    @abstractmethod
    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        """The ball of each of these rows, with distances. No ball is split between two blocks.

        Parameters
        ----------
        rows : ndarray of int
            The rows that ask.
        eps : float
            The radius, at most that of the `Need`.

        Returns
        -------
        iterator of Pairs
            The row that asked is `p`, and its neighbour `q`.
        """

    # Shortcuts for DBSCAN.

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """One thread's share of all pairs within eps, as `Neighborhoods.pairs` describes.

        Parameters
        ----------
        positions : ndarray of int
            This call's share of the numbers below `n`. The search decides which pairs each stands
            for.
        eps : float
            The radius, at most that of the `Need`.
        joined : callable
            From rows to their components so far. A pair within one component may be left out.

        Returns
        -------
        iterator of Pairs
            Over all calls, each pair of different rows once.
        """
        for pairs in coalesced(self.within(positions, eps)):
            yield pairs.where(pairs.p < pairs.q)

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        """Find the cores, links and borders by its own method, if that beats listing all pairs.

        Parameters
        ----------
        balls : Neighborhoods
            The balls that this search serves.
        eps : float
            The radius, at most that of the `Need`.
        core : Cores
            The core predicate.
        run : Run
            The call's threads, progress and statistics.

        Returns
        -------
        Answers or None
            None lets the engine list the pairs.
        """
        return None

    # Shortcuts for hierarchies.

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """Of each row's ball, the k nearest (the row itself counts) and all that tie with them.

        Parameters
        ----------
        rows : ndarray of int
            The rows that ask.
        k : int
            How many neighbours, counting the row itself.
        eps : float
            The radius, at most that of the `Need`.

        Returns
        -------
        iterator of Pairs
            Each row's list in one block, with distances.
        """
        return (pairs.nearest(k) for pairs in coalesced(self.within(rows, eps)))

    def arranged(self, rows: Rows) -> Rows:
        """Sort these rows so that consecutive ones can share the work of their queries.

        Parameters
        ----------
        rows : ndarray of int
            The rows that will ask.

        Returns
        -------
        ndarray of int
            The same rows, with those that share their work side by side.
        """
        return rows

    def any_nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """As `nearest`, but it may leave out rows that only tie with the k-th.

        Parameters
        ----------
        rows : ndarray of int
            The rows that ask.
        k : int
            How many neighbours, counting the row itself.
        eps : float
            The radius, at most that of the `Need`.

        Returns
        -------
        iterator of Pairs
            Each row's list in one block, with distances.
        """
        return self.nearest(rows, k, eps)

    def kth_distances(self, k: int, eps: float, run: Run) -> Floats | None:
        """Each row's k-th distance (infinity past eps), if that is quicker than `nearest`.

        Parameters
        ----------
        k : int
            How many neighbours, counting the row itself.
        eps : float
            The radius, at most that of the `Need`.
        run : Run
            The call's threads, progress and statistics.

        Returns
        -------
        ndarray of float64, or None
            None makes the caller use `nearest`.
        """
        return None

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows to other trees.

        For each tree, the result must hold the lightest outgoing edges, with all that tie. It may
        hold heavier edges too. A tied edge may be left out if its distance is at most the core
        distance of one of its ends, since the lists of nearest neighbours hold it already.
        `forest.best_edges` turns pairs into edges.

        Parameters
        ----------
        rows : ndarray of int
            The rows that ask.
        forest : Forest
            The trees so far, and their bounds.
        run : Run
            The call's threads, progress and statistics.

        Returns
        -------
        iterator of Pairs
            Edges, with their weights as `distance`.
        """
        raise NotImplementedError

    def minimum_forest(self, core: Floats, eps: float, run: Run) -> Pairs | None:
        """A minimum spanning forest, if the index builds one quicker than `minimum_edges` would.

        Parameters
        ----------
        core : ndarray of float64
            Each row's core distance. It may be the very array that `kth_distances` gave.
        eps : float
            The radius, at most that of the `Need`.
        run : Run
            The call's threads, progress and statistics.

        Returns
        -------
        Pairs or None
            The edges in any order, with their weights as `distance`. None makes the caller grow
            the forest.
        """
        return None

    def skeleton(self, core: Floats, eps: float, ties: bool, run: Run) -> Iterator[Pairs] | None:
        """A small set of pairs within eps that contains a minimum spanning forest, if one is known.

        With `ties`, the set contains every edge of every minimum forest that is longer than both of
        its core distances. A pair may be given with too long a distance, provided that no forest
        needs it or that it is also given with its true distance.

        Parameters
        ----------
        core : ndarray of float64
            Each row's core distance.
        eps : float
            The radius, at most that of the `Need`.
        ties : bool
            Whether the edges of every minimum forest are wanted, and not just those of one.
        run : Run
            The call's threads, progress and statistics.

        Returns
        -------
        iterator of Pairs, or None
            None makes the caller search for the edges.
        """
        return None

    # New objects.

    def extended(self, space: Space) -> "Search | None":
        """A copy that answers queries about new objects, if that needs no new build.

        `within` and `nearest` of the copy accept the new rows as queries. They find only "members":
        the rows below `n`, over which the index was built. Often `self.over(space)` is enough.

        Parameters
        ----------
        space : Space
            This search's space, with new rows after the old.

        Returns
        -------
        Search or None
            None makes the caller scan, or build again.
        """
        return None

    def over(self, space: Space) -> Self:
        """A shallow copy that measures in another space.

        Parameters
        ----------
        space : Space
            A space whose first rows are those of this search.

        Returns
        -------
        Search
            The copy, which shares the index.
        """
        search = copy.copy(self)
        search.space = space
        return search

    def scanner(self) -> Callable[[Rows, Rows, float], Pairs]:
        """A function that compares rows with the new rows of an `extended` search, from `n` on.

        `Incremental` scans its latest objects with it, until the index is built again. It must give
        what `space.within` gives, and may be quicker.

        Returns
        -------
        callable
            A function `(rows, others, eps)` that gives the `Pairs` within eps.
        """
        return self.space.within

    @property
    def is_dynamic(self) -> bool:
        """Whether it has `insert`."""
        return type(self).insert is not Search.insert

    def insert(self, space: Space) -> None:
        """Add the new rows of an `extended` space to the index.

        Parameters
        ----------
        space : Space
            This search's space, with new rows after the old.
        """
        raise TypeError(_CANNOT_CHANGE)

    def delete(self, rows: Rows) -> None:
        """Remove these rows from the index, so that no query finds them.

        Parameters
        ----------
        rows : ndarray of int
            Distinct rows that are members. They keep their numbers.
        """
        raise TypeError(_CANNOT_CHANGE)
