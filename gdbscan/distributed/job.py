"""`Job` holds the arguments of one call on a Dask collection, and travels with each of its tasks.

The collection comes in *chunks*, and is regrouped into *parts* of objects that lie near each other.
A task on either uses the job to bind the metric to its own objects, and runs through `run_step`.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from gdbscan import checks
from gdbscan.arrays import Array, Rows
from gdbscan.data import Data, Key
from gdbscan.data.strings import ColumnData, StringColumn
from gdbscan.distributed import clients
from gdbscan.distributed.tables import Output
from gdbscan.engine.borders import BorderOption
from gdbscan.predicates.ball import Ball, Balls
from gdbscan.predicates.cores import MinPoints, MinWeight
from gdbscan.predicates.measures import as_measure, bind_space
from gdbscan.predicates.weights import WeightKinds, WeightScale
from gdbscan.registry import registry
from gdbscan.runtime.run import Run, T, U
from gdbscan.spaces.function import Metric

LOCAL = "Call .compute() on the data to cluster it in one process."
"""The remedy for anything that a Dask collection does not support."""

_USER_CODE_LOCK = threading.RLock()  # A user's function need not be safe for threads.


class Job:
    """What every task needs to know. Arguments that parts cannot honour are refused here.

    Names are looked up on the caller, so that workers need not have its plugins registered.

    Attributes
    ----------
    keys : tuple
        The call's key and then the ball's, which are applied in that order. Either may be None.
    total : float
        The number or weight of neighbours that makes a core.
    once : bool
        Whether equal objects count once.
    number_type : dtype or None
        Once the chunks are loaded: the type that holds the numbers of all, if they are numbers.
    weight_kinds : WeightKinds
        Once the chunks are loaded: how many weights are fractional, negative or huge.
    abandoned : bool
        Whether the call has failed or was interrupted. Only tasks on its own threads see this.
    """

    def __init__(
        self,
        ball: Any,
        core: Any,
        key: Key | None,
        by: Any,
        weights: Any,
        duplicates: str,
        border: BorderOption,
    ) -> None:
        if not (isinstance(ball, Ball) and isinstance(core, MinPoints | MinWeight)):
            raise TypeError(
                "A Dask collection is clustered by one Ball, and by MinPoints or MinWeight, not "
                f"by {checks.brief(ball)} and {checks.brief(core)}. {LOCAL}"
            )
        if not ball.has_one_radius:
            raise TypeError(f"A Dask collection takes one radius for all objects. {LOCAL}")
        if by is not None:
            raise ValueError(f"A Dask collection takes no by=. Cluster each group. Or: {LOCAL}")
        checks.duplicates(duplicates)
        checks.border(border)
        self.eps = float(ball.eps)
        self.keys = key, ball.key
        self.metric = None if ball.metric is None else as_measure(ball.metric)
        self.index = ball.index
        if isinstance(ball.index, str) and ball.index != "auto":
            self.index = registry.lookup("index", ball.index)
        self.border = border
        self.once = duplicates == "once"
        self.total = core.n if isinstance(core, MinPoints) else core.total
        self.weights = _weights(core, weights, self.once)
        self.number_type: Any = None
        self.weight_kinds = WeightKinds()
        self.abandoned = False
        self._policy = clients.CallerPolicy()  # Settings such as the memory budget.
        has_function = any(map(callable, (*self.keys, self.weights, border)))
        has_unsafe_metric = isinstance(self.metric, Metric) and not self.metric.threads
        self._calls_user_code = has_function or has_unsafe_metric

    @property
    def scale(self) -> WeightScale:
        """The integers in which the weights of all chunks are added up."""
        scale = WeightScale.of(self.total, self.weight_kinds)
        if not scale.is_additive:
            raise ValueError(f"Weights past 2**61 cannot be added up in parts. {LOCAL}")
        return scale

    def in_common_type(self, values: Array) -> Array:
        """A chunk's numbers in the type that holds all chunks'. NumPy's own choice may round."""
        if self.number_type is None:
            return values
        return values.astype(self.number_type, copy=False)

    def balls(self, values: Any, run: Run) -> Balls:
        """The job's neighbourhood, bound to these objects."""
        space = bind_space(self.metric, as_data(values), run)
        return Balls(space, space.radius(self.eps), self.index, run)

    def run_step(self, step: Callable[..., Output], where: str, *arguments: Any) -> Output:
        """The task `step(job, run, *arguments)`. `where` is for error messages."""
        if not self._calls_user_code:
            return self._run_step(step, where, arguments)
        with _USER_CODE_LOCK:
            return self._run_step(step, where, arguments)

    def _run_step(self, step: Callable[..., Output], where: str, arguments: Any) -> Output:
        with self._policy.applied(), _TaskRun(self) as run:
            try:
                output = step(self, run, *arguments)
            except Exception as error:
                error.add_note(f"Raised in {where}. Row numbers count from its start.")
                raise
        output.report |= {"calls": run.stats()["distance_calls"], "choices": run.choices}
        return output


def as_data(values: Any) -> Data:
    """The `Data` for objects that were sent between tasks, for a metric to bind."""
    if isinstance(values, StringColumn):
        return ColumnData(values)
    return values if isinstance(values, Data) else Data(values)


def _weights(core: MinPoints | MinWeight, weights: Any, once: bool) -> Any:
    """The core predicate's own weights, or else the call's."""
    if isinstance(core, MinPoints):
        return weights
    if core.weights is None:
        if weights is None:
            raise ValueError("MinWeight needs weights: MinWeight(total, weights).")
        return weights
    if once:
        raise ValueError("With duplicates='once', pass weights= to the call, not to MinWeight.")
    return core.weights


class _TaskRun(Run):
    """A run on one thread, since Dask has given the other cores tasks of their own.

    Ctrl-C reaches only the caller. The engine does its blocks of work through `stream` and `map`,
    so these overrides check between blocks whether the task is still wanted.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(1)
        self._job = job
        self._stop_if_unwanted()

    def stream(
        self, produce: Callable[[Rows], Iterable[T]], rows: Rows, threads: bool
    ) -> Iterator[T]:
        def produce_if_wanted(some: Rows) -> Iterable[T]:
            self._stop_if_unwanted()
            return produce(some)

        for block in super().stream(produce_if_wanted, rows, threads):
            self._stop_if_unwanted()
            yield block

    def map(self, function: Callable[[T], U], items: Sequence[T], rows: int = 0) -> list[U]:
        results = []
        for item in items:
            self._stop_if_unwanted()
            results.append(function(item))
        return results

    def _stop_if_unwanted(self) -> None:
        clients.stop_if_cancelled()
        if self._job.abandoned:
            raise CancelledError
