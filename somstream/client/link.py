"""One ZeroMQ socket to a daemon, with its keys, and what has happened to its connection."""

import asyncio
import os
import re
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

import zmq
from msgspec import Struct
from zmq.auth.certs import load_certificate
from zmq.utils.monitor import recv_monitor_message

from somstream.protocol.clock import uptime
from somstream.protocol.errors import BadRequest, Forbidden, Unavailable

TICK = 0.02
"""Seconds of waiting between looks at the connection and the deadline."""

_REFUSED = zmq.Event.HANDSHAKE_FAILED_AUTH | zmq.Event.HANDSHAKE_FAILED_PROTOCOL
_WATCHED = (
    _REFUSED | zmq.Event.HANDSHAKE_FAILED_NO_DETAIL | zmq.Event.HANDSHAKE_SUCCEEDED | zmq.Event.DISCONNECTED
)

_HOST_NAME = re.compile(r"tcp://(?![\d.]+:)[^\[]+")
_IPV4_HEAD_START = 0.1  # seconds
_DESCRIPTORS = 10  # what a process's first link takes, with ZeroMQ's threads

_watchers = ThreadPoolExecutor(256, "somstream-watcher")  # It starts threads only as they are needed.


@cache
def _context_of(process: int) -> "zmq.Context[zmq.Socket[bytes]]":
    """Not the process's shared context, which holds only 1,023 sockets. A forked child needs its own."""
    context = zmq.Context()
    context.set(zmq.MAX_SOCKETS, context.get(zmq.SOCKET_LIMIT))
    return context


def _require_descriptors() -> None:
    """Without them, ZeroMQ would abort the process, or fail to connect and not say why."""
    with ExitStack() as spare:
        for _ in range(_DESCRIPTORS):
            spare.callback(os.close, os.open(os.devnull, os.O_RDONLY))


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

    def __init__(
        self, endpoint: str, keys: Keys | None, topic: str | None = None, ipv6: bool = False
    ) -> None:
        """With a `topic` it subscribes to events, and without one it carries requests."""
        self.endpoint = endpoint
        self.reached = False
        self._keys, self._topic = keys, topic
        self._handshake_broke = False
        self._rival: Link | None = None
        self._rival_at = uptime() + _IPV4_HEAD_START if _HOST_NAME.fullmatch(endpoint) and not ipv6 else None
        try:
            _require_descriptors()
            self._open(ipv6 or "[" in endpoint)
        except (OSError, zmq.ZMQError) as error:
            raise Unavailable(
                f"this process has no file descriptors left to connect to {endpoint} ({error.strerror}); "
                "close some files, share one client, or raise `ulimit -n`"
            ) from None

    def _open(self, ipv6: bool) -> None:
        context, endpoint, keys = _context_of(os.getpid()), self.endpoint, self._keys
        self.socket = socket = context.socket(zmq.DEALER if self._topic is None else zmq.SUB)
        if self._topic is not None:
            socket.subscribe(self._topic)
        socket.linger = 0
        socket.immediate = 1  # Otherwise a request would wait in the socket and arrive after its timeout.
        socket.rcvtimeo = round(TICK * 1000)
        socket.reconnect_ivl = 20
        socket.reconnect_ivl_max = 250
        socket.tcp_keepalive = 1
        socket.tcp_keepalive_idle = 60
        socket.ipv6 = ipv6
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
        try:
            loop.add_reader(descriptor, woken.set)
        except NotImplementedError:  # Windows' default loop cannot watch a descriptor, so a thread does.
            await loop.run_in_executor(_watchers, select.select, [descriptor], [], [], seconds)
            return
        timer = loop.call_later(seconds, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
            loop.remove_reader(descriptor)

    def has_news(self) -> bool:
        """Whether anything has happened to the connection since the last `was_cut`."""
        return bool(self._monitor.poll(0))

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
            self._drop_rival()
        elif events & zmq.Event.HANDSHAKE_FAILED_NO_DETAIL:
            self._handshake_broke = True
        cut = bool(events & zmq.Event.DISCONNECTED)
        if self._rival_at is not None and uptime() > self._rival_at:
            return self._try_ipv6() or cut
        return cut

    def _try_ipv6(self) -> bool:
        """ZeroMQ tries only one kind of a name's addresses, so a second socket tries the other kind.

        The first to get through is kept. The result says whether that was the second.
        """
        rival = self._rival = self._rival or Link(self.endpoint, self._keys, self._topic, ipv6=True)
        rival.was_cut()
        self._handshake_broke |= rival._handshake_broke
        if not rival.reached:
            return False
        self.socket, rival.socket = rival.socket, self.socket
        self._monitor, rival._monitor = rival._monitor, self._monitor
        self.reached, self._handshake_broke = True, False
        self._drop_rival()
        return True

    def _drop_rival(self) -> None:
        if self._rival:
            self._rival.close()
        self._rival = self._rival_at = None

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
        self._drop_rival()
        if not self.socket.closed:
            self.socket.disable_monitor()
        self._monitor.close(0)
        self.socket.close()
