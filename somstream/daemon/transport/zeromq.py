"""Requests and replies over ZeroMQ, in msgpack. It runs on the main thread, and never waits."""

from time import perf_counter

import zmq

from somstream.daemon.calls import Call, Sender, Transport, unread_replies
from somstream.daemon.dispatcher import LIST_GROWTH, Dispatcher
from somstream.daemon.services import Services
from somstream.daemon.stacking import SMALL_REQUEST
from somstream.daemon.transport.audit import Audit
from somstream.daemon.transport.bodies import decode_large_request, decode_request, outline, require_within
from somstream.daemon.transport.connections import Connection, cut_stalled
from somstream.daemon.transport.events import Events
from somstream.daemon.transport.frames import (
    DONTWAIT,
    MORE,
    TRACKED_FROM,
    Unsent,
    key_of,
    large_to_msgpack,
    send_frame,
    to_msgpack,
)
from somstream.daemon.transport.sockets import Socket, Sockets
from somstream.protocol.errors import Error, Forbidden
from somstream.protocol.ops import OP_OF, Role

_ADMIN = Role.ADMIN  # everyone's role, if there are no keys
_CHECKS_TO_CUT = 20
_ROUND_BYTES = 2**20
_MOST_FRAMES, _MOST_ENVELOPE = 32, 4096
_FRAMING = 64  # bytes on the wire beside each frame, at most, with encryption


class ZeroMQ:
    """The request socket, and the reading of the ingest socket."""

    one_way, encode = False, staticmethod(to_msgpack)
    encode_large = staticmethod(large_to_msgpack)

    def __init__(self, sockets: Sockets, services: Services, dispatcher: Dispatcher) -> None:
        self.events = Events(sockets, services)
        self._sockets, self._dispatcher = sockets, dispatcher
        self.descriptors = [socket.fileno() for socket in (sockets.requests, sockets.ingest) if socket]
        self._meters, self._limits = services.meters, services.limits
        self._clients = sockets.connections["requests"]
        self._ingest_sender = Sender()  # They are all held up together, so they count as one.
        self._small = min(SMALL_REQUEST, self._limits.list_bytes, self._limits.message_bytes)
        self._unsent = Unsent(self._limits.queued_bytes)
        self._behind: set[Sender] = set()
        self._audit = Audit(sockets.connections.values(), self._limits, self._meters)
        if sockets.gate:
            sockets.gate.start(
                lambda: dispatcher.state == "ready" and dispatcher.queued.has_room(self._ingest_sender)
            )

    def receive(self, most: int) -> int:
        """Hand the dispatcher up to `most` messages from each socket. Return how many there were."""
        count, ingest = self._receive(self._sockets.requests, self, most), self._sockets.ingest
        if ingest is None:
            return count
        if self._dispatcher.state != "ready":
            ingest.poll(0)  # Its descriptor must be cleared.
            return count
        ingested = self._receive(ingest, self.events, most)
        self._meters.ingested += ingested
        return count + ingested

    def _receive(self, socket: Socket, transport: Transport, most: int) -> int:
        receive, clients, known = socket.recv, self._clients, self._clients.by_routing_id
        count, total, arrived = 0, 0, perf_counter()
        while count < most and total < _ROUND_BYTES:
            try:
                frame = receive(DONTWAIT, False)
            except zmq.Again:
                if transport is not self and self._sockets.gate:
                    self._sockets.gate.unread = 0
                break
            count += 1
            return_path: list[bytes] = []
            if transport is self:
                return_path = [frame.bytes]
                frame = receive(DONTWAIT, False)
            frames = envelope_bytes = 0
            while frame.more:
                frames, envelope_bytes = frames + 1, envelope_bytes + len(frame)
                if frames <= _MOST_FRAMES and envelope_bytes <= _MOST_ENVELOPE:
                    return_path.append(frame.bytes)
                frame = receive(DONTWAIT, False)
            total += (size := len(frame))
            sender: Sender
            connection: Connection | None
            if transport is self:
                sender = connection = known.get(return_path[0]) or clients.identify(return_path[0], frame)
            else:
                sender, connection = self._ingest_sender, self._sockets.connections["ingest"].of(frame)
            if connection:
                connection.read += size + _FRAMING + (frames and envelope_bytes + frames * _FRAMING)
            if frames and (frames > _MOST_FRAMES or envelope_bytes > _MOST_ENVELOPE):
                self._meters.dropped_replies += 1  # There is no way back.
            else:
                self._read(frame, transport, sender, return_path, arrived)
        if count:
            self._dispatcher.end_round()
            self._meters.received_bytes += total
        return count

    def _read(
        self, frame: zmq.Frame, transport: Transport, sender: Sender, return_path: list[bytes], arrived: float
    ) -> None:
        size, keyring = len(frame), self._sockets.keyring
        body = frame.bytes if size <= self._small else frame.buffer
        try:
            if size > self._small:  # Decoding could take many times its size, so it is measured first.
                if transport is self and size <= self._limits.message_bytes:
                    self._dispatcher.require_room(sender, size)
                size += LIST_GROWTH * require_within(body, self._limits)
                request = decode_large_request(body)
            else:
                request = decode_request(body)
            if keyring is not None:
                sender.key = key_of(frame)
            if (role := _ADMIN if keyring is None else keyring.role_of(sender.key)) is None:
                raise Forbidden("this key is no longer on the allow-list")
        except (Error, MemoryError) as error:
            call = Call(*outline(body), transport, sender, return_path, 0, arrived)
            call.refuse(error)
            self._dispatcher.reply(call)
        else:
            call = Call(request, OP_OF[type(request)], transport, sender, return_path, size, arrived)
            self._dispatcher.accept(call, role)

    def send(self, call: Call) -> None:
        body: bytes | zmq.Frame | None = call.reply
        if len(call.reply) >= TRACKED_FROM:
            # The reply to a write is the only word of it, and a client that has read all is not at fault.
            body = self._unsent.frame(
                call.sender,
                call.reply,
                force=not (call.op.read_only and self._unsent.budget.holds(call.sender)),
            )
            if body is None:
                call.sender.is_behind = True
                self._behind.add(call.sender)
                call.refuse(unread_replies())
                body = call.reply
        router, size = self._sockets.requests, len(call.reply)
        try:
            for frame in call.return_path:
                send_frame(router, frame, MORE)
            send_frame(router, body, DONTWAIT, type(body) is bytes)
            self._meters.sent_bytes += size
            call.sender.written += size  # type: ignore[attr-defined]
        except zmq.ZMQError:  # The client has gone, or does not read.
            self._meters.dropped_replies += 1

    def check(self) -> None:
        """Called many times a second, since a sender on the same machine can fill memory that fast."""
        for connections in self._sockets.connections.values():
            connections.update()
        self.events.check()
        self._unsent.update()
        self._audit.check()
        for client in [client for client in self._behind if not self._unsent.budget.holds(client)]:
            client.is_behind = False
            self._behind.remove(client)
        if self._unsent.budget.used > self._unsent.budget.limit // 2:
            holders = [client for client in self._clients if self._unsent.budget.holds(client)]
            cut_stalled(
                holders, _CHECKS_TO_CUT, "it does not read its replies", self._meters, unless_moving=True
            )
