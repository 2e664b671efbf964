"""Keeps the density at each point of an `Incremental`, and so the cores, clusters and borders.

A *point* is a row of the metric's space. It stands for one object, or for many that are equal. Its
*ball* holds the points within eps. As in Ester et al. (1998), each point keeps the *total* weight
in its ball. An update changes only the totals around it, and only those points can become cores or
cease to be. The alternative to an update is a *fresh start*, which builds a new `PointSet`.

In dense data, exact totals would take nearly all pairs. There a point with much more weight around
it than a core needs gets a *partial* total, which is a lower bound. Once deletions have taken that
bound below the threshold, a fresh start is due.

Invariant: a live point is a core exactly when its total reaches the threshold. A `WeightScale`
makes the weights integers, so a total is the same in whatever order they have come and gone.
"""

import math

import numpy as np

from gdbscan.arrays import Mask, Rows, distinct, run_starts
from gdbscan.data import Data
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import border_rule
from gdbscan.engine.gdbscan import NOISE, gdbscan
from gdbscan.engine.union_find import DisjointSets
from gdbscan.growable import Columns
from gdbscan.incremental.balls import CachedBalls
from gdbscan.incremental.clusters import ClusterIds, FreshStartDue
from gdbscan.incremental.duplicates import Contents
from gdbscan.incremental.journal import Journal, shallow
from gdbscan.pairs import Pairs
from gdbscan.predicates.weights import WeightScale
from gdbscan.runtime import policy, rates
from gdbscan.runtime.run import Run

SPARE_NEIGHBORS = policy.Tunable(256)
"""How many neighbours a point with a partial total can lose before its bound runs out."""
SPLIT_TIME_LIMIT = policy.Tunable(1.0)
"""How many times as long as a fresh start the search for splits may take."""

_STALE = -2  # As a `nearest_core`: it is unknown, and must be searched for again.
_NO_OBJECTS = Data([])  # The rule "nearest" does not look at the objects.

# These estimates, in seconds, decide between an update and a fresh start.
_PER_OBJECT = 20 * rates.PYTHON_CALL  # The bookkeeping for one inserted or deleted object.
_PER_PAIR = 2 * rates.PAIR  # Each pair in its ball is visited for the totals and for the clusters.
_RESTART_MARGIN = 10 * rates.SETUP  # Added to a fresh start, so that small sets rarely take one.

# The most balls to prefetch for each lost core. One search for this many costs little more than a
# search for one.
_PREFETCHED = 64


class PointSet:
    """The points, clustered when they are made and kept so by `update`.

    Attributes
    ----------
    table : Columns
        For each point: how many `objects` it stands for, the `oldest` of them and their `weight`;
        the `total` weight in its ball, and whether that is `partial`; its `cluster` id if it is a
        core, or else NOISE; and the `nearest_core` in its ball, which is NOISE if there is none.
    next_id : int
        The first cluster id that has never been given out.
    """

    def __init__(self, balls: CachedBalls, scale: WeightScale, contents: Contents, run: Run):
        clock = policy.current().clock
        started = clock()
        n = balls.space.n
        self.balls = balls
        self.scale = scale
        self.next_id = 0
        self.table = Columns(
            **contents._asdict(),
            total=np.zeros(n, contents.weight.dtype),
            partial=np.zeros(n, bool),
            cluster=np.full(n, NOISE),
            nearest_core=np.full(n, _STALE),
        )
        self._threshold = scale.threshold
        self._density = self._density_if_high()
        if self._has_partial_totals:
            self._cluster_dense(run)
        else:
            self._cluster_sparse(run)
        self._seconds_per_point = (clock() - started) / n

    @property
    def _has_partial_totals(self) -> bool:
        return self._density > 0

    # A fresh start. It writes provisional numbers to `table.cluster`, which `State` turns into ids.

    def _density_if_high(self) -> float:
        """The share of all pairs that are neighbours, if partial totals pay, or else 0."""
        n, large_ball = self.table.n, 2 * SPARE_NEIGHBORS()
        if self.table.weight.dtype == object or self._threshold <= 0 or n <= large_ball:
            return 0
        share = self.balls.space.share(self.balls.eps)
        return share if share * n > large_ball else 0

    def _cluster_sparse(self, run: Run) -> None:
        """Add up every ball, and link the cores."""
        self._add_up_totals(run)
        is_core = self.table.total >= self._threshold
        cores = np.flatnonzero(is_core)
        if self.balls.cache.has(cores).all():
            sets = DisjointSets(self.table.n)
            for p, q, _ in self.balls.cache.balls(cores):
                sets.link(p, q, is_core)
            self.table.cluster[cores] = sets.roots(cores)
        else:  # The engine needs far fewer than all pairs.
            among_cores = self.balls.for_engine(run).take(cores)
            all_are_cores = Additive(np.ones_like(cores), 1)
            labels, _ = gdbscan(among_cores, all_are_cores, border=None, run=run)
            self.table.cluster[cores] = labels

    def _cluster_dense(self, run: Run) -> None:
        """Let the engine find the clusters, and the points that have weight to spare."""
        table = self.table
        balls = self.balls.for_engine(run)

        def clustered(threshold: int) -> tuple[Rows, Mask]:
            """Each point's label, and whether its ball weighs at least `threshold`."""
            core = Additive(np.minimum(table.weight, threshold), threshold)
            return gdbscan(balls, core, border=None, run=run)

        # A point with this much weight in its ball gets it as a partial total.
        plenty = self._threshold + SPARE_NEIGHBORS() * math.ceil(table.weight.mean())
        labels, _ = clustered(self._threshold)
        _, has_plenty = clustered(plenty)
        table.cluster[:] = labels
        table.partial[:] = has_plenty
        table.total[has_plenty] = plenty
        self._add_up_totals(run)

    def _add_up_totals(self, run: Run) -> None:
        table = self.table
        for p, q, _ in self.balls.within(np.flatnonzero(~table.partial), run):
            np.add.at(table.total, p, table.weight[q])

    @property
    def restart_cost(self) -> float:
        """The seconds that a fresh start would take now."""
        return _RESTART_MARGIN + self._seconds_per_point * self.table.n

    def update_cost(self, count: int) -> float:
        """The seconds that inserting or deleting so many objects would take."""
        ball_size = self._density * self.table.n
        return count * (_PER_OBJECT + ball_size * _PER_PAIR)

    # Updates.

    def extended(self, balls: CachedBalls) -> "PointSet":
        """A copy with an empty point for each new row of these balls."""
        new = shallow(self)
        new.balls = balls
        count = balls.space.n - self.table.n
        new.table = self.table.appended(count, cluster=NOISE, nearest_core=_STALE)
        return new

    def contents(self, points: Rows) -> Contents:
        table = self.table
        return Contents(table.objects[points], table.oldest[points], table.weight[points])

    def update(
        self, points: Rows, contents: Contents, n_new: int, run: Run, journal: Journal
    ) -> None:
        """Give these ascending points new contents, and update the totals and the clusters.

        The last `n_new` rows of the table have just been appended. It may raise `FreshStartDue`.
        """
        table = self.table
        change = contents.weight - table.weight[points]
        journal.write(table.objects, points, contents.objects)
        journal.write(table.oldest, points, contents.oldest)
        journal.write(table.weight, points, contents.weight)
        first_new = table.n - n_new
        if n_new:
            self.balls.prefetch(np.arange(first_new, table.n), run)
            self.balls.cache.link_back(first_new)

        # The journal also tells which totals were written. A changed point may cease to be a core
        # even if its total stays, so it is entered there in any case.
        journal.save(table.total, points)
        for p, q, _ in self.balls.within(points, run):
            self._forget_nearest_cores(q)
            # The changed point `p` passes its change on to the total of each `q` in its ball.
            passed_on = change[points.searchsorted(p)]
            if n_new:
                # A new point has no total to change. It adds up its whole ball, where it is `p`.
                is_new_p = p >= first_new
                is_new_q = q >= first_new
                journal.add(table.total, p, np.where(is_new_p, table.weight[q], 0))
                passed_on[is_new_q] = 0
            journal.add(table.total, q, passed_on)
        self._update_cores(journal.written(table.total), run, journal)

    def _update_cores(self, points: Rows, run: Run, journal: Journal) -> None:
        """Find which of these points have become cores or ceased to be, and update the clusters."""
        table = self.table
        is_live = table.objects[points] > 0
        is_core = is_live & (table.total[points] >= self._threshold)
        if self._has_partial_totals and (table.partial[points] & is_live & ~is_core).any():
            raise FreshStartDue
        was_core = table.cluster[points] != NOISE
        lost = points[was_core & ~is_core]
        gained = points[is_core & ~was_core]
        clusters = ClusterIds(table.cluster, self.next_id, journal)
        if len(lost):
            self._delete_cores(lost, clusters, run)
        if len(gained):
            self._insert_cores(gained, clusters, run)
        self.next_id = clusters.next_id

    def _delete_cores(self, lost: Rows, clusters: ClusterIds, run: Run) -> None:
        # The search for splits starts from the cores around these, so their balls are cached first.
        seeds = np.empty(0, np.intp)
        for _, q, _ in self.balls.within(lost, run):
            self._forget_nearest_cores(q)
            if len(seeds) + len(q) < _PREFETCHED * len(lost):
                seeds = np.concatenate([seeds, q[self.table.cluster[q] != NOISE]])
        self.balls.prefetch(seeds, run)
        time_limit = SPLIT_TIME_LIMIT() * self.restart_cost
        clusters.delete_cores(lost, lambda point: self.balls.ball(point, run), time_limit)

    def _insert_cores(self, gained: Rows, clusters: ClusterIds, run: Run) -> None:
        insertion = clusters.begin_insertion(gained)
        for pairs in self.balls.within(gained, run):
            self._forget_nearest_cores(pairs.q)
            insertion.link(pairs)
        clusters.end_insertion(insertion)

    def _forget_nearest_cores(self, points: Rows) -> None:
        # This skips the journal, since a needless stale mark only costs a search.
        self.table.nearest_core[points] = _STALE

    # Borders, which are worked out only when they are asked for.

    def cluster_ids(self, points: Rows, run: Run) -> Rows:
        """The cluster of each point: a core's own, or that of the nearest core in its ball."""
        cluster, nearest_core = self.table.cluster, self.table.nearest_core
        ids = cluster[points]
        positions = (ids == NOISE).nonzero()[0]
        if not len(positions):
            return ids
        others = points[positions]
        if len(stale := distinct(others[nearest_core[others] == _STALE])):
            nearest_core[stale] = self._nearest_cores(stale, run)
        cores = nearest_core[others]
        ids[positions] = np.where(cores == NOISE, NOISE, cluster[cores])
        return ids

    def _nearest_cores(self, points: Rows, run: Run) -> Rows:
        """For each of these ascending points, the nearest core in its ball, or NOISE."""
        touching: list[Pairs] = []
        for pairs in self.balls.within(points, run):
            to_cores = (self.table.cluster[pairs.q] != NOISE).nonzero()[0]
            if len(to_cores):
                touching.append(pairs.where(to_cores))
            if sum(block.size for block in touching) > 2 * len(points):  # Memory stays linear.
                touching = [self._one_core_each(touching, run)]
        cores = np.full(len(points), NOISE)
        if touching:
            nearest = self._one_core_each(touching, run)
            cores[points.searchsorted(nearest.p)] = nearest.q
        return cores

    def _one_core_each(self, blocks: list[Pairs], run: Run) -> Pairs:
        """The nearest core `q` of each `p`."""
        touching = blocks[0] if len(blocks) == 1 else Pairs.concatenate(blocks)
        # This keeps the nearest core of each `p`, and all that tie with it.
        near = touching.nearest(1) if touching.size > 1 else touching
        borders = near.p[run_starts(near.p)]
        has_ties = len(borders) < near.size
        return self._without_ties(near, borders, run) if has_ties else near

    def _without_ties(self, tied: Pairs, borders: Rows, run: Run) -> Pairs:
        """For each of the ascending `borders` in `tied.p`, the core `q` that a fresh run picks."""
        # The engine's rule ranks the cores, and never looks a border up. So it gets the cores
        # alone, and its time does not grow with the set. They go by age, as in a fresh run.
        ages = self.table.oldest[tied.q]
        _, first, core_numbers = np.unique(ages, return_index=True, return_inverse=True)
        cores = tied.q[first]
        rule = border_rule("nearest", self.balls.for_engine(run).take(cores), _NO_OBJECTS)
        assert rule is not None
        # A later split may part any two cores, so each has a label of its own. The rule reads only
        # the labels of cores, but sizes an array for the borders by the number of labels.
        labels = np.arange(max(len(borders), len(cores)))
        border_numbers = borders.searchsorted(tied.p)
        chosen = rule.choose(Pairs(border_numbers, core_numbers, tied.distance), labels)
        return Pairs(borders[chosen.p], cores[chosen.q], chosen.distance)
