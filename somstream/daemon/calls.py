"""A request on its way through the daemon, whichever way it came in."""

import logging
import socket
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum, auto
from typing import Any, Protocol

from msgspec import Struct

from somstream.protocol.errors import Busy, Error, TooLarge, Unavailable
from somstream.protocol.ops import Op

log = logging.getLogger("somstream")


def out_of_memory(what: str) -> TooLarge:
    log.error("there was too little memory for %s", what)
    return TooLarge(f"the daemon has too little memory for {what}; nothing was changed or lost")


def unread_replies() -> Busy:
    return Busy("earlier replies have not been read yet; read them, then try again")


class Sender:
    """One client. Senders take turns, and each has a share of every budget."""

    def __init__(self) -> None:
        self.has_left = False
        """Its transport sets this once no reply can reach it."""
        self.is_behind = False
        """Set while it leaves so much unread that no large reply could be sent to it."""
        self.key: str | None = None


class Transport(Protocol):
    """A way in. It decodes requests, finds their senders' roles, and encodes and sends the replies."""

    one_way: bool
    """Its senders get no replies, so it holds them up when the queue is full, instead of saying `busy`."""

    def encode(self, fields: dict[str, Any], /) -> bytes:
        """Called on the thread that has the result, so that a large one does not hold up the main thread."""

    def encode_large(self, fields: dict[str, Any], /) -> bytes:
        """The same for a reply of megabytes. It should let other threads run."""

    def send(self, call: "Call") -> None:
        """Called on the main thread. It must not wait."""


class Place(Enum):
    """Where a handler runs, which also settles what it is given beside its request."""

    MAIN_THREAD = auto()
    READER_THREAD = auto()
    CHORE_THREAD = auto()
    """These three get a `Daemon`. The first must not wait, the second may briefly, and the third for long."""
    VERSION = auto()
    """On any thread, with a model's `Committed` and the `Encoder` that the request asks for."""
    MODEL = auto()
    """In a turn of the model's worker, with its `DurableModel`."""


class Handler(Struct):
    place: Place
    run: Callable[..., Any]


class Call(Struct, gc=False):
    request: Any
    op: Op
    transport: Transport
    sender: Sender
    return_path: Any
    """Whatever else the transport needs to send the reply."""
    size: int
    """Roughly the bytes that the request takes once it is decoded."""
    arrived: float
    handler: Any = None
    cost: int = 0
    """What it takes of the queue's budget, if it has had to wait."""
    is_spare: bool = False
    """Whether it was admitted on its model's account, as the queue was full."""
    reserved: int = 0
    """What it takes of the budget for large replies that are being made."""
    rest: Callable[[], Any] | None = None
    """Set in place of a result: more work, which a reader thread does once all so far is committed."""
    reply: bytes = b""
    status: str = "ok"

    def run(self, *given: object) -> None:
        """Call its handler with `given`, and make the outcome its reply."""
        try:
            self.answer(self.handler.run(*given, self.request, self))
        except Exception as error:
            self.refuse(error)

    def require_awaited(self) -> None:
        """Give up on a client that has left. Only for work that changes no model."""
        if self.sender.has_left:
            raise Unavailable("the client has left")

    def answer(self, result: Any) -> None:
        self.answer_with(self.op.to_wire(result, self.request))

    def answer_with(self, fields: dict[str, Any]) -> None:
        fields["ok"] = True
        if self.request.id:
            fields["id"] = self.request.id
        self.reply = (self.transport.encode_large if self.reserved else self.transport.encode)(fields)

    def refuse(self, error: Exception) -> None:
        if isinstance(error, MemoryError):
            error = out_of_memory(f"this {self.op.name}")
        elif not isinstance(error, Error):
            log.error("%s failed unexpectedly", self.op.name, exc_info=error)
            error = Error(
                f"{self.op.name} failed unexpectedly ({type(error).__name__}); see the daemon's log"
            )
        echo = {"id": self.request.id} if self.request.id else {}
        self.reply = self.transport.encode({"ok": False, **echo, "error": error.to_wire()})
        self.status = error.code


class ModelEvent(Struct):
    """Something that happened to a model, for the subscribers."""

    model: str
    name: str
    fields: dict[str, Any]


class Outbox:
    """Where other threads leave the replies and events that the main thread is to send."""

    def __init__(self) -> None:
        self.items: deque[Call | ModelEvent] = deque()
        # The main thread sleeps in its event loop, so it is woken through a socket.
        self.wake_reader, self.wake_writer = socket.socketpair()
        self.wake_reader.setblocking(False)
        self.wake_writer.setblocking(False)

    def put(self, items: Iterable[Call | ModelEvent]) -> None:
        self.items.extend(items)

    def wake(self) -> None:
        with suppress(BlockingIOError):  # The socket is full, so the main thread will wake anyway.
            self.wake_writer.send(b"\0")
