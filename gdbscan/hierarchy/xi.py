"""The xi method of OPTICS (Ankerst, Breunig, Kriegel and Sander 1999): valleys with steep walls.

The *plot* has the rows' reachabilities in their cluster order, and everything here works on
positions in it. The step from a position to the next is *steep* if its lower end is at most
`ratio = 1 - xi` times its higher end. A run of steep steps in one direction is a *wall*, the
paper's steep area. A *valley*, which is a cluster, lies between a wall down and a wall up.

The rules are scikit-learn's, except that a far outlier at the end of the order stays out.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gdbscan.arrays import Floats, Rows
from gdbscan.engine.gdbscan import NOISE
from gdbscan.spaces.magnified import magnified


@dataclass(slots=True)
class _Wall:
    """The steps from the positions `start` to `end`, each to the next position."""

    start: int
    end: int
    leads_up: bool
    max_in_between: float = 0
    """For a wall down, the highest reachability since its end: the paper's "mib"."""


def valleys(plot: Floats, predecessors: Rows, xi: float, min_pts: int, min_size: float) -> Rows:
    """The first and last position of each valley, the inner ones first.

    `predecessors` has, for each position, that of the row which reached it, or -1.
    """
    # `magnified` scales up a plot whose heights are all so tiny that products would lose digits.
    heights = np.append(magnified(plot), np.inf)  # A wall closes the last valley.
    ratio = 1 - xi
    reach = heights.tolist()
    predecessor = predecessors.tolist()
    found = []
    downs: list[_Wall] = []  # The walls that may still start a valley.
    after_last_wall = 0
    for wall in _walls(heights, ratio, min_pts):
        # A wall down can start no more valleys once the plot has risen nearly to its top.
        highest = max(reach[after_last_wall : wall.start + 1])
        downs = [
            down for down in downs if highest <= ratio * reach[down.start] and highest < np.inf
        ]
        for down in downs:
            down.max_in_between = max(down.max_in_between, highest)
        after_last_wall = wall.end + 1
        if not wall.leads_up:
            downs.append(wall)
            continue
        # It closes a valley with each wall down, unless the plot between rises nearly to its top.
        for down in reversed(downs):
            if down.max_in_between <= ratio * reach[wall.end + 1]:
                first, last = _trimmed(reach, ratio, down, wall)
                last = _last_reached_from_inside(reach, predecessor, first, last)
                if last - first + 1 >= min_size and last >= wall.start:
                    found.append((first, last))
    return np.array(found, np.intp).reshape(-1, 2)


def innermost(ranges: Rows, n: int) -> Rows:
    """By position: the last position of its valley, if that holds no other valley, or else -1."""
    groups = np.full(n, NOISE)
    covered = -1
    for first, last in ranges.tolist():
        # Inner valleys come first, so one that starts within what is covered holds another.
        if first > covered:
            groups[first : last + 1] = last
            covered = last
    return groups


def _walls(heights: Floats, ratio: float, min_pts: int) -> Iterator[_Wall]:
    """The walls, from the left. None has a step back, or over `min_pts` gentle steps in a row."""
    here, after = heights[:-1], heights[1:]
    is_steep_up = (here < after) & (here <= ratio * after)
    is_steep_down = (after < here) & (after <= ratio * here)
    steep = np.flatnonzero(is_steep_up | is_steep_down)
    if not len(steep):
        return iter(())
    is_up = is_steep_up[steep]
    # For the gap from each steep step to the next, count the steps that rise and that fall.
    rises = np.diff(np.cumsum(after > here)[steep])
    falls = np.diff(np.cumsum(after < here)[steep])
    turns = is_up[1:] != is_up[:-1]
    steps_back = np.where(is_up[1:], falls, rises) > 0
    is_too_long = np.diff(steep) > min_pts + 1
    ends_wall = turns | steps_back | is_too_long
    is_first = np.append(True, ends_wall)
    is_last = np.append(ends_wall, True)
    return map(_Wall, steep[is_first].tolist(), steep[is_last].tolist(), is_up[is_first].tolist())


def _trimmed(reach: list[float], ratio: float, down: _Wall, up: _Wall) -> tuple[int, int]:
    """The ends of a valley, once the higher of its two walls is cut to the level of the lower.

    Walls of nearly equal height stay whole. Under an infinite right wall, the last rows are also
    dropped while they lie steeply above the left wall. These are the far outliers.
    """
    first = down.start
    last = up.end
    left_top = reach[first]
    right_top = reach[last + 1]
    if ratio * left_top >= right_top:
        while first < down.end and reach[first + 1] > right_top:
            first += 1
    elif ratio * right_top >= left_top:
        while last > up.start:
            is_far_outlier = right_top == np.inf and ratio * reach[last] > left_top
            if reach[last - 1] <= left_top and not is_far_outlier:
                break
            last -= 1
    return first, last


def _last_reached_from_inside(
    reach: list[float], predecessor: list[int], first: int, last: int
) -> int:
    """A valley's end, less any last rows reached from outside (Schubert and Gertz 2018)."""
    while last > first and reach[last] >= reach[first] and not first <= predecessor[last] < last:
        last -= 1
    return last
