"""Where a client's daemons are, and finding which of several is the active one."""

import math
from contextlib import suppress

import msgspec
import zmq
from msgspec import Struct

from somstream.client.link import Keys, Link
from somstream.protocol.clock import uptime
from somstream.protocol.errors import BadRequest, Conflict, Forbidden

_PING = msgspec.msgpack.encode({"op": "ping"})
_PING_EVERY = 0.2  # seconds
_PING_PATIENCE = 2.0  # seconds before a daemon that has not answered is asked again
_FIRST_ROUND = 0.3  # seconds for which a first search waits for every daemon, so as to compare their states


def split_endpoints(given: str) -> list[str]:
    """Those that are joined by commas. The path of a lone ipc:// endpoint may have commas of its own."""
    parts = [given] if given.startswith("ipc://") and given.count("://") == 1 else given.split(",")
    if not all(parts := [part.strip() for part in parts]):
        raise BadRequest(f"{given!r} has an empty endpoint; join endpoints with one comma each")
    return list(dict.fromkeys(part if "://" in part else f"tcp://{part}" for part in parts))


class Route(Struct):
    """Where the daemons are, and how long to wait for them."""

    endpoints: list[str]
    keys: Keys | None
    timeout: float
    search_timeout: float
    """In place of `timeout` until a daemon is first reached, so that a wrong address fails soon."""
    reached: bool = False
    found: tuple[str, str | None] | None = None
    """Of several endpoints, the one that was last found to be active, and the id of its state."""

    @property
    def endpoint(self) -> str:
        return ",".join(self.endpoints)

    @property
    def active(self) -> str | None:
        """Where requests go. None until one of several has been found."""
        return self.endpoints[0] if len(self.endpoints) == 1 else self.found and self.found[0]

    def follows(self, state_id: str | None) -> bool:
        return self.found is not None and self.found[1] == state_id


class Heard(Struct):
    """What matters here of the reply to a `ping`."""

    state: str = "ready"
    state_id: str | None = None
    events: str | None = None


class Search:
    """Pings each of a route's daemons again and again, and notes the active one there. It never waits."""

    def __init__(self, route: Route) -> None:
        self.heard: dict[str, Heard] = {}
        self._route, self._first_round_ends = route, uptime() + min(_FIRST_ROUND, route.search_timeout / 4)
        self._links: dict[str, Link] = {}
        self._refusals: dict[str, str] = {}
        self._next_ping = dict.fromkeys(route.endpoints, -math.inf)

    def step(self) -> str | None:
        """The endpoint that has just been found active, if any. Raises `Conflict` if their states differ."""
        route, now = self._route, uptime()
        news = {endpoint: heard for endpoint in route.endpoints if (heard := self._ask(endpoint, now))}
        self.heard |= news
        route.reached |= bool(news)
        if not any(each.state == "ready" and route.follows(each.state_id) for each in self.heard.values()):
            if not self.has_gone_round():
                return None
            self._require_one_state()
            if route.found and len(self.heard) < len(route.endpoints):
                return None  # Another state than the one so far is followed only once every daemon serves it.
            news = self.heard
        else:
            news = {endpoint: heard for endpoint, heard in news.items() if route.follows(heard.state_id)}
        for endpoint, heard in news.items():
            if heard.state == "ready":
                route.found = endpoint, heard.state_id
                return endpoint
        return None

    def has_gone_round(self) -> bool:
        """Whether each daemon has answered, or has had its time to."""
        return len(self.heard) == len(self._route.endpoints) or uptime() >= self._first_round_ends

    def _require_one_state(self) -> None:
        route, states = self._route, [heard.state_id for heard in self.heard.values()]
        if len(set(states)) > 1 or states.count(None) > 1:
            raise Conflict(
                f"the daemons at {route.endpoint} serve different states; give several endpoints only for "
                "daemons whose --state is one PostgreSQL database"
            )

    def _ask(self, endpoint: str, now: float) -> Heard | None:
        if endpoint in self._refusals and now < self._next_ping[endpoint]:
            return None
        if endpoint not in self._links:
            self._links[endpoint] = Link(endpoint, self._route.keys)
        link, heard = self._links[endpoint], None
        try:
            if link.was_cut():
                self.heard.pop(endpoint, None)
                self._next_ping[endpoint] = now
        except Forbidden as refusal:  # A new key reaches one daemon before the other.
            self._links.pop(endpoint).close()
            self.heard.pop(endpoint, None)
            self._refusals[endpoint], self._next_ping[endpoint] = refusal.message, now + _PING_PATIENCE
            if len(self._refusals) == len(self._route.endpoints):
                raise
            return None
        with suppress(zmq.Again, msgspec.DecodeError):
            if now >= self._next_ping[endpoint]:
                link.socket.send(_PING, zmq.DONTWAIT)
                self._next_ping[endpoint] = now + _PING_PATIENCE
            while True:
                heard = msgspec.msgpack.decode(link.socket.recv(zmq.DONTWAIT), type=Heard)
                self._next_ping[endpoint] = now + _PING_EVERY
                self._refusals.pop(endpoint, None)
        return heard

    def hand_over(self, endpoint: str) -> Link:
        """The very connection on which a daemon has said that it is active. Close the search after it."""
        return self._links.pop(endpoint)

    def silence(self, seconds: float) -> str:
        """Why no daemon serves."""
        reasons = (
            self._how_is(endpoint) or link.silence(seconds)
            for endpoint, link in self._links.items()
            if endpoint not in self._refusals
        )
        return f"no daemon is active: {', and '.join([*reasons, *self._refusals.values()])}"

    def _how_is(self, endpoint: str) -> str | None:
        if (heard := self.heard.get(endpoint)) is None:
            return None
        if self._route.found and not self._route.follows(heard.state_id):
            return f"the daemon at {endpoint} serves another state than before"
        return None if heard.state == "ready" else f"the daemon at {endpoint} is {heard.state}"

    def close(self) -> None:
        for link in self._links.values():
            link.close()
