"""Events for the subscribers, none of whom can hold up another."""

from contextlib import suppress

import zmq

from somstream.daemon.calls import Call, ModelEvent, log
from somstream.daemon.services import Services
from somstream.daemon.transport.connections import cut_stalled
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
from somstream.daemon.transport.sockets import Sockets
from somstream.protocol.ops import is_model_name

_CHECKS_TO_CUT = 4
_MOST_SUBSCRIPTIONS = 1024  # that are read at a time


class Events:
    """The events socket. It is also the transport of ingested requests, whose replies go there."""

    one_way, encode = True, staticmethod(to_msgpack)
    encode_large = staticmethod(large_to_msgpack)

    def __init__(self, sockets: Sockets, services: Services) -> None:
        self._socket, self._keyring, self._meters = sockets.events, sockets.keyring, services.meters
        self._subscribers = sockets.connections.get("events")
        self._unsent = Unsent(services.limits.queued_bytes)

    def publish(self, event: ModelEvent) -> None:
        self._publish(f"{event.model}/{event.name}", to_msgpack(event.fields))

    def send(self, call: Call) -> None:
        if not is_model_name(model := getattr(call.request, "model", "")):
            model = ""  # Only a valid name may become a topic.
        if call.status != "ok":
            self._meters.ingest_errors += 1
            log.warning("an ingested %s for %r was refused: %s", call.op.name, model, call.status)
        self._publish(f"{model}/{call.op.name}", call.reply)

    def check(self) -> None:
        """Cut off a subscriber whose key is revoked, or for whom much of what all share is being kept."""
        if self._socket is None or (subscribers := self._subscribers) is None:
            return
        subscribers.update()
        with suppress(zmq.Again):
            for _ in range(_MOST_SUBSCRIPTIONS):
                frame = self._socket.recv(DONTWAIT, False)
                if self._keyring and (subscriber := subscribers.of(frame)):
                    subscriber.key = key_of(frame) or subscriber.key
        for subscriber in subscribers if self._keyring else ():
            if subscriber.key and self._keyring and self._keyring.role_of(subscriber.key) is None:
                subscriber.cut("its key was revoked", self._meters)
        self._unsent.update()
        if self._unsent.budget.used > self._unsent.budget.limit // 4:
            cut_stalled(subscribers, _CHECKS_TO_CUT, "it does not read its events", self._meters)

    def _publish(self, topic: str, data: bytes) -> None:
        if self._socket is None:
            return
        body: bytes | zmq.Frame | None = data
        if len(data) >= TRACKED_FROM:
            budget = self._unsent.budget
            body = self._unsent.frame(None, data, force=budget.used < budget.limit)
        if body is None:
            self._meters.dropped_replies += 1
        else:
            send_frame(self._socket, topic.encode(), MORE)
            send_frame(self._socket, body, DONTWAIT, type(body) is bytes)
            self._meters.events += 1
