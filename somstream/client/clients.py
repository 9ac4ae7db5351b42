"""The clients and their handles on models: one pair that blocks, and one for asyncio."""

from typing import Self

from somstream.client.daemon_methods import DaemonMethods
from somstream.client.events import AsyncEvents, Events, events_endpoint
from somstream.client.methods import Async, Blocking
from somstream.client.model_methods import ModelMethods
from somstream.client.stream import BUFFER_BYTES, DELAY, AsyncStream, Stream
from somstream.protocol.errors import Conflict


class RemoteModel(ModelMethods, Blocking):
    """A model in a daemon. It has the methods of one in this process, and returns the same results."""

    def stream(self, *, delay: float = DELAY, buffer_bytes: int = BUFFER_BYTES) -> Stream:
        """Learn without waiting for replies. A sample waits `delay` seconds at most for others to join it."""
        return Stream(self._pool, self.name, delay, buffer_bytes)

    def move_to(self, target: "Client") -> "RemoteModel":
        """Hand the model to another daemon, with its producers. This one refuses its writes from then on."""
        _require_absent(self.name, target.models(), target.endpoint)
        return target.import_model(self.name, self.to_bytes(move=True))


class Client(DaemonMethods[RemoteModel], Blocking):
    """A client of a running `somstream serve`. It connects on first use, and threads may share it.

    `create` and `model` give a handle with the methods of a model in this process, such as `learn`, `encode`
    and `classify`, and with `stream` for samples that come one at a time. A `learn` returns once its samples
    are on the daemon's disk. After a lost connection or reply, or while the daemon is busy or starting, the
    client tries again by itself, and nothing is applied twice.

    Parameters
    ----------
    endpoint
        A ZeroMQ endpoint, or HOST:PORT. By default SOMSTREAM_CONNECT, or else tcp://127.0.0.1:7766.
        For daemons that share a PostgreSQL state, give all, joined by commas. The active one is used.
    keys
        This client's folder from `somstream keygen`. By default SOMSTREAM_CLIENT_KEYS, or else none.
    timeout
        Seconds to go on trying with no progress. By default 5 until the daemon is first found, then 60.
        After that a call raises `Unavailable` if nothing changed, and `OutcomeUnknown` if a write may have
        been applied. Every error is a `somstream.Error`.

    Examples
    --------
    >>> import numpy as np
    >>> import somstream
    >>> readings = np.random.default_rng(0).normal([20, 101325], [2, 40], (1000, 2))
    >>> with somstream.Client() as client:
    ...     boiler = client.create("boiler", "som", shape=(8, 8))
    ...     boiler.learn(readings).seen
    ...     boiler.encode([20, 101325]).novelty < 1 < boiler.encode([60, 101325]).novelty
    ...     boiler.drop()
    1000
    True
    """

    _model_class = RemoteModel

    def events(self, endpoint: str | None = None, model: str | None = None) -> Events:
        """Subscribe to the events of one model or of all. By default the daemon is asked for `endpoint`."""
        pool = self._pool
        source = endpoint or pool.run(events_endpoint(pool.session, pool.route))
        return Events(pool.route, source, model, follows=not endpoint).connect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class AsyncRemoteModel(ModelMethods, Async):
    """`RemoteModel`, with methods to await."""

    def stream(self, *, delay: float = DELAY, buffer_bytes: int = BUFFER_BYTES) -> AsyncStream:
        """For `async with`. See `RemoteModel.stream`."""
        return AsyncStream(self._pool, self.name, delay, buffer_bytes)

    async def move_to(self, target: "AsyncClient") -> "AsyncRemoteModel":
        """See `RemoteModel.move_to`."""
        _require_absent(self.name, await target.models(), target.endpoint)
        return await target.import_model(self.name, await self.to_bytes(move=True))


class AsyncClient(DaemonMethods[AsyncRemoteModel], Async):
    """`Client`, with methods to await. It may be shared between the tasks of one event loop."""

    _model_class = AsyncRemoteModel

    async def events(self, endpoint: str | None = None, model: str | None = None) -> AsyncEvents:
        """See `Client.events`."""
        pool = self._pool
        source = endpoint or await pool.run_async(events_endpoint(pool.session, pool.route))
        return await AsyncEvents(pool.route, source, model, follows=not endpoint).connect()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._pool.close_async()


def _require_absent(name: str, models: list[str], endpoint: str) -> None:
    """Checked before a move, as the source cannot take it back."""
    if name in models:
        raise Conflict(f"the daemon at {endpoint} already has a model {name}; nothing was moved")
