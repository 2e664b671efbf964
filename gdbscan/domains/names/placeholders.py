"""The key "without_placeholders", which `dedupe` chooses for a list that has some.

A *placeholder* is a string that stands for a missing value, such as "n/a". The key turns it into an
emptied string, which is near no other (see `gdbscan.emptied`).
"""

import re
from dataclasses import dataclass
from typing import Any

from gdbscan import checks, text
from gdbscan.emptied import emptied_string

# "NA" and "N. A." may be a name or initials, so the slash is required.
_PLACEHOLDER = re.compile(r"\W*(n/a|unknown|null|none)\W*", re.IGNORECASE)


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
        if self.is_placeholder(name):
            return emptied_string()
        return text.clean(name) if self.legal_forms else text.without_legal_forms(name)

    @staticmethod
    def is_placeholder(name: Any) -> bool:
        """Whether the whole string is one, apart from its case and the punctuation around it."""
        return isinstance(name, str) and _PLACEHOLDER.fullmatch(name) is not None
