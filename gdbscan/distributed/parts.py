"""The task `search`, which runs DBSCAN on one part of a Dask collection.

A *chunk* is a piece of the user's collection. A *part* is a set of objects, its *members*, that lie
near each other. Parts overlap, so that any two neighbours meet in at least one. Exactly one of
those *owns* the pair (p, q): it alone counts `q` as a neighbour of `p`. An object that is in
several parts is *shared*.

A core of a part is a core of the whole, since more neighbours only add weight. But a member that is
no core here, and may have more neighbours in other parts, is *undecided*. Each of its parts reports
the weight that it has counted around it, and its chunk adds those up. The next task on this part,
`merging.link`, then learns which are cores. It goes on from the `SearchedPart` that is left here.

Tasks exchange tables, which are dicts of equally long arrays. A member has its `row` in the
collection, the `value` that the metric compares, its `weight`, and whether it is `shared`. For a
user's border function it also has the `object` itself. Pairs hold positions in that table.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data import Data
from gdbscan.distributed.job import Job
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
    """What `search` leaves on the worker."""

    members: Table
    """Those that may yet be in a cluster, with the columns `is_core` and `undecided` added."""
    clusters: Clusters
    candidates: Pairs
    """Each border object `p` that has yet to choose a cluster, with the cores `q` it may join."""
    undecided_pairs: Pairs | None
    """Undecided members `p` with neighbours `q`. If None, they were too many to store."""


class _Surroundings(NamedTuple):
    """What a part finds around its undecided members. The arrays have an item for each member."""

    totals: Rows
    """The weight that this part counts around an undecided member. It is 0 for the others."""
    is_near_undecided: Mask
    pairs: Pairs | None
    """The pairs that `merging.link` must look at again, or None if they are too many to store."""
    is_in_pair: Mask
    """Whether a member is in one of those pairs, stored or not."""


def search(job: Job, run: Run, part: Part, chunk_starts: Rows, inbox: list[Output]) -> Output:
    """Cluster the members in the inbox, and report on the shared ones to their chunks."""
    if not (tables := received(inbox)):
        return Output()
    members = concatenate(tables)

    # 1. Find the cores and clusters as if the part were all of the data.
    local = _LocalClustering(job, members, run)
    may_lack_neighbors = members["shared"] & ~part.has_all_neighbors(members)
    undecided = may_lack_neighbors & ~local.is_core
    members |= {"is_core": local.is_core, "undecided": undecided}

    # 2. Count the neighbours of the undecided members.
    around = _surroundings(part, members, local.pairs_of(undecided, run), local.counter)

    # 3. Put border objects into clusters. One must wait if a neighbour may yet prove to be a core,
    # or if it is shared, since its chunk then chooses among the cores that all parts offer.
    must_wait = around.is_near_undecided | members["shared"]
    candidates = local.settle_borders(must_wait, undecided)

    # 4. Keep the members that are in a cluster, in a pair of step 2, or waiting after step 3.
    is_kept = (local.clusters.of_member != NOISE) | around.is_in_pair
    is_kept[candidates.p] = True
    searched = _only(is_kept, SearchedPart(members, local.clusters, candidates, around.pairs))

    # 5. Report. A dropped member is no core here and has a total of 0, so there is nothing to tell.
    reported = np.flatnonzero(is_kept & members["shared"])
    report = _report(part, members, reported, local, around.totals)
    outbox = split_by_range(report, report["row"], chunk_starts)
    return Output(searched, outbox, members=len(members["row"]))


class _LocalClustering:
    """The cores and the clusters that DBSCAN finds among a part's members.

    Attributes
    ----------
    counter : Additive
        Adds up the weights of members, as far as the `threshold` that makes a core.
    is_core : ndarray of bool
    clusters : Clusters
        At first they hold only the cores. `settle_borders` adds to them.
    """

    def __init__(self, job: Job, members: Table, run: Run) -> None:
        self._job = job
        self._balls = job.balls(members["value"], run)
        self._rule = border_rule(job.border, self._balls, _NO_OBJECTS)  # None for border="noise".
        self.counter = Additive(members["weight"].astype(np.intp), job.scale.threshold)
        # This does DBSCAN's three steps, each on request: `cores`, `links` and `borders`.
        self._engine = best_answers(self._balls, self.counter, self._rule, run)
        self.is_core = self._engine.cores()
        components = self._engine.links(self.is_core)
        labels = number_clusters(components, self.is_core).astype(np.int32)
        self.clusters = Clusters(labels, _first_cores(labels))

    def pairs_of(self, undecided: Mask, run: Run) -> Iterator[Pairs]:
        """Each undecided member `p` with each of its other neighbours `q`."""
        # The engine may have stored the pairs that are not both cores, which spares a search.
        stored = self._engine.unlinked()
        if stored is None:
            yield from search_around(undecided, self._balls, run)
            return
        for pairs in stored:
            for way in pairs, pairs.flipped():
                yield way.where(undecided[way.p])

    def settle_borders(self, must_wait: Mask, undecided: Mask) -> Pairs:
        """Add border objects to `clusters`, and return those left over with their candidate cores.

        The undecided ones are not returned, since `merging.link` has their pairs anyway.
        """
        if self._rule is None or not self.is_core.any():
            return Pairs.concatenate([])
        candidates = []
        for touching in coalesced(self._engine.borders(self.is_core)):  # `p` touches the core `q`.
            # Under the other rules all must wait, since those choose once the labels are final.
            if self._job.border == "nearest":
                self._rule.assign(touching.where(~must_wait[touching.p]), self.clusters.of_member)
                touching = touching.where(must_wait[touching.p])
            touching = touching.where(~undecided[touching.p])
            candidates.append(candidate_cores(self._job, self._balls, touching, self.clusters))
        return Pairs.concatenate(candidates)


def _first_cores(labels: Array) -> Array:
    """Where each label first occurs. They do so in order, so the running maximum steps up there."""
    highest = np.maximum.accumulate(labels)
    return highest.searchsorted(np.arange(highest[-1] + 1, dtype=np.int32))


def _surroundings(
    part: Part, members: Table, blocks: Iterator[Pairs], counter: Additive
) -> _Surroundings:
    """Go once through these pairs of an undecided member `p` and a neighbour `q`."""
    n = len(members["row"])
    totals = np.zeros(n, np.intp)
    is_full = np.empty(n, bool)  # The counter writes this, but only the chunks decide on cores.
    is_near_undecided = np.zeros(n, bool)
    is_in_pair = np.zeros(n, bool)
    stored = PairBuffer(capacity=budget(n))
    for pairs in blocks:
        is_near_undecided[pairs.q] = True

        # Add the weight of `q` to the total of `p`, unless another part counts that pair.
        is_owned = part.owns(members, pairs)
        counter.add(totals, is_full, pairs.p[is_owned], pairs.q[is_owned])

        # Once the cores are known, the pair may link two of them, or a border object to one. That
        # falls to the owners of (p, q) and of (q, p), since only one of them may have it listed:
        # a member that is undecided in one part may be a known core in another.
        ours = pairs.where(part.may_own_either_way(members, pairs, is_owned))
        stored.add(ours)
        is_in_pair[ours.p] = True
        is_in_pair[ours.q] = True
    all_ours = None if stored.overflowed else stored.concatenated()
    return _Surroundings(totals, is_near_undecided, all_ours, is_in_pair)


def _only(is_kept: Mask, whole: SearchedPart) -> SearchedPart:
    """The same part with only these members, renumbered, and the columns that later tasks read."""
    kept = np.flatnonzero(is_kept)
    new_position: Array = np.cumsum(is_kept, dtype=np.int32) - 1
    columns = select(whole.members, "row", "value", "object", "shared", "is_core", "undecided")
    pairs = whole.undecided_pairs
    return SearchedPart(
        members=take(columns, kept),
        clusters=Clusters(whole.clusters.of_member[kept], new_position[whole.clusters.first_cores]),
        candidates=whole.candidates.renumbered(new_position),
        undecided_pairs=None if pairs is None else pairs.renumbered(new_position),
    )


def _report(
    part: Part, members: Table, reported: Rows, local: _LocalClustering, totals: Rows
) -> Table:
    """What their chunks need to tell whether the `reported` members are cores, and of what cluster.

    `others` is the weight counted around a member, or the whole threshold for a known core. `id`
    is the row of the first core of its cluster. A member that is no core here would start its own.
    """
    is_core = local.is_core[reported]
    cluster_of_core = local.clusters.of_member[reported[is_core]]
    first_core = reported.copy()
    first_core[is_core] = local.clusters.first_cores[cluster_of_core]
    others = np.where(is_core, local.counter.threshold, totals[reported])
    return {
        "row": members["row"][reported],
        "weight": members["weight"][reported],
        "others": others.astype(members["weight"].dtype),
        "id": members["row"][first_core],
        "part": np.full(len(reported), part.number, np.int32),
    }


# `merging.link` uses these two as well.


def search_around(is_wanted: Mask, balls: Balls, run: Run) -> Iterator[Pairs]:
    """Each wanted member `p` with each of its other neighbours `q`."""
    if is_wanted.any():
        balls.prepare()
        wanted = np.flatnonzero(is_wanted)
        for pairs in coalesced(run.stream(balls.neighbors, wanted, threads=False)):
            yield pairs.where(pairs.p != pairs.q)


def candidate_cores(job: Job, balls: Balls, touching: Pairs, clusters: Clusters) -> Pairs:
    """Of the cores `q` that each border object `p` touches, those that its rule may yet choose."""
    if callable(job.border):  # A user's function must see every core.
        return touching
    if job.border == "first":  # Only the cluster matters, so its first core stands for all.
        first_cores = clusters.first_cores[clusters.of_member[touching.q]]
        return distinct_pairs(Pairs(touching.p, first_cores))
    rule = border_rule(job.border, balls, _NO_OBJECTS)
    if rule is None:  # With border="noise", no object joins a cluster.
        return Pairs.concatenate([])
    # This is "nearest". Any two cores may be in different clusters, so each gets its own label.
    return rule.choose(touching, np.arange(balls.n))
