"""From a sample of the objects to the parts that copy them least.

A part is what one task clusters. Most parts are a cell of a cover. A cell that is too full is dealt
into groups at random, and each two groups make a part, which needs no geometry.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Mask, Rows, sample
from gdbscan.distributed.covers import CellMembers, Cover, covers
from gdbscan.distributed.job import Job
from gdbscan.distributed.shuffle import Output
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run

MOST_COPIES = Tunable(100)
"""A plan that puts an object into more parts than this, on average, is refused."""

LEARNS = (
    "This metric learns from all of the data, which no worker has. Scale the columns first, and "
    "use a metric such as 'euclidean'. Or call .compute() to cluster in one process."
)

_FIBONACCI_HASH = 0x9E3779B1
_COMPARED_ROWS = 8
_SAME_DISTANCE = 1e-12  # This is relative, and allows for another order of addition.


class Part(NamedTuple):
    """The members of a cell that are in one of two of its groups."""

    cover: type[Cover]
    cell: int
    groups: int
    pair: tuple[int, int]

    def group(self, rows: Rows) -> Rows:
        """The group of each of the collection's rows."""
        return (rows * _FIBONACCI_HASH >> 16) % self.groups

    def owns(self, rows: Rows, tags: Array, p: Rows, q: Rows) -> Mask:
        """Whether this is the one part in which member `q` counts as a neighbour of member `p`."""
        owned = self.cover.owns(self.cell, tags, p, q)
        if self.groups == 1:
            return owned
        own, other = self.group(rows[p]), self.group(rows[q])
        # A pair within one group counts where that group meets the next.
        partner = np.where(own == other, (own + 1) % self.groups, other)
        return np.asarray(owned & (own + partner == sum(self.pair)))


class Layout:
    """The parts of a cover, none of which should hold more than twice `size` of these objects.

    Attributes
    ----------
    copies : float
        How many parts an object is expected to be in.
    """

    def __init__(self, cover: Cover, values: Array, size: float, job: Job, run: Run) -> None:
        sizes = np.zeros(cover.count)
        for cell in cover.assign(values, job, run):
            sizes[cell.number] = len(cell.rows)
        self.cover = cover
        self._groups = [math.ceil(own / size) if own > 2 * size else 1 for own in sizes]
        part_counts = [max(math.comb(groups, 2), 1) for groups in self._groups]
        self._first_parts = [0, *itertools.accumulate(part_counts)]
        self.copies = float(sizes @ np.maximum(np.array(self._groups) - 1, 1)) / len(values)

    def parts(self) -> list[Part]:
        return [part for cell in range(self.cover.count) for part in self._parts(cell)]

    def assign(self, values: Array, rows: Rows, job: Job, run: Run) -> Iterator[CellMembers]:
        """The parts of these objects, which have these rows in the collection."""
        for cell, members, tags in self.cover.assign(values, job, run):
            parts = self._parts(cell)
            if len(parts) == 1:
                yield CellMembers(self._first_parts[cell], members, tags)
                continue
            group = parts[0].group(rows[members])
            for number, part in enumerate(parts, self._first_parts[cell]):
                inside = np.flatnonzero((group == part.pair[0]) | (group == part.pair[1]))
                yield CellMembers(number, members[inside], tags[inside])

    def _parts(self, cell: int) -> list[Part]:
        groups = self._groups[cell]
        pairs = itertools.combinations(range(max(groups, 2)), 2)
        return [Part(type(self.cover), cell, groups, pair) for pair in pairs]


def plan(job: Job, run: Run, samples: list[Array], counts: list[int], size: int) -> Output:
    """Report the best layout. Chunk i has `counts[i]` objects, and a part should hold `size`."""
    chunks = list(zip(map(job.in_common_type, samples), counts, strict=True))
    rate = min(len(some) / count for some, count in chunks)
    values = np.concatenate([some[: math.ceil(rate * count)] for some, count in chunks])
    space = job.balls(values, run).space
    if not space.is_pairwise:
        _check_learns_nothing(space, values, job, run)
    sampled_size = max(size * len(values) / sum(counts), 1)
    layouts = (
        Layout(cover, values, sampled_size, job, run)
        for cover in covers(space, values, sampled_size, job, run)
    )
    best = min(layouts, key=lambda layout: layout.copies)
    if best.copies > MOST_COPIES():
        raise ValueError(
            f"Each object would be copied to about {best.copies:.0f} parts, past the limit of "
            f"{MOST_COPIES()}: too many lie within eps of each other, or the metric gives no way "
            "to part them. Use larger chunks, a smaller eps, or a metric with the triangle "
            "inequality."
        )
    return Output(layout=best)


def _check_learns_nothing(space: Space, values: Array, job: Job, run: Run) -> None:
    """A metric that learns scales from its data would learn others in each part.

    So bind it to half of the sample and to a few pairs, and see whether any distance changes.
    """
    if space.n < 3:
        return
    order = sample(space.n, space.n)
    half = order[: space.n // 2 + 1]
    pairs = [order[i : i + 2] for i in range(min(_COMPARED_ROWS, space.n - 1))]
    for rows in half, *pairs:
        q = np.arange(min(len(rows), _COMPARED_ROWS))
        p = np.zeros_like(q)
        try:
            alone = job.balls(values[rows], run).space.distances(p, q)
        except ValueError:  # These are too few rows to learn from.
            raise ValueError(LEARNS) from None
        among_all = space.distances(rows[p], rows[q])
        if not np.allclose(alone, among_all, _SAME_DISTANCE, 0, equal_nan=True):
            raise ValueError(LEARNS)
