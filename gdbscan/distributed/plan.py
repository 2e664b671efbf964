"""From a sample of the objects to the layout that copies them least."""

import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Array, sample
from gdbscan.distributed import signatures
from gdbscan.distributed.cells import Cells, Shells
from gdbscan.distributed.covers import Cover, Layout
from gdbscan.distributed.job import Job
from gdbscan.distributed.mail import Outcome
from gdbscan.domains.strings.space import StringMetric, StringSpace
from gdbscan.domains.vectors.bits import Bits
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.whitened import Mahalanobis, StandardizedEuclidean
from gdbscan.domains.whole_graphs.edit_space import EditSpace
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import spot_check_triangles
from gdbscan.spaces.function import Metric

MOST_COPIES = 100
_LEARNS = (
    "This metric learns from all of the data, which no worker has. Scale the columns first, and "
    "use a metric such as 'euclidean'. Or call .compute() to cluster in one process."
)


def plan(job: Job, run: Run, samples: list[Array], counts: list[int], size: int) -> Outcome:
    """Each chunk has given a sample of its `count` objects. A part should hold `size`."""
    rate = min(len(some) / count for some, count in zip(samples, counts, strict=True))
    samples = list(map(job.alike, samples))
    values = np.concatenate(
        [some[: math.ceil(rate * count)] for some, count in zip(samples, counts, strict=True)]
    )
    space = job.balls(values, run).space
    _check_fixed(space, values, job, run)
    room = max(size * len(values) / sum(counts), 1)
    layouts = (
        Layout(cover, values, room, job, run) for cover in _covers(space, values, room, job, run)
    )
    layout = min(layouts, key=lambda layout: layout.copies)
    if layout.copies > MOST_COPIES:
        raise ValueError(
            f"Each object would be copied to about {layout.copies:.0f} parts, past the limit of "
            f"{MOST_COPIES}: too many lie within eps of each other, or the metric gives no way to "
            "part them. Use larger chunks, a smaller eps, or a metric with the triangle inequality."
        )
    # A `StringColumn` serves only the metric itself, not a name that looks at the objects first.
    metric = StringMetric(space.scorer) if type(space) is StringSpace else job.metric
    return Outcome({}, {}, layout=layout, metric=metric)


def _covers(space: Space, values: Array, size: float, job: Job, run: Run) -> Iterator[Cover]:
    yield Cover()
    if isinstance(space, Vectors) and space.power > 0 and not isinstance(space.norm, Bits):
        yield Cells(space, space.radius(job.eps), size)
    elif _keeps_triangle(space, job):
        yield Shells(values, space.radius(job.eps), size, job, run)
    if isinstance(space, StringSpace) and isinstance(values[0], str):
        scorer = space.scorer
        edits = scorer.edits * math.floor(min(job.eps, 100))
        if scorer.edits and not scorer.normalized and edits <= signatures.MOST_EDITS:
            count = math.ceil(signatures.Signatures.pieces(edits) * len(values) / size / 1.3)
            yield from (signatures.Signatures(edits, width, count) for width in signatures.WIDTHS)


def _keeps_triangle(space: Space, job: Job) -> bool:
    if isinstance(space, EditSpace):
        return False  # it does, but one exact distance to a far pivot costs more than all the rest
    if space.triangle or (space.opaque and getattr(job.index, "needs_triangle", False)):
        spot_check_triangles(space)
        return True
    return False


def _check_fixed(space: Space, values: Array, job: Job, run: Run) -> None:
    """A metric that learns scales from its data would learn others in each part."""
    # Even with their scales given, these round by the data's centre.
    if isinstance(job.metric, Mahalanobis | StandardizedEuclidean):
        raise ValueError(_LEARNS)
    if isinstance(job.metric, Metric | None) or isinstance(space, EditSpace) or space.n < 3:
        return
    order = sample(space.n, space.n)
    for rows in [
        order[: space.n // 2 + 1],
        *(order[i : i + 2] for i in range(min(8, space.n - 1))),
    ]:
        p, q = np.zeros(min(len(rows), 8), np.intp), np.arange(min(len(rows), 8))
        try:
            alone = job.balls(values[rows], run).space.distances(p, q)
        except ValueError:  # too few rows to learn from
            alone = np.full(len(p), -1.0)
        if not np.allclose(alone, space.distances(rows[p], rows[q]), 1e-12, 0, equal_nan=True):
            raise ValueError(_LEARNS)
