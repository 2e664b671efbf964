"""What `--method` can name. A new method is a row here, with its options in `options.methods`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

import gdbscan as gd
from gdbscan.binding import at_least
from gdbscan.cli.methods.subspaces import Overlapping

_SPACE = ("metric", "index", "key", "weights", "duplicates")
_CUT, _XI = ("eps", "border"), ("xi", "min_cluster_size")
_HIERARCHY = ("min_samples", "core", "max_eps", *_SPACE)
_SELECTION = ("cluster_selection_method", "cluster_selection_epsilon", "allow_single_cluster")
_POINTS = ("min_samples", "border", "index")
_STRETCH, _PCA = ("delta", "kappa", "max_dim"), ("alpha", "weighting", "filter")
_FLAGS = {"weights": "--weight", "key": "--clean, --mask-numbers, --words or --qgrams"}


@dataclass(frozen=True)
class Method:
    run: Callable[..., gd.Clustering]
    """Called with the objects, `n_jobs`, and those of its options that the user gave."""
    needs: tuple[str, ...]
    takes: tuple[str, ...]
    if_none: str = "a larger --eps or a smaller --min-samples"
    """What to try if there is no cluster."""
    if_one: str = "a smaller --eps or a larger --min-samples"
    """What to try if one cluster holds nearly everything."""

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
    ball = _popped(options, "eps", "metric", "index")
    if "neighborhood" in options and ball:
        raise click.UsageError(
            f"--neighborhood takes the place of {_flag(next(iter(ball)))}. "
            "Combine them there: --neighborhood 'ball(EPS, METRIC) & ...'."
        )
    if "neighborhood" not in options:
        if "eps" not in ball:
            raise click.UsageError("Give the radius with --eps, or else a --neighborhood.")
        options["neighborhood"] = gd.Ball(**ball)
    if "core" not in options:
        options["core"] = at_least(options.pop("min_samples", 5), options.get("weights"))
    return gd.cluster(data, **options)


def _adjacent(graph: Any, hops: int = 1, **options: Any) -> gd.Clustering:
    return _generalized(graph, neighborhood=gd.Adjacent(hops), **options)


def _optics(data: Any, **options: Any) -> gd.Clustering:
    """A cut at `--eps` or, without one, the valleys that `--xi` finds."""
    cut, xi = _popped(options, *_CUT), _popped(options, *_XI)
    if cut and xi:
        raise click.UsageError(
            f"{_flag(next(iter(cut)))} is for a cut at one radius, and {_flag(next(iter(xi)))} for "
            "valleys at any. Pass only one; --max-eps limits the radius of valleys."
        )
    if not cut:
        return gd.optics(data, **options).xi(**xi)
    if "eps" not in cut:
        raise click.UsageError("Valleys have no border rows. Leave out --border, or pass --eps.")
    ordering = gd.optics(data, **{"max_eps": cut["eps"]} | options)
    result: Any = ordering.cut(**cut)
    result.ordering = ordering  # for --plot, as valleys have it
    return result


def _dense(method: Callable[..., gd.Clustering]) -> Callable[..., gd.Clustering]:
    return functools.partial(method, min_samples=5)


METHODS = {
    "dbscan": Method(
        _generalized, (), ("eps", "min_samples", "neighborhood", "core", "by", "border", *_SPACE)
    ),
    "optics": Method(
        _optics,
        (),
        (*_CUT, *_XI, *_HIERARCHY),
        "a smaller --min-samples, and a smaller --xi or a larger --eps",
        "a smaller --xi or --eps",
    ),
    "hdbscan": Method(
        gd.hdbscan,
        (),
        ("min_cluster_size", *_SELECTION, *_HIERARCHY),
        "a smaller --min-cluster-size, or --allow-single-cluster",
        "--cluster-selection-method leaf or a smaller --min-cluster-size",
    ),
    "scan": Method(
        gd.scan,
        (),
        ("similarity", "min_samples", "weights", "border"),
        "a lower --similarity or a smaller --min-samples",
        "a higher --similarity or a larger --min-samples",
    ),
    "adjacent": Method(
        _adjacent,
        (),
        ("hops", "min_samples", "core", "by", "weights", "border"),
        "more --hops or a smaller --min-samples",
        "fewer --hops or a larger --min-samples",
    ),
    "snn": Method(
        _dense(gd.snn),
        ("k", "shared"),
        ("mutual", "min_samples", "border", *_SPACE),
        "a smaller --shared or --min-samples",
        "a larger --shared or --min-samples",
    ),
    "lsdbc": Method(gd.lsdbc, ("k", "alpha"), ("dim", *_SPACE), *["a smaller --k or --alpha"] * 2),
    "predecon": Method(_dense(gd.predecon), ("eps", "delta"), (*_STRETCH, *_POINTS)),
    "subclu": Method(_dense(Overlapping), ("eps",), ("max_dim", "max_subspaces", *_POINTS)),
    "4c": Method(_dense(gd.four_c), ("eps",), (*_STRETCH, *_POINTS)),
    "copac": Method(_dense(gd.copac), ("k", "eps"), (*_PCA, *_POINTS)),
    "eric": Method(
        _dense(gd.eric),
        ("k",),
        ("delta", "tau", *_PCA, *_POINTS),
        "a larger --tau or --delta, or a smaller --min-samples",
        "a smaller --tau or --delta, or a larger --min-samples",
    ),
}


def _popped(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _flag(option: str) -> str:
    return _FLAGS.get(option, "--" + option.replace("_", "-"))
