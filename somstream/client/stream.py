"""Learning without waiting: samples are copied, batched and delivered exactly once in the background."""

import asyncio
import atexit
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from somstream.client.parts import read_batch
from somstream.client.pool import ConnectionPool
from somstream.client.rows import Form, RowReader
from somstream.client.sender import Sender
from somstream.protocol.errors import BadRequest
from somstream.protocol.labels import as_label
from somstream.protocol.samples import Samples, require_numbers
from somstream.protocol.times import seconds_of

DELAY = 0.02
BUFFER_BYTES = 32 * 2**20

_BATCH_BYTES = 300  # what Python takes to hold a batch, beside its values and labels


class Destination(Protocol):
    """A `RemoteModel` or an `AsyncRemoteModel`."""

    name: str
    _pool: ConnectionPool


def _is_scalar(value: object) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__")


class _BaseStream:
    def __init__(self, pool: ConnectionPool, model: str, delay: float, buffer_bytes: int) -> None:
        if not (0 <= delay <= 3600 and buffer_bytes >= 2):
            raise BadRequest("a stream needs a delay of 0 to 3600 seconds, and a positive buffer_bytes")
        self._sender = Sender(pool, model, delay, buffer_bytes)
        self._reader: RowReader | None = None
        self._has_words: dict[str | int, bool] = {}
        atexit.register(self._close)

    @property
    def acknowledged(self) -> int:
        """How many samples or episodes are known to be learned, and on the daemon's disk."""
        return self._sender.acknowledged

    def redirect(self, model: Destination) -> None:
        """After an error, carry on at `model`: the same model, moved to another daemon."""
        self._sender.destination = (model._pool, model.name)

    def _put(self, x: Any, y: Any, episodes: Any, features: Sequence[str] | None, time: Any) -> None:
        reader = self._reader
        is_one = (y is None or _is_scalar(y)) and (time is None or _is_scalar(time))
        if reader and episodes is None and is_one and (row := reader.read(x, features)) is not None:
            label, time = y if y is None else as_label(y, "y"), time if time is None else seconds_of(time)
            self._sender.put((reader.form, row, label, time), len(row))
            return
        batch = read_batch(x, y, episodes, features, time)
        samples = batch.samples = self._checked_words(batch.samples)
        form = Form.of(samples)
        if samples.single and not (form.worded or form.huge or (reader and reader.suits(samples, features))):
            self._reader = RowReader(samples, features)
        if batch.labels and batch.labels.count(None) == batch.count:
            batch.labels = None  # as for single rows, so that an LVQ refuses both
        if batch.count:
            size = samples.values.nbytes + 16 * batch.count + _BATCH_BYTES
            self._sender.put((form, batch.copy(), None, None), size)

    def _checked_words(self, samples: Samples) -> Samples:
        """Refuse a word in a column that has had numbers and no word, without waiting for the daemon."""
        names, levels = samples.features or range(samples.values.shape[1]), samples.levels or {}
        samples = require_numbers(samples, [at for at in levels if self._has_words.get(names[at], True)])
        for column in np.flatnonzero(~np.isnan(samples.values).all(0)).tolist():
            self._has_words.setdefault(names[column], column in levels)
        return samples

    def _should_deliver(self, error: BaseException | None) -> bool:
        """On leaving a `with` block: not if it was this stream that has just given up."""
        atexit.unregister(self._close)
        return not self._sender.inherited and (error is None or error is not self._sender.stalled_by)

    def _close(self) -> None:
        if self._should_deliver(None):
            self._sender.drain(close=True)
            self._sender.raise_failures()


class Stream(_BaseStream):
    """From `RemoteModel.stream`. It may be shared between threads."""

    def send(
        self,
        x: Any = None,
        y: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        time: Any = None,
    ) -> None:
        """Queue a copy of one sample or a batch. It waits only while the buffer is full.

        It also raises what went wrong with earlier samples. A call that raises has queued nothing, and
        the stream stays usable.
        """
        sender = self._sender
        if sender.needs_attention:
            sender.make_room()
            sender.raise_failures()
        self._put(x, y, episodes, features, time)

    def flush(self) -> None:
        """Wait until all that was sent is learned and on the daemon's disk, or raise."""
        self._sender.drain()
        self._sender.raise_failures()

    def close(self) -> None:
        """Flush, and take no more. If samples are still unacknowledged it raises, and may be called again."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._should_deliver(error):
            self.close()


class AsyncStream(_BaseStream):
    """From `AsyncRemoteModel.stream`. It has the methods of `Stream`, and never blocks the event loop."""

    async def send(
        self,
        x: Any = None,
        y: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        time: Any = None,
    ) -> None:
        sender = self._sender
        # Only the waiting is on another thread, so a cancelled call queues nothing and hides no error.
        while sender.needs_attention:
            await asyncio.to_thread(sender.make_room)
            sender.raise_failures()
        self._put(x, y, episodes, features, time)

    async def flush(self) -> None:
        await asyncio.to_thread(self._sender.drain)
        self._sender.raise_failures()

    async def close(self) -> None:
        if self._should_deliver(None):
            await asyncio.to_thread(self._sender.drain, close=True)
            self._sender.raise_failures()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._should_deliver(error):
            await self.close()
