"""`dedupe(previous=...)`: cluster new rows together with earlier ones, and keep the old ids.

An entity is an earlier cluster, or an earlier row that was in none. The rows of one entity are
must-linked, and no two entities ever merge. In the joint data the new rows come first. A cluster's
representative is the row whose value is the canonical one. The earlier result's *recipe* has the
objects and the arguments of its call.
"""

from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Rows, first_equal, ranks
from gdbscan.checks import brief
from gdbscan.data import Data, Key, is_frame
from gdbscan.data.keys import names_in
from gdbscan.deduplication.results import Continuation, Deduplication
from gdbscan.engine.gdbscan import NOISE
from gdbscan.predicates.same import Given, Same, lists_values
from gdbscan.results.clustering import Clustering
from gdbscan.results.splitting import NONE, Origins


class History:
    """The rows of an earlier result, which follow those of a new batch."""

    def __init__(self, previous: Any, batch: Data) -> None:
        if not isinstance(previous, Clustering):
            raise TypeError(
                errors.argument("previous") + f" takes the result of an earlier run, not "
                f"{brief(previous)}. Read a saved one with gd.load(path)."
            )
        self._earlier = previous.history if isinstance(previous, Deduplication) else previous
        self._recipe = self._earlier._recipe_for("rows to go on from")
        self._batch = batch
        labels = self._earlier.labels
        unused_labels = self._earlier.n_clusters + np.arange(len(labels))
        # For each earlier row, the first row of its entity.
        self._entities = first_equal(np.where(labels == NOISE, unused_labels, labels).tolist())

    def default_key(self, key: Key | None) -> Key | None:
        """The call's key, or else the columns that the earlier call picked."""
        earlier = self._recipe.key
        return earlier if key is None and self._batch.names and not callable(earlier) else key

    def joint_objects(self, key: Key | None) -> list[Any]:
        """The new objects, and then the earlier ones."""
        new, old = self._batch, self._recipe.data
        if old.n and new.n and (new.names is None) != (old.names is None):
            return self._in_one_form(key)
        needed = new.names or []
        if key is not None:
            needed = [] if callable(key) else names_in(key)
        for name in needed:
            if old.names and name not in old.names:
                raise ValueError(
                    "The rows of " + errors.argument("previous") + f" have no column {name!r}, but "
                    f"{brief(old.names)}. Give the columns the same names, and name those to "
                    "compare."
                )
        return new.objects + old.objects

    def _in_one_form(self, key: Key | None) -> list[Any]:
        """`joint_objects`, where one side is a table and the other holds just the compared column.

        The earlier rows take the form of the new ones: "Acme" becomes {"name": "Acme"}, or back.
        """
        new, old = self._batch, self._recipe.data
        if new.names:
            column = _only_compared_column(new, key)
            return new.objects + [{column: item} for item in old.objects]
        column = _only_compared_column(old, self._recipe.key)
        return new.objects + old.select([column]).objects

    def joint_by(self, by: Any) -> Any:
        """The argument `by` for all rows. By default it is the earlier call's column."""
        gives_values = by is not None and lists_values(by, self._batch)
        rows_of_previous = "The rows of " + errors.argument("previous")
        flag = errors.argument("by")
        match self._recipe.by:
            case None if gives_values:
                raise ValueError(
                    rows_of_previous + " have no groups. Leave out " + flag + ", or name a column "
                    "that both have."
                )
            case None:
                return by
            case Same() as earlier if not gives_values:  # Both calls name a column or a function.
                return earlier.key if by is None else by
            case Same() as earlier:
                old = self._recipe.data.select(earlier.key)
            case earlier:  # The earlier call gave a value for each row.
                assert isinstance(earlier, Given)
                if by is None:
                    raise ValueError(
                        rows_of_previous
                        + " are in groups. Pass those of the new rows as "
                        + flag
                        + "."
                    )
                old = Data(earlier.values)
        return _values(self._batch.column("by", by)) + _values(old.as_column())

    def must_links(self) -> Rows:
        """The must-links that tie each row of an earlier cluster to that cluster's first row."""
        rows = np.arange(len(self._entities))
        return self._batch.n + np.column_stack([self._entities, rows])[self._entities != rows]

    def joint_origins(self, new: Origins) -> Origins:
        """The source and the entity of every row, which tell `split` what must stay apart.

        Earlier rows get no source, since a new row may repeat an earlier row of its own source.
        """
        sources = np.append(new.sources, np.full(len(self._entities), NONE))
        return Origins(sources, np.append(new.entities, self._entities))

    def continued(self, whole: Clustering, call: str) -> Continuation:
        """Renumber `whole`, the clustering of all rows, so that earlier clusters keep their ids.

        They keep their representatives too, and new clusters are numbered after them.
        """
        n_new = self._batch.n
        old_representatives = n_new + self._earlier.representatives()
        labels, representatives = _with_singletons(whole, old_representatives)
        old_clusters = labels[old_representatives]  # The present label of each earlier cluster.

        # An earlier row that was in no cluster represents the one that it has joined.
        has_joined = (self._earlier.labels == NOISE) & (labels[n_new:] != NOISE)
        joined = n_new + np.flatnonzero(has_joined)
        representatives[labels[joined]] = joined
        representatives[old_clusters] = old_representatives

        new_clusters = np.setdiff1d(np.arange(len(representatives)), old_clusters)
        order = np.append(old_clusters, new_clusters)
        labels = np.append(ranks(order), NOISE)[labels]  # Noise is -1, and so picks the last.
        recipe = whole._recipe_for("history")
        history = Clustering(labels, whole.is_core, recipe.data, recipe, None, whole.stats)
        return Continuation(history, representatives[order], self._batch, call)


def _only_compared_column(table: Data, key: Key | None) -> Any:
    """The name of the column that a key picks. It is an error if there are several."""
    columns = table.names if key is None or callable(key) else names_in(key)
    if columns is None or len(columns) != 1:
        raise ValueError(
            "Of the new rows and those of " + errors.argument("previous") + ", one side has "
            f"the columns {brief(columns)} and the other has none. Pass rows of the same kind."
        )
    return columns[0]


def _with_singletons(whole: Clustering, rows: Rows) -> tuple[Rows, Rows]:
    """The labels and representatives, with a new cluster for each of these rows that is noise.

    That restores an earlier cluster of one row, as `min_samples=1` makes.
    """
    alone = rows[whole.labels[rows] == NOISE]
    labels = whole.labels.copy()
    labels[alone] = whole.n_clusters + np.arange(len(alone))
    return labels, np.append(whole.representatives(), alone)


def _values(groups: Data) -> list[Any]:
    """A plain value for each row: a tuple if there are several columns."""
    if is_frame(groups.values):
        return [tuple(record.values()) for record in groups.objects]
    return list(groups.objects)
