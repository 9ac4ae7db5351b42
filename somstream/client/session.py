"""What one client knows of its daemon: its limits, and where each of this client's producers stands."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Protocol
from uuid import uuid4
from weakref import WeakSet

from somstream.client.exchange import Exchange, Plan, Reply, Request, T, call
from somstream.protocol.clock import uptime
from somstream.protocol.errors import Busy, Conflict, Error, NotReady, OutcomeUnknown, OutOfOrder, Unavailable
from somstream.protocol.limits import PRODUCER_LIFETIME, Limits
from somstream.protocol.release import PROTOCOL
from somstream.protocol.results import Pong

PathLike = str | os.PathLike[str]

LONGEST_PAUSE = PRODUCER_LIFETIME / 4
"""Seconds for which the daemon is trusted to remember a producer."""

_RELEASE_PATIENCE = 1.0  # seconds
_RELEASE_PAUSE = 10.0  # after a failure, so that a thousand streams that close do not each wait
_SMALL_BYTES = 512  # sent without asking for the daemon's limits
_RELEASE_FIELD_BYTES = 64


class Producer:
    """A fresh id, and the number of its next batch."""

    def __init__(self) -> None:
        self.id = uuid4().hex
        self._seq = 1
        self._heard_at = uptime()
        self.settled = True
        """Whether no copy of any of its requests can still reach the daemon."""

    @property
    def is_new(self) -> bool:
        return self._seq == 1

    @property
    def stale(self) -> bool:
        return uptime() - self._heard_at > LONGEST_PAUSE

    def deliver(self, model: str, batches: Sequence[Request], replies: list[Reply]) -> Plan[None]:
        """Have `batches` learned in order. The acknowledgements are added to `replies`, even on a failure."""
        exchange = Exchange(
            [
                {"op": "learn", "model": model, "producer": self.id, "seq": seq, **batch}
                for seq, batch in enumerate(batches, self._seq)
            ]
        )
        was_settled, self.settled = self.settled, False  # which is how an interruption leaves it
        try:
            yield exchange
            self.settled = was_settled and exchange.settled
        except Error as error:
            self.settled = was_settled and exchange.settled
            if not isinstance(error, OutOfOrder):
                raise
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
                self._heard_at = uptime()


class Session:
    """Safe to share between threads, as each change is one operation on a built-in."""

    def __init__(self) -> None:
        self._limits: Limits | None = None
        self._idle_producers: dict[str, list[Producer]] = {}
        self._retired: list[tuple[str, str]] = []  # each a model, and a producer's id
        self._release_failed_at = -math.inf

    def ping(self, patience: float | None = None) -> Plan[Pong]:
        reply = yield from call({"op": "ping"}, patience)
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
            return self._idle_producers[model].pop()
        except (KeyError, IndexError):
            return Producer()

    def give_back(self, model: str, producer: Producer) -> None:
        self._idle_producers.setdefault(model, []).append(producer)

    def retire(self, model: str, producer: Producer) -> None:
        """Note, for `release`, a producer that will never be used again."""
        # A daemon that forgot an unsettled producer could learn a late copy of its request a second time.
        if producer.settled and not producer.is_new:
            self._retired.append((model, producer.id))

    def retire_idle(self, model: str | None = None) -> None:
        """Of one model, or of all."""
        for name in list(self._idle_producers) if model is None else [model]:
            for producer in taken_from(self._idle_producers.pop(name, [])):
                self.retire(name, producer)

    def forget_producers(self, model: str) -> None:
        """A new model under an old name knows none of them."""
        self._idle_producers.pop(model, None)

    def discard(self, model: str, producer: Producer) -> Plan[None]:
        self.retire(model, producer)
        yield from self.release()

    def release(self, last_chance: bool = False) -> Plan[None]:
        """Let the daemon forget the retired producers now, not in a day. It is brief, and never fails."""
        if not last_chance and uptime() - self._release_failed_at < _RELEASE_PAUSE:
            return
        retired = list(taken_from(self._retired))
        try:
            room = _SMALL_BYTES
            if sum(map(_bytes_of, retired)) > room:
                limits = self._limits or (yield from self.ping(_RELEASE_PATIENCE)).limits
                room = min(limits.message_bytes, limits.list_bytes) - _RELEASE_FIELD_BYTES
            yield Exchange(_release_requests(retired, room), _RELEASE_PATIENCE)
        except (Busy, NotReady, OutcomeUnknown, Unavailable):
            self._release_failed_at = uptime()
            self._retired += [] if last_chance else retired
        except Error:
            pass  # The daemon is older than this op, or the key may no longer write.

    def forked(self) -> None:
        """The producers are the parent's, to use and to release."""
        self._idle_producers, self._retired = {}, []


def taken_from(items: list[T]) -> Iterator[T]:
    """Each item goes to only one of the threads that share the list."""
    with suppress(IndexError):
        while True:
            yield items.pop()


def _bytes_of(entry: tuple[str, str]) -> int:
    return len(entry[0]) + len(entry[1]) + 8


def _release_requests(retired: list[tuple[str, str]], room: int) -> list[Request]:
    requests: list[Request] = []
    left = 0
    for model, producer in retired:
        if (size := _bytes_of((model, producer))) > left:
            requests.append({"op": "release", "producers": {}})
            left = room
        requests[-1]["producers"].setdefault(model, []).append(producer)
        left -= size
    return requests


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
