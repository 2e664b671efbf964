"""The edit distance of two small graphs: the fewest insertions, deletions and relabellings.

A graph is a table of labels: edges off the diagonal, loops on it, 0 for none, and a last column for
the nodes. The smaller graph gets blank nodes, so that a way to edit is a partner for each node.

Each distance is tried in turn, from a lower bound up. The cheapest assignment of partners bounds it
from both sides, and rules partners out. Where the bounds do not meet, the choices are split into
cases that are small enough for NetworkX to search.
"""

from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows

_FEW_WAYS = 100  # to choose partners; with many more, NetworkX can take minutes on a dozen nodes


def edit_distance(a: Array, b: Array, lower: int, cutoff: float) -> int:
    """Exact up to the cutoff, given that it is `lower` or more. Past it, any value past it."""
    pair = _Pair(a, b) if len(a) >= len(b) else _Pair(b, a)
    edits = lower
    while edits <= cutoff and not pair.takes_at_most(edits):
        edits += 1
    return edits


class _Pair:
    def __init__(self, larger: Array, smaller: Array) -> None:
        self._order, self._real = len(larger), len(smaller)
        self._a, self._b = a, b = larger, np.zeros_like(larger)
        b[: self._real, : self._real], b[: self._real, -1] = smaller[:, :-1], smaller[:, -1]
        self._own = (a[:, -1, None] != b[:, -1]) * 1 + (a.diagonal()[:, None] != b.diagonal())
        # Each edge once from each end: which node it leaves, where it leads, and its label.
        (u, self._to_a), (v, self._to_b) = _edges(a), _edges(b)
        self._at_a, self._at_b = np.eye(self._order)[:, u], np.eye(self._order)[v]
        self._alike = a[u, self._to_a][:, None] == b[v, self._to_b]
        self._degrees = np.add.outer(self._at_a.sum(1), self._at_b.sum(0))

    def takes_at_most(self, edits: int) -> bool:
        waiting = [np.ones(self._own.shape, bool)]
        while waiting:
            allowed = self._narrowed(waiting.pop(), edits)
            if isinstance(allowed, bool):
                found = allowed
            elif allowed.sum(1).prod(dtype=float) <= _FEW_WAYS:
                found = self._search(allowed, edits)
            else:
                waiting += self._split(allowed)
                continue
            if found:
                return True
        return False

    def _split(self, allowed: Mask) -> list[Mask]:
        """Two cases: the best-connected open node does not take its first choice, or it does."""
        choices = allowed.sum(1)
        node = np.lexsort((choices, -self._at_a.sum(1), choices == 1))[0]
        partner = allowed[node].argmax()
        apart, joined = allowed.copy(), allowed.copy()
        # What fails for one leaf of a hub fails for the others.
        apart[np.ix_(_twins(self._a, allowed, node), _twins(self._b, allowed.T, partner))] = False
        joined[node] = joined[:, partner] = False
        joined[node, partner] = True
        return [apart, joined]

    def _narrowed(self, allowed: Mask, edits: int) -> Mask | bool:
        """Whether so many edits are enough with these partners, or else those that may serve."""
        while True:
            costs = np.where(allowed, self._costs(allowed), edits + 1)
            partners = _assign(costs)
            if costs[np.arange(self._order), partners].sum() > edits:
                return False
            if self._edits(partners) <= edits:
                return True
            left = _forced_totals(costs, partners) <= edits
            if np.array_equal(left, allowed):
                return allowed
            allowed = left

    def _costs(self, allowed: Mask) -> Floats:
        """The least that each node pays with each partner: for itself, and half for each edge.

        To keep an edge, not delete and insert it, saves one edit, and another if its label fits.
        """
        kept = allowed[self._to_a][:, self._to_b]
        fits = np.array([kept, kept & self._alike], float)
        saved = np.minimum(
            self._at_a @ np.sign(fits @ self._at_b), np.sign(self._at_a @ fits) @ self._at_b
        )
        return np.asarray(self._own + (self._degrees - saved.sum(0)) / 2)

    def _edits(self, partners: Rows) -> int:
        return int(np.triu(self._a != self._b[partners][:, np.append(partners, -1)]).sum())

    def _search(self, allowed: Mask, edits: int) -> bool:
        import networkx

        # NetworkX goes through the first graph's nodes in order if it has more, so it gets a spare.
        first = _as_networkx(self._a, np.argsort(allowed.sum(1)).tolist())
        first.add_node(-1, row=-1)
        costs = np.vstack([np.where(allowed, self._own, edits + 1), [edits + 1] * self._order])
        # Loops count as part of their nodes: NetworkX would let one stand for another edge.
        deletions = [*costs[:-1, self._real :].min(1, initial=edits + 1), 0]
        paths = networkx.optimize_edit_paths(
            first,
            _as_networkx(self._b, list(range(self._real))),
            node_subst_cost=lambda u, v: costs[u["row"], v["row"]],
            node_del_cost=lambda u: deletions[u["row"]],
            node_ins_cost=lambda v: edits + 1,
            edge_match=lambda e, f: e["label"] == f["label"],
            upper_bound=edits,
        )
        return next(paths, None) is not None


def _edges(table: Array) -> tuple[Rows, ...]:
    return np.nonzero((table[:, :-1] != 0) & ~np.eye(len(table), dtype=bool))


def _twins(table: Array, allowed: Mask, node: np.integer) -> Mask:
    """The nodes with this one's label, edges and choices."""
    return np.asarray((table == table[node]).all(1) & (allowed == allowed[node]).all(1))


def _assign(costs: Floats) -> Rows:
    from scipy.optimize import linear_sum_assignment

    return np.asarray(linear_sum_assignment(costs)[1])


def _forced_totals(costs: Floats, partners: Rows) -> Floats:
    """For each node and partner, the least total of an assignment that joins them.

    It differs from the best one, `partners`, by a cycle in which each takes the next one's partner.
    """
    paid = costs[np.arange(len(costs)), partners]
    chains = taking = costs[:, partners] - paid
    for via in range(len(costs)):
        chains = np.minimum(chains, chains[:, via, None] + chains[via])
    return np.asarray(paid.sum() + taking + chains.T)[:, np.argsort(partners)]


def _as_networkx(table: Array, nodes: list[int]) -> Any:
    import networkx

    graph = networkx.Graph()
    graph.add_nodes_from((u, {"row": u}) for u in nodes)
    ends = np.transpose(_edges(table)).tolist()
    graph.add_edges_from((u, v, {"label": int(table[u, v])}) for u, v in ends)
    return graph
