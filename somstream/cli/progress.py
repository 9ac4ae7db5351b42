"""Progress on standard error: a bar on a terminal, and otherwise a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from somstream.cli.printing import tell

_SECONDS_BETWEEN_LINES = 10

Report = Callable[[str, float | None], None]
"""Takes what has been done, in words, and its share of the whole if that is known."""


@contextmanager
def showing_progress() -> Iterator[Report]:
    if not sys.stderr.isatty():
        yield _by_lines()
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=None)

        def report(done: str, share: float | None) -> None:
            bar.update(task, description=done, completed=share, total=None if share is None else 1)

        yield report


def _by_lines() -> Report:
    last = time.monotonic()

    def report(done: str, share: float | None) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            tell(f"{done} so far" + ("." if share is None else f" ({share:.0%})."))

    return report


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
