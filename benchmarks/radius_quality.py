"""How much pairwise F1 the radius of `suggest_eps` loses against the best radius for the truth."""

import numpy as np
import pandas as pd
from inputs import shared

import gdbscan as gd

RADII = np.arange(90) / 100


def table(name):
    return pd.read_csv(shared(name), dtype=str, keep_default_na=False)


def joined(name, columns, truth):
    frame = table(name)
    columns = columns or frame.columns.drop(truth)
    return frame[columns].agg(" ".join, axis=1), frame[truth]


def logs():
    frame = table("logs_loghub.csv.gz")
    return frame.message, frame.system + frame.template_id


def places():
    frame = table("names_places_europe.csv.gz")
    frame = frame[frame.geonameid.isin(frame.geonameid.unique()[::30])]
    return frame.name, frame.geonameid


SETS = {
    "Patent assignees": lambda: joined("names_patent_assignees.csv", ["person_name"], "leuven_id"),
    "Chicago": lambda: joined("records_chicago_sites.csv.gz", ["site", "address"], "entity_id"),
    "DBLP-ACM": lambda: joined("titles_dblp_acm.csv.gz", ["title"], "entity_id"),
    "Abt-Buy": lambda: joined("names_products_abt_buy.csv", ["title"], "entity_id"),
    "FEBRL 3": lambda: joined("records_febrl3.csv.gz", None, "entity_id"),
    "Logs": logs,
    "Place names": places,
}
METRICS = {
    "normalized_levenshtein": {"metric": "normalized_levenshtein"},
    "jaro_winkler": {"metric": "jaro_winkler"},
    "tfidf": {"metric": "tfidf"},
    "Jaccard of words": {"metric": "jaccard", "key": gd.text.words},
    "Jaccard of 3-grams": {"metric": "jaccard", "key": gd.text.qgrams(3)},
}


def loss(names, truth, options):
    eps = gd.suggest_eps(names, 2, **options).eps
    scores = gd.sweep(names, [*RADII, eps], 2, truth=truth, **options)
    return scores.pair_f.max() - scores.pair_f[scores.eps == eps][0]


if __name__ == "__main__":
    print("| Data |", " | ".join(METRICS), "|\n" + "|---" * (len(METRICS) + 1) + "|")
    losses = []
    for name, read in SETS.items():
        texts, truth = read()
        names = [gd.text.clean(text) for text in texts]
        losses.append([loss(names, truth.tolist(), options) for options in METRICS.values()])
        print(f"| {name} |", " | ".join(f"{each:.2f}" for each in losses[-1]), "|", flush=True)
    print(f"\nThe mean loss is {np.mean(losses):.3f}, and the largest {np.max(losses):.2f}.")
