"""Divides strings into overlapping cells, such that any two within k edits share a cell.

A Dask task then clusters each cell. A string goes to the cell of each of its *signatures*, which
are hashes of a piece of the string and of that piece's number. Any two neighbours share one, by the
pigeonhole filter of Pass-Join (Li, Deng, Wang and Feng 2011):

Cut k pieces of one width from the start of the longer string, and call the rest piece k. Then for
some i, piece i has no edit in it and exactly i edits before it. So it occurs in the other string,
moved by at most i positions. If it is the rest, then both strings end alike.

Short strings have narrower pieces, and also hash those of their longer neighbours' width.
"""

import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data.strings import StringColumn
from gdbscan.distributed.covers import OVERFILL, CellMembers, Cover
from gdbscan.distributed.job import Job
from gdbscan.protocols.views import StringView
from gdbscan.runtime.jit import borrowing, tiered
from gdbscan.runtime.run import Run

_MOST_EDITS = 4  # With more, a string has so many signatures that hashing them does not pay.
_PIECE_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)  # Each is tried as a cover of its own.
_MULTIPLIER = 0x61C88647  # An odd number with well-mixed bits, for a multiplicative hash.
_LOW_32_BITS = 0xFFFFFFFF


def signature_covers(edits: float, n: int, size: float) -> list["SignatureCover"]:
    """The covers worth trying for n strings within so many edits, with about `size` in a cell."""
    if edits > _MOST_EDITS:
        return []
    n_cells = math.ceil(_signature_count(int(edits)) * n / size / (1 + OVERFILL))
    return [SignatureCover(int(edits), width, n_cells) for width in _PIECE_WIDTHS]


class SignatureCover(Cover):
    """`count` cells, for pieces of up to this width.

    A string's *tag* lists all of its cells, and travels with it. Of the cells that two strings
    share, the lowest *owns* their pair, and alone counts it.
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
    """A counting sort: the strings of each cell end to end, and where each cell starts."""
    sizes = np.zeros(count + 1, np.intp)  # Cell c is at c + 1, so that the sums are the starts.
    last_string = np.full(count, -1)  # Several pieces of one string may have one cell.
    for s in range(len(tags)):
        for column in range(tags.shape[1]):
            cell = int(tags[s, column])
            if last_string[cell] != s:
                last_string[cell] = s
                sizes[cell + 1] += 1

    starts = np.cumsum(sizes)
    ends = starts.copy()  # How far each cell is filled.
    rows = np.empty(starts[-1], np.intp)
    last_string = np.full(count, -1)
    for s in range(len(tags)):
        for column in range(tags.shape[1]):
            cell = int(tags[s, column])
            if last_string[cell] != s:
                last_string[cell] = s
                rows[ends[cell]] = s
                ends[cell] += 1
    return rows, starts
