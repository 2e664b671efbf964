"""Checks of what a user claims of a metric: the triangle inequality, and a correct cutoff.

An index that trusted a false claim would lose neighbours in silence, so each is tested on a sample.
`widened` and `shell` turn the claims into bounds that indexes can prune by, with a margin for
rounding.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Rows, sample
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Space

ROUNDING = 1e-6
"""Relative, and wide enough for functions that work in float32."""

_SAMPLE = 12  # So many rows make 220 triangles from only 66 calls.


def widened(radius: Any) -> Any:
    """How large the lower bound of a pair within this radius can be, once it is rounded."""
    with np.errstate(over="ignore"):
        return radius * (1 + ROUNDING)


def shell(distance: Any, radius: Any) -> tuple[Floats, Floats]:
    """The least and the largest distance from a pivot at which a query's neighbours can lie.

    A pivot is any third object. The query is at `distance` from it, and its neighbours are within
    `radius` of the query. The triangle inequality gives `distance` plus or minus `radius`.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        low = distance * (1 - 4 * ROUNDING) - radius * (1 + 4 * ROUNDING)
        return np.where(low > 0, low, 0.0), (distance + radius) * (1 + 4 * ROUNDING)


def check_triangles(
    show: Callable[[int], str], a: int, b: int, rows: Rows, to_a: Floats, to_b: Floats
) -> None:
    """Raise if a, b and any one of these rows break the triangle inequality.

    `to_a` and `to_b` are the distances of `rows` from a and b. The row b must be among them.
    """
    base = to_a[rows == b][0]
    near, far = np.minimum(to_a, to_b), np.maximum(to_a, to_b)
    with np.errstate(over="ignore"):
        # This compares the longest side of each triangle with the sum of the other two.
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
        # Entry (i, j) is the least of `matrix[i, k] + matrix[j, k]` over all k.
        shortest_detour = (matrix[:, None] + matrix).min(axis=2, initial=np.inf)
        broken = matrix > shortest_detour * (1 + ROUNDING)
    if broken.any():
        i, j = np.argwhere(broken)[0]
        check_triangles(space.show, rows[i], rows[j], rows, matrix[i], matrix[j])


def spot_check_cutoff(space: Space, pairs: Pairs, eps: float) -> None:
    """Raise if a cutoff changes the distances of these pairs that are within it.

    It tries eps as the cutoff, and then some pairs' own distances, since few random pairs are near.
    """
    _check_cutoff(space, pairs, eps)
    for i, distance in enumerate(np.asarray(pairs.distance)[:_SAMPLE].tolist()):
        # A fractional distance gets a margin for rounding. A whole one is tried exactly.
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
