"""DBSCAN's neighbourhood: everything within a distance (Ester, Kriegel, Sander and Xu 1996).

`Ball` is the predicate, and `Balls` is that predicate bound to a space. `BallQueries` finds the
balls of new objects for `predict`. It searches among the "members": the clustered rows that a new
object may join, which are usually the cores.

`Ball.eps` has three forms, which most methods of `Ball` tell apart:

- One number (`has_one_radius`) is bound as `Balls`. The other two are bound as `VariableBalls`.
- A column or a function (`_picks_radii`) also gives the radii of new objects.
- A list has the radii of the clustered rows alone.
"""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Array, Floats, Mask, Rows
from gdbscan.data import Data, Key
from gdbscan.docstrings import documented
from gdbscan.indexes.choice import Choice, choose_index
from gdbscan.indexes.queries import QueryIndex
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.checked import self_pairs
from gdbscan.predicates.measures import (
    MetricNeighborhood,
    MetricOption,
    bind_space,
    converted_radius,
)
from gdbscan.predicates.neighborhood import Extend, Fitted, Neighborhood
from gdbscan.predicates.precomputed import PrecomputedBalls, is_matrix
from gdbscan.predicates.radii import Covering, CoverQueries, VariableBalls, exact_radii, read_radii
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.registry import registry
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run
from gdbscan.spaces.function import FunctionSpace

# Under `by=`, a search for each group is built anew at each `predict`. That pays only for this
# many new objects, and only if there are no more than this many members for each of them.
_MANY_NEW = 200
_MEMBERS_PER_NEW = 200


@documented
@dataclass(frozen=True)
class Ball(MetricNeighborhood):
    """Neighbours are at most `eps` apart.

    Parameters
    ----------
    eps : float, timedelta, column, callable, or a radius for each row
        The radius of the closed ball. For dates, a number counts days. If each object has its
        own, q is a neighbour of p when it lies within the radius of p. That is a one-way relation,
        which needs `directed=True`, a `priority`, or `.symmetrized(...)`.
    {metric}
    {key}
    {index}

    Notes
    -----
    An index finds the neighbours where the metric has one. Otherwise each pair is measured.

    Examples
    --------
    >>> gd.cluster(["cat", "cot", "zebra"], gd.Ball(1), gd.MinPoints(2)).labels
    array([ 0,  0, -1])

    References
    ----------
    Ester, Kriegel, Sander and Xu (1996), "A density-based algorithm for discovering clusters in
    large spatial databases with noise".
    """

    eps: Any
    metric: MetricOption = None
    _: KW_ONLY
    key: Key | None = None
    index: str | Index = "auto"

    def __post_init__(self) -> None:
        if not self.has_one_radius:
            return
        eps, metric = converted_radius(self.eps, self.metric)
        checks.number("eps", eps, least=0)
        object.__setattr__(self, "eps", eps)
        object.__setattr__(self, "metric", metric)

    @property
    def has_one_radius(self) -> bool:
        """Whether all objects share one radius, which makes the relation symmetric."""
        if isinstance(self.eps, str):
            # A string such as "0.5" is taken for a mistyped number, which `__post_init__` refuses.
            return _is_numeral(self.eps)
        return not (callable(self.eps) or np.iterable(self.eps))

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        space = bind_space(self.metric, data.select(self.key), run)
        if isinstance(self.index, str) and self.index != "auto":
            # An unknown name is an error even if this ball never searches.
            registry.lookup("index", self.index)
        if self.has_one_radius:
            return Balls(space, space.radius(self.eps), self.index, run)
        radii = self._radii(data)
        if isinstance(self.eps, str) and self.key is None and data.names and not space.opaque:
            raise ValueError(
                f"The column {self.eps!r} holds the radii, and would be measured too. Name the "
                f"columns to measure, as in Ball({self.eps!r}, key=[...])."
            )
        return VariableBalls(space, exact_radii(radii, space), self.index, run)

    def listed_values(self) -> list[Array]:
        return [self.eps] if isinstance(self.eps, np.ndarray) else []

    def snapshot(self, data: Data) -> Neighborhood:
        """The predicate that a result keeps. A list of radii is copied, since it may change."""
        if self.has_one_radius or self._picks_radii:
            return self
        return dataclasses.replace(self, eps=self._radii(data))

    def extender(self, fitted: Fitted) -> Extend:
        """For `predict`: a function that finds the balls of new objects among the members."""
        balls = fitted.bound
        if isinstance(balls, VariableBalls):
            return self._variable_extender(balls, fitted)
        assert isinstance(balls, Balls)
        eps = min(balls.eps, fitted.eps)
        if is_matrix(balls):  # Under metric="precomputed", new objects are rows of distances.
            return lambda new, run: PrecomputedBalls(
                new.select(self.key), balls.n, fitted.members, eps
            )
        # Under `by=`, the k nearest of all members may lie in other groups, so whole balls are
        # listed. `fitted.k` then applies only to a search that is narrowed to one group.
        need = Need(eps, 0 if fitted.grouped else fitted.k)
        queries = BallQueries(balls.space.take(fitted.members), need, self.index, fitted.k)
        return lambda new, run: queries.balls(new.select(self.key), run)

    def graph_snapshot(self, bound: Neighborhoods, graph: Any) -> Any:
        """What a result keeps of a graph: all of it if the radii are picked from its nodes."""
        assert bound.space is not None
        return graph.copy() if self._picks_radii else bound.space.graph_snapshot(graph)

    @property
    def _picks_radii(self) -> bool:
        """Whether `eps` is a column or a function, which gives the radius of any object."""
        return isinstance(self.eps, str) or callable(self.eps)

    def _radii(self, data: Data) -> Floats:
        if isinstance(self.eps, str) and not _may_have(data, self.eps):
            raise TypeError(
                errors.argument("eps")
                + f" must be a number or a column's name, not {checks.brief(self.eps)}."
            )
        return read_radii(self.eps, data, self.metric)

    def _variable_extender(self, balls: VariableBalls, fitted: Fitted) -> Extend:
        """`extender` for a radius in each row.

        By default a new object joins the members whose balls hold it. With `fitted.outgoing`, it
        looks for members in its own ball, and so needs a radius itself.
        """
        if not fitted.outgoing:
            queries = CoverQueries(balls, fitted.members)
            return lambda new, run: Covering(queries, new.select(self.key), run)
        if not self._picks_radii:
            raise TypeError(
                "predict needs the radii of the new objects, but those of Ball were given as a "
                "list. Cluster with a column or a function as the radius."
            )
        members = balls.space.take(fitted.members)

        def extend(new: Data, run: Run) -> Neighborhoods:
            space = members.extended(new.select(self.key))
            radii = np.append(balls.radii[fitted.members], exact_radii(self._radii(new), space))
            return VariableBalls(space, radii, self.index, run)

        return extend


def _may_have(data: Data, name: str) -> bool:
    """Whether the objects are of a kind that could have a column or attribute of this name."""
    return bool(data.names or data.are_nodes or not data.n or hasattr(data.objects[0], name))


def _is_numeral(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


class Balls(Neighborhoods):
    """The balls of one radius in a space. The index is built only if they are searched."""

    has_distances = True
    needs_check = False
    space: Space
    _search: Search  # `prepare` sets it.
    _is_prepared = False

    def __init__(self, space: Space, eps: float, index: str | Index, run: Run) -> None:
        self.n = space.n
        self.threads = space.threads
        self.space = space
        self.eps = eps
        self.index = index
        self._run = run

    @property
    def calls_function(self) -> bool:  # type: ignore[override]
        return self.space.view(FunctionSpace) is not None

    def prepare(self) -> None:
        if self._is_prepared:
            return
        self._search = self._choice.build(self.space, Need(self.eps), self._run)
        self.threads = self.space.threads and self._search.threads
        self._is_prepared = True

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return map(self._confirmed, self._search.within(rows, self.eps))

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        return map(self._confirmed, self._search.pairs(positions, self.eps, joined))

    def answers(self, core: Cores, run: Run) -> Answers | None:
        return self._search.answers(self, self.eps, core, run)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.space.test(p, q, self.eps)

    def effort(self) -> float:
        expected_pairs = self.space.share(self.eps) * self.n**2 / 2
        return self._choice.cost + expected_pairs * rates.PAIR

    def subset_effort(self) -> float:
        return self.space.subset_effort(self.eps)

    def distances(self, p: Rows, q: Rows) -> Floats:
        # A pair that has no distance gives NaN, and counts as infinitely far.
        return np.fmin(self.space.distances(p, q), np.inf)

    def rank(self, rows: Rows) -> Rows:
        return self.space.rank(rows)

    def twins(self, rows: Rows) -> Rows | None:
        """For each of these rows, the position of its first duplicate, or None if unknown."""
        return self.space.twins(rows)

    def take(self, rows: Rows) -> "Balls":
        return type(self)(self.space.take(rows), self.eps, self.index, self._run)

    def within_groups(self, groups: Rows) -> "Balls | None":
        """One search that keeps these groups apart, if the space offers one."""
        # The result is a plain `Balls`, which would lose what a subclass overrides.
        if type(self) is not Balls or self.index != "auto":
            return None
        space = self.space.within_groups(groups, self.eps)
        return None if space is None else Balls(space, self.eps, self.index, self._run)

    @functools.cached_property
    def _choice(self) -> Choice:
        return choose_index(self.index, self.space, Need(self.eps))

    def _confirmed(self, pairs: Pairs) -> Pairs:
        """The same pairs, which a space whose symmetry is in doubt first measures both ways."""
        self.space.confirm(pairs, self.eps)
        return pairs


class BallQueries:
    """Finds the balls of new objects among fixed members, for any number of batches.

    Parameters
    ----------
    members : Space
        A row for each member.
    need : Need
        The radius. If its `k` is not 0, a ball may be cut to its k nearest members.
    index : str or Index
        What the call's `index=` named.
    k_in_group : int
        The `k` for a search that has been narrowed to the members of one group.
    """

    def __init__(self, members: Space, need: Need, index: str | Index, k_in_group: int = 0) -> None:
        self.members = members
        self.need = need
        self.index = index
        self._k_in_group = k_in_group
        self.query_index = QueryIndex(members, need, _index_for_queries(index, members))

    def balls(self, new: Data, run: Run) -> "NewBalls":
        """The balls of these objects, which are the rows after the members."""
        return NewBalls(self, self.members.extended(new), run)

    def take(self, rows: Rows) -> "BallQueries":
        """Queries among the members of one group."""
        need = Need(self.need.eps, self._k_in_group)
        return BallQueries(self.members.take(rows), need, self.index)


def _index_for_queries(index: str | Index, members: Space) -> str | Index:
    """The index for new objects. One that was named for the clustering need not suit them."""
    if index == "auto":
        return index
    plan = registry.lookup("index", index) if isinstance(index, str) else index
    # A named index is kept only where "auto" could not pick it again. That is so for an approximate
    # index, and for a tree over a user's function: naming the tree is what declares that the
    # function obeys the triangle inequality.
    declares_triangle = members.opaque and not members.triangle
    return index if declares_triangle or plan.approximate else "auto"


class NewBalls(Balls):
    """Each new object's ball: itself and the members near it. Only the new rows may be asked."""

    def __init__(self, queries: BallQueries, space: Space, run: Run) -> None:
        super().__init__(space, queries.need.eps, queries.index, run)
        self._queries = queries
        self._n_members = queries.members.n

    def prepare(self) -> None:
        if 0 < self._n_members < self.n:
            self._search = self._queries.query_index.search_for_new(self.space, self._run)
            self.threads = self.space.threads and self._search.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        if not self._n_members:
            yield self_pairs(rows)
            return
        k = self._queries.need.k
        if k:
            blocks = self._search.nearest(rows, k, self.eps)
        else:
            blocks = self._search.within(rows, self.eps)
        # A row's pair with itself must be in the block of its ball. Rows with no block come last.
        answered = [np.empty(0, np.intp)]
        for pairs in blocks:
            pairs = self._confirmed(pairs.where(pairs.q < self._n_members))
            owners = np.unique(pairs.p)
            answered.append(owners)
            yield Pairs.concatenate([pairs, self_pairs(owners)])
        yield self_pairs(np.setdiff1d(rows, np.concatenate(answered), assume_unique=True))

    def surroundings(self) -> Iterator[Pairs]:
        """Every new object's ball. With a `k`, its k nearest and their ties, counting itself."""
        self.prepare()
        k = self._queries.need.k
        new_rows = np.arange(self._n_members, self.n)

        def search(rows: Rows) -> Iterator[Pairs]:
            return coalesced(self.neighbors(rows))

        for pairs in self._run.stream(search, new_rows, self.threads):
            if pairs.size:
                yield pairs.nearest(k) if k else pairs

    def effort(self) -> float:
        return self._queries.query_index.scan_cost(self.space)

    def take(self, rows: Rows) -> "NewBalls | None":  # type: ignore[override]
        """The balls within one group of `by=`, or None if too few objects are new to repay that."""
        n_new = self.n - self._n_members
        if n_new < max(_MANY_NEW, self._n_members // _MEMBERS_PER_NEW):
            return None
        queries = self._queries.take(rows[rows < self._n_members])
        subset = NewBalls(queries, self.space.take(rows), self._run)
        subset.has_distances = self.has_distances
        subset.symmetric = self.symmetric
        return subset
