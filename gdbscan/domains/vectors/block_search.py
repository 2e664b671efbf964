"""`BlockSearch`, the search of the index "blocks", which suits points with many dimensions.

Every question takes three steps. `_queries` prepares a batch of rows, `block_products.py` proposes
pairs from the 16-bit copies of the points, their *sketches*, and the space measures those pairs.

The sketches are stored by *group* of nearby rows, in *panels* of `LANES` rows. A row's *position*
is `panel * LANES + lane`, and a group's last panel may have empty lanes. A *square* is a squared
distance in the units of the sketches: the space's *sum* times `_square_scale`.

Invariant: the sketches only bound each square. Wherever those bounds leave doubt, the exact
distance decides. Importing this file imports numba.
"""

import functools
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Rows, ranges
from gdbscan.domains.vectors.block_products import (
    FLOAT32_MARGIN,
    Proposals,
    SketchFilter,
    SketchQueries,
    propose,
)
from gdbscan.domains.vectors.limits import sums_above
from gdbscan.domains.vectors.sketch import UNDERFLOW, Sketches
from gdbscan.domains.vectors.space import Vectors
from gdbscan.engine.additive import Additive
from gdbscan.engine.one_pass import OnePass
from gdbscan.engine.union_find import CachedLabels
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.indexes import Forest, Search
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES

_BATCH = 384  # This many rows search together, so that their sketches stay in the cache.
_FLOAT32_LARGE = 1e38  # A larger limit is cut to this, which float32 holds.
_SUBNORMAL = 3e-320  # More than a float64 sum loses by underflow.
_UNLABELLED = np.empty(0)


class BlockSearch(Search):
    """The search that the index "blocks" builds.

    After `extended`, the space has *new* rows, from `self.n` on, which can be queries but are never
    found.
    """

    threads = True
    finds_minimum_edges = True
    space: Vectors

    def __init__(self, space: Vectors, run: Run) -> None:
        super().__init__(space)
        self._sketches = Sketches(space.points, run)
        self._projection = self._sketches.projection
        self._square_scale = self._projection.scale**2
        # Squares that differ by no more than this may be one distance.
        self._tie_margin = (space.tie_margin + _SUBNORMAL) * self._square_scale + UNDERFLOW
        self._pairs_per_row = 0.0  # The most that `pairs` has found so far.

    def arranged(self, rows: Rows) -> Rows:
        """These rows in the order of their positions. New rows, from n on, sort with row n - 1."""
        positions = self._sketches.position[np.minimum(rows, self.n - 1)]
        return rows[np.argsort(positions, kind="stable")]

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self.nearest(rows, 0, eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """Each row's k nearest within eps, with their ties. With k = 0, its whole ball."""
        if k >= self.n:
            k = 0
        rows = self.arranged(rows)
        size = _BATCH
        while len(rows):
            pairs = self._whole_balls(rows[:size], k, eps)
            if pairs is None:  # The batch has too many pairs to hold, so try a smaller one.
                size = max(1, size // 4)
            else:
                yield pairs.nearest(k) if k else pairs
                rows = rows[size:]

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """The pairs of some rows with later ones. `joined` gives each row's component so far.

        These `positions`, which are the engine's, index the stored rows with no empty lanes.
        """
        return coalesced(self._later_pairs(positions, eps, joined, with_distances=True))

    def unmeasured_pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """`pairs` with no distances, for which only those near the radius are measured."""
        return coalesced(self._later_pairs(positions, eps, joined, with_distances=False))

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows' components."""
        labels = self._labelled(forest.components.take)

        def search(rows: Rows, k: int) -> Iterator[Pairs]:
            for batch in np.array_split(rows, len(rows) // _BATCH + 1):
                radii = forest.radii(batch)
                queries = self._queries(batch, k, sums_above(self.space, radii))
                for found in self._scan(batch, queries, labels):
                    # An edge weighs at least its length and the core distance of q. `best_edges`
                    # lowers the radii, so they are read again for each block of proposals.
                    is_light = forest.core[found.q] <= forest.radii(batch[found.i])
                    keep = found.are_within(queries.limits) & is_light
                    pairs = self._measured(batch[found.i[keep]], found.q[keep], radii.max())
                    yield forest.best_edges(pairs)

        # One row of each component that has no bound yet finds its nearest outsider, which gives
        # a bound. Then all rows list their balls within the bounds.
        firsts, _ = forest.one_of_each_first(rows[forest.radii(rows) == np.inf])
        yield from run.stream(functools.partial(search, k=1), self.arranged(firsts), threads=True)
        yield from run.stream(functools.partial(search, k=0), self.arranged(rows), threads=True)

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        return _BlockPass(self, eps, balls, core, run) if isinstance(core, Additive) else None

    def extended(self, space: Space) -> Search | None:
        """A copy that takes new rows as queries, or None if their sums would not be exact."""
        vectors = space.view(Vectors)
        return self.over(vectors) if vectors is not None and vectors.is_exact else None

    def _whole_balls(self, rows: Rows, k: int, eps: float) -> Pairs | None:
        """The balls of one batch or, with `k`, a part that holds the nearest. None if too many."""
        queries = self._queries(rows, k, self.space.limit(eps))
        found = []
        size = 0
        for proposals in self._scan(rows, queries, _UNLABELLED):
            found.append(proposals)
            size += len(proposals.i)
            if size > 2 * BLOCK and len(rows) > 1:
                return None
        whole = Proposals(*map(np.concatenate, zip(*found, strict=True)))
        keep = whole.are_within(queries.limits)
        return self._measured(rows[whole.i[keep]], whole.q[keep], eps)

    def _later_pairs(
        self, positions: Rows, eps: float, joined: Joined, with_distances: bool
    ) -> Iterator[Pairs]:
        rows = self._sketches.rows[positions]
        labels = CachedLabels(_UNLABELLED, lambda: self._labelled(joined), self.n / 2)
        # Labels let the kernel skip linked pairs, but looking them up takes a pass over all rows.
        # So they are refreshed after about n / 2 pairs. Charging the pairs that this call can
        # expect makes a dense search look them up at once.
        labels.charge(self._pairs_per_row * len(rows))
        for top in range(0, len(rows), _BATCH):
            batch = rows[top : top + _BATCH]
            queries = self._queries(batch, 0, self.space.limit(eps))
            queries = queries._replace(after=self._sketches.position[batch])
            found = 0
            for i, q, _, upper in self._scan(batch, queries, labels.get()):
                if with_distances:
                    pairs = self._measured(batch[i], q, eps)
                else:
                    pairs = self._confirmed(batch[i], q, upper, eps)
                found += pairs.size
                yield pairs
            labels.charge(found)
            self._pairs_per_row = max(self._pairs_per_row, found / len(batch))

    def _labelled(self, labels_of: Joined) -> Floats:
        """The label at each position, as a float, which is how the kernel compares them."""
        # An empty lane has the row -1. It gets the label of row 0, and the kernel masks it out.
        return labels_of(np.maximum(self._sketches.panels.order, 0)).astype(np.float64)

    @np.errstate(over="ignore")
    def _queries(self, rows: Rows, k: int, sums: float | Floats) -> SketchQueries:
        """The queries of these rows. `sums` are their largest wanted squares, before scaling."""
        if rows.max() < self.n:
            sketched = self._sketches.by_row.take(rows)
        else:  # New rows have no sketches yet.
            sketched = self._projection.empty(len(rows))
            self._projection.sketch(self.space.points[rows], sketched)
        limits = sums * self._square_scale * (1 + FLOAT32_MARGIN) + self._tie_margin
        return SketchQueries(
            sketched=sketched,
            after=np.full(len(rows), -1),
            limits=np.full(len(rows), np.minimum(limits, _FLOAT32_LARGE), np.float32),
            heaps=np.full((len(rows), k), np.inf),
            tie_margin=self._tie_margin,
        )

    def _scan(self, rows: Rows, queries: SketchQueries, labels: Floats) -> Iterator[Proposals]:
        """Multiply a batch with the panels that may be near it, the nearest groups' first."""
        sketches = self._sketches
        first_panel = sketches.first_panel
        if rows.max() < self.n:
            own_groups, home = np.unique(sketches.group[rows], return_inverse=True)
            separation = sketches.separation[own_groups]
            spacing = sketches.spacing[own_groups].min(axis=0)
        else:  # New rows are in no group.
            home = np.zeros_like(rows)
            separation = np.zeros((1, len(first_panel) - 1))
            spacing = separation[0]
        own_labels = labels[sketches.position[rows]] if len(labels) else labels
        filtering = SketchFilter(separation, home, labels, own_labels)

        least = separation.min(axis=0)
        is_later = first_panel[1:] * LANES > queries.after[0]
        groups = np.flatnonzero((least <= queries.limits.max()) & is_later)
        groups = groups[np.argsort(spacing[groups], kind="stable")]
        chosen = ranges(first_panel[groups], first_panel[groups + 1] - first_panel[groups])
        for n_panels, found in propose(sketches.panels, chosen, queries, filtering):
            self.space.calls.value += len(rows) * n_panels * LANES
            yield found

    def _measured(self, p: Rows, q: Rows, eps: float) -> Pairs:
        """The pairs that are within eps, with their exact distances."""
        return Pairs(p, q, self.space.measure(p, q, eps)).within(eps)

    def _confirmed(self, p: Rows, q: Rows, upper: Floats, eps: float) -> Pairs:
        """The pairs within eps, without distances. It measures those that `upper` leaves open."""
        limit = self.space.limit(eps)
        is_near = upper < limit * self._square_scale
        doubtful = np.flatnonzero(~is_near)
        is_near[doubtful] = self.space.sums(p[doubtful], q[doubtful]) <= limit
        return Pairs(p, q).where(is_near)


class _BlockPass(OnePass):
    """The engine's single pass over all pairs, spared the distances that it does not need."""

    def __init__(
        self, search: BlockSearch, eps: float, balls: Neighborhoods, core: Additive, run: Run
    ) -> None:
        super().__init__(balls, core, run)
        self._search = search
        self._eps = eps

    def pairs_at(self, positions: Rows) -> Iterator[Pairs]:
        """`OnePass` calls this for each thread's share of the pairs."""
        return self._search.unmeasured_pairs(positions, self._eps, self.clusters.roots)
