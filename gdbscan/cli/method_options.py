"""The options that methods declare for themselves, such as --xi, as options of a click command.

Plugins may register methods, so these options are collected each time the command runs. Methods may
give one option different types. So its value stays text until --method is known.
"""

from collections.abc import Sequence
from typing import Any

import click

from gdbscan.cli.request import Request
from gdbscan.cli.terminal import flag_of
from gdbscan.errors import UsageError
from gdbscan.protocols.command import Option
from gdbscan.registry import PluginError, registry

_PREFIX = "of_method_"  # It keeps the values of the methods' options apart from the shared ones.
_MOST_ADVISED = 3  # An error names the methods that take an option, if there are so few.


class MethodOptions:
    """The options of all registered methods, beside the `shared` ones of a command.

    An option clashes if the command has its flag, or if it is a switch for one method and takes a
    value for another. It is then left out, and only the method that declares it fails.
    """

    def __init__(self, shared: Sequence[click.Parameter]) -> None:
        taken = {flag for option in shared for flag in option.opts} | {"--help"}
        # By the name of an option, and then by the name of each method that declares it.
        self._declared: dict[str, dict[str, Option]] = {}
        for entry in registry.entries("method"):
            for option in entry.value.options:
                earlier = self._declared.get(option.name, {}).values()
                agrees = all((other.type is bool) == (option.type is bool) for other in earlier)
                if agrees and option.flag not in taken:
                    self._declared.setdefault(option.name, {})[entry.name] = option

    def for_click(self) -> list[click.Option]:
        """One option of each name."""
        return list(map(_as_click_option, self._declared.values()))

    def pop_texts(self, given: dict[str, Any]) -> dict[str, Any]:
        """Remove these options from click's values, and return those that the user has typed."""
        texts = {name: given.pop(_PREFIX + name) for name in self._declared}
        return {name: text for name, text in texts.items() if text is not None}

    def check_clashes(self, request: Request) -> None:
        """Refuse the chosen method if one of its options was left out."""
        name = request.method_name
        for option in request.method.options:
            if name not in self._declared.get(option.name, {}):
                raise PluginError(
                    f"The option {option.flag} of the method {name!r} clashes with another of "
                    "that name. Rename it in its plugin."
                )


def converted(request: Request, texts: dict[str, Any]) -> dict[str, Any]:
    """The values of the chosen method's own options, in the types that it declares."""
    values = {}
    for option in request.method.options:
        if option.name in texts:
            kind: Any = option.type
            if isinstance(kind, tuple):
                kind = click.Choice(kind, case_sensitive=False)
            parameter = click.Option([option.flag], type=kind)
            values[option.name] = parameter.type.convert(texts[option.name], parameter, None)
    return values


def check_arguments(request: Request, given: list[str]) -> None:
    """Refuse an argument that the chosen method does not take, and the lack of one that it needs.

    `given` has the names of the library's arguments, such as `min_samples`, and not flags.
    """
    name = request.method_name
    choice = request.choice
    # These options become arguments only when the file is read.
    promised = {"key": choice.text_key(), "by": choice.by, "weights": choice.weight}
    for argument in request.method.required:
        if argument not in given and not promised.get(argument):
            raise UsageError(f"--method {name} needs {_flags_for(argument)}.")
    for argument in given:
        if argument not in request.method.accepted:
            flags = _flags_for(argument)
            raise UsageError(f"--method {name} takes no {flags}. {_advice_on(argument)}")


def _advice_on(argument: str) -> str:
    methods = registry.entries("method")
    takers = sorted(entry.name for entry in methods if argument in entry.value.accepted)
    if not 0 < len(takers) <= _MOST_ADVISED:
        return "Leave it out."
    return f"Leave it out, or use {' or '.join(f'--method {name}' for name in takers)}."


def _flags_for(argument: str) -> str:
    if argument == "key":
        return "--key, --clean, --mask-numbers, --words or --qgrams"
    return flag_of(argument)


def _as_click_option(by_method: dict[str, Option]) -> click.Option:
    """One option for all methods that declare it. Its value stays text until one is chosen."""
    methods_by_help: dict[str, list[str]] = {}
    for method, option in by_method.items():
        methods_by_help.setdefault(option.help, []).append(method)
    help = " ".join(f"For {', '.join(names)}: {text}" for text, names in methods_by_help.items())
    first = next(iter(by_method.values()))
    name = _PREFIX + first.name
    if first.type is bool:
        negation = first.flag.replace("--", "--no-", 1)
        return click.Option([f"{first.flag}/{negation}", name], default=None, help=help)
    metavar = first.name[0].upper()
    if isinstance(first.type, tuple):
        metavar = f"[{'|'.join(first.type)}]"
    return click.Option([first.flag, name], metavar=metavar, help=help)
