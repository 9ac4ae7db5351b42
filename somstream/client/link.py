"""One ZeroMQ socket to a daemon, with its keys, and what has happened to its connection."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import zmq
from msgspec import Struct
from zmq.auth.certs import load_certificate
from zmq.utils.monitor import recv_monitor_message

from somstream.protocol.errors import BadRequest, Forbidden

TICK = 0.02
"""Seconds of waiting between looks at the connection and the deadline."""

_REFUSED = zmq.Event.HANDSHAKE_FAILED_AUTH | zmq.Event.HANDSHAKE_FAILED_PROTOCOL
_WATCHED = (
    _REFUSED | zmq.Event.HANDSHAKE_FAILED_NO_DETAIL | zmq.Event.HANDSHAKE_SUCCEEDED | zmq.Event.DISCONNECTED
)


class Keys(Struct, frozen=True):
    """What a client needs for CURVE."""

    folder: Path
    public: bytes
    server: bytes
    secret: bytes

    def __repr__(self) -> str:
        return f"Keys({str(self.folder)!r})"

    @staticmethod
    def load(folder: str | os.PathLike[str]) -> "Keys":
        path = Path(folder).expanduser()
        with suppress(OSError, ValueError, IndexError):
            public, secret = load_certificate(path / "client.key_secret")
            server, _ = load_certificate(path / "server.key")
            if secret and len(public) == len(secret) == len(server) == 40:
                return Keys(path, public, server, secret)
        raise BadRequest(
            f"{path} lacks a readable client.key_secret and server.key; "
            "give the folder DIR/NAME that `somstream keygen DIR --client NAME` makes"
        )


class Link:
    """A connected socket, for one thread at a time."""

    def __init__(self, kind: zmq.SocketType, endpoint: str, keys: Keys | None) -> None:
        self.endpoint = endpoint
        self.reached = False
        self._keys = keys
        self._handshake_broke = False
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        self.socket = socket = context.socket(kind)
        socket.linger = 0
        socket.immediate = 1  # Otherwise a request would wait in the socket and arrive after its timeout.
        socket.rcvtimeo = round(TICK * 1000)
        socket.reconnect_ivl = 20
        socket.reconnect_ivl_max = 250
        socket.tcp_keepalive = 1
        socket.tcp_keepalive_idle = 60
        socket.ipv6 = "[" in endpoint
        self._monitor = context.socket(zmq.PAIR)
        self._monitor.rcvhwm = 0  # A full monitor would stall every socket of the process.
        reports = f"inproc://somstream-{uuid4().hex}"
        socket.monitor(reports, _WATCHED)
        self._monitor.connect(reports)
        try:
            if keys:
                socket.curve_publickey, socket.curve_secretkey = keys.public, keys.secret
                socket.curve_serverkey = keys.server
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise BadRequest(
                f"cannot connect to {endpoint!r}: {error.strerror}; an endpoint looks like tcp://HOST:PORT"
            ) from None

    async def ready(self, events: int, seconds: float = TICK) -> None:
        """Wait until the socket may be ready for one of the poll `events`, or for `seconds`."""
        if self.socket.poll(0, events):
            return
        # Not zmq.asyncio, whose sockets stay tied to one event loop between calls.
        loop, descriptor, woken = asyncio.get_running_loop(), self.socket.fileno(), asyncio.Event()
        timer = loop.call_later(seconds, woken.set)
        loop.add_reader(descriptor, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
            loop.remove_reader(descriptor)

    def was_cut(self) -> bool:
        """Whether the connection broke since the last call. Raises `Forbidden` if the daemon refused it."""
        events = zmq.Event(0)
        while self._monitor.poll(0):
            events |= recv_monitor_message(self._monitor)["event"]
        if events & zmq.Event.HANDSHAKE_FAILED_AUTH and self._keys:
            raise Forbidden(
                f"the daemon at {self.endpoint} refused the key in {self._keys.folder}: "
                "it is not on the allow-list"
            )
        if events & _REFUSED:
            raise Forbidden(f"the daemon at {self.endpoint} refused the connection; {self._key_advice()}")
        if events & zmq.Event.HANDSHAKE_SUCCEEDED:
            self.reached, self._handshake_broke = True, False
        elif events & zmq.Event.HANDSHAKE_FAILED_NO_DETAIL:
            self._handshake_broke = True
        return bool(events & zmq.Event.DISCONNECTED)

    def silence(self, seconds: float) -> str:
        """The likeliest reason why nothing came."""
        if self._handshake_broke:
            return (
                f"{self.endpoint} breaks off the handshake; if that is the right port, {self._key_advice()}"
            )
        if self.reached:
            return f"the daemon at {self.endpoint} did not answer within {seconds:g} s"
        return f"found no daemon at {self.endpoint} within {seconds:g} s; is `somstream serve` running?"

    def _key_advice(self) -> str:
        if self._keys:
            return f"check that it runs with --keys, and that {self._keys.folder / 'server.key'} is its key"
        return "it seems to require keys: give this client's folder from `somstream keygen`"

    def close(self) -> None:
        if not self.socket.closed:
            self.socket.disable_monitor()
        self._monitor.close(0)
        self.socket.close()
