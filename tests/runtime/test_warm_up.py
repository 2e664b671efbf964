"""When a process turns to the compiler, with the disk cache empty and full."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import gdbscan as gd
from gdbscan.registry import registry
from gdbscan.runtime import policy, rates

POINTS = np.random.default_rng(0).random((20_000, 2))
COMPILED = {"grid", "kdtree"}


@pytest.fixture
def new_process(inject):
    """Gives the account of a process that has not started numba, and has imported SciPy."""
    import scipy.spatial  # noqa: F401

    def start(is_cache_full):
        warm_up = policy.WarmUp()
        warm_up.is_cached = lambda key: is_cache_full
        inject(eager=False, warm_up=warm_up, clock=lambda: 0.0)
        return warm_up

    return start


def test_a_loop_turns_to_the_compiler_once_it_has_lost_as_much_as_that_takes(new_process):
    warm_up = new_process(is_cache_full=False)
    first = gd.dbscan(POINTS, 0.01)
    assert first.stats["index"] == "ckdtree"
    assert not warm_up.has_started
    keys = [registry.lookup("index", "grid").warm_up_key(gd.Need(0.01))]
    warm_up.charge_all(keys, rates.COMPILE_INDEX / 2)
    assert gd.dbscan(POINTS, 0.01).stats["index"] == "ckdtree"
    warm_up.charge_all(keys, rates.COMPILE_INDEX / 2)
    last = gd.dbscan(POINTS, 0.01)
    assert last.stats["index"] == "grid"
    assert np.array_equal(first.labels, last.labels)


def test_each_run_that_does_without_shortens_the_wait(new_process):
    warm_up = new_process(is_cache_full=False)
    key = registry.lookup("index", "grid").warm_up_key(gd.Need(0.01))
    before = warm_up.wait(key)
    gd.dbscan(POINTS, 0.01)
    assert before - 1 < warm_up.wait(key) < before


def test_a_job_that_is_longer_than_the_wait_compiles_at_once(new_process):
    new_process(is_cache_full=False)
    points = np.random.default_rng(0).random((100_000, 2))
    assert gd.dbscan(points, 0.2).stats["index"] in COMPILED


def test_the_second_job_takes_what_the_cache_holds(new_process):
    new_process(is_cache_full=True)
    assert gd.dbscan(POINTS, 0.01).stats["index"] == "ckdtree"
    assert gd.dbscan(POINTS, 0.01).stats["index"] in COMPILED


def test_a_lookup_turns_to_the_compiler_too(new_process):
    new_process(is_cache_full=True)
    lookup = gd.Lookup(POINTS)
    used = []
    for _ in range(3):
        lookup.within(0.01, POINTS[:2000])
        used.append(lookup.stats["index"])
    assert used[0] == "ckdtree" and used[-1] in COMPILED


def test_a_route_of_its_own_asks_the_same_policy(new_process):
    new_process(is_cache_full=False)
    answers = [policy.compiles(("route",), 10_000, without=1.0, compiling=2.0) for _ in range(4)]
    assert answers == [False, True, True, True]


def printed(script, cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "GDBSCAN_COMPILE": ""}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


SHORT_JOBS = """
import sys
import numpy as np
import gdbscan as gd

rng = np.random.default_rng(0)
names = ["".join(row) for row in rng.choice(list("abcdefgh"), (4000, 9))]
gd.dbscan(rng.random((20_000, 2)), 0.01)
gd.dbscan(names, 0.1, metric="jaro_winkler")
gd.hdbscan(rng.random((5000, 10)))
print("numba" in sys.modules)
"""


def test_short_jobs_in_a_new_container_never_import_numba(tmp_path):
    assert printed(SHORT_JOBS, tmp_path) == "False\n"


def test_a_later_process_knows_what_an_earlier_one_compiled_to_the_end(tmp_path):
    script = """
import contextlib
import gdbscan as gd
from gdbscan.runtime import policy
from gdbscan.runtime.warm_up import WarmUp
print(WarmUp().wait(("index", True)) < 1, WarmUp().wait(("index", False)) < 1)
warm_up = WarmUp()
with policy.using(warm_up=warm_up):
    with contextlib.suppress(KeyboardInterrupt), gd.Run():
        warm_up.finish(("index", False))
        with gd.Run():
            pass
        raise KeyboardInterrupt  # It comes before the kernels have compiled.
    assert warm_up.wait(("index", False)) > 1
    with gd.Run():
        warm_up.finish(("index", True))
"""
    assert printed(script, tmp_path) == "False False\n"
    assert printed(script, tmp_path) == "True False\n"


def test_a_batch_of_queries_for_the_nearest_is_charged_as_one_pass(new_process):
    warm_up = new_process(is_cache_full=False)
    lookup = gd.Lookup(POINTS)
    lookup.nearest(3, POINTS[:2000])
    key = registry.lookup("index", "kdtree").warm_up_key(gd.Need(np.inf, 3))
    before = warm_up.wait(key)
    lookup.nearest(3, POINTS[:2000])
    assert lookup.stats["index"] == "ckdtree"
    # The reason has the estimate for all members, of which the batch is a tenth.
    estimate = float(re.search(r"ckdtree (\S+) s", lookup.stats["reason"])[1])
    assert 0 < before - warm_up.wait(key) < estimate / 4
