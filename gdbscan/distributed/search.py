"""The engine's run in one part, and what it leaves open.

A core of a part is a core of the whole, since more neighbours only add weight. Any other member is
*unsure*, unless all its neighbours are here. The pairs of those are kept until their chunks have
added up what each part found. A cluster is named by its first core's row.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.binding import one_of_each
from gdbscan.data import Data
from gdbscan.distributed.covers import Part
from gdbscan.distributed.job import Job, as_data
from gdbscan.distributed.mail import Outcome, Table, addressed, distinct, opened, stack, take
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import Border, border_rule
from gdbscan.engine.gdbscan import NOISE, best_answers, number_clusters
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.ball import Balls
from gdbscan.protocols.predicates import Answers
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run


def repeats(job: Job, run: Run, starts: Rows, inbox: list[Outcome]) -> Outcome:
    """For `duplicates="once"`: name the members that a twin outranks. Any two meet in some part."""
    if not (tables := opened(inbox)):
        return Outcome({}, {})
    members = stack(tables)
    data = as_data(members["value"])
    rows = members["row"][~one_of_each([job.balls(data, run)], data, members["weight"])]
    return Outcome({}, addressed({"row": rows}, rows, starts))


def search(
    job: Job, run: Run, part: Part, number: int, threshold: int, starts: Rows, inbox: list[Outcome]
) -> Outcome:
    """Run the engine on the members, and report on those that other parts have too."""
    if not (tables := opened(inbox)):
        return Outcome({}, {})
    members = stack(tables)
    rows, shared, tags = members["row"], members["shared"], members.pop("tag")
    balls, weights = job.balls(members["value"], run), members.pop("weight")
    core, rule = Additive(weights.astype(np.intp), threshold), _rule(job, balls)
    answers = best_answers(balls, core, rule, run)
    is_core = answers.cores()
    clusters: Array = number_clusters(answers.links(is_core), is_core).astype(np.int32)
    firsts, at_home = _firsts(clusters), part.cover.at_home(tags)
    whole = at_home & (part.groups == 1) | ~shared
    unsure = ~is_core & ~whole

    totals, blocks, room = np.zeros(len(rows), np.intp), [], budget(len(rows))
    waiting = shared.copy()  # for news of a core from another part
    needed = np.zeros(len(rows), bool)  # the rest are noise, for all that this part can tell
    for pairs in unsure_pairs(balls, unsure, run, answers):
        owned = part.owns(rows, tags, pairs.p, pairs.q)
        core.add(totals, np.empty(len(rows), bool), pairs.p[owned], pairs.q[owned])
        waiting[pairs.q] = True
        pairs = pairs.where(owned | at_home[pairs.q])
        needed[pairs.p] = needed[pairs.q] = True
        if (room := room - pairs.size) >= 0:
            blocks.append(pairs)

    def touching() -> Iterator[Pairs]:
        for pairs in coalesced(answers.borders(is_core) if rule and is_core.any() else ()):
            if rule and job.border == "nearest":  # the other rules need more than a part knows
                chosen = rule.choose(pairs.where(~waiting[pairs.p]), clusters)
                clusters[chosen.p] = clusters[chosen.q]
                pairs = pairs.where(waiting[pairs.p])
            yield pairs.where(whole[pairs.p])

    borders = narrowed(job, balls, touching(), clusters, firsts)
    needed[borders.p] = needed[clusters != NOISE] = True
    members |= {"cluster": clusters, "is_core": is_core, "unsure": unsure}
    place = np.cumsum(needed, dtype=np.int32) - 1
    kept = {
        "members": take(members, np.flatnonzero(needed)),
        "clusters": {"first": place[firsts]},
        "touching": _as_table(borders, place),
    }
    if room >= 0:  # or else they are searched for again
        kept["pairs"] = _as_table(Pairs.concatenate(blocks), place)

    at = np.flatnonzero(needed & shared)
    reports = {
        "row": rows[at],
        "part": np.full(len(at), number, np.int32),
        "weight": weights[at],
        "others": np.where(is_core[at], threshold, totals[at]).astype(weights.dtype),
        "name": rows[np.where(is_core[at], np.append(firsts, 0)[clusters[at]], at)],
    }
    return Outcome(kept, addressed(reports, rows[at], starts), members=len(rows))


def unsure_pairs(
    balls: Balls, unsure: Mask, run: Run, answers: Answers | None = None
) -> Iterator[Pairs]:
    """Each unsure member `p` with each of its other neighbours `q`."""
    if answers is not None and (known := answers.unlinked()) is not None:
        for pairs in known:
            yield from (way.where(unsure[way.p]) for way in (pairs, pairs.flipped()))
    elif unsure.any():
        balls.prepare()
        for pairs in coalesced(run.stream(balls.neighbors, np.flatnonzero(unsure), False)):
            yield pairs.where(pairs.p != pairs.q)


def narrowed(job: Job, balls: Balls, blocks: Iterable[Pairs], groups: Rows, firsts: Rows) -> Pairs:
    """Of the cores that each border object touches, those that its rule may yet choose."""
    kept, rule = [], _rule(job, balls)
    for pairs in blocks:
        if job.border == "first":
            kept.append(distinct(Pairs(pairs.p, firsts[groups[pairs.q]])))
        elif callable(job.border):
            kept.append(pairs)
        elif rule:
            kept.append(rule.choose(pairs, np.arange(balls.n)))  # any two may prove apart
    return Pairs.concatenate(kept)


def as_pairs(table: Table) -> Pairs:
    return Pairs(table["p"].astype(np.intp), table["q"].astype(np.intp), table.get("distance"))


def _as_table(pairs: Pairs, place: Array) -> Table:
    known = {} if pairs.distance is None else {"distance": pairs.distance}
    return {"p": place[pairs.p], "q": place[pairs.q]} | known


def _rule(job: Job, balls: Balls) -> Border | None:
    """A part never calls a user's rule, so that needs no objects."""
    return border_rule(job.border, balls, Data([]))


def _firsts(clusters: Rows) -> Rows:
    """The first member of each cluster. They are numbered in that order."""
    highest = np.maximum.accumulate(clusters)
    return highest.searchsorted(np.arange(highest[-1] + 1, dtype=highest.dtype))
