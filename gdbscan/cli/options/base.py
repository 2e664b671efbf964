"""Short ways to declare an option, and the types of their values."""

import codecs
import dataclasses
from typing import Any, TypeVar

import click
from click import Option

T = TypeVar("T")

NEW_FILE = click.Path(dir_okay=False, readable=False)


def value(flags: str, metavar: str, help: str, type: Any = str, **more: Any) -> Option:
    return Option(flags.split(), metavar=metavar, help=help, type=type, **more)


def flag(flags: str, help: str, **more: Any) -> Option:
    return Option(flags.split(), is_flag=True, help=help, **more)


def choice(flags: str, choices: Any, help: str, **more: Any) -> Option:
    return Option(flags.split(), type=click.Choice(choices, False), help=help, **more)


def only(group: list[Any], *names: str) -> list[Any]:
    return [option for option in group if option.name in names]


def without(group: list[Any], *names: str) -> list[Any]:
    return [option for option in group if option.name not in names]


def take(group: type[T], options: dict[str, Any]) -> T:
    """Move the options that are fields of a dataclass into one."""
    names = [field.name for field in dataclasses.fields(group)]  # type: ignore[arg-type]
    return group(**{name: options.pop(name) for name in names if name in options})


def number(text: str) -> float:
    """An int where it is written as one, so that a large total stays exact."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number such as 2 or 0.15.") from None


def separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def character(text: str) -> str:
    if len((text := separator(text)).encode()) != 1 or text in '"\r\n':
        raise ValueError(f"{text!r} is not one ASCII character, 'tab' or 'space'.")
    return text


def encoding(name: str) -> str:
    try:
        "".encode(name)  # which refuses codecs that are not for text, such as zlib
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"{name!r} is unknown. Common ones are cp1252 and utf-16.") from None
