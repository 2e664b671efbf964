"""Which index serves a space: the one that was named, or the cheapest that can.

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
    cost: float
    """Its estimate in seconds."""
    reason: str
    """Why it was chosen, for the run's statistics."""
    wait: float = 0.0
    """The part of `cost` that is spent waiting for the compiler. All passes share the wait."""
    waiting: tuple[Index, ...] = ()
    """The other indexes that could serve, but whose code is not loaded yet."""
    rivals: tuple["Choice", ...] = ()
    """The indexes that a trial may prefer, the cheapest first."""
    asking: float | None = None
    """The share of rows that will ask for balls, unless all pairs are wanted."""
    search: Search | None = None
    """None until the index is built. `built` returns a copy that has it."""

    @property
    def query_cost(self) -> float:
        """The part of `cost` that is spent on the queries."""
        work = self.cost - self.wait
        if not self.plan.building:
            return work
        # `plan.building` is a share of the index's own estimate, which `asking` has since scaled.
        share_of_building = self.plan.building / _relative_work(self.plan, self.asking)
        return work * (1 - share_of_building)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        """Build this choice or a quicker rival, and return only its search."""
        search = self.built(space, need, run).search
        assert search is not None
        return search

    def built(self, space: Space, need: Need, run: Run) -> "Choice":
        """This choice or a quicker rival, with its search. The run's statistics will name it."""
        choice = self
        if self.search is None:
            # Test on a sample what a user claims of the metric, since the index will trust it.
            space.spot_check(need.eps)
            if self.plan.needs_triangle and not space.triangle:
                spot_check_triangles(space)  # To name such an index claims the inequality too.
            choice = self._with_search(space, need, run)
            self.charge_waiting(space, need, self.cost - self.wait, run)
            least = LEAST_TRIED() * (_FEW_ROWS_FACTOR if space.n < MANY_ROWS else 1)
            if self.rivals and self.cost > least:
                choice = choice._tried(space, need, run)
        choice.report(run)
        return choice

    def report(self, run: Run) -> None:
        """Name this index in the run's statistics."""
        run.choices.append((self.name, self.reason))
        if self.plan.approximate:
            run.notes["approximate"] = True

    def _with_search(self, space: Space, need: Need, run: Run) -> "Choice":
        search = self.plan.build(space, need, run)
        if self.plan.compiled:
            policy.current().warm_up.finish(self.plan.warm_up_key(need))
        return self._replace(search=search)

    def _tried(self, space: Space, need: Need, run: Run) -> "Choice":
        """Time the built search, and then each rival that might save more than it takes to try.

        A rival's building is wasted unless it wins. So it may take only a small share of the time
        at stake, and less the more the rival's estimate exceeds the time to beat.
        """
        assert self.search is not None
        trial = Trial(space.n, need, self.asking, self.query_cost, run.workers)
        best, least = self, trial.seconds(self.search)
        if least == math.inf:
            return self
        times = [f"{self.name} {least:.2g} s"]
        warm_up = policy.current().warm_up
        for rival in self.rivals:
            building = rival.cost - rival.query_cost + rates.SETUP + space.n * _PREPARE_A_ROW
            chance = least / rival.cost if rival.cost > least else 1  # The rival's chance to win.
            at_stake = least / run.workers  # The trial ran on one core, but the run has all.
            if chance < 1 / _MAX_ERROR or building > TRIAL_BUILDING() * at_stake * chance:
                continue
            key = rival.plan.warm_up_key(need)
            if rival.plan.compiled and warm_up.wait(key) > at_stake:
                warm_up.charge(key, at_stake)
                continue
            rival = rival._with_search(space, need, run)
            assert rival.search is not None
            seconds = trial.seconds(rival.search, to_beat=least)
            times.append(f"{rival.name} {seconds:.2g} s")
            if seconds < _CLEAR_WIN * least:
                best, least = rival, seconds
        if len(times) == 1:
            return self
        return best._replace(reason=f"the quickest on trial: {', '.join(times)}; {self.reason}")

    def charge_waiting(self, space: Space, need: Need, seconds: float, run: Run) -> None:
        """Count these seconds towards compiling the indexes that were passed over for a wait."""
        keys = [index.warm_up_key(need) for index in self.waiting]
        if keys:
            # An earlier charge would start the compiler for the later steps of this very run.
            run.at_end(lambda: policy.charge(keys, space.n, seconds * _passes(need)))

    def is_outdated(self, space: Space, need: Need) -> bool:
        """Whether an index that was passed over for its wait could now start without one."""
        return any(not index.startup(space, need) for index in self.waiting)


def choose_index(
    option: str | Index,
    space: Space,
    need: Need,
    asking: float | None = None,
    extending: bool = False,
) -> Choice:
    """The index that `index=option` means for this space.

    `asking` is the share of rows that will ask for balls, unless all pairs are wanted. With
    `extending`, "auto" takes only an index that can be asked about new objects.
    """
    if option == "auto":
        entries = [entry for entry in _distinct_indexes() if not entry.value.approximate]
        if extending:
            entries = [entry for entry in entries if entry.value.extends]
        if space.lower_bound is None:
            return _cheapest(entries, space, need, asking)
        # The space's own scan would only repeat the scan of its bound.
        of_space = [
            entry._replace(name=f"{entry.name} without the bound")
            for entry in entries
            if not entry.value.exhaustive
        ]
        of_bound = [entry._replace(value=Refining(entry.value)) for entry in entries]
        return _cheapest(of_bound + of_space, space, need, asking)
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
    seconds = _seconds(index, space, need, asking)
    return Choice(name, index, seconds, "it was asked for", asking=asking)


def _distinct_indexes() -> list[Entry]:
    """The registered indexes. One with several names is listed once, under the first."""
    first_entries: dict[int, Entry] = {}
    for entry in registry.entries("index"):
        first_entries.setdefault(id(entry.value), entry)
    return list(first_entries.values())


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
                able.append((entry, index.startup(space, need) / _passes(need)))
        except Exception as error:
            skipped.append(_report_skipped(entry, error))

    # The indexes with the least wait go first. If another's wait alone is longer than the best of
    # their estimates, its own estimate would be a waste.
    ranked: list[Choice] = []
    hopeless: list[Choice] = []
    least = math.inf
    for entry, wait in sorted(able, key=lambda candidate: candidate[1]):
        try:
            is_hopeless = wait > 0 and wait >= least
            work = 0.0 if is_hopeless else _seconds(entry.value, space, need, asking)
        except Exception as error:
            skipped.append(_report_skipped(entry, error))
            continue
        choice = Choice(entry.name, entry.value, wait + work, "", wait, asking=asking)
        (hopeless if is_hopeless else ranked).append(choice)
        least = min(least, choice.cost)

    ranked.sort(key=lambda choice: choice.cost)
    best, *others = ranked
    listed = ", ".join(f"{choice.name} {choice.cost:.2g} s" for choice in ranked + hopeless)
    is_alone = not (others or hopeless)
    reason = "no other index can serve" if is_alone else f"the cheapest by estimate: {listed}"
    # A trial repeats some work, which must not be calls of the user's function.
    may_try = best.plan.suits_trial and not space.opaque
    return best._replace(
        reason="; ".join([reason, *skipped]),
        waiting=tuple(other.plan for other in others + hopeless if other.wait),
        # A trial weighs a rival's wait against the measured time, which may be far longer.
        rivals=tuple(
            other._replace(cost=other.cost - other.wait, wait=0.0)
            for other in others
            if may_try and other.plan.suits_trial
        ),
    )


def _passes(need: Need) -> int:
    """How many times as long as an index's estimate the whole job takes."""
    return _HIERARCHY_PASSES if need.k else 1


def _seconds(index: Index, space: Space, need: Need, asking: float | None) -> float:
    return index.cost(space, need) * _relative_work(index, asking)


def _relative_work(index: Index, asking: float | None) -> float:
    """The time for this share of the rows to ask, as a multiple of the index's own estimate."""
    # Balls hold each pair twice, so all rows asking take twice as long as listing all pairs.
    queries = 1 if asking is None else 2 * asking
    return index.building + (1 - index.building) * queries


def _report_skipped(entry: Entry, error: Exception) -> str:
    """Warn of a broken index, and return the same words for the run's statistics."""
    cause = f"index {entry.name!r} of {entry.plugin} was skipped, since it raised {error!r}"
    remedy = f"Pass index={entry.name!r} to see the traceback, or uninstall the plugin."
    warnings.warn(f"The {cause}. {remedy}", RuntimeWarning, stacklevel=2)
    return f"the {cause}"
