"""The queue of one model, which one thread at a time works through, a short turn at a time.

A turn changes the model first and is committed afterwards, while the next one runs. Its replies, events and
view are held back until then. If the commit fails, the model is rebuilt from the store. So the log only ever
holds batches that were learned without a fault.
"""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import Struct

from somstream.daemon.calls import Call, Notice, log
from somstream.daemon.committer import Chain, Change
from somstream.daemon.learning import Lesson
from somstream.daemon.monitoring import AnsweredSamples
from somstream.daemon.pool import FairQueue
from somstream.daemon.resident import SLICE
from somstream.daemon.services import Services
from somstream.daemon.slot import Slot
from somstream.daemon.view import Read, View, wants_novelty
from somstream.models import Encoder, Event
from somstream.protocol.errors import Busy, Damaged, Error, OutcomeUnknown
from somstream.protocol.requests import Control, Describe, Learn, Versions

T = TypeVar("T")

_MOST_CALLS = 512  # in one turn
_revisions = itertools.count(1)


class _Task(Struct):
    """Work that the daemon itself asks for. It takes its turn like a request of `peer`."""

    peer: bytes | None
    run: Callable[[Slot], Any]
    future: Future[Any]


class Lane:
    def __init__(self, name: str, services: Services, stored: bool = False) -> None:
        self.name, self._services = name, services
        self.view: View | None = None
        """None while there is no such model."""
        self.slot = Slot(name, services)
        self.inbox: deque[Call | _Task] = deque()
        """Any thread may add to it, and then calls `wake`."""
        self._reads: list[Call] = []
        self._queue: FairQueue[Call | _Task] = FairQueue()
        self._turn: Iterator[None] | None = None
        self._chain, self._expected, self._stale = Chain(), stored, stored
        self._last = Change(self._chain, self._settle, settled=True)
        self._paused = False
        """Until the last change is settled."""
        self._running, self._lock = False, threading.Lock()

    def ask(self, run: Callable[[Slot], T], peer: bytes | None = None) -> Future[T]:
        """Have `run` called in a turn. Its result comes once all that it saw is committed."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # So that it can no longer be cancelled.
        self.inbox.append(_Task(peer, run, future))
        self.wake()
        return future

    def wake(self) -> None:
        with self._lock:
            if not self._running and self._has_work():
                self._running = True
                self._services.learners.submit(self, self._step)

    def is_vacant(self) -> bool:
        """Whether it has no model and nothing to do."""
        with self._lock:
            return self.view is None and self._last.settled and not (self._running or self._has_work())

    def _has_work(self) -> bool:
        if self._turn is not None:
            return True
        if self._stale or self._chain.failure:
            return self._last.settled
        return bool(self.inbox or self._queue) and (self._last.settled or not self._paused)

    def _step(self) -> None:
        self._turn = self._turn or self._take_turn()
        if next(self._turn, "done") is not None:
            self._turn = None
        with self._lock:
            self._running = False
        self.wake()

    def _take_turn(self) -> Iterator[None]:
        if self._stale or self._chain.failure:
            if self._last.settled:
                self._rebuild()
            return
        self._sort_inbox()
        if self._reads:
            reads, self._reads = self._reads, []
            self._release(Change(self._chain, self._settle, self._answer(reads), view=self._last.view))
        if self._queue:
            change = Change(self._chain, self._settle)
            try:
                yield from self._work(change)
                self._seal(change)
            except Exception as error:
                log.exception("model %s failed, and goes back to its last commit", self.name)
                self._abandon(change, error)
            self._release(change)

    def _rebuild(self) -> None:
        has_failed = self._chain.failure is not None
        self.slot, self._chain = Slot(self.name, self._services), Chain()
        self.slot.load(self._expected)
        self._expected = self._stale = False
        self._last = Change(self._chain, self._settle, settled=True)
        change = Change(self._chain, self._settle)
        if has_failed and (resident := self.slot.resident) and resident.needs_snapshot:
            # What failed once may fail again, so that snapshot waits for the next request.
            self._last.view = self.view = View(next(_revisions), resident.answered, resident.model.seen)
            return
        self._seal(change, renew=True)
        self._release(change)

    def _sort_inbox(self) -> None:
        """Reads go ahead of the writes that wait, as they need reflect only those that are acknowledged."""
        view = self._last.view
        may_jump = view is not None and view.served is not None
        for _ in range(len(self.inbox)):
            item = self.inbox.popleft()
            if may_jump and type(item) is Call and isinstance(item.request, Read):
                self._reads.append(item)
            else:
                self._queue.put(item.peer, item)

    def _work(self, change: Change) -> Iterator[None]:
        item = self._queue.take()
        events: list[Event] = []
        if isinstance(item, _Task):
            change.results.append((item.future, None))  # First, so that a failure finds it.
            change.results[0] = item.future, _outcome(item.run, self.slot)
            return
        change.calls.append(item)
        latest = self._latest()
        if type(item.request) is Learn:
            yield from self._learn(change.calls, events)
        elif isinstance(item.request, Read):
            self._answer(change.calls)
        else:
            if isinstance(fields := _outcome(self.slot.perform, item.request), Error):
                item.refuse(fields)
            else:
                item.answer(fields)
            self.slot.recount()
            if (resident := self.slot.resident) and (newer := self._latest()) and newer != latest:
                events.append(Event("version", resident.model.history.infos[newer].to_wire()))
        change.notices = [Notice(f"{self.name}/{topic}", fields) for topic, fields in events]

    def _latest(self) -> str | None:
        return self.slot.resident.model.history.latest if self.slot.resident else None

    def _learn(self, calls: list[Call], events: list[Event]) -> Iterator[None]:
        """Learn the one call in `calls`, and as many more as fit the turn."""
        slot = self.slot
        template = None if slot.is_taken else self._services.template_for(self.name)
        try:
            if template is not None:
                slot.create(*template)
            resident = slot.require()
        except Error as error:
            calls[0].refuse(error)
        else:
            room = SLICE / resident.pace * 8 * (resident.model.options.dim or 1)  # bytes
            while len(calls) < _MOST_CALLS and (room := room - calls[-1].size) > 0 and self._queue:
                if type(following := self._queue.peek()) is not Call or type(following.request) is not Learn:
                    break
                calls.append(following)
                self._queue.take()
            yield from Lesson(resident, events).run(calls)
        if template is not None:
            if all(call.status != "ok" for call in calls):
                slot.resident = None
            slot.recount()

    def _answer(self, calls: list[Call]) -> list[Call]:
        groups: dict[Encoder, list[Call]] = {}
        for call in calls:
            try:
                groups.setdefault(self._encoder_for(call.request), []).append(call)
            except Exception as error:
                call.refuse(error)
        for encoder, group in groups.items():
            assert self._last.view is not None
            self._services.answers.answer_all(group, encoder, self._last.view)
        return calls

    def _encoder_for(self, request: Any) -> Encoder:
        model, view = self.slot.require().model, self._last.view
        if view is None or not view.is_for_live(request):
            return model.encoder(request.version)
        encoder = view.live[wants_novelty(request)] = model.live_encoder(wants_novelty(request))
        return encoder

    def _seal(self, change: Change, renew: bool = False) -> None:
        """Give a change its update, and the view that will hold once that is committed."""
        resident, change.view = self.slot.resident, self._last.view
        update = change.update = self.slot.take_update()
        if update is None and not renew:
            return
        if resident is None:
            change.view = View(next(_revisions), AnsweredSamples(), damaged=True) if self.slot.fault else None
            return
        history = resident.model.history
        view = View(
            next(_revisions), resident.answered, resident.model.seen, pinned=history.pinned is not None
        )
        if change.view is not None and not resident.shelf.removed:
            view.opened = change.view.opened
        if history.latest:
            with suppress(Damaged):  # Whoever asks for it is told.
                view.served = history.encoder()
        change.view = view

    def _abandon(self, change: Change, error: Exception) -> None:
        failure = Error(
            f"model {self.name} failed ({type(error).__name__}), and nothing changed; see the log"
        )
        _fail(change, failure, failure)
        change.update, change.view, self._stale = None, self._last.view, True

    def _release(self, change: Change) -> None:
        earlier, update, self._last = self._last, change.update, change
        if update is None and earlier.settled:
            self._settle(change)
            self._services.outbox.ring()
        else:
            if update is not None:
                # The next turn may read back what these write.
                self._paused = bool(update.entry is None or update.added)
            self._services.committer.submit(change)

    def _settle(self, change: Change) -> None:
        if (failure := change.chain.failure) is not None:
            _fail(
                change,
                OutcomeUnknown(f"the commit failed ({failure}); retry with the same seq or token"),
                Busy(f"model {self.name} is recovering from a failed commit; try again"),
            )
        else:
            self.view = change.view
            if change.update and (change.update.added or change.update.removed) and self.slot.resident:
                self.slot.resident.shelf.committed()
            self._log(change)
        self._services.outbox.put(change.notices, change.calls)
        for future, result in change.results:
            (future.set_exception if isinstance(result, Error) else future.set_result)(result)
        change.calls, change.notices, change.results, change.update = [], [], [], None
        change.settled = True
        self.wake()

    def _log(self, change: Change) -> None:
        for notice in change.notices:
            if notice.topic.endswith("/drift"):
                log.warning(
                    "drift in model %s at sample %d: %.0f %% of recent samples are novel to version %s",
                    *(self.name, notice.fields["seen"], 100 * notice.fields["novel_ratio"]),
                    notice.fields["version"],
                )
        if change.update and change.calls and isinstance((call := change.calls[0]).request, Control):
            log.info(f"{call.op} of model %s is committed", self.name)


def _outcome(run: Callable[[Any], T], argument: Any) -> T | Error:
    try:
        return run(argument)
    except Error as error:
        return error


def _fail(change: Change, of_writes: Error, of_reads: Error) -> None:
    for call in change.calls:
        call.refuse(of_reads if isinstance(call.request, Read | Describe | Versions) else of_writes)
    change.results = [(future, of_writes) for future, _ in change.results]
    change.notices = []
