"""The steps that run in a part, and the one that joins the parts' clusters.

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
from gdbscan.distributed.job import Job
from gdbscan.distributed.mail import Outcome, Table, by_origin, distinct, opened, stack, take
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import border_rule
from gdbscan.engine.disjoint_sets import DisjointSets
from gdbscan.engine.gdbscan import NOISE, best_answers, number_clusters
from gdbscan.engine.pairs import Pairs, budget, coalesced
from gdbscan.engine.run import Run
from gdbscan.predicates.ball import Balls


def repeats(job: Job, run: Run, starts: Rows, inbox: list[Outcome]) -> Outcome:
    """For `duplicates="once"`: name the members that a twin outranks. Any two meet in some part."""
    if not (tables := opened(inbox)):
        return Outcome({}, {})
    members = stack(tables)
    data = Data(members["value"])
    counted = one_of_each([job.balls(data, run)], data, members["weight"])
    return Outcome({}, by_origin({"row": members["row"][~counted]}, starts))


def search(
    job: Job, run: Run, part: Part, number: int, threshold: int, starts: Rows, inbox: list[Outcome]
) -> Outcome:
    """Run the engine on the members, and report on those that other parts have too."""
    if not (tables := opened(inbox)):
        return Outcome({}, {}, members=0)
    members = stack(tables)
    rows, data = members["row"], Data(members["value"])
    balls, core = job.balls(data, run), Additive(members["weight"].astype(np.intp), threshold)
    rule = border_rule(job.border, balls, data)
    answers = best_answers(balls, core, rule, run)
    is_core = answers.cores()
    clusters: Array = number_clusters(answers.links(is_core), is_core).astype(np.int32)
    firsts, at_home = _firsts(clusters), part.cover.at_home(members["tag"])
    whole = at_home & (part.groups == 1) | ~members["shared"]
    members |= {"cluster": clusters, "is_core": is_core, "unsure": ~is_core & ~whole}
    kept = {"members": members, "clusters": {"first": firsts}}

    totals, blocks, room = np.zeros(len(rows), np.intp), [], budget(len(rows))
    waiting = members["shared"].copy()  # for news of a core from another part
    for pairs in _unsure_pairs(balls, members, run):
        owned = part.owns(rows, members["tag"], pairs.p, pairs.q)
        core.add(totals, np.empty(len(rows), bool), pairs.p[owned], pairs.q[owned])
        waiting[pairs.q] = True
        pairs = Pairs(pairs.p, pairs.q).where((pairs.p != pairs.q) & (owned | at_home[pairs.q]))
        if (room := room - pairs.size) >= 0:
            blocks.append(pairs)
    if room >= 0:  # or else they are searched for again
        p, q, _ = Pairs.concatenate(blocks)
        kept["pairs"] = {"p": p.astype(np.int32), "q": q.astype(np.int32)}

    def touching() -> Iterator[Pairs]:
        for pairs in coalesced(answers.borders(is_core) if rule and is_core.any() else ()):
            if rule and job.border == "nearest":  # the other rules need more than a part knows
                chosen = rule.choose(pairs.where(~waiting[pairs.p]), clusters)
                clusters[chosen.p] = clusters[chosen.q]
                pairs = pairs.where(waiting[pairs.p])
            yield pairs.where(whole[pairs.p])

    p, q, _ = _narrow(job, balls, touching(), clusters, firsts)
    kept["touching"] = {"p": p, "q": q}

    shared = np.flatnonzero(members["shared"])
    named = np.where(is_core[shared], np.append(firsts, 0)[clusters[shared]], shared)
    total = np.where(is_core[shared], threshold, totals[shared]).astype(members.pop("weight").dtype)
    mail = by_origin({"row": rows[shared], "total": total, "name": rows[named]}, starts)
    for (report,) in mail.values():
        report["part"] = np.array([number])
    return Outcome(kept, mail, members=len(rows))


def link(job: Job, run: Run, searched: Outcome, inbox: list[Outcome]) -> Outcome:
    """With all cores known: link them, and find what each other member could join."""
    if not searched.kept:
        return Outcome({}, {})
    members, firsts = searched.kept["members"], searched.kept["clusters"]["first"]
    rows, groups, is_core = members["row"], members["cluster"].copy(), members["is_core"].copy()
    names = np.concatenate([rows[:0], *(table["name"] for table in opened(inbox))])
    shared_cores, names = np.flatnonzero(members["shared"])[names != NOISE], names[names != NOISE]
    late = shared_cores[~is_core[shared_cores]]
    groups[late], is_core[late] = len(firsts) + np.arange(len(late)), True
    firsts = np.append(firsts, late)
    sets, every = DisjointSets(len(firsts)), np.ones(len(firsts), bool)
    balls = job.balls(members["value"], run)

    def touching() -> Iterator[Pairs]:
        yield Pairs(**searched.kept["touching"])
        for pairs in _kept_pairs(searched, balls, run):
            p, q, _ = pairs.where(is_core[pairs.p] & is_core[pairs.q])
            sets.link(groups[p].astype(np.intp), groups[q].astype(np.intp), every)
            for way in pairs, pairs.flipped():
                yield way.where(~is_core[way.p] & is_core[way.q])

    offers = _narrow(job, balls, coalesced(touching()), groups, firsts)
    offers = offers.where(np.argsort(offers.p))
    objects: Table = {name: members[name] for name in ("value", "object") if name in members}
    # Each group takes the least name in its set, and a shared core ties that to its other name.
    roots, least = sets.roots(np.arange(len(firsts))), rows[firsts]
    np.minimum.at(least, roots, rows[firsts])
    own, place = np.unique(least[roots], return_inverse=True)
    others, which = np.unique(names, return_inverse=True)
    ties = distinct(Pairs(place[groups[shared_cores]], which))
    a, b = own[ties.p], others[ties.q]
    kept = {
        "members": {"row": rows, "label": groups, "is_core": is_core},
        "offers": take(objects, offers.q)
        | {"row": rows[offers.p], "core": rows[offers.q], "label": groups[offers.q]},
        "groups": {"place": place},
    }
    return Outcome(kept, {0: [{"name": own}, {"a": a[a != b], "b": b[a != b]}]})


def merge(job: Job, run: Run, inbox: list[Outcome]) -> Outcome:
    """Number the clusters. This one task sees the names of all parts' clusters, and no object."""
    heard = {part: opened([held]) for part, held in enumerate(inbox) if held.mail}
    ties = stack([ties for _, ties in heard.values()])
    names = np.unique(np.concatenate([ties["b"], *(own["name"] for own, _ in heard.values())]))
    sets, every = DisjointSets(len(names)), np.ones(len(names), bool)
    sets.link(names.searchsorted(ties["a"]), names.searchsorted(ties["b"]), every)
    labels = number_clusters(sets.roots(np.arange(len(names))), every)
    count = int(labels.max(initial=NOISE)) + 1
    labels = labels.astype(np.min_scalar_type(-count - 1))
    mail = {
        part: [{"label": labels[names.searchsorted(own["name"])]}]
        for part, (own, _) in heard.items()
    }
    return Outcome({}, mail, clusters=count)


def label(job: Job, run: Run, starts: Rows, linked: Outcome, inbox: list[Outcome]) -> Outcome:
    """Send the labels that are known, and the other members' offers, back to their chunks."""
    if not linked.kept:
        return Outcome({}, {})
    labels = opened(inbox)[0]["label"][linked.kept["groups"]["place"]]
    members = linked.kept["members"]
    known, offers = (
        by_origin(table | {"label": labels.take(table["label"])}, starts)
        for table in (
            take(members, np.flatnonzero(members["label"] != NOISE)),
            linked.kept["offers"],
        )
    )
    return Outcome({}, {to: known.get(to, []) + offers.get(to, []) for to in known | offers})


def _firsts(clusters: Rows) -> Rows:
    """The first member of each cluster. They are numbered in that order."""
    highest = np.maximum.accumulate(clusters)
    return highest.searchsorted(np.arange(highest[-1] + 1, dtype=highest.dtype))


def _unsure_pairs(balls: Balls, members: Table, run: Run) -> Iterator[Pairs]:
    unsure: Mask = members["unsure"]
    if unsure.any():
        balls.prepare()
        yield from coalesced(run.stream(balls.neighbors, np.flatnonzero(unsure), False))


def _kept_pairs(searched: Outcome, balls: Balls, run: Run) -> Iterable[Pairs]:
    if pairs := searched.kept.get("pairs"):
        return [Pairs(pairs["p"].astype(np.intp), pairs["q"].astype(np.intp))]
    return _unsure_pairs(balls, searched.kept["members"], run)


def _narrow(job: Job, balls: Balls, blocks: Iterable[Pairs], groups: Rows, firsts: Rows) -> Pairs:
    """Of the cores that each border object touches, those that its rule may yet choose."""
    narrowed = []
    for pairs in blocks:
        if job.border == "first":
            narrowed.append(distinct(Pairs(pairs.p, firsts[groups[pairs.q]])))
        elif job.border == "nearest":
            rule = border_rule("nearest", balls, Data([]))
            assert rule is not None
            narrowed.append(rule.choose(pairs, np.arange(balls.n)))  # any two may prove apart
        elif job.border != "noise":
            narrowed.append(pairs)
    return Pairs(*Pairs.concatenate(narrowed)[:2])
