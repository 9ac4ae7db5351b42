"""The wire protocol, with nothing but pyzmq and msgpack on the client's side."""

import socket as sockets
from uuid import uuid4

import msgpack
import numpy as np
import pytest
import zmq

from tests.daemon.streams import DIM, OPTIONS, batch, code_of, every_kind, trained, twin_of


@pytest.fixture
def name():
    return uuid4().hex


def test_req_and_dealer_get_their_envelope_and_id_back(daemon):
    with daemon.connected(zmq.REQ) as socket:
        socket.send(msgpack.packb({"op": "ping"}))
        assert msgpack.unpackb(socket.recv())["protocol"] == 1
    with daemon.connected() as socket:
        socket.send_multipart([b"hop", b"", msgpack.packb({"op": "nothing", "id": ["a", 2**64 - 1]})])
        *envelope, body = socket.recv_multipart()
    assert (envelope, msgpack.unpackb(body)["id"]) == ([b"hop", b""], ["a", 2**64 - 1])


def test_codes_are_those_of_the_codebook_by_brute_force(daemon, name):
    trained(daemon, name, "som")
    book, x = daemon.ask("codebook", name), np.array(batch(9, 3000)["x"])
    distances = np.linalg.norm((x[:, None] - book["weights"]) / book["scale"], axis=2)
    found = daemon.ask("encode", name, x=x.tolist())
    assert np.allclose(distances[np.arange(len(x)), found["code"]], distances.min(1), rtol=1e-6)
    assert daemon.ask("decode", name, version=found["version"], code=3)["x"] == book["weights"][3]


@every_kind
@pytest.mark.parametrize("form", ["list", "packed", "map"])
def test_pipelined_single_samples_are_treated_as_if_each_came_alone(daemon, name, kind, form):
    spell = {
        "list": list,
        "packed": lambda x: {"dtype": "<f8", "shape": [DIM], "data": np.array(x).tobytes()},
        "map": lambda x: dict(zip("abcdef", x, strict=True)),
    }[form]
    samples = [{**(each := batch(seed, None)), "x": spell(each["x"])} for seed in range(400)]
    learns = [
        {"op": "learn", "model": name, "producer": "p", "seq": n, **s} for n, s in enumerate(samples, 1)
    ]
    faulty = {**learns[300], "x": spell([1e200] * DIM)}
    create = {"op": "create", "model": name, "kind": kind, "options": OPTIONS[kind]}
    replies = daemon.pipeline([create, *learns[:300], faulty, *learns[300:], *learns[-200:]])
    assert code_of(replies.pop(301)) == "bad_request"
    assert [reply["seen"] for reply in replies[1:401]] == list(range(1, 401))
    assert all(reply["duplicate"] for reply in replies[401:])
    twin = twin_of(kind, samples)
    assert daemon.ask("publish", name)["version"] == twin.publish()
    for op, field in (("encode", "code"), ("classify", "label")):
        asks = [{"op": op, "model": name, "x": each["x"]} for each in [*samples, faulty]]
        *answers, refusal = daemon.pipeline(asks)
        expected = [getattr(getattr(twin, op)(each["x"]), field) for each in samples]
        assert ([answer[field] for answer in answers], code_of(refusal)) == (expected, "bad_request")


@every_kind
def test_each_number_is_learned_exactly_once(daemon, name, kind):
    taught = trained(daemon, name, kind)

    def learn(seq, fields):
        return daemon.request(op="learn", model=name, producer="p", seq=seq, **fields)

    assert learn(2, taught[1]) == {"ok": True, "seen": 120, "duplicate": True}
    for seq, code in ((2, "conflict"), (5, "out_of_order")):
        error = learn(seq, batch(7))["error"]
        assert (error["code"], error["expected"]) == (code, 4)
    assert code_of(learn(4, {"x": ["text"]})) == "bad_request"
    empty = [{"op": "learn", "model": name, "producer": "p", "seq": seq, "x": []} for seq in range(4, 259)]
    assert {reply["seen"] for reply in daemon.pipeline(empty)} == {120}
    assert (code_of(learn(3, taught[2])), code_of(learn(2, taught[1]))) == ("ok", "conflict")


@every_kind
def test_a_malformed_request_names_its_cause_and_changes_nothing(daemon, name, kind):
    taught = trained(daemon, name, kind)
    good = batch(0, 2)
    faults = [
        ({"x": [[0.0] * DIM, [0.0, float("inf"), 0, 0, 0, 0]]}, "row 1, feature 1"),
        ({"x": [[1.0], [2.0]]}, "6 features"),
        ({"x": {"dtype": "<f4", "shape": [2, DIM], "data": b"short"}}, "x.data"),
        ({"y": [0.5, 0]}, "y[0]"),
        ({"producer": "p"}, "seq"),
        ({"producer": "p", "seq": 2**64 - 1}, "seq"),
        ({"colour": 1}, "colour"),
        ({"model": name + "\n"}, "model"),
    ]
    for fault, cause in faults:
        error = daemon.request(**{"op": "learn", "model": name, **good, **fault})["error"]
        assert (error["code"], cause in error["message"]) == ("bad_request", True), error
    assert daemon.ask("publish", name)["version"] == twin_of(kind, taught).publish()


@pytest.mark.parametrize(
    "body",
    [b"", b"\xc1", b"\x90", b"\x80\x80", b"\x81\xa1x" + b"\x91" * 10**5, b"\x81\xa1x\xdd\xff\xff\xff\xff"],
    ids=len,
)
def test_a_body_that_is_no_request_gets_an_error(daemon, body):
    with daemon.connected() as socket:
        socket.send(body)
        assert code_of(msgpack.unpackb(socket.recv())) == "bad_request"


def test_an_http_post_delivers_nothing(daemon, name):
    body = msgpack.packb({"op": "create", "model": name, "kind": "som"})
    # To ZMTP 1, "P" announces a greeting of 80 bytes, after which come messages.
    post = b"POST / HTTP/1.1\r\nX: ".ljust(77, b"x") + b"\r\n\r\n" + bytes([len(body) + 1, 0]) + body
    with sockets.create_connection(("127.0.0.1", int(daemon.endpoint.rpartition(":")[2])), 60) as browser:
        browser.sendall(post)
        with pytest.raises(ConnectionError):
            while browser.recv(4096):
                pass
            raise ConnectionResetError
    assert code_of(daemon.request(op="describe", model=name)) == "unknown_model"


def test_limits_are_listed_and_enforced(start_daemon):
    limits = {"models": 1, "producers": 1, "labels": 3, "list_bytes": 20_000, "message_bytes": 100_000}
    daemon = start_daemon(*(f"--limit={name}={value}" for name, value in limits.items()))
    assert limits.items() <= daemon.ask("ping")["limits"].items()
    trained(daemon, "m", "som")

    def packed(rows):
        return {"dtype": "<f4", "shape": [rows, DIM], "data": bytes(rows * DIM * 4)}

    too_much = [
        {"op": "create", "model": "other", "kind": "som"},
        {"op": "learn", "model": "m", "producer": "q", "seq": 1, **batch(0)},
        {"op": "learn", "model": "m", "x": [0] * DIM, "y": "a fourth"},
        {"op": "learn", "model": "m", **batch(0, 1000)},
        {"op": "learn", "model": "m", "x": packed(5000)},
    ]
    assert {code_of(reply) for reply in daemon.pipeline(too_much)} == {"too_large"}
    assert daemon.ask("learn", "m", x=packed(4000))["seen"] == 4120
    daemon.ask("drop", "m")
    trained(daemon, "other", "som")


def test_a_client_that_floods_and_never_reads_is_turned_away_alone(start_daemon):
    daemon = start_daemon("--limit", "queued_bytes=4000000")
    daemon.ask("create", "m", kind="som", options={"shape": [32, 32]})
    daemon.ask("learn", "m", x=np.eye(64).tolist())
    with daemon.connected(rcvhwm=1, rcvbuf=4096) as flooder:
        for _ in range(100):
            flooder.send(msgpack.packb({"op": "codebook", "model": "m", "packed": True}))
        for _ in range(100):  # Readers take turns, so these outlast the flood.
            daemon.ask("codebook", "m", packed=True)
        codes = [code_of(msgpack.unpackb(flooder.recv())) for _ in range(100)]
    assert codes.count("busy") > 50


@every_kind
def test_a_live_classify_reflects_every_acknowledged_learn(daemon, name, kind):
    trained(daemon, name, kind)
    with daemon.connected() as learner:
        for seed in range(40):
            learner.send(msgpack.packb({"op": "learn", "model": name, **batch(seed, 200)}))
        for _ in range(40):
            acknowledged = msgpack.unpackb(learner.recv())["seen"]
            assert daemon.ask("classify", name, x=[0, 1, 2, 3, 4, 5])["seen"] >= acknowledged
