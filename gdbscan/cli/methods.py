"""What `--method` can name. A new method is a row here, and any new option in `options.METHOD`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

import gdbscan as gd

_SPACE = ("metric", "index", "key", "weights", "duplicates")
_FLAGS = {"weights": "--weight", "key": "--clean, --mask-numbers, --words or --qgrams"}


@dataclass(frozen=True)
class Method:
    run: Callable[..., gd.Clustering]
    """Called with the objects, `n_jobs`, and those of its options that the user gave."""
    needs: tuple[str, ...]
    takes: tuple[str, ...]

    def check(self, name: str, given: dict[str, Any]) -> None:
        for option in self.needs:
            if option not in given:
                raise click.UsageError(f"--method {name} needs {_flag(option)}.")
        for option in given:
            if option not in self.needs + self.takes:
                others = [other for other, method in METHODS.items() if option in method.takes]
                advice = f", or use --method {others[0]}" if len(others) == 1 else ""
                raise click.UsageError(
                    f"--method {name} takes no {_flag(option)}. Leave it out{advice}."
                )


def _generalized(data: Any, **options: Any) -> gd.Clustering:
    """DBSCAN, in which a named predicate may take the place of either of its own."""
    ball = {name: options.pop(name) for name in ("eps", "metric", "index") if name in options}
    if "neighborhood" in options and ball:
        raise click.UsageError(
            f"--neighborhood takes the place of {_flag(next(iter(ball)))}. "
            "Combine them there: --neighborhood 'ball(EPS, METRIC) & ...'."
        )
    if "core" in options and "min_samples" in options:
        raise click.UsageError(
            "--core takes the place of --min-samples. Combine them: --core 'min_points(M) & ...'."
        )
    if "neighborhood" not in options:
        if "eps" not in ball:
            raise click.UsageError("Give the radius with --eps, or else a --neighborhood.")
        options["neighborhood"] = gd.Ball(**ball)
    if "core" not in options:
        dense = gd.MinWeight if "weights" in options else gd.MinPoints
        options["core"] = dense(options.pop("min_samples", 5))
    return gd.cluster(data, **options)


def _adjacent(graph: Any, hops: int = 1, **options: Any) -> gd.Clustering:
    return _generalized(graph, neighborhood=gd.Adjacent(hops), **options)


METHODS = {
    "dbscan": Method(
        _generalized, (), ("eps", "min_samples", "neighborhood", "core", "by", "border", *_SPACE)
    ),
    "scan": Method(gd.scan, (), ("similarity", "min_samples", "weights", "border")),
    "adjacent": Method(_adjacent, (), ("hops", "min_samples", "core", "by", "weights", "border")),
}


def _flag(option: str) -> str:
    return _FLAGS.get(option, "--" + option.replace("_", "-"))
