"""A request on its way through the daemon, and its reply."""

import logging
from typing import Any

import msgspec
from msgspec import Raw, Struct

from somstream.protocol.errors import Error
from somstream.protocol.requests import NO_ID

log = logging.getLogger("somstream")

Fields = dict[str, Any]

INGEST = b""
"""The peer of ingested requests. No routing id is empty."""

encode = msgspec.msgpack.Encoder(enc_hook=lambda scalar: scalar.item()).encode


class Call(Struct, gc=False):
    """`request` is a `Request`, or a `Refused` if the body did not hold one."""

    request: Any
    op: str
    peer: bytes
    envelope: tuple[bytes, ...]
    """The frames between the routing id and the body."""
    size: int
    """Of the body, in bytes. Lists in a large one count several times."""
    arrived: float
    cost: int = 0
    """What it takes of the queue's budget, if it has had to wait."""
    reply: bytes = b""
    status: str = "ok"

    def answer(self, fields: Fields) -> None:
        fields["ok"] = True
        if self.request.id:
            fields["id"] = self.request.id
        self.reply = encode(fields)

    def refuse(self, error: Exception) -> None:
        if not isinstance(error, Error):
            log.error("%s failed unexpectedly", self.op, exc_info=error)
            error = Error(f"{self.op} failed unexpectedly ({type(error).__name__}); see the daemon's log")
        echo = {"id": self.request.id} if self.request.id else {}
        self.reply, self.status = encode({"ok": False, **echo, "error": error.to_wire()}), error.code


class Refused(Struct):
    """What is known of a request that could not be read."""

    model: str
    id: Raw = NO_ID


class Notice(Struct):
    """An event, for the subscribers."""

    topic: str
    fields: Fields
