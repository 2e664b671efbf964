"""Which index serves a space: the one that was named, or the cheapest that can.

A `Need` is what will be asked: a radius `eps`, and a `k` that is 0 unless the k nearest are sought.
`asking` is the share of the rows that will each make one query. None means a whole clustering: all
pairs within the radius or, with a `k`, a hierarchy. Costs are seconds for one *pass* over the rows,
and only a hierarchy takes several.

Under "auto" every exact index is asked for its `refusal` and its `cost`. An index that needs
the compiler also counts the wait for it. Each run that does without such an index shortens that
wait, as `runtime/warm_up.py` describes, so a process with many short runs turns to it.

Estimates can be far off. So once the cheapest index is built, it is timed on a few rows, and so are
the rivals that are cheap to build beside that time. The quickest of them serves.

If the space has a `lower_bound`, each index may also serve that, and a named one does if it can.
"""

import math
import warnings
from typing import NamedTuple

from gdbscan import errors
from gdbscan.checks import brief
from gdbscan.indexes.refining import Refining
from gdbscan.indexes.trial import MANY_ROWS, Trial
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.registry import Entry, registry
from gdbscan.runtime import policy, rates
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import spot_check_triangles

LEAST_TRIED = policy.Tunable(3 * rates.SETUP)
"""A search that is expected to take fewer seconds than this gets no trial."""
TRIAL_BUILDING = policy.Tunable(0.2)
"""The share of the time to beat that may go into building a rival that is likely to win."""

_PREPARE_A_ROW = 3 * rates.PAIR  # Any search reads all rows before it answers for one.
_FEW_ROWS_FACTOR = 100  # A trial of few rows is rough, so its job must be this much longer.
_CLEAR_WIN = 0.85  # A rival wins with less than this share of the time. Any more may be noise.
_MAX_ERROR = 8  # An estimate may be this many times too high, on unusual input.
_NO_METRIC = "it prunes by the triangle inequality, which this metric does not keep"
_HIERARCHY_PASSES = 10  # A hierarchy takes about this many times the estimate of its search.


class Choice(NamedTuple):
    """An index that is chosen, and perhaps built."""

    name: str
    plan: Index
    """The index's parameters, from which `search` is built."""
    work: float = 0.0
    """The estimated seconds to build it and to answer the queries."""
    building_share: float = 0.0
    """The share of `work` that goes into building."""
    wait: float = 0.0
    """The seconds of waiting for the compiler, divided among the passes."""
    reason: str = ""
    """Why it was chosen, for the run's statistics."""
    waiting: tuple[Index, ...] = ()
    """The other indexes that could serve, but whose code is not loaded yet."""
    rivals: tuple["Choice", ...] = ()
    """The indexes that a trial may prefer, the cheapest first."""
    asking: float | None = None
    """The queries for which `work` was estimated."""
    search: Search | None = None
    """None until the index is built. `with_search` returns a copy that has it."""

    @property
    def cost(self) -> float:
        """The seconds by which indexes are compared."""
        return self.wait + self.work

    @property
    def building_cost(self) -> float:
        """The part of `cost` that comes before the first query."""
        return self.wait + self.work * self.building_share

    @property
    def query_cost(self) -> float:
        """The rest of `cost`."""
        return self.work * (1 - self.building_share)

    @property
    def is_built(self) -> bool:
        return self.search is not None

    def build(self, space: Space, need: Need, run: Run) -> Search:
        """`with_search`, for a caller that wants only the search."""
        search = self.with_search(space, need, run).search
        assert search is not None
        return search

    def with_search(self, space: Space, need: Need, run: Run) -> "Choice":
        """This choice or a quicker rival, built if it is not yet, and named in the statistics."""
        choice = self if self.is_built else _build_and_try_rivals(self, space, need, run)
        run.choices.append((choice.name, choice.reason))
        if choice.plan.approximate:
            run.notes["approximate"] = True
        return choice

    def charge_waiting(self, space: Space, need: Need, seconds: float, run: Run) -> None:
        """Count these seconds towards compiling the indexes that were passed over for a wait."""
        keys = [index.warm_up_key(need) for index in self.waiting]
        lost = seconds * _passes(need, self.asking)
        if keys:
            # An earlier charge would start the compiler for the later steps of this very run.
            run.at_end(lambda: policy.charge(keys, space.n, lost))

    def is_outdated(self, space: Space, need: Need) -> bool:
        """Whether an index that was passed over for its wait could now start without one."""
        return any(not index.startup(space, need) for index in self.waiting)


# Choosing by estimates.


def choose_index(
    option: str | Index,
    space: Space,
    need: Need,
    asking: float | None = None,
    extending: bool = False,
) -> Choice:
    """The index that `index=option` means for this space.

    With `extending`, "auto" takes only an index that can be asked about new objects.
    """
    if option == "auto":
        return _cheapest(_candidates(space, extending), space, need, asking)
    name = option if isinstance(option, str) else type(option).__name__
    index = registry.lookup("index", option) if isinstance(option, str) else option
    if not isinstance(index, Index):
        raise TypeError(f"index must be 'auto', a name or an Index, not {brief(index)}.")
    if Refining(index).refusal(space, need) is None:
        index = Refining(index)
    # To name a metric tree declares the triangle inequality of an `opaque` metric, which is a
    # function or matrix of the user's own.
    if refusal := _refusal(index, space, need, triangle=space.triangle or space.opaque):
        cause = errors.argument("index", name) + f" cannot serve here: {refusal}."
        raise ValueError(cause + " Use " + errors.argument("index", "auto") + ".")
    return _priced(Choice(name, index, reason="it was asked for", asking=asking), space, need)


def _refusal(index: Index, space: Space, need: Need, triangle: bool) -> str | None:
    """Why the index cannot serve, or None. `triangle` is whether the inequality may be trusted."""
    return _NO_METRIC if index.needs_triangle and not triangle else index.refusal(space, need)


def _candidates(space: Space, extending: bool) -> list[Entry]:
    """The indexes that "auto" considers. One with several names is listed under the first."""
    distinct: dict[int, Entry] = {}
    for entry in registry.entries("index"):
        if not entry.value.approximate and (entry.value.extends or not extending):
            distinct.setdefault(id(entry.value), entry)
    if space.lower_bound is None:
        return list(distinct.values())
    of_bound = [entry._replace(value=Refining(entry.value)) for entry in distinct.values()]
    of_space = [
        entry._replace(name=f"{entry.name} without the bound")
        for entry in distinct.values()
        if not entry.value.exhaustive  # Its scan would only repeat the scan of the bound.
    ]
    return of_bound + of_space


def _cheapest(entries: list[Entry], space: Space, need: Need, asking: float | None) -> Choice:
    """The able index with the least estimate. One whose own code raises is named and skipped."""
    # This may time the user's function, whose exception must not be blamed on an index.
    space.cost  # noqa: B018
    skipped: list[str] = []
    able: list[tuple[Entry, float]] = []
    for entry in entries:
        index = entry.value
        try:
            if _refusal(index, space, need, space.triangle) is None:
                able.append((entry, index.startup(space, need) / _passes(need, asking)))
        except Exception as error:
            skipped.append(_report_skipped(entry, error))

    # The indexes with the least wait go first. One whose wait alone is longer than the best
    # estimate so far is hopeless, and its own estimate would be a waste.
    priced: list[Choice] = []
    hopeless: list[Choice] = []
    for entry, wait in sorted(able, key=lambda candidate: candidate[1]):
        unpriced = Choice(entry.name, entry.value, wait=wait, asking=asking)
        if wait > 0 and wait >= min((choice.cost for choice in priced), default=math.inf):
            hopeless.append(unpriced)
            continue
        try:
            priced.append(_priced(unpriced, space, need))
        except Exception as error:
            skipped.append(_report_skipped(entry, error))

    best, *others = sorted(priced, key=lambda choice: choice.cost)
    # A trial repeats some work, which must not be calls of the user's function.
    may_try = best.plan.suits_trial and not space.opaque
    return best._replace(
        reason="; ".join([_reason([best, *others, *hopeless]), *skipped]),
        waiting=tuple(other.plan for other in others + hopeless if other.wait),
        # A trial weighs a rival's wait against the measured time, which may be far longer.
        rivals=tuple(
            other._replace(wait=0.0) for other in others if may_try and other.plan.suits_trial
        ),
    )


def _reason(ranked: list[Choice]) -> str:
    if len(ranked) == 1:
        return "no other index can serve"
    listed = ", ".join(f"{choice.name} {choice.cost:.2g} s" for choice in ranked)
    return f"the cheapest by estimate: {listed}"


def _passes(need: Need, asking: float | None) -> int:
    """How many times as long as an index's estimate the whole job takes."""
    is_hierarchy = need.k and asking is None  # A batch of queries for the nearest is one pass.
    return _HIERARCHY_PASSES if is_hierarchy else 1


def _priced(choice: Choice, space: Space, need: Need) -> Choice:
    """The choice with its `work` estimated."""
    # An index's own estimate is for listing all pairs, and `building` is a share of that. Balls
    # hold each pair twice, so all rows asking take twice as long.
    building = choice.plan.building
    queries = (1 - building) * (1 if choice.asking is None else 2 * choice.asking)
    return choice._replace(
        work=choice.plan.cost(space, need) * (building + queries),
        building_share=building / (building + queries) if building else 0.0,
    )


def _report_skipped(entry: Entry, error: Exception) -> str:
    """Warn of a broken index, and return the same words for the run's statistics."""
    cause = f"index {entry.name!r} of {entry.plugin} was skipped, since it raised {error!r}"
    remedy = f"Pass index={entry.name!r} to see the traceback, or uninstall the plugin."
    warnings.warn(f"The {cause}. {remedy}", RuntimeWarning, stacklevel=2)
    return f"the {cause}"


# Building, and the trial.


def _build_and_try_rivals(choice: Choice, space: Space, need: Need, run: Run) -> Choice:
    """Build the choice. If the job is long enough for a trial, a quicker rival may replace it."""
    # Test on a sample what a user claims of the metric, since the index will trust it.
    space.spot_check(need.eps)
    if choice.plan.needs_triangle and not space.triangle:
        spot_check_triangles(space)  # To name such an index claims the inequality too.
    choice = choice._replace(search=_new_search(choice.plan, space, need, run))
    choice.charge_waiting(space, need, choice.work, run)
    shortest_tried = LEAST_TRIED() * (_FEW_ROWS_FACTOR if space.n < MANY_ROWS else 1)
    if choice.rivals and choice.cost > shortest_tried:
        return _quickest_on_trial(choice, space, need, run)
    return choice


def _new_search(plan: Index, space: Space, need: Need, run: Run) -> Search:
    search = plan.build(space, need, run)
    if plan.compiled:
        policy.current().warm_up.finish(plan.warm_up_key(need))
    return search


def _quickest_on_trial(first: Choice, space: Space, need: Need, run: Run) -> Choice:
    """Time the built search, and then each rival that might save more than it takes to try."""
    assert first.search is not None
    trial = Trial(space.n, need, first.asking, first.query_cost, run.workers)
    best = first
    to_beat = trial.seconds(first.search)
    if to_beat == math.inf:  # A few rows cannot tell, so the estimates stand.
        return first
    times = [f"{first.name} {to_beat:.2g} s"]
    warm_up = policy.current().warm_up
    for rival in first.rivals:
        at_stake = to_beat / run.workers  # The trial ran on one core, but the run has all.
        if not _is_worth_building(rival, space.n, to_beat, at_stake):
            continue
        key = rival.plan.warm_up_key(need)
        if rival.plan.compiled and warm_up.wait(key) > at_stake:
            warm_up.charge(key, at_stake)
            continue
        search = _new_search(rival.plan, space, need, run)
        seconds = trial.seconds(search, to_beat)
        times.append(f"{rival.name} {seconds:.2g} s")
        if seconds < _CLEAR_WIN * to_beat:
            best = rival._replace(search=search)
            to_beat = seconds
        del search  # A loser is freed before the next is built.
    if len(times) == 1:
        return first
    return best._replace(reason=f"the quickest on trial: {', '.join(times)}; {first.reason}")


def _is_worth_building(rival: Choice, n: int, to_beat: float, at_stake: float) -> bool:
    """A rival's building is wasted unless it wins, so it gets only a share of the time at stake."""
    building = rival.building_cost + rates.SETUP + n * _PREPARE_A_ROW
    chance_to_win = to_beat / rival.cost if rival.cost > to_beat else 1
    is_plausible = chance_to_win >= 1 / _MAX_ERROR
    return is_plausible and building <= TRIAL_BUILDING() * at_stake * chance_to_win
