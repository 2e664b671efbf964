"""The base class of all results, and how a subclass declares its saved fields and output columns.

A result turns itself into a dict of plain values (`saved_state`) and back (`restore`). The package
`saving` turns that dict into bytes, and so needs to know no class of result. A result's recipe is
the record of the call that made it, from which it can measure distances again.
"""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from gdbscan.arrays import Array, Rows, boxed
from gdbscan.data import Data
from gdbscan.predicates.cores import CorePredicate
from gdbscan.results.fields import Check, expect, mapping
from gdbscan.results.recipe import Recipe
from gdbscan.version import __version__

_SAVED_CLASSES: dict[str, type["Result"]] = {}
# The attributes of scikit-learn's estimators that a result has under another name altogether.
_OWN_NAMES = {"core_sample_indices_": "is_core", "ordering_": "order"}


class Column(NamedTuple):
    """One column of a result's output, as `Result.columns` gives it.

    Attributes
    ----------
    values : ndarray
        A value for each row. None and NaN are empty cells.
    kind : type
        `int`, `float` or `str`.
    missing : object
        The cell for a row of the user's table that held no object to cluster.

    Examples
    --------
    >>> Column.by_label(["low", "high"], np.array([1, -1, 0]), str).values
    array(['high', None, 'low'], dtype=object)
    """

    values: Array
    kind: type
    missing: Any = None

    @classmethod
    def by_label(cls, values: Iterable[Any], labels: Rows, kind: type = str) -> "Column":
        """The column in which each row has the value of its cluster, and noise has none."""
        # Noise has the label -1, which picks the last item.
        return cls(boxed([*map(kind, values), None])[labels], kind)


class Result:
    """The base class of clusterings, hierarchies and orderings.

    A subclass can be saved if it is declared with `saved_as="Name"`, which is its name in files,
    and lists its attributes in `saved_fields`. Files and pickles leave out cached properties.

    Attributes
    ----------
    stats : dict
        The `index` that was used and the `reason`, `distance_calls`, and `seconds` by step.
    package_version : str or None
        The version of gdbscan that made it. It is None for a file of format 1.
    saved_fields : dict
        For each saved attribute, a function `(value, n_rows, n_clusters)` that returns the value
        or raises. A file drops the leading underscore of a name. If an attribute's class default
        is None, a file may lack it, so files from before it was added still load.
    saved_results : dict
        For each attribute that is another result of the same objects, that result's `saved_as`.

    Examples
    --------
    >>> class Scored(gd.Clustering, saved_as="example.Scored"):
    ...     saved_fields = gd.Clustering.saved_fields | {"score": lambda x, n, k: float(x)}
    >>> list(Scored.saved_fields)[-2:]
    ['_weights', 'score']
    """

    stats: dict[str, Any]
    package_version: str | None = __version__
    _recipe: Recipe | None

    saved_as: ClassVar[str | None] = None
    saved_fields: ClassVar[dict[str, Check]] = {"stats": lambda value, n, k: mapping(value)}
    saved_results: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, saved_as: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        # The name is not inherited, or a subclass would come back from a file as its parent.
        cls.saved_as = saved_as
        if saved_as is None:
            return
        # A notebook may define the same class again.
        earlier = _SAVED_CLASSES.get(saved_as, cls)
        if (earlier.__module__, earlier.__qualname__) != (cls.__module__, cls.__qualname__):
            raise TypeError(
                f"saved_as={saved_as!r} is taken by {earlier.__module__}.{earlier.__qualname__}. "
                "Choose another name, such as one that begins with your package's."
            )
        _SAVED_CLASSES[saved_as] = cls

    @property
    def core_predicate(self) -> CorePredicate | None:
        """The test that its cores passed. It is None if a file could not hold that, or had none."""
        return self._recipe.core if self._recipe else None

    def columns(self, names: Sequence[str] | None = None) -> dict[str, Column]:
        """The columns that the command adds to the user's table.

        Parameters
        ----------
        names : sequence of str, optional
            The names of the input's columns, for output that refers to them.

        Returns
        -------
        dict of Column
            By name, in the order in which they are written.

        Examples
        --------
        >>> gd.dbscan([1, 2, 9], 1, 2).columns()["role"].values
        array(['core', 'core', 'noise'], dtype=object)
        """
        return {}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `gd.load`, whole or not at all. It holds no code.

        Objects of your own classes and your own functions are left out: `load` asks for them.

        Parameters
        ----------
        path : str or path
            The file to write or replace.

        Examples
        --------
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gd.dbscan([1, 2, 9], 1, 2).save(f"{folder}/numbers.gdbscan")
        ...     gd.load(f"{folder}/numbers.gdbscan").labels
        array([ 0,  0, -1])
        """
        from gdbscan.saving.files import save  # That module imports this one.

        save(self, path)

    def saved_state(self) -> dict[str, Any]:
        """What a file holds of this result, by name, apart from the objects and the recipe."""
        kind = type(self).__name__
        if self.saved_as is None:
            raise TypeError(f"A {kind} cannot be saved in a file of gdbscan. Pickle it.")
        state = self.__getstate__()
        names = self._saved_attributes()
        undeclared = state.keys() - {*names, "_data", "_recipe", "package_version"}
        if undeclared:
            raise TypeError(
                f"A file of gdbscan has no place for the attribute {min(undeclared)!r} of this "
                f"{kind}. Delete it, or pickle the result."
            )
        saved: dict[str, Any] = {"kind": self.saved_as, "package_version": self.package_version}
        for name in names:
            value = getattr(self, name)
            saved[name.lstrip("_")] = list(value) if isinstance(value, tuple) else value
        return saved

    def restore(self, stored: Mapping[str, Any], data: Data, recipe: Recipe | None) -> None:
        """Set the attributes from what `saved_state` gave. Override it to check them together."""
        n_clusters = stored.get("n_clusters", 0)
        expect(0 <= n_clusters <= data.n, "the number of clusters")
        self._recipe = recipe
        self.package_version = stored.get("package_version")
        expect(isinstance(self.package_version, str | None), "the package's version")
        for name, check in self.saved_fields.items():
            key = name.lstrip("_")
            may_lack = hasattr(type(self), name) and getattr(type(self), name) is None
            value = stored.get(key) if may_lack else stored[key]
            setattr(self, name, check(value, data.n, n_clusters))
        for name, kind in self.saved_results.items():
            inner = stored[name.lstrip("_")]
            expect(inner["kind"] == kind, "the kind of an inner result")
            setattr(self, name, restored(inner, data, recipe))

    def _saved_attributes(self) -> list[str]:
        return [*self.saved_fields, *self.saved_results]

    def __getstate__(self) -> dict[str, Any]:
        return {"package_version": self.package_version} | without_cached(self)

    if not TYPE_CHECKING:  # A type checker would otherwise accept any misspelt attribute.

        def __getattr__(self, name: str) -> Any:
            """Point users of scikit-learn from `labels_` and the like to the result's own names."""
            if name.startswith("_") or not name.endswith("_"):
                return object.__getattribute__(self, name)  # This raises the usual error.
            own_name = _OWN_NAMES.get(name, name.removesuffix("_"))
            remedy = f"Use .{own_name}, or fit" if hasattr(self, own_name) else "Fit"
            raise AttributeError(
                f"This {type(self).__name__} has no {name!r}, since it is no estimator of "
                f"scikit-learn. {remedy} an estimator from gdbscan.sklearn."
            )


def without_cached(instance: object) -> dict[str, Any]:
    """An object's attributes, apart from the values of its cached properties."""
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), functools.cached_property)
    }


def saved_class(kind: str) -> type[Result] | None:
    """The class that has this name in files, if its module has been imported."""
    return _SAVED_CLASSES.get(kind)


def restored(stored: Mapping[str, Any], data: Data, recipe: Recipe | None) -> Result:
    """The result whose `saved_state` this is."""
    result = object.__new__(_SAVED_CLASSES[stored["kind"]])
    result.restore(stored, data, recipe)
    return result
