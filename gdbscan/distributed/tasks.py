"""A graph of tasks, which any of Dask's schedulers can run."""

import itertools
import math
import pickle
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import dask.array
import dask.base
import dask.local
import dask.threaded
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import List, Task, TaskRef

from gdbscan.distributed import clients
from gdbscan.distributed.job import Job
from gdbscan.distributed.mail import Mail, Outcome
from gdbscan.runtime.run import Run

Key = tuple[str, int]

DIRECT = 1024  # pairs of sender and addressee. Past this, mail is bundled on the way
_PACKING = {"dumps": cloudpickle.dumps, "loads": pickle.loads}


class Tasks:
    def __init__(self, job: Job, executor: Any, run: Run) -> None:
        self.job, self._executor, self._run = job, executor, run
        self.graph: dict[Any, Any] = {}
        self._annotated: list[HighLevelGraph] = []
        self._futures: list[Any] = []
        self._token, self._count = uuid.uuid4().hex, itertools.count()

    def include(self, graph: Any) -> None:
        """Add the tasks of an input. For a client they keep annotations such as `retries`."""
        if clients.is_client(self._executor) and has_annotations(graph):
            self._annotated.append(graph)
        else:
            self.graph.update(graph)

    def add(self, step: str, function: Callable[..., Any], *inputs: Any) -> Key:
        """Each input is a key, or a list of keys."""
        key = f"{step}-{self._token}", next(self._count)
        refs = [List(*map(TaskRef, k)) if isinstance(k, list) else TaskRef(k) for k in inputs]
        self.graph[key] = Task(key, function, *refs)
        return key

    def step(self, step: Callable[..., Outcome], where: str, fixed: list[Any], *inputs: Any) -> Key:
        return self.add(step.__name__, partial(self.job.do, step, where, *fixed), *inputs)

    def exchange(
        self, step: str, senders: list[Key], addressees: range, light: bool = False
    ) -> list[list[Key]]:
        """For each addressee, the tasks that hold its mail, in the order of the senders.

        Mail is `light` if one task can hold all of it.
        """

        step += "-mail"

        def pick(senders: Sequence[Key], addressees: range) -> list[Key]:
            return [self.add(step, partial(_pick, addressees), sender) for sender in senders]

        if light:
            sack = self.add(step, _pool, pick(senders, addressees))
            return [pick([sack], range(to, to + 1)) for to in addressees]
        if len(senders) * len(addressees) <= DIRECT or min(len(senders), len(addressees)) < 4:
            return [pick(senders, range(to, to + 1)) for to in addressees]
        # As at a post office: n senders and addressees need n sqrt(n) tasks, not n squared.
        inboxes = []
        for district in _bundles(addressees):
            sacks = [self.add(step, _pool, pick(some, district)) for some in _bundles(senders)]
            inboxes += [pick(sacks, range(to, to + 1)) for to in district]
        return inboxes

    def compute(self, kept: list[Key], telling: list[Key]) -> list[Any]:
        """Run the graph, and return what some tasks tell. Only the `kept` ones stay in it."""
        told = [self.add("told", attrgetter("told"), key) for key in telling]
        self._run.tasks += len(self.graph) + sum(map(len, self._annotated))
        self._run.progress.expect(len(told))
        try:
            results, reports = self._get(kept, told)
        except BaseException:
            self.job.abandoned = True
            for future in self._futures:  # or the traceback would keep the cluster at work
                future.release()
            raise
        self.graph = dict(zip(kept, results, strict=False))
        self._annotated = []
        calls = sum(report["calls"] for report in reports)
        self._run.counters.append(lambda: calls)
        self._run.choices += [choice for report in reports for choice in report["choices"]]
        return reports

    def array(self, finished: list[Key], sizes: list[int], column: str, kind: type) -> Any:
        """A column of the results. Empty chunks have had no task."""
        name, chunk = f"{column}-{self._token}", iter(finished)
        graph: Any = self.graph | {
            (name, i): (partial(_column, column), next(chunk)) if size else np.empty(0, kind)
            for i, size in enumerate(sizes)
        }
        return dask.array.Array(graph, name, (tuple(sizes),), meta=np.empty(0, kind))

    def _get(self, kept: list[Key], told: list[Key]) -> tuple[Any, list[Any]]:
        """Results that may stay on the workers, and the values of the `told` ones."""
        if not clients.is_client(self._executor):
            get: Any = dask.base.get_scheduler(scheduler=self._executor) or dask.threaded.get
            if get is dask.local.get_sync:
                results = get(self.graph, [*kept, *told])
            else:
                waiter = ThreadPoolExecutor(1, "gdbscan")
                # A pool's own pickling takes no lambda.
                is_away = not isinstance(self._executor, ThreadPoolExecutor | None)
                packing: Any = _PACKING if is_away else {}
                running = waiter.submit(get, self.graph, [*kept, *told], **packing)
                waiter.shutdown(wait=False)
                results = clients.awaited(running)
            self._run.progress.advance(len(told), "tasks")
            return results, list(results[len(kept) :])
        from distributed import as_completed

        # Mail goes first, or other workers would wait for it behind a long step.
        urgency = {"priority": lambda key: int(isinstance(key, tuple) and "-mail-" in key[0])}
        layer = MaterializedLayer(self.graph, annotations=urgency)
        inputs = HighLevelGraph.merge(*self._annotated)
        graph = HighLevelGraph(
            {**inputs.layers, self._token: layer},
            {**inputs.dependencies, self._token: set(inputs.layers)},
        )
        futures = self._executor.get(graph, [*kept, *told], sync=False)
        self._futures += futures
        for future in as_completed(futures[len(kept) :], loop=self._executor.loop):
            if future.status != "finished":
                future.result()
            self._run.progress.advance(1, "tasks")
        return futures, list(self._executor.gather(futures[len(kept) :]))


def has_annotations(graph: Any) -> bool:
    layers = graph.layers.values() if isinstance(graph, HighLevelGraph) else ()
    return any(layer.annotations for layer in layers)


def _column(name: str, finished: Outcome) -> Any:
    return finished.kept["result"][name]


def _bundles(items: Any) -> list[Any]:
    size = math.isqrt(len(items))
    return [items[start : start + size] for start in range(0, len(items), size)]


def _pick(addressees: range, sender: Outcome) -> Outcome:
    return Outcome({}, {to: sender.mail[to] for to in addressees if to in sender.mail})


def _pool(senders: list[Outcome]) -> Outcome:
    mail: Mail = {}
    for sender in senders:
        for to, tables in sender.mail.items():
            mail.setdefault(to, []).extend(tables)
    return Outcome({}, mail)
