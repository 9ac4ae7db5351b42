"""A listening socket, on which a function answers each request."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable, Sequence, Sized
from contextlib import suppress
from email.utils import formatdate
from http import HTTPStatus
from typing import Any

import uvloop
from msgspec import Struct
from uvicorn import Config
from uvicorn.server import ServerState

from somstream.daemon.http.connection import Connection
from somstream.daemon.http.waiting import Bounds, Waiting

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
"""These two are as ASGI has them."""
Headers = Sequence[tuple[bytes, bytes]]

_CHUNK_BYTES = 2**17
_HANDSHAKE = 10  # seconds. It is short, as the bounds apply to a connection only after it.
_LINGER = 1  # seconds, for the last responses


class Response(Struct, gc=False):
    body: bytes
    status: int
    headers: Headers


class Server:
    """It listens at once, and answers between `start` and `stop`, on the event loop that runs those."""

    def __init__(
        self,
        address: tuple[str, int],
        respond: Callable[[Scope, Receive], Awaitable[Response]],
        bounds: Bounds,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._socket = socket.create_server(
            address, family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=address[0] == "::"
        )
        # Connections inherit this. The system would otherwise hold megabytes for each that does not read.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _CHUNK_BYTES)
        host, port = self._socket.getsockname()[:2]
        self.url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        self._respond, self._tls, self._state = respond, tls, ServerState()
        self.requests: Sized = self._state.tasks
        """Those that are being answered."""
        self._sending, self._reading = Waiting(bounds), Waiting(bounds)
        self._config = Config(
            self._answer,
            interface="asgi3",
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,  # They would let a client claim to be on loopback.
        )

    async def start(self) -> None:
        self._listener = await asyncio.get_running_loop().create_server(
            lambda: Connection(self._config, self._state, self._sending, self._reading),
            sock=self._socket,
            backlog=socket.SOMAXCONN,
            ssl=self._tls,
            ssl_handshake_timeout=_HANDSHAKE if self._tls else None,
        )
        self._tick()

    async def stop(self) -> None:
        self._listener.close()
        self._next_tick.cancel()
        connections = self._state.connections
        for connection in list(connections):
            connection.shutdown()  # It closes once its response has gone.
        for _ in range(100):
            await asyncio.sleep(_LINGER / 100 if connections else 0)
        for connection in list(connections):
            connection.transport.abort()
        await asyncio.sleep(0)

    def _tick(self) -> None:
        self._next_tick = asyncio.get_running_loop().call_later(1, self._tick)
        self._state.default_headers = [(b"date", formatdate(usegmt=True).encode())]
        self._sending.cut_overdue()
        self._reading.cut_overdue()

    async def _answer(self, scope: Scope, receive: Receive, send: Callable[[Any], Awaitable[None]]) -> None:
        try:
            response = await self._respond(scope, receive)
        except asyncio.CancelledError:  # The loop is closing, and uvicorn would log that as a fault.
            response = Response(b"", HTTPStatus.SERVICE_UNAVAILABLE, ())
        body, connection = response.body, scope["state"]["connection"]
        headers = [*response.headers, (b"content-length", b"%d" % len(body))]
        connection.body_being_sent = body
        connection.output.holds_next = scope["method"] != "HEAD"
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        start = 0
        while len(body) - start > _CHUNK_BYTES:
            chunk = body[start : (start := start + _CHUNK_BYTES)]
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        rest = body[start:]
        if response.status >= 400 and connection.is_body_due:
            # The response's end may close the connection, and a client that still sends would see only that.
            await send({"type": "http.response.body", "body": rest, "more_body": True})
            rest = b""
            with suppress(asyncio.CancelledError):
                while connection.is_body_due:
                    await receive()
        await send({"type": "http.response.body", "body": rest})
        connection.body_being_sent = b""


class ServerThread:
    """Runs a server on a thread of its own, from the moment it is made."""

    def __init__(self, server: Server) -> None:
        self._loop, self._closed = uvloop.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[server], name="http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    def _run(self, server: Server) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(server.start())
            runner.run(self._closed.wait())
            runner.run(server.stop())
