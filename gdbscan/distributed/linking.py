"""Once all cores are known: link them in each part, join the parts' clusters, and label."""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.distributed.job import Job
from gdbscan.distributed.mail import Outcome, Table, addressed, distinct, opened, stack, take
from gdbscan.distributed.search import as_pairs, narrowed, unsure_pairs
from gdbscan.engine.gdbscan import NOISE, number_clusters
from gdbscan.engine.union_find import DisjointSets
from gdbscan.pairs import Pairs, coalesced
from gdbscan.runtime.run import Run


def link(job: Job, run: Run, searched: Outcome, inbox: list[Outcome]) -> Outcome:
    """Link the cores, and find what each other member could join."""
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
        yield as_pairs(searched.kept["touching"])
        kept = searched.kept.get("pairs")
        for pairs in [as_pairs(kept)] if kept else unsure_pairs(balls, members["unsure"], run):
            cores = pairs.where(is_core[pairs.p] & is_core[pairs.q]).renumbered(groups)
            sets.link(cores.p, cores.q, every)
            for way in pairs, pairs.flipped():
                yield way.where(~is_core[way.p] & is_core[way.q])

    offers = narrowed(job, balls, coalesced(touching()), groups, firsts)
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
        "members": {"row": rows, "label": groups.astype(np.int32), "is_core": is_core},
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
    a, b = names.searchsorted(np.array([ties["a"], ties["b"]]))
    sets.link(a, b, every)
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
        addressed(table | {"label": labels.take(table["label"])}, table["row"], starts)
        for table in (
            take(members, np.flatnonzero(members["label"] != NOISE)),
            linked.kept["offers"],
        )
    )
    return Outcome({}, {to: known.get(to, []) + offers.get(to, []) for to in known | offers})
