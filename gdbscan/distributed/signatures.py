"""Cells for strings within k edits, by hashes of short pieces that some edit must leave whole.

Cut k pieces of one width from the start of the longer string, and call the rest piece k. Then some
piece i is whole and has i edits before it. So it has moved by at most i places, and if it is the
rest, both strings end alike. Short strings have narrower pieces, and also sign with those of their
longer neighbours.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Array, Mask, Rows, offsets, run_starts
from gdbscan.distributed.covers import Cover
from gdbscan.distributed.job import Job
from gdbscan.engine.run import Run

MOST_EDITS = 4
WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)

_ODD = np.uint64(0x9E3779B97F4A7C15)


class Signatures(Cover):
    """A tag lists all of a string's cells. The first that two share owns their pair."""

    name = "signatures"

    def __init__(self, edits: int, width: int, count: int) -> None:
        self._edits, self._width, self.count = edits, width, count

    @staticmethod
    def pieces(edits: int) -> int:
        return edits**2 + 1

    def assign(self, values: Array, job: Job, run: Run) -> Iterator[tuple[int, Rows, Array]]:
        strings, k = values.tolist(), self._edits
        lengths = np.fromiter(map(len, strings), np.intp, len(strings))
        text = np.frombuffer("".join([*strings, "\0"]).encode("utf-32-le", "surrogatepass"), "<u4")
        starts = offsets(lengths)[:-1]
        own, wider = (np.minimum((lengths + more) // (k + 1), self._width) for more in (0, k))
        first = self._sign(text, starts, lengths, own)
        second, short = first.copy(), np.flatnonzero(own != wider)
        second[short] = self._sign(text, starts[short], lengths[short], wider[short])
        tags = np.hstack([first, second]).astype(np.min_scalar_type(self.count))
        rows = np.append(np.arange(len(first)), short)[:, None]
        keys = np.sort((np.vstack([first, second[short]]) << 32 | rows).ravel())
        keys = keys[run_starts(keys)]
        for some in np.split(keys, run_starts(keys >> 32)[1:]):
            members = some & 0xFFFFFFFF
            yield int(some[0] >> 32), members, tags.take(members, axis=0)

    @staticmethod
    def at_home(tags: Array) -> Mask:
        return np.zeros(len(tags), bool)

    @staticmethod
    def owns(cell: int, tags: Array, p: Rows, q: Rows) -> Mask:
        owned, others = np.ones(len(p), bool), tags.take(q, axis=0).T.copy()
        for own in tags.take(p, axis=0).T.copy():
            owned &= (own >= cell) | (own != others).all(axis=0)
        return owned

    def _sign(self, text: Array, starts: Rows, lengths: Rows, widths: Rows) -> Rows:
        """The cell of each piece of each string. A piece that sticks out is hashed as it is cut."""
        k = self._edits
        places = [(i, i * widths + move) for i in range(k) for move in range(-i, i + 1)]
        cells = []
        for i, place in [*places, (k, lengths - widths)]:
            hashes = np.full(len(starts), i + 1, np.uint64)
            for j in range(int(widths.max(initial=0))):
                inside = (j < widths) & (place + j >= 0) & (place + j < lengths)
                code = text.take(starts + place + j, mode="clip")
                hashes = np.where(inside, hashes * _ODD + code, hashes)
            hashes *= _ODD
            cells.append(((hashes ^ hashes >> 29) * _ODD >> 32) * self.count >> 32)
        return np.column_stack(cells).astype(np.intp)
