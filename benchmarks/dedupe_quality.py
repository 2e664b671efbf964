"""How well `gd.dedupe` does with no parameter: `python benchmarks/dedupe_quality.py`.

It prints pairwise F1 or, for a list with no duplicates, the share of the rows that stay apart. With
`--leave-out` it adds the best that any radius gives under the same metric. It then picks the rule's
constants on all families of sets but one, and scores that one.
"""

import itertools
import sys
from unittest import mock

import dirty
import numpy as np

import gdbscan as gd
from gdbscan.deduplication import radius

RADII = np.arange(0, 0.91, radius.STEP).round(2).tolist()
MAKERS = dirty.firms, dirty.people, dirty.titles, dirty.addresses, dirty.places, dirty.products
# The share of the entities that have copies, their most copies, and the typos in a copy.
NOISES = {"none": (0, 1, 0), "few": (0.1, 1, 1), "many": (0.7, 5, 1), "noisy": (0.4, 3, 2.2)}
CONSTANTS = {"GROWTH": (1.4, 1.5, 1.65), "ODDS": (1.4, 1.7, 2), "WIDEST": (0.6, 0.7, 0.8)}
SEED = 1  # The rule was developed on the seed 0.


def sets():
    """Each set's family, name and rows."""
    for name, read in dirty.PUBLIC.items():
        yield name.split(",")[0], name, read()
    for maker in MAKERS:
        family = maker.__name__
        for noise, settings in NOISES.items():
            yield family, f"{family}, {noise}", dirty.made(maker, 1000, *settings, seed=SEED)
        yield family, f"{family}, two lists", dirty.two_lists(maker, 1000, 0.5, seed=SEED)
    for maker in dirty.dictionary, dirty.codes:
        yield maker.__name__, f"{maker.__name__}, none", dirty.made(maker, 5000, seed=SEED)


def quality(result, truth):
    if len(set(truth)) < len(truth):
        return result.score(truth)["pair_f"]
    return 1 - (result.sizes - 1).sum() / len(truth)


def by_radius(rows, result):
    """The quality of the chosen call at each radius."""
    ball = result.ball
    scores = {}
    for eps in RADII:
        found = gd.dbscan(rows.strings, eps, 2, metric=ball.metric, key=ball.key, by=rows.by)
        found = found.split(source=rows.source) if result.is_split else found
        scores[eps] = quality(found, rows.truth)
        if scores[eps] < max(scores.values()) - 0.3:
            break  # Larger radii are slow, and only worse.
    return scores


def leave_out(cases):
    """Print each family's mean loss under the constants that suit the other families best."""
    losses = []
    for values in itertools.product(*CONSTANTS.values()):
        with mock.patch.multiple(radius, **dict(zip(CONSTANTS, values, strict=True))):
            reached = [scores.get(excess.for_groups(), 0) for _, excess, scores in cases]
        losses.append(np.array([max(scores.values()) for *_, scores in cases]) - reached)
    losses = np.array(losses)
    families = np.array([family for family, *_ in cases])
    print("\n| Left out | Mean loss |\n|---|---|")
    for family in dict.fromkeys(families):
        picked = losses[:, families != family].mean(axis=1).argmin()
        print(f"| {family} | {losses[picked, families == family].mean():.3f} |")


def main():
    cases = []
    print("| Set | Radius | Reached | Best radius reaches |\n|---|---|---|---|")
    for family, name, rows in sets():
        spy = mock.patch.object(
            radius.Excess, "for_groups", autospec=True, side_effect=radius.Excess.for_groups
        )
        with spy as asked:
            result = gd.dedupe(rows.strings, source=rows.source, by=rows.by)
        line = f"| {name} | {result.ball.eps} | {quality(result, rows.truth):.3f} |"
        if "--leave-out" in sys.argv and asked.called and rows.source is None:
            cases.append((family, asked.call_args.args[0], by_radius(rows, result)))
            line += f" {max(cases[-1][2].values()):.3f}"
        print(line, "|", flush=True)
    if cases:
        leave_out(cases)


if __name__ == "__main__":
    main()
