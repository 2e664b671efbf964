"""--report: gather what the review page shows of a result, and write the page.

A spelling is a distinct value of the compared columns. The page has a line for each spelling in
each cluster. `review/links.py` finds the pairs of lines that deserve a look, and `review/page.py`
makes the HTML. Marks are the user's earlier verdicts, from --corrections.

Spellings and lines are both `Duplicates`, which sort the clustered objects into sets: `sets` has
the set of each object, and `firsts` the first object of each set.
"""

import os

import numpy as np

import gdbscan as gd
from gdbscan.arrays import Rows, first_equal_in_all
from gdbscan.cli.jobs import FileJob
from gdbscan.cli.objects import corrections
from gdbscan.cli.tables import files
from gdbscan.engine.duplicates import Duplicates
from gdbscan.review import links, page
from gdbscan.runtime.run import Run


def write(job: FileJob, result: gd.Clustering, notes: list[str], path: str) -> None:
    """Write the page. `notes` say how the clusters were made."""
    lines = _lines(job, result)
    with Run(job.request.n_jobs, job.request.progress) as run:
        found = links.doubtful_links(result, lines.firsts, _known(job, lines), run)
    keys = job.spellings.keys
    marks = [(keys[mark.a], keys[mark.b], mark.verdict) for mark in job.marks]
    source = job.request.file
    title = "standard input" if source == files.STREAM else os.path.basename(source)
    text = page.render(title, notes, _entries(job, result, lines), found, marks)
    with files.writing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def _lines(job: FileJob, result: gd.Clustering) -> Duplicates:
    """The objects by spelling and cluster. --cannot-link may put one spelling in two clusters."""
    labels_from_zero = result.labels + 1  # Noise is -1.
    return Duplicates.of(first_equal_in_all([job.spellings.duplicates.sets, labels_from_zero]))


def _entries(job: FileJob, result: gd.Clustering, lines: Duplicates) -> page.PageEntries:
    """What each line shows."""
    spellings = job.spellings
    spelling_of_object = spellings.duplicates.sets
    spelling_of_line = spelling_of_object[lines.firsts]
    table_row_of_line = job.objects.rows[lines.firsts]
    return page.PageEntries(
        texts=[spellings.texts[at] for at in spelling_of_line.tolist()],
        keys=[spellings.keys[at] for at in spelling_of_line.tolist()],
        counts=np.bincount(lines.sets),
        row_numbers=job.table.row_numbers[table_row_of_line],
        labels=result.labels[lines.firsts],
        is_representative=np.isin(spelling_of_line, _representatives(result, spelling_of_object)),
    )


def _known(job: FileJob, lines: Duplicates) -> links.Known:
    """The pairs of lines that the marks or the sources have settled."""
    line_of_spelling = lines.sets[job.spellings.duplicates.firsts]
    same, different = corrections.pairs(job.marks)
    sources = None if job.sources is None else job.sources[lines.firsts]
    return links.Known(line_of_spelling[same], line_of_spelling[different], sources)


def _representatives(result: gd.Clustering, spelling_of_object: Rows) -> Rows:
    """The spellings that stand for clusters. Under --previous, some are not in this file."""
    objects = result.representatives()
    return spelling_of_object[objects[objects < len(spelling_of_object)]]
