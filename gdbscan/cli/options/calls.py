"""Registered things by name, written as calls: `ball(100, haversine, key=[lat, lon]) & same(day)`.

The text is parsed and never run. A bare word is a string.
"""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

import gdbscan as gd
from gdbscan.cli.remedies import reworded

_CONSTANTS = {"true": True, "false": False, "inf": float("inf")}


@dataclass(frozen=True)
class Call:
    value: Any
    words: list[str]
    """The strings among the arguments, some of which may name columns."""
    text: str


def named(flag: str, make: Callable[..., Any], help: str) -> click.Option:
    """An option whose value is a `Call` of `make(name, ...)`."""
    return click.Option([flag], type=_Named(make), help=help)


class _Named(click.ParamType):
    name = "name"

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make

    def convert(self, value: str, param: Any, context: Any) -> Call:
        words: list[str] = []
        try:
            if not set(value) & set("(&|=:"):  # a name, which may have hyphens
                return Call(self._make(value.strip()), words, value)
            tree = ast.parse(value.strip(), mode="eval").body
            return Call(self._build(tree, words), words, value)
        except SyntaxError:
            self.fail(f"{value!r} is not of the form name or 'name(1, option=2)'.", param, context)
        except (TypeError, ValueError) as error:
            self.fail(reworded(str(error)), param, context)

    def _build(self, node: ast.expr, words: list[str]) -> Any:
        match node:
            case ast.BinOp(left, ast.BitAnd(), right):
                return self._build(left, words) & self._build(right, words)
            case ast.BinOp(left, ast.BitOr(), right):
                return self._build(left, words) | self._build(right, words)
            case ast.Name(name):
                return self._make(name)
        return self._call(self._make, node, words)

    def _call(self, make: Callable[..., Any], node: ast.expr, words: list[str]) -> Any:
        match node:
            case ast.Call(ast.Name(name), args, keywords):
                options = {str(key.arg): self._argument(key.value, words) for key in keywords}
                return make(name, *[self._argument(arg, words) for arg in args], **options)
        raise SyntaxError

    def _argument(self, node: ast.expr, words: list[str]) -> Any:
        match node:
            case ast.Name(word) if word in _CONSTANTS:
                return _CONSTANTS[word]
            case ast.Name(word) | ast.Constant(str(word)):
                words.append(word)
                return word
            case ast.List(items) | ast.Tuple(items):
                values = [self._argument(item, words) for item in items]
                return values if isinstance(node, ast.List) else tuple(values)
            case ast.Dict(keys, items) if all(keys):
                names = [self._argument(key, words) for key in keys if key]
                values = [self._argument(item, words) for item in items]
                return dict(zip(names, values, strict=True))
            case ast.Call():
                return self._call(gd.metric, node, words)
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise SyntaxError from None
