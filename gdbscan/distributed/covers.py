"""A cover puts objects into overlapping cells, so that any two neighbours share one.

Of the cells that they share, one *owns* the pair and counts it. A cell that is too full for one
task is dealt into groups at random, and each two groups make a part, which needs no geometry.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.distributed.job import Job
from gdbscan.runtime.run import Run


class Cover:
    """The cover of last resort: one cell."""

    name = "pairs of groups"
    count = 1

    def assign(self, values: Array, job: Job, run: Run) -> Iterator[tuple[int, Rows, Array]]:
        """Each cell, its members in order, and a tag for each that `owns` can read."""
        yield 0, np.arange(len(values)), np.ones(len(values), bool)

    @staticmethod
    def at_home(tags: Array) -> Mask:
        """Whether the cell owns all pairs of each member. The other members are its halo."""
        return tags

    @staticmethod
    def owns(cell: int, tags: Array, p: Rows, q: Rows) -> Mask:
        """Whether this is the one cell in which `q` counts as a neighbour of `p`."""
        return np.asarray(tags[p])


class Part(NamedTuple):
    """The members of a cell that are in one of two of its groups."""

    cover: type[Cover]
    cell: int
    groups: int
    pair: tuple[int, int]

    def group(self, rows: Rows) -> Rows:
        return (rows * 0x9E3779B1 >> 16) % self.groups

    def owns(self, rows: Rows, tags: Array, p: Rows, q: Rows) -> Mask:
        owned = self.cover.owns(self.cell, tags, p, q)
        if self.groups == 1:
            return owned
        own, other = self.group(rows[p]), self.group(rows[q])
        # A pair within one group counts where that group meets the next.
        partner = np.where(own == other, (own + 1) % self.groups, other)
        return np.asarray(owned & (own + partner == sum(self.pair)))


class Layout:
    """The parts of a cover, none of which should hold more than twice `size` objects."""

    def __init__(self, cover: Cover, sample: Array, size: float, job: Job, run: Run) -> None:
        """`size` is in objects of the sample."""
        members = np.zeros(cover.count)
        for cell, rows, _ in cover.assign(sample, job, run):
            members[cell] = len(rows)
        self.cover = cover
        self._groups = [math.ceil(m / size) if m > 2 * size else 1 for m in members]
        self._firsts = [0, *itertools.accumulate(math.comb(g, 2) or 1 for g in self._groups)]
        self.copies = float(members @ np.maximum(np.array(self._groups) - 1, 1)) / len(sample)
        """How many parts an object is expected to be in."""

    def parts(self) -> list[Part]:
        return [part for cell in range(self.cover.count) for part in self._parts(cell)]

    def assign(
        self, values: Array, rows: Rows, job: Job, run: Run
    ) -> Iterator[tuple[int, Rows, Array]]:
        """As `Cover.assign`, by part."""
        for cell, members, tags in self.cover.assign(values, job, run):
            parts = self._parts(cell)
            if len(parts) == 1:
                yield self._firsts[cell], members, tags
                continue
            group = parts[0].group(rows[members])
            for number, part in enumerate(parts, self._firsts[cell]):
                at = np.flatnonzero((group == part.pair[0]) | (group == part.pair[1]))
                yield number, members[at], tags[at]

    def _parts(self, cell: int) -> list[Part]:
        groups = self._groups[cell]
        pairs = itertools.combinations(range(max(groups, 2)), 2)
        return [Part(type(self.cover), cell, groups, pair) for pair in pairs]
