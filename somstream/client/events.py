"""A daemon's events: new versions, incidents, states, drift, and the replies to ingested requests."""

import math
from contextlib import suppress
from typing import Any, Self

import msgpack
import zmq
from msgspec import Struct

from somstream.client.exchange import Plan
from somstream.client.link import TICK, Link
from somstream.client.route import Route, Search, split_endpoints
from somstream.client.session import Session
from somstream.protocol.arrays import is_packed, unpack
from somstream.protocol.clock import uptime
from somstream.protocol.errors import Conflict, Forbidden, NotReady, Unavailable

_ANY_HOST = ("tcp://0.0.0.0", "tcp://*", "tcp://[::]")
_WAIT_FOR_ALL = 1.0  # seconds, after which a subscription begins with the daemons that it has reached
_WAIT_AMONG_SEVERAL = 0.25  # seconds on one daemon's socket, before a look at the others'


class Event(Struct, frozen=True):
    """What was published under the topic `model/name`. `name` is version, incident, state, drift or an op."""

    model: str
    name: str
    body: dict[str, Any]


def events_endpoint(session: Session, route: Route) -> Plan[str]:
    """Where this client reaches the active daemon's event socket."""
    bound = (yield from session.ping()).events
    assert route.active is not None
    if bound is None:
        raise NotReady(f"the daemon at {route.active} publishes no events; start it with --events ENDPOINT")
    return _reachable(bound, route.active)


def _reachable(bound: str, requests: str) -> str:
    host, _, port = bound.rpartition(":")
    if host not in _ANY_HOST:
        return bound
    own_host = requests.rpartition(":")[0] if requests.startswith("tcp:") else "tcp://127.0.0.1"
    return f"{own_host}:{port}"


class _BaseEvents:
    """Of several daemons it subscribes to all, since only the active one publishes."""

    def __init__(self, route: Route, source: str, model: str | None, follows: bool) -> None:
        """If it `follows`, it asks the route's other daemons for their sockets."""
        endpoints = split_endpoints(source)
        self._route, self._topic = route, f"{model}/" if model else ""
        self._links = {endpoint: self._subscribe(endpoint) for endpoint in endpoints}
        self._link = self._links[endpoints[0]]
        """The one that last brought an event, which is the one to wait on."""
        self._search = Search(route) if follows and len(route.endpoints) > 1 else None
        self._longest_wait = _WAIT_AMONG_SEVERAL if self._search or len(endpoints) > 1 else 1
        self._patience = route.search_timeout
        self._opened_at = uptime()

    def close(self) -> None:
        for link in self._links.values():
            link.close()
        if self._search:
            self._search.close()

    def _subscribe(self, endpoint: str) -> Link:
        return Link(endpoint, self._route.keys, self._topic)

    def _connected(self) -> bool:
        try:
            self._look_around()
            waited, links = uptime() - self._opened_at, self._links.values()
            has_all = all(link.reached for link in links) and (
                not self._search or self._search.has_gone_round()
            )
            reached = has_all or (
                waited > min(_WAIT_FOR_ALL, self._patience) and any(link.reached for link in links)
            )
            if not reached and waited > self._patience:
                raise Unavailable(self._link.silence(self._patience))
        except BaseException:
            self.close()
            raise
        return reached

    def _look_around(self) -> None:
        if self._search:
            with suppress(Conflict):  # A subscriber outlasts that, as it does any outage.
                self._search.step()
            for requests, heard in self._search.heard.items():
                endpoint = heard.events and _reachable(heard.events, requests)
                if endpoint and endpoint not in self._links and self._route.follows(heard.state_id):
                    self._links[endpoint] = self._subscribe(endpoint)
        for endpoint, link in list(self._links.items()):
            try:
                link.was_cut()
            except Forbidden:
                if not self._search:  # Otherwise the search tells whether all refuse.
                    raise
                self._links[endpoint] = self._link = self._subscribe(endpoint)
                link.close()
                continue
            if link.socket.poll(0):  # Polling also makes the socket pass its subscription on.
                self._link = link

    def _take(self) -> Event | None:
        try:
            topic, body = self._link.socket.recv_multipart(zmq.DONTWAIT)
        except zmq.Again:
            self._look_around()
            return self._take() if self._link.socket.poll(0) else None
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
            self._link.socket.poll(math.ceil(min(left, self._longest_wait) * 1000))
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
            await self._link.ready(zmq.POLLIN, min(left, self._longest_wait))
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
