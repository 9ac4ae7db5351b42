"""Holds up the senders to the ingest socket by bytes, which ZeroMQ cannot.

ZeroMQ takes a number of messages from every sender, whatever their size, and keeps them after the sender has
gone. So senders connect here instead, and their bytes are passed on unread while the queue has room. While
it has none, they wait as they would for any slow reader, and nothing is lost.
"""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

_CHUNK = 2**18  # bytes
_LOOK_AGAIN = 0.005  # seconds
_MOST_UNREAD = 2**23  # bytes


class Gate:
    def __init__(self, listener: socket.socket, inner: str) -> None:
        """`inner` is the endpoint to which ZeroMQ's own socket is bound."""
        self._listener, self._tasks = listener, set[asyncio.Task[None]]()
        scheme, _, place = inner.partition("://")
        host, _, port = place.rpartition(":")
        self._inner = (socket.AF_UNIX, place) if scheme == "ipc" else (socket.AF_INET, (host, int(port)))
        self.thread: threading.Thread | None = None
        self.unread = 0
        """Bytes passed on since the daemon last found the socket empty. The queue does not show them yet."""

    def start(self, is_open: Callable[[], bool]) -> None:
        self._is_open, self._waiting = is_open, asyncio.Lock()
        self.thread = threading.Thread(target=asyncio.run, args=[self._accept()], name="gate", daemon=True)
        self.thread.start()

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        self._listener.setblocking(False)
        while True:
            try:
                sender, _ = await loop.sock_accept(self._listener)
            except OSError:  # It gave up meanwhile, or no descriptor is free just now.
                await asyncio.sleep(0.1)
            else:
                self._tasks.add(task := loop.create_task(self._serve(sender)))
                task.add_done_callback(self._tasks.discard)

    async def _serve(self, sender: socket.socket) -> None:
        loop, (family, address) = asyncio.get_running_loop(), self._inner
        with suppress(OSError), sender, socket.socket(family) as inner:
            inner.setblocking(False)
            if family != socket.AF_UNIX:
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._wait_for_room()
            await loop.sock_connect(inner, address)
            await asyncio.gather(self._pass_on(sender, inner, gated=True), self._pass_on(inner, sender))

    async def _pass_on(self, source: socket.socket, target: socket.socket, gated: bool = False) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            while data := await loop.sock_recv(source, _CHUNK):
                if gated:
                    await self._wait_for_room()
                    self.unread += len(data)
                await loop.sock_sendall(target, data)
                await asyncio.sleep(0)  # Senders take turns.
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    async def _wait_for_room(self) -> None:
        async with self._waiting:  # One looks for all, and they go on in the order in which they came.
            while self.unread > _MOST_UNREAD or not self._is_open():
                await asyncio.sleep(_LOOK_AGAIN)
