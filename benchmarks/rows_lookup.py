"""Reaching the right index: queries of a `Lookup`, and input unlike what estimates expect."""

from functools import partial
from pathlib import Path

import numpy as np
from harness import Race
from inputs import column, existing, some
from peers import same_clusters
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from rows_strings import rapidfuzz_and_sklearn
from scipy.spatial import cKDTree

import gdbscan as gd

GENES = Path("/usr/share/microbiomeutil-data/RESOURCES/rRNA16S.gold.fasta")


def names(n):
    return some(sorted(set(column("names_places_europe.csv.gz", "name"))), n)


def same_distances(found, distances):
    """The peers cut ties at the k-th, so the rows may differ."""
    k = distances.shape[1]
    return np.allclose([one.distances[:k] for one in found], distances, rtol=1e-12, atol=0)


def nearest_names(n_new, one_at_a_time=False):
    strings = names(20_000 + n_new)
    members, new = strings[:20_000], strings[20_000:] or None
    batches = [[name] for name in new] if one_at_a_time else [new]

    def ours():
        lookup = gd.Lookup(members)
        return [found for batch in batches for found in lookup.nearest(5, batch)]

    def peer():
        matcher = process.Matcher(members, scorer=Levenshtein.distance)
        return np.vstack([matcher.topk(batch, k=5, workers=-1).scores for batch in batches])

    return Race(ours, peer, same_distances, target=1 if one_at_a_time else 3)


def nearest_points(are_new):
    axes = [column("geo_cities500.csv.gz", name) for name in ("latitude", "longitude")]
    points = np.random.default_rng(0).permutation(np.array(axes, float).T)
    members, new = points[:200_000], points[200_000:]
    return Race(
        lambda: gd.Lookup(members).nearest(10, new if are_new else None),
        lambda: cKDTree(members).query(new if are_new else members, 10, workers=-1)[0],
        same_distances,
        target=1,
    )


def new_names_within():
    strings = names(110_000)
    members, new = strings[:100_000], strings[100_000:]
    result = gd.dbscan(members, 1, 1)  # Every member is a core.
    lookup = gd.Lookup(members)

    def agree(found, labels):
        near = (result.labels[one.rows] if len(one.rows) else [-1] for one in found)
        return all(label in some for label, some in zip(labels, near, strict=True))

    return Race(partial(lookup.within, 1, new), partial(result.predict, new), agree, target=1)


def long_genes():
    source = existing(GENES, "install Debian's microbiomeutil-data").read_text("latin-1")
    genes = ["".join(entry.split("\n")[1:]).upper() for entry in source.split("\n>")]
    genes = some(genes, 1500)
    return Race(
        partial(gd.dbscan, genes, 45, 3),
        partial(rapidfuzz_and_sklearn, genes, Levenshtein.distance, 45, 3),
        same_clusters,
        target=2,
    )


ROWS = {
    "Levenshtein 45, 1,500 genes of 1.5 kb; rapidfuzz": long_genes,
    "Lookup.nearest(5), 20k names; rapidfuzz's topk": partial(nearest_names, 0),
    "Lookup.nearest(5), 5k new names among 20k; rapidfuzz's topk": partial(nearest_names, 5000),
    "Lookup.nearest(5), 500 new names one at a time; rapidfuzz's topk": partial(
        nearest_names, 500, True
    ),
    "Lookup.nearest(10), 200k places; cKDTree": partial(nearest_points, False),
    "Lookup.nearest(10), 35k new places among 200k; cKDTree": partial(nearest_points, True),
    "Lookup.within(1), 10k new names among 100k; our predict": new_names_within,
}
