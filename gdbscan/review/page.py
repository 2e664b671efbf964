"""The review page: one HTML file that holds the clusters, its style and its script.

`cli/report.py` calls `render`, which fills page.html with page.css, page.js and the data as JSON.
An entry is a line of the page, and a group is a cluster or one noise entry. The `Links` are pairs
of entries to review: the widest gap inside each cluster, and the near misses between groups.

Invariant: the user's text enters only as JSON, which the script shows as text. The page's
Content-Security-Policy allows its own style and script, by their hashes, and nothing else.
"""

import base64
import hashlib
import json
import string
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, ranks
from gdbscan.pairs import Pairs
from gdbscan.review.links import Links, groups_of


class PageEntries(NamedTuple):
    """The lines of the page. Each stands for the equal rows of one cluster."""

    texts: list[str]
    keys: list[str]
    """What names each in a file of corrections."""
    counts: Rows
    row_numbers: Rows
    """Where each first occurs in the user's file."""
    labels: Rows
    is_representative: Mask
    """Whether each is the one that stands for its cluster."""


Mark = tuple[str, str, str]
"""The keys of two entries, and then "same" or "different"."""


def render(
    title: str, notes: list[str], entries: PageEntries, links: Links, marks: list[Mark]
) -> str:
    """The page as HTML.

    `marks` are the corrections of earlier reviews. The page starts with them, so that the file
    that a reviewer downloads from it holds the old corrections as well as the new.
    """
    data = _arranged(entries, links) | {"title": title, "notes": notes, "marks": marks}
    # The browser keeps marks under this name, which no order of rows and no radius changes.
    data["name"] = _digest(json.dumps([sorted(entries.keys), sorted(marks)]))
    style, script = _asset("page.css"), _asset("page.js")
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return string.Template(_asset("page.html")).substitute(
        style=style,
        style_hash=_digest(style),
        script=script,
        script_hash=_digest(script),
        data=text.replace("<", "\\u003c"),  # No text can then end the element that holds it.
    )


def _arranged(entries: PageEntries, links: Links) -> dict[str, Any]:
    """What page.js reads as its `data`: the entries in the page's order, and links among them."""
    groups = groups_of(entries.labels)
    order = _page_order(entries, groups, links)
    position = ranks(order)  # For each entry, its line on the page.
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))  # The first line of each group.

    def listed(pairs: Pairs) -> list[tuple[int, int, float]]:
        p, q = np.sort([position[pairs.p], position[pairs.q]], axis=0).tolist()
        distances = [float(f"{distance:.3g}") for distance in np.asarray(pairs.distance).tolist()]
        return list(zip(p, q, distances, strict=True))

    return {
        "texts": [entries.texts[at] for at in order.tolist()],
        "keys": [entries.keys[at] for at in order.tolist()],
        "counts": entries.counts[order].tolist(),
        "rows": entries.row_numbers[order].tolist(),
        "starts": [*starts.tolist(), len(order)],
        "labels": entries.labels[order[starts]].tolist(),
        "weakest": listed(links.weakest),
        "misses": listed(links.misses),
    }


def _page_order(entries: PageEntries, groups: Rows, links: Links) -> Rows:
    """The entries cluster by cluster, from the most doubtful. Single noise entries come last."""
    # `lexsort` sorts by its last key first. Groups go by doubt, and then by their number of rows.
    n_rows = np.bincount(groups, entries.counts)
    place_of_group = ranks(np.lexsort((-n_rows, -_doubts(groups, links))))
    is_noise = entries.labels < 0
    # Within a group, the representative leads and the commonest spellings follow.
    return np.lexsort(
        (-entries.counts, ~entries.is_representative, place_of_group[groups], is_noise)
    )


def _doubts(groups: Rows, links: Links) -> Floats:
    """For each group, its widest gap inside as a share of its narrowest gap to the outside."""
    inside = np.zeros(groups.max(initial=-1) + 1)
    inside[groups[links.weakest.p]] = links.weakest.distance
    # A group with no near miss is at least `reach` from any other, as the search went that far.
    outside = np.full(len(inside), float(links.reach))
    for ends in links.misses.p, links.misses.q:
        np.minimum.at(outside, groups[ends], np.asarray(links.misses.distance))
    with np.errstate(divide="ignore"):
        return np.divide(inside, outside, out=inside, where=inside > 0)


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
