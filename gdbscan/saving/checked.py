"""The errors and limits that the modules of `saving` share.

A file may come from anyone, so the limits keep a small one from costing much time or memory. The
checks that result classes need too are in `results.fields`.
"""

from typing import Any

from gdbscan.results.fields import expect, sequence

MAX_DEPTH = 8
"""How deep a column's type may be nested, since native code recurses through it."""
MAX_WIDTH = 2**13
"""The most items in a cell of fixed size, which takes its space even if it is null."""

MOST_COLLISIONS = 256
"""The most unlike items in a set that may have one hash."""

Description = tuple[str, dict[str, Any]]
"""A value's tag in the file, and the keyword arguments from which that tag's decoder makes it."""


class Foreign(TypeError):
    """Raised on saving a value that the format cannot hold. The message is the name of its type."""

    def __init__(self, value: Any) -> None:
        named = value if hasattr(value, "__qualname__") else type(value)
        super().__init__(str(named.__qualname__))


class Refused(ValueError):
    """Raised on loading, with a message that `load` shows as it is and does not call damage."""


def hashable(items: Any) -> list[Any]:
    """Return a file's list of items for a set or dict, or raise if too many have one hash.

    Many unlike items with one hash would take quadratic time to insert.
    """
    checked = sequence(items)
    if len(checked) <= MOST_COLLISIONS:
        return checked
    n_repeated_hashes = len(checked) - len(set(map(hash, checked)))
    if n_repeated_hashes > MOST_COLLISIONS:
        by_hash: dict[int, set[Any]] = {}
        for item in checked:
            colliding = by_hash.setdefault(hash(item), set())
            colliding.add(item)
            expect(len(colliding) <= MOST_COLLISIONS, "a set")
    return checked
