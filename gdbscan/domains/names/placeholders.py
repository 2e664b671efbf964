"""The key "without_placeholders", which `dedupe` chooses for a list that has some.

A *placeholder* is a string that stands for a missing value, such as "n/a". The key turns it into an
emptied string, which is near no other (see `gdbscan.emptied`).
"""

from dataclasses import dataclass
from typing import Any

from gdbscan import checks, text
from gdbscan.emptied import emptied_string


@dataclass(frozen=True)
class WithoutPlaceholders:
    """A key that empties placeholders, and gives `gd.text.clean` of any other string.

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
