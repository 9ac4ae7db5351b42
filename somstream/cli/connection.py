"""The options by which a command reaches a daemon."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from somstream.client import DEFAULT_ENDPOINT, Client


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Add --connect, --keys and --timeout, and pass `client`, which connects when it is first used."""

    @click.option(
        "--connect",
        metavar="ENDPOINT",
        default=DEFAULT_ENDPOINT,
        envvar="SOMSTREAM_CONNECT",
        show_default=True,
        show_envvar=True,
        help="The daemon's address.",
    )
    @click.option(
        "--keys",
        metavar="DIR",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        envvar="SOMSTREAM_CLIENT_KEYS",
        show_envvar=True,
        help="This client's folder from `somstream keygen`.",
    )
    @click.option(
        "--timeout",
        metavar="SECONDS",
        type=float,
        help="How long to wait for the daemon.  [default: 5 to find it, then 60 for each answer]",
    )
    @wraps(command)
    def connected(connect: str, keys: Path | None, timeout: float | None, **arguments: Any) -> None:
        with Client(connect, keys=keys, timeout=timeout) as client:
            command(client=client, **arguments)

    return connected
