"""Requests on their way to a daemon: pipelining, back-off and deadlines, with no socket or clock."""

import random
from collections import deque
from collections.abc import Callable, Generator, Sequence
from itertools import count
from typing import Any, TypeVar

import msgspec

from somstream.protocol.arrays import plain_scalar
from somstream.protocol.errors import BadRequest, Busy, Error, NotReady, OutcomeUnknown
from somstream.protocol.ops import OPS

Request = dict[str, Any]
Reply = dict[str, Any]
T = TypeVar("T")

IN_FLIGHT = 16
"""Requests sent ahead of their replies."""

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 1.0

_ids = count(1)
_encode = msgspec.msgpack.Encoder(enc_hook=plain_scalar).encode
_decode = msgspec.msgpack.Decoder(dict[str, Any]).decode


class Exchange:
    """Requests that are answered in order, each safe to repeat.

    After any setback, all that is unanswered goes out again under new ids, so a late reply to an
    earlier attempt is never mistaken for the current one.
    """

    # What only a setback changes stays on the class, which keeps a one-sample call cheap.
    _body: bytes | None = None
    _id = 0
    _in_doubt = 0  # how many requests, from the first, may have been applied unacknowledged
    _setbacks = 0
    _silences = 0
    _resume_at = 0.0
    _was_refused = False

    def __init__(self, requests: Sequence[Request], patience: float | None = None) -> None:
        """`patience` shortens the client's timeout, for requests that are not worth a long wait."""
        self.requests = requests
        self._patience = patience
        self._sends = 0
        self.replies: list[Reply] = []
        self.done = not requests
        self._in_flight: deque[int] = deque()
        self._early: dict[int, Reply] = {}

    def start(self, now: float, timeout: float) -> None:
        """`timeout` is the longest wait for each next reply."""
        self.progress_at = self._attempt_at = now
        self._timeout = min(timeout, self._patience) if self._patience else timeout

    def due(self, now: float) -> bytes | None:
        """The body to send next, if one may go now. Call `sent` once it has."""
        ahead = len(self._in_flight)
        index = len(self.replies) + ahead
        # After a setback one request probes the way, so that a busy daemon is not flooded.
        if index == len(self.requests) or ahead >= (1 if self._setbacks else IN_FLIGHT):
            return None
        if now < self._resume_at:
            return None
        if self._body is None:
            self._id = next(_ids)
            try:
                self._body = _encode({"id": self._id, **self.requests[index]})
            except (TypeError, ValueError, OverflowError) as error:
                raise BadRequest(f"the request cannot be sent: {error}") from None
        return self._body

    def sent(self) -> None:
        self._in_flight.append(self._id)
        self._sends += 1
        self._body = None

    def receive(self, frame: bytes, now: float) -> bool:
        """Take a frame, and say whether it was an awaited reply. Raises the error of a final refusal."""
        try:
            reply = _decode(frame)
        except (ValueError, msgspec.DecodeError, RecursionError):
            return False
        in_flight = self._in_flight
        if type(key := reply.get("id")) is not int or key not in in_flight:
            return False
        self._early[key] = reply
        while in_flight and in_flight[0] in self._early:
            reply = self._early.pop(in_flight.popleft())
            if reply.get("ok") is not True:
                self._refused(_error_of(reply), now)
                break
            self.replies.append(reply)
            self.progress_at = self._attempt_at = now
            self._setbacks = self._silences = 0
        self.done = len(self.replies) == len(self.requests)
        return True

    @property
    def awaiting(self) -> bool:
        """Whether a request is out and unanswered."""
        return bool(self._in_flight)

    @property
    def settled(self) -> bool:
        """Whether no copy of a request can still be on its way to the daemon."""
        return self._sends == len(self.replies) + self._was_refused

    def expired(self, now: float) -> bool:
        return now - self.progress_at > self._timeout

    def suspects_connection(self, now: float) -> bool:
        """Whether the silence calls for a new connection: after 1/8 of the timeout, and again after 3/8."""
        if self._silences == 2 or self._patience or OPS[self.requests[0]["op"]].slow:
            return False
        if now - self._attempt_at < self._timeout / 8 * 2**self._silences:
            return False
        self._silences += 1
        return True

    def connection_lost(self, now: float) -> None:
        self._doubt(len(self._in_flight))
        self._start_over(now)

    def daemon_changed(self, now: float) -> None:
        """The pauses that the last daemon earned are not for this one."""
        self._setbacks = 0
        self.connection_lost(now)

    def failure(self, cause: Error) -> Error:
        """The error for giving up: `cause`, unless a write may have been applied."""
        self._doubt(len(self._in_flight))
        op = self.requests[0]["op"]
        if self._in_doubt <= len(self.replies) or OPS[op].read_only or isinstance(cause, OutcomeUnknown):
            return cause
        return OutcomeUnknown(f"{cause.message}; the {op} may or may not have been applied")

    def _doubt(self, unanswered: int) -> None:
        self._in_doubt = max(self._in_doubt, len(self.replies) + unanswered)

    def _refused(self, error: Error, now: float) -> None:
        if isinstance(error, OutcomeUnknown):
            self._doubt(len(self._in_flight) + 1)
        elif not (isinstance(error, Busy) or (isinstance(error, NotReady) and error.details.get("starting"))):
            self._was_refused = True
            raise error
        else:
            # That copy is gone, and those behind it will reach the daemon before their repeats.
            self._sends -= len(self._in_flight) + 1
        self._start_over(now)
        # Giving up here, with nothing in flight, leaves the outcome known.
        if self.expired(self._resume_at + min(self._timeout / 4, _LONGEST_PAUSE)):
            raise self.failure(error)

    def _start_over(self, now: float) -> None:
        pause = min(_FIRST_PAUSE * 2 ** min(self._setbacks, 16), _LONGEST_PAUSE, self._timeout / 8)
        # The system's generator, so that a caller's seeded one is left alone.
        self._attempt_at = self._resume_at = now + pause * random.SystemRandom().uniform(0.5, 1)
        self._setbacks += 1
        self._in_flight.clear()
        self._early.clear()
        self._body = None


def _error_of(reply: Reply) -> Error:
    try:
        return Error.from_wire(reply["error"])
    except (KeyError, TypeError, ValueError):
        return Error("the peer's reply is not in somstream's protocol")


Plan = Generator[Exchange | Callable[[], object], None, T]
"""An op's logic, for both clients. It yields exchanges to complete, and blocking work such as writing a
file, and is resumed with their errors, if any."""


def call(request: Request, patience: float | None = None) -> Plan[Reply]:
    """The reply to one request."""
    exchange = Exchange((request,), patience)
    yield exchange
    return exchange.replies[0]


def call_all(requests: Sequence[Request]) -> Plan[list[Reply]]:
    """The replies to pipelined requests."""
    exchange = Exchange(requests)
    yield exchange
    return exchange.replies
