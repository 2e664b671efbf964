"""An index over members, as a plugin's search meets it through Incremental and Lookup."""

import numpy as np

import gdbscan as gd
from gdbscan.indexes.growing import SCANS_PER_BUILD


def test_a_plugins_search_scans_the_latest_objects_itself(inject):
    scanned = set()

    class Scan(gd.Search):
        def within(self, rows, eps):
            yield self.space.within(rows, np.arange(self.n), eps)

        def extended(self, space):
            return self.over(space)

        def scanner(self):
            def scan(rows, others, eps):
                scanned.update(others.tolist())
                return self.space.within(rows, others, eps)

            return scan

    class Scanning(gd.Index):
        def cost(self, space, need):
            return 0.0

        def build(self, space, need, run):
            return Scan(space)

    inject(overrides={SCANS_PER_BUILD: np.inf})
    values = [*range(0, 100, 5), 1, 2]
    model = gd.Incremental(1, 3, index=Scanning())
    model.add(values[:20])
    model.add(values[20:21])
    model.add(values[21:])
    assert scanned == {20, 21}
    assert model.result().labels.tolist() == gd.dbscan(values, 1, 3).labels.tolist()


def test_a_scan_in_place_of_the_index_finds_no_removed_member():
    records = [{"a": a, "b": a} for a in range(5)]
    lookup = gd.Lookup(records, "gower", index="mtree")
    lookup.remove([2])
    # The missing value voids the triangle inequality, so the tree cannot answer.
    assert lookup.nearest(1, [{"a": 2, "b": None}])[0].rows.tolist() == [1, 3]
