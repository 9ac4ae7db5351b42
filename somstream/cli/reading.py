"""The flags by which feed, encode, classify and demo read a table."""

import re
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any
from zoneinfo import ZoneInfo

import click

from somstream.cli.printing import tell
from somstream.files.growing import GrowingInput
from somstream.files.tables.choice.flags import TableOptions
from somstream.files.tables.table import Table
from somstream.files.text import Input

_SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _separator(ctx: click.Context, param: click.Parameter, given: str | None) -> str | None:
    sep = _SEPARATOR_WORDS.get(given or "", given)
    if sep is not None and (len(sep.encode(errors="replace")) != 1 or sep.isalnum() or sep in '"\r\n'):
        raise click.BadParameter("give one ASCII punctuation mark, or tab or space")
    return sep


def read_zone(ctx: click.Context, param: click.Parameter, given: str | None) -> str | None:
    try:
        return given if given is None or re.fullmatch(r"[-+][01]\d:[0-5]\d", given) else ZoneInfo(given).key
    except (KeyError, ValueError, OSError):
        raise click.BadParameter("give a zone such as Europe/Berlin, or an offset such as +01:00") from None


def _columns(flag: str, meaning: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(flag, metavar="COLUMN", multiple=True, help=f"{meaning} May be repeated.")


_FLAGS = [
    click.option("--label", metavar="COLUMN", help="The column of labels, by name or by number from 1."),
    click.option("--columns", metavar="A,B", multiple=True, help="Use only these columns."),
    click.option("--ignore", metavar="A,B", multiple=True, help="Leave these columns out."),
    click.option(
        "--missing",
        metavar="[COLUMN=]VALUE",
        multiple=True,
        help="One more spelling of a missing value, in any column or in one.",
    ),
    _columns("--time", "The column of times, or one of its parts."),
    click.option("--time-format", metavar="FORMAT", help="Such as '%d/%m/%Y %H:%M', s, ms, us, ns or days."),
    click.option(
        "--timezone", metavar="ZONE", callback=read_zone, help="Of times that name none.  [default: UTC]"
    ),
    _columns("--counter", "A counter, which is learned as its rate, rate(COLUMN)."),
    _columns("--tag", "For one reading a row: the column that names the sensor."),
    click.option("--value", metavar="COLUMN", help="With --tag: the column of readings."),
    click.option(
        "--every",
        metavar="SECONDS",
        type=click.FloatRange(1e-6, 1e9),
        help="With --tag: make one sample of each interval.  [default: of each time]",
    ),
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
    _columns("--category", "A column whose words or numbers are names, with no order."),
    _columns("--angle", "A column of degrees, in which 360 is 0."),
    _columns("--keep", "Copy this column to the output, and do not learn it."),
    click.option("--label-value", metavar="LABEL", help="One label for the whole file, such as a recording."),
    click.option(
        "--model-column",
        metavar="COLUMN",
        help="Send each row to the model MODEL.CELL, or to MODEL with CELL in place of {}.",
    ),
]


with_placeholders = click.option(
    "--placeholders/--no-placeholders",
    "find_placeholders",
    default=True,
    help="Whether numbers such as -9999 and words such as MM that repeat are found and taken for missing.",
)
"""For the commands that learn from the table."""


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags for reading, which `take_read_options` collects."""
    for decorate in reversed(_FLAGS):
        command = decorate(command)
    return command


def take_read_options(arguments: dict[str, Any]) -> TableOptions:
    """Remove the flags for reading from a command's arguments."""
    options = take_flags(arguments)
    if options.label and options.label_value:
        raise click.UsageError("give --label or --label-value, not both")
    if options.decimal and options.decimal == options.thousands:
        raise click.UsageError("--decimal and --thousands must differ")
    if (options.value or options.every) and not options.tag:
        raise click.UsageError("--value and --every go with --tag")
    return options


def take_flags(arguments: dict[str, Any]) -> TableOptions:
    """The same, with no check of whether they suit a file."""
    pairs = [text.rpartition("=") for text in arguments["missing"]]
    arguments["missing"] = tuple(mark + value for column, mark, value in pairs if not column)
    arguments["missing_in"] = tuple((column, value) for column, _, value in pairs if column)
    given = [field.name for field in fields(TableOptions) if field.name in arguments]
    return TableOptions(**{name: arguments.pop(name) for name in given})


def with_table(command: Callable[..., None], is_required: bool = True) -> Callable[..., None]:
    """Add the argument FILE and the flags for reading, and pass an open `table`."""

    @wraps(command)
    def opened(file: str | None, **arguments: Any) -> None:
        options = take_read_options(arguments)
        if file is None:
            if options != TableOptions():
                raise click.UsageError("the flags for reading a table need FILE")
            return command(table=None, **arguments)
        with (GrowingInput if options.only_new else Input)(file) as opened_file:
            return command(table=Table(opened_file, options, tell), **arguments)

    for decorate in reversed([click.argument("file", required=is_required), *_FLAGS, *_MODEL_FLAGS]):
        opened = decorate(opened)
    return opened


def with_optional_table(command: Callable[..., None]) -> Callable[..., None]:
    """`with_table`, but without FILE, `table` is None."""
    return with_table(command, is_required=False)
