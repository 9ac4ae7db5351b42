"""A small read-only HTTP server, on which a slow client takes no thread and cannot keep out another."""

import asyncio
import http.client
import io
import logging
import re
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

_CONNECTIONS = 256  # that have yet to send their request, and as many that have yet to read their response
_MAX_HEAD_BYTES, _MAX_UNREAD_BYTES, _CHUNK_BYTES = 2**16, 2**26, 2**17
_CLIENT_SECONDS = 10  # to send a request, and to read each chunk of the response
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

_log = logging.getLogger(__name__)


class Request(NamedTuple):
    path: str
    query: dict[str, str]
    peer: str
    """The client's IP address."""
    host: str
    """The Host header."""


class Response(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK

    def head(self) -> bytes:
        headers = {"Content-Type": self.content_type, "Content-Length": len(self.body)} | _HEADERS
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.0 {self.status.value} {self.status.phrase}\r\n{lines}\r\n".encode()


def plain(text: str, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(f"{text}\n".encode(), status=status)


class _WaitingForClients:
    """Connections that wait for their clients. A new one that does not fit ends the longest wait."""

    def __init__(self) -> None:
        self._bodies: dict[asyncio.Task[Any], bytes] = {}

    async def wait(self, step: Awaitable[Any], body: bytes = b"") -> Any:
        """The result of `step`, during which the connection keeps `body` in memory."""
        task = asyncio.current_task()
        assert task is not None
        self._bodies[task] = body
        while len(self._bodies) > _CONNECTIONS or (body and self._bytes_beside(body) > _MAX_UNREAD_BYTES):
            oldest = next(iter(self._bodies))
            del self._bodies[oldest]
            oldest.cancel()
        try:
            async with asyncio.timeout(_CLIENT_SECONDS):
                return await step
        finally:
            self._bodies.pop(task, None)

    def _bytes_beside(self, body: bytes) -> int:
        """A body that several connections share counts once."""
        return sum({id(other): len(other) for other in self._bodies.values() if other is not body}.values())


class Server:
    """Answers GET and HEAD with `respond`, which runs on the server's one thread and must not block."""

    def __init__(self, host: str, port: int, respond: Callable[[Request], Awaitable[Response]]) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server(
            (host, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=host == "::"
        )
        self._socket.setblocking(False)
        # Connections inherit this. The system would otherwise hold megabytes for each that does not read.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _CHUNK_BYTES)
        self._respond = respond
        self._receiving, self._sending = _WaitingForClients(), _WaitingForClients()
        self._loop, self._closed = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="http", daemon=True)

    @property
    def url(self) -> str:
        host, port = self._socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    def _run(self) -> None:
        with self._socket, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            self._loop.create_task(self._accept())
            runner.run(self._closed.wait())

    async def _accept(self) -> None:
        while True:
            try:
                connection, address = await self._loop.sock_accept(self._socket)
            except OSError:  # As when the process has no descriptor left.
                await asyncio.sleep(0.05)
                continue
            self._loop.create_task(self._serve(connection, address[0]))
            await asyncio.sleep(0)  # So that a flood of new connections leaves the others their turns.

    async def _serve(self, connection: socket.socket, peer: str) -> None:
        # A client that hangs up or times out is no news. A task that ended as cancelled would keep its
        # traceback, and so the response, until a garbage collection.
        with connection, suppress(OSError, asyncio.CancelledError):
            head = await self._receiving.wait(self._read_head(connection))
            response, wants_body = await self._answer(head, peer), not head.startswith(b"HEAD ")
            await self._sending.wait(self._loop.sock_sendall(connection, response.head()), response.body)
            for start in range(0, len(response.body) if wants_body else 0, _CHUNK_BYTES):
                chunk = memoryview(response.body)[start : start + _CHUNK_BYTES]
                await self._sending.wait(self._loop.sock_sendall(connection, chunk), response.body)

    async def _read_head(self, connection: socket.socket) -> bytearray:
        head, searched = bytearray(), 0
        while not _END_OF_HEAD.search(head, searched) and len(head) < _MAX_HEAD_BYTES:
            searched = len(head) - 2
            if not (data := await self._loop.sock_recv(connection, 4096)):
                raise ConnectionResetError
            head += data
        return head

    async def _answer(self, head: bytearray, peer: str) -> Response:
        if len(head) >= _MAX_HEAD_BYTES:
            return plain("the request is too long", HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        lines = io.BytesIO(head)
        try:
            method, target, _ = lines.readline().decode("latin-1").split()
            host = http.client.parse_headers(lines).get("Host", "")
        except (ValueError, http.client.HTTPException):
            return plain("this is not an HTTP request", HTTPStatus.BAD_REQUEST)
        if method not in ("GET", "HEAD"):
            return plain("only GET and HEAD are served", HTTPStatus.NOT_IMPLEMENTED)
        path, _, query = target.partition("?")
        try:
            return await self._respond(Request(path, dict(parse_qsl(query)), peer, host))
        except Exception:
            _log.exception("could not answer an HTTP request for %.80r", path)
            return plain("internal error; see the daemon's log", HTTPStatus.INTERNAL_SERVER_ERROR)
