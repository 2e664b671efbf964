"""Which index serves a space: the one that was named, or the cheapest that can."""

from typing import NamedTuple

from gdbscan.checks import brief
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Index, Need, Search
from gdbscan.registry import registry
from gdbscan.spaces.base import Space
from gdbscan.spaces.claims import spot_check_triangles

_NO_METRIC = "it prunes by the triangle inequality, which this metric does not keep"


class Choice(NamedTuple):
    name: str
    plan: Index
    cost: float
    reason: str

    def build(self, space: Space, need: Need, run: Run) -> Search:
        """Test what is claimed of the space, and build the search."""
        space.spot_check(need.eps)
        if self.plan.needs_triangle and not space.triangle:
            spot_check_triangles(space)
        search = self.plan.build(space, need, run)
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
        able = [
            (seconds(entry.value), entry.name, entry.value)
            for entry in registry.entries("index")
            if space.triangle or not entry.value.needs_triangle
            if entry.value.refusal(space, need) is None
        ]
        able.sort(key=lambda candidate: candidate[0])
        cost, name, index = able[0]
        estimates = ", ".join(f"{other} {time:.2g} s" for time, other, _ in able)
        reason = (
            f"the cheapest by estimate: {estimates}" if able[1:] else "no other index can serve"
        )
        return Choice(name, index, cost, reason)

    name = option if isinstance(option, str) else type(option).__name__
    index = registry.lookup("index", option) if isinstance(option, str) else option
    if not isinstance(index, Index):
        raise TypeError(f"index must be 'auto', a name or an Index, not {brief(index)}.")
    unfit = index.needs_triangle and not (space.triangle or space.opaque)
    if refusal := _NO_METRIC if unfit else index.refusal(space, need):
        raise ValueError(f"index={name!r} cannot serve here: {refusal}. Use index='auto'.")
    return Choice(name, index, seconds(index), "it was asked for")
