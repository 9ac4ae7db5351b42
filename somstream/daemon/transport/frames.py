"""What the request and events sockets share: sending frames without waiting, within a budget."""

from collections.abc import Callable
from typing import Any

import msgpack
import msgspec
import numpy as np
import zmq

from somstream.daemon.budget import Budget
from somstream.daemon.calls import Sender
from somstream.formats.sealed import long_binary_header
from somstream.protocol.arrays import is_packed, plain_scalar

# Plain integers and the compiled method: pyzmq's enums and wrapper cost more than a send itself.
DONTWAIT, MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
send_frame: Callable[..., object] = zmq.backend.Socket.send
to_msgpack = msgspec.msgpack.Encoder(enc_hook=plain_scalar).encode

TRACKED_FROM = 4096
"""Bytes, below which a message is not worth following until it has left."""


def large_to_msgpack(fields: dict[str, Any]) -> Any:
    """`to_msgpack` as a buffer. NumPy does the copying, since it lets other threads run meanwhile."""
    pieces = [msgpack.Packer().pack_map_header(len(fields))]
    for name, value in fields.items():
        if is_packed(value):
            # With `data` last and empty, the map ends in the two bytes of an empty binary.
            head = to_msgpack({"dtype": value["dtype"], "shape": value["shape"], "data": b""})[:-2]
            pieces += to_msgpack(name), head, long_binary_header(len(value["data"])), value["data"]
        else:
            pieces += to_msgpack(name), to_msgpack(value)
    return np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces]).data


class Unsent:
    """Large messages count against their reader until ZeroMQ has let go of them."""

    def __init__(self, limit: int) -> None:
        self.budget = Budget(limit)
        self._tracked: list[tuple[zmq.MessageTracker, Sender | None, int]] = []

    def frame(self, reader: Sender | None, body: bytes, *, force: bool = False) -> zmq.Frame | None:
        """None if too much has not left."""
        if not self.budget.has_room(reader, len(body)) or len(self._tracked) % 64 == 63:
            self.update()
        if not self.budget.take(reader, len(body), force=force):
            return None
        frame = zmq.Frame(body, track=True, copy=False)
        assert frame.tracker is not None
        self._tracked.append((frame.tracker, reader, len(body)))
        return frame

    def update(self) -> None:
        tracked, self._tracked = self._tracked, []
        for tracker, reader, size in tracked:
            if tracker.done:
                self.budget.give_back(reader, size)
            else:
                self._tracked.append((tracker, reader, size))


def key_of(frame: zmq.Frame) -> str | None:
    try:
        return str(frame.get("User-Id"))
    except zmq.ZMQError:
        return None
