"""Tests of what a user claims of a metric, with a margin for rounding.

The claims are the triangle inequality, symmetry, a lower bound, a correct cutoff, and that it is a
distance at all. An index that trusted a false one would lose neighbours in silence. `widened` and
`shell` give indexes the bounds that they may prune by, with the same margin.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, sample
from gdbscan.data import Data
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import CallCounter, Space
from gdbscan.spaces.distance_function import DistanceFunction

ROUNDING = 1e-6
"""Relative, and wide enough for functions that work in float32."""

NEARLY_ZERO = 1e-3
"""A distance that should be 0 stays below this after rounding, even as an arccos in float32."""

_TRIANGLE_ROWS = 12  # So many rows make 220 triangles from only 66 calls.
_CUTOFFS_TRIED = 12
# So many objects are measured against themselves: a few to suspect a similarity, more to be sure.
_TO_SUSPECT = 4
_TO_BE_SURE = 64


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
        longest = np.maximum(far, base)
        other_two = near + np.minimum(far, base)
        i = _first(longest > other_two * (1 + ROUNDING))
    if i is not None:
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
    rows = sample(space.n, _TRIANGLE_ROWS)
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


def check_symmetry(
    function: DistanceFunction, pairs: Pairs, eps: float, calls: CallCounter
) -> None:
    """Raise if a measured pair differs the other way round, and is within eps either way."""
    a, b, there = pairs.p, pairs.q, np.asarray(pairs.distance)
    back = function.distances(b, a, math.inf, calls)
    if (there == back).all():
        return
    differs = ~np.isclose(there, back, rtol=ROUNDING, atol=_slack(eps))
    i = _first(differs & (np.minimum(there, back) <= eps))
    if i is not None:
        raise ValueError(function.asymmetry(a[i], b[i], there[i], back[i]))


def check_bounds(function: DistanceFunction, pairs: Pairs, bounds: Floats, eps: float) -> None:
    """Raise if the lower bound of a measured pair exceeds its distance."""
    distance = np.asarray(pairs.distance)
    i = _first(bounds > distance * (1 + ROUNDING) + _slack(eps))
    if i is not None:
        raise ValueError(
            f"lower_bound gives {bounds[i]} for "
            + function.show(pairs.p[i], pairs.q[i])
            + f", which are only {distance[i]} apart. It must never exceed the distance."
        )


def _slack(eps: float) -> float:
    return ROUNDING * eps if eps < np.inf else 0


def _first(marks: Mask) -> int | None:
    return int(marks.argmax()) if marks.any() else None


def spot_check_cutoff(space: Space, pairs: Pairs, eps: float) -> None:
    """Raise if a cutoff changes the distances of these pairs that are within it.

    It tries eps as the cutoff, and then some pairs' own distances, since few random pairs are near.
    """
    _check_cutoff(space, pairs, eps)
    for i, distance in enumerate(np.asarray(pairs.distance)[:_CUTOFFS_TRIED].tolist()):
        # A fractional distance gets a margin for rounding. A whole one is tried exactly.
        cutoff = distance if distance.is_integer() else distance * (1 + ROUNDING)
        _check_cutoff(space, pairs.where(slice(i, i + 1)), cutoff)


def _check_cutoff(space: Space, pairs: Pairs, cutoff: float) -> None:
    p, q = pairs.p, pairs.q
    distance = np.asarray(pairs.distance)
    cut = space.distances(p, q, cutoff)
    is_changed = ~np.isclose(cut, distance, rtol=ROUNDING, atol=0)
    i = _first(np.where(distance <= cutoff, is_changed, cut <= cutoff))
    if i is not None:
        raise ValueError(
            f"With the cutoff {cutoff} the metric gives {cut[i]} for "
            + space.show(p[i])
            + " and "
            + space.show(q[i])
            + f", which are {distance[i]} apart. Up to the cutoff it must give "
            "the distance, and past it something larger than the cutoff."
        )


def refuse_similarity(function: DistanceFunction, pairs: Pairs, calls: CallCounter) -> None:
    """Raise if the function seems to be a similarity, judging by these measured pairs.

    A similarity is largest for an object and itself, where a distance is least. But a distance need
    not be 0 there: a DNA read with an unknown base may differ from itself, a rule that keeps
    objects of one source apart gives inf, and a look-up table gives its default. Those must pass.
    """

    def to_themselves(rows: Rows) -> Floats:
        calls.value += len(rows)
        return function.to_themselves(rows)

    data = function.data
    if not (to_themselves(sample(data.n, _TO_SUSPECT)) > NEARLY_ZERO).any():
        return
    a, b, value = pairs.p, pairs.q, np.asarray(pairs.distance)
    to_self = np.stack([to_themselves(a), to_themselves(b)])
    if not _may_be_similarity(value, to_self) or _gives_a_default(data, pairs, to_self):
        return
    is_lower_than_self = value < to_self.min(axis=0) * (1 - ROUNDING)
    of_more_objects = to_themselves(sample(data.n, _TO_BE_SURE))
    is_never_zero = (to_self > 0).all() and (of_more_objects > 0).all()
    if is_lower_than_self.any() or is_never_zero:
        i = is_lower_than_self.argmax()
        raise ValueError(
            f"The metric looks like a similarity: it gives {to_self[0, i]} for "
            + data.show(a[i])
            + f" and itself, and {value[i]} for "
            + function.show(a[i], b[i])
            + ". Pass a distance, which is 0 for equal objects, such as "
            "lambda a, b: 1 - similarity(a, b). If it is one, return 0 where a is b."
        )


def _may_be_similarity(value: Floats, to_self: Floats) -> bool:
    """No similarity is infinite, or greater for two objects than for each of them and itself."""
    if not np.isfinite(to_self).all():
        return False
    return bool((value <= to_self.max(axis=0) * (1 + ROUNDING)).all())


def _gives_a_default(data: Data, pairs: Pairs, to_self: Floats) -> bool:
    """Whether most pairs are of unequal objects, and yet get what each gets with itself."""
    keys = Data(data.boxed[np.append(pairs.p, pairs.q)].tolist()).hashables()
    both_ends = zip(keys[: pairs.size], keys[pairs.size :], strict=True)
    are_unequal = np.array([x != y for x, y in both_ends])
    is_as_to_self = (to_self == pairs.distance).all(axis=0)
    return bool((are_unequal & is_as_to_self).mean() > 0.5)
