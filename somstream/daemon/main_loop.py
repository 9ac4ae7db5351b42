"""The main thread's work: reading ZeroMQ's sockets and the outbox, on the event loop that the API shares."""

import asyncio
from collections.abc import Callable

from somstream.daemon.calls import Call, Outbox
from somstream.daemon.dispatcher import Dispatcher
from somstream.daemon.transport.zeromq import ZeroMQ

_ROUND = 256  # messages that are read before any is answered
_CHECK_EVERY = 0.05  # seconds


class MainLoop:
    """It works in callbacks, as waking a task would add to the time of every request."""

    def __init__(
        self, zeromq: ZeroMQ, outbox: Outbox, dispatcher: Dispatcher, check: Callable[[], None]
    ) -> None:
        """`check` is called many times a second."""
        self._zeromq, self._outbox, self._dispatcher, self._check = zeromq, outbox, dispatcher, check
        self._loop, self._round_is_due = asyncio.get_running_loop(), False
        self._is_over: Callable[[], bool] = lambda: False
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._failure: asyncio.Future[None] = self._loop.create_future()
        for descriptor in zeromq.descriptors:
            self._loop.add_reader(descriptor, self._run, self._on_message)
        self._loop.add_reader(outbox.wake_reader.fileno(), self._run, self._on_wake)
        self._loop.call_soon(self._run, self._on_time)

    async def run_until(self, is_over: Callable[[], bool]) -> None:
        """Raises what the work raises, which the event loop would only log."""
        self._is_over, self._ended = is_over, self._loop.create_future()
        self._run(self._take_round)
        await asyncio.wait((self._ended, self._failure), return_when=asyncio.FIRST_COMPLETED)
        if self._failure.done():
            self._failure.result()

    def _run(self, step: Callable[[], None]) -> None:
        try:
            step()
            if self._is_over() and not self._ended.done():
                self._ended.set_result(None)
        except Exception as error:
            if not self._failure.done():
                self._failure.set_exception(error)

    def _on_message(self) -> None:
        if not self._round_is_due:
            self._zeromq.receive(1)  # A lone request is answered before looking for more.
            self._take_round()

    def _on_wake(self) -> None:
        self._outbox.wake_reader.recv(4096)
        self._take_round()

    def _on_time(self) -> None:
        self._loop.call_later(_CHECK_EVERY, self._run, self._on_time)
        self._zeromq.check()
        self._check()
        self._take_round()

    def _on_round_due(self) -> None:
        self._round_is_due = False
        self._take_round()

    def _take_round(self) -> None:
        """A socket's descriptor only signals changes, so rounds go on until one finds every socket empty."""
        items = self._outbox.items
        for _ in range(len(items)):
            if isinstance(item := items.popleft(), Call):
                self._dispatcher.reply(item)
            else:
                self._zeromq.events.publish(item)
        if self._zeromq.receive(_ROUND) and not self._round_is_due:
            self._round_is_due = True
            self._loop.call_soon(self._run, self._on_round_due)
