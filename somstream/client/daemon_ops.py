"""The logic of the ops that concern a daemon as a whole."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import msgspec
import numpy as np

from somstream.client.exchange import Plan, call
from somstream.client.session import PathLike, Pong, Session
from somstream.client.transfers import download_file, upload
from somstream.protocol.arrays import pack
from somstream.protocol.errors import TooLarge
from somstream.protocol.options import plain_option


class LocalModel(Protocol):
    """A model in this process, such as a `somstream.SOM`."""

    def to_bytes(self, resume: bool = ...) -> bytes: ...


def options_to_send(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options as the wire takes them. A starting codebook can be large, so it is packed."""
    plain = {name: plain_option(value, name) for name, value in options.items()}
    try:
        weights = np.array(plain.get("weights"))
    except ValueError:
        return plain  # The daemon says what is wrong with it.
    return {**plain, "weights": pack(weights)} if weights.ndim == 2 and weights.dtype.kind in "if" else plain


class DaemonOps:
    """Each method is the plan behind the method of that name on `Client` and `AsyncClient`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def ping(self) -> Plan[Pong]:
        """The daemon's protocol, release and limits."""
        return self._session.ping()

    def create(self, name: str, kind: str, options: Mapping[str, Any]) -> Plan[bool]:
        request = {"op": "create", "model": name, "kind": kind, "options": options_to_send(options)}
        if "weights" in options:
            limit = (yield from self._session.limits()).message_bytes
            if len(msgspec.msgpack.encode(request, enc_hook=repr)) > limit:
                raise TooLarge(f"option weights does not fit the daemon's limit message_bytes, {limit}")
        created: bool = (yield from call(request))["created"]
        if created:
            self._session.forget_producers(name)
        return created

    def models(self) -> Plan[list[str]]:
        """The names of the daemon's models."""
        names: list[str] = (yield from call({"op": "models"}))["models"]
        return names

    def snapshot(self) -> Plan[None]:
        """Return once every model's state is on the daemon's disk, which shortens its next start."""
        yield from call({"op": "snapshot"})

    def backup(self, path: PathLike) -> Plan[None]:
        """Write all of the daemon's state to a private file on this machine."""
        return download_file({"op": "backup"}, path)

    def import_model(self, name: str, source: LocalModel | bytes | PathLike, resume: bool) -> Plan[None]:
        data: list[bytes] = []
        yield lambda: data.append(_file_of(source, resume))
        yield from upload(self._session, name, data[0])


def _file_of(source: LocalModel | bytes | PathLike, resume: bool) -> bytes:
    if isinstance(source, bytes):
        return source
    if hasattr(source, "to_bytes"):
        return source.to_bytes(resume=resume)
    return Path(source).read_bytes()
