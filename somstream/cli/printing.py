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


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Rows in aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


ProgressReport = Callable[[str, float | None], None]
"""Takes what has been done, in words, and its share of the whole if that is known."""


@contextmanager
def showing_progress() -> Iterator[ProgressReport]:
    """A bar on a terminal, and otherwise a line now and then."""
    if not sys.stderr.isatty():
        yield _report_in_lines()
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=None)

        def report(done: str, share: float | None) -> None:
            bar.update(task, description=done, completed=share, total=None if share is None else 1)

        yield report


def _report_in_lines() -> ProgressReport:
    last = time.monotonic()

    def report(done: str, share: float | None) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_PROGRESS_LINES:
            last = time.monotonic()
            tell(f"{done} so far" + ("." if share is None else f" ({share:.0%})."))

    return report


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
