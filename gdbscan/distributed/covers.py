"""The ways to divide objects into overlapping cells, so that a Dask task can cluster each.

A *cover* assigns each object to one or more *cells*, such that any two neighbours share a cell.
There are three kinds: boxes around coordinates, boxes around distances to pivots, and hashes of
pieces of strings. `covers` lists those that suit a metric, and `layout` picks among them.

Invariant: of the cells that two neighbours share, exactly one *owns* the pair and counts it.

A member is *at home* in a cell that holds all of its neighbours and owns those pairs. The other
members are the cell's *halo*. Each member travels with a *tag*: what the cover needs to answer
`at_home` and `owns` later, on another worker.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows, sample
from gdbscan.data.strings import StringColumn
from gdbscan.distributed.job import Job
from gdbscan.indexes.brute import measured
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Space
from gdbscan.protocols.views import PointView, StringView
from gdbscan.runtime.jit import borrowing, tiered
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import shell, spot_check_triangles

_TRIED_AXES = 16  # A cut is sought along this many axes, those with the widest spread.
_PIVOTS = 12  # How many sampled objects are tried as pivots.
_MOST_GROWTH = 1.5  # A cut may multiply the objects by this. Splitting at random would double them.
_LARGEST_SIDE = 0.9  # Each side of a cut keeps at most this share, which bounds the depth.
_OVERFILL = 0.3  # A cell may exceed its size by this share before another cell is added.

_GAP_MARGIN = 1e-6  # This is relative, and allows for the rounding of a power and its root.
_UNDERFLOW = 1e-300  # A power of a gap that is below this may have become 0.
_COORDINATE_ROUNDING = 2.0**-50  # The relative error of a long integer as a float, with a margin.
_NO_OVERFLOW = 1e100  # Up to here, coordinates can be squared.

_MOST_EDITS = 4  # With more, a string has so many signatures that hashing them does not pay.
_PIECE_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)  # Each is tried as a cover of its own.
_MULTIPLIER = 0x61C88647  # An odd number with well-mixed bits, for a multiplicative hash.
_LOW_32_BITS = 0xFFFFFFFF


class CellMembers(NamedTuple):
    """The objects of one cell or part."""

    number: int
    rows: Rows
    """The positions of its members among the objects that were assigned, in ascending order."""
    tags: Array
    """For each row, what the cover's `at_home` and `owns` need to know of it."""


class Cover:
    """The base class, and the cover of last resort: one cell, which `Layout` splits at random."""

    name = "pairs of groups"
    count = 1
    """The number of cells."""

    def assign(self, values: Array, job: Job, run: Run) -> Iterator[CellMembers]:
        """The cells of these objects."""
        yield CellMembers(0, np.arange(len(values)), np.ones(len(values), bool))

    @staticmethod
    def at_home(tags: Array) -> Mask:
        """Whether the cell owns all pairs of each member. The other members are its halo."""
        return tags

    @staticmethod
    def owns(cell: int, tags: Array, p: Rows, q: Rows) -> Mask:
        """Whether this is the one cell in which `q` counts as a neighbour of `p`."""
        return np.asarray(tags[p])


def covers(space: Space, values: Array, size: float, job: Job, run: Run) -> Iterator[Cover]:
    """The covers that suit this space of sampled `values`, with about `size` in each cell."""
    eps = space.radius(job.eps)
    yield Cover()
    points = space.view(PointView)
    # The power 0 counts the axes that differ, which puts no bound on the gap along one axis.
    if points is not None and points.power > 0:
        yield CoordinateCover(points, eps, size)
    elif space.suits_pivots and _has_triangle(space, job.index):
        spot_check_triangles(space)
        yield PivotCover(values, eps, size, job, run)
    # Each space numbers tokens in its own way, so only strings hash alike in all chunks.
    strings = space.view(StringView) if isinstance(values[0], str) else None
    if strings is not None and strings.max_edits(eps) <= _MOST_EDITS:
        edits = int(strings.max_edits(eps))
        # A string goes to a cell for each signature, so this many cells hold about `size` each.
        count = math.ceil(_signature_count(edits) * len(values) / size / (1 + _OVERFILL))
        yield from (SignatureCover(edits, width, count) for width in _PIECE_WIDTHS)


def _has_triangle(space: Space, index: str | Index) -> bool:
    """Whether the triangle inequality holds.

    For a user's own function, which is `opaque`, passing an index that needs it declares it too.
    """
    is_declared = space.opaque and not isinstance(index, str) and index.needs_triangle
    return space.triangle or is_declared


# Boxes.


class _Split(NamedTuple):
    """A cut of a box in two, which is an inner node of the k-d tree.

    An object with a coordinate below `at` is at home on the left, and any other on the right. One
    from `low` to `high` also goes to the other side, as its halo.

    A child is the position of another cut. A negative child is a leaf, the cell `~child`.
    """

    axis: int
    at: float
    low: float
    high: float
    left: int = 0
    right: int = 0


class BoxCover(Cover, ABC):
    """The leaves of a k-d tree over a sample, in coordinates that neighbours nearly share.

    As in MR-DBSCAN (He et al. 2011), an object has one home, and is in the halo of each other box
    that its ball may reach. Its tag says whether it is at home.
    """

    def __init__(self, points: Floats, size: float) -> None:
        """Cut until no box holds much more than `size` of these points, halo included."""
        self.count = 0
        self._cuts: list[_Split] = []
        self._root = self._grow(points, size)

    @abstractmethod
    def coordinates(self, values: Array, job: Job, run: Run) -> Floats:
        """The point of each object."""

    @abstractmethod
    def reach(self, at: float) -> tuple[Any, Any]:
        """The least and the greatest coordinate that a neighbour of this one can have."""

    def assign(self, values: Array, job: Job, run: Run) -> Iterator[CellMembers]:
        points = self.coordinates(values, job, run)
        stack = [(self._root, np.arange(len(values)), np.ones(len(values), bool))]
        while stack:
            node, rows, at_home = stack.pop()
            if node < 0:
                yield CellMembers(~node, rows, at_home)
                continue
            cut = self._cuts[node]
            x = points[:, cut.axis][rows]
            below = x < cut.at
            for child, is_near, is_inside in (
                (cut.left, x <= cut.high, below),
                (cut.right, x >= cut.low, ~below),
            ):
                near = np.flatnonzero(is_near)
                if len(near):
                    stack.append((child, rows.take(near), (at_home & is_inside).take(near)))

    def _grow(self, points: Floats, size: float) -> int:
        """Build the subtree of these points, and return its root."""
        boxes = math.ceil(len(points) / size - _OVERFILL)
        candidates = []
        if boxes > 1:
            boxes_on_left = boxes // 2
            candidates = list(self._candidate_cuts(points, boxes_on_left / boxes))
        if not candidates:
            cell = self.count
            self.count += 1
            return ~cell
        _, cut = min(candidates)
        x = points[:, cut.axis]
        left = self._grow(points[x <= cut.high], size)
        right = self._grow(points[x >= cut.low], size)
        self._cuts.append(cut._replace(left=left, right=right))
        return len(self._cuts) - 1

    def _candidate_cuts(self, points: Floats, share: float) -> Iterator[tuple[float, _Split]]:
        """Pairs of a cost and a cut that has about this share of the points on its left.

        The cost counts the points on both sides, halos included, and those that miss the share.
        """
        n = len(points)
        spread = np.clip(points, -_NO_OVERFLOW, _NO_OVERFLOW).std(axis=0)
        for axis in np.argsort(-spread)[:_TRIED_AXES].tolist():
            x = np.sort(points[:, axis])
            quantile = x[int(share * n)]
            # A cut lies between two values, since many objects may have each.
            for i in x.searchsorted(quantile), x.searchsorted(quantile, "right"):
                if not 0 < i < n:
                    continue
                at = float(x[i - 1] / 2 + x[i] / 2)
                low, high = map(float, self.reach(at))
                left = x.searchsorted(high, "right")
                right = n - x.searchsorted(low)
                if left + right <= _MOST_GROWTH * n and max(left, right) <= _LARGEST_SIDE * n:
                    imbalance = abs(i - share * n)
                    yield float(left + right + imbalance), _Split(axis, at, low, high)


class CoordinateCover(BoxCover):
    """Boxes for points under a norm, in which neighbours differ by at most eps on each axis."""

    name = "cells"

    def __init__(self, view: PointView, eps: float, size: float) -> None:
        self._embed = view.embed
        # The view's limit is on the sum of the gaps' powers, so one gap is at most its root.
        gap = view.limit(eps)
        if view.power < math.inf:
            with np.errstate(over="ignore"):
                gap = float(np.float_power(gap + _UNDERFLOW, 1 / view.power))
        self._gap = gap * (1 + _GAP_MARGIN)
        super().__init__(view.points, size)

    def coordinates(self, values: Array, job: Job, run: Run) -> Floats:
        return self._embed(values)

    def reach(self, at: float) -> tuple[Any, Any]:
        gap = self._gap + abs(at) * _COORDINATE_ROUNDING
        return math.nextafter(at - gap, -math.inf), math.nextafter(at + gap, math.inf)


class PivotCover(BoxCover):
    """Boxes for any true metric. An object's coordinates are its distances to a few pivots.

    By the triangle inequality, those of two neighbours differ by at most eps.
    """

    name = "pivots"

    def __init__(self, values: Array, eps: float, size: float, job: Job, run: Run) -> None:
        self._eps = eps
        self._pivots = values[sample(len(values), _PIVOTS)]
        super().__init__(self.coordinates(values, job, run), size)
        # Each pivot costs a distance for every object, so those that no cut uses are dropped.
        used = sorted({cut.axis for cut in self._cuts})
        self._pivots = self._pivots[used]
        self._cuts = [cut._replace(axis=used.index(cut.axis)) for cut in self._cuts]

    def coordinates(self, values: Array, job: Job, run: Run) -> Floats:
        n = len(values)
        count = len(self._pivots)
        space = job.balls(np.concatenate([values, self._pivots]), run).space
        p, q = np.repeat(np.arange(n), count), np.tile(n + np.arange(count), n)
        distances = np.fmin(measured(space, p, q, run), np.inf)  # NaN is a pair with no distance.
        return distances.reshape(n, count)

    def reach(self, at: float) -> tuple[Any, Any]:
        return shell(at, self._eps)  # From `at - eps` to `at + eps`, with a margin for rounding.


# Signatures.


class SignatureCover(Cover):
    """Cells for strings within k edits. A string goes to the cell of each of its signatures.

    A *signature* is a hash of a piece of the string, and of that piece's number. Any two neighbours
    share one, by the pigeonhole filter of Pass-Join (Li, Deng, Wang and Feng 2011):

    Cut k pieces of one width from the start of the longer string, and call the rest piece k. Then
    for some i, piece i has no edit in it and exactly i edits before it. So it occurs in the other
    string, moved by at most i positions. If it is the rest, then both strings end alike.

    Short strings have narrower pieces, and also hash those of their longer neighbours' width.

    A tag lists all of a string's cells. The lowest that two strings share owns their pair.
    """

    name = "signatures"

    def __init__(self, edits: int, width: int, count: int) -> None:
        self._edits = edits
        self._width = width
        self.count = count

    def assign(self, values: Array, job: Job, run: Run) -> Iterator[CellMembers]:
        strings = _as_column(values, job, run)
        shape = len(strings), 2 * _signature_count(self._edits)
        tags = np.empty(shape, np.min_scalar_type(self.count))
        _hash_pieces(tags, strings.starts, strings.codes, self._edits, self._width, self.count)
        rows, starts = _rows_by_cell(tags, self.count)
        for cell in np.flatnonzero(np.diff(starts)).tolist():
            members = rows[starts[cell] : starts[cell + 1]]
            yield CellMembers(cell, members, tags.take(members, axis=0))

    @staticmethod
    def at_home(tags: Array) -> Mask:
        """No string is at home, since its neighbours may be in any of its cells."""
        return np.zeros(len(tags), bool)

    @staticmethod
    def owns(cell: int, tags: Array, p: Rows, q: Rows) -> Mask:
        owned = np.ones(len(p), bool)
        cells_of_q = tags.take(q, axis=0).T.copy()
        for cell_of_p in tags.take(p, axis=0).T.copy():  # One column of the tags at a time.
            is_shared = (cell_of_p == cells_of_q).any(axis=0)
            owned &= ~(is_shared & (cell_of_p < cell))
        return owned


def _signature_count(edits: int) -> int:
    """The signatures of one width: piece i < k is hashed at 2i + 1 positions, and the rest once."""
    return edits**2 + 1


def _as_column(values: Array, job: Job, run: Run) -> StringColumn:
    """The strings that the metric compares, which need not be the objects themselves."""
    if isinstance(values, StringColumn):
        return values
    view = job.balls(values, run).space.view(StringView)
    assert view is not None
    return StringColumn.of(list(view.strings))


@tiered
def _hash_pieces(tags: Array, starts: Rows, codes: Array, k: int, widest: int, count: int) -> None:
    """Fill row s of `tags` with the cells of string s, which begins at `codes[starts[s]]`.

    Pieces are up to `widest` long, and there are `count` cells. The first half of a row is for the
    string's own width of piece, and the second for that of its longest neighbours. That is the
    same or one more.
    """
    half = tags.shape[1] // 2
    for s in range(len(tags)):
        start = starts[s]
        length = starts[s + 1] - start - 1  # Each string ends with a NUL.
        own_width = min(length // (k + 1), widest)
        longest_neighbors_width = min((length + k) // (k + 1), widest)
        for width in range(own_width, longest_neighbors_width + 1):
            column = 0
            for piece in range(k + 1):
                # Piece i starts at i * width, moved by up to i either way. Piece k is the ending.
                if piece < k:
                    positions = range(piece * width - piece, piece * width + piece + 1)
                else:
                    positions = range(length - width, length - width + 1)
                for position in positions:
                    # A piece that sticks out of the string is cut off there.
                    begin = start + max(position, 0)
                    end = start + min(position + width, length)
                    cell = _cell_of_piece(codes, begin, end, piece, count)
                    if width == own_width:
                        tags[s, column] = cell
                    tags[s, half + column] = cell
                    column += 1


@borrowing
def _cell_of_piece(codes: Array, begin: int, end: int, piece: int, count: int) -> int:
    """A hash below `count` of `codes[begin:end]` and of the piece's number."""
    hashed = piece + 1
    for at in range(begin, end):
        hashed = (hashed * _MULTIPLIER + int(codes[at])) & _LOW_32_BITS
    # These two steps carry the last character to the high bits, which pick the cell.
    hashed = (hashed * _MULTIPLIER) & _LOW_32_BITS
    hashed = ((hashed ^ (hashed >> 15)) * _MULTIPLIER) & _LOW_32_BITS
    return (hashed * count) >> 32


@tiered
def _rows_by_cell(tags: Array, count: int) -> tuple[Rows, Rows]:
    """A counting sort: the members of each cell end to end, and where each cell starts.

    The first pass counts cell c in `starts[c + 2]`. After the cumulative sum `starts[c + 1]` is its
    start, and the second pass advances that to its end, which is the start of cell c + 1.
    """
    starts = np.zeros(count + 2, np.intp)
    rows = np.empty(0, np.intp)
    for is_filling in range(2):
        last_member = np.full(count, -1)  # Several pieces of one string may have one cell.
        for s in range(len(tags)):
            for column in range(tags.shape[1]):
                cell = int(tags[s, column])
                if last_member[cell] == s:
                    continue
                last_member[cell] = s
                if is_filling:
                    rows[starts[cell + 1]] = s
                    starts[cell + 1] += 1
                else:
                    starts[cell + 2] += 1
        if not is_filling:
            starts = np.cumsum(starts)
            rows = np.empty(starts[-1], np.intp)
    return rows, starts[:-1]
