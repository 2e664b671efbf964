"""The metric for names, and a key for them."""

from dataclasses import dataclass
from typing import Any

from gdbscan import checks, text
from gdbscan.domains.names.metric import Names
from gdbscan.emptied import emptied_string
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.spaces import Measure


@dataclass(frozen=True)
class WithoutPlaceholders:
    """A key that empties placeholders, and gives `gd.text.clean` of any other string.

    A *placeholder* is a string that stands for a missing value, such as "n/a". Once emptied, it is
    near no other (see `gdbscan.emptied`). `dedupe` chooses this key for a list that has some.

    Parameters
    ----------
    legal_forms : bool, default True
        Whether legal forms stay. If not, it gives `gd.text.without_legal_forms`.
    """

    legal_forms: bool = True

    def __post_init__(self) -> None:
        checks.one_of("legal_forms", self.legal_forms, (False, True))

    def __call__(self, name: Any) -> Any:
        if checks.is_placeholder(name):
            return emptied_string()
        return text.clean(name) if self.legal_forms else text.without_legal_forms(name)


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"names": Names()}


@hookimpl
def gdbscan_keys() -> dict[str, Any]:
    return {"without_placeholders": WithoutPlaceholders}
