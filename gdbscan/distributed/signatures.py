"""Cells for strings within k edits, by hashes of short pieces that some edit must leave whole.

Cut k pieces of one width from the start of the longer string, and call the rest piece k. Then some
piece i is whole and has i edits before it. So it has moved by at most i places, and if it is the
rest, both strings end alike. Short strings have narrower pieces, and also sign with those of their
longer neighbours.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data.strings import StringColumn
from gdbscan.distributed.covers import Cover
from gdbscan.distributed.job import Job
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.run import Run

MOST_EDITS = 4
WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)

_ODD = 0x61C88647


class Signatures(Cover):
    """A tag lists all of a string's cells. The first that two share owns their pair."""

    name = "signatures"

    def __init__(self, edits: int, width: int, count: int) -> None:
        self._edits, self._width, self.count = edits, width, count

    @staticmethod
    def pieces(edits: int) -> int:
        return edits**2 + 1

    def assign(self, values: Array, job: Job, run: Run) -> Iterator[tuple[int, Rows, Array]]:
        text = values if isinstance(values, StringColumn) else StringColumn.of(values.tolist())
        tags = np.empty((len(text), 2 * self.pieces(self._edits)), np.min_scalar_type(self.count))
        _sign(tags, text.starts, text.codes, self._edits, self._width, self.count)
        rows, starts = _deal(tags, self.count)
        for cell in np.flatnonzero(np.diff(starts)).tolist():
            members = rows[starts[cell] : starts[cell + 1]]
            yield cell, members, tags.take(members, axis=0)

    @staticmethod
    def at_home(tags: Array) -> Mask:
        return np.zeros(len(tags), bool)

    @staticmethod
    def owns(cell: int, tags: Array, p: Rows, q: Rows) -> Mask:
        owned, others = np.ones(len(p), bool), tags.take(q, axis=0).T.copy()
        for own in tags.take(p, axis=0).T.copy():
            owned &= (own >= cell) | (own != others).all(axis=0)
        return owned


@tiered
def _sign(tags: Array, starts: Rows, codes: Array, k: int, widest: int, count: int) -> None:
    """The cell of each piece of each string. A piece that sticks out is hashed as it is cut."""
    pieces = k * k + 1
    for s in range(len(tags)):
        start, length = starts[s], starts[s + 1] - starts[s] - 1
        own = min(length // (k + 1), widest)
        for width in range(own, min((length + k) // (k + 1), widest) + 1):
            piece = 0
            for i in range(k + 1):
                for move in range(-i, i + 1) if i < k else range(1):
                    place, hashed = i * width + move if i < k else length - width, i + 1
                    for at in range(start + max(place, 0), start + min(place + width, length)):
                        hashed = (hashed * _ODD + int(codes[at])) & 0xFFFFFFFF
                    hashed = hashed * _ODD & 0xFFFFFFFF
                    cell = ((hashed ^ hashed >> 15) * _ODD & 0xFFFFFFFF) * count >> 32
                    tags[s, piece + pieces * (width - own)] = tags[s, piece + pieces] = cell
                    piece += 1


@tiered
def _deal(tags: Array, count: int) -> tuple[Rows, Rows]:
    """The members of each cell, end to end, and where each cell starts."""
    starts, rows = np.zeros(count + 2, np.intp), np.empty(0, np.intp)
    for filling in range(2):  # the first round only counts
        last = np.full(count, -1)
        for s in range(len(tags)):
            for piece in range(tags.shape[1]):
                cell = int(tags[s, piece])
                if last[cell] != s:
                    if filling:
                        rows[starts[cell + 1]] = s
                    starts[cell + 2 - filling] += 1
                    last[cell] = s
        if not filling:
            starts = np.cumsum(starts)
            rows = np.empty(starts[-1], np.intp)
    return rows, starts[:-1]
