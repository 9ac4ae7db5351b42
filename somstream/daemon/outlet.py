"""The way out: from any thread to the socket thread, and from there to the clients."""

import socket
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import perf_counter

import zmq

from somstream.daemon.budget import Budget
from somstream.daemon.calls import INGEST, Call, Notice, encode, log
from somstream.daemon.monitoring import Meters
from somstream.daemon.sockets import Sockets
from somstream.protocol.errors import Busy

# Plain integers and the compiled method: pyzmq's enums and wrapper cost more than a send itself.
_LAST, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
_send: Callable[..., object] = zmq.backend.Socket.send

_TRACKED_FROM = 4096  # bytes. The high-water mark bounds the memory of smaller replies.
_REPEATABLE = {"encode", "classify", "decode", "codebook", "versions", "describe", "models", "download"}


class Outbox:
    """Where other threads leave what the socket thread is to send."""

    def __init__(self) -> None:
        self.items: deque[Call | Notice] = deque()
        self.ear, self.bell = socket.socketpair()
        self.ear.setblocking(False)
        self.bell.setblocking(False)

    def put(self, *groups: Iterable[Call | Notice]) -> None:
        for group in groups:
            self.items.extend(group)

    def ring(self) -> None:
        with suppress(BlockingIOError):  # It is ringing already.
            self.bell.send(b"\0")


class Outlet:
    """Sends without ever waiting. For the socket thread."""

    def __init__(self, sockets: Sockets, meters: Meters, queued_bytes: int) -> None:
        self.queued = Budget(queued_bytes)
        """Requests that await their reply."""
        self._router, self._events, self._meters = sockets.requests, sockets.events, meters
        self._unsent = Budget(queued_bytes)
        self._tracked: list[tuple[zmq.MessageTracker, bytes, int]] = []

    def deliver(self, outbox: Outbox) -> None:
        for _ in range(len(outbox.items)):
            if type(item := outbox.items.popleft()) is Call:
                self.reply(item)
            elif isinstance(item, Notice):
                self._publish(item.topic, encode(item.fields))

    def reply(self, call: Call) -> None:
        peer, meters = call.peer, self._meters
        if call.cost:
            self.queued.give_back(peer, call.cost)
        if peer == INGEST:
            meters.ingest_errors += call.status != "ok"
            if call.status != "ok":
                log.warning("an ingested %s for %r was refused: %s", call.op, call.request.model, call.status)
            self._publish(f"{call.request.model}/{call.op}", call.reply)
        elif len(call.reply) < _TRACKED_FROM:
            self._send(call, call.reply)
        elif frame := self._track(peer, call.reply):
            self._send(call, frame)
        elif call.op in _REPEATABLE:
            call.refuse(Busy("earlier replies have not been read yet; read them, then try again"))
            self._send(call, call.reply)
        else:
            meters.dropped_replies += 1
        meters.requests[call.op].observe(perf_counter() - call.arrived, call.status)

    def release_sent(self) -> None:
        """Stop counting the large replies that have left."""
        tracked, self._tracked = self._tracked, []
        for tracker, peer, size in tracked:
            if tracker.done:
                self._unsent.give_back(peer, size)
            else:
                self._tracked.append((tracker, peer, size))

    def _send(self, call: Call, body: bytes | zmq.Frame) -> None:
        try:
            _send(self._router, call.peer, _MORE)
            for frame in call.envelope:
                _send(self._router, frame, _MORE)
            _send(self._router, body, _LAST, type(body) is bytes)
            self._meters.sent_bytes += len(call.reply)
        except zmq.ZMQError:  # The client has gone, or does not read.
            self._meters.dropped_replies += 1

    def _publish(self, topic: str, body: bytes) -> None:
        if self._events is None:
            return
        frame = body if len(body) < _TRACKED_FROM else self._track(INGEST, body)
        if frame is None:
            self._meters.dropped_replies += 1
        else:
            _send(self._events, topic.encode(), _MORE)
            _send(self._events, frame, _LAST, type(frame) is bytes)
            self._meters.events += 1

    def _track(self, peer: bytes, body: bytes) -> zmq.Frame | None:
        """A frame that counts against its reader until it has left. None if too much has not."""
        if not self._unsent.has_room(peer) or len(self._tracked) % 64 == 63:
            self.release_sent()
        if not self._unsent.has_room(peer):
            return None
        self._unsent.take(peer, len(body))
        frame = zmq.Frame(body, track=True, copy=False)
        assert frame.tracker is not None
        self._tracked.append((frame.tracker, peer, len(body)))
        return frame
