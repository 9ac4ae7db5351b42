"""The protocol with nothing but pyzmq and msgpack. For retries and batching, use `somstream.Client`.

Usage: python example.py ENDPOINT MODEL
Each line of input is a label and a sample to learn, or "?" and a sample to encode and classify.
"""

import sys

import msgpack
import zmq

endpoint, model = sys.argv[1:]
socket = zmq.Context().socket(zmq.REQ)
socket.linger = 0
socket.connect(endpoint)


def call(op, **fields):
    socket.send(msgpack.packb({"op": op, "model": model, **fields}))
    if not socket.poll(30_000):
        sys.exit(f"no answer from {endpoint}; the {op} may or may not have been applied")
    reply = msgpack.unpackb(socket.recv())
    if not reply["ok"]:
        sys.exit("{code}: {message}".format(**reply["error"]))
    return reply


call("create", kind="som")
for line in sys.stdin:
    label, *values = line.split()
    x = [float(value) for value in values]
    if label == "?":
        encoded, classified = call("encode", x=x), call("classify", x=x)
        print(encoded["version"], encoded["code"], encoded["distance"], classified["label"], flush=True)
    else:
        print("seen", call("learn", x=x, y=label)["seen"], flush=True)
