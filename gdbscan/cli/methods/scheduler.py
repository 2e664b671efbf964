"""`--scheduler`: the way to a Dask cluster that the user has started."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import click


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[dict[str, Any]]:
    """The arguments that send a call to this scheduler's workers."""
    if address is None:
        yield {}
        return
    if not address.strip():
        raise click.UsageError("--scheduler needs an address, such as tcp://HOST:8786.")
    try:
        from distributed import Client
    except ImportError:
        raise click.ClickException("--scheduler needs Dask: pip install 'gdbscan[dask]'.") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise click.ClickException(
            f"No Dask scheduler answers at {address!r} ({error}). Start one with `dask scheduler`."
        ) from error
    with client:
        if not client.nthreads():
            warnings.warn("The scheduler has no worker yet. Tasks wait for one.", stacklevel=1)
        yield {"executor": client}
