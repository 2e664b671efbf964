"""A pause for Python's cycle collector.

While millions of containers are made, it walks all of the user's objects again and again. That
takes longer than making them, and Ctrl-C is not heard meanwhile.
"""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    was_on = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()
