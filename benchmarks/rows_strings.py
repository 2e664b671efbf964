"""Strings: against symscan's pair search, and against rapidfuzz with scikit-learn."""

import gzip
import itertools
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from fresh import german, reads
from harness import Claim, Race, peak_bytes
from inputs import column, existing, shared, some, words
from peers import same_clusters, sklearn_on_graph
from rapidfuzz import fuzz, process
from rapidfuzz.distance import JaroWinkler, Levenshtein

import gdbscan as gd

MIN_SAMPLES = 5
AMPLICONS = Path("/usr/share/doc/vsearch-examples/BioMarKs50k.fsa.gz")

INPUTS = {
    "600k words": lambda: words(600_000),
    "600k sorted words": lambda: "\n".join(sorted(words(600_000))).split("\n"),
    "200k words": lambda: words(200_000),
    "50k words": lambda: words(50_000),
    "61k CDR3 of VDJdb": lambda: column("tcr_vdjdb_beta.csv.gz", "cdr3"),
    "75k CDR3 of a repertoire": lambda: column("tcr_repertoire_immdata.csv.gz", "cdr3"),
    "10k barcodes": lambda: shared("dna_scrbseq_barcodes.txt").read_text().split(),
    "50k place names": lambda: some(column("names_places_europe.csv.gz", "name"), 50_000),
    "25k place names": lambda: some(column("names_places_europe.csv.gz", "name"), 25_000),
    "5k titles": lambda: column("titles_dblp_acm.csv.gz", "title"),
    "10k log lines": lambda: column("logs_loghub.csv.gz", "message"),
    "50k German words": lambda: german(np.random.default_rng(0), 50_000),
    "10k DNA reads": lambda: reads(np.random.default_rng(0), 10_000),
    "30k random ids": lambda: random_ids(30_000),
    "300k random ids": lambda: random_ids(300_000),
    "20k serial numbers": lambda: [f"INV-{i:08}" for i in range(20_000)],
    "10k paths": lambda: [f"/srv/data/warehouse/events/2024/{w}/part-0.csv" for w in words(10_000)],
    "5k place names": lambda: some(column("names_places_europe.csv.gz", "name"), 5000),
}


def random_ids(n):
    return [f"{i:09}" for i in np.random.default_rng(0).integers(10**9, size=n).tolist()]


def against_symscan(source, eps):
    import symscan

    strings = INPUTS[source]()

    def agree(ours, pairs):
        from scipy import sparse

        n = len(strings)
        graph = sparse.csr_array((np.ones(len(pairs[0])), pairs[:2]), (n, n))
        return same_clusters(ours, sklearn_on_graph(graph + graph.T, MIN_SAMPLES))

    return Race(
        lambda: gd.dbscan(strings, eps, MIN_SAMPLES),
        lambda: symscan.get_neighbors_within(strings, eps),
        agree,
        target=3,
    )


def against_swarm():
    """swarm's clusters at one difference are the components, if it does not break them (-n)."""
    packed = existing(AMPLICONS, "install Debian's vsearch-examples")
    existing(Path("/usr/bin/swarm"), "install Debian's swarm")
    fasta = gzip.decompress(packed.read_bytes())
    records = [record.split("\n") for record in fasta.decode().split(">")[1:]]
    rows = {lines[0]: row for row, lines in enumerate(records)}
    strings = ["".join(lines[1:]) for lines in records]
    file = tempfile.NamedTemporaryFile()  # noqa: SIM115 (The race keeps it open.)
    file.write(fasta)
    file.flush()

    def swarm():
        command = ["swarm", "-d1", "-n", "-z", f"-t{os.cpu_count()}", "-l", os.devnull, file.name]
        return subprocess.check_output(command)

    def agree(ours, printed):
        swarms = [sorted(map(rows.get, line.split())) for line in printed.decode().splitlines()]
        return all((ours.labels[own] == i).all() for i, own in enumerate(sorted(swarms)))

    return Race(lambda: gd.dbscan(strings, 1, 1), swarm, agree, target=3)


def rapidfuzz_and_sklearn(strings, scorer, eps, min_samples):
    from scipy import sparse

    found = process.Matcher(strings, scorer=scorer).within(score_cutoff=eps, workers=-1)
    graph = sparse.csr_array((found.scores, found.indices, found.indptr), (len(strings),) * 2)
    return sklearn_on_graph(graph, min_samples)


def against_rapidfuzz(source, scorer, eps, target):
    strings = INPUTS[source]()
    return Race(
        lambda: gd.dbscan(strings, eps, MIN_SAMPLES, metric=scorer),
        lambda: rapidfuzz_and_sklearn(strings, scorer, eps, MIN_SAMPLES),
        same_clusters,
        target,
    )


def token_set(source, eps):
    strings, least = INPUTS[source](), 100 * (1 - eps) - 1e-6
    return Race(
        lambda: gd.dbscan(strings, eps, MIN_SAMPLES, metric="token_set"),
        lambda: rapidfuzz_and_sklearn(strings, fuzz.token_set_ratio, least, MIN_SAMPLES),
        same_clusters,
        target=2,
    )


def cold_start():
    strings = words(2000)

    def python(code):
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"NUMBA_CACHE_DIR": empty}
            command = [sys.executable, "-c", code]
            return subprocess.check_output(command, env=environment, text=True)

    labels = gd.dbscan(strings, 3, MIN_SAMPLES, index="signatures").labels.tolist()
    return Race(
        lambda: python(f"import gdbscan as gd; print(gd.dbscan({strings}, 3).labels.tolist())"),
        lambda: python(
            "import numpy, sklearn.cluster as c; c.DBSCAN(0.02).fit(numpy.random.rand(2000, 2))"
        ),
        lambda printed, _: printed.strip() == str(labels),
        target=1,
    )


def one_cluster_in_little_memory(make, eps):
    strings = make()

    def judge(result):
        return "", "under 600 MB", peak_bytes() < 600e6, not result.labels.any()

    return Claim(lambda: gd.dbscan(strings, eps, MIN_SAMPLES), judge)


def equal_strings():
    return ("CASSLGQAYEQYF\n" * 1_000_000).split()


def all_8_mers():
    return list(map("".join, itertools.product("ACGT", repeat=8)))


def patent_assignees():
    names, truth = (column("names_patent_assignees.csv", c) for c in ("person_name", "leuven_id"))

    def ours():
        radii = (np.arange(2, 31) / 100).tolist()
        return {e: gd.dbscan(names, e, 2, metric="jaro_winkler", key=gd.text.clean) for e in radii}

    def judge(results):
        from sklearn.metrics import adjusted_rand_score

        def score(eps):
            labels = results[eps].labels
            return adjusted_rand_score(
                truth, np.where(labels < 0, -1 - np.arange(len(labels)), labels)
            )

        best = max(results, key=score)
        peer = rapidfuzz_and_sklearn(list(map(gd.text.clean, names)), JaroWinkler.distance, best, 2)
        figure = f"ARI {score(best):.3f} at {best}"
        return figure, "0.94", score(best) >= 0.94, same_clusters(results[best], peer)

    return Claim(ours, judge)


ROWS = {
    **{
        f"Levenshtein {eps}, {source}; symscan": partial(against_symscan, source, eps)
        for source, radii in [
            ("600k words", [1]),
            ("600k sorted words", [1]),
            ("200k words", [2]),
            ("61k CDR3 of VDJdb", [1, 2]),
            ("75k CDR3 of a repertoire", [1, 2]),
            ("10k barcodes", [2]),
            ("300k random ids", [1, 2]),
        ]
        for eps in radii
    },
    **{
        f"{name} {eps}, {source}; rapidfuzz": partial(
            against_rapidfuzz, source, scorer, eps, target
        )
        for name, scorer, source, radii, target in [
            ("Levenshtein", Levenshtein.distance, "50k words", [3, 4], 3),
            ("Levenshtein", Levenshtein.distance, "50k place names", [3], 3),
            ("Levenshtein", Levenshtein.distance, "61k CDR3 of VDJdb", [3], 3),
            ("Levenshtein", Levenshtein.distance, "50k German words", [3], 2),
            ("Levenshtein", Levenshtein.distance, "30k random ids", [4], 2),
            ("Levenshtein", Levenshtein.distance, "20k serial numbers", [2], 2),
            ("Levenshtein", Levenshtein.distance, "10k paths", [4], 2),
            ("Normalized", Levenshtein.normalized_distance, "10k DNA reads", [0.3], 2),
            ("Normalized", Levenshtein.normalized_distance, "50k place names", [0.1, 0.2, 0.3], 5),
            ("Normalized", Levenshtein.normalized_distance, "5k titles", [0.1, 0.3], 2),
            ("Normalized", Levenshtein.normalized_distance, "10k log lines", [0.1, 0.3], 2),
            ("Jaro-Winkler", JaroWinkler.distance, "25k place names", [0.1, 0.2], 2),
        ]
        for eps in radii
    },
    "Levenshtein 1, 50k amplicons; swarm": against_swarm,
    "Token set 0.2, 5k place names; rapidfuzz": partial(token_set, "5k place names", 0.2),
    "New process, empty cache, 2,000 strings; scikit-learn on points": cold_start,
    "A million equal strings": partial(one_cluster_in_little_memory, equal_strings, 1),
    "65k strings, nearly all neighbours": partial(one_cluster_in_little_memory, all_8_mers, 7),
    "Patent assignees, clean and Jaro-Winkler, 29 radii": patent_assignees,
}
