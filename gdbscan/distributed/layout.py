"""Plans how the objects of a Dask collection are divided into parts, from a sample of them.

A *part* is the set of objects that one task clusters. Parts overlap, so that any two neighbours
meet in at least one. Exactly one of those *owns* the pair and counts it. There are two steps.

1. A *cover* divides the objects into overlapping *cells*, such as boxes with a margin of eps. It
   gives each member of a cell a *tag*, from which it can later tell which pairs that cell owns.
   For a box, the tag says whether the member lies inside it or only in its margin.
2. A cell that is small enough is one part. A fuller cell is divided into *groups* by a hash of the
   row numbers, and each two groups make a part. That works for any metric, but with g groups it
   copies each member to g - 1 parts.

`plan` makes a `Layout` for each cover that suits the metric, and picks the one that copies least.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Mask, Rows, sample
from gdbscan.distributed.covers import CellMembers, CoordinateCover, Cover, PivotCover
from gdbscan.distributed.job import Job
from gdbscan.distributed.signatures import signature_covers
from gdbscan.distributed.tables import Output, Table
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Space
from gdbscan.protocols.views import PointView, StringView
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import spot_check_triangles

MOST_COPIES = Tunable(100)
"""A plan that puts an object into more parts than this, on average, is refused."""

NO_LEARNING_METRICS = (
    "This metric learns from all of the data, which no worker has. Scale the columns first, and "
    "use a metric such as 'euclidean'. Or call .compute() to cluster in one process."
)

_FIBONACCI_HASH = 0x9E3779B1  # 2**32 over the golden ratio, which scatters consecutive numbers.
_COMPARED_ROWS = 8  # How many distances are compared to see whether a metric learns from its data.
_SAME_DISTANCE = 1e-12  # The relative error that another order of addition may cause.


class Part(NamedTuple):
    """What the task of one part knows of it.

    Its methods take the table of its `members`, with the `row` in the collection and the `tag`.
    """

    number: int
    cover: type[Cover]
    cell: int
    groups: int
    """Into how many groups the cell is divided. With 1, the part is the whole cell."""
    pair: tuple[int, int]
    """The two groups that make up this part, the lower first."""

    def group(self, rows: Rows) -> Rows:
        """The group of each of these rows of the collection."""
        hashes = (rows * _FIBONACCI_HASH) >> 16  # The lowest bits of a product are poorly mixed.
        return hashes % self.groups

    def may_own_either_way(self, members: Table, pairs: Pairs, is_owned: Mask) -> Mask:
        """True at least where this part owns (p, q), as `is_owned` says, or owns (q, p).

        A cell owns (q, p) if `q` is at home in it. Where a cover has no homes, both have one owner.
        """
        return np.asarray(is_owned | self.cover.at_home(members["tag"])[pairs.q])

    def has_all_neighbors(self, members: Table) -> Mask:
        """Whether each member's whole ball is sure to be in this part."""
        return self.cover.at_home(members["tag"]) & (self.groups == 1)

    def owns(self, members: Table, pairs: Pairs) -> Mask:
        """Whether this is the one part in which each member `q` counts as a neighbour of `p`."""
        cell_owns = self.cover.owns(self.cell, members["tag"], pairs.p, pairs.q)
        if self.groups == 1:
            return cell_owns
        # Members of two different groups meet in one part only, which therefore owns their pair.
        group_of_p = self.group(members["row"][pairs.p])
        is_across_groups = group_of_p != self.group(members["row"][pairs.q])
        # Two members of group g meet in every part that has g. Of those, the owner is the part
        # whose other group is g + 1, or 0 if g is the last.
        first, second = self.pair
        other_group = np.where(group_of_p == first, second, first)
        has_next_group = other_group == (group_of_p + 1) % self.groups
        return np.asarray(cell_owns & (is_across_groups | has_next_group))


class Layout:
    """The parts that follow from one cover. They are numbered cell by cell.

    It is planned on sampled `values`, of which a group should hold about `size`. So a part, which
    has two groups, holds up to twice as many.

    Attributes
    ----------
    copies : float
        How many parts an object is expected to be in.
    """

    def __init__(self, cover: Cover, values: Array, size: float, job: Job, run: Run) -> None:
        cell_sizes = np.zeros(cover.count)
        for cell in cover.assign(values, job, run):
            cell_sizes[cell.number] = len(cell.rows)
        self.cover = cover
        # For each cell: its number of groups, and the number of its first part.
        self._groups = [math.ceil(n / size) if n > 2 * size else 1 for n in cell_sizes]
        part_counts = [max(math.comb(groups, 2), 1) for groups in self._groups]
        self._first_parts = [0, *itertools.accumulate(part_counts)]
        # Each of g groups is paired with the g - 1 others, so its members are in that many parts.
        copies_in_cell = np.maximum(np.array(self._groups) - 1, 1)
        self.copies = float(cell_sizes @ copies_in_cell) / len(values)

    def parts(self) -> list[Part]:
        return [part for cell in range(self.cover.count) for part in self._parts(cell)]

    def assign(self, values: Array, rows: Rows, job: Job, run: Run) -> Iterator[CellMembers]:
        """For each part, which of these objects it gets. `rows` are theirs in the collection."""
        for cell, members, tags in self.cover.assign(values, job, run):
            parts = self._parts(cell)
            if len(parts) == 1:
                yield CellMembers(parts[0].number, members, tags)
                continue
            group = parts[0].group(rows[members])
            for part in parts:
                inside = np.flatnonzero((group == part.pair[0]) | (group == part.pair[1]))
                yield CellMembers(part.number, members[inside], tags[inside])

    def _parts(self, cell: int) -> list[Part]:
        groups = self._groups[cell]
        pairs = [(0, 0)] if groups == 1 else itertools.combinations(range(groups), 2)
        numbered = enumerate(pairs, self._first_parts[cell])
        return [Part(number, type(self.cover), cell, groups, pair) for number, pair in numbered]


def plan(job: Job, run: Run, samples: list[Array], counts: list[int], size: int) -> Output:
    """The task that picks the layout, and reports it to the caller.

    Piece i of the collection has `counts[i]` objects, of which `samples[i]` is a random sample. A
    part should hold about `size` objects.
    """
    values = _uniform_sample(list(map(job.in_common_type, samples)), counts)
    space = job.balls(values, run).space
    if not space.is_pairwise:  # A distance may depend on the other objects, as in "seuclidean".
        _check_learns_nothing(space, values, job, run)
    size_in_sample = max(size * len(values) / sum(counts), 1)
    layouts = (
        Layout(cover, values, size_in_sample, job, run)
        for cover in _covers(space, values, size_in_sample, job, run)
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


def _covers(space: Space, values: Array, size: float, job: Job, run: Run) -> Iterator[Cover]:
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
    if isinstance(values[0], str) and (strings := space.view(StringView)) is not None:
        yield from signature_covers(strings.max_edits(eps), len(values), size)


def _has_triangle(space: Space, index: str | Index) -> bool:
    """Whether the triangle inequality holds.

    For a user's own function, which is `opaque`, passing an index that needs it declares it too.
    """
    is_declared = space.opaque and not isinstance(index, str) and index.needs_triangle
    return space.triangle or is_declared


def _uniform_sample(samples: list[Array], counts: list[int]) -> Array:
    """One sample that has the same share of the objects of every piece."""
    pieces = list(zip(samples, counts, strict=True))
    share = min(len(some) / count for some, count in pieces)
    return np.concatenate([some[: math.ceil(share * count)] for some, count in pieces])


def _check_learns_nothing(space: Space, values: Array, job: Job, run: Run) -> None:
    """Refuse a metric that learns from its data, since it would differ from part to part.

    The test binds it to half of the sample, and to a few pairs, and sees if a distance changes.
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
            raise ValueError(NO_LEARNING_METRICS) from None
        among_all = space.distances(rows[p], rows[q])
        if not np.allclose(alone, among_all, _SAME_DISTANCE, 0, equal_nan=True):
            raise ValueError(NO_LEARNING_METRICS)
