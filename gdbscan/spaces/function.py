"""A user's own function as a metric. Nothing is assumed of it that is not checked."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Mask, Rows, sample, sample_pairs
from gdbscan.data import Data
from gdbscan.emptied import find_emptied
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import CallCounter, Measure, Space
from gdbscan.spaces.calls import PairFunction, cost_away, cutoff_arguments, errand_for
from gdbscan.spaces.claims import ROUNDING, spot_check_cutoff, spot_check_triangles
from gdbscan.spaces.truth import NEARLY_ZERO, probe

_SPOT_CHECKS = 64
_SELF_CHECKS = 4


@dataclass(frozen=True)
class Metric(Measure):
    """A distance given by `fn(a, b)`: symmetric, and never negative or NaN.

    Args:
        triangle: Declares the triangle inequality, so that most pairs need no call.
        lower_bound: A cheap function of two objects that never exceeds `fn`.
        cutoff: Whether to call `fn(a, b, cutoff)`. Past the cutoff it may return any value past
            it. A parameter named `cutoff` that has no default says the same.
        prepare: A function that checks or converts each object once, new ones too. `fn` and
            `lower_bound` get its results.
        batch: Whether the functions take two equally long arrays of objects, and return an array.
        threads: Whether several threads may call them at once. Compiled functions always may.
    """

    fn: Callable[..., Any]
    triangle: bool = False
    _: KW_ONLY
    lower_bound: Callable[..., Any] | None = None
    cutoff: bool = False
    prepare: Callable[[Any], Any] | None = None
    batch: bool = False
    threads: bool = False

    def __post_init__(self) -> None:
        checks.function("Metric's first argument", self.fn)
        for name in ("lower_bound", "prepare"):
            if getattr(self, name) is not None:
                checks.function(name, getattr(self, name))
        for name in ("triangle", "cutoff", "batch", "threads"):
            checks.one_of(name, getattr(self, name), (False, True))

    def bind(self, data: Data) -> Space:
        return FunctionSpace(self, data)


class FunctionSpace(Space):
    """Asks for each pair one way round, and for the accepted ones the other way too."""

    tiles = False
    opaque = True
    is_pairwise = True

    def __init__(self, metric: Metric, data: Data) -> None:
        super().__init__(data.n)
        self.metric, self.triangle = metric, metric.triangle
        self._rows = np.arange(data.n)
        self._hold(data, data.select(metric.prepare))
        self._cutoff = cutoff_arguments(metric.fn, metric.cutoff)
        self.uses_cutoff = bool(self._cutoff or metric.lower_bound)
        self._known: dict[str, float] = {}  # shared with subsets, so that each is learnt once

    @property
    def threads(self) -> bool:  # type: ignore[override]
        return self._reentrant or self._is_away

    @property
    def stops_early(self) -> bool:
        """Whether a cutoff saves any work."""
        return bool(self._cutoff or self._bound)

    @property
    def cost(self) -> float:  # type: ignore[override]
        if "cost" not in self._known:
            p, q = sample_pairs(self.n, 1365 if self.function.compiled or self.metric.batch else 21)
            pairs = self._oriented(p, q)
            [(seconds, done)] = (
                self._errand.map("_timed", 1, lambda _: pairs)
                if self._errand
                else [self._timed(*pairs)]
            )
            self.calls.value += done
            self._known["cost"] = seconds + 2e-8
        return cost_away(self._known["cost"]) if self._is_away else self._known["cost"]

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        distance = np.zeros(len(p))
        open_ = np.flatnonzero(p != q)
        a, b = self._oriented(p[open_], q[open_])
        if self._bound and cutoff < math.inf:
            distance[open_] = bounds = self._ask_bounds(a, b)
            near = bounds <= cutoff * (1 + ROUNDING)
            self._doubt(a[~near], b[~near], bounds[~near], cutoff)
            open_, a, b = open_[near], a[near], b[near]
        self.calls.value -= len(p) - len(a)  # only the function's own calls count
        distance[open_] = self._ask(a, b, cutoff)
        return distance

    def keep(self, rows: Rows) -> None:
        self._rows = self._rows[rows]

    def extended(self, data: Data) -> Space:
        space, prepare = copy.copy(self), self.metric.prepare
        whole = self._data.followed_by(data)
        space._hold(whole, self._seen.followed_by(data.select(prepare)) if prepare else whole)
        space.n, space._rows = (
            self.n + data.n,
            np.append(self._rows, np.arange(self._data.n, whole.n)),
        )
        return space

    def show(self, row: int) -> str:
        return self._data.show(self._rows[row])

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        # Another part has chosen these pairs, and the function may fail on any other.
        if "pairs checked" not in self._known:
            some = sample(len(p), _SPOT_CHECKS)
            self._spot_check_pairs(p[some], q[some], eps)
        pairs = Pairs(p, q, self.distances(p, q, eps))
        accepted = np.asarray(pairs.distance) <= eps
        self.confirm(pairs.where(accepted), eps)
        return accepted

    def spot_check(self, eps: float) -> None:
        if "checked" in self._known or self.n < 2:
            return
        self._spot_check_pairs(*sample_pairs(self.n, _SPOT_CHECKS), eps)
        if self.triangle:
            spot_check_triangles(self)
        self._known["checked"] = True

    def refuse_similarity(self, pairs: Pairs) -> None:
        """A similarity is largest for an object and itself, where a distance is least.

        That need not be 0: a read with an unread base may differ from itself, and a rule that
        keeps objects of one source apart gives inf. A table of the near pairs gives its default.
        """
        if not (self._to_themselves(sample(self._data.n, _SELF_CHECKS)) > NEARLY_ZERO).any():
            return
        a, b = self._rows[pairs.p], self._rows[pairs.q]
        own = np.stack([self._to_themselves(a), self._to_themselves(b)])
        distance = np.asarray(pairs.distance)
        if not (np.isfinite(own).all() and (distance <= own.max(axis=0) * (1 + ROUNDING)).all()):
            return
        is_closer = distance < own.min(axis=0) * (1 - ROUNDING)
        values = Data(self._data.boxed[np.append(a, b)].tolist()).hashables()
        differ = np.array([x != y for x, y in zip(values[: len(a)], values[len(a) :], strict=True)])
        if (differ & (distance == own).all(axis=0)).mean() > 0.5:
            return
        others = self._to_themselves(sample(self._data.n, _SPOT_CHECKS))
        if is_closer.any() or ((own > 0).all() and (others > 0).all()):
            i = is_closer.argmax()
            raise ValueError(
                f"The metric looks like a similarity: it gives {own[0, i]} for "
                f"{self._data.show(a[i])} and itself, and {distance[i]} for "
                f"{self._show(a[i], b[i])}. Pass a distance, which is 0 for equal objects, such as "
                "lambda a, b: 1 - similarity(a, b). If it is one, return 0 where a is b."
            )

    def confirm(self, pairs: Pairs, eps: float) -> None:
        p, q, there = pairs.where(pairs.p != pairs.q)
        assert there is not None
        a, b = self._oriented(p, q)
        self.calls.value += len(a)
        back = self._ask(b, a, math.inf)
        if (there != back).any():
            slack = ROUNDING * eps if eps < np.inf else 0
            differs = ~np.isclose(there, back, ROUNDING, slack) & (np.minimum(there, back) <= eps)
            for i in np.flatnonzero(differs)[:1]:
                first, second = self._data.show(a[i]), self._data.show(b[i])
                raise ValueError(self.asymmetry(first, second, there[i], back[i]))
        if self._bound:
            self._check_bounds(a, b, self._ask_bounds(a, b), there, eps)

    def asymmetry(self, a: str, b: str, there: float, back: float) -> str:
        return (
            f"The metric is not symmetric: it gives {there} from {a} to {b}, but {back} back. "
            "Make it so, for example by taking the larger of the two."
        )

    def call(self, a: Rows, b: Rows, cutoff: float) -> Floats:
        """The function's value for each pair of the data's rows, in this direction."""
        if self._emptied is None:
            return self.evaluate(a, b, cutoff)
        asked = self._comparable(a, b)
        distance = np.where(a == b, 0, np.inf)
        distance[asked] = self.evaluate(a[asked], b[asked], cutoff)
        return distance

    def evaluate(self, a: Rows, b: Rows, cutoff: float) -> Floats:
        """`call`, for pairs that the function may see."""
        more, named = self._cutoff(float(cutoff)) if self._cutoff else ((), {})
        return self._numbers(self.function(a, b, *more, **named), a, b, 0)

    def _spot_check_pairs(self, p: Rows, q: Rows, eps: float) -> None:
        p, q, _ = Pairs(p, q).where((p != q) & self._comparable(self._rows[p], self._rows[q]))
        if not len(p):
            return
        pairs = Pairs(p, q, self.distances(p, q))
        self.confirm(pairs, eps)
        self.refuse_similarity(pairs)
        if self._cutoff:
            spot_check_cutoff(self, pairs, eps)
        self._known["pairs checked"] = True

    def _comparable(self, a: Rows, b: Rows) -> Mask:
        """For pairs of the data's rows: whether cleaning has left something of both."""
        if self._emptied is None:
            return np.ones(len(a), bool)
        return np.asarray(~(self._emptied[a] | self._emptied[b]))

    def _to_themselves(self, rows: Rows) -> Floats:
        """The function's value for each of the data's rows and itself, or NaN if it has none."""
        self.calls.value += len(rows)
        if not self._errand:
            return self._probed(rows)
        return np.concatenate(self._errand.map("_probed", len(rows), lambda at: (rows[at],)))

    def _probed(self, rows: Rows) -> Floats:
        more, named = self._cutoff(math.inf) if self._cutoff else ((), {})
        return probe(lambda: self.function(rows, rows, *more, **named), len(rows))

    def _hold(self, data: Data, seen: Data) -> None:
        metric, self._data, self._seen = self.metric, data, seen
        self._emptied = find_emptied(data.values) if isinstance(data.values, list) else None
        self.function = PairFunction(metric.fn, seen, metric.batch)
        self._bound = metric.lower_bound and PairFunction(metric.lower_bound, seen, metric.batch)
        compiled = self.function.compiled and (not self._bound or self._bound.compiled)
        self._reentrant = metric.threads or compiled
        self._errand = errand_for(self, self._reentrant)

    @property
    def _is_away(self) -> bool:
        return bool(self._errand and self._errand.is_away)

    def _ask(self, a: Rows, b: Rows, cutoff: float) -> Floats:
        """`call`, on the executor's workers if there are any."""
        if not (self._errand and len(a)):
            return self.call(a, b, cutoff)
        pieces = self._errand.map("_counted", len(a), lambda at: (a[at], b[at], cutoff))
        self.calls.value += sum(calls for _, calls in pieces)
        return np.concatenate([distance for distance, _ in pieces])

    def _ask_bounds(self, a: Rows, b: Rows) -> Floats:
        if not (self._errand and len(a)):
            return self._bounds(a, b)
        return np.concatenate(self._errand.map("_bounds", len(a), lambda at: (a[at], b[at])))

    def _counted(self, a: Rows, b: Rows, cutoff: float) -> tuple[Floats, int]:
        """`call`, and the further calls that it counts itself, for a caller elsewhere."""
        space = copy.copy(self)
        space.calls = CallCounter()
        return space.call(a, b, cutoff), space.calls.value

    def _bounds(self, a: Rows, b: Rows) -> Floats:
        assert self._bound
        asked = self._comparable(a, b)
        a, b = a[asked], b[asked]
        bounds = np.zeros(len(asked))
        bounds[asked] = self._numbers(self._bound(a, b), a, b, -math.inf)
        return bounds

    def _timed(self, a: Rows, b: Rows) -> tuple[float, int]:
        """Seconds a call on the last of a few growing samples, since the first may compile, and
        the number of calls."""
        done, seconds = 0, 1e-6
        while done < len(a) and (done < 2 or done * seconds < 0.01):
            part, started = slice(done, 4 * done + 1), time.perf_counter()
            timed = len(self.call(a[part], b[part], math.inf))
            done, seconds = done + timed, (time.perf_counter() - started) / timed
        return seconds, done

    def _doubt(self, a: Rows, b: Rows, bounds: Floats, cutoff: float) -> None:
        """Measure a few of the pairs that the bound only just ruled out: a random pair is far."""
        doubted = self._known.get("doubted", 0)
        if len(a) and doubted < _SPOT_CHECKS:
            self._known["doubted"], i = doubted + 1, [bounds.argmin()]
            self.calls.value += 1
            self._check_bounds(a[i], b[i], bounds[i], self._ask(a[i], b[i], math.inf), cutoff)

    def _check_bounds(self, a: Rows, b: Rows, bounds: Floats, distance: Floats, eps: float) -> None:
        slack = ROUNDING * eps if eps < np.inf else 0
        for i in np.flatnonzero(bounds > distance * (1 + ROUNDING) + slack)[:1]:
            raise ValueError(
                f"lower_bound gives {bounds[i]} for {self._show(a[i], b[i])}, which are only "
                f"{distance[i]} apart. It must never exceed the distance."
            )

    def _numbers(self, returned: list[Any] | Array, a: Rows, b: Rows, least: float) -> Floats:
        try:
            distance = np.asarray(returned, np.float64).reshape(len(a))
        except (TypeError, ValueError):
            raise TypeError(
                f"The metric must return one number for each pair, not {checks.brief(returned[0])}."
            ) from None
        for i in np.flatnonzero(~(distance >= least))[:1]:
            raise ValueError(
                f"The metric gave {returned[i]} for {self._show(a[i], b[i])}. "
                "A distance must be 0 or more; return inf for objects that are never neighbours."
            )
        return distance

    def _show(self, a: int, b: int) -> str:
        return f"{self._data.show(a)} and {self._data.show(b)}"

    def _oriented(self, p: Rows, q: Rows) -> tuple[Rows, Rows]:
        """The data's rows, each pair always the same way round.

        A hash picks the way: in row order, a one-way rule on sorted data would never be accepted,
        and so never be checked.
        """
        low, high = self._rows[np.minimum(p, q)], self._rows[np.maximum(p, q)]
        swap = (low * 40503 + high * 30011) & 0x8000 != 0
        return np.where(swap, high, low), np.where(swap, low, high)
