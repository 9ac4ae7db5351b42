"""Settings, keys, dataflow sockets, logs and systemd."""

import json
import logging
import socket as sockets

import msgpack
import pytest
import zmq
from click.testing import CliRunner

import somstream
from somstream.cli import main
from somstream.daemon import logs
from somstream.daemon.keys import make_client_key, make_server_key
from tests.daemon.streams import batch, code_of


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[models."pump-*"]\nshape = [4, 4]', "valid."),
        ('bind = "tcp://0.0.0.0:1"\ninsecure = true', "valid."),
        ('events = "tcp://*:1"', "beyond loopback"),
        ('keys = "absent"', "somstream keygen"),
        ("bnid = 1", "bnid"),
        ("bind =", "not valid TOML"),
        ("[limits]\nmodels = 0", "limits.models"),
        ('[models."pump-*"]\nrank = 2', "rank"),
        ("[models.big]\nshape = [1000, 1000]", "limit"),
    ],
)
def test_check_says_what_is_wrong(tmp_path, text, said):
    (tmp_path / "config.toml").write_text(text)
    result = CliRunner().invoke(main, ["serve", "--check", "--config", str(tmp_path / "config.toml")])
    assert (said in result.output, result.exit_code) == (True, int(said != "valid.")), result.output


def test_a_configured_daemon_ingests_publishes_logs_and_notifies(start_daemon, tmp_path):
    (tmp_path / "c.toml").write_text('log_format = "json"\n[models.fixed]\n[models."pump-*"]\nshape = [3, 3]')
    with sockets.socket(sockets.AF_UNIX, sockets.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "n"))
        systemd.settimeout(60)
        env = {"NOTIFY_SOCKET": str(tmp_path / "n"), "WATCHDOG_USEC": "1000000"}
        daemon = start_daemon("--config", tmp_path / "c.toml", env=env)
        while systemd.recv(100) != b"WATCHDOG=1":
            pass
        assert code_of(daemon.request(op="learn", model="pump-0", x=[1e200])) == "bad_request"
        with (
            daemon.connected(zmq.SUB, daemon.events, subscribe=b"") as events,
            daemon.connected(zmq.PUSH, daemon.ingest) as ingest,
        ):
            while not events.poll(50):
                ingest.send(msgpack.packb({"op": "drop", "model": "fixed"}))
            topic, body = events.recv_multipart()
            assert (topic, code_of(msgpack.unpackb(body))) == (b"fixed/drop", "bad_request")
            shifted = [[value + 50 for value in row] for row in batch(2, 600)["x"]]
            for x in (batch(1, 2000)["x"], shifted):
                ingest.send(msgpack.packb({"op": "learn", "model": "pump-1", "x": x}))
            topics = set()
            while b"pump-1/drift" not in topics or b"pump-1/learn" not in topics:
                topics.add(events.recv_multipart()[0])
        assert b"pump-1/version" in topics
        assert daemon.ask("models")["models"] == ["fixed", "pump-1"]
        assert daemon.ask("describe", "pump-1")["options"]["shape"] == [3, 3]
        assert daemon.stop() == 0
    assert any(json.loads(line)["message"].startswith("drift in model pump-1") for line in daemon.lines)


def test_keys_admit_each_role_to_its_own_ops(start_daemon, tmp_path):
    make_server_key(tmp_path)
    keys = {role: make_client_key(tmp_path, role, role) for role in ("read", "write")}
    stranger = make_client_key(tmp_path, "stranger", "admin")
    (tmp_path / "clients/admin/stranger.key").unlink()
    daemon = start_daemon("--keys", tmp_path)
    keys["admin"] = make_client_key(tmp_path, "admin", "admin")

    def attempt(folder, action):
        with somstream.Client(daemon.endpoint, keys=folder) as client:
            try:
                action(client)
            except somstream.Forbidden:
                return False
        return True

    actions = [
        (lambda client: client.create("m", "som").learn(**batch(0)), [False, True, True]),
        (lambda client: client.model("m").to_bytes(), [True, True, True]),
        (lambda client: client.model("m").to_bytes(resume=True), [False, False, True]),
        (lambda client: client.model("m").drop(), [False, False, True]),
    ]
    for action, allowed in actions:
        assert [attempt(folder, action) for folder in keys.values()] == allowed
    assert not attempt(stranger, somstream.Client.models)
    assert not attempt(None, somstream.Client.models)


def test_a_flood_of_one_log_line_is_cut_short_and_counted():
    limit = logs.RateLimit()
    flood = [logging.makeLogRecord({"msg": "same", "created": 0}) for _ in range(100)]
    later = logging.makeLogRecord({"msg": "same", "created": logs.PERIOD})
    assert sum(map(limit.filter, flood)) == logs.BURST
    assert limit.filter(later)
    assert f"and {100 - logs.BURST} like it" in logs.Lines(as_json=False).format(later)


def test_create_takes_the_options_that_it_leaves_out_from_a_pattern(start_daemon, tmp_path):
    (tmp_path / "models.toml").write_text('[models."pump-*"]\nshape = [3, 3]\nseed = 1')
    daemon = start_daemon("--config", tmp_path / "models.toml")
    for is_new in (True, False):
        assert daemon.ask("create", "pump-1", kind="som", options={"seed": 2})["created"] == is_new
    options = daemon.ask("describe", "pump-1")["options"]
    assert (options["shape"], options["seed"]) == ([3, 3], 2)
    daemon.ask("create", "pump-2", kind="lvq")


@pytest.mark.slow
def test_other_models_are_served_while_a_new_kinds_kernels_compile(start_daemon, tmp_path):
    daemon = start_daemon("--compile-first", "som", env={"NUMBA_CACHE_DIR": str(tmp_path)})
    daemon.ask("create", "map", kind="som", options={"shape": 2})
    assert not list(tmp_path.glob("kernels/*/lvq*"))
    with daemon.connected() as other:
        other.send(msgpack.packb({"op": "create", "model": "grader", "kind": "lvq"}))
        while not list(tmp_path.glob("kernels/*/lvq.*/")):
            assert not other.poll(10)
        daemon.ask("learn", "map", x=[[0.0], [1.0]])
        daemon.ask("encode", "map", x=[0.5])
        assert daemon.ask("ping")["state"] == "ready"
        assert not other.poll(0)
        other.recv()
    assert list(tmp_path.glob("kernels/*/lvq.cached"))
