"""Array types, and the few array idioms that every layer uses.

A *row* is the number of an object. A *run* is a stretch of consecutive items in a flat array.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]

BLOCK = 1 << 19
"""About how many pairs pass from one step to the next at a time."""

LARGEST = float(np.finfo(float).max)
"""The largest finite distance. `pairs.within(LARGEST)` drops the pairs that are infinitely far."""


def boxed(objects: Collection[Any]) -> Array:
    """The objects in a flat array, so that rows can index them."""
    return np.fromiter(objects, object, len(objects))


def common_type(arrays: list[Array]) -> np.dtype[Any]:
    """A type that holds all of these without rounding an integer: object, if no other does."""
    common = np.result_type(*{array.dtype for array in arrays}) if arrays else np.dtype(float)
    if common.kind == "f":
        for array in arrays:
            is_whole = array.dtype.kind in "iu" and array.size
            if is_whole and max(int(array.max()), -int(array.min())) > 2**53:
                return np.dtype(object)
    return common


def first_equal(values: Iterable[Hashable]) -> Rows:
    """For each value, the position of the first one that equals it."""
    first: dict[Hashable, int] = {}
    return np.fromiter(map(first.setdefault, values, itertools.count()), np.intp)


def first_equal_in_all(firsts: list[Rows]) -> Rows:
    """Combine results of `first_equal`: the first position that is equal in each of them."""
    first = firsts[0]
    for other in firsts[1:]:
        # Both numbers are below `len(first)`, so each pair of them becomes one integer.
        keys = first * len(first) + other
        _, where, inverse = np.unique(keys, return_index=True, return_inverse=True)
        first = where[inverse]
    return first


def earliest(first: Rows, groups: Rows, places: Rows) -> Rows:
    """Lower `first[groups[i]]` to `places[i]`, and return the places that are least in their group.

    Threads may share `first`, and undo each other's updates. A call may then return too many
    places, but never too few. One last call on all that were returned leaves the least of each
    group.
    """
    np.minimum.at(first, groups, places)
    return places[places <= first[groups]]


def offsets(sizes: Array) -> Rows:
    """Where each of these consecutive runs starts, and then where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.intp)
    np.cumsum(sizes, out=starts[1:])
    return starts


def ranges(starts: Rows, sizes: Rows) -> Rows:
    """`arange(start, start + size)` for each start and size, end to end."""
    ends = offsets(sizes)
    # For starts [10, 20] and sizes [2, 3], this is [0, 1, 2, 3, 4] + [10, 10, 18, 18, 18].
    return np.arange(ends[-1]) + np.repeat(starts - ends[:-1], sizes)


def run_starts(ordered: Array) -> Rows:
    """Where each run of equal values starts."""
    changes = np.ones(len(ordered), bool)
    changes[1:] = ordered[1:] != ordered[:-1]
    return np.flatnonzero(changes)


def distinct(rows: Rows) -> Rows:
    """The distinct rows in order. `np.unique` hashes them, and takes several times as long."""
    if len(rows) < 50:  # For so few, a Python set beats NumPy's calls.
        return np.array(sorted(set(rows.tolist())), np.intp)
    rows = np.sort(rows)
    return rows[run_starts(rows)]


def rows_with(column: Array, values: Rows | list[int]) -> Rows:
    """The rows of a column that hold one of these values."""
    # For a few values, the kind "sort" makes NumPy compare the column with each, which is quicker.
    kind: Any = "sort" if len(values) < 8 else None
    return np.flatnonzero(np.isin(column, values, kind=kind))


def runs_as_bytes(values: Array, starts: Rows) -> Iterable[bytes]:
    """The bytes of each run of `values`, so that whole runs can be compared."""
    blob = values.tobytes()
    cuts = (starts * values.strides[0]).tolist()
    return map(blob.__getitem__, map(slice, cuts, cuts[1:]))


def batches(sizes: Array, limit: int = BLOCK) -> Iterator[slice]:
    """Cut items into slices whose sizes add up to about the limit. The last item may pass it."""
    starts = run_starts(offsets(sizes)[:-1] // limit).tolist()
    return itertools.starmap(slice, itertools.pairwise([*starts, len(sizes)]))


def ranks(order: Array | list[int]) -> Rows:
    """The inverse of a permutation."""
    rank = np.empty(len(order), np.intp)
    rank[order] = np.arange(len(order))
    return rank


def pack(high: Rows, low: Rows) -> Rows:
    """Two row numbers in one integer, which sorts by the first and then by the second."""
    return (high << 32) | low


def unpack(packed: Rows) -> tuple[Rows, Rows]:
    """The inverse of `pack`."""
    return packed >> 32, low_half(packed)


def low_half(packed: Rows) -> Rows:
    """The second of the two numbers that `pack` has joined."""
    return packed & 0xFFFFFFFF


def shortest_first(tails: Rows, lengths: Floats) -> Rows:
    """The order of edges by their near end, then by length. Faster than a lexsort."""
    order = np.argsort(lengths)
    # Sort by (tail, rank of the length). `order` then leads from each rank back to its edge.
    return order[low_half(np.sort(pack(tails, ranks(order))))]


def interleaved(*columns: Array) -> list[Array]:
    """Copies of columns of 8-byte items, laid out by row: one cache miss fetches a whole row."""
    table = np.stack([column.view(np.int64) for column in columns], axis=1)
    return [table.view(column.dtype)[:, i] for i, column in enumerate(columns)]


def sample(n: int, size: int) -> Rows:
    """Up to `size` distinct rows in no order, the same ones at every call."""
    return np.random.default_rng(0).choice(n, min(n, size), replace=False)


def sample_pairs(n: int, size: int) -> tuple[Rows, Rows]:
    """About `size` pairs of distinct rows, or all pairs if there are no more than that."""
    if n * (n - 1) // 2 <= size:
        p, q = np.triu_indices(n, 1)
        return p, q
    p, q = np.random.default_rng(0).integers(n, size=(2, size))
    return p[p != q], q[p != q]


class Groups:
    """The rows that carry each of the labels 0, 1, ..., in ascending order."""

    def __init__(self, labels: Rows, count: int = 0) -> None:
        self.labels = labels
        self.sizes = np.bincount(labels, minlength=count)
        self.starts = offsets(self.sizes)
        # Sorting packed integers is several times faster than a stable argsort.
        self.rows = low_half(np.sort(pack(labels, np.arange(len(labels)))))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, label: int) -> Rows:
        return self.rows[self.starts[label] : self.starts[label + 1]]

    def members(self, labels: Rows) -> Rows:
        """The rows of these groups, end to end."""
        return self.rows[ranges(self.starts[labels], self.sizes[labels])]


def cached_slices(n: int, width: int) -> list[slice]:
    """Slices of n rows, so small that NumPy's temporaries stay in the processor's cache."""
    # A slice has about 2**15 items, which is 256 KiB of floats.
    height = max(1, (1 << 15) // max(width, 1))
    return [slice(top, top + height) for top in range(0, n, height)]


def packed_words(codes: Array, bits: int) -> Array:
    """Rows of bytes below `2**bits`, as rows of uint64 in which each byte takes only those bits."""
    n, d = codes.shape
    per_word = 64 // bits
    width = max(1, math.ceil(d / per_word))
    if d < width * per_word:
        codes = np.hstack([codes, np.zeros((n, width * per_word - d), np.uint8)])
    # Read each 8 bytes as one uint64. Only the low `bits` of each byte are in use, so `8 // bits`
    # such words fit into one if they are shifted and added. That reorders the codes alike in
    # every row.
    octets = np.ascontiguousarray(codes).view(np.uint64).reshape(n, width, 8 // bits)
    shifts = np.arange(0, 8, bits, dtype=np.uint64)
    return np.asarray(octets @ (np.uint64(1) << shifts))


def bits_for(largest: int) -> int:
    """The fewest `bits` with which `packed_words` holds this byte."""
    return next(bits for bits in (1, 2, 4, 8) if largest < 2**bits)


def _hashes(values: Array) -> Array:
    """A 64-bit hash of each row of a matrix: a sum of its items' bits times random odd factors."""
    n, d = values.shape
    hashes = np.empty(n, np.uint64)
    for part in cached_slices(n, d):
        if values.dtype.kind in "iumM":
            bits = values[part].astype(np.int64, order="C").view(np.uint64)
        else:  # adding 0.0 makes -0.0 the same as 0.0
            bits = (values[part].astype(np.float64, order="C") + 0.0).view(np.uint64)
        hashes[part] = (bits ^ (bits >> 32)) @ _factors(d)
    return hashes


@functools.lru_cache(1)
def _factors(d: int) -> Array:
    return np.random.default_rng(0).integers(2**63, size=d, dtype=np.uint64) * 2 + 1


def first_equal_rows(values: Array, hashes: Callable[[Array], Array] = _hashes) -> Rows:
    """For each row, the position of the first that equals it. Any `hashes` give this result."""
    n = len(values)
    # One sort groups the rows by hash: a key has the hash in its high bits and the row below.
    row_bits = n.bit_length()
    keys = np.sort(((hashes(values) >> row_bits) << row_bits) | np.arange(n, dtype=np.uint64))
    order = (keys & ((1 << row_bits) - 1)).astype(np.intp)
    starts = run_starts(keys >> row_bits)
    first = np.empty(n, np.intp)
    first[order] = np.repeat(order[starts], np.diff(starts, append=n))
    # Unequal rows with one hash are rare, and are compared as tuples.
    repeats = np.flatnonzero(first != np.arange(n))
    differs = values.take(repeats, axis=0) != values.take(first[repeats], axis=0)
    clashes = repeats[np.unique(np.flatnonzero(differs) // values.shape[1])]
    first[clashes] = clashes[first_equal(map(tuple, values[clashes].tolist()))]
    return first
