"""Exactly once: where each of a model's producers stands."""

import time
from collections.abc import Iterable, Sequence

from somstream.daemon.budget import Quota
from somstream.formats.log import ProducerMark
from somstream.protocol.batch import DIGEST_BYTES
from somstream.protocol.errors import Conflict, OutOfOrder
from somstream.protocol.limits import PRODUCER_LIFETIME, WINDOW
from somstream.protocol.ops import Learn


class Producers:
    """Snapshots hold all the marks, and each log record holds how they advanced."""

    def __init__(self, model: str, quota: Quota) -> None:
        self._model, self._quota = model, quota
        self._marks: dict[str, ProducerMark] = {}
        self._advanced: dict[str, int] = {}
        self._ended: set[str] = set()
        self._released: list[str] = []
        self._clock_start = time.monotonic()

    def now(self) -> float:
        """Seconds on the model's own clock, which runs while the daemon does, and goes on after a restart.

        The system's clock may jump by days. That must not make a producer seem idle.
        """
        return max(time.monotonic() - self._clock_start, 0)

    def is_repeat(self, request: Learn) -> bool:
        return bool(request.producer and request.seq and request.seq < self._expected(request.producer))

    def require_next(self, producer: str, seq: int) -> None:
        if seq != (expected := self._expected(producer)):
            raise OutOfOrder(f"seq is {seq}, but {producer}'s next number is {expected}", expected=expected)

    def require_same(self, producer: str, seq: int, digests: Iterable[bytes]) -> None:
        mark = self._marks[producer]
        start = len(mark.digests) - (mark.seq - seq + 1) * DIGEST_BYTES
        if start < 0 or not any(mark.digests.startswith(digest, start) for digest in digests):
            fault = "is too old to be a retry" if start < 0 else "was used for other samples"
            raise Conflict(
                f"seq {seq} of {producer} {fault}; its next number is {mark.seq + 1}", expected=mark.seq + 1
            )

    def all_follow(self, requests: Sequence[Learn]) -> bool:
        """Whether each request that is numbered has the next number of a known producer."""
        last: dict[str, int] = {}
        for request in requests:
            if (producer := request.producer) is None:
                if request.seq is not None:
                    return False
            elif (
                producer in self._marks
                and request.seq == (last.get(producer) or self._marks[producer].seq) + 1
            ):
                last[producer] = request.seq
            else:
                return False
        return True

    def make_room(self, producer: str) -> None:
        if producer not in self._marks:
            self._quota.claim(self._model, len(self._marks) + 1)

    def advance(self, producer: str, digests: bytes | bytearray) -> None:
        now = self.now()
        if (mark := self._marks.get(producer)) is None:
            mark = self._marks[producer] = ProducerMark(producer, 0, now, bytearray())
        count = len(digests) // DIGEST_BYTES
        mark.seq, mark.time = mark.seq + count, now
        mark.digests += digests
        del mark.digests[: -WINDOW * DIGEST_BYTES]
        self._advanced[producer] = self._advanced.get(producer, 0) + count

    def take_advances(self) -> list[ProducerMark]:
        """The marks that moved since the last call, each with only its new digests."""
        advanced, self._advanced = self._advanced, {}
        self.recount()
        return [
            ProducerMark(producer, mark.seq, mark.time, mark.digests[-count * DIGEST_BYTES :])
            for producer, count in advanced.items()
            if (mark := self._marks.get(producer))
        ]

    def restore(self, marks: Sequence[ProducerMark]) -> None:
        """Take up marks from `marks` or `take_advances`."""
        for mark in marks:
            earlier = self._marks.get(mark.producer)
            if earlier and earlier.seq + len(mark.digests) // DIGEST_BYTES == mark.seq:
                mark.digests = (earlier.digests + mark.digests)[-WINDOW * DIGEST_BYTES :]
            self._marks[mark.producer] = mark
            self._clock_start = min(self._clock_start, time.monotonic() - mark.time)

    def note_ended(self, producers: Iterable[str]) -> bool:
        """For any thread. True if there is news for `release_ended`."""
        news = {producer for producer in producers if producer in self._marks and producer not in self._ended}
        self._ended.update(news)
        return bool(news)

    def release_ended(self) -> None:
        while self._ended:
            self.release([self._ended.pop()])

    def release(self, producers: Iterable[str]) -> None:
        self._released += [producer for producer in producers if self._marks.pop(producer, None)]

    def take_released(self) -> list[str]:
        released, self._released = self._released, []
        return released

    def adopt(self, exported: Sequence[ProducerMark]) -> None:
        self.restore(exported)
        self._quota.claim(self._model, len(self._marks))

    def marks(self) -> list[ProducerMark]:
        return list(self._marks.values())

    def forget_idle(self) -> None:
        now = self.now()
        self._marks = {mark.producer: mark for mark in self.marks() if now - mark.time < PRODUCER_LIFETIME}
        self.recount()

    def recount(self) -> None:
        self._quota.claim(self._model, len(self._marks), force=True)

    def _expected(self, producer: str) -> int:
        return self._marks[producer].seq + 1 if producer in self._marks else 1
