"""The tasks that cluster the parts of a Dask collection, and join their clusters.

A *chunk* is a piece of the user's collection. A *part* is a set of objects, its *members*, that lie
near each other. Parts overlap: an object that is in several is *shared*, and each pair of
neighbours is *owned* by one part, which counts it. A member is *at home* in a part whose region
holds its whole ball. As in MR-DBSCAN (He et al. 2011), clusters are joined through shared cores.

1. `search` runs DBSCAN on one part. A core of a part is a core of the whole, since more neighbours
   only add weight. Any other member is *undecided*, unless all its neighbours are in the part. The
   part reports their weights to their chunks, which add them up and answer.
2. `link` takes those answers, and links the cores that they have revealed.
3. `merge`, a single task, joins and numbers the clusters of all parts.
4. `label` sends the labels to the chunks.

A cluster goes by four numbers in turn. `search` numbers the clusters of its part from 0. `link`
calls those *fragments*, and adds one for each newly revealed core. Between tasks, a cluster's *id*
is the row of its first core in the collection. `merge` gives the final *label*. Each task takes
the job and a run, and an `inbox` of tables from other tasks. `starts` are the chunks' first rows.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Mask, Rows, run_starts, unpack
from gdbscan.data import Data
from gdbscan.distributed.job import Job, as_data
from gdbscan.distributed.layout import Part
from gdbscan.distributed.shuffle import Output, Table, concatenate, received, split_by_range, take
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import Border, border_rule
from gdbscan.engine.gdbscan import NOISE, best_answers, number_clusters
from gdbscan.engine.union_find import DisjointSets
from gdbscan.pairs import PairBuffer, Pairs, coalesced
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.weights import one_of_each
from gdbscan.protocols.cores import Answers
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run


def find_uncounted(job: Job, run: Run, starts: Rows, inbox: list[Output]) -> Output:
    """For `duplicates="once"`: tell the chunks which rows weigh nothing, as a duplicate counts.

    Duplicates are neighbours, so any two meet in some part.
    """
    tables = received(inbox)
    if not tables:
        return Output()
    members = concatenate(tables)
    data = as_data(members["value"])
    rows = members["row"][~one_of_each([job.balls(data, run)], data, members["weight"])]
    return Output(outbox=split_by_range({"row": rows}, rows, starts))


def search(
    job: Job, run: Run, part: Part, number: int, starts: Rows, inbox: list[Output]
) -> Output:
    """Cluster the part that has this `number`, and report its shared members to their chunks.

    These tables stay on the worker for `link`:

    - "members": those that may yet be in a cluster. The other tables refer to positions in this.
      `cluster` is NOISE except for the part's cores, and the borders whose choice is final.
    - "clusters": the `first` core of each cluster of the part.
    - "borders": pairs of a border object and a core that it may join.
    - "pairs": the pairs of the undecided members, unless they are too many to keep.
    """
    tables = received(inbox)
    if not tables:
        return Output()
    members = concatenate(tables)
    tags = members.pop("tag")  # From these, the part can tell who is at home and what it owns.
    weights = members.pop("weight")
    rows, shared = members["row"], members["shared"]

    local = _PartClustering(job, members["value"], weights, run)
    # A region that is too full is split at random into `groups`, two of which make a part. Such a
    # part lacks some neighbours even of the members that are at home.
    has_all_neighbours = (part.cover.at_home(tags) & (part.groups == 1)) | ~shared
    undecided = ~local.is_core & ~has_all_neighbours
    weighed = _weigh_undecided(local, undecided, part, rows, tags, run)
    # These members may have a core as a neighbour that this part does not know to be one.
    may_gain_core = shared | weighed.is_neighbour
    borders = local.assign_borders(may_gain_core, has_all_neighbours)

    # Any other member is noise, for all that this part can tell.
    needed = weighed.is_in_pair | (local.clusters != NOISE)
    needed[borders.p] = True
    positions = np.cumsum(needed, dtype=np.int32) - 1  # Each needed member's row in "members".
    members |= {"cluster": local.clusters, "is_core": local.is_core, "undecided": undecided}
    state = {
        "members": take(members, np.flatnonzero(needed)),
        "clusters": {"first": positions[local.firsts]},
        "borders": _as_table(borders, positions),
    }
    if not weighed.pairs.overflowed:
        state["pairs"] = _as_table(weighed.pairs.concatenated(), positions)

    # The chunks get each shared member's weights, and the id of its cluster if it proves a core.
    sent = np.flatnonzero(needed & shared)
    is_core = local.is_core[sent]
    first_core = sent.copy()  # A member that is no core here would start a cluster of its own.
    first_core[is_core] = local.firsts[local.clusters[sent[is_core]]]
    # `others` is the weight of a member's neighbours. A known core reports the whole threshold.
    others = np.where(is_core, local.core.threshold, weighed.totals[sent])
    found = {
        "row": rows[sent],
        "part": np.full(len(sent), number, np.int32),
        "weight": weights[sent],
        "others": others.astype(weights.dtype),
        "id": rows[first_core],
    }
    return Output(state, split_by_range(found, rows[sent], starts), members=len(rows))


class _PartClustering:
    """The engine's cores and clusters of a part, as if that were all of the data."""

    def __init__(self, job: Job, values: Array, weights: Array, run: Run) -> None:
        self._job = job
        self.balls = job.balls(values, run)
        self.core = Additive(weights.astype(np.intp), job.scale.threshold)
        self._rule = _border_rule(job, self.balls)
        self.answers = best_answers(self.balls, self.core, self._rule, run)
        self.is_core = self.answers.cores()
        components = self.answers.links(self.is_core)
        self.clusters: Array = number_clusters(components, self.is_core).astype(np.int32)
        self.firsts = _first_members(self.clusters)
        """The first core of each cluster."""

    def assign_borders(self, may_gain_core: Mask, has_all_neighbours: Mask) -> Pairs:
        """Put the border objects whose choice is final into `clusters`.

        Return the candidate cores of the other border objects. Undecided members are left out,
        since `link` goes through their pairs anyway.
        """

        def open_choices() -> Iterator[Pairs]:
            if self._rule is None or not self.is_core.any():
                return
            for pairs in coalesced(self.answers.borders(self.is_core)):
                if self._job.border == "nearest":  # The other rules need more than a part knows.
                    self._rule.assign(pairs.where(~may_gain_core[pairs.p]), self.clusters)
                    pairs = pairs.where(may_gain_core[pairs.p])
                yield pairs.where(has_all_neighbours[pairs.p])

        return _candidate_cores(self._job, self.balls, open_choices(), self.clusters, self.firsts)


class _Weighed(NamedTuple):
    """What a part finds around its undecided members. The arrays are by member."""

    totals: Rows
    """The weight of an undecided member's neighbours, in the pairs that the part owns."""
    is_neighbour: Mask
    """Whether a member is a neighbour of an undecided one."""
    pairs: PairBuffer
    """The pairs of undecided members that `link` will need."""
    is_in_pair: Mask
    """Whether a member is in one of those pairs."""


def _weigh_undecided(
    local: _PartClustering, undecided: Mask, part: Part, rows: Rows, tags: Array, run: Run
) -> _Weighed:
    """Add up the neighbours of the undecided members, and keep the pairs that `link` needs."""
    n = len(rows)
    at_home = part.cover.at_home(tags)
    found = _Weighed(
        totals=np.zeros(n, np.intp),
        is_neighbour=np.zeros(n, bool),
        pairs=PairBuffer(budget(n)),
        is_in_pair=np.zeros(n, bool),
    )
    # `add` marks the totals that reach the threshold. That goes unread: the chunks decide on cores.
    reached = np.empty(n, bool)
    for pairs in _undecided_pairs(local.balls, undecided, run, local.answers):
        owned = part.owns(rows, tags, pairs.p, pairs.q)
        local.core.add(found.totals, reached, pairs.p[owned], pairs.q[owned])
        found.is_neighbour[pairs.q] = True
        # A member that is at home here must also learn of its neighbours that prove to be cores.
        kept = pairs.where(owned | at_home[pairs.q])
        found.is_in_pair[kept.p] = True
        found.is_in_pair[kept.q] = True
        found.pairs.add(kept)
    return found


def link(job: Job, run: Run, searched: Output, inbox: list[Output]) -> Output:
    """Now that all cores are known, link them, and find what each other member could join.

    The inbox has an id for each shared member: NOISE if it is no core, and otherwise the least id
    that any part has for its cluster. A *fragment* is a cluster that `search` found, or a single
    core that only its chunk has revealed.

    Three tables stay on the worker for `label`. Their column "label" still holds a fragment.

    - "members": the fragment of each, or NOISE if it has none yet.
    - "candidates": each `core` that the border object in `row` may join.
    - "fragments": for each, the position of its `cluster` among the ids that go to `merge`.
    """
    if not searched.state or not len(searched.state["members"]["row"]):
        return Output()
    members = searched.state["members"]
    rows = members["row"]
    # The ids come in the order in which `search` reported the shared members. The empty
    # `rows[:0]` lets an empty inbox be concatenated too.
    chunk_ids = np.concatenate([rows[:0], *(table["id"] for table in received(inbox))])
    shared_cores = np.flatnonzero(members["shared"])[chunk_ids != NOISE]

    is_core = members["is_core"].copy()
    revealed = shared_cores[~is_core[shared_cores]]
    is_core[revealed] = True
    firsts = searched.state["clusters"]["first"]
    fragments: Rows = members["cluster"].astype(np.intp)
    fragments[revealed] = len(firsts) + np.arange(len(revealed))
    firsts = np.append(firsts, revealed)

    sets = DisjointSets(len(firsts))
    balls = job.balls(members["value"], run)
    blocks = _link_fragments(searched.state, balls, is_core, fragments, sets, run)
    # Reading the blocks also unites the fragments, so `sets` is complete only after this call.
    touching = _candidate_cores(job, balls, coalesced(blocks), fragments, firsts)
    touching = touching.where(np.argsort(touching.p))
    objects: Table = {name: members[name] for name in ("value", "object") if name in members}
    candidates = take(objects, touching.q) | {
        "row": rows[touching.p],
        "core": rows[touching.q],
        "label": fragments[touching.q],
    }

    ids, cluster_of_fragment = _least_ids(sets, rows[firsts])
    cluster_of_shared = cluster_of_fragment[fragments[shared_cores]]
    equal_ids = _equal_ids(ids, cluster_of_shared, chunk_ids[chunk_ids != NOISE])
    state = {
        "members": {"row": rows, "label": fragments.astype(np.int32), "is_core": is_core},
        "candidates": candidates,
        "fragments": {"cluster": cluster_of_fragment},
    }
    return Output(state, outbox={0: [{"id": ids}, equal_ids]})  # The one receiver is `merge`.


def _link_fragments(
    state: dict[str, Table],
    balls: Balls,
    is_core: Mask,
    fragments: Rows,
    sets: DisjointSets,
    run: Run,
) -> Iterator[Pairs]:
    """Unite the fragments of neighbouring cores in `sets`, and yield each border with its cores.

    One pass does both, because the pairs may have to be searched for again.
    """
    yield _as_pairs(state["borders"])
    blocks: Iterable[Pairs]
    if "pairs" in state:  # `search` had room to keep them.
        blocks = [_as_pairs(state["pairs"])]
    else:
        blocks = _undecided_pairs(balls, state["members"]["undecided"], run)
    all_are_cores = np.ones(fragments.max(initial=NOISE) + 1, bool)
    for pairs in blocks:
        cores = pairs.where(is_core[pairs.p] & is_core[pairs.q]).renumbered(fragments)
        sets.link(cores.p, cores.q, all_are_cores)
        for way in pairs, pairs.flipped():
            yield way.where(~is_core[way.p] & is_core[way.q])


def _least_ids(sets: DisjointSets, fragment_ids: Rows) -> tuple[Rows, Rows]:
    """The least id in each set of linked fragments, and each fragment's position among those."""
    roots = sets.roots(np.arange(len(fragment_ids)))
    least = fragment_ids.copy()
    np.minimum.at(least, roots, fragment_ids)
    ids, positions = np.unique(least[roots], return_inverse=True)
    return ids, positions


def _equal_ids(ids: Rows, clusters: Rows, answers: Rows) -> Table:
    """The distinct pairs of unlike ids that mean one cluster.

    Shared core i has the id `ids[clusters[i]]` in this part, and `answers[i]` from its chunk.
    """
    other_ids, positions = np.unique(answers, return_inverse=True)
    equal = distinct(Pairs(clusters, positions))
    own, other = ids[equal.p], other_ids[equal.q]
    differ = own != other
    return {"own": own[differ], "other": other[differ]}


def merge(job: Job, run: Run, inbox: list[Output]) -> Output:
    """Number the clusters of the whole, and tell each part the labels of its own.

    Each part has sent two tables: its clusters' ids, and the pairs of ids that mean one cluster.
    """
    by_part = {part: received([output]) for part, output in enumerate(inbox) if output.outbox}
    if not by_part:
        return Output(clusters=0)
    ids_by_part = {part: clusters["id"] for part, (clusters, _) in by_part.items()}
    equal = concatenate([equal for _, equal in by_part.values()])
    ids = np.unique(np.concatenate([equal["other"], *ids_by_part.values()]))
    all_are_cores = np.ones(len(ids), bool)
    sets = DisjointSets(len(ids))
    own, other = ids.searchsorted(np.array([equal["own"], equal["other"]]))
    sets.link(own, other, all_are_cores)
    labels = number_clusters(sets.roots(np.arange(len(ids))), all_are_cores)
    count = int(labels.max(initial=NOISE)) + 1
    labels = labels.astype(np.min_scalar_type(-count - 1))  # The smallest signed type that fits.
    outbox = {
        part: [{"label": labels[ids.searchsorted(some)]}] for part, some in ids_by_part.items()
    }
    return Output(outbox=outbox, clusters=count)


def label(job: Job, run: Run, starts: Rows, linked: Output, inbox: list[Output]) -> Output:
    """Send the labels that are known, and the other members' candidate cores, to their chunks."""
    if not linked.state:
        return Output()
    [numbered] = received(inbox)
    label_of_fragment = numbered["label"][linked.state["fragments"]["cluster"]]
    members = linked.state["members"]
    known = take(members, np.flatnonzero(members["label"] != NOISE))
    outbox: dict[int, list[Table]] = {}
    for table in known, linked.state["candidates"]:
        labelled = table | {"label": label_of_fragment.take(table["label"])}
        for chunk, tables in split_by_range(labelled, table["row"], starts).items():
            outbox.setdefault(chunk, []).extend(tables)
    return Output(outbox=outbox)


def distinct(pairs: Pairs) -> Pairs:
    """Each of these pairs once, in order."""
    keys = np.sort(pairs.keys())
    return Pairs(*unpack(keys[run_starts(keys)]))


def _undecided_pairs(
    balls: Balls, undecided: Mask, run: Run, answers: Answers | None = None
) -> Iterator[Pairs]:
    """Each undecided member `p` with each of its other neighbours `q`."""
    # The engine may have kept the pairs that are not both cores, which spares a second search.
    known = None if answers is None else answers.unlinked()
    if known is not None:
        for pairs in known:
            yield from (way.where(undecided[way.p]) for way in (pairs, pairs.flipped()))
    elif undecided.any():
        balls.prepare()
        for pairs in coalesced(run.stream(balls.neighbors, np.flatnonzero(undecided), False)):
            yield pairs.where(pairs.p != pairs.q)


def _candidate_cores(
    job: Job, balls: Balls, blocks: Iterable[Pairs], clusters: Rows, firsts: Rows
) -> Pairs:
    """Of the cores `q` that each border object `p` touches, those that its rule may yet choose.

    `clusters` has each core's cluster so far, and `firsts` the first core of each of those.
    """
    rule = _border_rule(job, balls)
    kept = []
    for pairs in blocks:
        if job.border == "first":  # Only the cluster matters, so its first core stands for all.
            kept.append(distinct(Pairs(pairs.p, firsts[clusters[pairs.q]])))
        elif callable(job.border):  # A user's function must see every core.
            kept.append(pairs)
        elif rule is not None:
            # Any two cores may prove to be in different clusters, so each has its own label.
            kept.append(rule.choose(pairs, np.arange(balls.n)))
    return Pairs.concatenate(kept)


def _border_rule(job: Job, balls: Balls) -> Border | None:
    """The job's border rule, or None for border="noise".

    The rule gets no objects, because a part never calls a user's border function.
    """
    return border_rule(job.border, balls, Data([]))


def _first_members(clusters: Rows) -> Rows:
    """The first member of each cluster, given that the clusters are numbered in that order."""
    # The running maximum of the labels first reaches c at the first member of cluster c.
    highest = np.maximum.accumulate(clusters)
    return highest.searchsorted(np.arange(highest[-1] + 1, dtype=highest.dtype))


def _as_table(pairs: Pairs, positions: Array) -> Table:
    table = {"p": positions[pairs.p], "q": positions[pairs.q]}
    if pairs.distance is not None:
        table["distance"] = pairs.distance
    return table


def _as_pairs(table: Table) -> Pairs:
    return Pairs(table["p"].astype(np.intp), table["q"].astype(np.intp), table.get("distance"))
