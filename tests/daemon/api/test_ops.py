"""The API gives the wire's answers, as its document says, and keeps the wire's promises."""

import base64
import gzip
import json
import signal
from codecs import BOM_UTF8
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import jsonschema
import numpy as np
import pytest

from somstream.daemon.transport.api.routes import ROUTES, STATUSES
from somstream.protocol.errors import Error
from somstream.protocol.ops import OPS
from tests.daemon.api.calling import (
    API,
    JSON,
    X,
    Y,
    ask,
    connect,
    outcome,
    post,
    read_response,
    request_bytes,
    send,
    teach,
)
from tests.daemon.monitoring.scraping import Scrape, eventually
from tests.daemons import Daemon

LIST_BYTES = 2**19


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    shared = Daemon(tmp_path_factory.mktemp("api"), *API, "--limit", f"list_bytes={LIST_BYTES}").start()
    shared.versions = {kind: teach(shared, kind, kind) for kind in ("som", "lvq", "assom")}
    yield shared
    shared.kill()
    assert "Traceback" not in shared.log


@pytest.fixture(scope="module")
def checked(daemon):
    """`ask`, which also holds the request and its reply against the document."""
    document = send(daemon.api, "/v1/openapi.json", method="GET").json
    operations = {each["operationId"]: each for path in document["paths"].values() for each in path.values()}
    assert operations.keys() == OPS.keys()

    def validate(value, part):
        schema = part["content"]["application/json"]["schema"] | {"components": document["components"]}
        jsonschema.Draft202012Validator(schema).validate(value)

    def checked(op, model=None, **fields):
        if body := operations[op].get("requestBody"):
            validate(fields, body)
            reply = ask(daemon, op, model, **fields)
        else:
            reply = send(daemon.api, f"/v1/{op}", method="GET").json
        validate(reply, operations[op]["responses"]["200"])
        return reply

    return checked


def as_in_json(reply):
    return json.loads(json.dumps(reply, default=lambda data: base64.b64encode(data).decode()))


ROWS, EPISODES = [*X[:3].tolist(), [None, 1, None], [None] * 3], X[:8].reshape(2, 4, 3).tolist()
EXTRAS = ["residual", "missing", "label", "position", "second"]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("op", "model", "fields"),
    [
        *(
            ("classify", "lvq", {"x": x, "with": ["scores", "novelty", "reasons"]})
            for x in (ROWS, ROWS[0], ROWS[-1], [])
        ),
        *(("encode", "som", {"x": x, "with": [*EXTRAS, "state"]}) for x in (ROWS, ROWS[0], ROWS[-1])),
        ("classify", "lvq", {"x": ROWS[0], "id": {"mine": [1]}}),
        ("evaluate", "lvq", {"x": ROWS, "y": ["low", True, 1, None, "low"]}),
        ("encode", "assom", {"episodes": EPISODES, "with": ["energy", "coefficients", "position"]}),
        ("scan", "som", {"x": (X[:200] + 50).tolist(), "time": "2026-03-04T06:00Z"}),
        ("scan", "som", {"x": ROWS[0]}),
        *(("decode", "som", {"code": code}) for code in (1, [0, -1])),
        *((op, kind, {}) for op in ("codebook", "versions", "mark") for kind in ("som", "lvq", "assom")),
        *((op, "som", {}) for op in ("incidents", "states")),
    ],
)
def test_a_read_gets_the_wires_answer(daemon, checked, op, model, fields, packed):
    fields = fields | {"packed": packed} | ({"version": daemon.versions[model]} if op == "decode" else {})
    assert checked(op, model, **fields) == as_in_json(daemon.ask(op, model, **fields))


def test_a_model_is_controlled_and_moved(daemon, checked):
    assert checked("create", "moving", kind="som", options={"shape": [2, 2]})["created"]
    rows = [{"heat": heat, "mode": mode} for heat, mode in zip(X[:, 1].tolist(), Y.tolist(), strict=True)]
    learned = checked(
        "learn", "moving", x=rows, y=Y.tolist(), time=list(range(600)), only_new=True, encode=True
    )
    assert (learned["seen"], learned["skipped"]) == (600, 0)
    version = checked("publish", "moving")["version"]
    assert checked("decode", "moving", code=0, version=version)["x"][1] in Y
    assert checked("relabel", "moving", old="low", new=7)["changed"]
    checked("pin", "moving", version=version)
    checked("configure", "moving", options={"margin": 3})
    offer = checked("export", "moving", resume=True)
    data = checked("download", transfer=offer["transfer"], offset=0)["data"]
    checked("drop", "moving")
    checked("upload", transfer="whole", offset=0, data=data)
    checked("import", "moved", transfer="whole")
    described = checked("describe", "moved")
    assert (described["seen"], described["pinned"], described["options"]["margin"]) == (600, version, 3)
    assert "moved" in checked("models")["models"]
    assert checked("ping")["limits"]["list_bytes"] == LIST_BYTES
    checked("upload", transfer="cut", offset=0, data=data[:4000])
    assert outcome(post(daemon, "import", "cut", transfer="cut")) == (400, "damaged")


def test_reasons_are_in_the_order_of_the_features_that_describe_gives(daemon, checked):
    rows = [{"telling": telling, "idle": idle} for telling, idle, _ in X.tolist()]
    checked("create", "named", kind="lvq")
    checked("learn", "named", x=rows, y=(X[:, 0] > 0).tolist())
    assert checked("describe", "named")["options"]["features"] == ["idle", "telling"]
    answer = checked("classify", "named", x={"telling": 1.5, "idle": 0}, **{"with": ["reasons"]})
    assert answer["label"] is True and answer["reasons"][1] > abs(answer["reasons"][0])


def test_packed_arrays_come_as_base64(daemon, checked):
    def packed(array):
        return as_in_json({"dtype": "<f8", "shape": np.shape(array), "data": np.array(array).tobytes()})

    assert checked("classify", "lvq", x=packed(X)) == checked("classify", "lvq", x=X.tolist())
    episodes = list(map(packed, EPISODES))
    assert checked("encode", "assom", episodes=episodes) == checked("encode", "assom", episodes=EPISODES)
    checked("create", "given", kind="som", options={"shape": [2], "weights": packed(X[:2])})
    np.testing.assert_allclose(checked("codebook", "given")["weights"], X[:2], rtol=1e-6)


def test_a_large_request_gets_the_wires_large_reply(daemon):
    fields = {"x": np.tile(X, (30, 1)).tolist(), "with": ["residual"]}
    assert ask(daemon, "encode", "som", **fields) == daemon.ask("encode", "som", **fields)


def test_requests_that_come_together_each_get_their_own_answer(daemon):
    rows = [row if number % 17 else row[:2] for number, row in enumerate(X[:40].tolist())]
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(daemon)) for _ in rows]
        for batch in (rows, rows[1:17]):  # With a faulty row, and then with none.
            daemon.process.send_signal(signal.SIGSTOP)
            for connection, row in zip(connections, batch, strict=False):
                connection.sendall(request_bytes("/v1/models/lvq/classify", json.dumps({"x": row})))
            daemon.process.send_signal(signal.SIGCONT)
            for connection, row in zip(connections, batch, strict=False):
                with connection.makefile("rb") as stream:
                    assert read_response(stream)[1] == daemon.request(op="classify", model="lvq", x=row)


@pytest.mark.parametrize(
    ("path", "body", "status", "code", "said"),
    [
        ("models/absent/classify", {"x": [1]}, 404, "unknown_model", "absent"),
        ("models/som/encode", {"x": [1, 2, 3], "version": "0" * 12}, 404, "unknown_version", "000"),
        ("models/som/create", {"kind": "lvq"}, 409, "conflict", "the kind som"),
        ("models/som/learn", {"x": [], "producer": "p", "seq": 5}, 409, "out_of_order", "5"),
        ("models/new/create", {"kind": "som", "options": {"shape": [999, 999]}}, 413, "too_large", "limit"),
        ("models/som/learn", " " * (LIST_BYTES + 1), 413, "too_large", "list_bytes"),
        ("models/som/learn", [b" " * 2**16] * 9, 413, "too_large", "list_bytes"),
        ("models/a%20b/create", {"kind": "som"}, 400, "bad_request", "a name is"),
        ("models/som/learn", {"x": [1, 2]}, 400, "bad_request", "2"),
        ("models/som/learn", {"x": [1, 2, 10**400]}, 400, "bad_request", "out of range"),
        ("models/som/learn", {"x": [1, 2, 3], "seq": "1"}, 400, "bad_request", "seq"),
        ("models/som/learn", {"x": [1, 2, 3], "model": "lvq"}, 400, "bad_request", "model"),
        (
            "models/som/learn",
            {"x": {"dtype": "<f4", "shape": [3], "data": "?"}},
            400,
            "bad_request",
            "base64",
        ),
        ("models/som/learn", '{"x": [1, 2, NaN]}', 400, "bad_request", "send null"),
        ("models/som/learn", BOM_UTF8 + b'{"x": [1, 2, -Infinity]}', 400, "bad_request", "send null"),
        ("models/som/learn", '{"x": [1, 2, 3]}'.encode("utf-16"), 400, "bad_request", "UTF-8"),
        ("models/som/learn", gzip.compress(b'{"x": [1, 2, 3]}', mtime=0), 400, "bad_request", "compressed"),
        ("models/som/learn/", {"x": [1, 2, 3]}, 404, "bad_request", "slash"),
        ("models/som/learn", '{"x": ' + "[" * 100_000, 400, "bad_request", "JSON"),
        ("models/som/learn", "[1, 2, 3]", 400, "bad_request", "object"),
        ("models/som/describe", b'{"id": "\xff"}', 400, "bad_request", "JSON"),
        ("models/som/describe", {"id": "x" * 1024}, 400, "bad_request", "id"),
        ("models/som/pin", "", 400, "bad_request", "version"),
        ("models/som/codebook?version=1", {}, 400, "bad_request", "query"),
        ("models/som/predict", {}, 404, "bad_request", "openapi.json"),
        ("models/som", {}, 404, "bad_request", "openapi.json"),
        ("models", {}, 405, "bad_request", "GET"),
        ("openapi.json", {}, 405, "bad_request", "GET"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_error_has_a_fitting_status_and_changes_nothing(daemon, path, body, status, code, said):
    response = send(daemon.api, f"/v1/{path}", body)
    assert outcome(response) == (status, code)
    assert said in response.json["error"]["message"]
    assert ask(daemon, "describe", "som")["seen"] == len(X)


def test_every_code_has_a_status():
    assert STATUSES.keys() == {kind.code for kind in (Error, *Error.__subclasses__())}
    assert len(ROUTES) == len(OPS)


def test_a_model_that_has_learned_nothing_is_no_fault_of_the_server(daemon):
    ask(daemon, "create", "empty", kind="lvq")
    assert outcome(post(daemon, "classify", "empty", x=[1])) == (409, "not_ready")


def test_requests_are_counted_with_those_of_the_wire(daemon):
    def counts():
        statuses = Scrape(daemon.http).by("status", "requests_total", op="versions")
        return np.array([statuses.get(status, 0) for status in ("ok", "bad_request")])

    before = counts()
    ask(daemon, "versions", "som"), daemon.ask("versions", "som"), post(daemon, "versions", "som", x=1)
    assert (counts() - before).tolist() == [2, 1]


@pytest.mark.parametrize(
    "headers",
    [[], ["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"]],
    ids=["plain", "offering HTTP/2"],
)
def test_requests_sent_ahead_are_answered_in_order(daemon, headers):
    bodies = [json.dumps({"x": row}) for row in ROWS]
    with connect(daemon) as connection, connection.makefile("rb") as stream:
        connection.sendall(
            b"".join(request_bytes("/v1/models/som/encode", body, *headers) for body in bodies)
        )
        for row in ROWS:
            assert read_response(stream) == (200, daemon.ask("encode", "som", x=row))


@pytest.mark.parametrize(
    ("body", "length"),
    [("{}", "2".zfill(5000)), ("", "0 "), (BOM_UTF8 + b"{}", "5")],
    ids=["leading zeros", "a trailing space", "a byte order mark"],
)
def test_a_request_may_be_oddly_written(daemon, body, length):
    response = send(daemon.api, "/v1/models/som/describe", body, headers=JSON | {"Content-Length": length})
    assert response.json["kind"] == "som"


@pytest.mark.parametrize("connection", ["close", "keep-alive"])
@pytest.mark.parametrize(("op", "status"), [("learn", 413), ("train", 404)])
def test_a_client_that_reads_only_once_it_has_sent_all_gets_its_refusal(daemon, op, status, connection):
    """As Python's urllib does, which also asks to close."""
    headers = JSON | {"Connection": connection}
    assert send(daemon.api, f"/v1/models/som/{op}", b" " * 2**25, headers=headers).status == status


def test_a_connection_serves_on_after_an_early_refusal(daemon):
    refused = request_bytes("/v1/models/som/learn", " " * 2 * LIST_BYTES)
    with connect(daemon) as connection, connection.makefile("rb") as stream:
        connection.sendall(refused[:1000])
        assert read_response(stream)[0] == 413
        connection.sendall(refused[1000:] + request_bytes("/v1/models/som/describe", "{}"))
        assert read_response(stream)[1]["kind"] == "som"


def test_a_client_that_asks_first_is_told_to_go_on_or_refused(daemon):
    with connect(daemon) as connection, connection.makefile("rb") as stream:
        connection.sendall(request_bytes("/v1/models/som/describe", "{}", "Expect: 100-continue")[:-2])
        assert stream.readline() + stream.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"{}")
        assert read_response(stream)[1]["kind"] == "som"
    asking = JSON | {"Expect": "100-continue", "Content-Length": str(LIST_BYTES + 1)}
    response = send(daemon.api, "/v1/models/som/learn", headers=asking)
    assert (response.status, response.headers["Connection"]) == (413, "close")


def test_a_body_that_is_cut_off_is_not_learned(daemon):
    def refusals():
        return Scrape(daemon.http).by("status", "requests_total", op="learn").get("unavailable", 0)

    before = refusals()
    with connect(daemon) as connection:
        connection.sendall(request_bytes("/v1/models/som/learn", '{"x": [1, 2, 3]} ')[:-1])
    eventually(lambda: refusals() > before)
    assert ask(daemon, "describe", "som")["seen"] == len(X)


def test_a_learn_with_an_idempotency_key_counts_once_across_a_crash(start_daemon):
    daemon, key = start_daemon(*API), {"Idempotency-Key": "order 7"}
    version = teach(daemon, "m")
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: ask(daemon, "learn", "m", key, x=[1, 2, 3], y="new"), range(8)))
    assert [reply["duplicate"] for reply in replies].count(False) == 1
    daemon.kill()
    daemon.start()
    assert ask(daemon, "learn", "m", key, x=[1, 2, 3], y="new") == {
        "ok": True,
        "seen": 601,
        "duplicate": True,
    }
    assert daemon.ask("learn", "m", x=[1, 2, 3], y="new", token="order 7")["duplicate"]
    assert outcome(post(daemon, "learn", "m", key, x=[3, 2, 1], y="new")) == (409, "conflict")
    assert outcome(post(daemon, "learn", "m", key, x=[1, 2, 3], token="other")) == (400, "bad_request")
    for unfit in ("", "x" * 129, "é"):
        assert outcome(post(daemon, "learn", "m", {"Idempotency-Key": unfit}, x=[]))[0] == 400
    for classes in ({"high", "low"}, {"high", "low", "new"}):  # A repeat leaves what was learned since.
        ask(daemon, "rollback", "m", {"Idempotency-Key": "undo"}, version=version)
        assert set(ask(daemon, "describe", "m")["stats"]["classes"]) == classes
        ask(daemon, "learn", "m", x=[1, 2, 3], y="new")
    assert ask(daemon, "classify", "m", key, x=[1, 2, 3])["label"]


def test_a_stop_answers_every_learn_that_it_keeps(start_daemon):
    daemon, body = start_daemon(*API), json.dumps({"x": X.tolist(), "y": Y.tolist()})
    teach(daemon, "m")

    def learn_until_stopped(_):
        count = 0
        try:
            while (response := send(daemon.api, "/v1/models/m/learn", body)).status == 200:
                count += 1
            assert (outcome(response), response.headers["Retry-After"]) == ((503, "not_ready"), "1")
        except ConnectionError:
            pass
        return count

    with connect(daemon), connect(daemon) as refused, ThreadPoolExecutor(4) as pool:
        refused.sendall(request_bytes("/v1/nothing", "{}")[:-1])
        counts = pool.map(learn_until_stopped, range(4))
        eventually(lambda: daemon.ask("describe", "m")["seen"] > 5 * len(X))
        assert daemon.stop() == 0
    assert "Traceback" not in daemon.log
    assert daemon.start().ask("describe", "m")["seen"] == (1 + sum(counts)) * len(X)


def test_bodies_on_their_way_in_keep_to_a_budget(start_daemon):
    daemon = start_daemon(*API, "--limit", f"queued_bytes={2**20}")
    request = request_bytes("/v1/models/m/describe", "{}".ljust(2**20))
    with connect(daemon) as first:
        first.sendall(request[:1000])
        post(daemon, "describe", "m")  # By its reply, the daemon has read the first.
        refused = send(daemon.api, "/v1/models/m/describe", "{}".ljust(2**20), headers=JSON)
        assert (outcome(refused), refused.headers["Retry-After"]) == ((429, "busy"), "1")
        first.sendall(request[1000:])
        with first.makefile("rb") as stream:
            assert read_response(stream)[0] == 404
    assert send(daemon.api, "/v1/models/m/describe", "{}".ljust(2**20)).status == 404


def test_a_body_in_chunks_takes_only_its_own_size_of_that_budget(start_daemon):
    daemon = start_daemon(*API, "--limit", f"queued_bytes={2**20}")
    head = request_bytes("/v1/snapshot", "").replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(daemon)) for _ in range(8)]
        for connection in connections:
            connection.sendall(head + b"2\r\n{}\r\n")
        post(daemon, "describe", "m")  # By its reply, the daemon has read those.
        for connection in connections:
            connection.sendall(b"0\r\n\r\n")
            with connection.makefile("rb") as stream:
                assert read_response(stream) == (200, {"ok": True})
