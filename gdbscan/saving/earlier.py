"""Objects that an earlier release clustered, and that today's refuses as ambiguous.

The file's labels have settled how they are read, so a loaded result reads them that way again.
"""

import dataclasses
import functools
from collections import Counter
from typing import Any

import numpy as np

from gdbscan.data import Data, is_frame, is_sparse
from gdbscan.domains.sets.jaccard import Jaccard
from gdbscan.domains.vectors.rows import read_rows
from gdbscan.predicates.measures import as_measure, default_metric
from gdbscan.predicates.neighborhood import And, Or
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.results.recipe import Recipe, fold
from gdbscan.spaces.precomputed import Precomputed


class LoadedRecipe(Recipe):
    @functools.cached_property
    def parts(self) -> list[Neighborhoods]:
        try:
            return super().parts
        except (TypeError, ValueError):
            near = fold(
                self.neighborhood,
                _settled,
                lambda parts: And(tuple(parts)),
                lambda parts: Or(*parts),
            )
            fields = self.__getstate__()
            fields["neighborhood"] = near
            return Recipe(**fields).parts


def _settled(predicate: Any) -> Any:
    if "metric" not in getattr(predicate, "__dataclass_fields__", ()):
        return predicate
    return dataclasses.replace(predicate, metric=_Settled(predicate.metric))


@dataclasses.dataclass(frozen=True)
class _Settled(Measure):
    metric: Any

    def bind(self, data: Data) -> Space:
        measure = as_measure(default_metric(data) if self.metric is None else self.metric)
        try:
            return measure.bind(data)
        except (TypeError, ValueError):
            if isinstance(measure, Jaccard):
                return measure.bind(_as_sets(data.unwrapped(), measure.multiset))
            if isinstance(measure, Precomputed) and is_sparse(data.values):
                return measure.bind(Data(_without_repeats(data.values)))
            if not type(measure).__module__.startswith("gdbscan.domains.vectors."):
                raise
        # Categories were numbers, and the names of columns said nothing.
        return measure.bind(Data(read_rows(data, takes_categories=True)))


def _without_repeats(matrix: Any) -> Any:
    """Of an entry that was stored several times, the least value counted."""
    from scipy.sparse import coo_array

    stored = matrix.tocoo()
    order = np.argsort(stored.data)
    coordinates = np.array(stored.coords)[:, order]
    coordinates, firsts = np.unique(coordinates, axis=1, return_index=True)
    return coo_array((stored.data[order][firsts], tuple(coordinates)), matrix.shape)


def _as_sets(data: Data, multiset: bool) -> Data:
    """Lists held elements, and arrays and frames had a column for each."""
    from scipy.sparse import csr_array

    if isinstance(data.values, list):
        return Data(list(map(Counter if multiset else set, data.values)))
    return Data(csr_array(read_rows(data) if is_frame(data.values) else np.asarray(data.values)))
