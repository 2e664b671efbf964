"""Local PCA: the *strong* directions in which a point's surroundings spread, and the *weak* rest.

A filter takes eigenvalues, a descending row for each point, and says how many are strong.
"""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Mask, Rows, cached_slices
from gdbscan.domains.vectors.eigen import eigh
from gdbscan.domains.vectors.space import Vectors
from gdbscan.engine.additive import Additive
from gdbscan.pairs import Block
from gdbscan.protocols.indexes import Need
from gdbscan.runtime.run import Run
from gdbscan.variants.local import Local, Models
from gdbscan.variants.moments import covariances, weak_squares
from gdbscan.variants.values import Nearest, Values, check_enough_rows

MAX_NUMBERS = 500_000_000
"""The axes of n points in d columns are n * d * d numbers. This many take 4 GB."""

WEIGHTINGS = (None, "erfc", "erfc_centroid")
_TENTH = 1.1630871536766736  # where erfc is 0.1: the weight of the farthest neighbour
_ROUNDING = 1e-14  # an eigenvalue below this share of the largest is 0
_WEAK_ALPHA = 0.95


def percentage(values: Floats, alpha: float) -> Rows:
    """The fewest that explain the share `alpha` of the variance."""
    return _first(_shares(values) >= alpha, values.shape[1])


def relative(values: Floats, alpha: float) -> Rows:
    """Up to the last that is `alpha` times the mean of itself and the rest, and is not 0."""
    d, rising = values.shape[1], values[:, ::-1]
    stands_out = (rising >= alpha * (np.cumsum(rising, axis=1) / np.arange(1, d + 1))) & (
        rising > 0
    )
    return d - _first(stands_out[:, 1:], 0)


def progressive(values: Floats, alpha: float) -> Rows:
    """The fewest that explain a share which rises from `alpha`, unless one of them is small."""
    d = values.shape[1]
    dims = _first(_shares(values) >= alpha + (1 - alpha) * np.arange(1, d + 1) / d, d)
    last = values[np.arange(len(values)), dims - 1]
    return np.where(last < _WEAK_ALPHA * values.mean(axis=1), d, dims)


FILTERS = {"percentage": percentage, "relative": relative, "progressive": progressive}


class Subspaces(Models):
    """`axes[p]` has a unit vector in each row, of which the first `dims[p]` are strong."""

    def __init__(self, points: Floats, dims: Rows, axes: Floats) -> None:
        super().__init__(points, dims)
        self.axes = axes

    def off_squared(self, p: Rows, vectors: Floats) -> Floats:
        """How far each vector leaves the strong directions of `p[i]`, squared."""
        return weak_squares(self.axes, self.dims, p, vectors)

    def off(self, p: Rows, vectors: Floats) -> Floats:
        return np.sqrt(self.off_squared(p, vectors))


@dataclass(frozen=True)
class NearestPCA(Local):
    """A neighbourhood whose models come from each point's `k` nearest, with all ties."""

    k: int
    _: KW_ONLY
    alpha: float = 0.85
    weighting: str | None = None
    filter: str = "percentage"

    def __post_init__(self) -> None:
        checks.whole("k", self.k, least=2)
        checks.number("alpha", self.alpha, least=0)
        checks.one_of("weighting", self.weighting, WEIGHTINGS)
        checks.one_of("filter", self.filter, FILTERS)
        if (self.alpha > 1) != (self.filter == "relative"):
            wanted = "above 1, such as 1.1" if self.filter == "relative" else "from 0 to 1"
            raise ValueError(f"filter={self.filter!r} takes an alpha {wanted}, not {self.alpha}.")

    @property
    def surroundings(self) -> Need:
        return Need(np.inf, int(self.k))

    def learn(self, points: Floats, block: Block, counts: Floats) -> Floats:
        return covariances(points, block, weigh(points, block, counts, self.weighting))

    def directions(self, spreads: Floats, run: Run) -> tuple[Rows, Floats]:
        return decompose(spreads, lambda e: FILTERS[self.filter](e, self.alpha), run)

    def subspaces(self, space: Vectors, run: Run) -> Any:
        """The `model` of each point."""
        check_size(space)
        check_enough_rows(k := int(self.k), k, space.n)
        values = Values(space)
        assert isinstance(values.space, Vectors)
        points, spreads = values.space.points, np.empty((values.n, space.d, space.d))
        for pairs in Nearest(values.space, Additive(values.counts.clip(0, k), k), self.index, run):
            block = pairs.by_row()
            counts = values.counts[block.neighbors].astype(float)
            spreads[block.rows] = self.learn(points, block, counts)
        models = self.model(points, spreads, run)
        return models if values.n == space.n else models.take(values.of_row)


def weigh(points: Floats, block: Block, counts: Floats, weighting: str | None) -> Floats:
    """The weight of each neighbour, which stands for `counts` points."""
    if weighting is None:
        return counts
    from scipy.special import erfc

    starts, sizes = block.indptr[:-1], np.diff(block.indptr)
    squares, totals = np.zeros(len(counts)), np.add.reduceat(counts, starts)
    for column in points.T:
        gaps = column[block.neighbors] - np.repeat(column[block.rows], sizes)
        if weighting == "erfc_centroid":
            gaps -= np.repeat(np.add.reduceat(gaps * counts, starts) / totals, sizes)
        squares += gaps * gaps
    farthest = np.repeat(np.maximum.reduceat(squares, starts), sizes)
    return counts * erfc(_TENTH * np.sqrt(squares / np.where(farthest > 0, farthest, 1)))


def decompose(spreads: Floats, strong: Callable[[Floats], Rows], run: Run) -> tuple[Rows, Floats]:
    """The `dims` and `axes` of these covariances, which the axes overwrite.

    Where nothing varies, no direction is weaker than another, so all are strong.
    """
    n, d, _ = spreads.shape
    dims = np.empty(n, np.intp)

    def solved(rows: Rows) -> Iterator[tuple[Rows, Rows, Floats]]:
        for part in cached_slices(len(rows), d * d):
            values, vectors = eigh(spreads[rows[part]])
            values = np.where(values > _ROUNDING * values[:, -1:], values, 0)[:, ::-1]
            yield rows[part], np.where(values[:, 0] > 0, strong(values), d), vectors.mT[:, ::-1]

    for rows, some_dims, axes in run.stream(solved, np.arange(n), threads=True):
        dims[rows], spreads[rows] = some_dims, axes
    return dims, spreads


def check_size(space: Vectors) -> None:
    if space.n * space.d**2 > MAX_NUMBERS:
        raise ValueError(
            f"Local PCA of {space.n:,} rows in {space.d:,} columns would keep "
            f"{space.n * space.d**2:,} numbers, past the limit of {MAX_NUMBERS:,}. "
            "Use fewer columns, such as the leading principal components."
        )


@np.errstate(invalid="ignore")
def _shares(values: Floats) -> Floats:
    totals = np.cumsum(values, axis=1)
    return totals / totals[:, -1:]


def _first(holds: Mask, otherwise: int) -> Rows:
    """In each row, the position from 1 of the first that holds."""
    misses = (np.cumsum(holds, axis=1) == 0).sum(axis=1)
    return np.where(misses < holds.shape[1], misses + 1, otherwise)
