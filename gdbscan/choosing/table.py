"""The result of a sweep."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array
from gdbscan.data import Record

_FORMATS = {"eps": ".6g", "n_clusters": ",", "noise": ",", "largest": ".1%"}


class Sweep:
    """A row for each radius, smallest first. `table.noise` is a column and `table[0]` a row.

    The columns are `eps`, `n_clusters`, `noise` (a number of rows) and `largest` (the largest
    cluster's share of all rows), and those of `ari`, `pair_f` and `dbcv` that were asked for.
    """

    def __init__(self, columns: dict[str, Array], n: int, stats: dict[str, Any]) -> None:
        self.columns, self.n, self.stats = columns, n, stats

    def best(self, score: str | None = None) -> Record:
        """The row with the highest score: by default `ari`, or else `dbcv`."""
        scores = [name for name in self.columns if name not in _FORMATS]
        if not scores:
            raise ValueError("This sweep has no score. Pass it truth=, or dbcv=True.")
        checks.one_of("score", score or scores[0], scores)
        values = self.columns[score or scores[0]]
        if np.isnan(values).all():
            raise ValueError("No radius gives the two clusters that DBCV needs. Try other radii.")
        return Record(self[int(np.nanargmax(values))])

    def to_frame(self) -> Any:
        """A pandas data frame. `polars.DataFrame(table.columns)` makes the other kind."""
        import pandas

        return pandas.DataFrame(self.columns)

    def __getitem__(self, at: str | int) -> Any:
        if isinstance(at, str):
            checks.one_of("A column of this sweep", at, self.columns)
            return self.columns[at]
        return Record((name, values[at].item()) for name, values in self.columns.items())

    def __getattr__(self, name: str) -> Array:
        if name not in vars(self).get("columns", ()):
            raise AttributeError(f"This sweep has no column {name!r}.")
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.columns["eps"])

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        columns = [
            [name, *(format(value, _FORMATS.get(name, ".3f")) for value in values.tolist())]
            for name, values in self.columns.items()
        ]
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
        return "\n".join(map("  ".join, zip(*padded, strict=True)))
