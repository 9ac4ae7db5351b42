"""The client for asyncio: the same plans, awaited."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self

from somstream.client.daemon_ops import DaemonOps, LocalModel
from somstream.client.events import AsyncEvents, events_endpoint
from somstream.client.exchange import Plan, T
from somstream.client.handles import BaseClient, BaseModel, require_absent
from somstream.client.model_ops import ModelOps
from somstream.client.session import PathLike
from somstream.client.stream import BUFFER_BYTES, DELAY, AsyncStream

P = ParamSpec("P")


def _on_model(
    op: Callable[Concatenate[ModelOps, P], Plan[T]],
) -> Callable[Concatenate["AsyncRemoteModel", P], Coroutine[Any, Any, T]]:
    @wraps(op)
    async def method(self: "AsyncRemoteModel", /, *args: P.args, **kwargs: P.kwargs) -> T:
        pool = self._pool
        return await pool.run_async(op(ModelOps(pool.session, self.name), *args, **kwargs))

    return method


def _on_daemon(
    op: Callable[Concatenate[DaemonOps, P], Plan[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(op)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._pool.run_async(op(self._ops, *args, **kwargs))

    return method


class AsyncRemoteModel(BaseModel):
    """`RemoteModel`, with methods to await."""

    learn = _on_model(ModelOps.learn)
    encode = _on_model(ModelOps.encode)
    classify = _on_model(ModelOps.classify)
    decode = _on_model(ModelOps.decode)
    codebook = _on_model(ModelOps.codebook)
    publish = _on_model(ModelOps.publish)
    versions = _on_model(ModelOps.versions)
    describe = _on_model(ModelOps.describe)
    pin = _on_model(ModelOps.pin)
    rollback = _on_model(ModelOps.rollback)
    relabel = _on_model(ModelOps.relabel)
    prune = _on_model(ModelOps.prune)
    configure = _on_model(ModelOps.configure)
    drop = _on_model(ModelOps.drop)
    save = _on_model(ModelOps.save)
    to_bytes = _on_model(ModelOps.to_bytes)
    to_local = _on_model(ModelOps.to_local)

    def stream(self, *, delay: float = DELAY, buffer_bytes: int = BUFFER_BYTES) -> AsyncStream:
        """For `async with`. See `RemoteModel.stream`."""
        return AsyncStream(self, delay, buffer_bytes)

    async def move_to(self, target: "AsyncClient") -> "AsyncRemoteModel":
        """See `RemoteModel.move_to`."""
        require_absent(self.name, await target.models(), target.endpoint)
        return await target.import_model(self.name, await self.to_bytes(move=True))


class AsyncClient(BaseClient):
    """`Client`, with methods to await. It may be shared between the tasks of one event loop."""

    ping = _on_daemon(DaemonOps.ping)
    models = _on_daemon(DaemonOps.models)
    snapshot = _on_daemon(DaemonOps.snapshot)
    backup = _on_daemon(DaemonOps.backup)

    def model(self, name: str) -> AsyncRemoteModel:
        """See `Client.model`."""
        return AsyncRemoteModel(self._pool, name)

    async def create(self, name: str, kind: str = "som", **options: Any) -> AsyncRemoteModel:
        """See `Client.create`."""
        created = await self._pool.run_async(self._ops.create(name, kind, options))
        return AsyncRemoteModel(self._pool, name, created)

    async def import_model(
        self, name: str, source: LocalModel | bytes | PathLike, *, resume: bool = False
    ) -> AsyncRemoteModel:
        """See `Client.import_model`."""
        await self._pool.run_async(self._ops.import_model(name, source, resume))
        return AsyncRemoteModel(self._pool, name, created=True)

    async def events(self, endpoint: str | None = None, model: str | None = None) -> AsyncEvents:
        """See `Client.events`."""
        pool = self._pool
        endpoint = endpoint or await pool.run_async(events_endpoint(pool.session, pool.route))
        return await AsyncEvents(pool.route, endpoint, model).connect()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self.close()
