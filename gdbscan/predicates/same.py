"""Objects are neighbours if they have something in common."""

from dataclasses import dataclass
from typing import Any

from gdbscan.data import Data
from gdbscan.predicates.grouped import Grouped
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run


@dataclass(frozen=True, eq=False)
class Same(Neighborhood):
    """Neighbours have equal keys. `key` is a function, columns, or a value for each row."""

    key: Any = None

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        keys = data if self.key is None else data.column("The list of groups", self.key)
        return Grouped(keys.groups("The group"), None)
