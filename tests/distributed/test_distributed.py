"""`executor=` and Dask collections give the local result.

Most collections run on Dask's synchronous scheduler, which takes the same tasks. One cluster of two
worker processes on loopback serves the tests that need processes.
"""

import gc
import multiprocessing
import os
import pickle
import random
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import psutil
import pytest
from command import run  # noqa: F401
from distributed import Client, LocalCluster
from oracle import paper_gdbscan
from rapidfuzz.distance import Levenshtein

import gdbscan as gd
from gdbscan.data.strings import StringColumn
from gdbscan.distributed import workers
from gdbscan.distributed.layout import MOST_COPIES
from gdbscan.distributed.pool import Pool
from gdbscan.distributed.signatures import SignatureCover
from gdbscan.distributed.spaces import RemoteSpace
from gdbscan.distributed.task_graph import MOST_DIRECT
from gdbscan.runtime import policy
from gdbscan.runtime.run import Run

pytestmark = pytest.mark.slow

BORDERS = ["nearest", "first", "noise", lambda obj, cores: cores[-1]]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Even with no dashboard the scheduler serves health checks, by default on every interface.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


def lattice(n, side, d=2, seed=0):
    """Whole coordinates, so that distances tie and points repeat."""
    return np.random.default_rng(seed).integers(side, size=(n, d)).astype(float)


def words(n, longest=9, letters="abcé", seed=0):
    rng = random.Random(seed)
    roots = ["".join(rng.choices(letters, k=rng.randint(0, longest))) for _ in range(n // 6)]
    found = []
    for word in rng.choices(roots, k=n):
        for _ in range(rng.randrange(4)):
            at = rng.randint(0, len(word))
            word = word[:at] + rng.choice(["", *letters]) + word[at + rng.randrange(2) :]
        found.append(word)
    return found


def chunked(objects, chunks=6):
    if isinstance(objects, np.ndarray):
        return da.from_array(
            objects, chunks=(-(-len(objects) // chunks), *[1] * (objects.ndim - 1))
        )
    return db.from_sequence(objects, npartitions=chunks)


def assert_same(ours, local, client=None):
    labels, is_core = dask.compute(ours.labels, ours.is_core, scheduler=client)
    assert is_core.tolist() == local.is_core.tolist()
    assert labels.tolist() == local.labels.tolist()
    assert ours.n_clusters == local.n_clusters


def in_parts(objects, *arguments, chunks=6, executor=None, **options):
    """The statistics of a run in parts, which must agree with a local run that has structure."""
    local = gd.dbscan(objects, *arguments, **options)
    ours = gd.dbscan(chunked(objects, chunks), *arguments, executor=executor, **options)
    assert_same(ours, local, executor)
    assert local.n_clusters > 1 and not local.is_core.all()
    return ours.stats


def test_the_cluster_listens_on_loopback_only(client):
    def hosts():
        sockets = psutil.Process().net_connections()
        return {one.laddr.ip for one in sockets if one.status == "LISTEN"}

    assert hosts().union(*client.run(hosts).values()) == {"127.0.0.1"}


# Costly functions


def remote_gap():
    """A lambda, which fails in this process."""
    here = os.getpid()
    return lambda a, b: abs(a - b) if os.getpid() != here else 1 / 0


def gap(a, b):
    return abs(a - b)


NUMBERS = np.random.default_rng(1).integers(300, size=90).tolist()


@pytest.mark.parametrize("triangle", [False, True])
def test_workers_make_every_call_of_a_metric(client, triangle):
    metric, index = gd.Metric(remote_gap(), triangle), "vptree" if triangle else "auto"
    ours = gd.dbscan(NUMBERS, 4, 4, metric=metric, index=index, border="first", executor=client)
    labels, cores = paper_gdbscan(
        NUMBERS, lambda p, q: gap(NUMBERS[p], NUMBERS[q]) <= 4, lambda p, near: len(near) >= 4
    )
    assert ours.labels.tolist() == labels and ours.is_core.tolist() == cores
    assert ours.stats["tasks"] > 0
    assert not any(client.run(workers.cached_names).values())


def test_hierarchies(client):
    ours, local = (
        gd.optics(NUMBERS, 4, metric=remote_gap(), executor=client),
        gd.optics(NUMBERS, 4, metric=gap),
    )
    assert ours.order.tolist() == local.order.tolist()
    assert ours.reachability.tolist() == local.reachability.tolist()
    metric = gd.Metric(remote_gap(), triangle=True)
    ours, local = (
        gd.hdbscan(NUMBERS, 4, metric=metric, executor=client),
        gd.hdbscan(NUMBERS, 4, metric=gap),
    )
    assert_same(ours, local)
    assert ours.probabilities.tolist() == local.probabilities.tolist()


def test_both_predicates_and_answers_that_have_no_pickle(client):
    def clustered(distance, **options):
        near = gd.Where(lambda a, b: re.match("[0-4]$", str(distance(a, b))), symmetrize="both")
        dense = gd.Core(lambda p, near: sum(distance(p, q) for q in near) > 5)
        return gd.cluster(NUMBERS, near & gd.Ball(3), dense, **options)

    assert_same(clustered(remote_gap(), executor=client), clustered(gap))


def test_bounds_cutoffs_and_batches(client):
    def clustered(distance, **options):
        metric = gd.Metric(
            lambda a, b, cutoff: np.minimum(distance(a, b), cutoff + 1),
            lower_bound=lambda a, b: distance(a, b) / 2,
            batch=True,
        )
        return gd.dbscan(np.array(NUMBERS), 4, 4, metric=metric, **options)

    assert_same(clustered(remote_gap(), executor=client), clustered(gap))


def test_a_plugin_that_only_the_caller_has(client, register):
    class Plugin:
        @gd.hookimpl
        def gdbscan_metrics(self):
            return {"gap": gd.Metric(lambda a, b: abs(a - b), triangle=True)}

    register(Plugin())
    local = gd.dbscan(NUMBERS, 4, 4, metric="gap")
    for data in NUMBERS, chunked(NUMBERS):
        assert_same(gd.dbscan(data, 4, 4, metric="gap", executor=client), local, client)


def test_graphs(client):
    graph = nx.planted_partition_graph(5, 12, 0.7, 0.03, seed=0)
    ours, local = gd.scan(graph, 0.6, executor=client), gd.scan(graph, 0.6)
    assert_same(ours, local)
    assert ours.hubs.tolist() == local.hubs.tolist() and ours.stats["tasks"] > 0

    graphs = [nx.gnp_random_graph(3 + seed % 4, 0.5, seed) for seed in range(12)] * 2
    ours = gd.dbscan(graphs, 1, 5, metric="graph_edit", executor=client)
    assert_same(ours, gd.dbscan(graphs, 1, 5, metric="graph_edit"))
    assert ours.stats["tasks"] > 0 and len(ours.representatives()) == ours.n_clusters


def test_an_exception_on_a_worker_reaches_the_caller(client):
    def faulty(a, b):
        if 77 in (a, b) and abs(a - b) == 1:
            raise KeyError("no such alignment")
        return abs(a - b)

    for data in range(100), chunked(list(range(100))):
        with pytest.raises(KeyError, match="no such alignment"):
            gd.dbscan(data, 2, metric=faulty, executor=client)
    with pytest.raises(ValueError, match=r"gave nan for row \d+"):
        gd.dbscan(NUMBERS, 2, metric=lambda a, b: np.nan, executor=client)
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent to the workers"):
        gd.dbscan(NUMBERS, 2, metric=lambda a, b: lock.locked(), executor=client)
    assert not any(client.run(workers.cached_names).values())


@pytest.mark.parametrize("collection", [False, True])
def test_a_worker_that_dies_changes_no_label(client, tmp_path, collection):
    mark, objects = tmp_path / "died", list(enumerate(NUMBERS))
    fatal = min((abs(a - b), {i, j}) for i, a in objects[40:] for j, b in objects[40:i])[1]

    def distance(a, b):
        if {a[0], b[0]} == fatal and not mark.exists():
            mark.touch()
            os._exit(1)
        return abs(a[1] - b[1])

    data = chunked(objects) if collection else objects
    ours = gd.dbscan(data, 4, 4, metric=distance, executor=client)
    assert mark.exists()
    assert_same(ours, gd.dbscan(objects, 4, 4, metric=distance), client)
    client.wait_for_workers(2, timeout=120)


def test_a_result_may_be_lost_on_its_worker_once_it_has_arrived(client, monkeypatch):
    gather = client._gather

    async def gather_and_lose(futures, **options):
        results = await gather(futures, **options)
        for future in futures:
            client._handle_lost_data(future.key)  # The scheduler sends this when a worker dies.
        return results

    monkeypatch.setattr(client, "_gather", gather_and_lose)
    ours = gd.dbscan(NUMBERS, 4, 4, metric=remote_gap(), executor=client)
    assert_same(ours, gd.dbscan(NUMBERS, 4, 4, metric=gap))


def test_a_process_pool_gets_the_objects_once_each(tmp_path):
    def arrive():
        with open(tmp_path / "arrivals", "a") as file:
            print(os.getpid(), file=file)
        return distance

    class Traveller:
        def __call__(self, a, b):
            raise AssertionError("called at home")

        def __reduce__(self):
            return arrive, ()

    distance = remote_gap()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        ours = gd.dbscan(NUMBERS, 4, 4, metric=Traveller(), executor=pool)
    assert_same(ours, gd.dbscan(NUMBERS, 4, 4, metric=gap))
    arrivals = (tmp_path / "arrivals").read_text().split()
    assert len(arrivals) == len(set(arrivals)) < ours.stats["tasks"]


def test_a_function_is_never_entered_twice_at_once():
    inside = threading.Lock()

    def distance(a, b):
        assert inside.acquire(blocking=False)
        time.sleep(0)
        inside.release()
        return abs(a - b)

    with ThreadPoolExecutor(4) as pool:
        ours = gd.dbscan(NUMBERS, 4, 4, metric=distance, executor=pool)
        assert_same(gd.dbscan(chunked(NUMBERS), 4, 4, metric=distance, executor=pool), ours)
    assert_same(ours, gd.dbscan(NUMBERS, 4, 4, metric=gap))


def test_a_result_outlives_its_executor():
    with ThreadPoolExecutor(2) as pool:
        ordering = gd.optics(NUMBERS, 4, metric=gap, executor=pool)
        ours = gd.dbscan(NUMBERS, 4, 4, metric=gap, executor=pool)
    local = gd.dbscan(NUMBERS, 4, 4, metric=gap)
    assert_same(ordering.cut(4), local)
    assert ours.canonical() == local.canonical()
    assert ours.predict([5, 150]).tolist() == local.predict([5, 150]).tolist()
    assert pickle.loads(pickle.dumps(ours)).canonical() == local.canonical()


@pytest.mark.parametrize("collection", [False, True])
def test_an_interrupt_leaves_no_work_behind(client, collection):
    def interrupt(done, total):
        raise KeyboardInterrupt

    data = chunked(NUMBERS) if collection else NUMBERS
    with pytest.raises(KeyboardInterrupt) as caught:
        gd.dbscan(data, 4, metric=remote_gap(), executor=client, progress=interrupt)
    gc.collect()  # the results of earlier tests
    for _ in range(500):
        if not client.cluster.scheduler.tasks:
            break
        time.sleep(0.02)
    assert caught.traceback and not client.cluster.scheduler.tasks


@pytest.fixture
def ctrl_c():
    """A shell's background job starts with the signal ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("on_threads", [False, True])
def test_an_interrupt_stops_the_parts_that_are_running(client, tmp_path, ctrl_c, on_threads):
    calls = tmp_path / "calls"
    calls.touch()

    def distance(a, b):
        time.sleep(0.001)  # so that a part takes minutes
        with calls.open("a") as file:
            file.write(".")
        return abs(a - b)

    def interrupt():
        while calls.stat().st_size < 600:  # more than the checks of the metric make
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
        executor = pool if on_threads else client
        gd.dbscan(chunked(list(range(900)), 2), 1, metric=distance, executor=executor)
    while any(client.run(lambda dask_worker: len(dask_worker.state.executing)).values()):
        time.sleep(0.02)
    assert calls.stat().st_size < 50_000  # half of one part's


def test_what_is_no_executor():
    with pytest.raises(TypeError, match="Dask Client or a concurrent"):
        gd.dbscan(NUMBERS, 4, executor=2)


def test_dask_is_not_imported_unasked():
    code = (
        "import sys, gdbscan as gd; gd.dbscan([1, 2], 1, metric=lambda a, b: abs(a - b));"
        "assert not {'dask', 'distributed', 'cloudpickle'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("default:Nothing here")
def test_the_command(client, run, register):  # noqa: F811
    class Plugin:
        @gd.hookimpl
        def gdbscan_metrics(self):
            return {"away": remote_gap(), "here": gap}

    register(Plugin())
    rows, scheduler = (
        "\n".join(map(str, ["x", *NUMBERS[:40]])),
        f"--scheduler {client.scheduler.address}",
    )
    for options in "--eps 12", "--method optics":
        local = run.labels(rows, f"-c x {options} --metric here")
        assert run.labels(rows, f"-c x {options} --metric away {scheduler}") == local
    assert "Nothing here was costly" in run.cluster(rows, f"-c x --eps 2 {scheduler}").err


def test_the_command_without_a_scheduler(run):  # noqa: F811
    rows = "x\n1\n2\n"
    assert "needs an address" in run.error(rows, "--eps 1 --scheduler ''")
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        option = f"--scheduler 127.0.0.1:{deaf.getsockname()[1]}"
        assert "No Dask scheduler answers" in run.error(rows, f"--eps 1 {option}")
        assert "takes no --scheduler" in run.error(rows, f"--method snn --k 1 --shared 1 {option}")


# Collections


@pytest.mark.parametrize("border", BORDERS)
def test_points(border):
    stats = in_parts(lattice(1500, 60), 2, 7, border=border)
    assert stats["partition"] == "cells" and stats["largest_part"] < 500
    assert 0 < stats["halo_share"] < stats["copies"] - 0.999 < 0.5


@pytest.mark.parametrize(
    ("metric", "eps", "d", "side"),
    [
        ("manhattan", 3, 3, 25),
        ("chebyshev", 1, 2, 45),
        ("sqeuclidean", 5, 2, 70),
        ("cosine", 0.0005, 3, 30),
        ("haversine", 250, 2, 65),
        ("hamming", 0.2, 5, 6),
        ("canberra", 0.08, 2, 50),
        ("euclidean", 0, 2, 15),
    ],
)
def test_metrics_of_points(metric, eps, d, side):
    assert in_parts(lattice(900, side, d), eps, 5, metric=metric)["parts"] > 2


@pytest.mark.parametrize(("eps", "border"), [*((1, border) for border in BORDERS), (2, "nearest")])
def test_strings(eps, border):
    stats = in_parts(words(900, 8 * eps), eps, 6, border=border, chunks=10)
    assert stats["partition"] == "signatures" or eps == 2


@pytest.mark.parametrize(
    ("metric", "eps", "chunks"),
    [
        ("levenshtein", 0, 4),
        ("levenshtein", 2, 12),
        ("osa", 1, 12),
        ("hamming", 1, 9),
        ("indel", 1, 9),
    ],
)
def test_signatures(metric, eps, chunks):
    strings = words(500, 12, "abcdeŁ") + words(500, 200, "abcdeŁ")
    assert in_parts(strings, eps, 3, metric=metric, chunks=chunks)["parts"] > 2


@pytest.mark.parametrize(
    ("edits", "width"), [(0, 2), (1, 1), (1, 5), (2, 2), (3, 5), (4, 1), (4, 2)]
)
def test_neighbours_share_exactly_one_owner(edits, width):
    from rapidfuzz.process import cdist

    strings = words(400, 7 * edits + 7, "ab\0Ł")
    near = cdist(strings, strings, scorer=Levenshtein.distance) <= edits
    cover, owners = SignatureCover(edits, width, 300), np.zeros(near.shape, int)
    for cell, members, tags in cover.assign(StringColumn.of(strings), None, None):
        p, q = np.nonzero(near[np.ix_(members, members)])
        owners[members[p], members[q]] += cover.owns(cell, tags, p, q)
    assert (owners == near).all()


@pytest.mark.parametrize("border", BORDERS)
def test_a_true_metric_has_pivots_and_any_other_has_groups(border):
    objects = np.random.default_rng(0).integers(900, size=300).tolist()
    metric = gd.Metric(gap, triangle=True)
    assert in_parts(objects, 4, 4, metric=metric, border=border)["partition"] == "pivots"
    stats = in_parts(objects, 4, 4, metric=gap, border=border)
    assert stats["partition"] == "pairs of groups" and stats["largest_part"] < 150


@pytest.mark.parametrize("letters", ["ab\0é", "abcŁ", "a\0\ud800\udc00😀"])
def test_a_column_is_its_strings(letters):
    strings = words(60, 300, letters) + words(60, 3) + [""]
    halves = [StringColumn.of(strings[:60]), StringColumn.of(strings[60:])]
    column = pickle.loads(pickle.dumps(StringColumn.concatenate(halves)))
    assert column.joined() == "\0".join(strings) and column[70] == strings[70]
    for rows in [], [120], [3, 3, 99], range(121), [5]:
        rows, picked = np.array(rows, np.intp), [strings[row] for row in rows]
        assert column.pick(rows) == list(column.take(rows)) == picked
    in_parts(words(600, 9, letters), 1, 5)


def test_sets_and_tokens():
    in_parts([set(word) for word in words(300, 9, "abcdefghijklmn")], 0.3, 4)
    in_parts([list(word) for word in words(300)], 1, 5)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("budget", [0, 10**6], ids=["searched again", "kept"])
def test_many_objects_within_eps_are_split(seed, budget, inject):
    inject(pair_budget=lambda n: budget)
    rng = np.random.default_rng(seed)
    points = np.vstack([rng.normal(20, 0.7, (500, 2)), lattice(500, 40, seed=seed)])
    stats = in_parts(rng.permutation(points), 2, 6, chunks=10, border=BORDERS[seed % 2])
    assert stats["largest_part"] < 350


def test_heavy_duplicates_travel_once_from_each_chunk():
    points = np.random.default_rng(0).permutation(
        np.vstack([np.zeros((9000, 2)), lattice(1000, 50)])
    )
    for duplicates in "count", "once":
        assert in_parts(points, 2, 6, duplicates=duplicates)["largest_part"] < 500
    strings = random.Random(0).sample(["abab"] * 9000 + words(1000), 10_000)
    assert in_parts(strings, 1, 6)["largest_part"] < 1000


@pytest.mark.parametrize(("fraction", "duplicates"), [(0, "once"), (0.1, "count"), (0.1, "once")])
def test_weights(fraction, duplicates):
    points, weights = lattice(900, 30), np.random.default_rng(0).integers(4, size=900) + 0.0
    weights[-100:] *= fraction  # only the last chunk has fractions
    in_parts(points, 1, 8, weights=weights, duplicates=duplicates)
    in_parts(words(600), 1, 6, weights=lambda word: len(word) % 4 + fraction, duplicates=duplicates)


def test_frames_and_series():
    frame = pd.DataFrame(lattice(600, 40), columns=["x", "y"]).assign(name=words(600), w=2)
    parted = dd.from_pandas(frame, 5)
    options = {"key": ["x", "y"], "border": lambda row, cores: min(cores, key=lambda c: c.name)}
    local = gd.dbscan(frame, 2, 12, weights="w", **options)
    for weights in "w", parted.w:
        assert_same(gd.dbscan(parted, 2, 12, weights=weights, **options), local)
    local = gd.dbscan(frame.name, 1, 5)
    for names in parted.name, parted[["name"]]:
        assert_same(gd.dbscan(names, 1, 5), local)
    local = gd.cluster(frame, gd.Ball(1, key="name"), gd.MinWeight(9, "w"))
    assert_same(gd.cluster(parted, gd.Ball(1, key="name"), gd.MinWeight(9, "w")), local)


def test_few_objects_and_empty_chunks():
    bag = db.from_sequence(range(60), npartitions=6)
    for keep in (lambda x: x % 40 < 15), (lambda x: x == 33), (lambda x: False):
        for min_samples in 1, 3, 100:
            ours = gd.dbscan(bag.filter(keep), 1, min_samples)
            assert_same(ours, gd.dbscan(list(filter(keep, range(60))), 1, min_samples))
    assert repr(ours) == "<DistributedClustering of 0 objects in 0 clusters>"


def test_a_shuffle_in_two_stages(inject):
    inject(overrides={MOST_DIRECT: 0})
    in_parts(lattice(1500, 60), 2, 7, chunks=11)


def test_thin_halos_need_fewer_tasks():
    points = np.random.default_rng(0).uniform(0, 100, (2400, 2))
    assert in_parts(points, 0.9, 3, chunks=4)["tasks"] < in_parts(points, 7, 42, chunks=4)["tasks"]


def test_collections_on_workers(client):
    seen = []
    stats = in_parts(
        lattice(1500, 60), 2, 7, executor=client, progress=lambda *now: seen.append(now)
    )
    assert stats["bytes_moved"] > 1500 * 16 and seen[-1][0] == seen[-1][1]
    in_parts(words(600), 1, 6, key=lambda word: word[::-1], executor=client)


def test_collections_that_lie_on_the_workers_already(client):
    points, strings = lattice(600, 40), words(600)
    series = dd.from_pandas(pd.Series(strings), 3)
    for local, data in (
        (points, chunked(points, 3)),
        (strings, chunked(strings, 3)),
        (strings, series),
    ):
        ours = gd.dbscan(client.persist(data), 1, 4, executor=client)
        assert_same(ours, gd.dbscan(local, 1, 4), client)
    with dask.config.set(scheduler=client):  # as `Client()` does
        assert_same(gd.dbscan(client.persist(series), 1, 4), gd.dbscan(strings, 1, 4))


def test_what_parts_cannot_do(inject):
    points = chunked(lattice(300, 30))
    holed = lattice(300, 30)
    holed[151] = np.nan
    for error, match, call in [
        (ValueError, "learns from all", lambda: gd.dbscan(points, 1, metric="mahalanobis")),
        (ValueError, "learns from all", lambda: gd.dbscan(points, 0.1, metric="gower")),
        (ValueError, "takes no by=", lambda: gd.dbscan(points, 1, by=0)),
        (ValueError, "is negative", lambda: gd.dbscan(points, 1, weights=-np.ones(300))),
        (ValueError, "299 values for 300", lambda: gd.dbscan(points, 1, weights=np.ones(299))),
        (ValueError, r"(?s)row 1 .*missing.*chunk 3", lambda: gd.dbscan(chunked(holed), 1)),
        (TypeError, "one Ball", lambda: gd.cluster(points, gap, gd.MinPoints(3))),
        (TypeError, "Only dbscan", lambda: gd.hdbscan(points)),
        (TypeError, "one kind", lambda: gd.dbscan(chunked([1, "a"], 2), 1)),
    ]:
        with pytest.raises(error, match=match):
            call()
    inject(overrides={MOST_COPIES: 3})
    with pytest.raises(ValueError, match="past the limit of 3"):
        gd.dbscan(points, 100)


@pytest.mark.parametrize("form", ["series", "array", "dates", "durations"])
def test_times(form):
    days = np.random.default_rng(0).integers(400, size=300).astype("m8[D]")
    times = days if form == "durations" else np.datetime64("2020-01-01") + days
    local = gd.dbscan(times, 1, 3)
    assert local.n_clusters > 5
    if form == "series":
        data = dd.from_pandas(pd.Series(times), 4)
    else:
        data = da.from_array(times, 75) if form == "array" else db.from_sequence(times.tolist(), 75)
    for eps in 1, pd.Timedelta("1D"):
        assert_same(gd.dbscan(data, eps, 3), local)


@pytest.mark.parametrize("multiset", [False, True])
def test_a_part_reads_lists_as_the_whole_does(multiset):
    baskets = [[0, 1], [1, 0], [1, 1], [7, 8, 8], [7, 8], [0, 1, 1]] * 2 + [[0, 0]] * 3
    metric = gd.metric("jaccard", multiset=multiset)
    result = gd.dbscan(db.from_sequence(baskets, 10), 0.3, 3, metric=metric)
    assert_same(result, gd.dbscan(baskets, 0.3, 3, metric=metric))
    with pytest.raises(TypeError, match="pass key=set"):
        gd.dbscan(db.from_sequence(baskets, 3), 0.3, 3, metric=metric)


def test_a_collection_with_lambdas_on_a_process_pool():
    bag = db.from_sequence([1, 2, 3, 9], 2).map(lambda x: -x)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = gd.dbscan(bag, 1, 2, metric=lambda a, b: abs(a - b), executor=pool)
    assert result.labels.compute().tolist() == [0, 0, 0, -1]
    with pytest.raises(AttributeError, match=r"no 'canonical'.*compute"):
        result.canonical()
    with pytest.raises(TypeError, match="is the class ProcessPoolExecutor"):
        gd.dbscan(bag, 1, executor=ProcessPoolExecutor)
    with pytest.raises(TypeError, match="compute"):
        gd.Incremental(1).add(bag)


@pytest.mark.parametrize("kind", ["array", "bag", "weights", "call"])
def test_annotations_of_the_input_are_kept(kind, client, tmp_path):
    def fails_once(chunk):
        if not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise OSError("The disk is busy.")
        return chunk

    points = lattice(60, 20)
    data, weights = da.from_array(points, chunks=(30, 2)), None
    with dask.annotate(**{} if kind == "call" else {"retries": 3}):
        if kind == "bag":
            data = chunked(points.tolist(), 2).map_partitions(fails_once)
        elif kind == "weights":
            weights = da.ones(60, chunks=30).map_blocks(fails_once, meta=np.empty(0))
        else:
            data = data.map_blocks(fails_once, meta=points[:0])
    with dask.annotate(**{"retries": 3} if kind == "call" else {}):
        ours = gd.dbscan(data, 2, 3, weights=weights, executor=client)
    assert (tmp_path / "failed").exists()
    assert_same(ours, gd.dbscan(points, 2, 3), client)


def test_the_radius_of_a_ratio_is_forgiven_in_parts():
    sets = [set(range(9 * i, 9 * i + size)) for i in range(40) for size in (4, 5)] + [{-1}]
    in_parts(sets, 1 - 0.8, 2)
    strings = [letter * 4 + end for letter in "abcdefghijklmnopqrst" for end in "yz"] + ["u"]
    in_parts(strings, 1 - 0.8, 2, metric="normalized_levenshtein")
    in_parts(lattice(200, 4, 5), 1 - 0.8, 4, metric="hamming")


@pytest.mark.parametrize(
    ("form", "far"),
    [("array", 0), *((form, 2**60) for form in ["array", "list", "mixed", "unsigned", "times"])],
)
def test_long_integers_keep_their_digits_in_parts(form, far):
    steps = np.random.default_rng(0).integers(2000, size=300)
    numbers = 17 * 10**17 + steps - far * (np.arange(300) % 3)
    objects = {
        "array": numbers,
        "list": numbers.tolist(),
        "mixed": [*numbers.tolist(), 0.5],
        "unsigned": [*numbers.tolist(), *(2**63 + int(step) for step in steps), -1],
        "times": np.append(numbers[:50] // 1000 * 1000, numbers).view("M8[ns]"),
    }[form]
    in_parts(objects, np.timedelta64(10, "ns") if form == "times" else 10, 3)


@pytest.mark.parametrize("form", ["unsigned", "signed", "list", "long"])
def test_hashes_differ_by_bits_in_parts(form):
    rng = random.Random(0)
    roots = [rng.getrandbits(rng.choice([20, 64])) for _ in range(60)]
    hashes = sorted(rng.choice(roots) ^ 1 << rng.randrange(64) for _ in range(240))
    objects = {
        "unsigned": np.array(hashes, np.uint64),
        "signed": np.array(hashes, np.uint64).view(np.int64),
        "list": hashes,
        "long": [*hashes, 2**100, 2**100 + 1],
    }[form]
    in_parts(objects, 2, 4, metric="hamming")


def test_the_names_of_coordinates_count_in_parts():
    frame = pd.DataFrame(lattice(300, 25) / 10 + [100, 60], columns=["lon", "lat"])
    local = gd.dbscan(frame[["lat", "lon"]].to_numpy(), 12, 4, metric="haversine")
    assert local.n_clusters > 1
    for data in dd.from_pandas(frame, 5), chunked(frame.to_dict("records")):
        assert_same(gd.dbscan(data, 12, 4, metric="haversine"), local)
    with pytest.raises(ValueError, match=r"unlike columns.*key="):
        gd.dbscan(chunked([{"x": 0, "y": 1}, {"y": 1, "x": 0}], 2), 1, 2, metric="euclidean")


@pytest.mark.parametrize(
    ("key", "eps"),
    [(gd.text.clean, 1), (gd.text.words, 0.1), (lambda text: gd.text.clean(text).split(), 0)],
)
@pytest.mark.parametrize("duplicates", ["count", "once"])
def test_emptied_strings_are_near_nothing_in_parts(key, eps, duplicates):
    texts = ["-", "???", "", "a"] * 20 + words(200) + ["...", "-"] * 20
    options = {"key": key, "duplicates": duplicates}
    if eps == 0:
        options["metric"] = "jaccard"
    least = 2 if duplicates == "count" else 1
    local = gd.dbscan(texts, eps, least, **options)
    assert local.labels[0] == -1 or local.labels[0] != local.labels[4]
    assert_same(gd.dbscan(chunked(texts), eps, least, **options), local)


def test_counts_are_read_as_a_matrix_in_every_part():
    counts = np.random.default_rng(0).poisson(0.7, (240, 9))
    in_parts(counts, 0.2, 4, metric="jaccard")
    frame = pd.DataFrame(counts, columns=list("abcdefghi"))
    ours = gd.dbscan(dd.from_pandas(frame, 4), 0.2, 4, metric="jaccard")
    assert_same(ours, gd.dbscan(counts, 0.2, 4, metric="jaccard"))


# A plugin's spaces


class Line(gd.Space):
    """Numbers, or their text. It has a tile routine of its own, and notes which threads measure."""

    is_pairwise = True

    def __init__(self, data, threads_seen):
        super().__init__(data.n)
        self.x = np.array(list(data.objects), float)
        self.threads_seen = threads_seen

    def measure(self, p, q, cutoff):
        self.threads_seen.add(("measure", threading.current_thread().name))
        return abs(self.x[p] - self.x[q])

    def within(self, rows, others, eps):
        self.threads_seen.add(("within", threading.current_thread().name))
        self.calls.value += len(rows) * len(others)
        gaps = abs(self.x[rows, None] - self.x[others])
        i, j = np.nonzero(gaps <= eps)
        return gd.Pairs(rows[i], others[j], gaps[i, j])

    def keep(self, rows):
        self.x = self.x[rows]


class Bound(gd.Measure):
    def __init__(self, make):
        self.make = make

    def bind(self, data):
        return self.make(data)


@pytest.mark.parametrize("by", [None, lambda x: x % 2])
def test_a_plugins_own_tiles_are_spread(by):
    seen = set()
    metric = Bound(lambda data: Line(data, seen))
    with ThreadPoolExecutor(2, "worker") as pool:
        ours = gd.dbscan(NUMBERS, 6, 3, metric=metric, by=by, executor=pool)
    assert {thread[:6] for _, thread in seen} == {"worker"} and ours.stats["tasks"] > 0
    assert by or "within" in {method for method, _ in seen}
    local = gd.dbscan(NUMBERS, 6, 3, metric=gap, by=by)
    assert_same(ours, local)
    assert ours.canonical() == local.canonical() and ours.stats["distance_calls"] > 0


def test_a_hierarchy_of_a_wrapped_space():
    metric = Bound(lambda data: Line(data, set()))
    graph = nx.planted_partition_graph(4, 10, 0.7, 0.03, seed=0)
    for data, own, eps in (NUMBERS, metric, 4), (graph, "structural", 0.4):
        with ThreadPoolExecutor(2) as pool:
            ours = gd.optics(data, 4, metric=own, executor=pool)
        local = gd.optics(data, 4, metric=own)
        assert ours.stats["tasks"] > 0
        np.testing.assert_equal(ours.reachability, local.reachability)
        assert_same(ours.cut(eps), local.cut(eps))


def test_the_wrapper_passes_on_every_capability():
    derived = {"distances", "close", "within_taken", "take", "suits_workers"}
    derived |= {"refine", "within_groups"}  # If passed on, they would measure on the caller.
    with ThreadPoolExecutor(1) as executor:
        wrapper = Pool(executor, Run()).spread(Line(gd.Data([1, 2]), set()))
    public = {name for name in vars(gd.Space) if not name.startswith("_")}
    assert public - derived <= {*vars(RemoteSpace), *vars(wrapper)}
    assert type(wrapper.view(Line)) is Line


def test_an_executor_that_gets_no_work_is_reported(caplog):
    with ThreadPoolExecutor(1) as pool:
        costly = gd.dbscan(NUMBERS, 4, metric=gap, executor=pool)
        assert "executor" not in costly.stats and not caplog.text
        for objects in NUMBERS, words(30, 2000):
            stats = gd.dbscan(objects, 4, executor=pool).stats
            assert "tasks" not in stats and "Dask collection" in stats["executor"]
    assert caplog.text.count("executor= was given no work") == 2


def test_a_plugins_points_are_cut_into_cells():
    class Points(Line):
        def portable(self, data):
            return self.x

        def view(self, kind):
            if kind is gd.PointView:
                return kind(self.x[:, None], 1.0, lambda eps: eps, lambda x: x[:, None])
            return super().view(kind)

    texts = list(map(str, np.random.default_rng(0).integers(900, size=300)))
    stats = in_parts(texts, 4, 4, metric=Bound(lambda data: Points(data, set())))
    assert stats["partition"] == "cells"


def test_a_plugins_strings_are_cut_by_the_signatures_of_its_view():
    class Folded(gd.Space):
        is_pairwise = True

        def __init__(self, data):
            super().__init__(data.n)
            self.inner = gd.metric("levenshtein").bind(gd.Data([s.lower() for s in data.objects]))

        def measure(self, p, q, cutoff):
            return self.inner.measure(p, q, cutoff)

        def keep(self, rows):
            self.inner = self.inner.take(rows)

        def view(self, kind):
            return self.inner.view(kind) if kind is gd.StringView else super().view(kind)

    strings = [word.upper() if i % 2 else word for i, word in enumerate(words(600, 12))]
    assert in_parts(strings, 1, 4, metric=Bound(Folded), chunks=10)["partition"] == "signatures"


@pytest.mark.parametrize("declares", [False, True])
def test_a_plugin_that_learns_is_refused(declares):
    class Scaled(Line):
        is_pairwise = False

        def __init__(self, data):
            super().__init__(data, set())
            self.largest = self.x.max() + 1
            self.x = self.x / self.largest

        def learnt(self):
            return self.largest if declares else super().learnt()

    with pytest.raises(ValueError, match="learns from all"):
        gd.dbscan(chunked(NUMBERS), 0.01, metric=Bound(Scaled))


@pytest.mark.parametrize("on_threads", [False, True])
def test_tasks_run_under_the_callers_policy(client, inject, on_threads):
    def distance(a, b):
        assert policy.current().small == 2999
        return abs(a - b)

    local = gd.dbscan(NUMBERS, 4, 4, metric=gap)
    inject(small=2999)
    with ThreadPoolExecutor(2) as pool:
        for data in NUMBERS, chunked(NUMBERS, 2):
            executor = pool if on_threads else client
            ours = gd.dbscan(data, 4, 4, metric=distance, executor=executor)
            assert_same(ours, local, None if on_threads else client)
