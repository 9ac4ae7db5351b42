"""Ctrl-C and SIGTERM as a request to stop, which a command obeys only where it knows how far it got."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from typing import Any

import click

from somstream.cli.printing import tell

_GRACE_SECONDS = 3.0
"""After a second signal. Some launchers pass one Ctrl-C on twice, which must not cost the exact line."""

_ASKED, _PRESSED, _NEVER = 1, 2, 3


class Stopped(BaseException):
    """Like `KeyboardInterrupt`, it passes through code that catches errors."""


class Stop:
    """The first signal asks, and a second one presses once its grace has run out."""

    def __init__(self) -> None:
        self.status = 0
        """The exit status that tells of the first signal."""
        self._urgency = 0
        self._obeys = _NEVER
        self._grace: threading.Timer | None = None

    def check(self) -> None:
        if self._urgency:
            raise Stopped

    def at_once(self) -> AbstractContextManager[None]:
        """Around work that any signal may cut short, such as waiting for input."""
        return self._obeying(_ASKED)

    def if_pressed(self) -> AbstractContextManager[None]:
        """Around work whose outcome is worth waiting for."""
        return self._obeying(_PRESSED)

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as stack:
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) != signal.SIG_IGN:  # as Ctrl-C is for a job in the background
                    stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
            stack.callback(self._end_grace)
            yield

    @contextmanager
    def _obeying(self, urgency: int) -> Iterator[None]:
        try:
            self._obeys = urgency
            self._raise_if_due()
            yield
        finally:
            self._obeys = _NEVER

    def _on_signal(self, number: int, frame: object) -> None:
        if not self._urgency:
            self.status, self._urgency = 128 + number, _ASKED
        elif self._grace is None:
            self._grace = threading.Timer(_GRACE_SECONDS, self._press, [number])
            self._grace.start()
        self._raise_if_due()

    def _end_grace(self) -> None:
        if self._grace:
            self._grace.cancel()

    def _press(self, number: int) -> None:
        self._urgency = _PRESSED
        signal.raise_signal(number)  # Only a handler can interrupt the main thread.

    def _raise_if_due(self) -> None:
        if self._urgency >= self._obeys:
            self._obeys = _NEVER
            raise Stopped


def with_stop(command: Callable[..., None]) -> Callable[..., None]:
    """Pass `stop`. Until the command first uses it, as while it opens a silent pipe, any signal ends it."""

    @wraps(command)
    def stoppable(**arguments: Any) -> None:
        stop = Stop()
        with stop.listening():
            try:
                with stop.at_once():
                    command(stop=stop, **arguments)
            except Stopped:
                tell("Interrupted. Nothing was learned.")
                raise click.exceptions.Exit(stop.status) from None

    return stoppable
