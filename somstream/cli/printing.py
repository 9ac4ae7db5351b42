"""What commands print: results as text or JSON, and messages and progress on standard error."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
import msgspec
import numpy as np

from somstream.protocol.arrays import to_list

SAMPLES_FOR_NOVELTY = 200
NO_NOVELTY = (
    f"`novelty` is blank for a version that has learned under about {SAMPLES_FOR_NOVELTY} samples; feed more."
)

_SECONDS_BETWEEN_PROGRESS_LINES = 10

with_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _plain(value: Any) -> Any:
    return to_list(value) if isinstance(value, np.ndarray) else repr(value)


def print_json(value: Any) -> None:
    """One line of strict JSON, in which a missing number is null."""
    click.echo(msgspec.json.encode(value, enc_hook=_plain).decode())


def tell(message: str) -> None:
    """A message for the user, kept apart from the results."""
    click.echo(message, err=True)


def shown(value: Any, most: int = 12) -> str:
    """A value on one short line. Control characters in users' text are escaped."""
    if isinstance(value, dict | list | tuple):
        items = list(value.items() if isinstance(value, dict) else value)
        if not isinstance(value, dict) and items and isinstance(items[0], list) and len(items) > most:
            return f"{len(items):,} rows"
        texts = [
            f"{shown(item[0])}: {shown(item[1])}" if isinstance(value, dict) else shown(item)
            for item in items[:most]
        ]
        return "[" + ", ".join(texts) + (f" and {len(items) - most:,} more]" if len(items) > most else "]")
    if isinstance(value, str):
        return value if value.isprintable() else repr(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    return "-" if value is None else json.dumps(value)


def as_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows in aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    for line in as_table(rows):
        click.echo(line)


@contextmanager
def showing_progress() -> Iterator[Callable[[str, float | None], None]]:
    """A bar on a terminal, and otherwise a line now and then.

    Gives a function that takes what has been done, in words, and its share of the whole if that is known.
    """
    last = time.monotonic()

    def print_line(done: str, share: float | None) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_PROGRESS_LINES:
            last = time.monotonic()
            tell(f"{done} so far" + ("." if share is None else f" ({share:.0%})."))

    def move_bar(done: str, share: float | None) -> None:
        bar.update(task, description=done, completed=share, total=None if share is None else 1)

    if not sys.stderr.isatty():
        yield print_line
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=None)
        yield move_bar
