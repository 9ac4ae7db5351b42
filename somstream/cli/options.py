"""The flags that many commands share: how to reach the daemon, model options, and --yes."""

import json
import sys
import tomllib
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import click

from somstream.cli.printing import tell
from somstream.client import DEFAULT_ENDPOINT, Client
from somstream.protocol.errors import UnknownModel

CONNECTION_FLAGS = [
    click.Option(
        ["--connect"],
        metavar="ENDPOINT",
        default=DEFAULT_ENDPOINT,
        envvar="SOMSTREAM_CONNECT",
        show_default=True,
        show_envvar=True,
        help="The daemon's address. For a pair, give both, joined by a comma.",
    ),
    click.Option(
        ["--keys"],
        metavar="DIR",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        envvar="SOMSTREAM_CLIENT_KEYS",
        show_envvar=True,
        help="This client's folder from `somstream keygen`.",
    ),
    click.Option(
        ["--timeout"],
        metavar="SECONDS",
        type=float,
        help="How long to wait for the daemon.  [default: 5 to find it, then 60 for each answer]",
    ),
]


def client_command(function: Callable[..., None]) -> click.Command:
    """A command with --connect, --keys and --timeout. It gets `client`, which connects when first used."""

    def connected(connect: str, keys: Path | None, timeout: float | None, **arguments: Any) -> None:
        with Client(connect, keys=keys, timeout=timeout) as client:
            function(client=client, **arguments)

    command = click.command(function.__name__.removesuffix("_"))(function)
    command.params += CONNECTION_FLAGS
    command.callback = connected
    return command


def model_command(function: Callable[..., None]) -> click.Command:
    """A `client_command` whose first argument is MODEL."""
    return client_command(click.argument("model")(function))


def is_pattern(model: str) -> bool:
    """Whether MODEL has a shell's wildcards, which no model's name can have."""
    return any(mark in model for mark in "*?[")


def matching_models(client: Client, pattern: str) -> list[str]:
    """The names that match, of which there must be one."""
    if names := sorted(name for name in client.models() if fnmatchcase(name, pattern)):
        return names
    raise UnknownModel(f"no model matches {pattern!r}; `somstream models` lists them")


class SomeEntries(dict[str, Any]):
    """An option that was given feature by feature, as in `missing.heat=-9999`, and not as a whole."""


def _parse_value(text: str) -> Any:
    """A TOML value, a JSON map, a list without its brackets, or a bare word."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    if text.startswith("{"):
        try:
            return json.loads(text)
        except ValueError:
            raise click.BadParameter(
                f"{text!r} is neither TOML nor JSON; give one feature at a time, such as types.wind=angle"
            ) from None
    if "," in text or text.startswith("["):
        return [_parse_value(item.strip()) for item in text.strip("[]").split(",")]
    return text


def _parse_settings(ctx: click.Context, param: click.Parameter, settings: tuple[str, ...]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for setting in settings:
        name, _, text = map(str.strip, setting.partition("="))
        if not (name and text):
            raise click.BadParameter(f"{setting!r} is not OPTION=VALUE, such as shape=16,16")
        value = _parse_value(text)
        name, dot, feature = name.partition(".")
        if dot:
            if not isinstance(entries := options.setdefault(name, SomeEntries()), dict):
                raise click.BadParameter(f"{name} is given both as one value and by feature")
            entries[feature] = value
        elif name == "features":  # One name is a list too, and a name may be a number.
            options[name] = [str(each) for each in (value if isinstance(value, list) else [value])]
        else:
            options[name] = value
    return options


with_settings = click.option(
    "--set",
    "options",
    metavar="OPTION=VALUE",
    multiple=True,
    callback=_parse_settings,
    help="A model option, in TOML or as bare words: shape=16,16 or types.wind=angle. May be repeated.",
)
"""Adds --set, and passes `options`, a dict."""

with_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def confirm(question: str, yes: bool) -> None:
    """Go on only with the user's consent."""
    if yes:
        return
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        tell("")
        raise click.ClickException("nobody answered, so nothing changed; pass --yes to go ahead") from None
    if not agreed:
        raise click.Abort
