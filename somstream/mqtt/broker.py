"""The session with the broker, over as many connections as it takes."""

import asyncio
import logging
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from somstream.mqtt import metrics
from somstream.mqtt.messages import MAX_PAYLOAD_BYTES, Message
from somstream.mqtt.quick_client import QuickClient
from somstream.mqtt.settings import BrokerSettings
from somstream.mqtt.topics import Topics
from somstream.protocol.errors import Error, Forbidden

_WINDOW = 60_000
"""How many messages an MQTT 5 broker may send ahead of their acknowledgements."""
_MOST_TAKEN = _WINDOW // 2
"""So that the next messages are read while the daemon learns these."""
_MAX_WAITING_BYTES = 2**26
_MESSAGE_BYTES = 256  # what Python takes to hold one, beside its topic and payload
_RESULTS_IN_FLIGHT = 10  # as few as any common broker allows
_MOST_TRIES = 3
"""A broker may hang up on a result that it will never take, which would then hold up all messages."""
_SESSION_SECONDS = 7 * 86_400
_KEEPALIVE_SECONDS = 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_PASSING_REFUSALS = ("Server unavailable", "Server busy", "Quota exceeded", "Connection rate exceeded")

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Result:
    topic: str
    payload: bytes
    kind: str
    tries: int = 0


class _Offer(NamedTuple):
    """What the broker allows. Only under MQTT 5 can it say."""

    qos: int = 1
    retains: bool = True
    in_flight: int = _RESULTS_IN_FLIGHT


class Broker:
    """Gathers messages for `take`, and delivers results at least once. It belongs to one event loop."""

    def __init__(self, settings: BrokerSettings, topics: Topics) -> None:
        self._settings, self._topics = settings, topics
        self._client: QuickClient | None = None
        self._descriptor, self._connections = -1, 0
        self.connected_since: float | None = None
        """By `time.monotonic`, while it is subscribed."""
        self._is_accepted = self._has_subscribed = self._has_session = self._has_left = False
        self._trouble: str | None = None
        self._refusal: Error | None = None
        self._ended, self._has_answered = asyncio.Event(), asyncio.Event()
        self.has_news = asyncio.Event()
        self.waiting: list[Message] = []
        self._waiting_bytes = 0
        self._taken: list[Message] = []
        self._may_come_again: set[tuple[int, str, bytes]] = set()
        self._offer = _Offer()
        self._results: deque[_Result] = deque()
        self._in_flight: dict[int, _Result] = {}
        self._results_done = 0
        self._awaited: deque[tuple[int, asyncio.Event]] = deque()
        metrics.UNACKNOWLEDGED.set_function(lambda: len(self.waiting) + len(self._taken))

    async def run(self) -> None:
        """Stay connected. It gives up only if the broker turns the bridge away before it ever subscribed."""
        pause, told = _FIRST_PAUSE, None
        while True:
            started = time.monotonic()
            try:
                await self._converse(await asyncio.to_thread(self._connect))
            except ssl.SSLCertVerificationError as error:
                self._refuse(f"has a certificate that is not trusted ({error.verify_message}); see --cafile")
            except OSError as error:
                self._trouble = f"cannot be reached: {error.strerror or error}"
            if self._has_left:
                return
            if self._refusal and not self._has_subscribed:
                raise self._refusal
            if self._trouble != told or self._is_accepted:
                _log.warning("the broker at %s %s; trying again", self._settings, told := self._trouble)
            self._is_accepted = False
            pause = _FIRST_PAUSE if time.monotonic() - started > 10 else min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(pause)
            while not self._has_room:  # It would only be sent the same messages again.
                await asyncio.sleep(pause)

    def take(self) -> list[Message]:
        """The messages that have arrived. `acknowledge` them before taking more."""
        self._taken, self.waiting = self.waiting[:_MOST_TAKEN], self.waiting[_MOST_TAKEN:]
        self._waiting_bytes -= sum([len(each.topic) + len(each.payload) for each in self._taken])
        self._waiting_bytes -= len(self._taken) * _MESSAGE_BYTES
        if not self.waiting:
            self.has_news.clear()
        self._watch()
        return self._taken

    def acknowledge(self) -> None:
        """In the order of their arrival, as MQTT demands."""
        taken, self._taken = self._taken, []
        if self._client and (packet_ids := [message.packet_id for message in taken if message.packet_id]):
            self._client.acknowledge(packet_ids)
            self._write()

    def publish(self, model: str, kind: str, fields: dict[str, Any]) -> None:
        payload = msgspec.json.encode({"model": model} | fields)
        self._results.append(_Result(self._topics.result(model, kind), payload, kind))
        if len(self._in_flight) < self._offer.in_flight:
            self._watch()

    async def delivered(self) -> None:
        """Wait until the broker has answered all that was published so far."""
        if left := len(self._results) + len(self._in_flight):
            self._awaited.append((self._results_done + left, done := asyncio.Event()))
            self._watch()
            await done.wait()

    async def leave(self) -> None:
        """A socket that closes with unread messages is reset, which can lose the last acknowledgements."""
        if client := self._client:
            # Its answer shows that the broker has read all before it. The bridge never subscribes to this.
            client.unsubscribe(self._topics.result("_", "_"))
            self._write()
            await self._has_answered.wait()
            self._has_left = True
            client.disconnect()
            client.loop_write()

    def _connect(self) -> QuickClient:
        """For another thread, since it blocks."""
        settings, session = self._settings, dict[str, Any]()
        client = QuickClient(
            CallbackAPIVersion.VERSION2,
            settings.client_id,
            clean_session=None if settings.is_mqtt_5 else False,
            protocol=paho.MQTTv5 if settings.is_mqtt_5 else paho.MQTTv311,
            reconnect_on_failure=False,
        )
        client.on_socket_register_write = lambda *_: None  # With this set, only `loop_write` writes.
        if settings.tls:
            client.tls_set_context(settings.tls)
        if settings.username is not None:
            client.username_pw_set(settings.username, settings.password)
        if settings.is_mqtt_5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval, properties.ReceiveMaximum = _SESSION_SECONDS, _WINDOW
            session = {"clean_start": False, "properties": properties}
        client.connect(settings.host, settings.port, _KEEPALIVE_SECONDS, **session)
        return client

    async def _converse(self, client: QuickClient) -> None:
        """Until the connection ends."""
        link = client.socket()
        assert isinstance(link, socket.socket)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_receive, client.on_publish = self._on_receive, self._on_publish
        client.on_socket_close = self._on_close
        client.on_unsubscribe = lambda *_: self._has_answered.set()
        self._client, self._descriptor, self._refusal = client, link.fileno(), None
        self._trouble = "hung up before it answered; check the port, and whether it takes mqtt:// or mqtts://"
        self._ended.clear()
        self._write()
        while self._client:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._ended.wait()
            self._step(client.loop_misc)

    @property
    def _has_room(self) -> bool:
        """Reading goes on in any case while results are awaited, since their answers come the same way."""
        return self._waiting_bytes < _MAX_WAITING_BYTES or bool(self._awaited)

    def _watch(self) -> None:
        if client := self._client:
            self._send_results(client)
            loop, link = asyncio.get_running_loop(), self._descriptor
            loop.add_reader(link, self._read) if self._has_room else loop.remove_reader(link)
            loop.add_writer(link, self._write) if client.want_write() else loop.remove_writer(link)

    def _step(self, step: Callable[[], object]) -> None:
        if self._client:
            step()
            self._watch()

    def _write(self) -> None:
        if self._client:
            self._step(self._client.loop_write)

    def _read(self) -> None:
        assert self._client
        self._step(self._client.read_all)
        if self.waiting:
            self.has_news.set()
        self._write()

    def _on_connect(
        self, client: paho.Client, _: Any, flags: paho.ConnectFlags, reason: ReasonCode, offered: Any
    ) -> None:
        if reason == "Unsupported protocol version":
            self._refuse("does not speak this version of MQTT; see --protocol")
        elif str(reason) in _PASSING_REFUSALS:
            self._trouble = f"is not ready ({reason})"
        elif reason.is_failure:
            self._refuse(
                f"refused the connection ({reason}); see --username, --password-file and --client-id"
            )
        else:
            self._is_accepted, self._has_session = True, flags.session_present
            self._offer = _Offer(
                min(getattr(offered, "MaximumQoS", 1), 1),
                bool(getattr(offered, "RetainAvailable", True)),
                min(getattr(offered, "ReceiveMaximum", _RESULTS_IN_FLIGHT), _RESULTS_IN_FLIGHT),
            )
            self._trouble = "is gone, or another bridge has connected with the same --client-id"
            if self._has_subscribed and not self._has_session:
                self._may_come_again.clear()
                _log.warning("the broker has lost the bridge's session, and any messages that it held for it")
            options = SubscribeOptions(
                1, noLocal=True, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB
            )
            how: Any = options if self._settings.is_mqtt_5 else 1
            client.subscribe([(each, how) for each in self._topics.filters])

    def _on_subscribe(
        self, client: paho.Client, _: Any, __: int, reasons: list[ReasonCode], ___: Any
    ) -> None:
        for each, reason in zip(self._topics.filters, reasons, strict=False):
            if reason.is_failure:
                self._refuse(f"refused the subscription to {each!r} ({reason})")
                client.disconnect()
                return
            if reason.value == 0:
                _log.warning("the broker grants %r only QoS 0, so it keeps nothing through an outage", each)
        self._has_subscribed, self.connected_since = True, time.monotonic()
        metrics.BROKER_CONNECTED.set(1)
        _log.info("subscribed to %s at %s", ", ".join(self._topics.filters), self._settings)

    def _refuse(self, trouble: str) -> None:
        self._trouble, self._refusal = trouble, Forbidden(f"the broker at {self._settings} {trouble}")

    def _on_receive(
        self, topic: str, payload: bytes, packet_id: int, is_resent: bool, is_retained: bool
    ) -> None:
        payload = payload[: MAX_PAYLOAD_BYTES + 1]
        message = Message(topic, payload, packet_id, is_resent, is_retained, time.time(), self._connections)
        if is_resent and (packet_id, topic, payload) in self._may_come_again:
            message.outcome = "repeated"
        elif is_retained and self._has_session:
            # It may have overtaken the messages that the broker kept, and would make them all late.
            message.outcome = "ignored"
        elif self._may_come_again and packet_id and not (is_resent or is_retained):
            self._may_come_again.clear()  # What is resent comes first, and its packet ids will be used again.
        self.waiting.append(message)
        self._waiting_bytes += len(topic) + len(payload) + _MESSAGE_BYTES

    def _send_results(self, client: QuickClient) -> None:
        while self._is_accepted and self._results and len(self._in_flight) < self._offer.in_flight:
            # One that has gone unanswered before goes alone, so that no other is blamed with it.
            if any(each.tries > 1 for each in self._in_flight.values()):
                break
            if self._in_flight and self._results[0].tries:
                break
            result = self._results.popleft()
            result.tries += 1
            is_retained = result.kind == "state" and self._offer.retains
            sent = client.publish(result.topic, result.payload, self._offer.qos, is_retained)
            self._in_flight[sent.mid] = result

    def _on_publish(self, client: paho.Client, _: Any, packet_id: int, reason: ReasonCode, __: Any) -> None:
        self._finish(self._in_flight.pop(packet_id), str(reason) if reason.is_failure else None)

    def _finish(self, result: _Result, refusal: str | None) -> None:
        if refusal:
            metrics.REFUSED.inc()
            _log.warning("the broker refused a result on %s (%s)", result.topic, refusal)
        else:
            metrics.PUBLISHED.labels(result.kind).inc()
        self._results_done += 1
        while self._awaited and self._awaited[0][0] <= self._results_done:
            self._awaited.popleft()[1].set()

    def _on_close(self, *_: Any) -> None:
        loop = asyncio.get_running_loop()
        loop.remove_reader(self._descriptor)
        loop.remove_writer(self._descriptor)
        self._client = self.connected_since = None
        self._connections += 1
        metrics.BROKER_CONNECTED.set(0)
        while self._in_flight:
            if (result := self._in_flight.popitem()[1]).tries < _MOST_TRIES:
                self._results.appendleft(result)
            else:
                self._finish(result, f"the connection ended each of the {_MOST_TRIES} times that it was sent")
        # These are still learned, as the broker may have lost them. If it has not, it sends them again.
        for message in (*self._taken, *self.waiting):
            if message.packet_id:
                self._may_come_again.add((message.packet_id, message.topic, message.payload))
                message.packet_id = 0
        self._ended.set()
