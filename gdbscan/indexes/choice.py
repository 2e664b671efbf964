"""Which index serves a space: the one that was named, or the cheapest that can.

Under "auto" every registered index is asked for its `refusal` and its `cost`. On a small input an
index that needs the compiler also counts the wait for it. Each run that does without such an index
shortens that wait, as `policy.WarmUp` describes, so a process with many small runs turns to it.

If the space has a `lower_bound`, each index may also serve that, and a named one does if it can.
"""

import math
import warnings
from typing import NamedTuple

from gdbscan import errors
from gdbscan.checks import brief
from gdbscan.indexes.refining import Refining
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.registry import Entry, registry
from gdbscan.runtime import policy
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import spot_check_triangles

_NO_METRIC = "it prunes by the triangle inequality, which this metric does not keep"
_HIERARCHY_PASSES = 10  # A hierarchy in NumPy takes as long as this many passes over all pairs.


class Choice(NamedTuple):
    """An index that is chosen, but not yet built."""

    name: str
    plan: Index
    cost: float
    """Its estimate in seconds."""
    reason: str
    """Why it was chosen, for the run's statistics."""
    waiting: tuple[Index, ...] = ()
    """The compiled indexes that could serve, but whose kernels are not loaded yet."""

    def build(self, space: Space, need: Need, run: Run) -> Search:
        """Test what is claimed of the space, and build the search."""
        space.spot_check(need.eps)
        if self.plan.needs_triangle and not space.triangle:
            spot_check_triangles(space)
        search = self.plan.build(space, need, run)
        self._record_warm_up(need)
        run.choices.append((self.name, self.reason))
        return search

    def _record_warm_up(self, need: Need) -> None:
        """This index is loaded now, and its time counts as lost to those that were not."""
        warm_up = policy.current().warm_up
        warm_up.finish(self.plan.warm_up_key(need))
        lost = self.cost * (_HIERARCHY_PASSES if need.k else 1)
        for index in self.waiting:
            warm_up.charge(index.warm_up_key(need), lost)


def choose_index(
    option: str | Index, space: Space, need: Need, asking: float | None = None
) -> Choice:
    """The index that `index=option` means for this space.

    `asking` is the share of rows that will ask for balls, unless all pairs are wanted.
    """
    if option == "auto":
        entries = registry.entries("index")
        if space.lower_bound is None:
            return _cheapest(entries, space, need, asking)
        # The space's own scan would only repeat the scan of its bound.
        own = [
            entry._replace(name=f"{entry.name} without the bound")
            for entry in entries
            if not entry.value.exhaustive
        ]
        of_bound = [entry._replace(value=Refining(entry.value)) for entry in entries]
        return _cheapest(of_bound + own, space, need, asking)
    name = option if isinstance(option, str) else type(option).__name__
    index = registry.lookup("index", option) if isinstance(option, str) else option
    if not isinstance(index, Index):
        raise TypeError(f"index must be 'auto', a name or an Index, not {brief(index)}.")
    if Refining(index).refusal(space, need) is None:
        index = Refining(index)
    # To name a metric tree declares the triangle inequality of the user's own function.
    if index.needs_triangle and not (space.triangle or space.opaque):
        refusal: str | None = _NO_METRIC
    else:
        refusal = index.refusal(space, need)
    if refusal:
        cause = errors.argument("index", name) + f" cannot serve here: {refusal}."
        raise ValueError(cause + " Use " + errors.argument("index", "auto") + ".")
    return Choice(name, index, _seconds(index, space, need, asking), "it was asked for")


def _cheapest(entries: list[Entry], space: Space, need: Need, asking: float | None) -> Choice:
    """The able index with the least estimate. One whose own code raises is named and skipped."""
    # This may time the user's function, whose exception must not be blamed on an index.
    space.cost  # noqa: B018
    skipped: list[str] = []
    able: list[tuple[Entry, float]] = []
    for entry in entries:
        index = entry.value
        try:
            if (space.triangle or not index.needs_triangle) and index.refusal(space, need) is None:
                able.append((entry, index.startup(space, need)))
        except Exception as error:
            skipped.append(_report_skipped(entry, error))

    # The indexes that need no wait go first. If another's wait alone is longer than the best of
    # their estimates, its own estimate would be a waste.
    estimates: dict[str, float] = {}
    best_ready = math.inf
    for entry, wait in sorted(able, key=lambda candidate: candidate[1] > 0):
        try:
            is_hopeless = wait > 0 and wait >= best_ready
            work = 0.0 if is_hopeless else _seconds(entry.value, space, need, asking)
        except Exception as error:
            skipped.append(_report_skipped(entry, error))
            continue
        estimates[entry.name] = wait + work
        if not wait:
            best_ready = min(best_ready, work)

    ranked = [entry for entry, _ in able if entry.name in estimates]
    ranked.sort(key=lambda entry: estimates[entry.name])
    listed = ", ".join(f"{entry.name} {estimates[entry.name]:.2g} s" for entry in ranked)
    reason = f"the cheapest by estimate: {listed}" if ranked[1:] else "no other index can serve"
    waiting = tuple(entry.value for entry, wait in able if wait)
    best = ranked[0]
    return Choice(
        best.name, best.value, estimates[best.name], "; ".join([reason, *skipped]), waiting
    )


def _seconds(index: Index, space: Space, need: Need, asking: float | None) -> float:
    # Balls hold each pair twice, so all rows asking take twice as long as listing all pairs.
    queries = 1 if asking is None else 2 * asking
    return index.cost(space, need) * (index.building + (1 - index.building) * queries)


def _report_skipped(entry: Entry, error: Exception) -> str:
    """Warn of a broken index, and return the same words for the run's statistics."""
    cause = f"index {entry.name!r} of {entry.plugin} was skipped, since it raised {error!r}"
    remedy = f"Pass index={entry.name!r} to see the traceback, or uninstall the plugin."
    warnings.warn(f"The {cause}. {remedy}", RuntimeWarning, stacklevel=2)
    return f"the {cause}"
