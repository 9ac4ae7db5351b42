"""One client's connection. uvicorn alone would wait for a client for ever, and take a head of any length."""

from collections import deque
from typing import Any

from httptools import HttpParserUpgrade, HttpRequestParser
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

from somstream.daemon.calls import Sender
from somstream.daemon.http.waiting import Waiting

_MOST_HEAD_BYTES = 2**16
_MOST_PIPELINED = 256
_HEAD_TOO_LONG = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
)


class Connection(HttpToolsProtocol):
    """A request finds its own as `scope["state"]["connection"]`."""

    def __init__(self, config: Config, state: ServerState, sending: Waiting, reading: Waiting) -> None:
        """It is among `sending` while its client owes a request, and `reading` while that does not read."""
        super().__init__(config, state, {"connection": self})
        self.parser = _Parser(self)
        self.sender = Sender()
        self.body_being_sent = b""
        self._sending, self._reading = sending, reading
        self._unanswered: deque[RequestResponseCycle] = deque()
        self._head_bytes = 0

    def cut(self) -> None:
        self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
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
        super().data_received(data)
        if self._head_bytes > _MOST_HEAD_BYTES and not self.transport.is_closing():
            if not self._unanswered:
                self.transport.write(_HEAD_TOO_LONG)
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if len(self._unanswered) >= _MOST_PIPELINED:
            self.cut()
        elif not self.parser.should_upgrade():
            super().on_headers_complete()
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
        super().on_response_complete()

    def decline_upgrade(self, rest: bytes) -> None:
        """Read the request again without its offer of another protocol, after which the parser had stopped.

        Java's client offers HTTP/2 with every request by default, and its bodies would be lost.
        """
        if self.transport.is_closing():
            return None
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":  # That is such an offer in itself.
            return self.send_400_response("CONNECT is not served")
        headers = b"".join(b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = _Parser(self)
        return self.parser.feed_data(
            b"%s %s HTTP/%s\r\n%s\r\n%s" % (method, self.url, version, headers, rest)
        )


class _Parser(HttpRequestParser):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._connection = connection

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._connection.decline_upgrade(data[upgrade.args[0] :])
