"""OPTICS and HDBSCAN as they are defined, on a whole matrix. NaN is a pair with no distance."""

import math

import numpy as np


def core_distances(distance, min_weight, max_eps):
    def least(p):
        for radius in np.unique(distance[p][distance[p] <= max_eps]):
            if min_weight(p, np.flatnonzero(distance[p] <= radius)):
                return float(radius)
        return math.inf

    return [least(p) for p in range(len(distance))]


def textbook_optics(distance, core, max_eps):
    n = len(core)
    reach, predecessor, left, order = np.full(n, np.inf), np.full(n, -1), np.ones(n, bool), []
    for _ in range(n):
        p = np.flatnonzero(left)[reach[left].argmin()]
        left[p] = False
        order.append(int(p))
        via_p = np.maximum(core[p], distance[p])
        better = left & (distance[p] <= max_eps) & (via_p < reach)
        reach[better], predecessor[better] = via_p[better], p
    return order, reach.tolist(), predecessor.tolist()


def mutual_reachability(distance, core, max_eps):
    return np.maximum(np.where(distance <= max_eps, distance, np.inf), np.maximum.outer(core, core))


def spanning_edges(distance, core, max_eps):
    """Prim's algorithm. Infinite edges join what nothing else does."""
    weights, n = mutual_reachability(distance, core, max_eps), len(core)
    best, source, left, edges = weights[0].copy(), np.zeros(n, int), np.arange(n) > 0, []
    for _ in range(n - 1):
        q = np.flatnonzero(left)[best[left].argmin()]
        edges.append((best[q], source[q], q))
        left[q] = False
        source[weights[q] < best], best = q, np.minimum(best, weights[q])
    return edges


def spanning_weights(distance, core, max_eps):
    return sorted(w for w, _, _ in spanning_edges(distance, core, max_eps) if w < math.inf)


def textbook_hdbscan(distance, core, max_eps, size, method):
    """Labels, probabilities and GLOSH scores."""
    n, edges = len(core), np.array(spanning_edges(distance, core, max_eps))
    w, p, q = edges[:, 0], edges[:, 1].astype(int), edges[:, 2].astype(int)
    zero = 2 / w[w > 0].min() if ((w > 0) & (w < math.inf)).any() else 1
    left_at, deepest = np.zeros(n), np.zeros(n)

    def parts(rows):
        """Remove all the heaviest edges among these rows."""
        has = np.bincount(rows, minlength=n) > 0
        inside = has[p] & has[q]
        heaviest = w[inside].max()
        kept = inside & (w < heaviest)
        names = list(range(n))
        # In Prim's order, a source is named before its target.
        for source, target in zip(p[kept].tolist(), q[kept].tolist(), strict=True):
            names[target] = names[source]
        names = np.array(names)[rows]
        return 1 / heaviest if heaviest else zero, [rows[names == k] for k in np.unique(names)]

    def best(rows, birth, is_root=False):
        """The best total stability within this cluster, and the clusters that give it."""
        stability, fallen, large = 0, [], [rows]
        while len(large) == 1:
            level, pieces = parts(large[0])
            large = [piece for piece in pieces if len(piece) >= size]
            small = [row for piece in pieces if len(piece) < size for row in piece]
            left_at[small], fallen = level, fallen + small
            stability += len(small) * (level - birth)
        stability += sum(map(len, large)) * (level - birth)
        children = [best(child, level) for child in large]
        deepest[fallen] = left_at[rows].max()
        total, chosen = sum(t for t, _ in children), [c for _, some in children for c in some]
        if is_root or (children if method == "leaf" else total > stability * (1 + 1e-10)):
            return total, chosen
        return stability, [(rows, level)]

    labels, probabilities = np.full(n, -1), np.zeros(n)
    for label, (rows, last) in enumerate(
        sorted(best(np.arange(n), 0, True)[1], key=lambda c: c[0][0])
    ):
        labels[rows], probabilities[rows] = label, np.minimum(left_at[rows], last) / last
    return labels.tolist(), probabilities, 1 - left_at / np.where(deepest > 0, deepest, 1)


def partition(labels):
    """The clusters and the noise, whatever the clusters' numbers."""
    labels = np.asarray(labels)
    return {(k == -1, *np.flatnonzero(labels == k)) for k in set(labels.tolist())}
