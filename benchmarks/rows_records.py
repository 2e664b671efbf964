"""Records: `dedupe` against Splink with a written model, and `Fields` against a scan."""

import logging
from functools import partial

import numpy as np
import pandas as pd
from harness import Race
from made_records import corrupted, people

import gdbscan as gd

COLUMNS = ["given", "family", "born", "street", "town", "zip", "sex", "email"]


def with_splink(frame):
    """Each row's cluster, by the steps of Splink's tutorial: block, train, predict and cluster."""
    import splink.comparison_library as cl
    from splink import DuckDBAPI, Linker, SettingsCreator, block_on

    strict = [block_on("email"), block_on("given", "family", "born")]
    settings = SettingsCreator(
        link_type="dedupe_only",
        blocking_rules_to_generate_predictions=[
            block_on("email"),
            block_on("given", "family"),
            block_on("born"),
            block_on("street", "zip"),
        ],
        comparisons=[
            cl.NameComparison("given"),
            cl.NameComparison("family"),
            cl.DamerauLevenshteinAtThresholds("born", 1),
            cl.JaroWinklerAtThresholds("street", 0.9),
            cl.JaroWinklerAtThresholds("town", 0.9).configure(term_frequency_adjustments=True),
            cl.LevenshteinAtThresholds("zip", 1),
            cl.ExactMatch("sex"),
            cl.LevenshteinAtThresholds("email", 1),
        ],
    )
    table = frame.astype("string").assign(unique_id=np.arange(len(frame)))
    linker = Linker(DuckDBAPI().register(table), settings, log_level=logging.ERROR)
    linker.training.estimate_probability_two_random_records_match(strict, recall=0.7)
    linker.training.estimate_u_using_random_sampling(max_pairs=1e6, seed=0)
    for rule in block_on("given", "family"), block_on("street", "zip"):
        linker.training.estimate_parameters_using_expectation_maximisation(rule)
    pairs = linker.inference.predict(threshold_match_probability=0.5)
    clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(pairs, 0.5)
    found = clusters.as_pandas_dataframe().sort_values("unique_id")
    return found["cluster_id"].to_numpy()


def pair_f(labels, truth):
    """The pairwise F1, where each row with the label -1 is alone."""
    labels = np.where(labels < 0, -1 - np.arange(len(labels)), labels)
    table = pd.DataFrame({"found": labels, "true": truth})
    found, true, both = (
        (table.value_counts(columns) ** 2).sum() - len(table)
        for columns in (["found"], ["true"], ["found", "true"])
    )
    return 2 * both / (found + true)


def against_splink(n):
    frame, truth = corrupted(people, COLUMNS, n)
    return Race(
        lambda: gd.dedupe(frame).labels,
        lambda: with_splink(frame),
        lambda ours, theirs: pair_f(ours, truth) >= pair_f(theirs, truth) - 0.005,
        target=2,
    )


def against_scan(n):
    frame, _ = corrupted(people, COLUMNS, n)
    metric = gd.Fields({"family": "jaro_winkler", "given": "jaro_winkler", "born": ("osa", 2)})
    return Race(
        lambda: gd.dbscan(frame, 0.1, 2, metric=metric).labels,
        lambda: gd.dbscan(frame, 0.1, 2, metric=metric, index="brute").labels,
        np.array_equal,
        target=5,
    )


ROWS = {
    "dedupe, 100k people; Splink": partial(against_splink, 100_000),
    "Fields, 5k people; all pairs": partial(against_scan, 5000),
}
