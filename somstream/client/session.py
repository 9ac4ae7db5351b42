"""What one client knows of its daemon: its limits, and where each of this client's producers stands."""

import os
import time
from collections.abc import Sequence
from typing import Protocol
from uuid import uuid4
from weakref import WeakSet

from somstream.client.exchange import Exchange, Plan, Reply, Request, call
from somstream.protocol.errors import Conflict, OutOfOrder
from somstream.protocol.limits import PRODUCER_LIFETIME, Limits
from somstream.protocol.release import PROTOCOL
from somstream.protocol.results import Pong

PathLike = str | os.PathLike[str]

LONGEST_PAUSE = PRODUCER_LIFETIME / 4
"""Seconds for which the daemon is trusted to remember a producer."""


class Producer:
    """A fresh id, and the number of its next batch."""

    def __init__(self) -> None:
        self._id = uuid4().hex
        self._seq = 1
        self._heard_at = time.time()  # The wall clock, which also runs while a laptop sleeps.

    @property
    def is_new(self) -> bool:
        return self._seq == 1

    @property
    def stale(self) -> bool:
        return time.time() - self._heard_at > LONGEST_PAUSE

    def deliver(self, model: str, batches: Sequence[Request], replies: list[Reply]) -> Plan[None]:
        """Have `batches` learned in order. The acknowledgements are added to `replies`, even on a failure."""
        exchange = Exchange(
            [
                {"op": "learn", "model": model, "producer": self._id, "seq": seq, **batch}
                for seq, batch in enumerate(batches, self._seq)
            ]
        )
        try:
            yield exchange
        except OutOfOrder as error:
            lost = self._seq + len(exchange.replies) - error.details["expected"]
            raise OutOfOrder(
                f"samples were lost: {model} lacks the last {lost} of the batches that it acknowledged to "
                "this client, so it was restored from an older copy, or replaced",
                **error.details,
                lost_batches=lost,
            ) from None
        finally:
            if exchange.replies:
                replies += exchange.replies
                self._seq += len(exchange.replies)
                self._heard_at = time.time()


class Session:
    """Safe to share between threads, as each change is one operation on a built-in."""

    def __init__(self) -> None:
        self._limits: Limits | None = None
        self._idle_producers: dict[str, list[Producer]] = {}

    def ping(self) -> Plan[Pong]:
        reply = yield from call({"op": "ping"})
        if reply.get("protocol") != PROTOCOL:
            raise Conflict(f"the daemon speaks protocol {reply.get('protocol')}, and this client {PROTOCOL}")
        pong = Pong.from_wire(reply)
        self._limits = pong.limits
        return pong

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


class _ForkAware(Protocol):
    def forked(self) -> None:
        """Let go of the sockets, threads and producer ids that the parent process owns."""


_fork_aware: WeakSet[_ForkAware] = WeakSet()
tell_after_fork = _fork_aware.add


def _tell_of_fork() -> None:
    for each in list(_fork_aware):
        each.forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tell_of_fork)
