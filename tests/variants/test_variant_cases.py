"""The variants against other programs' labels."""

import json

import numpy as np
import pytest

import gdbscan as gd

NAMES = {"min_pts": "min_samples", "lambda": "max_dim", "weight": "weighting"}
CALLS = {"4c": gd.four_c} | {
    name: getattr(gd, name) for name in ("snn", "predecon", "copac", "eric", "subclu", "lsdbc")
}


def cases(shared, algorithm):
    folder = shared / "reference"
    found = [
        c for c in json.loads((folder / "cases.json").read_text()) if c["algorithm"] == algorithm
    ]
    assert found
    for case in found:
        points = np.loadtxt(folder / case["data"], delimiter=",", skiprows=1)[:, :-1]
        options = {NAMES.get(name, name): value for name, value in case["parameters"].items()}
        if options.get("weighting") == "none":
            options["weighting"] = None
        if algorithm == "snn":
            options["shared"], options["mutual"] = (
                options.pop("eps"),
                options.pop("variant") != "elki",
            )
            options["border"] = "nearest" if options.pop("border_points", True) else "noise"
        clear = np.ones(len(points), bool)
        clear[case.get("ambiguous_rows") or []] = False
        yield case, CALLS[algorithm](points, **options), clear


def renaming(ours, theirs):
    """Their label for each of ours, if the partitions are equal."""
    pairs = set(zip(ours.tolist(), theirs.tolist(), strict=True)) | {(-1, -1)}
    assert len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values()))
    return dict(pairs)


@pytest.mark.parametrize("algorithm", [name for name in CALLS if name != "subclu"])
def test_labels_and_models_are_the_reference_s(shared, algorithm):
    for case, result, clear in cases(shared, algorithm):
        labels = np.loadtxt(shared / "reference" / case["labels"], int)
        theirs = renaming(result.labels[clear], labels[clear])
        assert result.is_core.sum() == case.get("n_core") or algorithm == "lsdbc", case["id"]
        if "details" in case:
            clusters = json.loads((shared / "reference" / case["details"]).read_text())["clusters"]
            by_label = {cluster["label"]: cluster for cluster in clusters}
            for label in range(result.n_clusters):
                wanted = by_label[theirs[label]]
                assert result.dimensionality[label] == wanted["dimensionality"]
                if algorithm == "eric":
                    parents = [theirs[parent] for parent in result.parents[label]]
                    assert sorted(parents) == sorted(wanted["parents"]), case["id"]


def test_subspaces_are_the_reference_s(shared):
    for case, results, clear in cases(shared, "subclu"):
        wanted = json.loads((shared / "reference" / case["labels"]).read_text())
        wanted = {tuple(map(int, name.split(","))): rows for name, rows in wanted.items()}
        assert results.keys() == wanted.keys()
        for subspace, clusters in wanted.items():
            labels = np.full(len(clear), -1)
            for label, rows in enumerate(clusters):
                labels[rows] = label
            renaming(results[subspace].labels[clear], labels[clear])
