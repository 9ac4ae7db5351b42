"""The client for ordinary code: each op runs its plan to the end."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self

from somstream.client.daemon_ops import DaemonOps, LocalModel
from somstream.client.events import Events, events_endpoint
from somstream.client.exchange import Plan, T
from somstream.client.handles import BaseClient, BaseModel, require_absent
from somstream.client.model_ops import ModelOps
from somstream.client.session import PathLike
from somstream.client.stream import BUFFER_BYTES, DELAY, Stream

P = ParamSpec("P")


def _on_model(op: Callable[Concatenate[ModelOps, P], Plan[T]]) -> Callable[Concatenate["RemoteModel", P], T]:
    @wraps(op)
    def method(self: "RemoteModel", /, *args: P.args, **kwargs: P.kwargs) -> T:
        pool = self._pool
        return pool.run(op(ModelOps(pool.session, self.name), *args, **kwargs))

    return method


def _on_daemon(op: Callable[Concatenate[DaemonOps, P], Plan[T]]) -> Callable[Concatenate["Client", P], T]:
    @wraps(op)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._pool.run(op(self._ops, *args, **kwargs))

    return method


class RemoteModel(BaseModel):
    """A model in a daemon. It has the methods of one in this process, and returns the same results."""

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

    def stream(self, *, delay: float = DELAY, buffer_bytes: int = BUFFER_BYTES) -> Stream:
        """Learn without waiting for replies. A sample waits `delay` seconds at most for others to join it."""
        return Stream(self, delay, buffer_bytes)

    def move_to(self, target: "Client") -> "RemoteModel":
        """Hand the model to another daemon, with its producers. This one refuses its writes from then on."""
        require_absent(self.name, target.models(), target.endpoint)
        return target.import_model(self.name, self.to_bytes(move=True))


class Client(BaseClient):
    """A daemon's client. It connects on first use, and may be shared between threads.

    `endpoint` defaults to SOMSTREAM_CONNECT, or else tcp://127.0.0.1:7766. `keys` is this client's folder
    from `somstream keygen`. `timeout` is how many seconds to go on trying with no progress: by default 5
    until the daemon is first found, and 60 from then on.
    """

    ping = _on_daemon(DaemonOps.ping)
    models = _on_daemon(DaemonOps.models)
    snapshot = _on_daemon(DaemonOps.snapshot)
    backup = _on_daemon(DaemonOps.backup)

    def model(self, name: str) -> RemoteModel:
        """A handle on a model, without asking the daemon."""
        return RemoteModel(self._pool, name)

    def create(self, name: str, kind: str = "som", **options: Any) -> RemoteModel:
        """A new model, or the one of that name if these options agree with its own."""
        return RemoteModel(self._pool, name, self._pool.run(self._ops.create(name, kind, options)))

    def import_model(
        self, name: str, source: LocalModel | bytes | PathLike, *, resume: bool = False
    ) -> RemoteModel:
        """A new model from one in this process, or from a model file. `resume` is as for `save`."""
        self._pool.run(self._ops.import_model(name, source, resume))
        return RemoteModel(self._pool, name, created=True)

    def events(self, endpoint: str | None = None, model: str | None = None) -> Events:
        """Subscribe to the events of one model or of all. By default the daemon is asked for `endpoint`."""
        pool = self._pool
        return Events(
            pool.route, endpoint or pool.run(events_endpoint(pool.session, pool.route)), model
        ).connect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
