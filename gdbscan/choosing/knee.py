"""The k-distance curve (Ester, Kriegel, Sander and Xu 1996), and its knee."""

import decimal
from typing import Self

import numpy as np

from gdbscan.arrays import Floats
from gdbscan.spaces.magnified import magnified

_BODY = 0.98  # the share of the curve that counts: a few far outliers would flatten the rest


class Suggestion(float):
    """A radius, to use as any number, with the curve that it was read from."""

    curve: Floats
    """The core distances in ascending order. Infinite for what is a core at no radius."""

    def __new__(cls, eps: float, curve: Floats) -> Self:
        suggestion = super().__new__(cls, eps)
        suggestion.curve = curve
        return suggestion

    def __reduce__(self) -> tuple[type, tuple[float, Floats]]:
        return type(self), (self.eps, self.curve)

    @property
    def eps(self) -> float:
        return float(self)

    @property
    def share(self) -> float:
        """The share of the curve's objects that are cores at this radius."""
        return float(np.mean(self.curve <= self.eps))

    def radii(self, steps: int = 20) -> Floats:
        """Round radii for a sweep, up to at least twice this one. Whole if the distances are."""
        finite = self.curve[self.curve < np.inf]
        top = 2 * self.eps or float(finite.max()) or 1
        if (finite % 1 == 0).all() and top <= steps:
            return np.arange(min(top, finite.max() + 1) + 1.0)
        step = decimal.Context(1, decimal.ROUND_UP).create_decimal(f"{top / steps:.3g}")
        return np.array([float(step * (i + 1)) for i in range(steps)])


def knee(curve: Floats) -> float:
    """Where an ascending curve lies farthest below the line between its ends."""
    body = curve[: int(_BODY * len(curve)) + 1]
    heights = magnified(body)
    chord = np.linspace(heights[0], heights[-1], len(body))
    return float(body[np.argmax(chord - heights)])
