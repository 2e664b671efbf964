"""Read the values of --metric, --key, --neighborhood, --where and --core, which are typed as calls.

An example is `ball(100, haversine, key=[lat, lon]) & same(day)`. Python's `ast` parses the text,
which is never run: each called name is looked up in the registry. A bare word is a string. A call
inside a call is a metric, unless its parameter is annotated as a predicate. `a.f(b)` means
`f(a, b)`, as in `nearest(5).reversed()`. The last three functions look into what a call has made.
"""

import ast
import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import gdbscan as gd
from gdbscan.predicates.neighborhood import And
from gdbscan.registry import registry

T = TypeVar("T")

_CONSTANTS = {"true": True, "false": False, "inf": float("inf")}
_SYNTAX = set("(&|=:")  # A text without these is only a name, which may have hyphens.

Maker = Callable[..., Any]
"""Makes a registered thing from its name and parameters, as `gd.metric` does."""

# By the annotation of a parameter, what makes its value.
_PREDICATES: dict[Any, Maker] = {gd.Neighborhood: gd.neighborhood, gd.CorePredicate: gd.core}
# Where the registry keeps what these make.
_KINDS: dict[Maker, str] = {gd.neighborhood: "neighborhood", gd.core: "core"}


@dataclass(frozen=True)
class ParsedCall:
    """A call as the user typed it, and the object that it makes."""

    value: Any
    words: list[str]
    """The strings among the arguments, some of which may name columns."""
    text: str


def parse_call(text: str, make: Maker) -> ParsedCall:
    """Read a name, a call, or calls that `&` and `|` combine."""
    if _SYNTAX.isdisjoint(text):
        return ParsedCall(make(text.strip()), [], text)
    parser = _CallParser()
    try:
        value = parser.expression(ast.parse(text.strip(), mode="eval").body, make)
    except SyntaxError:
        raise ValueError(f"{text!r} is not of the form name or 'name(1, option=2)'.") from None
    return ParsedCall(value, parser.words, text)


class _CallParser:
    """Builds objects from a syntax tree, and collects the strings that it meets."""

    def __init__(self) -> None:
        self.words: list[str] = []

    def expression(self, node: ast.expr, make: Maker) -> Any:
        match node:
            case ast.BinOp(left, ast.BitAnd(), right):
                return self.expression(left, make) & self.expression(right, make)
            case ast.BinOp(left, ast.BitOr(), right):
                return self.expression(left, make) | self.expression(right, make)
            case ast.Name(name):
                return make(name)
        return self._call(node, make)

    def _call(self, node: ast.expr, make: Maker) -> Any:
        match node:
            case ast.Call(ast.Attribute(first, name), args, keywords):
                return self._call(ast.Call(ast.Name(name), [first, *args], keywords), make)
            case ast.Call(ast.Name(name), args, keywords):
                makers = _predicate_parameters(name, make)
                values = [self._argument(arg, makers.get(at)) for at, arg in enumerate(args)]
                options = {
                    str(key.arg): self._argument(key.value, makers.get(key.arg)) for key in keywords
                }
                return make(name, *values, **options)
        raise SyntaxError

    def _argument(self, node: ast.expr, make: Maker | None = None) -> Any:
        """The value of one argument. `make` is given if its parameter takes a predicate."""
        if make is not None:
            return self.expression(node, make)
        match node:
            case ast.Name(word) if word in _CONSTANTS:
                return _CONSTANTS[word]
            case ast.Name(word) | ast.Constant(str(word)):
                self.words.append(word)
                return word
            case ast.List(items):
                return list(map(self._argument, items))
            case ast.Tuple(items):
                return tuple(map(self._argument, items))
            case ast.Dict(keys, items) if all(keys):
                names = [self._argument(key) for key in keys if key]
                return dict(zip(names, map(self._argument, items), strict=True))
            case ast.Call():
                return self._call(node, gd.metric)
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise SyntaxError from None


def _predicate_parameters(name: str, make: Maker) -> dict[Any, Maker]:
    """The `Maker` of each parameter that takes a predicate, by its position and by its name."""
    if make not in _KINDS:
        return {}
    makers: dict[Any, Maker] = {}
    parameters = inspect.signature(registry.lookup(_KINDS[make], name)).parameters
    for position, parameter in enumerate(parameters.values()):
        for kind, maker in _PREDICATES.items():
            if parameter.annotation is kind:
                makers[position] = makers[parameter.name] = maker
    return makers


def parameters_of(thing: Any) -> dict[str, Any]:
    """The parameters of a metric or predicate, which it declares as the fields of a dataclass."""
    if not dataclasses.is_dataclass(thing) or isinstance(thing, type):
        return {}
    return {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}


def parts_of(predicate: Any, kind: type[T]) -> list[T]:
    """The predicates of this class within a core predicate."""
    if isinstance(predicate, kind):
        return [predicate]
    return [found for part in parameters_of(predicate).values() for found in parts_of(part, kind)]


def measuring(predicate: Any, columns: list[str]) -> Any:
    """A copy of a predicate in which each metric that has no key gets these columns as one."""
    parameters = parameters_of(predicate)
    if "metric" in parameters and "key" in parameters:
        has_key = parameters["key"] is not None
        return predicate if has_key else dataclasses.replace(predicate, key=columns)
    if isinstance(predicate, And):
        return And(tuple(measuring(part, columns) for part in predicate.parts))
    inner = {
        name: measuring(value, columns)
        for name, value in parameters.items()
        if isinstance(value, gd.Neighborhood | gd.CorePredicate)
    }
    return dataclasses.replace(predicate, **inner) if inner else predicate
