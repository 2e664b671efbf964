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
from gdbscan.distributed.job import Job, as_data
from gdbscan.distributed.mail import Outcome, Table, by_origin, distinct, opened, stack, take
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import border_rule
from gdbscan.engine.disjoint_sets import DisjointSets
from gdbscan.engine.gdbscan import NOISE, best_answers, number_clusters
from gdbscan.engine.one_pass import OnePass
from gdbscan.engine.pairs import Pairs, budget, coalesced
from gdbscan.engine.protocols import Answers
from gdbscan.engine.run import Run
from gdbscan.predicates.ball import Balls


def repeats(job: Job, run: Run, starts: Rows, inbox: list[Outcome]) -> Outcome:
    """For `duplicates="once"`: name the members that a twin outranks. Any two meet in some part."""
    if not (tables := opened(inbox)):
        return Outcome({}, {})
    members = stack(tables)
    data = as_data(members["value"])
    counted = one_of_each([job.balls(data, run)], data, members["weight"])
    return Outcome({}, by_origin({"row": members["row"][~counted]}, starts))


def search(
    job: Job, run: Run, part: Part, number: int, threshold: int, starts: Rows, inbox: list[Outcome]
) -> Outcome:
    """Run the engine on the members, and report on those that other parts have too."""
    if not (tables := opened(inbox)):
        return Outcome({}, {}, members=0)
    members = stack(tables)
    rows, tags, balls = members["row"], members.pop("tag"), job.balls(members["value"], run)
    core = Additive(members["weight"].astype(np.intp), threshold)
    rule = border_rule(job.border, balls, Data([]))
    answers = best_answers(balls, core, rule, run)
    is_core = answers.cores()
    clusters: Array = number_clusters(answers.links(is_core), is_core).astype(np.int32)
    firsts, at_home = _firsts(clusters), part.cover.at_home(tags)
    whole = at_home & (part.groups == 1) | ~members["shared"]
    unsure = ~is_core & ~whole

    totals, blocks, room = np.zeros(len(rows), np.intp), [], budget(len(rows))
    waiting = members["shared"].copy()  # for news of a core from another part
    needed = np.zeros(len(rows), bool)
    for pairs in _unsure_pairs(balls, unsure, run, answers):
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

    borders = _narrow(job, balls, touching(), clusters, firsts)
    needed[borders.p] = True

    # The rest are noise, for all that this part can tell. In sparse data they are most.
    needed |= clusters != NOISE
    members |= {"cluster": clusters, "is_core": is_core, "unsure": unsure}
    place = np.cumsum(needed, dtype=np.int32) - 1
    kept = {
        "members": take(members, np.flatnonzero(needed)),
        "clusters": {"first": place[firsts].astype(np.intp)},
        "touching": _stored(borders, place),
    }
    if room >= 0:  # or else they are searched for again
        kept["pairs"] = _stored(Pairs.concatenate(blocks), place)

    shared = np.flatnonzero(needed & members["shared"])
    named = np.where(is_core[shared], np.append(firsts, 0)[clusters[shared]], shared)
    weight = members["weight"][shared]
    total = np.where(is_core[shared], threshold, totals[shared]).astype(weight.dtype)
    reports = {"row": rows[shared], "weight": weight, "total": total, "name": rows[named]}
    mail = by_origin(reports, starts)
    for (report,) in mail.values():
        report["part"] = np.array([number])
    return Outcome(kept, mail, members=len(rows))


def link(job: Job, run: Run, searched: Outcome, inbox: list[Outcome]) -> Outcome:
    """With all cores known: link them, and find what each other member could join."""
    if not searched.kept or not len(searched.kept["members"]["row"]):
        return Outcome({}, {})
    members, firsts = searched.kept["members"], searched.kept["clusters"]["first"]
    rows, is_core = members["row"], members["is_core"].copy()
    groups: Rows = members["cluster"].astype(np.intp)
    names = np.concatenate([rows[:0], *(table["name"] for table in opened(inbox))])
    shared_cores, names = np.flatnonzero(members["shared"])[names != NOISE], names[names != NOISE]
    late = shared_cores[~is_core[shared_cores]]
    groups[late], is_core[late] = len(firsts) + np.arange(len(late)), True
    firsts = np.append(firsts, late)
    sets, every = DisjointSets(len(firsts)), np.ones(len(firsts), bool)
    balls = job.balls(members["value"], run)

    def touching() -> Iterator[Pairs]:
        yield _restored(searched.kept["touching"])
        for pairs in _kept_pairs(searched, balls, run):
            p, q, _ = pairs.where(is_core[pairs.p] & is_core[pairs.q])
            sets.link(groups[p], groups[q], every)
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
    if not heard:
        return Outcome({}, {}, clusters=0)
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


def _unsure_pairs(
    balls: Balls, unsure: Mask, run: Run, answers: Answers | None = None
) -> Iterator[Pairs]:
    """Each unsure member `p` with each of its other neighbours `q`."""
    if isinstance(answers, OnePass) and (known := answers.unlinked()) is not None:
        for pairs in known:
            yield from (way.where(unsure[way.p]) for way in (pairs, pairs.flipped()))
    elif unsure.any():
        balls.prepare()
        for pairs in coalesced(run.stream(balls.neighbors, np.flatnonzero(unsure), False)):
            yield pairs.where(pairs.p != pairs.q)


def _stored(pairs: Pairs, place: Array) -> Table:
    known = {} if pairs.distance is None else {"distance": pairs.distance}
    return {"p": place[pairs.p], "q": place[pairs.q]} | known


def _restored(table: Table) -> Pairs:
    return Pairs(table["p"].astype(np.intp), table["q"].astype(np.intp), table.get("distance"))


def _kept_pairs(searched: Outcome, balls: Balls, run: Run) -> Iterable[Pairs]:
    if "pairs" in searched.kept:
        return [_restored(searched.kept["pairs"])]
    return _unsure_pairs(balls, searched.kept["members"]["unsure"], run)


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
    return Pairs.concatenate(narrowed)
