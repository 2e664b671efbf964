"""Threads, progress, Ctrl-C and forks."""

import _thread
import contextlib
import gc
import io
import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from oracle import outcome

import gdbscan as gd
from gdbscan.registry import registry
from gdbscan.runtime import jit
from gdbscan.runtime.progress import QUIET_SECONDS

WORDS = ["".join(random.Random(seed).choices("abcdef", k=6)) for seed in range(4000)]


def close(a, b):
    return abs(a - b) <= 1


@pytest.mark.parametrize("index", ["auto", "brute"])
def test_threads_change_nothing(index, budget):
    alone = gd.dbscan(WORDS, 1, 6, index=index, n_jobs=1)
    assert set(alone.roles) == {"core", "border", "noise"}
    for n_jobs in (None, 2, 7, -99):
        assert outcome(gd.dbscan(WORDS, 1, 6, index=index, n_jobs=n_jobs)) == outcome(alone)


def test_a_users_functions_run_on_the_calling_thread(budget):
    threads = set()

    def spy(result):
        def function(*args):
            threads.add(threading.get_ident())
            return result

        return function

    ball, words = gd.Ball(1), WORDS[:3000]
    for near, core, by in [
        (ball & spy(True), gd.MinPoints(4), None),
        (ball & gd.Ball(1, spy(0)), gd.MinPoints(4), lambda word: word[0]),
        (ball | gd.Neighbors(spy([])), gd.MinPoints(4), None),
        (ball, gd.MinPoints(4) & spy(True), None),
    ]:
        gd.cluster(words, near, core, by=by, n_jobs=4, progress=spy(None)).representatives()
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize("role", ["where", "metric", "core", "within groups"])
def test_a_function_that_opts_in_runs_on_other_threads(role):
    threads = set()

    def function(a, b):
        if a % 50 == 0:
            time.sleep(1e-5)
        threads.add(threading.get_ident())
        return role == "metric"

    near, core = {
        "where": (gd.Where(function, threads=True), gd.MinPoints(2)),
        "metric": (gd.Ball(0, gd.Metric(function, threads=True)), gd.MinPoints(2)),
        "core": (gd.Ball(1, index="brute"), gd.Core(function, threads=True)),
        "within groups": (
            gd.Same(lambda x: x % 2) & gd.Ball(999) & gd.Where(function, threads=True),
            gd.MinPoints(2),
        ),
    }[role]
    gd.cluster(range(2000 if role == "core" else 300), near, core, n_jobs=2)
    assert threads - {threading.get_ident()}


def test_calls_from_several_threads_at_once():
    def run(min_samples):
        return outcome(gd.dbscan(WORDS, 1, min_samples, n_jobs=2))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(run, range(2, 8))) == list(map(run, range(2, 8)))


def labels_of_words():
    return gd.dbscan(WORDS, 1, 6, n_jobs=2).labels.tolist()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_call_after_a_fork_while_another_thread_registers_a_plugin(register):
    entered = threading.Event()

    class Slow:
        @gd.hookimpl
        def gdbscan_metrics(self):
            entered.set()
            time.sleep(0.2)
            return {"slow": close}

    labels = labels_of_words()
    thread = threading.Thread(target=register, args=[Slow()])
    thread.start()
    entered.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        thread.join()
        assert pool.apply_async(labels_of_words).get(timeout=30) == labels
    assert registry.lookup("metric", "slow") is close


@pytest.mark.parametrize("core", [gd.MinPoints(3), lambda p, near: len(near) >= 3])
def test_progress_only_advances_and_ends_at_its_total(core, budget):
    calls = []
    gd.cluster(range(400), close, core, progress=lambda *call: calls.append(call))
    assert len(calls) > 2
    assert all(a[0] < b[0] and a[1] <= b[1] for a, b in itertools.pairwise(calls))
    assert all(done <= total for done, total in calls)
    assert calls[-1][0] == calls[-1][1]


@pytest.mark.parametrize(
    ("progress", "terminal", "long", "shown"),
    [
        (True, False, False, True),
        (None, True, True, True),
        (None, True, False, False),
        (None, False, True, False),
        (False, True, True, False),
    ],
)
def test_when_the_bar_shows(progress, terminal, long, shown, monkeypatch, inject):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: terminal})()
    inject(overrides={QUIET_SECONDS: 0 if long else np.inf})
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with contextlib.redirect_stderr(stream):
        gd.cluster(range(50), close, gd.MinPoints(2), progress=progress)
    assert "/50" in stream.getvalue() if shown else stream.getvalue() == ""


@pytest.mark.parametrize("threads", [False, True])
def test_ctrl_c_stops_a_run_and_its_workers(threads):
    calls = itertools.count()
    earlier_threads = set(threading.enumerate())

    def slow(a, b):
        if next(calls) == 1000:
            _thread.interrupt_main()
        time.sleep(1e-4)
        return 5

    with pytest.raises(KeyboardInterrupt):
        gd.dbscan(range(400), 1, metric=gd.Metric(slow, threads=threads), n_jobs=2)
    for thread in set(threading.enumerate()) - earlier_threads:
        if thread.name.startswith("gdbscan"):
            thread.join()
    assert next(calls) < 400 * 399 / 2 / 4
    assert gd.dbscan(["a", "b"], 1, 2).n_clusters == 1


@pytest.mark.parametrize("progress", [True, False])
def test_a_wait_for_the_compiler_is_explained_once(progress, capsys):
    def fresh():
        scope = {"__name__": "gdbscan.fresh"}  # it has no file, and so no cache
        exec("def one(): return 1", scope)
        return jit.kernel(scope["one"])

    with gd.Run(progress=progress):
        assert fresh()() + fresh()() == 2
    assert capsys.readouterr().err.count("Compiling") == progress
    assert not jit.watchers


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError])
def test_what_a_signal_raises_during_a_kernel_reaches_the_caller(kind):
    def handler(*_):
        raise kind

    _spin(1)
    old = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        with pytest.raises(kind):
            _spin(30_000_000)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, old)


@jit.kernel
def _spin(steps):
    total = np.ones(1)
    for _ in range(steps):
        total[0] = np.sqrt(total[0] + 1)
    return total, total.copy()


@pytest.mark.parametrize("is_on", [True, False])
def test_the_cycle_collector_is_left_as_it_was(is_on, tmp_path):
    result = gd.dbscan([{1}, {1}, {2}], 0, 2)
    (gc.enable if is_on else gc.disable)()
    try:
        result.canonical()
        result.save(tmp_path / "sets")
        with pytest.raises(ValueError, match="does not ask"):
            gd.load(tmp_path / "sets", key=len)
        assert gc.isenabled() == is_on
    finally:
        gc.enable()


def test_a_call_in_a_spawned_process():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(labels_of_words).get(timeout=60) == labels_of_words()


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    for name in ("OMP", "OPENBLAS", "MKL", "BLIS"):
        monkeypatch.delenv(f"{name}_NUM_THREADS", raising=False)
    with threadpoolctl.threadpool_limits(8):
        yield


def blas_threads():
    return {
        pool["num_threads"]
        for pool in threadpoolctl.threadpool_info()
        if pool["user_api"] == "blas"
    }


def test_every_core_means_those_that_the_process_may_use(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert (gd.Run(-1).workers, gd.Run(3).workers) == (1, 3)


def test_the_limits_of_native_thread_pools_are_heeded(eight_cores, monkeypatch):
    assert (gd.Run(-1).workers, gd.Run(-2).workers) == (8, 7)
    with threadpoolctl.threadpool_limits(3):
        assert gd.Run(-1).workers == 3
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert gd.Run(-1).workers == 2


def test_n_jobs_limits_blas_until_the_last_run_ends(eight_cores):
    if not blas_threads():
        pytest.skip("NumPy has no BLAS that threadpoolctl knows")
    first, second = gd.Run(1).__enter__(), gd.Run(1).__enter__()
    assert gd.Run(-1).workers == 8
    first.__exit__()
    assert blas_threads() == {1}
    second.__exit__()
    assert blas_threads() == {8}


def test_the_least_of_nested_limits_on_blas_holds(eight_cores):
    if not blas_threads():
        pytest.skip("NumPy has no BLAS that threadpoolctl knows")
    with gd.Run(3):
        with gd.Run(5):
            assert blas_threads() == {3}
            with gd.Run(2):
                assert blas_threads() == {2}
            assert blas_threads() == {3}
        assert blas_threads() == {3}
    with gd.Run(20):
        assert blas_threads() == {8}


@pytest.mark.parametrize("is_busy", [True, False])
def test_only_a_search_that_waits_gets_more_threads_than_processors(is_busy, monkeypatch):
    monkeypatch.setattr(time, "thread_time", time.perf_counter if is_busy else lambda: 0.0)
    processors = os.cpu_count()
    under_way, counts = set(), []

    def produce(rows):
        under_way.add(rows[0])
        time.sleep(0.04)  # This is longer than a chunk should be, so chunks stay at 64 rows.
        counts.append(len(under_way))
        under_way.remove(rows[0])
        yield len(rows)

    rows = np.arange(64 * 4 * (processors + 6))
    assert sum(gd.Run(processors + 6).stream(produce, rows, threads=True)) == len(rows)
    assert (max(counts) <= processors + 1) == is_busy


SHORT_PASSES = """
import itertools, sys, time
import numpy as np
from gdbscan.runtime.run import Run

ticks = itertools.count()
time.perf_counter = lambda: next(ticks) / 1000  # Each reading of the clock takes a millisecond.
passes = 0
while "joblib" not in sys.modules and passes < 1000:
    with Run(n_jobs=-1) as run:
        list(run.stream(lambda rows: [rows], np.arange(300), threads=True))
    passes += 1
print(passes)
"""


def test_short_passes_go_without_threads_only_until_that_has_cost_an_import():
    passes = int(subprocess.check_output([sys.executable, "-c", SHORT_PASSES]))
    assert 1 < passes < 1000
