"""The arguments of one call on a Dask collection, as its tasks need them."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from gdbscan import checks
from gdbscan.arrays import Rows
from gdbscan.data import Data, Key
from gdbscan.data.strings import ColumnData, StringColumn
from gdbscan.distributed import clients
from gdbscan.distributed.mail import Outcome
from gdbscan.distributed.memory import recycling
from gdbscan.engine.borders import BorderOption
from gdbscan.predicates.ball import Ball, Balls
from gdbscan.predicates.cores import MinPoints, MinWeight
from gdbscan.predicates.measures import as_measure, bind_space
from gdbscan.registry import registry
from gdbscan.runtime.run import Run, T, U
from gdbscan.spaces.function import Metric

LOCAL = "Call .compute() on the data to cluster it in one process."

_ONE_AT_A_TIME = threading.RLock()


class Job:
    """Names are looked up here, so that workers need not have the caller's plugins registered."""

    abandoned = False
    """Whether the call has failed or was interrupted. Only tasks on its own threads see this."""

    number_type: Any = None
    """For points: the type that holds the numbers of every chunk."""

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
        if by is not None:
            raise ValueError(f"A Dask collection takes no by=. Cluster each group. Or: {LOCAL}")
        checks.duplicates(duplicates)
        checks.border(border)
        self.eps, self.keys = float(ball.eps), (key, ball.key)
        self.metric = None if ball.metric is None else as_measure(ball.metric)
        self.index = ball.index
        if isinstance(ball.index, str) and ball.index != "auto":
            self.index = registry.lookup("index", ball.index)
        self.total = core.n if isinstance(core, MinPoints) else core.total
        own = getattr(core, "weights", None)
        self.weights = weights if own is None else own
        if isinstance(core, MinWeight) and self.weights is None:
            raise ValueError("MinWeight needs weights: MinWeight(total, weights).")
        if own is not None and duplicates == "once":
            raise ValueError("With duplicates='once', pass weights= to the call, not to MinWeight.")
        self.once, self.border = duplicates == "once", border
        self._calls_user = any(map(callable, (*self.keys, self.weights, border))) or (
            isinstance(self.metric, Metric) and not self.metric.threads
        )

    def alike(self, values: Any) -> Any:
        """A chunk's values in the type of all, since NumPy rounds as it joins unlike ones."""
        return values if self.number_type is None else values.astype(self.number_type, copy=False)

    def balls(self, values: Any, run: Run) -> Balls:
        space = bind_space(self.metric, as_data(values), run)
        return Balls(space, space.radius(self.eps), self.index, run)

    def do(self, step: Callable[..., Outcome], where: str, *arguments: Any) -> Outcome:
        """Run a task. `where` is for error messages."""
        alone = _ONE_AT_A_TIME if self._calls_user else contextlib.nullcontext()
        with alone, recycling(), _TaskRun(self) as run:
            try:
                outcome = step(self, run, *arguments)
            except Exception as error:
                error.add_note(f"Raised in {where}. Row numbers count from its start.")
                raise
        outcome.told |= {"calls": run.stats()["distance_calls"], "choices": run.choices}
        return outcome


class _TaskRun(Run):
    """One thread, since Dask has given the other cores their own. Ctrl-C reaches only the caller,
    so this looks between blocks whether the task is still wanted."""

    def __init__(self, job: Job) -> None:
        super().__init__(1)
        self._job = job
        self._go_on(None)

    def stream(
        self, produce: Callable[[Rows], Iterable[T]], rows: Rows, threads: bool
    ) -> Iterator[T]:
        blocks = super().stream(lambda some: produce(self._go_on(some)), rows, threads)
        return map(self._go_on, blocks)

    def map(self, function: Callable[[T], U], items: Sequence[T]) -> list[U]:
        return [function(self._go_on(item)) for item in items]

    def _go_on(self, item: T) -> T:
        clients.stop_if_cancelled()
        if self._job.abandoned:
            raise CancelledError
        return item


def as_data(values: Any) -> Data:
    if isinstance(values, StringColumn):
        return ColumnData(values)
    return values if isinstance(values, Data) else Data(values)
