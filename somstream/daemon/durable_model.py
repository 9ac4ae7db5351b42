"""A model with its log: how its changes are stored, and how it is rebuilt from them."""

import itertools
import time
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from typing import Any

import msgspec

from somstream.daemon.calls import ModelEvent, log
from somstream.daemon.committed import Committed
from somstream.daemon.monitoring import AnsweredSamples
from somstream.daemon.producers import Producers
from somstream.daemon.services import Services
from somstream.formats.log import LogRecord, snapshot_from_bytes, snapshot_to_bytes
from somstream.formats.model_file import SavedModel
from somstream.models import Model, create_model, from_bytes, restore_model
from somstream.protocol.batch import Batch
from somstream.protocol.errors import Conflict, Damaged, Error, UnknownModel
from somstream.protocol.ops import OP_OF, Control, ModelRequest
from somstream.store import Store, Stored, Update

_PAUSE_EVERY = 0.01  # seconds of learning one batch, after which other models get the thread
_FIRST_SAMPLE_SECONDS = 1 / 8000  # a guess, until a sample has been timed
_RECORD_SECONDS = 3e-5  # what replaying a record takes, apart from its learning
_REPLAY_BYTES_A_SECOND = 32 * 2**20  # Far below a disk's speed, so that a bound on time also bounds the log.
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
        self._dropped = False
        self._events: list[ModelEvent] = []
        self._reset()

    def _reset(self) -> None:
        self._model: Model | None = None
        self._load_error: Error | None = None
        self._versions = _StoredVersions(self.services.store, self.name, set())
        self._answered = AnsweredSamples()
        self._batches: list[Batch] = []
        self._position = 0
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
        self._reset()
        self.services.models.claim(self.name, 0)
        self.producers.recount()

    @property
    def exists(self) -> bool:
        return self._model is not None or self._load_error is not None

    @property
    def model(self) -> Model:
        """The model, to read. If there is none, this raises the reason."""
        if self._model is None:
            raise (
                Error.from_wire(self._load_error.to_wire()) if self._load_error else unknown_model(self.name)
            )
        return self._model

    def writable(self) -> Model:
        """The model, to change."""
        if self.moved:
            raise Conflict(f"model {self.name} was moved to another daemon, and takes no more writes here")
        return self.model

    @property
    def can_join_batches(self) -> bool:
        """Whether batches may be joined and cut. What a model publishes first depends on its first batch."""
        return self.model.seen > 0 and self.model.history.latest is not None

    def create(self, kind: str, options: dict[str, Any]) -> None:
        self._begin(lambda: create_model(kind, options, self.services.limits, self._versions))

    def import_file(self, data: bytes) -> None:
        def read() -> Model:
            self.producers.adopt(SavedModel.from_bytes(data).producers)
            return from_bytes(data, self.services.limits, shelf=self._versions)

        self._begin(read)

    def _begin(self, make: Callable[[], Model]) -> None:
        self.services.models.claim(self.name, 1)
        try:
            self._model, self.needs_snapshot = make(), True
        except Error:
            self.clear()
            raise

    def drop(self) -> None:
        self.clear()
        self._dropped = True

    def learn(self, batch: Batch) -> Iterator[None]:
        """Learn a checked batch, pausing now and then."""
        self._batches.append(batch)
        start, count = 0, batch.count
        while start < count:
            if start:
                yield
            step = max(int(_PAUSE_EVERY / self.sample_seconds), 1) if self.can_join_batches else count
            stop, started = min(start + step, count), time.thread_time()
            events = self.model.absorb(batch.part(start, stop))
            self._events += [ModelEvent(self.name, *event) for event in events]
            spent = time.thread_time() - started
            self.replay_seconds += spent
            self.sample_seconds = max(spent / (stop - start), self.sample_seconds / 4, 1e-8)
            start = stop

    def perform(self, handler: Callable[["DurableModel", Any], Any], request: ModelRequest) -> Any:
        """A handler's result. An `Error` means that nothing changed."""
        latest = self._model and self._model.history.latest
        result = self._once(handler, request) if isinstance(request, Control) else handler(self, request)
        if self._model and (newer := self._model.history.latest) and newer != latest:
            self._events.append(ModelEvent(self.name, "version", self._model.history.infos[newer].to_wire()))
        return result

    def _once(self, handler: Callable[["DurableModel", Any], Any], request: Control) -> Any:
        """The result is stored with the change, so that a repeat gets it again, also after a restart."""
        op, token = OP_OF[type(request)], request.token
        if token and (receipt := self.services.store.receipt(self.name, token)):
            first_op, first_reply = msgspec.msgpack.decode(receipt)
            if first_op != op.name:
                raise Conflict(f"token {token!r} was used for a {first_op}; each change needs its own")
            return op.from_wire(first_reply)
        result = handler(self, request)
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
        batches, self._batches = self._batches, []
        is_newer = bool(versions.added) or history.latest != self._stored_latest
        if not (batches or marks or is_newer or self.needs_snapshot):
            return None
        self._position += 1
        self._stored_latest = history.latest
        update = Update(self.name, self._position, added={**versions.added}, removed=[*versions.removed])
        if self.needs_snapshot or self.replay_seconds > self.services.config.replay_seconds / 2:
            update.snapshot = snapshot_to_bytes(self.producers.marks(), self.moved, model.state())
            self.needs_snapshot, self.replay_seconds, self.log_bytes = False, 0.0, 0
        else:
            published = [history.infos[version] for version in versions.added]
            update.record = LogRecord(
                batches, marks, published, history.latest if is_newer else None
            ).to_bytes()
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
        committed = Committed(self.revision, self._answered, self.services.limits)
        if (model := self._model) is not None:
            committed.history, committed.uncommitted = model.history, self._versions.added
            committed.seen, committed.pinned = model.seen, model.history.pinned is not None
            with suppress(Exception):  # Reads then go to the worker, which tries again and tells the cause.
                committed.served = model.encoder()
        return committed

    def load(self, listed: bool = False) -> None:
        """Rebuild the model from the store. If the store has `listed` it, it must be there."""
        name = self.name
        try:
            if (stored := self.services.store.load(name)) is not None:
                self._restore(stored)
            elif listed:
                raise Damaged(f"model {name} is listed, but its data is gone")
        except Exception as error:
            self.clear()
            unexpected = Damaged(f"model {name} cannot be rebuilt ({type(error).__name__}); see the log")
            self._load_error = error if isinstance(error, Error) else unexpected
            log.error("model %s is out of service: %s", name, error, exc_info=not isinstance(error, Error))
        self.revision = next(_revisions)
        self.services.models.claim(name, int(self.exists), force=True)
        self.producers.recount()

    def _restore(self, stored: Stored) -> None:
        what = f"the snapshot of model {self.name}"
        head, state = snapshot_from_bytes(stored.snapshot, what)
        self._versions = _StoredVersions(self.services.store, self.name, stored.versions)
        model = self._model = restore_model(state, self._versions, self.services.limits, what)
        self.producers.restore(head.producers)
        started = time.thread_time()
        self._replay(stored.records)
        self.replay_seconds += time.thread_time() - started
        self.producers.forget_idle(time.time())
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
            waiting += record.batches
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
