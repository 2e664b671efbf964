"""Two worker processes on loopback, against the same call in one process."""

import contextlib
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from harness import peak_bytes, peak_megabytes, seconds, verdict
from inputs import words

import gdbscan as gd

CHUNKS = 10
MEMORY_SHARE = 0.8  # of the local run's peak, for each worker


@contextlib.contextmanager
def dask_client(memory_limit=0):
    import dask
    from distributed import Client, LocalCluster

    settings = {
        "distributed.worker.profile.enabled": False,  # It only feeds the dashboard.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,  # As scale.md advises.
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health checks
            silence_logs=40,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def process_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


def same(ours, local):
    names = ("order", "reachability") if hasattr(local, "order") else ("labels", "is_core")
    return all(np.array_equal(np.asarray(getattr(ours, n)), getattr(local, n)) for n in names)


def timed(work):
    results = []
    return seconds(lambda: results.append(work())), results[0]


def edit_distance(a, b):
    """The textbook's table, in plain Python."""
    above = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        row = [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
        above = row
    return above[-1]


def reads(n, length=26):
    """Families of about ten, each with a few substitutions."""
    rng = random.Random(0)
    roots = [rng.choices("ACGT", k=length) for _ in range(n // 10)]
    return [
        "".join(rng.choice("ACGT") if rng.random() < 0.06 else base for base in rng.choice(roots))
        for _ in range(n)
    ]


DECLARED = gd.Metric(edit_distance, triangle=True)
BARE = partial(gd.dbscan, eps=2, min_samples=4, metric=edit_distance)


def few_edits(objects, **options):
    return gd.cluster(objects, lambda a, b: edit_distance(a, b) <= 2, gd.MinPoints(4), **options)


def tight(objects, **options):
    def is_core(read, near):
        return sum(edit_distance(read, other) for other in near) < 4 * len(near)

    return gd.cluster(objects, gd.Ball(8), is_core, **options)


@dataclass
class Costly:
    run: Any
    n: int
    workers: Any = dask_client

    def measure(self):
        run, objects = self.run, reads(self.n)
        gd.dbscan(reads(5000), 2)  # starts the compiled loops, for both
        with self.workers() as executor:
            run(objects[:100], executor=executor)
            rounds = [
                (timed(lambda: run(objects, executor=executor)), timed(lambda: run(objects)))
                for _ in range(3)
            ]
        (mine, ours), (theirs, local) = (
            min(side, key=lambda found: found[0]) for side in zip(*rounds, strict=True)
        )
        calls = local.stats["distance_calls"]
        call = seconds(lambda: list(map(edit_distance, objects[:200], objects[200:]))) / 200
        figure = (
            f"{theirs / mine:.2f}x; {call * 1e6:.0f} us a call, "
            f"{ours.stats['distance_calls'] / calls:.2f} times the calls, "
            f"{ours.stats['tasks']} tasks"
        )
        met, right = verdict(theirs / mine >= 1.7), verdict(same(ours, local))
        return [f"{mine:.2f} s", f"{theirs:.2f} s", figure, "1.7x", met, peak_megabytes(), right]


def points(chunk, n, d=2):
    """Blobs of unlike size and width, and 5% noise."""
    layout, rng, size = np.random.default_rng(0), np.random.default_rng([1, chunk]), n // CHUNKS
    centres, widths = layout.uniform(0, 1000, (200, d)), layout.uniform(2, 12, (200, 1))
    blob = (200 * rng.random(size) ** 2).astype(int)
    found = centres[blob] + widths[blob] * rng.standard_normal((size, d))
    found[::20] = rng.uniform(0, 1000, found[::20].shape)
    return found


def skewed(chunk, n):
    """Round one centre, at distances that span ten orders of magnitude."""
    rng, size = np.random.default_rng(chunk), n // CHUNKS
    return rng.standard_normal((size, 2)) * np.exp(3 * rng.standard_normal((size, 1)))


def variants(chunk, n):
    """English words, each with two random substitutions."""
    rng, found = random.Random(chunk), []
    for word in rng.choices(words(600_000), k=n // CHUNKS):
        for _ in range(2):
            at = rng.randrange(len(word))
            word = word[:at] + rng.choice("abcdefghijklmnopqrstuvwxyz") + word[at + 1 :]
        found.append(word)
    return found


@dataclass
class InParts:
    """The input lies in memory before the clock starts: in one array or list, or on the workers."""

    make: Any
    n: int
    eps: float
    min_samples: int
    limited: bool = True
    """Whether the input is large enough, beside a worker's own code, for a limit on memory."""

    def measure(self):
        run = partial(gd.dbscan, eps=self.eps, min_samples=self.min_samples)
        chunks = (self.make(chunk, self.n) for chunk in range(CHUNKS))
        is_array = self.make is not variants
        objects = np.concatenate(list(chunks)) if is_array else [w for c in chunks for w in c]
        local = run(objects)
        need = peak_bytes()
        theirs = min(seconds(lambda: run(objects)) for _ in range(2))
        limit = int(MEMORY_SHARE * need) if self.limited else 0

        import dask
        import dask.array
        import dask.bag

        with dask_client(limit) as client:
            pieces = [dask.delayed(self.make)(chunk, self.n) for chunk in range(CHUNKS)]
            if is_array:
                shape = self.n // CHUNKS, objects.shape[1]
                data = dask.array.concatenate(
                    [dask.array.from_delayed(p, shape, float) for p in pieces]
                )
            else:
                data = dask.bag.from_delayed(pieces)
            data, workers = data.persist(), set(client.nthreads())
            ours = run(data, executor=client)  # also compiles
            right, stats = same(ours, local), ours.stats
            del ours
            mine = min(seconds(lambda: run(data, executor=client)) for _ in range(2))
            right &= set(client.nthreads()) == workers  # none was restarted
            peak = max(client.run(_peak_resident).values())
        figure = (
            f"{mine / theirs:.1f} times as long; {stats['halo_share']:.1%} in halos, "
            f"{stats['copies']:.2f} copies, {stats['bytes_moved'] / 1e6:.0f} MB moved, "
            f"{stats['parts']} parts, {stats['tasks']} tasks"
        )
        allowed = f"limit {limit / 1e6:.0f}, " if limit else ""
        memory = f"{peak / 1e6:.0f} MB a worker ({allowed}local {need / 1e6:.0f})"
        met = verdict(mine <= 3 * theirs)
        return [f"{mine:.2f} s", f"{theirs:.2f} s", figure, "3 times", met, memory, verdict(right)]


def _peak_resident():
    """`ru_maxrss` would include the parent's peak, which a new process inherits."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


ROWS = {
    "distributed: Python metric, all pairs of 450, Dask": partial(Costly, BARE, 450),
    "distributed: Python metric, all pairs of 450, process pool": partial(
        Costly, BARE, 450, process_pool
    ),
    "distributed: Python metric, pivots among 3,000, Dask": partial(
        Costly, partial(gd.dbscan, eps=2, min_samples=4, metric=DECLARED), 3000
    ),
    "distributed: Python metric, HDBSCAN of all pairs of 450, Dask": partial(
        Costly, partial(gd.hdbscan, metric=edit_distance), 450
    ),
    "distributed: Python metric, OPTICS by pivots among 600, Dask": partial(
        Costly, partial(gd.optics, max_eps=4, metric=DECLARED), 600
    ),
    "distributed: Python Where, all pairs of 450, Dask": partial(Costly, few_edits, 450),
    "distributed: Python Core, 9,000 reads, Dask": partial(Costly, tight, 9000),
    "distributed: 10M points in parts": partial(InParts, points, 10_000_000, 0.3, 10),
    "distributed: 4M skewed points in parts": partial(InParts, skewed, 4_000_000, 0.01, 10, False),
    "distributed: 4M points in 3-D in parts": partial(
        InParts, partial(points, d=3), 4_000_000, 1, 10, False
    ),
    "distributed: 500k points in 10-D in parts": partial(
        InParts, partial(points, d=10), 500_000, 10, 10, False
    ),
    "distributed: 4M words in parts": partial(InParts, variants, 4_000_000, 1, 5),
}
