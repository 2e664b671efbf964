"""Clusters as valleys of the reachability plot, between a steep way down and a steep way up.

The rules are scikit-learn's, except that a far outlier at the end of the order stays out.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.spaces.magnified import magnified


@dataclass
class _Down:
    start: int
    end: int
    gap: float = 0
    """The highest reachability since its end."""


def xi_ranges(plot: Floats, sources: Rows, xi: float, min_pts: int, least: float) -> Rows:
    """The first and last position of each cluster, the inner ones first.

    `sources` is, for each position, that of its predecessor or -1.
    """
    values, t = np.append(magnified(plot), np.inf), 1 - xi
    here, after = values[:-1], values[1:]
    steep_up = (here < after) & (here <= t * after)
    steep_down = (after < here) & (after <= t * here)
    r, source, found = values.tolist(), sources.tolist(), []
    downs: list[_Down] = []
    resume = 0
    for start, end in _areas(steep_up, steep_down, here, after, min_pts):
        highest = max(r[resume : start + 1])
        downs = [down for down in downs if highest <= t * r[down.start] and highest < np.inf]
        for down in downs:
            down.gap = max(down.gap, highest)
        resume = end + 1
        if steep_down[start]:
            downs.append(_Down(start, end))
            continue
        for down in reversed(downs):
            s, e = _valley(r, t, down, start, end)
            while e > s and r[e] >= r[s] and not s <= source[e] < e:
                e -= 1  # reached from outside (Schubert and Gertz 2018)
            if down.gap <= t * r[end + 1] and e - s + 1 >= least and e >= start:
                found.append((s, e))
    return np.array(found, np.intp).reshape(-1, 2)


def innermost(ranges: Rows, n: int) -> Rows:
    """By position: the first range that holds it and no earlier one, or -1."""
    groups, last = np.full(n, -1), -1
    for start, end in ranges.tolist():
        if start > last:
            groups[start : end + 1], last = start, end
    return groups


def _areas(
    steep_up: Mask, steep_down: Mask, here: Floats, after: Floats, min_pts: int
) -> Iterator[tuple[int, int]]:
    """Runs of steep positions in one direction, with no step back and no long pause."""
    steep = np.flatnonzero(steep_up | steep_down)
    rises, falls = np.cumsum(after > here)[steep], np.cumsum(after < here)[steep]
    up = steep_up[steep]
    unbroken = np.where(up[1:], np.diff(falls), np.diff(rises)) == 0
    goes_on = (up[1:] == up[:-1]) & unbroken & (np.diff(steep) <= min_pts + 1)
    starts, ends = (
        steep[np.append(True, ~goes_on)[: len(steep)]],
        steep[np.append(~goes_on, True)[: len(steep)]],
    )
    return zip(starts.tolist(), ends.tolist(), strict=True)


def _valley(r: list[float], t: float, down: _Down, up_start: int, up_end: int) -> tuple[int, int]:
    """Trim the higher of the two slopes to the level of the lower."""
    s, e = down.start, up_end
    top, h = r[s], r[e + 1]
    if t * top >= h:
        while s < down.end and r[s + 1] > h:
            s += 1
    elif t * h >= top:
        while e > up_start and (r[e - 1] > top or (h == np.inf and t * r[e] > top)):
            e -= 1
    return s, e
