"""The results of `gd.dedupe`.

A `Deduplication` is a clustering that also shows what was chosen. A `Continuation` is the result
of a call with `previous=`. `saved_fields` and `saved_results` tell `save` and `load` which
attributes to keep, and how to check them. Each check gets the value, the number of rows and the
number of clusters. A result's *recipe* has the predicates and the arguments of its call.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.data import Data
from gdbscan.engine.gdbscan import NOISE
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.combined import among
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results import fields, views
from gdbscan.results.base import Result
from gdbscan.results.clustering import Clustering
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.progress import ProgressOption


def _text_field(value: Any, n: int, n_clusters: int) -> str:
    fields.expect(type(value) is str, "the call")
    return str(value)


class Deduplication(Clustering, saved_as="Deduplication"):
    """The result of `gd.dedupe`: a `Clustering` that says how it was made.

    Attributes
    ----------
    call : str
        The Python call that gives the same labels. The objects are `data` in it, and any other
        argument that held values goes by its own name, such as `source`.
    ball : Ball
        What was chosen: the radius `eps`, the `metric`, and the `key` that cleans a string.
    is_split : bool
        Whether `split` has cut the chains.
    history : Clustering
        These rows, and after them all rows of the `previous` results.

    Examples
    --------
    >>> result = gd.dedupe(["Acme Ltd", "ACME", "Zorvath GmbH"])
    >>> result.labels, result.ball.key.__name__
    (array([ 0,  0, -1]), 'without_legal_forms')
    """

    call: str

    # `Continuation` has a list of its own, which needs any new field too.
    saved_fields = Clustering.saved_fields | {"call": _text_field}

    def __init__(self, clustering: Clustering, call: str) -> None:
        self.adopt(clustering)
        self.call = call

    @property
    def ball(self) -> Ball:
        """The radius, the metric and the key that were chosen."""
        recipe = self._recipe_for("ball")
        ball = recipe.neighborhood
        assert isinstance(ball, Ball)
        # If nothing had to be picked from the objects, `dedupe` made the cleaning the call's key.
        if ball.key is None and callable(recipe.key):
            return Ball(ball.eps, ball.metric, key=recipe.key)
        return ball

    @property
    def is_split(self) -> bool:
        """Whether `split` has cut the chains."""
        return self._recipe_for("is_split").is_split

    @property
    def history(self) -> Clustering:
        """These rows, and after them all rows of the `previous` results."""
        return self

    def _advises_on_eps(self) -> bool:
        """Never: a list may simply have no duplicates, so finding no cluster is no mistake."""
        return False


class Continuation(Deduplication, saved_as="Continuation"):
    """The labels of a batch of new rows, as a view of the `history` of new and earlier rows.

    The new rows come first there. So a row has one number in both, and a number past the new rows
    is that of an earlier row. `names` has the representative row of each cluster.

    The parents' `__init__` is not called. An inherited method sees only the new rows, through
    `labels`, `is_core` and the three properties at the end. So a method that needs the earlier rows
    must be overridden to ask the history. `saved_fields` is not inherited either.
    """

    saved_fields = {  # noqa: RUF012
        "stats": Deduplication.saved_fields["stats"],
        "call": _text_field,
        "n_clusters": fields.count_field,
        "_batch": lambda value, n, n_clusters: value,
        "_names": lambda value, n, n_clusters: fields.rows(value, n_clusters, n),
    }
    saved_results = {"_history": "Clustering"}  # noqa: RUF012

    def __init__(self, history: Clustering, names: Rows, batch: Data, call: str) -> None:
        self.stats = history.stats
        self.call = call
        self.n_clusters = history.n_clusters
        self._recipe = history._recipe
        self._history = history
        self._names = names
        self._batch = batch.values if batch.series is None else batch.series

    @functools.cached_property
    def labels(self) -> Rows:  # type: ignore[override]
        """The cluster of each new row."""
        return self._history.labels[: self._data.n]

    @functools.cached_property
    def is_core(self) -> Any:  # type: ignore[override]
        """Whether each new row is a core."""
        return self._history.is_core[: self._data.n]

    @property
    def history(self) -> Clustering:
        # Setting this cached property keeps the history from choosing new representatives. It is
        # set at each use, since pickling drops cached properties.
        self._history._representatives = self._names
        return self._history

    def canonical(self) -> list[Any]:
        return self.history.canonical()[: self._data.n]

    def to_frame(self) -> Any:
        added = {"cluster": self.labels.copy(), "role": self.roles.tolist()}
        return views.as_frame(self._data, self._data.series, added)

    def memberships(self, row: int) -> set[int]:
        return self._history.memberships(self._checked_row(row))

    def explain(self, a: int, b: int) -> list[int]:
        return self._history.explain(a, b)

    def predict(self, objects: Any, *, by: Any = None, progress: ProgressOption = None) -> Rows:
        return self._history.predict(objects, by=by, progress=progress)

    def filled(self, *, progress: ProgressOption = None) -> Clustering:
        return Continuation(
            self._history.filled(progress=progress), self._names, self._data, self.call
        )

    def split(
        self, eps: float | None = None, *, source: Any = None, progress: ProgressOption = None
    ) -> Clustering:
        raise TypeError(
            "These clusters keep the ids of a previous result, which a cut would change. To cut "
            "the new and the earlier rows together, call result.history.split()."
        )

    def restore(self, stored: Mapping[str, Any], data: Data, recipe: Recipe | None) -> None:
        """For `load`: set the saved fields, and check that they agree with each other."""
        # This skips `Clustering.restore`, which would take `data`, the whole history, for the rows
        # of this result, and would expect every cluster to have one of the new rows.
        Result.restore(self, stored, data, recipe)
        labels = self._history.labels
        fields.expect(self._data.n <= data.n and recipe is not None, "the number of new rows")
        fields.expect(labels.max(initial=NOISE) + 1 == self.n_clusters, "the number of clusters")
        fields.expect((labels[self._names] == np.arange(self.n_clusters)).all(), "a name")

    # `Clustering`'s other methods read these three.

    @functools.cached_property
    def _data(self) -> Data:  # type: ignore[override]
        return Data(self._batch)

    @functools.cached_property
    def _representatives(self) -> Rows:
        return self._names

    @functools.cached_property
    def _neighborhoods(self) -> Neighborhoods:
        return among(self._history.neighborhoods, np.arange(self._data.n))
