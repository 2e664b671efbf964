"""What a metric's claims prove despite rounding, and whether it keeps them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Rows, sample
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Space

ROUNDING = 1e-6
"""Relative, and wide enough for functions that work in float32."""

_SAMPLE = 12


def shell(distance: Any, radius: Any) -> tuple[Floats, Floats]:
    """How near and how far from a pivot a neighbour can be, of an object at this distance."""
    with np.errstate(invalid="ignore", over="ignore"):
        low = distance * (1 - 4 * ROUNDING) - radius * (1 + 4 * ROUNDING)
        return np.where(low > 0, low, 0.0), (distance + radius) * (1 + 4 * ROUNDING)


def check_triangles(
    show: Callable[[int], str], a: int, b: int, rows: Rows, to_a: Floats, to_b: Floats
) -> None:
    """Test the triangle that each of these rows, b among them, makes with a and b."""
    base, near, far = to_a[rows == b][0], np.minimum(to_a, to_b), np.maximum(to_a, to_b)
    with np.errstate(over="ignore"):
        broken = np.maximum(far, base) > (near + np.minimum(far, base)) * (1 + ROUNDING)
    for i in np.flatnonzero(broken)[:1]:
        sides = np.array([to_b[i], to_a[i], base])
        short, middle, long = np.sort(sides)
        corners = [a, b, rows[i]]
        via = corners.pop(int(sides.argmax()))
        raise ValueError(
            f"The metric breaks the triangle inequality: {show(corners[0])} and "
            f"{show(corners[1])} are {long} apart, but only {short} + {middle} by "
            f"way of {show(via)}. Drop triangle=True, and name no metric index."
        )


def spot_check_triangles(space: Space) -> None:
    rows = sample(space.n, _SAMPLE)
    p, q = np.triu_indices(len(rows), 1)
    matrix = np.zeros((len(rows), len(rows)))
    matrix[p, q] = matrix[q, p] = space.distances(rows[p], rows[q])
    with np.errstate(over="ignore"):
        broken = matrix > (matrix[:, None] + matrix).min(axis=2, initial=np.inf) * (1 + ROUNDING)
    for i, j in np.argwhere(broken)[:1]:
        check_triangles(space.show, rows[i], rows[j], rows, matrix[i], matrix[j])


def spot_check_cutoff(space: Space, pairs: Pairs, eps: float) -> None:
    """Try the radius, and then some pairs' own distances, since few random pairs are near."""
    _check_cutoff(space, pairs, eps)
    for i, distance in enumerate(np.asarray(pairs.distance)[:_SAMPLE].tolist()):
        cutoff = distance if distance.is_integer() else distance * (1 + ROUNDING)
        _check_cutoff(space, pairs.where(slice(i, i + 1)), cutoff)


def _check_cutoff(space: Space, pairs: Pairs, cutoff: float) -> None:
    p, q, distance = pairs.p, pairs.q, np.asarray(pairs.distance)
    cut = space.distances(p, q, cutoff)
    wrong = np.where(distance <= cutoff, ~np.isclose(cut, distance, ROUNDING, 0), cut <= cutoff)
    for i in np.flatnonzero(wrong)[:1]:
        raise ValueError(
            f"With the cutoff {cutoff} the metric gives {cut[i]} for {space.show(p[i])} and "
            f"{space.show(q[i])}, which are {distance[i]} apart. Up to the cutoff it must give "
            "the distance, and past it something larger than the cutoff."
        )
