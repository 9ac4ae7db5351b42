"""A model in the daemon's memory: how its changes are stored, and how it is rebuilt from them."""

import struct
import time
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from somstream.daemon.calls import encode
from somstream.daemon.monitoring import AnsweredSamples
from somstream.daemon.producers import Mark, Producers
from somstream.daemon.shelf import StoreShelf
from somstream.formats.sealed import seal, unseal
from somstream.models import Event, Model, restore_model
from somstream.protocol.batch import Batch
from somstream.protocol.errors import Conflict
from somstream.protocol.limits import Limits
from somstream.protocol.results import VersionInfo
from somstream.protocol.samples import Samples
from somstream.store import Stored, Update

SLICE = 0.002
"""Seconds of learning after which others get a turn."""

_LONG_SLICE = 0.01  # within one request, where no read of this model could be served anyway
_ENTRY_SECONDS = 3e-5
_BYTES_A_SECOND = 32 * 2**20  # Far below a disk's speed, so that bounding the time also bounds the log.
_LENGTH = struct.Struct("<Q")
_JOINED_VALUES = 2**18


class _Standing(Struct):
    """A snapshot is this after its length, and then the model's state."""

    producers: list[Mark]
    moved: bool


class _Entry(Struct, array_like=True):
    """Batches that were learned, and the versions that came of them or of a `publish`."""

    batches: list[bytes]
    producers: list[Mark]
    published: list[VersionInfo]
    latest: str | None


def _read_batch(data: bytes) -> Batch:
    values, features, ordered, offsets, labels = unseal(data, 1, "a batch")
    return Batch(Samples(values, features and tuple(features), ordered=ordered, offsets=offsets), labels)


class Resident:
    """Only learning and publishing go into the log. Any other change is stored as a snapshot.

    So a replay never needs a version that was pruned, and never brings one back.
    """

    def __init__(self, name: str, model: Model, shelf: StoreShelf, producers: Producers) -> None:
        self.name, self.model, self.shelf, self.producers = name, model, shelf, producers
        self.answered = AnsweredSamples()
        self.moved = False
        self.position = 0
        self.needs_snapshot = True
        self.debt = 0.0
        """Seconds that a replay of the log would take, going by what its learning took."""
        self.log_bytes = 0
        self.logged_since = 0.0
        self.pace = SLICE / 16
        """Seconds that a sample took to learn, lately."""
        self._batches: list[bytes] = []
        self._latest = model.history.latest

    @classmethod
    def recover(
        cls, name: str, stored: Stored, shelf: StoreShelf, producers: Producers, limits: Limits
    ) -> "Resident":
        start = _LENGTH.size + _LENGTH.unpack_from(stored.snapshot)[0]
        snapshot = msgspec.msgpack.decode(stored.snapshot[_LENGTH.size : start], type=_Standing)
        model = restore_model(stored.snapshot[start:], shelf, limits, f"the snapshot of model {name}")
        resident = cls(name, model, shelf, producers)
        producers.restore(snapshot.producers)
        started = time.thread_time()
        resident._replay(stored.entries)
        producers.forget_idle(time.time())
        for data in stored.entries:
            resident._count(data)
        resident.debt += time.thread_time() - started
        resident.position, resident.moved = stored.position, snapshot.moved
        resident._latest = model.history.latest
        # Another release or CPU may publish other versions in a replay.
        resident.needs_snapshot = bool(shelf.added)
        return resident

    def _replay(self, entries: list[bytes]) -> None:
        history, waiting, values = self.model.history, [], 0
        for count, data in enumerate(entries, 1):
            entry = msgspec.msgpack.decode(data, type=_Entry)
            self.producers.restore(entry.producers)
            for batch in map(_read_batch, entry.batches):
                if self.takes_joined:
                    waiting.append(batch)
                    values += batch.samples.values.size
                else:
                    self.model.absorb(batch)
            if waiting and (entry.latest or values > _JOINED_VALUES or count == len(entries)):
                self.model.absorb(Batch.join(waiting))
                waiting, values = [], 0
            history.adopt(entry.published)
            history.latest = entry.latest or history.latest

    @property
    def takes_joined(self) -> bool:
        """Whether batches may be joined and cut. What a model publishes first depends on its first batch."""
        return self.model.seen > 0 and self.model.history.latest is not None

    def require_writable(self) -> None:
        if self.moved:
            raise Conflict(f"model {self.name} was moved to another daemon, and takes no more writes here")

    def learn(self, batch: Batch, events: list[Event]) -> Iterator[None]:
        """Learn a checked batch, pausing now and then."""
        self._batches.append(
            seal(
                [
                    batch.samples.values,
                    batch.samples.features,
                    batch.samples.ordered,
                    batch.samples.offsets,
                    batch.labels,
                ],
                1,
            )
        )
        start, count = 0, batch.samples.count
        while start < count:
            if start:
                yield
            step = max(int(_LONG_SLICE / self.pace), 1) if self.takes_joined else count
            stop, started = min(start + step, count), time.thread_time()
            events += self.model.absorb(batch.part(start, stop))
            spent = time.thread_time() - started
            self.debt += spent
            self.pace = max(spent / (stop - start), self.pace / 4, 1e-8)
            start = stop

    def take_update(self, most_debt: float) -> Update | None:
        """What must be committed for all that happened since the last call, if anything."""
        history, marks = self.model.history, self.producers.take_advances()
        batches, self._batches = self._batches, []
        is_newer = bool(self.shelf.added) or history.latest != self._latest
        if not (batches or marks or is_newer or self.needs_snapshot):
            return None
        self.position += 1
        self._latest = history.latest
        update = Update(self.name, self.position, added={**self.shelf.added}, removed=[*self.shelf.removed])
        if self.needs_snapshot or self.debt > most_debt:
            standing = encode(_Standing(self.producers.marks(), self.moved))
            # Unlike an encoder, `join` lets other threads run while it copies.
            update.snapshot = b"".join([_LENGTH.pack(len(standing)), standing, self.model.state()])
            self.needs_snapshot, self.debt, self.log_bytes = False, 0.0, 0
        else:
            published = [history.infos[version] for version in self.shelf.added]
            update.entry = encode(_Entry(batches, marks, published, history.latest if is_newer else None))
            self._count(update.entry)
        return update

    def _count(self, entry: bytes) -> None:
        if not self.log_bytes:
            self.logged_since = time.monotonic()
        self.log_bytes += len(entry)
        self.debt += _ENTRY_SECONDS + len(entry) / _BYTES_A_SECOND
