"""The daemon's ZeroMQ sockets, bound safely."""

import os
import socket
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

from somstream.daemon.config import Config
from somstream.daemon.keys import Keyring
from somstream.daemon.transport.connections import Connections
from somstream.daemon.transport.gate import Gate
from somstream.protocol.errors import BadRequest, Conflict

Socket = zmq.Socket[bytes]

_INCOMING, _OUTGOING = 256, 16_384  # messages for each peer
# ZeroMQ's thread reads all that one connection has ready before it turns to the next. So connections are
# spread over several, and little can be ready, or a flood would delay other requests by many milliseconds.
_IO_THREADS, _RECEIVE_BUFFER = 8, 2**18
_BACKLOG = 1024
_LINGER = 1000  # ms, for the last replies


class Sockets:
    def __init__(self, config: Config, keyring: Keyring | None) -> None:
        self.context: zmq.Context[Socket] = zmq.Context(_IO_THREADS)
        self.addresses: dict[str, str] = {}
        self._config, self.keyring = config, keyring
        self.connections: dict[str, Connections] = {}
        self._bound: list[Socket] = []
        self.gate: Gate | None = None
        if keyring is not None:
            keyring.guard(self.context)
        try:
            self.requests = self._bind("requests", zmq.ROUTER, config.bind)
            self.ingest = self._bind_behind_gate(config.ingest) if config.ingest else None
            self.events = self._bind("events", zmq.XPUB, config.events) if config.events else None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for each in self._bound:
            each.disable_monitor()
            each.close(_LINGER)
        self.context.term()

    def _bind(self, purpose: str, kind: zmq.SocketType, endpoint: str) -> Socket:
        bound = self.context.socket(kind)
        connections = self.connections[purpose] = Connections(bound)
        self._bound += bound, connections.reports
        bound.rcvhwm, bound.sndhwm = _INCOMING, _OUTGOING
        # Past this, ZeroMQ cuts the connection without a word. Below it, we can say too_large.
        bound.maxmsgsize = 4096 if kind == zmq.XPUB else 2 * self._config.limits.message_bytes + 2**24
        bound.zap_domain = b"somstream"  # Even with no keys: it keeps HTTP from passing as ZMTP 1.
        bound.tcp_keepalive, bound.tcp_keepalive_idle = 1, 60
        bound.backlog, bound.rcvbuf = _BACKLOG, _RECEIVE_BUFFER
        bound.ipv6 = "[" in endpoint
        if kind == zmq.ROUTER:
            bound.router_mandatory = 1
        elif kind == zmq.XPUB:
            bound.xpub_verbose = 1  # Each subscription is shown to us, with its key.
        if self.keyring is not None:
            self.keyring.secure(bound)
        self.addresses[purpose] = _listen(bound, endpoint, purpose)
        return bound

    def _bind_behind_gate(self, endpoint: str) -> Socket:
        """The socket itself is bound where only those could reach it who can reach the gate."""
        private = f"{endpoint}.in" if endpoint.startswith("ipc:") else "tcp://127.0.0.1:*"
        bound = self._bind("ingest", zmq.PULL, private)
        inner = self.addresses["ingest"]
        # ZeroMQ makes the gate's listener too, so that an endpoint means here what it means elsewhere.
        with zmq.Context() as context, context.socket(zmq.PULL) as maker:
            maker.backlog, maker.ipv6, maker.linger = _BACKLOG, "[" in endpoint, 0
            maker.plain_server = True  # It lets no one in meanwhile.
            with maker.get_monitor_socket(zmq.Event.LISTENING) as reports:
                self.addresses["ingest"] = _listen(maker, endpoint, "ingest")
                listener = socket.socket(fileno=os.dup(int(recv_monitor_message(reports)["value"])))
        self.gate = Gate(listener, inner)
        return bound


def _listen(bound: Socket, endpoint: str, purpose: str) -> str:
    """Bind, and return the endpoint with its real port."""
    if endpoint.startswith("ipc://"):
        _require_free(Path(endpoint.removeprefix("ipc://")))
    try:
        bound.bind(endpoint.replace("tcp://localhost:", "tcp://127.0.0.1:"))
    except zmq.ZMQError as error:
        fault = Conflict if error.errno == zmq.EADDRINUSE else BadRequest
        raise fault(f"cannot listen for {purpose} on {endpoint}: {zmq.strerror(error.errno or 0)}") from None
    return bound.getsockopt_string(zmq.LAST_ENDPOINT)


def _require_free(path: Path) -> None:
    """ZeroMQ would replace whatever is there."""
    if not path.exists():
        return
    if not path.is_socket():
        raise Conflict(f"cannot listen on ipc://{path}: a file is in the way")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            return
    raise Conflict(f"cannot listen on ipc://{path}: it is already in use")
