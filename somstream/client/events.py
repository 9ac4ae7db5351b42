"""A daemon's events: new versions, incidents, states, drift, and the replies to ingested requests."""

import math
from typing import Any, Self

import msgpack
import zmq
from msgspec import Struct

from somstream.client.clock import uptime
from somstream.client.connection import Route
from somstream.client.exchange import Plan
from somstream.client.link import TICK, Link
from somstream.client.session import Session
from somstream.protocol.arrays import is_packed, unpack
from somstream.protocol.errors import NotReady, Unavailable

_ANY_HOST = ("tcp://0.0.0.0", "tcp://*", "tcp://[::]")


class Event(Struct, frozen=True):
    """What was published under the topic `model/name`. `name` is version, incident, state, drift or an op."""

    model: str
    name: str
    body: dict[str, Any]


def events_endpoint(session: Session, route: Route) -> Plan[str]:
    """Where this client reaches the daemon's event socket."""
    bound = (yield from session.ping()).events
    if bound is None:
        raise NotReady(f"the daemon at {route.endpoint} publishes no events; start it with --events ENDPOINT")
    host, _, port = bound.rpartition(":")
    if host not in _ANY_HOST:
        return bound
    own_host = route.endpoint.rpartition(":")[0] if route.endpoint.startswith("tcp:") else "tcp://127.0.0.1"
    return f"{own_host}:{port}"


class _BaseEvents:
    def __init__(self, route: Route, endpoint: str, model: str | None) -> None:
        self._link = Link(endpoint, route.keys, topic=f"{model}/" if model else "")
        self._patience = route.search_timeout
        self._opened_at = uptime()

    def close(self) -> None:
        self._link.close()

    def _connected(self) -> bool:
        try:
            self._link.was_cut()
            if not self._link.reached and uptime() - self._opened_at > self._patience:
                raise Unavailable(self._link.silence(self._patience))
        except BaseException:
            self.close()
            raise
        # Polling also makes the socket pass its subscription on.
        self._link.socket.poll(0)
        return self._link.reached

    def _take(self) -> Event | None:
        try:
            topic, body = self._link.socket.recv_multipart(zmq.DONTWAIT)
        except zmq.Again:
            self._link.was_cut()
            return None
        model, _, name = topic.decode().rpartition("/")
        fields = msgpack.unpackb(body, object_hook=lambda item: unpack(item) if is_packed(item) else item)
        return Event(model, name, fields)


def _deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else uptime() + timeout


class Events(_BaseEvents):
    """From `Client.events`: an endless iterator, for one thread. It outlasts restarts of the daemon."""

    def connect(self) -> Self:
        while not self._connected():
            self._link.socket.poll(round(TICK * 1000))
        return self

    def receive(self, timeout: float | None = None) -> Event | None:
        """The next event, or None after `timeout` seconds without one."""
        deadline = _deadline(timeout)
        while (event := self._take()) is None and (left := deadline - uptime()) > 0:
            self._link.socket.poll(math.ceil(min(left, 1) * 1000))
        return event

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while (event := self.receive()) is None:
            pass
        return event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class AsyncEvents(_BaseEvents):
    """From `AsyncClient.events`. It has the methods of `Events`."""

    async def connect(self) -> Self:
        while not self._connected():
            await self._link.ready(zmq.POLLIN)
        return self

    async def receive(self, timeout: float | None = None) -> Event | None:
        deadline = _deadline(timeout)
        while (event := self._take()) is None and (left := deadline - uptime()) > 0:
            await self._link.ready(zmq.POLLIN, min(left, 1))
        return event

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while (event := await self.receive()) is None:
            pass
        return event

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self.close()
