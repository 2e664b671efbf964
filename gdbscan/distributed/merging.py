"""The tasks that join the clusters of overlapping parts, as in MR-DBSCAN (He et al. 2011).

A *chunk* is a piece of a Dask collection, and a *part* is a set of objects that one task has
clustered. An object that is in several parts is *shared*, and its chunk has by now decided whether
it is a core. Two clusters that share a core are one.

1. `link`, for each part, joins the part's *fragments*: the clusters that it found by itself, and
   each single core that only its chunk has revealed. For each border object that is in no fragment,
   it lists the *candidates*: the cores whose cluster that object may join.
2. `merge`, a single task, joins the clusters of all parts and gives them their final *labels*.
3. `label`, for each part, sends the labels of members and of candidates to the chunks. Those then
   choose among the candidates.

Between tasks a cluster goes by an *id*, which is the row of its first core in the collection. A
task's `inbox` has the tables that other tasks sent to it, which are dicts of equally long arrays.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.distributed.job import Job
from gdbscan.distributed.parts import Clusters, SearchedPart, candidate_cores, search_around
from gdbscan.distributed.tables import (
    Outbox,
    Output,
    Table,
    concatenate,
    join_outboxes,
    received,
    select,
    split_by_range,
    take,
)
from gdbscan.engine.gdbscan import NOISE, number_clusters
from gdbscan.engine.union_find import DisjointSets
from gdbscan.pairs import Pairs, distinct_pairs
from gdbscan.predicates.ball import Balls
from gdbscan.runtime.run import Run

_MERGE = 0  # The number of the one task that receives the ids.


class _LinkedPart(NamedTuple):
    """What `link` leaves on the worker for `label`."""

    members: Table
    """The `row` of each, whether it `is_core`, and its `fragment`, or NOISE if it has none."""
    candidates: Table
    """The `row` of a border object, and a `core` that it may join, with that core's `fragment`."""
    cluster_of_fragment: Rows
    """For each fragment, the position of its cluster among the ids that went to `merge`."""


def link(job: Job, run: Run, searched: Output, inbox: list[Output]) -> Output:
    """Now that all cores are known, link them, and find what each other member could join.

    The inbox has an `id` for each shared member: the least that any part has for its cluster, or
    NOISE if it is no core. The ids come in ascending order of row, as the members do.
    """
    part: SearchedPart | None = searched.state
    if part is None or not len(part.members["row"]):
        return Output()
    rows = part.members["row"]
    shared_cores, ids_elsewhere = _shared_cores(part.members, received(inbox))
    is_core = part.members["is_core"].copy()
    revealed = shared_cores[~is_core[shared_cores]]
    is_core[revealed] = True
    fragments = _with_singletons(part.clusters, revealed)
    sets, candidates = _link_fragments(job, run, part, fragments, is_core)

    # Each set of fragments is now a cluster. `merge` gets their ids, and which others mean them.
    fragment_ids = rows[fragments.first_cores]
    cluster_ids, cluster_of_fragment = _least_ids(sets, fragment_ids)
    fragment_of_shared = fragments.of_member[shared_cores]
    equal_ids = _equal_ids(cluster_ids, cluster_of_fragment[fragment_of_shared], ids_elsewhere)

    members = {"row": rows, "fragment": fragments.of_member.astype(np.int32), "is_core": is_core}
    candidate_table = _candidate_table(candidates, part.members, fragments)
    linked = _LinkedPart(members, candidate_table, cluster_of_fragment)
    return Output(linked, {_MERGE: [{"id": cluster_ids}, equal_ids]})


def _link_fragments(
    job: Job, run: Run, part: SearchedPart, fragments: Clusters, is_core: Mask
) -> tuple[DisjointSets, Pairs]:
    """The sets of fragments whose cores touch, and each border object `p` with its candidates `q`.

    Both come from one pass over the pairs, since each pass may have to search for them again.
    """
    balls = job.balls(part.members["value"], run)
    sets = DisjointSets(len(fragments.first_cores))
    candidates = [part.candidates]
    for pairs in _undecided_pairs(part, balls, run):
        links = pairs.where(is_core[pairs.p] & is_core[pairs.q])
        _unite(sets, fragments.of_member[links.p], fragments.of_member[links.q])
        candidates.append(candidate_cores(job, balls, _touching(pairs, is_core), fragments))
    return sets, Pairs.concatenate(candidates)


def _shared_cores(members: Table, answers: list[Table]) -> tuple[Rows, Rows]:
    """The shared members that are cores, and the id that its chunk has sent for each."""
    ids = concatenate(answers)["id"] if answers else np.empty(0, np.intp)
    is_core = ids != NOISE
    return np.flatnonzero(members["shared"])[is_core], ids[is_core]


def _with_singletons(clusters: Clusters, cores: Rows) -> Clusters:
    """These clusters, and one more for each of these cores."""
    of_member = clusters.of_member.astype(np.intp)
    of_member[cores] = len(clusters.first_cores) + np.arange(len(cores))
    return Clusters(of_member, np.append(clusters.first_cores, cores))


def _undecided_pairs(part: SearchedPart, balls: Balls, run: Run) -> Iterable[Pairs]:
    """The pairs of the members of which the part could not tell whether they are cores."""
    if part.undecided_pairs is None:
        return search_around(part.members["undecided"], balls, run)
    p, q, distance = part.undecided_pairs  # They were kept in 32 bits.
    return [Pairs(p.astype(np.intp), q.astype(np.intp), distance)]


def _touching(pairs: Pairs, is_core: Mask) -> Pairs:
    """The pairs that have exactly one core, turned so that it is `q`."""
    ways = pairs, pairs.flipped()
    return Pairs.concatenate(way.where(~is_core[way.p] & is_core[way.q]) for way in ways)


def _unite(sets: DisjointSets, first: Rows, second: Rows) -> None:
    sets.link(first, second, np.ones(len(sets.parent), bool))  # Every element counts as a core.


def _candidate_table(touching: Pairs, members: Table, fragments: Clusters) -> Table:
    """The candidates by row. A core takes along what the border rule needs to compare it."""
    borders, cores, _ = touching.where(np.argsort(touching.p))
    return take(select(members, "value", "object"), cores) | {
        "row": members["row"][borders],
        "core": members["row"][cores],
        "fragment": fragments.of_member[cores],
    }


def _least_ids(sets: DisjointSets, fragment_ids: Rows) -> tuple[Rows, Rows]:
    """The least id in each set of linked fragments, and each fragment's position among those."""
    roots = sets.roots(np.arange(len(fragment_ids)))
    least = fragment_ids.copy()
    np.minimum.at(least, roots, fragment_ids)
    ids, positions = np.unique(least[roots], return_inverse=True)
    return ids, positions


def _equal_ids(ids: Rows, clusters: Rows, ids_elsewhere: Rows) -> Table:
    """The distinct pairs of unlike ids that mean one cluster.

    Shared core i has the id `ids[clusters[i]]` in this part, and `ids_elsewhere[i]` from its chunk.
    """
    other_ids, positions = np.unique(ids_elsewhere, return_inverse=True)
    equal = distinct_pairs(Pairs(clusters, positions))
    own, other = ids[equal.p], other_ids[equal.q]
    differ = own != other
    return {"own": own[differ], "other": other[differ]}


def merge(job: Job, run: Run, inbox: list[Output]) -> Output:
    """Number the clusters of the whole, and tell each part the labels of its own.

    Item i of the inbox is from part i. If that has members, it has sent two tables: its clusters'
    ids, and the pairs of ids that mean one cluster.
    """
    ids_by_part: dict[int, Rows] = {}
    equal_tables = []
    for part, sent in enumerate(inbox):
        if sent.outbox:
            clusters, equal_ids = sent.outbox[_MERGE]
            ids_by_part[part] = clusters["id"]
            equal_tables.append(equal_ids)
    if not ids_by_part:
        return Output(clusters=0)
    equal = concatenate(equal_tables)
    ids = np.unique(np.concatenate([equal["other"], *ids_by_part.values()]))
    sets = DisjointSets(len(ids))
    own, other = ids.searchsorted(np.array([equal["own"], equal["other"]]))
    _unite(sets, own, other)
    labels = number_clusters(sets.roots(np.arange(len(ids))), np.ones(len(ids), bool))
    count = int(labels.max(initial=NOISE)) + 1
    labels = labels.astype(np.min_scalar_type(-count - 1))  # The smallest signed type that fits.
    outbox = {part: [{"label": labels[ids.searchsorted(its)]}] for part, its in ids_by_part.items()}
    return Output(outbox=outbox, clusters=count)


def label(job: Job, run: Run, chunk_starts: Rows, linked: Output, inbox: list[Output]) -> Output:
    """Send the labels that are known, and the other members' candidate cores, to their chunks."""
    part: _LinkedPart | None = linked.state
    if part is None:
        return Output()
    [merged] = received(inbox)
    label_of_fragment = merged["label"][part.cluster_of_fragment]

    def labelled_by_chunk(table: Table) -> Outbox:
        labelled = {name: column for name, column in table.items() if name != "fragment"}
        labelled["label"] = label_of_fragment.take(table["fragment"])
        return split_by_range(labelled, labelled["row"], chunk_starts)

    clustered = take(part.members, np.flatnonzero(part.members["fragment"] != NOISE))
    outboxes = [labelled_by_chunk(clustered), labelled_by_chunk(part.candidates)]
    return Output(outbox=join_outboxes(outboxes))
