"""A stream's unacknowledged batches, and what becomes of them when the daemon says no."""

from collections import deque
from collections.abc import Callable

from somstream.client.exchange import Plan, Reply
from somstream.client.parts import require_fit, split, to_wire
from somstream.client.session import Producer, Session
from somstream.protocol.batch import Batch
from somstream.protocol.errors import BadRequest, Error, OutcomeUnknown, OutOfOrder, TooLarge

_NOTHING = Batch.read([])


class Backlog:
    """Batches keep their numbers until acknowledged, so `deliver` may be run again after a failure."""

    def __init__(self, report: Callable[[Error], None]) -> None:
        """`report` hears of the failures that delivery goes on after."""
        self.acknowledged = 0
        self._report = report
        self._producer = Producer()
        self._in_doubt = False
        self._waiting: list[Batch] = []
        self._numbered: deque[Batch] = deque()

    @property
    def count(self) -> int:
        return sum(batch.count for batch in (*self._waiting, *self._numbered))

    def add(self, batches: list[Batch]) -> None:
        self._waiting += batches

    def deliver(self, session: Session, model: str) -> Plan[None]:
        if self._producer.stale:
            if self._in_doubt:
                raise OutcomeUnknown("the stream was cut off for so long that a retry might repeat samples")
            yield from self.discard_producer(session, model)
        limits = yield from session.limits()
        for part in (part for batch in self._waiting for part in split(batch, limits)):
            try:
                self._numbered.append(require_fit(part, limits))
            except TooLarge as error:
                self._refuse(part, error)
        self._waiting = []
        while self._numbered:
            try:
                yield from self._send(model)
            except (BadRequest, TooLarge) as error:
                if self._numbered[0] is _NOTHING:
                    raise
                # Later batches have their numbers already, so an empty one takes this one's.
                self._refuse(self._numbered[0], error)
                self._numbered[0] = _NOTHING
            except OutOfOrder as gap:
                if self._producer.is_new:
                    raise
                self._report(gap)
                yield from self.discard_producer(session, model)
            except OutcomeUnknown:
                self._in_doubt = True
                raise
        self._in_doubt = False

    def discard_producer(self, session: Session, model: str) -> Plan[None]:
        producer, self._producer = self._producer, Producer()
        return session.discard(model, producer)

    def _send(self, model: str) -> Plan[None]:
        replies: list[Reply] = []
        try:
            yield from self._producer.deliver(model, list(map(to_wire, self._numbered)), replies)
        finally:
            for _ in replies:
                self.acknowledged += self._numbered.popleft().count

    def _refuse(self, batch: Batch, error: Error) -> None:
        error.details["refused"] = [batch]
        self._report(error)
