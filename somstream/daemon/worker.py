"""The queue of one model, which one thread at a time works through, a short turn at a time.

A turn changes the model first and is committed afterwards, while the next one runs. Its replies, its events
and what readers see are held back until then. If the commit fails, the model is loaded again from the store.
So the log only ever holds batches that were learned without a fault.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from enum import Enum, auto
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from somstream.daemon.calls import Call, Place, Sender, log, out_of_memory
from somstream.daemon.committed import Committed, wants_novelty
from somstream.daemon.committer import Change, Series
from somstream.daemon.durable_model import DurableModel
from somstream.daemon.services import BULK, Services
from somstream.daemon.stacking import answer_all, is_quick
from somstream.daemon.threads import FairQueue
from somstream.models import Encoder
from somstream.protocol.errors import Busy, Error, OutcomeUnknown
from somstream.protocol.ops import Control, Learn

T = TypeVar("T")

_TURN_SECONDS = 0.002  # of learning that one turn gathers from small requests
_MOST_CALLS = 512  # in one turn


class State(Enum):
    IDLE = auto()
    HAS_WORK = auto()
    MID_TURN = auto()
    """A long turn has paused, to give other models the thread."""
    AWAITING_COMMIT = auto()
    """What comes next would read from the store, which does not have the last change yet."""
    OUT_OF_STEP = auto()
    """The model in memory is not the one in the store, as a turn or a commit failed, or it is not loaded."""


class _Task(Struct):
    """Work that the daemon itself asks for. It takes its turn like a request of `sender`."""

    sender: Sender | None
    run: Callable[[DurableModel], Any]
    future: Future[Any]


class Worker:
    def __init__(self, name: str, services: Services) -> None:
        self.name, self._services = name, services
        self.durable = DurableModel(name, services)
        self.committed: Committed | None = None
        """None while there is no such model."""
        self.is_unloaded = False
        """Set for a stored model, which is then loaded before the first work that comes."""
        self.inbox: deque[Call | _Task] = deque()
        """Any thread may add to it, and then calls `wake`."""
        self._queue: FairQueue[Call | _Task] = FairQueue()
        self._turn: Iterator[None] | None = None
        self._turn_sender: Sender | None = None
        self._last = Change(Series(), self._settle, settled=True)
        self._turn_failed = False
        self._has_thread, self._lock = False, threading.Lock()

    @property
    def state(self) -> State:
        if self._turn is not None:
            return State.MID_TURN
        # In this order, since the committer sets `failure` before `settled`, and then clears `update`.
        last = self._last
        update, settled = last.update, last.settled
        if self._turn_failed or last.series.failure:
            return State.OUT_OF_STEP if settled else State.AWAITING_COMMIT
        if not settled and update is not None and (update.record is None or update.added):
            return State.AWAITING_COMMIT
        if not (self.inbox or self._queue):
            return State.IDLE
        return State.OUT_OF_STEP if self.is_unloaded else State.HAS_WORK

    def ask(self, run: Callable[[DurableModel], T], sender: Sender | None = None) -> Future[T]:
        """Have `run` called in a turn. Its result comes once all that it saw is committed."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # So that it can no longer be cancelled.
        self.inbox.append(_Task(sender, run, future))
        self.wake()
        return future

    def wake(self) -> None:
        with self._lock:
            if not self._has_thread and self.state not in (State.IDLE, State.AWAITING_COMMIT):
                self._has_thread = True
                sender, is_bulk = self._next_step()
                threads = self._services.bulk_learners if is_bulk else self._services.learners
                threads.submit(sender, self._step)

    def _next_step(self) -> tuple[Sender | None, bool]:
        """Whose turn it uses up, and whether it is part of a long turn or begins a large request.

        Turns go by sender, so that one who feeds many models gets no more than another.
        """
        if self._turn is not None:
            return self._turn_sender, True
        item = self._queue.peek() if self._queue else self.inbox[0] if self.inbox else None
        return item.sender if item else None, type(item) is Call and item.size >= BULK

    @property
    def has_model(self) -> bool:
        return self.is_unloaded or self.committed is not None

    def is_vacant(self) -> bool:
        """Whether it has no model and nothing to do."""
        with self._lock:
            is_idle = not self._has_thread and self._last.settled and self.state is State.IDLE
            return is_idle and not self.has_model

    def _step(self) -> None:
        state = self.state
        if state is State.OUT_OF_STEP:
            self._reload()
        elif state is not State.AWAITING_COMMIT:
            turn = self._turn or self._take_turn()
            self._turn = turn if next(turn, "done") is None else None
        with self._lock:
            self._has_thread = False
        self.wake()

    def _reload(self) -> None:
        self.durable.unload()  # First, since there may be no room for both.
        self.durable = DurableModel(self.name, self._services)
        self.durable.load(listed=self.is_unloaded)
        self.committed = self.durable.as_committed()
        self.is_unloaded = False
        self._last, self._turn_failed = Change(Series(), self._settle, self.committed, settled=True), False

    def _take_turn(self) -> Iterator[None]:
        if reads := self._sort_inbox():
            self._answer(reads)
            self._submit(Change(self._last.series, self._settle, self._last.committed, calls=reads))
        if not self._queue:
            return
        change, durable = Change(self._last.series, self._settle, self._last.committed), self.durable
        try:
            yield from self._work(change)
            change.update, change.events = durable.take_update(), durable.take_events()
            if change.committed is None or change.committed.revision != durable.revision:
                change.committed = durable.as_committed()
        except Exception as error:
            refusal = self._refusal_for(error)
            _refuse_all(change, refusal, refusal)
            change.update, self._turn_failed = None, True
        self._submit(change)

    def _refusal_for(self, error: Exception) -> Error:
        if isinstance(error, MemoryError):
            return out_of_memory(f"model {self.name}")
        log.exception("model %s failed, and goes back to its last commit", self.name)
        if isinstance(error, Busy):  # The store could not be read just now.
            return error
        return Error(f"model {self.name} failed ({type(error).__name__}), and nothing changed; see the log")

    def _sort_inbox(self) -> list[Call]:
        """Queue what has come, but return the reads: they may overtake writes that are not acknowledged."""
        committed, reads = self._last.committed, []
        can_answer = committed is not None and committed.served is not None
        for _ in range(len(self.inbox)):
            item = self.inbox.popleft()
            if can_answer and type(item) is Call and item.handler.place is Place.VERSION:
                reads.append(item)
            else:
                self._queue.put(item.sender, item)
        return reads

    def _work(self, change: Change) -> Iterator[None]:
        item = self._queue.take()
        self._turn_sender = item.sender
        if isinstance(item, _Task):
            change.task_results = [(item.future, None)]  # First, so that a failure finds it.
            try:
                change.task_results = [(item.future, item.run(self.durable))]
            except Error as error:
                change.task_results = [(item.future, error)]
            return
        change.calls.append(item)
        if type(item.request) is Learn:
            self._gather_learns(change.calls)
            yield from item.handler.run(self.durable, change.calls)
        elif item.handler.place is Place.VERSION:
            self._answer(change.calls)
        else:
            try:
                result = self.durable.perform(item)
                if item.rest is None:
                    item.answer(result)
            except Error as error:
                item.refuse(error)

    def _gather_learns(self, calls: list[Call]) -> None:
        """Add the `learn` requests that wait next, as many as fit a turn."""
        committed = self._last.committed
        if committed is None or committed.history is None:
            return
        sample_bytes = 8 * (self.durable.model.options.dim or 1)
        room = _TURN_SECONDS / self.durable.sample_seconds * sample_bytes
        while len(calls) < _MOST_CALLS and (room := room - calls[-1].size) > 0 and self._queue:
            if type(following := self._queue.peek()) is not Call or type(following.request) is not Learn:
                break
            calls.append(following)
            self._queue.take()

    def _answer(self, calls: list[Call]) -> None:
        by_encoder: dict[Encoder, list[Call]] = {}
        for call in calls:
            try:
                encoder = self._encoder_for(call.request)
                if is_quick(call, encoder):
                    by_encoder.setdefault(encoder, []).append(call)
                else:  # It would hold up the model's learning.
                    call.rest = partial(call.handler.run, self._last.committed, encoder, call.request, call)
            except Exception as error:
                call.refuse(error)
        for encoder, group in by_encoder.items():
            assert self._last.committed is not None
            answer_all(group, self._last.committed, encoder)

    def _encoder_for(self, request: Any) -> Encoder:
        model, committed = self.durable.model, self._last.committed
        if committed is None or not committed.is_for_live(request):
            return model.encoder(request.version)
        encoder = committed.live[wants_novelty(request)] = model.live_encoder(wants_novelty(request))
        return encoder

    def _submit(self, change: Change) -> None:
        earlier, self._last = self._last, change
        if change.update is None and earlier.settled:
            self._settle(change)
            self._services.outbox.wake()
        else:
            self._services.committer.submit(change)

    def _settle(self, change: Change) -> None:
        """Let a change show, now that it and all before it are committed, or have failed."""
        if (failure := change.series.failure) is not None:
            _refuse_all(
                change,
                OutcomeUnknown(f"the commit failed ({failure}); retry with the same seq or token"),
                Busy(f"model {self.name} is recovering from a failed commit; try again"),
            )
        else:
            self.committed = change.committed
            if change.update and (change.update.added or change.update.removed):
                self.durable.versions_committed()
            _write_to_log(self.name, change)
        self._services.outbox.put([*change.events, *[call for call in change.calls if call.rest is None]])
        for call in [call for call in change.calls if call.rest]:
            rest, call.rest = call.rest, None  # It refers to the call, which is not garbage collected.
            assert rest is not None
            self._services.finish_aside(call, rest)
        for future, result in change.task_results:
            (future.set_exception if isinstance(result, Error) else future.set_result)(result)
        change.settled = True
        change.calls, change.events, change.task_results, change.update = [], [], [], None
        self.wake()


def _refuse_all(change: Change, of_writes: Error, of_reads: Error) -> None:
    for call in change.calls:
        call.rest = None
        call.refuse(of_reads if call.op.read_only else of_writes)
    change.task_results = [(future, of_writes) for future, _ in change.task_results]
    change.events = []


def _write_to_log(model: str, change: Change) -> None:
    for event in change.events:
        if event.name == "drift":
            log.warning(
                "drift in model %s at sample %d: %.0f %% of recent samples are novel to version %s",
                *(model, event.fields["seen"], 100 * event.fields["novel_ratio"], event.fields["version"]),
            )
        elif event.name == "incident":
            number, outcome, features, sign = map(event.fields.get, ("id", "outcome", "features", "sign"))
            log.warning("incident %d of model %s is %s: %s of %r", number, model, outcome, sign, features)
    if change.update and change.calls and isinstance((call := change.calls[0]).request, Control):
        log.info(f"{call.op.name} of model %s is committed", model)
