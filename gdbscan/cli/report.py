"""--report: gather what the review page shows of a result, and write the page.

A spelling is a distinct value of the compared columns. The page has a line for each spelling in
each cluster. `review/links.py` finds the pairs of lines that deserve a look, and `review/page.py`
makes the HTML. Marks are the user's earlier verdicts, from --corrections.
"""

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
    spelling_of_row = spellings.duplicates.sets
    # Equal rows may be in different clusters, as under --cannot-link. Then each has a line.
    lines = Duplicates.of(first_equal_in_all([spelling_of_row, result.labels + 1]))
    rows = lines.firsts  # The first row of each line.
    shown = spelling_of_row[rows]
    entries = page.PageEntries(
        texts=[spellings.texts[at] for at in shown.tolist()],
        keys=[spellings.keys[at] for at in shown.tolist()],
        counts=np.bincount(lines.sets),
        row_numbers=request.table.row_numbers[request.objects.rows[rows]],
        labels=result.labels[rows],
        is_representative=np.isin(shown, _representatives(result, spelling_of_row)),
    )

    line_of_spelling = lines.sets[spellings.duplicates.firsts]
    same, different = corrections.pairs(request.marks)
    sources = None if request.sources is None else request.sources[rows]
    known = links.Known(line_of_spelling[same], line_of_spelling[different], sources)
    with Run(request.jobs, request.progress) as run:
        found = links.doubtful_links(result, rows, known, run)

    keys = spellings.keys
    marks = [(keys[mark.a], keys[mark.b], mark.verdict) for mark in request.marks]
    title = "standard input" if request.file == files.STREAM else os.path.basename(request.file)
    text = page.render(title, notes, entries, found, marks)
    with files.writing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def _representatives(result: gd.Clustering, spelling_of_row: Rows) -> Rows:
    """The spellings that stand for clusters. Under --previous, some are not in this file."""
    rows = result.representatives()
    return spelling_of_row[rows[rows < len(spelling_of_row)]]
