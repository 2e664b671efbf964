"""The exact edit distance of two small graphs, by branch and bound.

A graph of n nodes is an n by n + 1 *table* of label ids. Cell (u, v) has the label of the edge
between u and v, or 0 if there is none. The last column has the labels of the nodes.

The smaller graph gets blank nodes, so that a way to edit is an assignment of a *partner* in it to
each node of the larger graph. The cheapest linear assignment bounds the edits from both sides
(Riesen and Bunke 2009), and rules partners out. Where the bounds do not meet, branching splits the
remaining assignments into *cases* that are small enough for NetworkX to search.
"""

import enum
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows
from gdbscan.runtime.policy import Tunable

MAX_NODES = 30
FEW_ASSIGNMENTS = Tunable[float](100)
"""NetworkX searches a case with at most so many assignments. Many more could take it minutes."""
BOUNDING_ROUNDS = Tunable(MAX_NODES**2 + 1)
"""How often a case is bounded before it is split. Each round but the last rules a partner out."""


class _Verdict(enum.Enum):
    """What the bounds say of some number of edits."""

    ENOUGH = enum.auto()
    TOO_FEW = enum.auto()
    OPEN = enum.auto()


def edit_distance(a: Array, b: Array, lower: int, cutoff: float) -> int:
    """Exact up to the cutoff, given that it is `lower` or more. Past it, any value past it."""
    search = _BranchAndBound(a, b) if len(a) >= len(b) else _BranchAndBound(b, a)
    edits = lower
    while edits <= cutoff and not search.takes_at_most(edits):
        edits += 1
    return edits


class _BranchAndBound:
    """Searches the assignments of one graph's nodes to those of another, which has no more.

    A *case* is a mask `allowed`, with a row for each node of the larger graph a, and a column for
    each partner in the smaller graph b.
    """

    def __init__(self, larger: Array, smaller: Array) -> None:
        self._order = len(larger)
        self._real_partners = real = len(smaller)
        self._a = a = larger
        self._b = b = np.zeros_like(larger)
        b[:real, :real] = smaller[:, :-1]
        b[:real, -1] = smaller[:, -1]

        # What a node pays with each partner for its own label and for its loop.
        labels_differ = a[:, -1, None] != b[:, -1]
        loops_differ = a.diagonal()[:, None] != b.diagonal()
        self._node_costs = labels_differ.astype(int) + loops_differ

        # Each edge is listed once from each end. An incidence matrix says which node it leaves.
        sources_a, self._targets_a = _edges(a)
        sources_b, self._targets_b = _edges(b)
        self._incidence_a = np.eye(self._order)[:, sources_a]
        self._incidence_b = np.eye(self._order)[sources_b]
        self._equal_edges = a[sources_a, self._targets_a][:, None] == b[sources_b, self._targets_b]
        self._degrees_a = self._incidence_a.sum(axis=1)
        self._degree_sums = np.add.outer(self._degrees_a, self._incidence_b.sum(axis=0))

    def takes_at_most(self, edits: int) -> bool:
        """Whether so many edits turn one graph into the other."""
        cases = [np.ones((self._order, self._order), bool)]
        while cases:
            verdict, allowed = self._bound(cases.pop(), edits)
            if verdict is _Verdict.ENOUGH:
                return True
            if verdict is _Verdict.TOO_FEW:
                continue
            assignments = allowed.sum(axis=1).prod(dtype=float)  # There are at most so many.
            if assignments > FEW_ASSIGNMENTS():
                cases += self._branch(allowed)
            elif self._search(allowed, edits):
                return True
        return False

    def _bound(self, allowed: Mask, edits: int) -> tuple[_Verdict, Mask]:
        """Whether so many edits are enough in this case, and the partners that may still serve."""
        from scipy.optimize import linear_sum_assignment

        for _ in range(BOUNDING_ROUNDS()):
            costs = np.where(allowed, self._least_costs(allowed), edits + 1)
            nodes, partners = linear_sum_assignment(costs)
            if costs[nodes, partners].sum() > edits:
                return _Verdict.TOO_FEW, allowed
            if self._edits_of(partners) <= edits:
                return _Verdict.ENOUGH, allowed
            still_allowed = _forced_totals(costs, partners) <= edits
            if np.array_equal(still_allowed, allowed):
                break
            allowed = still_allowed
        return _Verdict.OPEN, allowed

    def _branch(self, allowed: Mask) -> list[Mask]:
        """Split a case in two, by the node of highest degree that still has a choice of partners.

        In the first case it does not get its first allowed partner, and in the second it does.
        """
        choices = allowed.sum(axis=1)
        node = np.lexsort((choices, -self._degrees_a, choices == 1))[0]
        partner = allowed[node].argmax()
        # What fails for one node fails for those that are interchangeable with it.
        like_node = _interchangeable(self._a, allowed, node)
        like_partner = _interchangeable(self._b, allowed.T, partner)
        apart = allowed.copy()
        apart[np.ix_(like_node, like_partner)] = False
        together = allowed.copy()
        together[node] = together[:, partner] = False
        together[node, partner] = True
        return [apart, together]

    def _least_costs(self, allowed: Mask) -> Floats:
        """By node and partner: a lower bound on the edits of the node, and half those of its edges.

        At worst, all edges of the node are deleted and all of the partner's are inserted. Keeping
        an edge instead saves one edit, and a second one if the two labels are equal.
        """
        can_keep = allowed[self._targets_a][:, self._targets_b]  # This is by edge of a and of b.
        # There is a layer for each of the two savings. `at_node` counts the edges of the node that
        # could earn it with some edge of the partner, and `at_partner` counts the other way. An
        # edge is kept only once, so the smaller count bounds the saving.
        savings = np.array([can_keep, can_keep & self._equal_edges], float)
        at_node = self._incidence_a @ np.sign(savings @ self._incidence_b)
        at_partner = np.sign(self._incidence_a @ savings) @ self._incidence_b
        saved = np.minimum(at_node, at_partner).sum(axis=0)
        return np.asarray(self._node_costs + (self._degree_sums - saved) / 2)

    def _edits_of(self, partners: Rows) -> int:
        """The edits that this assignment takes."""
        # The upper triangle of a table has each edge once, and each node's label in the last
        # column.
        reordered = self._b[partners][:, np.append(partners, -1)]
        return int(np.triu(self._a != reordered).sum())

    def _search(self, allowed: Mask, edits: int) -> bool:
        """Whether NetworkX finds a way with so many edits in this case."""
        import networkx

        forbidden = edits + 1
        # The nodes with the fewest choices should be tried first. NetworkX keeps their order only
        # if the first graph has more nodes, so that gets a spare one, which is free to delete.
        first = _as_networkx(self._a, np.argsort(allowed.sum(axis=1)).tolist())
        first.add_node(-1, row=-1)
        # Loops count as part of their nodes: NetworkX would let one stand for another edge.
        node_costs = np.where(allowed, self._node_costs, forbidden)
        costs = np.vstack([node_costs, [forbidden] * self._order])
        deletions = [*node_costs[:, self._real_partners :].min(axis=1, initial=forbidden), 0]
        paths = networkx.optimize_edit_paths(
            first,
            _as_networkx(self._b, list(range(self._real_partners))),
            node_subst_cost=lambda u, v: costs[u["row"], v["row"]],
            node_del_cost=lambda u: deletions[u["row"]],
            node_ins_cost=lambda v: forbidden,
            edge_match=lambda e, f: e["label"] == f["label"],
            upper_bound=edits,
        )
        return next(paths, None) is not None


def _edges(table: Array) -> tuple[Rows, ...]:
    """The two ends of each edge but the loops, once in each direction."""
    return np.nonzero((table[:, :-1] != 0) & ~np.eye(len(table), dtype=bool))


def _interchangeable(table: Array, allowed: Mask, node: np.integer) -> Mask:
    """The nodes with this one's label, edges and choices."""
    return np.asarray((table == table[node]).all(axis=1) & (allowed == allowed[node]).all(axis=1))


def _forced_totals(costs: Floats, partners: Rows) -> Floats:
    """For each node and partner, the least total of an assignment that joins them.

    It differs from the best one, `partners`, by a cycle in which each takes the next one's partner.
    The Floyd-Warshall algorithm finds the cheapest way to close each cycle.
    """
    paid = costs[np.arange(len(costs)), partners]
    # `taking[i, j]` is the change in the total if node i gets the partner of node j in j's place.
    # `paths[j, i]` becomes the cheapest chain of such moves that leads back from j to i.
    taking = costs[:, partners] - paid
    paths = taking
    for via in range(len(costs)):
        paths = np.minimum(paths, paths[:, via, None] + paths[via])
    return np.asarray(paid.sum() + taking + paths.T)[:, np.argsort(partners)]


def _as_networkx(table: Array, nodes: list[int]) -> Any:
    import networkx

    graph = networkx.Graph()
    graph.add_nodes_from((u, {"row": u}) for u in nodes)
    ends = np.transpose(_edges(table)).tolist()
    graph.add_edges_from((u, v, {"label": int(table[u, v])}) for u, v in ends)
    return graph
