"""How much longer "auto" takes than the quickest index, in a seeded and random survey.

Each seed draws a kind of object, its size, shape and density, a radius and a query. The target is
at most 1.3 times as long on 95% of the cases, and never more than twice. Give seeds, or parts of
the cases' descriptions, to run only those.

Times are those of the processor, on one thread and with all kernels loaded, so a busy machine
changes them little. An index is stopped once it has lost. For a processor without AVX-512, set
`NUMBA_CPU_NAME=haswell`, its `NUMBA_CPU_FEATURES` and a `NUMBA_CACHE_DIR` of its own.
"""

import contextlib
import math
import signal
import sys
import time
import traceback
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from fresh import edits, records
from inputs import column, words
from scipy import sparse

import gdbscan as gd
from gdbscan.registry import registry
from gdbscan.runtime import policy

CASES = 120
GOOD, WORST = 1.3, 2
MARGIN = 1.5  # An index earns its place by beating all others by this much somewhere.
RESOLUTION = 0.003  # Seconds that are added to both times of a ratio, since so few are noise.


class Objects(NamedTuple):
    description: str
    data: Any
    metric: Any


def between(rng, low, high):
    """A number whose logarithm is uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def pick(rng, *options):
    return options[rng.integers(len(options))]


def families(rng, n):
    """The family of each object, below n. Their number and the share of loners are random."""
    members = (n / between(rng, 3, 300) * rng.random(n) ** 2).astype(int)
    return np.where(rng.random(n) < rng.random(), np.arange(n), members)


def string_metric(rng):
    usual = ["levenshtein"] * 4 + ["normalized_levenshtein"] * 2
    return pick(rng, *usual, "osa", "indel", "hamming", "jaro_winkler")


def sequences(rng, scale):
    """Mutants of founders, which may share most of their letters, as genes do."""
    letters, length = pick(rng, 2, 4, 4, 20, 60), int(between(rng, 8, 1000))
    n, rate, shared = int(scale * 8 / length**0.85), between(rng, 0.01, 0.1), pick(rng, 0, 0.7)
    founders = rng.integers(letters, size=(n, length))
    founders = np.where(rng.random(founders.shape) < shared, founders[0], founders)
    family = families(rng, n)
    draws = rng.random((n, length))
    codes = np.where(draws < rate, rng.integers(letters, size=draws.shape), founders[family])
    ends = length * (1 - pick(rng, 0, 0.1, 0.5) * rng.random(n))
    metric = string_metric(rng)
    kept = (draws < 1 - rate / 3) & (np.arange(length) < ends[family, None]) | (metric == "hamming")
    data = [row[k].tobytes().decode() for row, k in zip(65 + codes.astype("u1"), kept, strict=True)]
    return Objects(f"sequences of {length} from {letters} letters", data, metric)


def text(rng, scale):
    name, field, size = pick(
        rng,
        ("names_places_europe.csv.gz", "name", 1),
        ("tcr_vdjdb_beta.csv.gz", "cdr3", 1),
        ("titles_stackoverflow.csv.gz", "title", 0.2),
        ("logs_loghub.csv.gz", "message", 0.1),
        (None, "word", 1),
    )
    strings = column(name, field) if name else words(50_000)
    data = [strings[row] for row in rng.permutation(len(strings))[: int(scale * size)]]
    metric = pick(rng, string_metric(rng), string_metric(rng), string_metric(rng), "tfidf")
    return Objects(f"{field}s", data, "levenshtein" if metric == "hamming" else metric)


def points(rng, scale):
    d = int(between(rng, 2, 400))
    n, intrinsic = int(scale * 4 / d**0.6), max(2, int(d ** rng.uniform(0.3, 1)))
    spread = between(rng, 0.02, 0.7) * rng.normal(size=(n, intrinsic))
    data = (rng.normal(size=spread.shape)[families(rng, n)] + spread) @ rng.normal(
        size=(intrinsic, d)
    )
    data += 0.02 * rng.normal(size=data.shape)
    metric = pick(rng, "euclidean", "euclidean", "cosine", "cosine", "manhattan", "chebyshev")
    return Objects(f"points of {d} axes, {intrinsic} intrinsic", data, metric)


def items(rng, n):
    size, universe = int(between(rng, 4, 100)), int(between(rng, 300, 100_000))
    skew = pick(rng, 1, 3)
    n = int(n * 2 / size**0.6)
    founders, others = (universe * rng.random((2, n, size)) ** skew).astype(int)
    chosen = np.where(
        rng.random((n, size)) < between(rng, 0.05, 0.4), others, founders[families(rng, n)]
    )
    return f"{size} of {universe} items", chosen


def sets(rng, scale):
    description, chosen = items(rng, scale)
    return Objects(f"sets of {description}", list(map(set, chosen.tolist())), "jaccard")


def sparse_rows(rng, scale):
    description, chosen = items(rng, scale / 2)
    starts = np.arange(0, chosen.size + 1, chosen.shape[1])
    data = sparse.csr_array((0.5 + rng.random(chosen.size), chosen.ravel(), starts))
    data.sum_duplicates()
    return Objects(f"sparse rows of {description}", data, "cosine")


def bits(rng, scale):
    width = pick(rng, 32, 64, 64, 256)
    shape = int(scale), width
    flips = rng.random(shape) < between(rng, 0.01, 0.1)
    data = (rng.random(shape) < 0.5)[families(rng, shape[0])] ^ flips
    return Objects(f"rows of {width} bits", data, "hamming")


def mixed(rng, scale):
    return Objects("records", records(rng, int(scale / 3)), "gower")


def opaque(rng, scale):
    return Objects("words under a function", words(int(scale / 25)), gd.Metric(edits, True))


KINDS = [*[sequences] * 5, *[text] * 4, *[points] * 5, sets, sets, sparse_rows, bits, mixed, opaque]


def dbscan(data, new, eps, **options):
    return gd.dbscan(data, eps, **options).stats


def hdbscan(data, new, eps, **options):
    return gd.hdbscan(data, **options).stats


def looked_up(method, asks_new, data, new, eps, **options):
    # A named index is built for `max_eps`, whereas "auto" must find the radius out.
    is_told = method == "within" and options["index"] != "auto"
    lookup = gd.Lookup(data, max_eps=eps if is_told else math.inf, **options)
    getattr(lookup, method)(eps if method == "within" else 5, new if asks_new else None)
    return lookup.stats


# Each query, its share of the usual size, and how often it is drawn.
QUERIES = {
    "dbscan": (dbscan, 1, 5),
    "hdbscan": (hdbscan, 0.3, 1),
    "nearest": (partial(looked_up, "nearest", False), 0.3, 1),
    "new within": (partial(looked_up, "within", True), 1, 1),
    "new nearest": (partial(looked_up, "nearest", True), 0.7, 1),
}


def radius(rng, data, n, metric):
    """A radius at which a random share of some objects have a few neighbours."""
    space = gd.metric(metric).bind(gd.Data(data))
    rows = rng.choice(n, 12, replace=False)
    others = rng.permutation(n)[:3000]
    second = [np.sort(space.distances(np.full(len(others), row), others))[2] for row in rows]
    eps = np.quantile(second, rng.uniform(0, 0.7), method="lower") * rng.uniform(0.4, 1)
    is_count = all(float(distance).is_integer() for distance in second) and max(second) > 1
    return max(round(eps), 1) if is_count else float(f"{eps:.2g}")


def timed(call, time_limit=0.0):
    """Its seconds, or infinity if it takes longer than a `time_limit` above 0."""
    loading = []
    running = True

    def stop(_, frame):
        # The signal may arrive after the call has ended.
        if not running:
            return
        # An import or the compiler must not be stopped, and their time does not count.
        files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        if not any("numba" in file or "importlib" in file for file in files):
            raise TimeoutError
        loading.append(True)
        signal.setitimer(signal.ITIMER_PROF, time_limit)

    signal.signal(signal.SIGPROF, stop)
    seconds = math.inf
    # A signal that meets a lock becomes a RuntimeError.
    with contextlib.suppress(TimeoutError, RuntimeError):
        try:
            signal.setitimer(signal.ITIMER_PROF, time_limit)
            started = time.thread_time()
            call()
            seconds = time.thread_time() - started
        finally:
            running = False
            signal.setitimer(signal.ITIMER_PROF, 0)
    return timed(call, time_limit) if len(loading) > 2 else seconds


def case(seed):
    """Its description, its call, and the same call on a few objects."""
    rng = np.random.default_rng(seed)
    query = pick(rng, *[name for name, (_, _, often) in QUERIES.items() for _ in range(often)])
    call, size, _ = QUERIES[query]
    description, data, metric = pick(rng, *KINDS)(rng, size * between(rng, 6000, 40_000))
    n = data.shape[0] if sparse.issparse(data) else len(data)
    eps = radius(rng, data, n, metric)
    first_new = n - int(n * between(rng, 0.01, 0.3)) - 1 if query.startswith("new") else n
    run = partial(call, data[:first_new], data[first_new:], eps, metric=metric, n_jobs=1)
    few = partial(call, data[: min(n // 2, 150)], data[-3:], eps, metric=metric, n_jobs=1)
    name = metric if isinstance(metric, str) else "edits"
    return f"{query}, {n:,} {description}, {name} {eps:g}", run, few


def race(run, few):
    """The statistics and the seconds of "auto", and the seconds of each index."""
    stats = run(index="auto")
    auto = min(timed(partial(run, index="auto")) for _ in range(2))
    times = {}
    for name in {id(e.value): e.name for e in reversed(registry.entries("index"))}.values():
        try:
            few(index=name)  # This loads most of its kernels, or shows that it refuses.
            times[name] = timed(partial(run, index=name), MARGIN * auto + RESOLUTION)
        except ValueError:
            continue
        if times[name] < MARGIN * auto:
            times[name] = min(times[name], timed(partial(run, index=name), times[name]))
    return stats, min(auto, timed(partial(run, index="auto"))), times


class Loaded(policy.WarmUp):
    def wait(self, key, compiling=0.0):
        return 0.0

    def unpaid(self, seconds):
        return 0.0


def survey(seeds, parts):
    print('| Seed | Case | "auto" takes | Seconds | Quickest | Ratio |\n' + "|---" * 6 + "|")
    ratios, wins = [], defaultdict(list)
    for seed in seeds:
        description, run, few = case(seed)
        if not all(part in description for part in parts):
            continue
        stats, auto, times = race(run, few)
        best, *others = sorted(times, key=times.get)
        ratios.append(max(1, (auto + RESOLUTION) / (times[best] + RESOLUTION)))
        if others and MARGIN * times[best] < min(times[others[0]], MARGIN * auto * GOOD):
            wins[best].append(seed)
        listed = ", ".join(f"{name} {times[name]:.3f}" for name in [best, *others][:2])
        cells = seed, description, stats["index"], f"{auto:.3f}", listed, f"{ratios[-1]:.1f}"
        print(
            "|", " | ".join(map(str, cells)), "|", stats["reason"] * (ratios[-1] > GOOD), flush=True
        )
    share = np.mean(np.less_equal(ratios, GOOD))
    print(
        f"\n{share:.0%} are within {GOOD} times the quickest, and the worst is {max(ratios):.1f}."
    )
    print(f"Wins by {MARGIN} times:", {name: len(won) for name, won in wins.items()})
    return share >= 0.95 and max(ratios) <= WORST


if __name__ == "__main__":
    seeds = [int(word) for word in sys.argv[1:] if word.isdigit()]
    parts = [word for word in sys.argv[1:] if not word.isdigit()]
    with policy.using(clock=time.thread_time, warm_up=Loaded()):
        sys.exit(not survey(seeds or range(CASES), parts))
