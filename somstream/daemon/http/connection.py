"""One client's connection. uvicorn alone would wait for a client for ever, and take a head of any length.

This builds on uvicorn's internals, so pyproject.toml allows no release that is newer than those tested.
"""

from asyncio import Transport
from collections import deque
from itertools import chain
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

from somstream.daemon.calls import Sender
from somstream.daemon.http.waiting import Waiting

_MOST_HEAD_BYTES = 2**16
_MOST_HEADERS = 200  # A short one takes twenty times its bytes in memory.
_MOST_PIPELINED = 256
_HEAD_TOO_LARGE = b"431 Request Header Fields Too Large"


class _Output:
    """What responses write to. A head that goes with its body saves a system call and a packet."""

    def __init__(self, transport: Transport) -> None:
        self.close, self.is_closing, self._write = transport.close, transport.is_closing, transport.write
        self.holds_next = False
        """Whether the next write is to wait for the one after it."""
        self._held = b""

    def write(self, data: bytes) -> None:
        if self.holds_next:
            self._held, self.holds_next = data, False
        else:
            held, self._held = self._held, b""
            self._write(held + data)


class Connection(HttpToolsProtocol):
    """A request finds its own as `scope["state"]["connection"]`."""

    def __init__(self, config: Config, state: ServerState, sending: Waiting, reading: Waiting) -> None:
        """It is among `sending` while its client owes a request, and `reading` while that does not read."""
        super().__init__(config, state, {"connection": self})
        self.sender = Sender()
        self.body_being_sent = b""
        self._sending, self._reading = sending, reading
        self._unanswered: deque[RequestResponseCycle] = deque()
        self._head_bytes = 0

    @property
    def is_body_due(self) -> bool:
        """Whether the client has yet to send some of the request that is being answered."""
        return self._unanswered[0].more_body and not self.sender.has_left

    def cut(self) -> None:
        self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.output = _Output(transport)
        self._sending.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        for cycle in self._unanswered:  # uvicorn tells only the last of them.
            cycle.disconnected = True
        self.sender.has_left = True
        self._sending.discard(self)
        self._reading.discard(self)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._reading.add(self, self.body_being_sent)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._reading.discard(self)

    def data_received(self, data: Any) -> None:
        self._head_bytes += len(data)  # until the parser finds the end of a head, or a part of a body
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except HttpParserError:
            self._refuse(b"400 Bad Request")
        if self._head_bytes > _MOST_HEAD_BYTES or len(self.headers or ()) > _MOST_HEADERS:
            self._refuse(_HEAD_TOO_LARGE)

    def on_headers_complete(self) -> None:
        read, self._head_bytes = self._head_bytes, 0  # What was read may hold a body too.
        if len(self.headers) > _MOST_HEADERS or (
            read > _MOST_HEAD_BYTES and sum(map(len, chain([self.url], *self.headers))) > _MOST_HEAD_BYTES
        ):
            self._refuse(_HEAD_TOO_LARGE)
            raise HttpParserError  # This stops the parser, which would go on to the body.
        if len(self._unanswered) >= _MOST_PIPELINED:
            self.cut()
            raise HttpParserError
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self.cycle.transport = cast(Transport, self.output)
            self._unanswered.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            if self._unanswered:
                self._sending.discard(self)

    def on_response_complete(self) -> None:
        self._unanswered.popleft()
        if not self._unanswered or self._unanswered[0].more_body:
            self._sending.add(self)
        if self._unanswered:
            super().on_response_complete()
        else:  # uvicorn would also set a timer for the idle connection, which is slow and not needed.
            self.flow.resume_reading()

    def _decline_upgrade(self, rest: bytes) -> None:
        """Read the request again without its offer of another protocol, at which the parser has stopped.

        Java's client offers HTTP/2 with every request by default, and its bodies would be lost.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT" or self.transport.is_closing():  # CONNECT is such an offer in itself.
            return self._refuse(b"400 Bad Request")
        headers = b"".join(b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser, self._head_bytes = HttpRequestParser(self), 0
        return self.data_received(b"%s %s HTTP/%s\r\n%s\r\n%s" % (method, self.url, version, headers, rest))

    def _refuse(self, status: bytes) -> None:
        """End the connection. With a whole request unanswered, a status would be taken for its response."""
        if not self.transport.is_closing():
            if all(cycle.more_body and not cycle.response_started for cycle in self._unanswered):
                self.transport.write(
                    b"HTTP/1.1 %s\r\nconnection: close\r\ncontent-length: 0\r\n\r\n" % status
                )
            self.transport.close()
