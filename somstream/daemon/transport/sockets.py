"""The daemon's ZeroMQ sockets, bound safely."""

import socket
from pathlib import Path

import zmq

from somstream.daemon.config import Config
from somstream.daemon.keys import Keyring
from somstream.daemon.transport.connections import Connections
from somstream.protocol.errors import BadRequest, Conflict

Socket = zmq.Socket[bytes]

_INCOMING, _OUTGOING = 256, 16_384  # messages for each peer
INGESTED_IN_ZEROMQ = 4
_LINGER = 1000  # ms, for the last replies


class Sockets:
    def __init__(self, config: Config, keyring: Keyring | None) -> None:
        self.context: zmq.Context[Socket] = zmq.Context()
        self.addresses: dict[str, str] = {}
        self._config, self.keyring = config, keyring
        self.connections: dict[str, Connections] = {}
        self._bound: list[Socket] = []
        if keyring is not None:
            keyring.guard(self.context)
        try:
            self.requests = self._bind("requests", zmq.ROUTER, config.bind)
            self.ingest = self._bind("ingest", zmq.PULL, config.ingest) if config.ingest else None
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
        bound.backlog = 1024
        bound.ipv6 = "[" in endpoint
        if kind == zmq.ROUTER:
            bound.router_mandatory = 1
        elif kind == zmq.PULL:
            # Requests are always read, if only to say `busy`. Ingested ones wait in ZeroMQ, so few may.
            bound.rcvhwm = INGESTED_IN_ZEROMQ
        else:
            bound.xpub_verbose = 1  # Each subscription is shown to us, with its key.
        if self.keyring is not None:
            self.keyring.secure(bound)
        path = Path(endpoint.removeprefix("ipc://")) if endpoint.startswith("ipc://") else None
        if path is not None:
            _require_free(path)
        try:
            bound.bind(endpoint.replace("tcp://localhost:", "tcp://127.0.0.1:"))
        except zmq.ZMQError as error:
            fault = Conflict if error.errno == zmq.EADDRINUSE else BadRequest
            raise fault(
                f"cannot listen for {purpose} on {endpoint}: {zmq.strerror(error.errno or 0)}"
            ) from None
        self.addresses[purpose] = bound.getsockopt_string(zmq.LAST_ENDPOINT)
        return bound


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
