"""`gd.dedupe` on names, end to end: against string_grouper, and in little memory."""

import os
from functools import partial

import dirty
from harness import Claim, Race, peak_bytes

import gdbscan as gd


def against_string_grouper(maker, n):
    """The two find unlike clusters, so they agree if ours are at least as near to the truth."""
    import pandas
    from string_grouper import group_similar_strings

    names, truth, _, _ = dirty.made(maker, n, share=0.3, most=3)

    def peer():
        groups = group_similar_strings(pandas.Series(names), number_of_processes=os.cpu_count())
        return groups["group_rep_index"].tolist()

    def agree(ours, groups):
        theirs = gd.cluster(groups, gd.Same(), gd.MinPoints(2))
        return ours.score(truth)["pair_f"] >= theirs.score(truth)["pair_f"]

    return Race(lambda: gd.dedupe(names), peer, agree, target=2)


def in_little_memory(n):
    names, truth, _, _ = dirty.made(dirty.firms, n, share=0.3, most=3)

    def judge(result):
        peak = peak_bytes()
        return f"{peak / 1e9:.1f} GB", "4 GB", peak < 4e9, result.score(truth)["pair_f"] > 0.5

    return Claim(lambda: gd.dedupe(names), judge)


ROWS = {
    "dedupe, 100k firms; string_grouper": partial(against_string_grouper, dirty.firms, 100_000),
    "dedupe, 100k people; string_grouper": partial(against_string_grouper, dirty.people, 100_000),
    "dedupe, a million firms": partial(in_little_memory, 1_000_000),
}
