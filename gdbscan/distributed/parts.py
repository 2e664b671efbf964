"""The task that runs DBSCAN on one part of a Dask collection, as if that were all of the data.

A *chunk* is a piece of the user's collection. A *part* is a set of objects, its *members*, that lie
near each other. Parts overlap, and an object that is in several is *shared*.

A core of a part is a core of the whole, since more neighbours only add weight. But a shared member
that is no core here may have neighbours elsewhere. It is *undecided*: each of its parts reports the
weight that it finds around it, and its chunk adds those up. Then `merging` takes over.

Tasks exchange tables, which are dicts of equally long arrays. A member has its `row` in the
collection, the `value` that the metric compares, its `weight`, and whether it is `shared`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data import Data
from gdbscan.distributed.job import Job, as_data
from gdbscan.distributed.layout import Part
from gdbscan.distributed.tables import (
    Output,
    Table,
    concatenate,
    received,
    select,
    split_by_range,
    take,
)
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import border_rule
from gdbscan.engine.gdbscan import NOISE, best_answers, number_clusters
from gdbscan.pairs import PairBuffer, Pairs, coalesced, distinct_pairs
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.weights import one_of_each
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run

_NO_OBJECTS = Data([])  # Only a user's border function reads them, and no part calls that.


class Clusters(NamedTuple):
    """Clusters of one part's members, numbered from 0."""

    of_member: Array
    """Each member's cluster, or NOISE."""
    first_cores: Array
    """Each cluster's first core."""


class SearchedPart(NamedTuple):
    """What `search` leaves on the worker. Its row numbers are positions in `members`."""

    members: Table
    """Those that may yet be in a cluster, with the columns `is_core` and `undecided` added."""
    clusters: Clusters
    candidates: Pairs
    """Each decided border object `p` that has yet to choose, with the cores `q` it may join."""
    undecided_pairs: Pairs | None
    """The undecided members `p` with their neighbours `q`, or None if there were too many."""


def search(job: Job, run: Run, part: Part, chunk_starts: Rows, inbox: list[Output]) -> Output:
    """Cluster the members in the inbox, and report the shared ones to their chunks."""
    if not (tables := received(inbox)):
        return Output()
    members = concatenate(tables)
    local = _LocalClustering(job, members, run)
    undecided = members["shared"] & ~local.is_core & ~part.has_all_neighbors(members)
    around = _Surroundings(members, part, local.core)
    for pairs in local.pairs_of(undecided, run):
        around.add(pairs)
    candidates = local.settle_borders(undecided, may_gain_core=around.is_near | members["shared"])

    # Any other member is noise, for all that this part can tell.
    is_needed = around.is_in_kept_pair | (local.clusters.of_member != NOISE)
    is_needed[candidates.p] = True
    needed = np.flatnonzero(is_needed)
    new_position: Array = np.cumsum(is_needed, dtype=np.int32) - 1

    columns = select(members, "row", "value", "object", "shared")
    searched = SearchedPart(
        take(columns | {"is_core": local.is_core, "undecided": undecided}, needed),
        Clusters(local.clusters.of_member[needed], new_position[local.clusters.first_cores]),
        candidates.renumbered(new_position),
        None if around.kept.overflowed else around.kept.concatenated().renumbered(new_position),
    )
    report = _report(np.flatnonzero(is_needed & members["shared"]), members, local, around.totals)
    report["part"] = np.full(len(report["row"]), part.number, np.int32)
    outbox = split_by_range(report, report["row"], chunk_starts)
    return Output(searched, outbox, members=len(undecided))


class _LocalClustering:
    """The cores and the clusters that the engine finds among a part's members."""

    def __init__(self, job: Job, members: Table, run: Run) -> None:
        self._job = job
        self._balls = job.balls(members["value"], run)
        self._rule = border_rule(job.border, self._balls, _NO_OBJECTS)
        self.core = Additive(members["weight"].astype(np.intp), job.scale.threshold)
        self._answers = best_answers(self._balls, self.core, self._rule, run)
        self.is_core = self._answers.cores()
        labels = number_clusters(self._answers.links(self.is_core), self.is_core).astype(np.int32)
        # Clusters are in the order of their first cores, so the running maximum steps up at those.
        highest = np.maximum.accumulate(labels)
        first_cores = highest.searchsorted(np.arange(highest[-1] + 1, dtype=np.int32))
        self.clusters = Clusters(labels, first_cores)

    def pairs_of(self, undecided: Mask, run: Run) -> Iterator[Pairs]:
        """Each undecided member `p` with each of its other neighbours `q`."""
        # The engine may have kept the pairs that are not both cores, which spares a second search.
        unlinked = self._answers.unlinked()
        if unlinked is None:
            yield from search_around(undecided, self._balls, run)
            return
        for pairs in unlinked:
            for way in pairs, pairs.flipped():
                yield way.where(undecided[way.p])

    def settle_borders(self, undecided: Mask, may_gain_core: Mask) -> Pairs:
        """Put each border object whose choice is final into its cluster.

        Return the candidate cores of the other border objects, except for the undecided ones, whose
        pairs are read again later. A member `may_gain_core` if one can still turn up in its ball.
        """
        candidates: list[Pairs] = []
        if self._rule is not None and self.is_core.any():
            for touching in coalesced(self._answers.borders(self.is_core)):
                if self._job.border == "nearest":  # The other rules need more than a part knows.
                    final = touching.where(~may_gain_core[touching.p])
                    self._rule.assign(final, self.clusters.of_member)
                    touching = touching.where(may_gain_core[touching.p])
                touching = touching.where(~undecided[touching.p])
                candidates.append(candidate_cores(self._job, self._balls, touching, self.clusters))
        return Pairs.concatenate(candidates)


class _Surroundings:
    """What a part finds around its undecided members. The arrays have an item for each member.

    Attributes
    ----------
    totals : ndarray of int
        The weight of an undecided member's neighbours. Only the one part that *owns* a pair counts
        it, so that the totals of all parts can be added up.
    is_near : ndarray of bool
        Whether a member is a neighbour of an undecided one.
    kept : PairBuffer
        The pairs that this part must link if they prove to have cores.
    is_in_kept_pair : ndarray of bool
        Whether a member is in one of those, even if the buffer has overflowed.
    """

    def __init__(self, members: Table, part: Part, core: Additive) -> None:
        n = len(members["row"])
        self.totals = np.zeros(n, np.intp)
        self.is_near = np.zeros(n, bool)
        self.kept = PairBuffer(budget(n))
        self.is_in_kept_pair = np.zeros(n, bool)
        self._members = members
        self._part = part
        self._core = core
        self._reached = np.empty(n, bool)  # `core.add` needs it, but the chunks decide on cores.

    def add(self, pairs: Pairs) -> None:
        """Take note of undecided members `p` and their neighbours `q`."""
        owned = self._part.owns(self._members, pairs)
        self._core.add(self.totals, self._reached, pairs.p[owned], pairs.q[owned])
        self.is_near[pairs.q] = True
        # A member whose home is this part learns only here of neighbours that prove to be cores.
        kept = pairs.where(owned | self._part.is_home_of(self._members, pairs.q))
        self.is_in_kept_pair[kept.p] = True
        self.is_in_kept_pair[kept.q] = True
        self.kept.add(kept)


def _report(shared: Rows, members: Table, local: _LocalClustering, totals: Rows) -> Table:
    """What their chunks need to tell whether these members are cores, and in which cluster.

    `others` is the weight of a member's neighbours, or the whole threshold for a known core. `id`
    is the row of the first core of its cluster. A member that is no core here would start its own.
    """
    is_core = local.is_core[shared]
    first_core = shared.copy()
    first_core[is_core] = local.clusters.first_cores[local.clusters.of_member[shared[is_core]]]
    others = np.where(is_core, local.core.threshold, totals[shared])
    return {
        "row": members["row"][shared],
        "weight": members["weight"][shared],
        "others": others.astype(members["weight"].dtype),
        "id": members["row"][first_core],
    }


def search_around(is_wanted: Mask, balls: Balls, run: Run) -> Iterator[Pairs]:
    """Each wanted member `p` with each of its other neighbours `q`."""
    if is_wanted.any():
        balls.prepare()
        for pairs in coalesced(run.stream(balls.neighbors, np.flatnonzero(is_wanted), False)):
            yield pairs.where(pairs.p != pairs.q)


def candidate_cores(job: Job, balls: Balls, touching: Pairs, clusters: Clusters) -> Pairs:
    """Of the cores `q` that each border object `p` touches, those that its rule may yet choose."""
    if callable(job.border):  # A user's function must see every core.
        return touching
    if job.border == "first":  # Only the cluster matters, so its first core stands for all.
        return distinct_pairs(
            Pairs(touching.p, clusters.first_cores[clusters.of_member[touching.q]])
        )
    rule = border_rule(job.border, balls, _NO_OBJECTS)
    if rule is None:  # With border="noise", no object joins a cluster.
        return Pairs.concatenate([])
    # Any two cores may prove to be in different clusters, so each has a label of its own.
    return rule.choose(touching, np.arange(balls.n))


def find_uncounted(job: Job, run: Run, chunk_starts: Rows, inbox: list[Output]) -> Output:
    """A task before `search`, for `duplicates="once"`: tell the chunks which rows weigh nothing.

    Duplicates are neighbours, so any two meet in some part, where one of them is left to count.
    """
    if not (tables := received(inbox)):
        return Output()
    members = concatenate(tables)
    data = as_data(members["value"])
    rows = members["row"][~one_of_each([job.balls(data, run)], data, members["weight"])]
    return Output(outbox=split_by_range({"row": rows}, rows, chunk_starts))
