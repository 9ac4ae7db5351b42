"""Requests, replies and events over ZeroMQ, in msgpack. It runs on the main thread, and never waits."""

from collections.abc import Callable, Hashable
from time import perf_counter

import msgspec
import zmq

from somstream.daemon.budget import Budget
from somstream.daemon.calls import Call, ModelEvent, Transport, log
from somstream.daemon.dispatcher import LIST_GROWTH, SMALL_REQUEST, Dispatcher
from somstream.daemon.services import Services
from somstream.daemon.transport.bodies import decode_request, outline, require_within
from somstream.daemon.transport.sockets import Socket, Sockets
from somstream.protocol.arrays import plain_scalar
from somstream.protocol.errors import Busy, Error
from somstream.protocol.ops import OP_OF, Role, is_model_name

# Plain integers and the compiled method: pyzmq's enums and wrapper cost more than a send itself.
_DONTWAIT, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
_send: Callable[..., object] = zmq.backend.Socket.send
_encode = msgspec.msgpack.Encoder(enc_hook=plain_scalar).encode

_ADMIN = Role.ADMIN  # everyone's role, if there are no keys
_ROUND_BYTES = 2**20
_MOST_FRAMES, _MOST_ENVELOPE = 32, 4096
_TRACKED_FROM = 4096  # bytes. The high-water mark bounds the memory of smaller replies.
_NO_PEER = b""  # stands for all senders to the ingest socket, and all subscribers. No routing id is empty.


class _Ingest:
    """The transport of ingested requests, whose replies go to the subscribers."""

    one_way, encode = True, staticmethod(_encode)

    def __init__(self, send: Callable[[Call], None]) -> None:
        self._send = send

    def send(self, call: Call) -> None:
        self._send(call)


class ZeroMQ:
    one_way, encode = False, staticmethod(_encode)

    def __init__(self, sockets: Sockets, services: Services, dispatcher: Dispatcher) -> None:
        self._sockets, self._dispatcher = sockets, dispatcher
        self._meters, self._limits = services.meters, services.limits
        self._ingest = _Ingest(self._publish_reply)
        self._small = min(SMALL_REQUEST, self._limits.list_bytes, self._limits.message_bytes)
        self._unsent = Budget(self._limits.queued_bytes)
        self._tracked: list[tuple[zmq.MessageTracker, Hashable, int]] = []

    def receive(self, most: int) -> int:
        """Hand the dispatcher up to `most` messages from each socket. Return how many there were."""
        count, ingest = self._receive(self._sockets.requests, self, most), self._sockets.ingest
        if ingest is None:
            return count
        if self._dispatcher.state != "ready" or not self._dispatcher.queued.has_room(_NO_PEER):
            ingest.poll(0)  # Its senders wait, but its descriptor must be cleared.
            return count
        ingested = self._receive(ingest, self._ingest, most)
        self._meters.ingested += ingested
        return count + ingested

    def _receive(self, socket: Socket, transport: Transport, most: int) -> int:
        receive, count, size, arrived = socket.recv, 0, 0, perf_counter()
        while count < most and size < _ROUND_BYTES:
            try:
                frame = receive(_DONTWAIT, False)
            except zmq.Again:
                break
            count += 1
            peer = _NO_PEER
            envelope: list[bytes] = []
            if transport is self:
                peer, frame = frame.bytes, receive(_DONTWAIT, False)
            while frame.more:
                if len(envelope) <= _MOST_FRAMES:
                    envelope.append(frame.buffer[: _MOST_ENVELOPE + 1].tobytes())
                frame = receive(_DONTWAIT, False)
            size += len(frame)
            if envelope and (len(envelope) > _MOST_FRAMES or sum(map(len, envelope)) > _MOST_ENVELOPE):
                self._meters.dropped_replies += 1  # There is no way back.
            else:
                self._read(frame, transport, peer, envelope, arrived)
        if count:
            self._dispatcher.end_round()
            self._meters.received_bytes += size
        return count

    def _read(
        self, frame: zmq.Frame, transport: Transport, peer: bytes, envelope: list[bytes], arrived: float
    ) -> None:
        size, keyring = len(frame), self._sockets.keyring
        body = frame.bytes if size <= self._small else frame.buffer
        try:
            if size > self._small:  # Decoding could take many times its size, so it is measured first.
                if transport is self:
                    self._dispatcher.require_room(peer)
                size += LIST_GROWTH * require_within(body, self._limits)
            request = decode_request(body)
            role = _ADMIN if keyring is None else keyring.role_of(frame)
        except Error as error:
            call = Call(*outline(body), transport, peer, envelope, 0, arrived)
            call.refuse(error)
            self._dispatcher.reply(call)
        else:
            call = Call(request, OP_OF[type(request)], transport, peer, envelope, size, arrived)
            self._dispatcher.accept(call, role)

    def send(self, call: Call) -> None:
        body = call.reply if len(call.reply) < _TRACKED_FROM else self._track(call.peer, call.reply)
        if body is None and call.op.read_only:
            call.refuse(Busy("earlier replies have not been read yet; read them, then try again"))
            body = call.reply
        if body is None:
            self._meters.dropped_replies += 1
            return
        router = self._sockets.requests
        try:
            _send(router, call.peer, _MORE)
            for frame in call.return_path:
                _send(router, frame, _MORE)
            _send(router, body, _DONTWAIT, type(body) is bytes)
            self._meters.sent_bytes += len(call.reply)
        except zmq.ZMQError:  # The client has gone, or does not read.
            self._meters.dropped_replies += 1

    def publish(self, event: ModelEvent) -> None:
        self._publish(f"{event.model}/{event.name}", _encode(event.fields))

    def tick(self) -> None:
        """Called every second or so."""
        if self._sockets.events is not None:
            self._sockets.events.poll(0)  # Only when it is used does it let go of subscribers that left.
        self._release_sent()

    def _publish_reply(self, call: Call) -> None:
        if not is_model_name(model := getattr(call.request, "model", "")):
            model = ""  # Only a valid name may become a topic.
        if call.status != "ok":
            self._meters.ingest_errors += 1
            log.warning("an ingested %s for %r was refused: %s", call.op.name, model, call.status)
        self._publish(f"{model}/{call.op.name}", call.reply)

    def _publish(self, topic: str, data: bytes) -> None:
        if (events := self._sockets.events) is None:
            return
        body = data if len(data) < _TRACKED_FROM else self._track(_NO_PEER, data)
        if body is None:
            self._meters.dropped_replies += 1
        else:
            _send(events, topic.encode(), _MORE)
            _send(events, body, _DONTWAIT, type(body) is bytes)
            self._meters.events += 1

    def _track(self, peer: Hashable, body: bytes) -> zmq.Frame | None:
        """A frame that counts against its reader until it has left. None if too much has not left."""
        if not self._unsent.has_room(peer) or len(self._tracked) % 64 == 63:
            self._release_sent()
        if not self._unsent.has_room(peer):
            return None
        self._unsent.take(peer, len(body))
        frame = zmq.Frame(body, track=True, copy=False)
        assert frame.tracker is not None
        self._tracked.append((frame.tracker, peer, len(body)))
        return frame

    def _release_sent(self) -> None:
        tracked, self._tracked = self._tracked, []
        for tracker, peer, size in tracked:
            if tracker.done:
                self._unsent.give_back(peer, size)
            else:
                self._tracked.append((tracker, peer, size))
