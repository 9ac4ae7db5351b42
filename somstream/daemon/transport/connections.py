"""The connections behind ZeroMQ's sockets: who has left, how much ZeroMQ holds for each, and cutting one.

ZeroMQ offers none of this. Its limits count messages, not bytes, and it collects a message of any number of
frames before it shows one. But it does report each connection's descriptor, and the system knows the rest.
"""

import fcntl
import os
import select
import socket
import struct
import sys
import termios
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import zmq
from zmq.utils.monitor import recv_monitor_message

from somstream.daemon.calls import Sender, log
from somstream.daemon.monitoring import Meters

_TCP_TOTALS = struct.Struct("120xQQ")  # in Linux's TCP_INFO: bytes sent and acknowledged, and bytes received
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
_KNOWN_AFTER_CLOSING = 60  # seconds, since its last messages may still wait to be read


def _tcp_totals(opened: socket.socket) -> tuple[int, ...]:
    if sys.platform != "linux":
        return 0, 0
    info = opened.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_TOTALS.size)
    acknowledged, received = _TCP_TOTALS.unpack(info.ljust(_TCP_TOTALS.size, b"\0"))
    # What still lies in the system's buffer has not reached ZeroMQ.
    return acknowledged, received - int.from_bytes(
        fcntl.ioctl(opened, termios.FIONREAD, bytes(4)), sys.byteorder
    )


def _path_of(address: str | bytes) -> str:
    """Of a Unix socket, as ZeroMQ writes it: an abstract one starts with @ in place of a zero."""
    return "ipc://" + os.fsdecode(address).replace("\0", "@")


class Connection(Sender):
    """Its reader and its writer add their bytes to `read` and `written`, which `held_bytes` resets."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self.descriptor = descriptor
        self.routing_ids: list[bytes] = []
        self.read = self.written = 0
        self._stalls = self._acknowledged_at_stall = 0
        self._unread = self._unsent = self._received = self._acknowledged = 0
        self.address = self.own_address = None
        with self._socket() as opened:
            if opened:
                self.address, self.own_address = opened.getpeername(), opened.getsockname()

    def held_bytes(self) -> int:
        """What has arrived but has not been read, and the reverse. 0 where the system does not tell."""
        with self._socket() as opened:
            acknowledged, received = _tcp_totals(opened) if opened else (0, 0)
            if received > 0:
                # Framing is only estimated, on the safe side, so the error is dropped before it adds up.
                self._unread = max(self._unread + received - self._received - self.read, 0)
                self._unsent = max(self._unsent + self.written - (acknowledged - self._acknowledged), 0)
                self._received, self._acknowledged, self.read, self.written = received, acknowledged, 0, 0
        return self._unread + self._unsent

    def count_stall(self, unless_moving: bool) -> int:
        """How many calls in a row have found its buffer full. `unless_moving` excuses a slow link."""
        poller, acknowledged = select.poll(), 0
        poller.register(self.descriptor, select.POLLOUT)
        with self._socket() as opened:
            acknowledged = _tcp_totals(opened)[0] if opened and unless_moving else 0
        is_stalled = not poller.poll(0) and acknowledged == self._acknowledged_at_stall
        self._stalls, self._acknowledged_at_stall = self._stalls + 1 if is_stalled else 0, acknowledged
        return self._stalls

    def cut(self, reason: str, meters: Meters) -> None:
        """ZeroMQ then finds it broken, and frees what it held. A sound client connects again."""
        log.warning("cut the connection from %s: %s", self.address or "this machine", reason)
        meters.cut_connections += 1
        self.has_left = True
        with self._socket() as opened:
            if opened:
                opened.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def _socket(self) -> Iterator[socket.socket | None]:
        """ZeroMQ's own socket, borrowed. None if it has closed, or its number has gone to another."""
        try:
            borrowed = socket.socket(fileno=self.descriptor)
        except (OSError, ValueError):
            yield None
            return
        try:
            is_same = False
            with suppress(OSError):
                is_same = self.address in (None, borrowed.getpeername())
            with suppress(OSError):
                yield borrowed if is_same else None
        finally:
            borrowed.detach()


def cut_stalled(
    connections: Iterable[Connection], checks: int, reason: str, meters: Meters, unless_moving: bool = False
) -> None:
    """Cut those that have taken no more bytes at this many checks in a row."""
    for connection in connections:
        if connection.count_stall(unless_moving) >= checks:
            connection.cut(reason, meters)


class Connections:
    """Those of one socket. It must be made before the socket is bound."""

    def __init__(self, bound: zmq.Socket[bytes]) -> None:
        self.by_routing_id: dict[bytes, Connection] = {}
        self._open: dict[int, Connection] = {}
        self._closed: deque[tuple[float, Connection]] = deque()
        self._bound, self._unknown = bound, Connection(-1)
        address = f"inproc://connections-{id(self)}"
        bound.monitor(address, zmq.Event.ACCEPTED | zmq.Event.DISCONNECTED)
        self.reports = bound.context.socket(zmq.PAIR)
        self.reports.rcvhwm = 0  # A full monitor would stall every socket.
        self.reports.connect(address)

    def __iter__(self) -> Iterator[Connection]:
        return (connection for connection in self._open.values() if not connection.has_left)

    def update(self) -> None:
        """Take note of the connections that came and went."""
        while self.reports.get(_EVENTS) & _READABLE:
            report = recv_monitor_message(self.reports)
            descriptor = int(report["value"])
            if report["event"] == zmq.Event.ACCEPTED:
                self._at(descriptor)
            elif closed := self._open.pop(descriptor, None):
                self._close(closed)
        while self._closed and time.monotonic() - self._closed[0][0] > _KNOWN_AFTER_CLOSING:
            for routing_id in self._closed.popleft()[1].routing_ids:
                del self.by_routing_id[routing_id]

    def of(self, frame: zmq.Frame) -> Connection | None:
        """Where a frame came from, unless that has closed."""
        self.update()
        try:
            return self._at(frame.get(zmq.SRCFD))
        except zmq.ZMQError:
            return None

    def _at(self, descriptor: int) -> Connection | None:
        """The open connection with this descriptor, if there is one.

        One of ZeroMQ's threads accepts it and another reads it, so its first message, or even its end, may
        come before the report of its start. The system is therefore asked whether it leads to this socket.
        """
        if descriptor not in self._open:
            connection, endpoint = Connection(descriptor), self._bound.getsockopt_string(zmq.LAST_ENDPOINT)
            own = connection.own_address
            if own and endpoint.endswith(f":{own[1]}" if isinstance(own, tuple) else _path_of(own)):
                self._open[descriptor] = connection
        return self._open.get(descriptor)

    def identify(self, routing_id: bytes, frame: zmq.Frame) -> Connection:
        """The connection of a routing id that is not in `by_routing_id`."""
        connection = self.of(frame)
        if not routing_id.startswith(b"\0"):  # The client chose this id, so it may use it again for another.
            return connection or self._unknown
        connection = self.by_routing_id[routing_id] = connection or self._close(Connection(-1))
        connection.routing_ids.append(routing_id)
        return connection

    def _close(self, connection: Connection) -> Connection:
        connection.has_left = True
        self._closed.append((time.monotonic(), connection))
        return connection
