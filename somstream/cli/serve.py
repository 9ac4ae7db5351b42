"""Running a daemon, moving its state, and making its keys."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from somstream.cli.printing import tell

_PATH = click.Path(path_type=Path)


def _flag(name: str, help: str, **settings: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """With no default of its own, so that one that is not given leaves the file's value."""
    variable = f"SOMSTREAM_{name.upper().replace('-', '_')}"
    return click.option(f"--{name}", envvar=variable, show_envvar=True, help=help, **settings)


def require_unix(command: str) -> None:
    """The daemon locks its state folder with `fcntl`, and relies on Unix's signals."""
    try:
        import_module("fcntl")
    except ImportError:
        raise click.ClickException(
            f"`somstream {command}` runs the daemon, which needs a Unix system such as Linux or macOS. On "
            "Windows, run it in WSL or a container; the other commands work here, and reach it with --connect"
        ) from None


def _read_limits(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, int]:
    try:
        return {name: int(value) for name, value in (pair.split("=") for pair in pairs)}
    except ValueError:
        raise click.BadParameter("give NAME=NUMBER, such as models=500") from None


@click.command()
@_flag("bind", "Where to take requests.  [default: tcp://127.0.0.1:7766]", metavar="ENDPOINT")
@_flag("http", "Metrics, probes and the live page.  [default: 127.0.0.1:9766]", metavar="HOST:PORT|off")
@_flag("api", "Also take requests over HTTP, as JSON.  [default: off]", metavar="HOST:PORT")
@_flag("api-tls-cert", "Serve the API over TLS, with this PEM certificate chain.", metavar="FILE", type=_PATH)
@_flag("api-tls-key", "Its private key, unless that is in the same file.", metavar="FILE", type=_PATH)
@_flag("api-tls-proxy", "A proxy in front of the API provides TLS.", is_flag=True)
@_flag("state", "A folder, or postgresql://...  [default: the user's state directory]", metavar="DIR|URL")
@_flag("ingest", "Open a PULL socket for learn, encode and classify.", metavar="ENDPOINT")
@_flag("events", "Open a PUB socket for versions, drift and ingested replies.", metavar="ENDPOINT")
@_flag("keys", "Encrypt, and admit only the keys from `somstream keygen`.", metavar="DIR", type=_PATH)
@_flag("insecure", "Allow a ZeroMQ address beyond loopback with no keys.", is_flag=True)
@_flag(
    "page-host",
    "Also serve the live page, which shows your data, to other machines that ask for it under this name.",
    metavar="NAME",
    multiple=True,
)
@_flag("limit", "Set one of the limits.", metavar="NAME=NUMBER", multiple=True, callback=_read_limits)
@_flag("replay-seconds", "The most learning that a restart repeats.  [default: 2.5]", type=float)
@_flag(
    "compile-first",
    "Be ready once this kind's kernels are compiled. Another kind's first model then waits for its own.",
    type=click.Choice(["som", "lvq", "assom", "default-som"]),
    multiple=True,
)
@_flag("log-format", "[default: plain]", type=click.Choice(["plain", "json"]))
@_flag("config", "A TOML file of settings and models. Flags win over it.", metavar="FILE", type=_PATH)
@_flag("check", "Check the settings, keys and certificate, and exit.", is_flag=True)
def serve(config: Path | None, check: bool, limit: dict[str, int], **flags: Any) -> None:
    """Run the daemon."""
    require_unix("serve")
    from somstream.daemon.config import load_config
    from somstream.daemon.keys import Keyring
    from somstream.daemon.logs import start_logging
    from somstream.daemon.transport.api.access import tls_context

    given = {name: value for name, value in flags.items() if value is not False and value not in (None, ())}
    settings = load_config(config, given, limit)
    if check:
        if settings.keys:
            Keyring(settings.keys)
        tls_context(settings)
        tell("The settings are valid.")
        return
    start_logging(settings.log_format)
    from somstream.daemon import server

    server.serve(settings)


@click.command()
@click.argument("source")
@click.argument("target")
def migrate(source: str, target: str) -> None:
    """Copy a stopped daemon's state to PostgreSQL, or back to a folder.

    SOURCE and TARGET are each a state folder or postgresql://USER@HOST:PORT/NAME. TARGET must hold no state
    yet, and SOURCE keeps its own.
    """
    require_unix("migrate")
    from somstream import store

    os.umask(0o077)
    places = store.Location(source), store.Location(target)
    store.migrate(*places)
    tell(f"Copied the state of {places[0]} to {places[1]}. Name that in --state from now on.")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--client", metavar="NAME", help="Also make a key and a token for this client, and allow them.")
@click.option("--role", type=click.Choice(["read", "write", "admin"]), default="write", show_default=True)
def keygen(folder: Path, client: str | None, role: str) -> None:
    """Make the daemon's key, and keys for its clients."""
    from somstream.daemon.keys import make_client_key, make_server_key

    os.umask(0o077)
    if make_server_key(folder):
        tell(f"Made the daemon's key. Run `somstream serve --keys {folder}`.")
    elif client is None:
        tell(f"{folder} has the daemon's key already. Add a client with --client NAME.")
    if client is not None:
        own = make_client_key(folder, client, role)
        tell(f"Made a {role} key. Hand the folder {own} to {client} alone.")
        tell(f"For the HTTP API, its bearer token is in {own / 'token'}.")
