"""The steps that run on a part: the engine's search, and then linking across parts.

Invariant: a core of a part is a core of the whole, since more neighbours only add weight. Any other
member is *undecided*, unless all its neighbours are in the part. The pairs of those are kept until
their chunks have added up what each part found. The id of a cluster is its first core's row.

The parts' clusters are merged through their shared cores, as in MR-DBSCAN (He et al. 2011).
Each step is a task that takes the job and a run. `starts` are the first rows of the chunks.
"""

from collections.abc import Iterable, Iterator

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
    """For `duplicates="once"`: tell the chunks which rows a duplicate outranks.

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
    """Run the engine on the members, and report those that other parts have too to their chunks.

    The state has the "members" that may yet be in a cluster, the first core of each of the
    "clusters", pairs of "borders" and cores, and the "pairs" of undecided members if they fit.
    """
    tables = received(inbox)
    if not tables:
        return Output()
    members = concatenate(tables)
    tags = members.pop("tag")
    weights = members.pop("weight")
    rows = members["row"]
    shared = members["shared"]
    n = len(rows)

    # Cluster the part as if it were all of the data.
    balls = job.balls(members["value"], run)
    core = Additive(weights.astype(np.intp), job.scale.threshold)
    rule = _border_rule(job, balls)
    answers = best_answers(balls, core, rule, run)
    is_core = answers.cores()
    clusters: Array = number_clusters(answers.links(is_core), is_core).astype(np.int32)
    firsts = _first_members(clusters)
    at_home = part.cover.at_home(tags)
    has_all_neighbours = (at_home & (part.groups == 1)) | ~shared
    undecided = ~is_core & ~has_all_neighbours

    # Weigh the neighbours of the undecided members, in the pairs that this part owns.
    totals = np.zeros(n, np.intp)
    buffer = PairBuffer(budget(n))
    may_gain_core = shared.copy()  # Another part may show these a core that this one has not.
    needed = np.zeros(n, bool)  # The rest are noise, for all that this part can tell.
    for pairs in _undecided_pairs(balls, undecided, run, answers):
        owned = part.owns(rows, tags, pairs.p, pairs.q)
        core.add(totals, np.empty(n, bool), pairs.p[owned], pairs.q[owned])
        may_gain_core[pairs.q] = True
        pairs = pairs.where(owned | at_home[pairs.q])
        needed[pairs.p] = True
        needed[pairs.q] = True
        buffer.add(pairs)

    def open_borders() -> Iterator[Pairs]:
        """Label the border objects that nothing can change, and yield the others' cores."""
        if rule is None or not is_core.any():
            return
        for pairs in coalesced(answers.borders(is_core)):
            if job.border == "nearest":  # The other rules need more than a part knows.
                rule.assign(pairs.where(~may_gain_core[pairs.p]), clusters)
                pairs = pairs.where(may_gain_core[pairs.p])
            yield pairs.where(has_all_neighbours[pairs.p])

    borders = _candidate_cores(job, balls, open_borders(), clusters, firsts)
    needed[borders.p] = True
    needed[clusters != NOISE] = True

    members |= {"cluster": clusters, "is_core": is_core, "undecided": undecided}
    positions = np.cumsum(needed, dtype=np.int32) - 1
    state = {
        "members": take(members, np.flatnonzero(needed)),
        "clusters": {"first": positions[firsts]},
        "borders": _as_table(borders, positions),
    }
    if not buffer.overflowed:
        state["pairs"] = _as_table(buffer.concatenated(), positions)

    sent = np.flatnonzero(needed & shared)
    first_core = np.append(firsts, 0)[clusters[sent]]  # Noise picks the 0, which is not used.
    found = {
        "row": rows[sent],
        "part": np.full(len(sent), number, np.int32),
        "weight": weights[sent],
        "others": np.where(is_core[sent], core.threshold, totals[sent]).astype(weights.dtype),
        "id": rows[np.where(is_core[sent], first_core, sent)],
    }
    return Output(state, split_by_range(found, rows[sent], starts), members=n)


def link(job: Job, run: Run, searched: Output, inbox: list[Output]) -> Output:
    """Now that all cores are known, link them, and find what each other member could join.

    A *fragment* is a cluster that `search` found, or a core that only its chunk has revealed.
    `merge` is sent the ids of the linked fragments, and the pairs of ids that mean one cluster.
    """
    if not searched.state or not len(searched.state["members"]["row"]):
        return Output()
    members = searched.state["members"]
    rows = members["row"]
    ids = np.concatenate([rows[:0], *(table["id"] for table in received(inbox))])
    shared_cores = np.flatnonzero(members["shared"])[ids != NOISE]
    shared_ids = ids[ids != NOISE]

    is_core = members["is_core"].copy()
    revealed = shared_cores[~is_core[shared_cores]]
    is_core[revealed] = True
    firsts = searched.state["clusters"]["first"]
    fragments: Rows = members["cluster"].astype(np.intp)
    fragments[revealed] = len(firsts) + np.arange(len(revealed))
    firsts = np.append(firsts, revealed)
    sets = DisjointSets(len(firsts))
    all_are_cores = np.ones(len(firsts), bool)
    balls = job.balls(members["value"], run)

    def link_and_find_borders() -> Iterator[Pairs]:
        yield _as_pairs(searched.state["borders"])
        blocks: Iterable[Pairs]
        if "pairs" in searched.state:
            blocks = [_as_pairs(searched.state["pairs"])]
        else:
            blocks = _undecided_pairs(balls, members["undecided"], run)
        for pairs in blocks:
            cores = pairs.where(is_core[pairs.p] & is_core[pairs.q]).renumbered(fragments)
            sets.link(cores.p, cores.q, all_are_cores)
            for way in pairs, pairs.flipped():
                yield way.where(~is_core[way.p] & is_core[way.q])

    touching = _candidate_cores(job, balls, coalesced(link_and_find_borders()), fragments, firsts)
    touching = touching.where(np.argsort(touching.p))
    objects: Table = {name: members[name] for name in ("value", "object") if name in members}
    candidates = take(objects, touching.q) | {
        "row": rows[touching.p],
        "core": rows[touching.q],
        "label": fragments[touching.q],
    }

    # Each fragment takes the least id in its set. A shared core equates that with its chunk's id.
    roots = sets.roots(np.arange(len(firsts)))
    least = rows[firsts]
    np.minimum.at(least, roots, rows[firsts])
    own_ids, cluster_of_fragment = np.unique(least[roots], return_inverse=True)
    other_ids, which = np.unique(shared_ids, return_inverse=True)
    equal = distinct(Pairs(cluster_of_fragment[fragments[shared_cores]], which))
    own, other = own_ids[equal.p], other_ids[equal.q]
    differ = own != other

    state = {
        "members": {"row": rows, "label": fragments.astype(np.int32), "is_core": is_core},
        "candidates": candidates,
        "fragments": {"cluster": cluster_of_fragment},
    }
    return Output(state, {0: [{"id": own_ids}, {"own": own[differ], "other": other[differ]}]})


def merge(job: Job, run: Run, inbox: list[Output]) -> Output:
    """Number the clusters. This one task sees the ids of all parts' clusters, and no object."""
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
    """Of the cores `q` that each border object `p` touches, those that its rule may yet choose."""
    rule = _border_rule(job, balls)
    kept = []
    for pairs in blocks:
        if job.border == "first":
            kept.append(distinct(Pairs(pairs.p, firsts[clusters[pairs.q]])))
        elif callable(job.border):
            kept.append(pairs)
        elif rule is not None:
            # Any two cores may prove to be in different clusters, so each has its own label.
            kept.append(rule.choose(pairs, np.arange(balls.n)))
    return Pairs.concatenate(kept)


def _border_rule(job: Job, balls: Balls) -> Border | None:
    """A part never calls a user's rule, so that needs no objects."""
    return border_rule(job.border, balls, Data([]))


def _first_members(clusters: Rows) -> Rows:
    """The first member of each cluster. They are numbered in that order."""
    highest = np.maximum.accumulate(clusters)
    return highest.searchsorted(np.arange(highest[-1] + 1, dtype=highest.dtype))


def _as_table(pairs: Pairs, positions: Array) -> Table:
    table = {"p": positions[pairs.p], "q": positions[pairs.q]}
    if pairs.distance is not None:
        table["distance"] = pairs.distance
    return table


def _as_pairs(table: Table) -> Pairs:
    return Pairs(table["p"].astype(np.intp), table["q"].astype(np.intp), table.get("distance"))
