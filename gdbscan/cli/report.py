"""`--report`: from a run and its result to the review page."""

import os

import numpy as np

import gdbscan as gd
from gdbscan.arrays import Rows, first_equal_in_all
from gdbscan.cli.objects import corrections
from gdbscan.cli.request import Request
from gdbscan.cli.tables import files
from gdbscan.engine.duplicates import Duplicates
from gdbscan.review import links, page
from gdbscan.runtime.run import Run


def write(request: Request, result: gd.Clustering, notes: list[str], path: str) -> None:
    """Write the page. `notes` say how the clusters were made."""
    spellings = request.spellings
    # Equal rows may be in different clusters, as under --cannot-link. Then each has a line.
    sets = spellings.duplicates.sets
    lines = Duplicates.of(first_equal_in_all([sets, result.labels + 1]))
    rows = lines.firsts
    entries = page.PageEntries(
        texts=[spellings.texts[at] for at in sets[rows].tolist()],
        keys=[spellings.keys[at] for at in sets[rows].tolist()],
        counts=np.bincount(lines.sets),
        row_numbers=request.table.row_numbers[request.objects.rows[rows]],
        labels=result.labels[rows],
        is_representative=np.isin(sets[rows], _representatives(result, sets)),
    )

    line_of_spelling = lines.sets[spellings.duplicates.firsts]
    same, different = corrections.pairs(request.marks)
    sources = None if request.sources is None else request.sources[rows]
    known = links.Known(line_of_spelling[same], line_of_spelling[different], sources)
    with Run(request.jobs, False if request.quiet else None) as run:
        found = links.doubtful_links(result, rows, known, run)

    keys = spellings.keys
    marks = [(keys[mark.a], keys[mark.b], mark.verdict) for mark in request.marks]
    title = "standard input" if request.file == files.STREAM else os.path.basename(request.file)
    text = page.render(title, notes, entries, found, marks)
    with files.writing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def _representatives(result: gd.Clustering, sets: Rows) -> Rows:
    """The spellings that stand for clusters. Under --previous, some are not in this file."""
    rows = result.representatives()
    return sets[rows[rows < len(sets)]]
