"""Model options on the command line: `--set OPTION=VALUE`."""

import tomllib
from contextlib import suppress
from typing import Any

import click


def _value(text: str) -> Any:
    """A TOML value, a list without its brackets, or a bare word."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    if "," in text or text.startswith("["):
        return [_value(item.strip()) for item in text.strip("[]").split(",")]
    return text


def _parse(ctx: click.Context, param: click.Parameter, settings: tuple[str, ...]) -> dict[str, Any]:
    options = {}
    for setting in settings:
        name, _, text = map(str.strip, setting.partition("="))
        if not (name and text):
            raise click.BadParameter(f"{setting!r} is not OPTION=VALUE, such as shape=16,16")
        options[name] = _value(text)
    return options


with_settings = click.option(
    "--set",
    "options",
    metavar="OPTION=VALUE",
    multiple=True,
    callback=_parse,
    help="A model option, in TOML or as bare words: shape=16,16 or lattice=hex. May be repeated.",
)
"""Adds --set, and passes `options`, a dict."""
