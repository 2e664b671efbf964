"""`predict`: new objects go through the engine's border step. They become no cores."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, first_equal_in_all
from gdbscan.data import Data, is_sparse
from gdbscan.engine.borders import Border, border_rule
from gdbscan.engine.gdbscan import NOISE
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.combined import Subset
from gdbscan.predicates.grouped import Grouped
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results.across import is_same_matrix
from gdbscan.results.extending import Extending, aligned, is_matrix, new_groups, takes_nodes
from gdbscan.results.groups import Given, ValueGroups
from gdbscan.results.reach import Reach
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.run import Run


class Predictor:
    """Labels new objects by the `members` near them.

    With a `reach`, all rows are members, and an object hangs on one as in their hierarchy.
    """

    def __init__(
        self, recipe: Recipe, labels: Rows, members: Mask, reach: Reach | None = None
    ) -> None:
        self._recipe, self._labels, self._reach = recipe, labels, reach
        self._rows = np.flatnonzero(members)

    def __call__(self, objects: Any, by: Any, run: Run) -> Rows:
        recipe, new = self._recipe, aligned(Data(objects), self._recipe)
        if takes_nodes(recipe, new):
            return self._of_nodes(Data(objects, True) if is_sparse(objects) else new, by, run)
        extending = self._extending
        if not new.n:
            return np.empty(0, np.intp)
        keys = new.select(recipe.key)
        if is_matrix(recipe.parts[0]) and is_same_matrix(recipe.data, new) and by is None:
            return self._labels.copy()
        seen = new_groups(recipe, new, keys, by)
        if not len(self._members):
            return np.full(new.n, NOISE)
        labels, doubtful = self._by_border_rule(extending(seen, run), new, run)
        if doubtful.any():
            groups = [seen[i] for i in self._groups]
            for row, identity in enumerate(_identities(new, groups)):
                if doubtful[row]:
                    labels[row] = self._fitted.get(identity, labels[row])
        return labels

    def _by_border_rule(self, near: Neighborhoods, new: Data, run: Run) -> tuple[Rows, Mask]:
        """The labels, and where a fitted object might not get its own back."""
        border, first = self._recipe.border, len(self._members)
        visitors, objects = np.arange(first, near.n), new
        labels = np.append(self._labels[self._members], np.full(new.n, NOISE))
        twins = None if callable(border) else near.twins(visitors)
        if callable(border):
            objects = Data(self._recipe.data.boxed[self._members].tolist() + new.objects)
        ranked = _Ranked(near, lambda rows: self._whole.rank(self._members[rows]))
        rule = border_rule("nearest" if border == "noise" else border, ranked, objects)
        assert rule is not None
        # A user's function need not put an object near itself, nor only equal ones at distance 0.
        unsure = border == "noise" or near.twins(visitors[:1]) is None
        doubtful = np.full(near.n, unsure and not is_matrix(self._recipe.parts[0]))

        def touching(rows: Rows) -> Iterator[Pairs]:
            for pairs in coalesced(near.neighbors(rows)):
                yield pairs.where(pairs.q < first)

        near.prepare()
        asked = visitors if twins is None else visitors[twins == np.arange(new.n)]
        if isinstance(near, Grouped):  # so that a batch asks few groups
            asked = asked[np.argsort(near.first[asked], kind="stable")]
        for pairs in run.stream(touching, asked, near.threads):
            if border == "noise":  # only a core's double is in its cluster
                same = near.distances(pairs.p, pairs.q) == 0
                pairs = pairs.where(same & near.has_distances)
            if self._reach is not None and pairs.size:
                pairs = self._hung(pairs, rule, labels, doubtful)
            chosen = rule.choose(pairs, labels)
            labels[chosen.p] = labels[chosen.q]
        rows = visitors if twins is None else visitors[twins]
        return labels[rows], doubtful[rows]

    def _hung(self, pairs: Pairs, rule: Border, labels: Rows, doubtful: Mask) -> Pairs:
        """The member on which each object hangs, if it does so within that cluster's reach."""
        reach, k = self._of_members
        pairs, levels = reach.lowest(pairs.nearest(k), k)
        chosen = rule.choose(pairs, labels)
        level = levels[pairs.p.searchsorted(chosen.p)]
        same = pairs.where(levels < 0)
        doubtful[same.p[1:][(np.diff(same.p) == 0) & (np.diff(labels[same.q]) != 0)]] = True
        return chosen.where(level <= reach.limits[labels[chosen.q]])

    def _of_nodes(self, nodes: Data, by: Any, run: Run) -> Rows:
        """Fitted nodes keep their labels. New ones need the graph in which they have edges."""
        rows = np.array(
            [self._nodes.get(n, -1) if isinstance(n, Hashable) else -1 for n in nodes.objects],
            np.intp,
        )
        labels, new = np.append(self._labels, NOISE)[rows], np.flatnonzero(rows < 0)
        if not len(new):
            return labels
        if not nodes.are_nodes or len(rows) - len(new) < len(self._labels):
            raise ValueError(
                f"predict takes nodes of the graph that was clustered, and {nodes.show(new[0])} is "
                "none. To place new nodes, pass that whole graph with them and their edges added."
            )
        recipe = dataclasses.replace(self._recipe, data=nodes, attributes={}, edges=[])
        new_groups(recipe, nodes, nodes.select(recipe.key), by)  # is `by` missing, or meaningless?
        if by is not None:
            recipe.by = Given(nodes.column("by", by).values)
        if len(self._members):
            places = np.argsort(rows)[len(new) :][self._members]
            near = Subset(recipe.neighborhoods(), np.append(places, new))
            labels[new] = self._by_border_rule(near, Data(nodes.boxed[new].tolist()), run)[0]
        return labels

    @functools.cached_property
    def _nodes(self) -> dict[Any, int]:
        return {node: row for row, node in enumerate(self._recipe.data.objects)}

    @functools.cached_property
    def _whole(self) -> Neighborhoods:
        return self._recipe.neighborhoods()

    @functools.cached_property
    def _twins(self) -> Rows:
        """The first twin of the same label, unless a border function must see them all."""
        rows, apart = self._rows, callable(self._recipe.border) or not len(self._rows)
        twins = None if apart else self._whole.twins(rows)
        if twins is None:
            return np.arange(len(rows))
        if (self._labels[rows] != self._labels[rows[twins]]).any():
            return first_equal_in_all([self._labels[rows] + 1, twins])
        return twins

    @functools.cached_property
    def _members(self) -> Rows:
        return self._rows[self._twins == np.arange(len(self._rows))]

    @functools.cached_property
    def _of_members(self) -> tuple[Reach, int]:
        reach = self._reach
        assert reach is not None
        masses = np.bincount(self._twins, reach.masses)[self._members].astype(float)
        return reach._replace(radii=reach.radii[self._members], masses=masses), reach.k

    @functools.cached_property
    def _extending(self) -> Extending:
        reach = self._reach
        need = Need(np.inf, 1) if reach is None else Need(float(reach.limits.max()), reach.k)
        return Extending(self._recipe, self._members, need)

    @functools.cached_property
    def _groups(self) -> dict[int, Data]:
        parts = enumerate(self._recipe.parts)
        return {i: part.values for i, part in parts if isinstance(part, ValueGroups)}

    @functools.cached_property
    def _fitted(self) -> dict[Hashable, int]:
        identities = _identities(self._recipe.data, list(self._groups.values()))
        return dict(zip(identities, self._labels.tolist(), strict=True))


class _Ranked(Neighborhoods):
    """Members that tie keep the order that they had as fitted rows."""

    def __init__(self, near: Neighborhoods, rank: Callable[[Rows], Rows]) -> None:
        self.n, self.has_distances, self._near, self._rank = near.n, near.has_distances, near, rank

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return self._near.neighbors(rows)

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self._near.distances(p, q)

    def rank(self, rows: Rows) -> Rows:
        return self._rank(rows)


def _identities(data: Data, groups: list[Data]) -> list[Hashable]:
    if not groups:
        return data.hashables()
    return list(zip(*(part.hashables() for part in (data, *groups)), strict=True))
