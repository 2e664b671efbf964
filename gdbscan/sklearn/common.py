"""What the estimators do alike."""

import copy
import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from joblib import effective_n_jobs

from gdbscan.protocols.spaces import Measure

F = TypeVar("F", bound=Callable[..., Any])


def with_any_metric(estimator: Any) -> dict[str, Any]:
    return estimator._parameter_constraints | {"metric": [str, callable, Measure]}


def running(estimator: Any) -> dict[str, Any]:
    return {"n_jobs": effective_n_jobs(estimator.n_jobs), "progress": False}


def by_sklearn(fit: Any, X: Any, *args: Any, **options: Any) -> Any:
    """Call an estimator's inherited `fit`, which may write to its input."""
    fit.__self__.result_ = None
    return fit(copy.deepcopy(X), *args, **options)


def any_matrix_of(base: Any) -> Callable[[F], F]:
    """Let a `fit` take the precomputed matrices that `base` takes, though they are no distances."""

    def decorate(own: F) -> F:
        @functools.wraps(own)
        def fit(self: Any, X: Any, *args: Any, **options: Any) -> Any:
            try:
                return own(self, X, *args, **options)
            except ValueError as error:
                if self.metric != "precomputed":
                    raise
                by_sklearn(base.fit.__get__(self), X, *args, **options)
                warnings.warn(f"{error} This fit ran scikit-learn's own code.", stacklevel=2)
                return self

        return cast(F, fit)

    return decorate
