"""Peers that misbehave on purpose, on real loopback sockets."""

import threading
import time

import msgpack
import numpy as np
import zmq

from somstream.protocol.inputs import as_samples

CUT = object()
"""A script's answer that drops every connection, as a dying daemon does."""


def refusal(code, **details):
    return {"ok": False, "error": {"code": code, "message": f"scripted {code}", **details}}


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Peer:
    """A ROUTER that answers by `script(request)`: a reply, raw bytes, a list of them, None or CUT."""

    def __init__(self, script, endpoint="tcp://127.0.0.1:*"):
        self.script = script
        self.requests = []
        self.endpoint = endpoint
        self.connections, self.silenced = set(), set()
        """The connections that have sent something, and those whose requests are now ignored."""
        self._stopping = False
        self._bind()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._stopping = True
        self._thread.join()

    def _bind(self):
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.ipv6 = "[" in self.endpoint
        self._socket.bind(self.endpoint)
        self.endpoint = self._socket.last_endpoint.decode()

    def _serve(self):
        while not self._stopping:
            if self._socket.poll(10):
                *envelope, body = self._socket.recv_multipart()
                self.connections.add(envelope[0])
                if envelope[0] in self.silenced:
                    continue
                self.requests.append(request := msgpack.unpackb(body))
                self._answer(envelope, request, self.script(request))
        self._context.destroy(0)

    def _answer(self, envelope, request, answer):
        if answer is CUT:
            self._context.destroy(0)
            self._bind()
        elif answer is not None:
            for reply in answer if isinstance(answer, list) else [answer]:
                body = (
                    reply if isinstance(reply, bytes) else msgpack.packb({"id": request.get("id"), **reply})
                )
                self._socket.send_multipart([*envelope, body])


class Ledger:
    """The exactly-once rules of the protocol, over a list of what was learned."""

    def __init__(self, **limits):
        self.limits = limits
        self.released = []
        self.batches, self.labels, self.next_seq = [], [], {}

    @property
    def rows(self):
        return np.concatenate([batch.values for batch in self.batches]) if self.batches else np.empty((0, 0))

    def __call__(self, request):
        if request["op"] == "ping":
            return {"ok": True, "protocol": 1, "release": "9.9", "limits": {"novel_limit": 1, **self.limits}}
        if request["op"] == "release":
            self.released += [(model, id) for model, ids in request["producers"].items() for id in ids]
            return {"ok": True}
        expected = self.next_seq.get(request["producer"], 1)
        if request["seq"] > expected:
            return refusal("out_of_order", expected=expected)
        if request["seq"] == expected:
            self.next_seq[request["producer"]] = expected + 1
            samples = as_samples(request.get("x"), request.get("features"), request.get("episodes"))
            if samples.count:
                y = request.get("y", [None] * samples.count)
                self.batches.append(samples)
                self.labels += y if isinstance(y, list) else [y]
        return {"ok": True, "seen": len(self.labels), "duplicate": request["seq"] < expected}


def once(script, seq, answer, applied=False):
    """`script`, but the first `learn` numbered `seq` gets `answer`."""
    pending = [answer]

    def altered(request):
        if request.get("seq") != seq or not pending:
            return script(request)
        if applied:
            script(request)
        return pending.pop()

    return altered
