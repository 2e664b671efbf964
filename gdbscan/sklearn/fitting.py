"""What the estimators' `fit` and `predict` share, and the fallback to scikit-learn's own code.

That code runs for the few inputs and options that gdbscan does not take. The estimator's `result_`
is then None.
"""

import copy
import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from joblib import effective_n_jobs
from sklearn.utils.validation import check_is_fitted

from gdbscan.protocols.spaces import Measure

F = TypeVar("F", bound=Callable[..., Any])


def constraints_with_any_metric(base: Any) -> dict[str, Any]:
    """The constraints on the parameters of a scikit-learn class, widened to gdbscan's metrics."""
    return base._parameter_constraints | {"metric": [str, callable, Measure]}


def run_options(estimator: Any) -> dict[str, Any]:
    """gdbscan's arguments for a fit, which follows joblib's settings and shows no progress."""
    return {"n_jobs": effective_n_jobs(estimator.n_jobs), "progress": False}


def fitted_result(estimator: Any) -> Any:
    """The result from which an estimator predicts, or an error that says why it has none."""
    check_is_fitted(estimator, "result_")
    if estimator.result_ is None:
        raise ValueError(
            "This estimator cannot predict, since its fit ran scikit-learn's own code. That runs "
            "for a precomputed matrix that is not symmetric, and for an alpha other than 1. Fit "
            "it again without those."
        )
    return estimator.result_


def fit_by_sklearn(base: Any, estimator: Any, X: Any, *args: Any, **options: Any) -> None:
    """Run the `fit` of scikit-learn's class `base` on a copy of X, since it may write to that."""
    estimator.result_ = None
    base.fit(estimator, copy.deepcopy(X), *args, **options)


def falls_back_to(base: Any) -> Callable[[F], F]:
    """Let a `fit` pass a precomputed matrix that gdbscan refuses on to scikit-learn's `base`.

    scikit-learn also takes matrices that are not true distances, such as asymmetric ones. A warning
    gives the reason for the fallback.
    """

    def decorate(own_fit: F) -> F:
        @functools.wraps(own_fit)
        def fit(self: Any, X: Any, *args: Any, **options: Any) -> Any:
            try:
                return own_fit(self, X, *args, **options)
            except ValueError as error:
                if self.metric != "precomputed":
                    raise
                fit_by_sklearn(base, self, X, *args, **options)
                warnings.warn(f"{error} This fit ran scikit-learn's own code.", stacklevel=2)
                return self

        return cast(F, fit)

    return decorate
