"""Edit distance as an opaque Python function: against metric_dbscan and a ball tree."""

import contextlib
import io
from functools import partial

import numba
import numpy as np
from harness import Claim, Race, seconds
from inputs import column, shared, some, words
from peers import same_clusters, sklearn_on_graph
from rapidfuzz.distance import Levenshtein

import gdbscan as gd

N, MIN_SAMPLES = 4000, 3

INPUTS = {
    "words": (lambda: words(N), 2),
    "place names": (lambda: some(column("names_places_europe.csv.gz", "name"), N), 2),
    "CDR3": (lambda: some(column("tcr_vdjdb_beta.csv.gz", "cdr3"), N), 2),
    "titles": (lambda: some(column("titles_dblp_acm.csv.gz", "title"), N), 5),
    "barcodes": (lambda: some(shared("dna_scrbseq_barcodes.txt").read_text().split(), N), 1),
}


def opaque(a, b):
    return Levenshtein.distance(a, b)


def ours(strings, eps, index="auto"):
    return gd.dbscan(strings, eps, MIN_SAMPLES, metric=gd.Metric(opaque, True), index=index)


def metric_dbscan(strings, eps, distance=opaque):
    from metric_dbscan import cluster_items

    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        return np.array(cluster_items(strings, distance, MIN_SAMPLES, eps))


def same_partition_of_cores(result, labels):
    pairs = set(zip(result.labels[result.is_core], labels[result.is_core], strict=True))
    return len(pairs) == result.n_clusters == len({theirs for _, theirs in pairs} - {-1})


def calls(source):
    make, eps = INPUTS[source]
    strings, targets = make(), {"auto": 10, "mtree": 2}

    def judge(results):
        count = [0]

        def counted(a, b):
            count[0] += 1
            return opaque(a, b)

        labels = metric_dbscan(strings, eps, counted)
        ratios = [count[0] / result.stats["distance_calls"] for result in results]
        return (
            ", ".join(f"{ratio:.1f}x" for ratio in ratios),
            ", ".join(f"{target}x" for target in targets.values()),
            all(np.greater_equal(ratios, list(targets.values()))),
            all(same_partition_of_cores(result, labels) for result in results),
        )

    return Claim(lambda: [ours(strings, eps, index) for index in targets], judge)


def against_metric_dbscan(source):
    make, eps = INPUTS[source]
    strings = make()
    peer = partial(metric_dbscan, strings, eps)
    return Race(partial(ours, strings, eps), peer, same_partition_of_cores, target=10)


def against_ball_tree(source):
    from sklearn.cluster import DBSCAN

    make, eps = INPUTS[source]
    strings = make()

    # The tree averages row numbers into centroids; truncation makes each of them a real string.
    def by_row(a, b):
        return opaque(strings[int(a[0])], strings[int(b[0])])

    peer = DBSCAN(eps, min_samples=MIN_SAMPLES, metric=by_row, algorithm="ball_tree")
    rows = np.arange(N, dtype=float)[:, None]
    return Race(partial(ours, strings, eps), partial(peer.fit, rows), same_clusters, target=10)


def bare_function():
    strings = words(2000)

    def plain_loop():
        return [opaque(a, b) for i, a in enumerate(strings) for b in strings[:i]]

    def run():
        return gd.dbscan(strings, 2, MIN_SAMPLES, metric=opaque)

    def judge(result):
        count = result.stats["distance_calls"]
        extra = min(seconds(run) for _ in range(3)) - min(seconds(plain_loop) for _ in range(3))
        share = count / (len(strings) * (len(strings) - 1) / 2)
        right = np.array_equal(result.is_core, gd.dbscan(strings, 2, MIN_SAMPLES).is_core)
        figure = f"{extra / count * 1e6:.2f} us a call; {share:.3f} calls a pair"
        return figure, "1 us; once", extra / count < 1e-6 and share < 1.01, right

    return Claim(run, judge)


def python_core():
    strings = words(200_000)

    def run(core=lambda word, near: len(near) >= MIN_SAMPLES):
        return gd.cluster(strings, gd.Ball(1), core)

    def judge(result):
        built_in = partial(run, gd.MinPoints(MIN_SAMPLES))
        extra = min(seconds(run) for _ in range(3)) - min(seconds(built_in) for _ in range(3))
        each = extra / len(strings) * 1e6
        right = np.array_equal(result.labels, built_in().labels)
        return f"{each:.2f} us more a word", "3 us", each <= 3, right

    return Claim(run, judge)


@numba.njit
def costly_gaps(a, b):
    """The edit distance in which a gap costs 1.5."""
    codes = np.empty(len(b), np.int32)
    for j, letter in enumerate(b):
        codes[j] = ord(letter)
    row = 1.5 * np.arange(len(b) + 1)
    for letter in a:
        code = ord(letter)
        diagonal = row[0]
        row[0] += 1.5
        for j in range(len(b)):
            replaced = diagonal + (code != codes[j])
            diagonal = row[j + 1]
            row[j + 1] = min(replaced, diagonal + 1.5, row[j] + 1.5)
    return row[-1]


def borrowed_index():
    strings = column("tcr_vdjdb_beta.csv.gz", "cdr3")
    run = partial(gd.hdbscan, strings, max_eps=2)
    ours = partial(run, metric=gd.Metric(costly_gaps, lower_bound="levenshtein"))

    def judge(result):
        ratio = min(seconds(ours) for _ in range(2)) / min(seconds(run) for _ in range(3))
        # A scan of all strings gives the core distances of a few.
        fifth = [sorted(costly_gaps(a, b) for b in strings)[4] for a in strings[:10]]
        expected = np.where(np.less_equal(fifth, 2), fifth, np.inf)
        right = np.array_equal(result.hierarchy.core_distances[:10], expected)
        return f"{ratio:.1f} times as long", "3 times", ratio <= 3, right

    return Claim(ours, judge)


AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"


def tcrdist(as_arrays):
    """TCRdist of Dash et al. 2017, with its gap at a fixed place. scirpy compiles at each call."""
    try:
        from scirpy.ir_dist.metrics import TCRdistDistanceCalculator as Calculator
    except ImportError:
        raise FileNotFoundError("install scirpy") from None

    chains = {c for c in column("tcr_vdjdb_beta.csv.gz", "cdr3") if set(c) <= set(AMINO_ACIDS)}
    chains = some(sorted(chain for chain in chains if len(chain) > 5), 15_000)
    costs = np.zeros((128, 128), np.int32)
    for (a, b), cost in Calculator.tcr_dict_distance_matrix.items():
        costs[ord(a), ord(b)] = 3 * cost
    code = numba.njit(inline="always")((lambda x: x) if as_arrays else (lambda x: ord(x)))

    @numba.njit
    def distance(a, b):
        shorter = min(len(a), len(b))
        gap = min(6, 3 + (shorter - 5) // 2)
        total = 4 * abs(len(a) - len(b))
        for i in range(3, gap):
            total += costs[code(a[i]), code(b[i])]
        for i in range(3, shorter - gap + 1):
            total += costs[code(a[len(a) - i]), code(b[len(b) - i])]
        return total

    prepare = (lambda chain: np.frombuffer(chain.encode(), np.uint8)) if as_arrays else None
    return Race(
        partial(gd.dbscan, chains, 24, MIN_SAMPLES, metric=gd.Metric(distance, prepare=prepare)),
        lambda: sklearn_on_graph(Calculator(24).calc_dist_mat(np.array(chains)), MIN_SAMPLES),
        same_clusters,
        target=1,
    )


ROWS = {
    "A compiled TCRdist on arrays, 15k CDR3; scirpy": partial(tcrdist, True),
    "A compiled TCRdist on strings, 15k CDR3; scirpy": partial(tcrdist, False),
    "A compiled metric with lower_bound, hdbscan of 61k CDR3; Levenshtein itself": borrowed_index,
    **{
        f"Opaque function, 4k {s}: fewer calls by auto and mtree; metric_dbscan": partial(calls, s)
        for s in INPUTS
    },
    **{
        f"Opaque function, 4k {s}; metric_dbscan": partial(against_metric_dbscan, s) for s in INPUTS
    },
    "Opaque function, 4k CDR3; scikit-learn's ball tree": partial(against_ball_tree, "CDR3"),
    "A bare function, 2k words; a plain loop": bare_function,
    "A Python Core, 200k words; MinPoints": python_core,
}
