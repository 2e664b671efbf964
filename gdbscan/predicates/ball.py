"""DBSCAN's neighbourhood: everything within a distance (Ester, Kriegel, Sander and Xu 1996).

`Ball` is the predicate. With one radius it is bound as `Balls`, and with a radius for each object
as `VariableBalls`. For `predict`, its `extender` finds the balls of new objects among the
"members": the clustered rows that a new object may join.
"""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data import Data, Key
from gdbscan.docstrings import documented
from gdbscan.indexes.choice import Choice, choose_index
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import (
    InSpace,
    MetricNeighborhood,
    MetricOption,
    bind_space,
    converted_radius,
)
from gdbscan.predicates.neighborhood import Extend, Fitted, Neighborhood
from gdbscan.predicates.precomputed import PrecomputedBalls, is_matrix
from gdbscan.predicates.queries import BallQueries, CoverQueries
from gdbscan.predicates.radii import GivenRadii, VariableBalls, exact_radii, read_radii
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.registry import registry
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run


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
        radii = read_radii(self.eps, data, self.metric)
        # A user's function may leave a column out, but a built-in metric measures them all.
        measures_all_columns = self.key is None and data.names and not space.opaque
        if isinstance(self.eps, str) and measures_all_columns:
            raise ValueError(
                f"The column {self.eps!r} holds the radii, and would be measured too. Name the "
                f"columns to measure, as in Ball({self.eps!r}, key=[...])."
            )
        return GivenRadii(space, exact_radii(radii, space), self.index, run)

    def listed_values(self) -> list[Array]:
        """A list of radii, in which rows must be equal too to count as duplicates."""
        return [self.eps] if isinstance(self.eps, np.ndarray) else []

    def snapshot(self, data: Data) -> Neighborhood:
        """The predicate that a result keeps. A list of radii is copied, since it may change."""
        if self.has_one_radius or self._picks_radii:
            return self
        return dataclasses.replace(self, eps=read_radii(self.eps, data, self.metric))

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

    def _variable_extender(self, balls: VariableBalls, fitted: Fitted) -> Extend:
        """`extender` for a radius in each row.

        By default a new object joins the members whose balls hold it. With `fitted.outgoing`, it
        looks for members in its own ball, and so needs a radius itself.
        """
        if not fitted.outgoing:
            queries = CoverQueries(balls, fitted.members)
            return lambda new, run: queries.covering(new.select(self.key), run)
        if not self._picks_radii:
            raise TypeError(
                "predict needs the radii of the new objects, but those of Ball were given as a "
                "list. Cluster with a column or a function as the radius."
            )
        members = balls.space.take(fitted.members)

        def extend(new: Data, run: Run) -> Neighborhoods:
            space = members.extended(new.select(self.key))
            new_radii = exact_radii(read_radii(self.eps, new, self.metric), space)
            radii = np.append(balls.radii[fitted.members], new_radii)
            return GivenRadii(space, radii, self.index, run)

        return extend


def _is_numeral(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


class Balls(InSpace):
    """The balls of one radius in a space. The index is built only if they are searched."""

    _search: Search  # `prepare` sets it.
    _is_prepared = False

    def __init__(self, space: Space, eps: float, index: str | Index, run: Run) -> None:
        super().__init__(space, run)
        self.eps = eps
        self.index = index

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
        """The index's own way to find cores, links and borders, if it has one."""
        return self._search.answers(self, self.eps, core, run)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.space.test(p, q, self.eps)

    def effort(self) -> float:
        """Expected seconds to list all pairs."""
        expected_pairs = self.space.share(self.eps) * self.n**2 / 2
        return self._choice.cost + expected_pairs * rates.PAIR

    def subset_effort(self) -> float:
        return self.space.subset_effort(self.eps)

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
