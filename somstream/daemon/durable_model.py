"""A model with its log: how its changes are stored, and how it is rebuilt from them."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from typing import Any

import msgspec

from somstream.daemon.calls import Call, ModelEvent, log, out_of_memory
from somstream.daemon.committed import Committed
from somstream.daemon.memory import free_bytes
from somstream.daemon.monitoring import AnsweredSamples
from somstream.daemon.producers import Producers
from somstream.daemon.services import Services
from somstream.formats.log import LogRecord, snapshot_from_bytes, snapshot_to_bytes
from somstream.formats.model_file import SavedModel
from somstream.models import Model, create_model, from_bytes, restore_model, warm_up
from somstream.protocol.batch import Batch
from somstream.protocol.errors import Busy, Conflict, Damaged, Error, UnknownModel
from somstream.protocol.ops import Control
from somstream.store import Store, Stored, Update

_PAUSE_EVERY = 0.01  # seconds of learning one batch, after which other models get the thread
_FIRST_SAMPLE_SECONDS = 1 / 8000  # a guess, until a sample has been timed
_RECORD_SECONDS = 3e-5  # what replaying a record takes, apart from its learning
_REPLAY_BYTES_A_SECOND = 32 * 2**20  # Far below a disk's speed, so that a bound on time also bounds the log.
_LOAD_AGAIN_AFTER = 5  # seconds
_JOINED_VALUES = 2**18  # A replay joins small batches up to this size, which is much faster.

_revisions = itertools.count(1)


def unknown_model(name: str) -> UnknownModel:
    return UnknownModel(f"there is no model {name}; create it first")


class _StoredVersions(MutableMapping[str, bytes]):
    """A model's versions: those in the store, and those that await a commit."""

    def __init__(self, store: Store, model: str, stored: set[str]) -> None:
        self._store, self._model, self._names = store, model, stored
        self.added: dict[str, bytes] = {}
        self.removed: list[str] = []

    def __getitem__(self, version: str) -> bytes:
        data = self.added.get(version) or self._store.version(self._model, version)
        if data is None:
            raise KeyError(version)
        return data

    def __setitem__(self, version: str, data: bytes) -> None:
        if version not in self._names:
            self._names.add(version)
            self.added[version] = data

    def __delitem__(self, version: str) -> None:
        self._names.remove(version)
        if self.added.pop(version, None) is None:
            self.removed.append(version)

    def __contains__(self, version: object) -> bool:
        return version in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class DurableModel:
    """What stands under one name: a model, or the error that kept it from loading, or nothing yet.

    Only learning and publishing go into the log. Any other change is stored as a snapshot, so a replay never
    needs a version that was pruned, and never brings one back. Its methods are for its worker alone.
    """

    def __init__(self, name: str, services: Services) -> None:
        self.name, self.services = name, services
        self.revision = 0
        """Changes with each load and each update."""
        self._receipt: tuple[str, bytes] | None = None
        self._dropped = self._is_loading = False
        self._events: list[ModelEvent] = []
        self.unload()

    def unload(self) -> None:
        """Hold nothing, but keep its share of the limits."""
        self._model: Model | None = None
        self.load_error: Error | None = None
        self._load_again_at = math.inf
        self._versions = _StoredVersions(self.services.store, self.name, set())
        self._answered = AnsweredSamples()
        self._batches: list[Batch] = []
        self._tokens = b""
        self._arrived = self._learned_at = 0.0
        self._position = self._seen_at_start = 0
        self._stored_latest: str | None = None
        self.producers = Producers(self.name, self.services.producers)
        self.moved = self.needs_snapshot = False
        self.replay_seconds = 0.0
        """What a replay of the log would take, going by what its learning took."""
        self.log_bytes, self.logged_since = 0, 0.0
        self.sample_seconds = _FIRST_SAMPLE_SECONDS
        """What a sample took to learn, lately."""

    def clear(self) -> None:
        """Hold nothing, and give up what it had of the limits, without a word to the store."""
        self.unload()
        self.services.models.claim(self.name, 0)
        self.services.model_memory.claim(self.name, 0)
        self.producers.recount()

    def forget(self) -> None:
        """`clear`, and hide it from readers too."""
        self.clear()
        self.revision = next(_revisions)

    @property
    def exists(self) -> bool:
        return self._model is not None or self.load_error is not None

    @property
    def model(self) -> Model:
        """The model, to read. If there is none, this raises the reason."""
        if self._model is None:
            raise (
                Error.from_wire(self.load_error.to_wire()) if self.load_error else unknown_model(self.name)
            )
        return self._model

    def writable(self) -> Model:
        """The model, to change."""
        if self.moved:
            raise Conflict(f"model {self.name} was moved to another daemon, and takes no more writes here")
        return self.model

    @property
    def can_join_batches(self) -> bool:
        """What a model publishes first depends on its first batch."""
        return self.model.seen > 0 and self.model.history.latest is not None

    def create(self, kind: str, options: dict[str, Any]) -> None:
        self._begin(lambda: create_model(kind, options, self.services.limits, self._versions, self._reserve))

    def import_file(self, data: bytes) -> None:
        def read() -> Model:
            saved = SavedModel.from_bytes(data)
            self.producers.adopt(saved.producers)
            return from_bytes(saved, self.services.limits, shelf=self._versions, reserve=self._reserve)

        self._begin(read)

    def _begin(self, make: Callable[[], Model]) -> None:
        self.services.models.claim(self.name, 1)
        try:
            self._seen_at_start = self._take_up(make()).seen
            self.needs_snapshot = True
        except Error:
            self.clear()
            raise

    def _take_up(self, model: Model) -> Model:
        """Its kernels are compiled first, on this thread, so that the main thread never waits for one."""
        warm_up(model.kind)
        self._model = model
        return model

    def _reserve(self, size: int) -> None:
        """Set aside what the model will take when it is full, so that it is never refused later."""
        if self._is_loading and size > free_bytes(self.services.limits):
            raise MemoryError
        # A stored model is admitted for as long as it really fits, since it may never fill up.
        self.services.model_memory.claim(self.name, size, force=self._is_loading)

    def drop(self) -> None:
        if self._model is not None:
            self._model.history.infos = {}  # Reads that are under way must not look for them in the store.
        self.clear()
        self._dropped = True

    def learn(self, batch: Batch) -> Iterator[None]:
        """Learn a checked batch, pausing now and then."""
        if not self._batches:
            self._arrived = time.time()
        self._batches.append(batch)
        self.model.note_times(batch, self._arrived)
        left, started, seen = batch.count, time.thread_time(), self.model.seen
        for count, events in self.model.absorb_in_steps(
            self._timed(batch, self._arrived), self._samples_before_pause
        ):
            self._events += [ModelEvent(self.name, *event) for event in events]
            if self.model.seen > seen:  # A row with no values is no sample.
                self._learned_at = self._arrived
            spent = time.thread_time() - started
            self.replay_seconds += spent
            self.sample_seconds = max(spent / max(count, 1), self.sample_seconds / 4, 1e-8)
            if (left := left - count) > 0:
                yield
            started = time.thread_time()

    def note_tokens(self, entries: bytes) -> None:
        """Of the batches that have just been learned."""
        self.model.tokens.add(entries)
        self._tokens += entries

    def _timed(self, batch: Batch, arrived: float) -> Batch:
        """Incidents among rows that have no time go by their arrival, which a log of format 1 lacks."""
        is_watched = getattr(self.model.options, "monitor", False)
        return batch.arrived_at(arrived) if arrived and is_watched else batch

    def _samples_before_pause(self) -> int:
        return max(int(_PAUSE_EVERY / self.sample_seconds), 1)

    def perform(self, call: Call) -> Any:
        """A handler's result. An `Error` means that nothing changed."""
        latest = self._model and self._model.history.latest
        request = call.request
        result = self._once(call) if isinstance(request, Control) else call.handler.run(self, request, call)
        if self._model and (newer := self._model.history.latest) and newer != latest:
            self._events.append(ModelEvent(self.name, "version", self._model.history.infos[newer].to_wire()))
        if self._model and isinstance(request, Control):
            self._events += [ModelEvent(self.name, *event) for event in self._model.take_events()]
        return result

    def _once(self, call: Call) -> Any:
        """The result is stored with the change, so that a repeat gets it again, also after a restart."""
        op, request, token = call.op, call.request, call.request.token
        if token and (receipt := self.services.store.receipt(self.name, token)):
            first_op, first_reply = msgspec.msgpack.decode(receipt)
            if first_op != op.name:
                raise Conflict(f"token {token!r} was used for a {first_op}; each change needs its own")
            return op.from_wire(first_reply)
        result = call.handler.run(self, request, call)
        self.needs_snapshot = True
        if token:
            self._receipt = token, msgspec.msgpack.encode([op.name, op.to_wire(result, request)])
        return result

    def take_events(self) -> list[ModelEvent]:
        events, self._events = self._events, []
        return events

    def take_update(self) -> Update | None:
        """What must be committed for all that happened since the last call, if anything."""
        if self._model is not None:
            update = self._update_of(self._model)
        else:
            update = Update(self.name, 0, dropped=True) if self._dropped else None
        if update is not None:
            update.receipt, self.revision = self._receipt, next(_revisions)
        self._dropped, self._receipt = False, None
        return update

    def _update_of(self, model: Model) -> Update | None:
        history, versions, marks = model.history, self._versions, self.producers.take_advances()
        batches, self._batches, released = self._batches, [], self.producers.take_released()
        tokens, self._tokens = self._tokens, b""
        is_newer = bool(versions.added) or history.latest != self._stored_latest
        if not (batches or marks or released or is_newer or self.needs_snapshot):
            return None
        self._position += 1
        self._stored_latest = history.latest
        update = Update(self.name, self._position, added={**versions.added}, removed=[*versions.removed])
        if self.needs_snapshot or self.replay_seconds > self.services.config.replay_seconds / 2:
            update.snapshot = snapshot_to_bytes(self.producers.marks(), self.moved, model.state())
            self.needs_snapshot, self.replay_seconds, self.log_bytes = False, 0.0, 0
        else:
            published = [history.infos[version] for version in versions.added]
            latest = history.latest if is_newer else None
            record = LogRecord(batches, marks, published, latest, released, self._arrived, tokens)
            update.record = record.to_bytes()
            self._count(update.record)
        return update

    def versions_committed(self) -> None:
        """For the committer, while the worker waits. In place, since each `Committed` shares `added`."""
        self._versions.added.clear()
        self._versions.removed.clear()

    def as_committed(self) -> Committed | None:
        """What readers may see once the last update is committed. None if there is no model."""
        if not self.exists:
            return None
        replies, limits = self.services.replies, self.services.limits
        committed = Committed(
            self.revision, self._answered, replies, max(replies.limit, limits.message_bytes)
        )
        committed.is_damaged = isinstance(self.load_error, Damaged)
        if (model := self._model) is not None:
            committed.history, committed.uncommitted = model.history, self._versions.added
            committed.seen, committed.pinned = model.seen, model.history.pinned is not None
            committed.seen_at_start, committed.learned_at = self._seen_at_start, self._learned_at
            with suppress(Exception):  # Reads then go to the worker, which tries again and tells the cause.
                committed.served = model.encoder()
        return committed

    def load(self, listed: bool = False) -> None:
        """Rebuild the model from the store. If the store has `listed` it, it must be there."""
        name, self._is_loading = self.name, True
        try:
            if (stored := self.services.store.load(name)) is not None:
                self._restore(stored)
            elif listed:
                raise Damaged(f"model {name} is listed, but its data is gone")
        except Exception as error:
            self.clear()
            self.load_error = self._explain(error)
            if isinstance(error, Busy | MemoryError):
                self._load_again_at = time.monotonic() + _LOAD_AGAIN_AFTER
        self._is_loading = False
        self.revision = next(_revisions)
        self.services.models.claim(name, int(self.exists), force=True)
        self.producers.recount()

    def _explain(self, error: Exception) -> Error:
        """Only data that fails its checks is `Damaged`, since the cure for that is to drop the model."""
        if isinstance(error, MemoryError):
            return out_of_memory(f"model {self.name}, which is sound and loads once there is more")
        if isinstance(error, Error):
            if self.services.store.standing().is_current:  # Otherwise the log has the cause already.
                log.error("model %s is out of service: %s", self.name, error.message)
            return Error.from_wire(error.to_wire())  # A copy, since a traceback would keep the data alive.
        log.error("model %s is out of service: it cannot be rebuilt", self.name, exc_info=error)
        return Error(f"model {self.name} cannot be rebuilt ({type(error).__name__}); see the log")

    def is_due_for_loading(self) -> bool:
        """For the main thread. True once for each time that a passing cause kept the model from loading."""
        if is_due := time.monotonic() > self._load_again_at:
            self._load_again_at = math.inf
        return is_due

    def load_again(self) -> None:
        if self.load_error is not None:
            self.clear()
            self.load()

    def _restore(self, stored: Stored) -> None:
        what = f"the snapshot of model {self.name}"
        head, state = snapshot_from_bytes(stored.snapshot, what)
        self._versions = _StoredVersions(self.services.store, self.name, stored.versions)
        model = self._take_up(restore_model(state, self._versions, self.services.limits, what, self._reserve))
        self.producers.restore(head.producers)
        started = time.thread_time()
        self._replay(stored.records)
        self.replay_seconds += time.thread_time() - started
        self._seen_at_start = model.seen
        self.producers.take_released()
        self.producers.forget_idle()
        self._position, self.moved, self._stored_latest = stored.position, head.moved, model.history.latest
        for version in model.history.infos.keys() - stored.versions:
            log.error("version %s of model %s is gone from the store", version, self.name)

    def _replay(self, records: list[bytes]) -> None:
        waiting: list[Batch] = []
        values = 0
        for number, data in enumerate(records, 1):
            record = LogRecord.from_bytes(data, f"a log record of model {self.name}")
            self._count(data)
            self.producers.restore(record.producers)
            self.producers.release(record.released)
            if record.tokens:
                self.model.reserve_for_tokens()
                self.model.tokens.add(record.tokens)
            for batch in record.batches:
                self.model.note_times(batch, record.arrived)
            waiting += [self._timed(batch, record.arrived) for batch in record.batches]
            values += sum(batch.samples.values.size for batch in record.batches)
            if record.latest or values > _JOINED_VALUES or number == len(records):
                self._learn_again(waiting, record)
                waiting, values = [], 0

    def _learn_again(self, batches: list[Batch], last: LogRecord) -> None:
        """Another release or CPU may publish other versions from the same samples. The log's are kept."""
        model, history = self.model, self.model.history
        listed, latest = len(history.infos), history.latest
        while batches and not self.can_join_batches:
            model.absorb(batches.pop(0))
        if batches:
            model.absorb(Batch.join(batches))
        history.replace_after(listed, last.published, last.latest or latest)
        for version in self._versions.added.keys() - history.infos.keys():
            del self._versions[version]

    def _count(self, record: bytes) -> None:
        if not self.log_bytes:
            self.logged_since = time.monotonic()
        self.log_bytes += len(record)
        self.replay_seconds += _RECORD_SECONDS + len(record) / _REPLAY_BYTES_A_SECOND
