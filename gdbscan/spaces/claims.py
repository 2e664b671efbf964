"""What a user may claim of a metric: the triangle inequality, a lower bound, a faithful cutoff.

`shell` is what the inequality proves despite rounding. The checks test a claim on a sample.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Rows, sample
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Space

ROUNDING = 1e-6
"""Relative, and wide enough for functions that work in float32."""

_SAMPLE = 12


def widened(radius: Any) -> Any:
    """How large the lower bound of a pair within this radius can be, once it is rounded."""
    with np.errstate(over="ignore"):
        return radius * (1 + ROUNDING)


def shell(distance: Any, radius: Any) -> tuple[Floats, Floats]:
    """How near and how far from a pivot a neighbour can be, of an object at this distance."""
    with np.errstate(invalid="ignore", over="ignore"):
        low = distance * (1 - 4 * ROUNDING) - radius * (1 + 4 * ROUNDING)
        return np.where(low > 0, low, 0.0), (distance + radius) * (1 + 4 * ROUNDING)


def check_triangles(
    show: Callable[[int], str], a: int, b: int, rows: Rows, to_a: Floats, to_b: Floats
) -> None:
    """Test the triangle that each of these rows, b among them, makes with a and b."""
    base = to_a[rows == b][0]
    near, far = np.minimum(to_a, to_b), np.maximum(to_a, to_b)
    with np.errstate(over="ignore"):
        broken = np.maximum(far, base) > (near + np.minimum(far, base)) * (1 + ROUNDING)
    if broken.any():
        i = broken.argmax()
        corners = [a, b, rows[i]]
        sides = np.array([to_b[i], to_a[i], base])  # Each lies opposite its corner.
        short, middle, long = np.sort(sides)
        via = corners.pop(int(sides.argmax()))
        raise ValueError(
            "The metric breaks the triangle inequality: "
            + show(corners[0])
            + " and "
            + show(corners[1])
            + f" are {long} apart, but only {short} + {middle} by way of "
            + show(via)
            + ". Drop triangle=True, and name no metric index."
        )


def spot_check_triangles(space: Space) -> None:
    """Test every triangle of a few rows."""
    rows = sample(space.n, _SAMPLE)
    p, q = np.triu_indices(len(rows), 1)
    matrix = np.zeros((len(rows), len(rows)))
    matrix[p, q] = matrix[q, p] = space.distances(rows[p], rows[q])
    with np.errstate(over="ignore"):
        shortest_detour = (matrix[:, None] + matrix).min(axis=2, initial=np.inf)
        broken = matrix > shortest_detour * (1 + ROUNDING)
    if broken.any():
        i, j = np.argwhere(broken)[0]
        check_triangles(space.show, rows[i], rows[j], rows, matrix[i], matrix[j])


def spot_check_cutoff(space: Space, pairs: Pairs, eps: float) -> None:
    """Try the radius, and then some pairs' own distances, since few random pairs are near."""
    _check_cutoff(space, pairs, eps)
    for i, distance in enumerate(np.asarray(pairs.distance)[:_SAMPLE].tolist()):
        cutoff = distance if distance.is_integer() else distance * (1 + ROUNDING)
        _check_cutoff(space, pairs.where(slice(i, i + 1)), cutoff)


def _check_cutoff(space: Space, pairs: Pairs, cutoff: float) -> None:
    p, q = pairs.p, pairs.q
    distance = np.asarray(pairs.distance)
    cut = space.distances(p, q, cutoff)
    wrong = np.where(distance <= cutoff, ~np.isclose(cut, distance, ROUNDING, 0), cut <= cutoff)
    if wrong.any():
        i = wrong.argmax()
        raise ValueError(
            f"With the cutoff {cutoff} the metric gives {cut[i]} for "
            + space.show(p[i])
            + " and "
            + space.show(q[i])
            + f", which are {distance[i]} apart. Up to the cutoff it must give "
            "the distance, and past it something larger than the cutoff."
        )
