"""Points under the Euclidean distance."""

from dataclasses import dataclass

import numpy as np

from gdbscan.arrays import Floats, Rows, ranks
from gdbscan.data import Data, is_frame
from gdbscan.spaces.base import Measure, Space


@dataclass(frozen=True)
class Euclidean(Measure):
    def bind(self, data: Data) -> Space:
        values = data.values.to_numpy() if is_frame(data.values) else data.values
        try:
            points = np.asarray(values, np.float64).reshape(data.n, -1 if data.n else 1)
        except (TypeError, ValueError) as error:
            raise TypeError(f"Expected rows of numbers, all of one length: {error}.") from None
        for row in np.flatnonzero(~np.isfinite(points).all(axis=1))[:1]:
            raise ValueError(f"{data.show(row)} is not finite. Fill it in or drop the row.")
        return VectorSpace(points)


class VectorSpace(Space):
    triangle = True

    def __init__(self, points: Floats) -> None:
        super().__init__(len(points))
        self.points, self.cost = points, 1e-8 * points.shape[1]

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        total = np.zeros(len(p))
        for column in self.points.T:
            total += (column[p] - column[q]) ** 2
        return np.sqrt(total)

    def keep(self, rows: Rows) -> None:
        self.points = self.points[rows]

    def rank(self, rows: Rows) -> Rows:
        return ranks(np.lexsort(self.points[rows].T[::-1]))
