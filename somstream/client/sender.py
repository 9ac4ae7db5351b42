"""The thread behind a stream, and the bounded queue that feeds it."""

import threading

from somstream.client.backlog import Backlog
from somstream.client.parts import PART_BYTES
from somstream.client.pool import ConnectionPool
from somstream.client.rows import Entry, batches_of
from somstream.client.session import tell_after_fork
from somstream.protocol.batch import Batch
from somstream.protocol.errors import BadRequest, Error, Unavailable

_ENTRY_BYTES = 120  # what Python takes to hold an entry, beside its contents


class Sender:
    """Callers fill one list while the thread delivers the last, so each gets half of the buffer.

    The thread ends at a failure that it cannot get past. Nothing is dropped then: once the failure has
    been raised, the next call starts another thread, which carries on with the same numbers.
    """

    def __init__(self, pool: ConnectionPool, model: str, delay: float, buffer_bytes: int) -> None:
        self.destination = (pool, model)
        self.needs_attention = False
        """Whether to call `make_room` before `put`."""
        self.stalled_by: Error | None = None
        """The error last raised, if it had stopped the thread."""
        self._delay = delay
        self._capacity = buffer_bytes // 2
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._entries: list[Entry] = []
        self._size = 0
        self._wake_at = 0  # the size at which a caller must take a closer look
        self._backlog = Backlog(self._report)
        self._failures: list[Error] = []
        self._stall: Error | None = None
        self._rounds_taken = self._rounds_done = self._rounds_awaited = 0
        self._running = self._closed = self._inherited = False
        with self._lock:
            self._start()
        tell_after_fork(self)

    @property
    def acknowledged(self) -> int:
        return self._backlog.acknowledged

    def put(self, entry: Entry, size: int) -> None:
        """`size` is the bytes of its contents."""
        with self._lock:
            if self._closed:
                raise BadRequest("the stream is closed")
            self._size += size + _ENTRY_BYTES
            self._entries.append(entry)
            if self._size >= self._wake_at:
                self.needs_attention |= self._size >= self._capacity
                self._changed.notify_all()
                self._wake_at = self._capacity

    def make_room(self) -> None:
        """Wait until there is room, or something to raise."""
        with self._lock:
            self._require_owner()
            if not (self._running or self._stall or self._closed):
                self._start()
            self._changed.wait_for(lambda: self._size < self._capacity or self._failures or not self._running)

    def drain(self, close: bool = False) -> None:
        """Wait until all that was put has been answered, or the thread has given up."""
        with self._lock:
            self._require_owner()
            self._closed |= close
            awaited = self._rounds_awaited = self._rounds_taken + bool(self._entries)
            if not self._running and self._rounds_done < awaited:
                self._start()
            self._changed.notify_all()
            self._changed.wait_for(lambda: (self._rounds_done >= awaited and not close) or not self._running)

    def raise_failures(self) -> None:
        """Raise all that went wrong since the last call, as one error of the last one's kind."""
        with self._lock:
            failures, stall = self._failures, self._stall
            self._failures, self._stall = [], None
            self.needs_attention = self._size >= self._capacity or not (self._running or self._closed)
            if not (failures or stall):
                return
            error = _summary(
                [*failures, stall] if stall else failures, self._unacknowledged() if stall else 0
            )
            self.stalled_by = error if stall else None
        raise error

    def forked(self) -> None:
        self._lock = threading.Lock()
        self._inherited = self.needs_attention = True

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy, whose samples the parent delivers."""
        return self._inherited

    def _require_owner(self) -> None:
        if self._inherited:
            raise BadRequest("a stream belongs to the process that opened it; open another after a fork")

    def _unacknowledged(self) -> int:
        return self._backlog.count + sum(
            item.count if isinstance(item, Batch) else 1 for _, item, *_ in self._entries
        )

    def _start(self) -> None:
        try:
            threading.Thread(target=self._run, name="somstream-stream", daemon=True).start()
        except RuntimeError as error:
            raise Unavailable(
                f"each stream needs a thread, and this process cannot start one more: {error}"
            ) from None
        self._running, self._stall = True, None

    def _run(self) -> None:
        (pool, model), stall = self.destination, None
        try:
            with pool.kept_open():
                while self._rounds_done < self._rounds_taken or self._take_round():
                    pool.run_in_turn(self._backlog.deliver(pool.session, model))
                    with self._lock:
                        self._rounds_done = self._rounds_taken
                        self._changed.notify_all()
                # It is closed, and nothing is left to retry. The model may have moved since the last batch.
                pool, model = self.destination
                with pool.kept_open():
                    pool.run_at_once(self._backlog.discard_producer(pool.session, model))
        except Exception as error:
            stall = error if isinstance(error, Error) else Error(f"the stream failed: {error!r}")
        with self._lock:
            self._running, self._stall = False, stall
            self.needs_attention = True
            self._changed.notify_all()

    def _take_round(self) -> bool:
        """Wait for entries, and a little for more. False once the stream is closed and empty."""
        enough = min(PART_BYTES, self._capacity)
        with self._lock:
            self._wake_at = 0
            self._changed.wait_for(lambda: self._entries or self._closed)
            if not self._entries:
                return False
            self._wake_at = enough
            self._changed.wait_for(
                lambda: self._size >= enough or self._rounds_awaited > self._rounds_taken, self._delay
            )
            entries, self._entries, self._size = self._entries, [], 0
            self._wake_at = self._capacity
            self._rounds_taken += 1
            self._changed.notify_all()
        self._backlog.add(batches_of(entries))
        return True

    def _report(self, error: Error) -> None:
        with self._lock:
            self._failures.append(error)
            self.needs_attention = True
            self._changed.notify_all()


def _summary(failures: list[Error], unacknowledged: int) -> Error:
    refused = [batch for failure in failures for batch in failure.details.get("refused", ())]
    causes = list({failure.code: failure.message for failure in failures}.values())
    if refused:
        causes.append(f"{sum(batch.count for batch in refused)} of the stream's samples were refused")
    if unacknowledged:
        causes.append(f"{unacknowledged} of the stream's samples are still unacknowledged")
    details = {**failures[-1].to_wire(), "refused": refused, "unacknowledged": unacknowledged}
    return Error.from_wire({**details, "message": "; ".join(causes)})
