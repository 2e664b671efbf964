"""The metric "tfidf": strings as sparse unit vectors, which have a column for each q-gram.

Invariant: the columns are in the q-grams' own order, so no sum depends on the order of the rows.
The q-grams that only new strings have get further columns.
"""

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Mask, Rows, offsets, ranges, run_starts
from gdbscan.data import Data
from gdbscan.data.strings import StringColumn
from gdbscan.domains.strings.reading import as_strings
from gdbscan.domains.vectors.metrics import Cosine
from gdbscan.domains.vectors.sparse import SparseVectors, unit_rows
from gdbscan.protocols.spaces import Measure, Space

MAX_Q = 32

_KEY_BITS = 63


@dataclass(frozen=True)
class TfIdf(Measure):
    """The cosine distance of strings' character q-grams, weighted so that rare ones count most.

    Of n rows, let df hold a q-gram. Its weight in a string is its count there times
    `ln((1 + n) / (1 + df)) + 1`, as in scikit-learn's `TfidfVectorizer`. Repeated rows count each
    time. Case and spaces count as they are, and a string shorter than `q` is its own only q-gram.
    New strings are weighed by the clustered ones, and a q-gram that those lack has df = 0.

    Parameters
    ----------
    q : int, default 3
        The length of the substrings, up to 32.
    pad : bool, default False
        Whether a space is put before and after each string, so that its ends count as a word's do.

    Examples
    --------
    >>> gd.dbscan(["acme tools ltd", "tools acme", "apex ltd"], 0.5, 2, metric="tfidf").labels
    array([ 0,  0, -1])
    """

    q: int = 3
    pad: bool = False

    def __post_init__(self) -> None:
        checks.whole("q", self.q)
        if self.q > MAX_Q:
            raise ValueError(f"q is {self.q}, past the limit of {MAX_Q}. Use a smaller one.")
        checks.one_of("pad", self.pad, (False, True))

    def bind(self, data: Data) -> Space:
        return _TfIdfSpace(self, data)


class _Counts(NamedTuple):
    """How often each string has each q-gram."""

    grams: Array
    """The distinct q-grams in ascending order, each as a bytes object of one length."""
    matrix: Any
    """In CSC form, with a row for each string and a column for each q-gram."""
    emptied: Rows
    """The strings that cleaning has emptied. They have no q-gram."""


class _TfIdfSpace(SparseVectors):
    """Its `values` are its `points`: the weights, with each row scaled to the length 1."""

    def __init__(self, metric: TfIdf, data: Data) -> None:
        counts = _count(metric, data)
        self._metric = metric
        self._documents = data.n
        self._grams = counts.grams
        self._frequencies = np.diff(counts.matrix.indptr)
        self._unseen: dict[bytes, int] = {}
        super().__init__(Cosine(), _weighted(counts, self._idf(self._frequencies)), data)
        self.is_pairwise = False

    def learnt(self) -> Hashable:
        return self._documents, self._grams.tobytes(), self._frequencies.tobytes()

    def extended(self, data: Data) -> Self:
        space = copy.copy(self)
        if not data.n:
            return space
        counts = _count(self._metric, data)
        columns = self._grams.searchsorted(counts.grams)
        is_known = self._grams.searchsorted(counts.grams, "right") > columns
        frequencies = np.zeros(len(columns), np.intp)
        frequencies[is_known] = self._frequencies[columns[is_known]]
        rows = _weighted(counts, self._idf(frequencies))

        width = self.points.shape[1]
        space._unseen = dict(self._unseen)
        unseen = counts.grams[~is_known].tolist()
        for gram in unseen:
            if gram not in space._unseen:
                space._unseen[gram] = width
                width += 1
        columns[~is_known] = [space._unseen[gram] for gram in unseen]
        columns = np.append(columns, width + np.arange(len(counts.emptied)))
        shape = data.n, width + len(counts.emptied)
        rows = type(rows)((rows.data, columns[rows.indices], rows.indptr), shape)
        rows.sort_indices()
        space.values = space.points = self._stacked(self.points, rows)
        space.n += data.n
        space._note_exactness(rows, rows)
        return space

    def _embedded(self, values: Any, data: Data) -> tuple[Any, Any]:
        return values, values

    def _idf(self, frequencies: Array) -> Floats:
        return np.asarray(np.log((1 + self._documents) / (1 + frequencies)) + 1)


def _weighted(counts: _Counts, idf: Floats) -> Any:
    """The weights in CSR form. Each emptied string has a last column of its own."""
    from scipy import sparse

    weights = counts.matrix.tocsr()
    weights.data = weights.data * idf[weights.indices]
    own = np.arange(len(counts.emptied), dtype=np.int32)
    entries = np.ones(len(own)), (counts.emptied.astype(np.int32), own)
    return unit_rows(weights, sparse.csr_array(entries, (weights.shape[0], len(own))))


def _count(metric: TfIdf, data: Data) -> _Counts:
    """One sort of keys that hold a q-gram and its row brings equal pairs of them together."""
    from scipy import sparse

    column = _read(data)
    q = int(metric.q)
    is_emptied = np.zeros(data.n, bool) if column.emptied is None else column.emptied
    alphabet, text, starts, sizes = _spelled(column, is_emptied, q, metric.pad)
    positions = ranges(starts, sizes)
    row_bits = data.n.bit_length()
    keys = _gram_keys(text, positions, q, len(alphabet), _KEY_BITS - row_bits)
    pairs = keys << row_bits
    pairs |= np.repeat(np.arange(data.n), sizes)
    pairs.sort()
    firsts = run_starts(pairs)
    counts = np.diff(firsts, append=len(pairs)).astype(np.int32)
    pairs = pairs[firsts]
    indptr = np.append(run_starts(pairs >> row_bits), len(pairs))
    rows = pairs & (2**row_bits - 1)
    index_type = sparse.get_index_dtype(maxval=max(len(pairs), data.n))
    entries = counts, rows.astype(index_type), indptr.astype(index_type)
    matrix = sparse.csc_array(entries, (data.n, len(indptr) - 1))

    # Each q-gram is spelled out from the first row that has it.
    holders = np.unique(rows[indptr[:-1]])
    held = ranges(offsets(sizes)[holders], sizes[holders])
    examples = positions[held[np.unique(keys[held], return_index=True)[1]]]
    letters = alphabet.astype(">u4")[text[examples[:, None] + np.arange(q)]]
    return _Counts(letters.view(f"S{4 * q}").ravel(), matrix, np.flatnonzero(is_emptied))


def _read(data: Data) -> StringColumn:
    strings, joined = as_strings(data)
    if isinstance(strings, StringColumn):
        return strings
    # Tokens would be numbered anew among new objects, which could then not be compared.
    if strings and not isinstance(data.unwrapped().objects[0], str | bytes | bytearray):
        raise TypeError(data.show(0) + " is no string. Join its words, as with key=' '.join.")
    return StringColumn.of(strings, joined)


def _spelled(
    column: StringColumn, is_emptied: Mask, q: int, pad: bool
) -> tuple[Array, Array, Rows, Rows]:
    """An alphabet, a text of positions in it, and each string's start there and count of q-grams.

    The alphabet has 0, which fills a string up to the length q, and then code points plus 1.
    """
    is_used = np.zeros(max(int(column.codes.max(initial=0)), ord(" ")) + 1, bool)
    is_used[column.codes] = is_used[ord(" ")] = True
    letters = np.cumsum(is_used).astype(np.min_scalar_type(is_used.sum()))
    text = letters[column.codes]
    ends = column.starts[1:] - 1
    text[ends] = letters[ord(" ")] if pad else 0
    lengths = column.lengths.astype(np.intp) + 2 * pad
    # The NUL after a string has become its last space or its first filling.
    fillings = np.maximum(q - lengths - (not pad), 0)
    text = np.insert(text, np.repeat(ends + 1, fillings), 0)
    starts = offsets(fillings + 1 + column.lengths)[:-1]
    if pad:
        text = np.insert(text, starts, letters[ord(" ")])
        starts += np.arange(len(starts))
    sizes = np.maximum(lengths - q + 1, 1) * ~is_emptied
    return np.append(0, np.flatnonzero(is_used) + 1), text, starts, sizes


def _gram_keys(text: Array, positions: Rows, q: int, base: int, bits: int) -> Rows:
    """For each position, a number of so many bits that is ordered as the q-gram there is."""
    keys = np.zeros(len(positions), np.intp)
    bound = 1
    for offset in range(q):
        keys *= base
        keys += text[offset:][positions]
        bound *= base
        if bound > (2**bits if offset == q - 1 else 2**_KEY_BITS // base):
            distinct, keys = np.unique_inverse(keys)
            bound = len(distinct)
    return keys
