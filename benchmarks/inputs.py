"""Real inputs, which are not part of the repository."""

import csv
import gzip
import os
import random
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
WORDS = Path("/usr/share/dict/american-english-insane")


def existing(path: Path, remedy: str) -> Path:
    if not path.exists():
        # A FileNotFoundError skips the row.
        raise (RuntimeError if os.environ.get("CI") else FileNotFoundError)(
            f"{path.name}: {remedy}"
        )
    return path


def shared(name: str) -> Path:
    return existing(SHARED / "data" / name, "it belongs in shared/data beside the checkout")


def column(name: str, field: str) -> list[str]:
    opener = gzip.open if name.endswith(".gz") else open
    with opener(shared(name), "rt", encoding="utf-8", newline="") as file:
        return [row[field] for row in csv.DictReader(file)]


def some(strings: list[str], n: int) -> list[str]:
    """A seeded sample, as fresh objects, like those just read from a file."""
    return "\n".join(random.Random(0).sample(strings, n)).split("\n")


def words(n: int) -> list[str]:
    """English words in random order. symscan takes only ASCII."""
    text = existing(WORDS, "install Debian's wamerican-insane").read_text(encoding="utf-8")
    return some([word for word in text.split() if word.isascii()], n)


def earlier_release():
    """The folder of a checkout of release 0.2.0, which some rows race."""
    if "GDBSCAN_0_2_0" not in os.environ:
        raise FileNotFoundError("set GDBSCAN_0_2_0 to a checkout of release 0.2.0")
    return os.environ["GDBSCAN_0_2_0"]
