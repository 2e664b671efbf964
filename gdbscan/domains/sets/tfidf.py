"""The metric "tfidf": the cosine distance of strings' q-grams, weighted by their rarity.

A *q-gram* is a substring of q characters. Each string becomes a sparse row of the norm 1 with a
column for each q-gram, so the indexes for sparse rows serve this metric. `_count` finds the q-grams
of all strings in a few NumPy passes. An *emptied* string is one of which a cleaning key left
nothing. It is near no other string.

Invariant: the columns are in the q-grams' alphabetical order, so no sum depends on the order of the
rows. The q-grams that only new strings have get further columns.
"""

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Mask, Rows, offsets, ranges, run_starts
from gdbscan.data import Data
from gdbscan.data.strings import StringColumn
from gdbscan.domains.strings.reading import read_strings
from gdbscan.domains.vectors.csr import unit_rows
from gdbscan.domains.vectors.metrics import Cosine
from gdbscan.domains.vectors.sparse import SparseVectors
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.runtime import sorting
from gdbscan.runtime.run import current_run

MAX_Q = 32

_FILLER = 0
_KEY_BITS = 63  # A sort key is an int64 that is not negative.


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
    """In CSC form, with a row for each string and a column for each q-gram. Then each string that
    cleaning has emptied has a column of its own, so that it shares none."""

    @property
    def frequencies(self) -> Rows:
        """How many strings have each column."""
        return np.diff(self.matrix.indptr).astype(np.intp)


class _TfIdfSpace(SparseVectors):
    """Strings as TF-IDF rows of the norm 1, under the cosine distance.

    The base class keeps the given rows as `values` and the rows that it measures as `points`. Here
    the two are one matrix.
    """

    def __init__(self, metric: TfIdf, data: Data) -> None:
        counts = _count(metric, data)
        self._metric = metric
        self._documents = data.n
        self._grams = counts.grams
        self._frequencies = counts.frequencies
        self._unseen: dict[bytes, int] = {}  # The column of each q-gram that only new strings have.
        super().__init__(Cosine(), self._weighted(counts, self._frequencies), data)
        self.is_pairwise = False  # A distance depends on all strings, through the weights.

    def learnt(self) -> Hashable:
        """What the weights depend on. Spaces that agree in this give the same distances."""
        return self._documents, self._grams.tobytes(), self._frequencies.tobytes()

    def extended(self, data: Data) -> Self:
        """A copy with these new strings as further rows. The q-grams' weights stay as they are."""
        space = copy.copy(self)
        if not data.n:
            return space
        counts = _count(self._metric, data)
        places = self._grams.searchsorted(counts.grams)
        is_known = self._grams.searchsorted(counts.grams, "right") > places
        known, unseen = np.flatnonzero(is_known), np.flatnonzero(~is_known)
        frequencies = np.zeros(counts.matrix.shape[1], np.intp)
        frequencies[known] = self._frequencies[places[known]]
        rows = self._weighted(counts, frequencies)

        # Renumber the new rows' columns as those of the space. A q-gram of the clustered strings,
        # or of earlier new ones, keeps its column. Any other takes a fresh one, past the last.
        columns = self.points.shape[1] + np.cumsum(frequencies == 0) - 1
        shape = data.n, max(self.points.shape[1], columns[-1] + 1)
        columns[known] = places[known]
        space._unseen = dict(self._unseen)
        offers = zip(counts.grams[unseen].tolist(), columns[unseen].tolist(), strict=True)
        columns[unseen] = [space._unseen.setdefault(gram, fresh) for gram, fresh in offers]
        rows = type(rows)((rows.data, columns[rows.indices], rows.indptr), shape)
        rows.sort_indices()
        space.values = space.points = self._stacked(self.points, rows)
        space.n += data.n
        space._note_exactness(rows, rows)  # The base class updates what it knows of the values.
        return space

    def portable(self, data: Data) -> Any:
        """Refuse to send parts of the strings to other processes, as for Dask."""
        raise ValueError(
            "'tfidf' learns its weights from all of the strings, which no worker has. Call "
            ".compute() to cluster in one process, or use key=gd.text.qgrams(3)."
        )

    def _embedded(self, values: Any, data: Data) -> tuple[Any, Any]:
        """The base class's values and points. The rows are scaled already, so they are both."""
        return values, values

    def _weighted(self, counts: _Counts, frequencies: Rows) -> Any:
        """The TF-IDF rows. `frequencies` counts the clustered strings that have each column."""
        idf = np.log((1 + self._documents) / (1 + frequencies)) + 1
        return unit_rows(counts.matrix.tocsr(), idf)


def _count(metric: TfIdf, data: Data) -> _Counts:
    """Count each q-gram in each string.

    Each occurrence becomes one integer, with its q-gram in the high bits and its row in the low
    bits. Once these are sorted, a run of equal integers is one entry of a matrix in CSC form.
    """
    column = _read(data)
    q = int(metric.q)
    is_emptied = np.zeros(data.n, bool) if column.emptied is None else column.emptied
    alphabet, text, starts, sizes = _encoded(column, is_emptied, q, metric.pad)
    row_bits = data.n.bit_length()
    keys, tables = _gram_keys(text, ranges(starts, sizes), q, len(alphabet), _KEY_BITS - row_bits)
    keys <<= row_bits
    keys |= np.repeat(np.arange(data.n, dtype=np.int32), sizes)
    sorting.sort(keys, current_run())
    keys, counts = _runs(keys)

    column_starts = run_starts(keys >> row_bits)
    letters = alphabet[_letters(keys[column_starts] >> row_bits, tables, q, len(alphabet))]
    # As big-endian bytes, q-grams sort in the order of their letters.
    grams = letters.astype(">u4").view(f"S{4 * q}").ravel()
    keys &= 2**row_bits - 1  # This leaves the rows.
    return _Counts(grams, _matrix(counts, keys, column_starts, is_emptied))


def _runs(ordered: Rows) -> tuple[Rows, Array]:
    """Each distinct value, and how often it occurs."""
    firsts = run_starts(ordered)
    counts = np.diff(firsts, append=len(ordered)).astype(np.int32)
    return ordered[firsts], counts


def _matrix(counts: Array, rows: Rows, column_starts: Rows, is_emptied: Mask) -> Any:
    """The CSC matrix of these entries, with one more column for each emptied string."""
    from scipy import sparse

    emptied = np.flatnonzero(is_emptied)
    index_type = np.int32 if len(rows) + len(emptied) < 2**31 else np.int64
    further_starts = len(rows) + np.arange(len(emptied) + 1)
    values = np.concatenate([counts, np.ones_like(emptied)], dtype=np.int32)
    indices = np.concatenate([rows, emptied], dtype=index_type)
    starts = np.concatenate([column_starts, further_starts], dtype=index_type)
    return sparse.csc_array((values, indices, starts), (len(is_emptied), len(starts) - 1))


def _read(data: Data) -> StringColumn:
    strings, column = read_strings(data)
    # `read_strings` also takes lists of tokens, and numbers the tokens anew in each call. New
    # objects could then not be compared with the clustered ones, so such lists are refused.
    is_listed = isinstance(strings, list) and strings
    if is_listed and not isinstance(data.unwrapped().objects[0], str | bytes | bytearray):
        raise TypeError(data.show(0) + " is no string. Join its words, as with key=' '.join.")
    return column


def _encoded(
    column: StringColumn, is_emptied: Mask, q: int, pad: bool
) -> tuple[Array, Array, Rows, Rows]:
    """Join all strings into one text of small integers, with each padded as the metric says.

    Returns the alphabet, the text as positions in that alphabet, where each string starts in the
    text, and how many q-grams each string has. The alphabet has 0, which is the filler that brings
    a short string to the length q, and then each code point in use plus 1.

    With q = 3 and _ for the filler, "a" and "abcd" become "a__abcd_", or padded " a  abcd ".
    """
    is_used = np.zeros(max(int(column.codes.max(initial=0)), ord(" ")) + 1, bool)
    is_used[column.codes] = is_used[ord(" ")] = True
    letter_of = np.cumsum(is_used).astype(np.min_scalar_type(is_used.sum()))
    alphabet = np.append(_FILLER, np.flatnonzero(is_used) + 1)
    space = letter_of[ord(" ")]
    lengths = column.lengths.astype(np.intp) + (2 if pad else 0)

    # In `column`, a NUL ends each string. It becomes the last space, or else the first filler.
    text = letter_of[column.codes]
    ends = column.starts[1:] - 1
    text[ends] = space if pad else _FILLER
    fillers = np.maximum(q - (lengths if pad else lengths + 1), 0)
    text = np.insert(text, np.repeat(ends + 1, fillers), _FILLER)
    starts = offsets(column.lengths + fillers + 1)[:-1]
    if pad:
        text = np.insert(text, starts, space)
        starts += np.arange(len(starts))  # Each space moves the later strings on.
    sizes = np.where(is_emptied, 0, np.maximum(lengths - q + 1, 1))
    return alphabet, text, starts, sizes


def _gram_keys(
    text: Array, positions: Rows, q: int, base: int, bits: int
) -> tuple[Rows, dict[int, Rows]]:
    """For each position, an integer of at most `bits` bits that sorts as the q-gram there does.

    The q-gram's letters are the digits of the integer, in this base. Whenever the integers would
    grow too large, they are replaced by their ranks among the distinct ones. So that `_letters`
    can undo that, `tables[offset]` holds the distinct ones that were ranked after that letter.
    """
    keys = np.zeros(len(positions), np.intp)
    tables = {}
    bound = 1
    for offset in range(q):
        keys *= base
        keys += text[offset:].take(positions)
        bound *= base
        allowed = 2**bits if offset == q - 1 else 2**_KEY_BITS // base  # One more digit must fit.
        if bound > allowed:
            tables[offset], keys = np.unique_inverse(keys)
            bound = len(tables[offset])
    return keys, tables


def _letters(keys: Rows, tables: dict[int, Rows], q: int, base: int) -> Rows:
    """The inverse of `_gram_keys`: a row of letters for each key."""
    letters = np.empty((len(keys), q), np.intp)
    for offset in reversed(range(q)):
        if offset in tables:
            keys = tables[offset][keys]
        keys, letters[:, offset] = np.divmod(keys, base)
    return letters
