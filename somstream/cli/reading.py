"""The flags by which feed, encode, classify and demo read a table."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from somstream.cli.printing import tell
from somstream.files.tables.source import ReadOptions
from somstream.files.tables.table import Table
from somstream.files.text import Input

_SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _separator(ctx: click.Context, param: click.Parameter, given: str | None) -> str | None:
    sep = _SEPARATOR_WORDS.get(given or "", given)
    if sep is not None and (len(sep.encode(errors="replace")) != 1 or sep.isalnum() or sep in '"\r\n'):
        raise click.BadParameter("give one ASCII punctuation mark, or tab or space")
    return sep


_FLAGS = [
    click.option("--label", metavar="COLUMN", help="The column of labels, by name or by number from 1."),
    click.option("--columns", metavar="A,B", multiple=True, help="Use only these columns."),
    click.option("--ignore", metavar="A,B", multiple=True, help="Leave these columns out."),
    click.option("--missing", metavar="VALUE", multiple=True, help="One more spelling of a missing value."),
    click.option("--sep", metavar="MARK", callback=_separator, help="The separator: a mark, tab or space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--thousands", type=click.Choice([".", ","]), help="The mark between thousands."),
    click.option("--header/--no-header", default=None, help="Whether a row names the columns."),
    click.option(
        "--skip", metavar="N", type=click.IntRange(0, 2**53), default=0, help="Pass over N lines at the top."
    ),
    click.option("--encoding", metavar="NAME", help="The text's encoding, such as cp1250."),
    click.option(
        "--from-line",
        metavar="N",
        type=click.IntRange(0, 2**53),
        default=0,
        help="Read the header as usual, but start at this line (or row, if the format has no lines).",
    ),
]
_MODEL_FLAGS = [
    click.option("--label-value", metavar="LABEL", help="One label for the whole file, such as a recording."),
    click.option(
        "--model-column",
        metavar="COLUMN",
        help="Send each row to the model MODEL.CELL, or to MODEL with CELL in place of {}.",
    ),
]


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags for reading, which `take_read_options` collects."""
    for decorate in reversed(_FLAGS):
        command = decorate(command)
    return command


def take_read_options(arguments: dict[str, Any]) -> ReadOptions:
    """Remove the flags for reading from a command's arguments."""
    given = [field.name for field in fields(ReadOptions) if field.name in arguments]
    options = ReadOptions(**{name: arguments.pop(name) for name in given})
    if options.label and options.label_value:
        raise click.UsageError("give --label or --label-value, not both")
    if options.decimal and options.decimal == options.thousands:
        raise click.UsageError("--decimal and --thousands must differ")
    return options


def with_table(command: Callable[..., None]) -> Callable[..., None]:
    """Add the argument FILE and the flags for reading, and pass an open `table`."""

    @wraps(command)
    def opened(file: str, **arguments: Any) -> None:
        options = take_read_options(arguments)
        with Input(file) as opened_file:
            command(table=Table(opened_file, options, tell), **arguments)

    for decorate in reversed([click.argument("file"), *_FLAGS, *_MODEL_FLAGS]):
        opened = decorate(opened)
    return opened
