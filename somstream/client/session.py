"""What one client knows about its daemon, shared by all its calls."""

import os
from uuid import uuid4

from msgspec import Struct

from somstream.client.exchange import Plan, call
from somstream.client.producer import Producer
from somstream.protocol.errors import Conflict
from somstream.protocol.limits import Limits
from somstream.protocol.release import PROTOCOL

PathLike = str | os.PathLike[str]


class Pong(Struct, frozen=True):
    """The answer of `ping`. `events` is where the daemon's event socket is bound, if it has one."""

    protocol: int
    release: str
    limits: Limits
    events: str | None


class Session:
    """Safe to share between threads, as each change is one operation on a built-in."""

    def __init__(self) -> None:
        self._limits: Limits | None = None
        self._idle_producers: dict[str, list[Producer]] = {}

    def ping(self) -> Plan[Pong]:
        reply = yield from call({"op": "ping"})
        if reply.get("protocol") != PROTOCOL:
            raise Conflict(f"the daemon speaks protocol {reply.get('protocol')}, and this client {PROTOCOL}")
        known = {name: value for name, value in reply["limits"].items() if name in Limits.__struct_fields__}
        self._limits = limits = Limits(**known)
        return Pong(PROTOCOL, reply["release"], limits, reply.get("events"))

    def limits(self) -> Plan[Limits]:
        return self._limits or (yield from self.ping()).limits

    def forget_limits(self) -> None:
        """A daemon that restarted may have other limits."""
        self._limits = None

    def borrow_producer(self, model: str) -> Producer:
        """A producer for one call alone. One that is not given back is never used again."""
        try:
            producer = self._idle_producers[model].pop()
        except (KeyError, IndexError):
            return Producer()
        return Producer() if producer.stale else producer

    def give_back(self, model: str, producer: Producer) -> None:
        self._idle_producers.setdefault(model, []).append(producer)

    def forget_producers(self, model: str) -> None:
        """A new model under an old name knows none of them."""
        self._idle_producers.pop(model, None)


def new_token() -> str:
    """A name that no other request or transfer has."""
    return uuid4().hex
