"""Which index serves a space: the one that was named, or the cheapest that can."""

from typing import NamedTuple

from gdbscan.checks import brief
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.registry import registry
from gdbscan.runtime import policy
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import spot_check_triangles

_NO_METRIC = "it prunes by the triangle inequality, which this metric does not keep"
_PASSES = 10  # A hierarchy in NumPy takes as long as this many passes over all pairs.


class Choice(NamedTuple):
    name: str
    plan: Index
    cost: float
    reason: str
    waiting: tuple[Index, ...] = ()
    """The compiled indexes that could serve, but whose kernels are not loaded yet."""

    def build(self, space: Space, need: Need, run: Run) -> Search:
        """Test what is claimed of the space, and build the search."""
        space.spot_check(need.eps)
        if self.plan.needs_triangle and not space.triangle:
            spot_check_triangles(space)
        search = self.plan.build(space, need, run)
        warm_up = policy.current().warm_up
        warm_up.finish(self.plan.warm_up_key(need))
        for index in self.waiting:
            warm_up.charge(index.warm_up_key(need), self.cost * (_PASSES if need.k else 1))
        run.choices.append((self.name, self.reason))
        return search


def choose_index(
    option: str | Index, space: Space, need: Need, asking: float | None = None
) -> Choice:
    """`asking` is the share of rows that will ask for balls, unless all pairs are wanted."""

    def seconds(index: Index) -> float:
        queries = 1 if asking is None else 2 * asking
        return index.cost(space, need) * (index.building + (1 - index.building) * queries)

    if option == "auto":
        entries = [
            (entry.value.startup(space, need), entry.name, entry.value)
            for entry in registry.entries("index")
            if space.triangle or not entry.value.needs_triangle
            if entry.value.refusal(space, need) is None
        ]
        ready = {name: seconds(index) for wait, name, index in entries if not wait}
        best = min(ready.values())
        able = []
        for wait, name, index in entries:
            if not wait:
                able.append((ready[name], name, index))
            else:  # If the wait alone is too long, even the estimate would be a waste.
                able.append((wait if wait >= best else wait + seconds(index), name, index))
        waiting = tuple(index for wait, _, index in entries if wait)
        able.sort(key=lambda candidate: candidate[0])
        cost, name, index = able[0]
        estimates = ", ".join(f"{other} {time:.2g} s" for time, other, _ in able)
        reason = (
            f"the cheapest by estimate: {estimates}" if able[1:] else "no other index can serve"
        )
        return Choice(name, index, cost, reason, waiting)

    name = option if isinstance(option, str) else type(option).__name__
    index = registry.lookup("index", option) if isinstance(option, str) else option
    if not isinstance(index, Index):
        raise TypeError(f"index must be 'auto', a name or an Index, not {brief(index)}.")
    unfit = index.needs_triangle and not (space.triangle or space.opaque)
    if refusal := _NO_METRIC if unfit else index.refusal(space, need):
        raise ValueError(f"index={name!r} cannot serve here: {refusal}. Use index='auto'.")
    return Choice(name, index, seconds(index), "it was asked for")
