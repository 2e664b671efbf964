"""Generalized DBSCAN (Sander, Ester, Kriegel and Xu 1998), over row numbers alone.

The paper grows one cluster at a time:

    for each unclassified Object:
        seeds := neighborhood(Object, NPred)
        if wCard(seeds) < MinCard: Object is noise, for now            (1)
        else: start a cluster, and until no seed is left:
            result := neighborhood(seed, NPred)
            if wCard(result) >= MinCard: result's objects join seeds   (2)
            each of them that has no cluster joins this one            (3)

Here each numbered line is one question, asked of all objects at once, so that the answers can be
found in any order, in blocks and on threads.

Invariant: two cores share a label exactly when a chain of neighbouring cores joins them. Index,
block size and thread count never change that.

`gdbscan` is the entry point. `best_answers` picks the implementation of `Answers` that is quickest
for the two predicates, and `answer` asks it the three questions.
"""

from collections.abc import Callable

import numpy as np

from gdbscan.arrays import Mask, Rows, earliest
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import Border
from gdbscan.engine.cores_first import CoresFirst
from gdbscan.engine.duplicates import CollapsedAnswers, collapse
from gdbscan.engine.formulas import Gated, ungated
from gdbscan.engine.one_pass import OnePass
from gdbscan.engine.stored import Stored
from gdbscan.engine.textbook import Textbook, measured
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run

NOISE = -1


def gdbscan(
    neighborhoods: Neighborhoods, core: Cores, border: Border | None, run: Run
) -> tuple[Rows, Mask]:
    """Each row's cluster, and whether it is a core."""
    if neighborhoods.n == 0:
        return np.empty(0, np.intp), np.empty(0, bool)
    with run.step("index"):
        answers = best_answers(neighborhoods, core, border, run)
    return answer(answers, border, run)


def answer(answers: Answers, border: Border | None, run: Run) -> tuple[Rows, Mask]:
    """Ask the three questions, and return each row's cluster and whether it is a core."""
    with run.step("cores"):  # (1) Which objects have a dense neighbourhood?
        is_core = answers.cores()

    with run.step("links"):  # (2) Which cores are reachable from each other?
        labels = number_clusters(answers.links(is_core), is_core, run)

    with run.step("borders"):  # (3) Which cluster does each other object join?
        if border is not None and is_core.any():
            # `deciding_borders` is quicker, but may give one core for all those of one cluster.
            ask = answers.borders if border.every_core else answers.deciding_borders
            border.assign_all(ask(is_core), labels, run)

    return labels, is_core


def number_clusters(components: Rows, is_core: Mask, run: Run | None = None) -> Rows:
    """Label the cores, with clusters in the order of their first core. The rest is noise.

    `components` has a number below n for each row, which linked cores share.
    """
    n = len(is_core)
    run = run or Run(n_jobs=1)
    first = np.full(n, n)  # The lowest core that has been seen in each component.
    labels = np.empty(n, np.intp)

    def earliest_cores(part: slice) -> Rows:
        cores = part.start + np.flatnonzero(is_core[part])
        return earliest(first, components[cores], cores)

    def label(part: slice) -> None:
        cores = part.start + np.flatnonzero(is_core[part])
        labels[part] = NOISE
        labels[cores] = number[components[cores]]

    # Threads may undo each other's writes to `first`, so one more call settles their candidates.
    candidates = np.concatenate(run.map_slices(earliest_cores, n))
    first_cores = earliest(first, components[candidates], candidates)
    number = np.empty(n, np.intp)  # The label of each component.
    number[components[first_cores]] = np.arange(len(first_cores))
    run.map_slices(label, n)
    return labels


def best_answers(
    neighborhoods: Neighborhoods,
    core: Cores,
    border: Border | None,
    run: Run,
    direct: Callable[[Neighborhoods, Cores, Run], Answers] | None = None,
) -> Answers:
    """The quickest `Answers` for these predicates, with duplicates collapsed if they are many.

    `direct` makes the answers for the rows that remain. The default serves symmetric relations.
    """
    direct = direct or _direct_answers
    collapsed = collapse(neighborhoods, core)
    if collapsed is None:
        return direct(neighborhoods, core, run)
    duplicates, merged_core = collapsed
    distinct = neighborhoods.take(duplicates.firsts)
    assert distinct is not None
    every_core = border is not None and border.every_core
    return CollapsedAnswers(direct(distinct, merged_core, run), duplicates, every_core)


def _direct_answers(neighborhoods: Neighborhoods, core: Cores, run: Run) -> Answers:
    """The quickest `Answers` for a symmetric relation. The cases go from special to general."""
    neighborhoods.prepare()
    # `neighborhoods.answers` is the index's own method for a core test, or None if it has none.
    if isinstance(core, Additive):
        return neighborhoods.answers(core, run) or OnePass(neighborhoods, core, run)

    # `allowed` marks the rows that may be cores, and `test` is what they must still pass.
    allowed, test = ungated(core, neighborhoods.n)
    if test is None:
        return CoresFirst(neighborhoods, core, run)

    # A monotone test can stop early. If the index also links known cores, no pairs are listed.
    if core.monotone and neighborhoods.answers(Gated(allowed), run):
        return CoresFirst(neighborhoods, core, run)

    if by_index := neighborhoods.answers(core, run):
        return by_index
    if isinstance(test, Additive):
        return OnePass(neighborhoods, test, run, allowed)

    # Each of the three steps would search again, so the pairs are stored if they fit in memory.
    pairs = Textbook(neighborhoods, core, run).pairs()
    if core.needs_distances:
        pairs = (measured(block, neighborhoods) for block in pairs)
    return CoresFirst(Stored.if_small(neighborhoods.n, pairs) or neighborhoods, core, run)
