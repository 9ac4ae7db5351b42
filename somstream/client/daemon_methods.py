"""The methods of `Client` and `AsyncClient`."""

from pathlib import Path
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar, Unpack

import msgspec

from somstream.client.exchange import Plan, call
from somstream.client.methods import Method, with_table_methods
from somstream.client.model_methods import ModelMethods, options_to_send
from somstream.client.pool import ConnectionPool
from somstream.client.session import PathLike
from somstream.client.transfers import download_file, upload
from somstream.protocol.errors import TooLarge
from somstream.protocol.options import AnyOptions
from somstream.protocol.results import Pong

M = TypeVar("M", bound=ModelMethods)


class LocalModel(Protocol):
    """A model in this process, such as a `somstream.SOM`."""

    def to_bytes(self, resume: bool = ...) -> bytes: ...


class DaemonMethods(Generic[M]):
    _model_class: type[M]

    def __init__(
        self, endpoint: str | None = None, *, keys: PathLike | None = None, timeout: float | None = None
    ) -> None:
        self._pool = ConnectionPool(endpoint, keys, timeout)

    @property
    def endpoint(self) -> str:
        return self._pool.route.endpoint

    def model(self, name: str) -> M:
        """A handle on a model, without asking the daemon."""
        return self._model_class(self._pool, name)

    @Method
    def create(self, /, name: str, kind: str = "som", **options: Unpack[AnyOptions]) -> Plan[M]:
        """A new model, or the one of that name if these options agree with its own.

        `kind` is "som", "lvq" or "assom", and the options are those of `somstream.SOM`, `LVQ` or `ASSOM`.
        """
        session = self._pool.session
        request = {"op": "create", "model": name, "kind": kind, "options": options_to_send(options)}
        if "weights" in options:
            limit = (yield from session.limits()).message_bytes
            if len(msgspec.msgpack.encode(request, enc_hook=repr)) > limit:
                raise TooLarge(f"option weights does not fit the daemon's limit message_bytes, {limit}")
        if created := (yield from call(request))["created"]:
            session.forget_producers(name)
        return self._model_class(self._pool, name, created)

    @Method
    def import_model(
        self, name: str, source: LocalModel | bytes | PathLike, *, resume: bool = False
    ) -> Plan[M]:
        """A new model from one in this process, or from a model file. `resume` is as for `save`."""
        data: list[bytes] = []
        yield lambda: data.append(_file_of(source, resume))
        yield from upload(self._pool.session, name, data[0])
        return self._model_class(self._pool, name, created=True)

    @Method
    def ping(self) -> Plan[Pong]:
        """The daemon's protocol, release and limits."""
        return self._pool.session.ping()

    @Method
    def backup(self, path: PathLike) -> Plan[None]:
        """Write all of the daemon's state to a private file on this machine."""
        return download_file({"op": "backup"}, path)

    def close(self) -> None:
        """Release this client's producers, and close its connections. Streams and subscriptions go on."""
        self._pool.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.endpoint!r})"

    if TYPE_CHECKING:  # The other methods come from the table of ops. This only lets editors complete them.
        models: Method[[], list[str]]
        snapshot: Method[[], None]


with_table_methods(DaemonMethods, of_models=False)


def _file_of(source: LocalModel | bytes | PathLike, resume: bool) -> bytes:
    if isinstance(source, bytes):
        return source
    if hasattr(source, "to_bytes"):
        return source.to_bytes(resume=resume)
    return Path(source).read_bytes()
