"""What a space may show of its objects, so that an index or a partitioner can read them.

`space.view(PointView)` gives such a view, or None if the space has none of that kind. A view serves
to find or discard candidates, and the space's own distance decides which are neighbours. Its arrays
must not be written to.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from gdbscan.arrays import Array, Floats, Rows


class PointView(NamedTuple):
    """The rows as points, such that neighbours are close along every axis.

    Attributes
    ----------
    points : ndarray of float64, shape (n, d)
        The metric's embedding of each row: unit vectors for the cosine distance, for example.
    power : float
        Defines the "sum" of two points x and y as `sum(abs(x - y) ** power)`. For infinity it is
        the largest difference, and for 0 the number of axes on which they differ.
    limit : callable
        `limit(eps)` is the largest sum that two rows within `eps` can have. Leave a relative
        margin of 1e-9, since the order of the additions changes the rounding.
    embed : callable
        From other objects, as `Space.portable` gives them, to their points. It can be pickled.

    Examples
    --------
    >>> space = gd.metric("euclidean").bind(gd.Data([[0, 0], [3, 4]]))
    >>> view = space.view(gd.PointView)
    >>> view.points.shape, view.power, round(view.limit(5))
    ((2, 2), 2.0, 25)
    """

    points: Floats
    power: float
    limit: Callable[[float], float]
    embed: Callable[[Array], Floats]


class StringView(NamedTuple):
    """The rows as strings, such that neighbours are few edits apart.

    Attributes
    ----------
    strings : sequence of str
        One for each row. In a sequence of tokens, each token has become one character. If the
        objects are strings themselves, each row's must depend on its own object alone.
    max_edits : callable
        `max_edits(eps)` is the largest Levenshtein distance that two rows within `eps` can have,
        or infinity if the metric sets no such bound.

    Examples
    --------
    >>> view = gd.metric("osa").bind(gd.Data(["form", "from"])).view(gd.StringView)
    >>> list(view.strings), int(view.max_edits(1))
    (['form', 'from'], 2)
    """

    strings: Sequence[str]
    max_edits: Callable[[float], float]


class HammingView(NamedTuple):
    """The rows as machine words, such that neighbours differ in few positions.

    Attributes
    ----------
    words : ndarray of uint64, shape (n, width)
        Each word holds `64 // bits` positions. Their order does not matter.
    bits : int
        The bits of one position: 1, 2, 4 or 8.
    distances : ndarray of float64
        For each number of positions that can differ, from 0 up: the least distance of such rows.
    is_exact : bool
        Whether that is always their distance.
    coding : hashable or None
        Two views with equal codings give equal objects equal words. None promises nothing.

    Examples
    --------
    >>> view = gd.metric("hamming").bind(gd.Data([0b101, 0b110])).view(gd.HammingView)
    >>> view.words.tolist(), view.bits, view.max_mismatches(2.5)
    ([[5], [6]], 1, 2)
    """

    words: Array
    bits: int
    distances: Floats
    is_exact: bool = True
    coding: Hashable | None = None

    def max_mismatches(self, eps: float) -> int:
        """In how many positions two rows within `eps` can differ."""
        return max(int(self.distances.searchsorted(eps, "right")) - 1, 0)


class SetView(NamedTuple):
    """The rows as multisets of numbered elements, under the Jaccard distance.

    Attributes
    ----------
    indptr : ndarray of int, shape (n + 1,)
        Row i has the entries `indptr[i] : indptr[i + 1]`.
    elements : ndarray of int
        The element of each entry, in ascending order within a row.
    counts : ndarray of int
        How often the row holds it.

    Examples
    --------
    >>> view = gd.metric("jaccard").bind(gd.Data([{"a", "b"}, {"a"}])).view(gd.SetView)
    >>> view.indptr.tolist()
    [0, 2, 3]
    """

    indptr: Rows
    elements: Array
    counts: Array


class GraphView(NamedTuple):
    """The rows as nodes of an undirected graph. Only nodes that a path joins can be neighbours.

    Attributes
    ----------
    indptr : ndarray of int
        Node u has the edges `indptr[u] : indptr[u + 1]`. Each edge is listed from both ends.
    heads : ndarray of int
        The node at the far end of each edge.
    lengths : ndarray of float64, or None
        The length of each edge, if the distance is that of the shortest path. None if only
        adjacent nodes can be neighbours.
    nodes : ndarray of int
        The node of each row. A subset of the rows keeps the whole graph.

    Examples
    --------
    >>> space = gd.metric("shortest_path").bind(gd.Data(nx.path_graph(3)))
    >>> space.view(gd.GraphView).indptr.tolist()
    [0, 1, 3, 4]
    """

    indptr: Rows
    heads: Array
    lengths: Floats | None
    nodes: Rows
