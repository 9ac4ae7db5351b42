"""Daemons that share a PostgreSQL state, and the clients that follow the active one."""

import asyncio
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgpack
import pytest

import somstream
from somstream.daemon.keys import make_client_key, make_server_key
from tests.client.peers import eventually
from tests.daemon.monitoring.scraping import get
from tests.daemon.pairs import active_among, endpoints, pair, state_of
from tests.daemon.streams import batch, code_of, trained, twin_of
from tests.postgres import PASSWORD, Postgres


def probes(daemon):
    return [get(daemon.http, path).status for path in ("/readyz", "/startedz", "/healthz")]


def metrics(daemon):
    return get(daemon.http, "/metrics").text


def test_a_standby_says_so_and_takes_over_with_clients_and_subscribers_following(database):
    with (
        pair(database) as (first, second),
        somstream.Client(endpoints([second, first]), timeout=120) as client,
    ):
        taught = trained(first, "pump", "som")
        assert (state_of(first), probes(first)) == ("ready", [200, 200, 200])
        assert (state_of(second), probes(second)) == ("standby", [503, 200, 200])
        assert "somstream_standby 1.0" in metrics(second)
        assert code_of(second.request(op="models")) == "not_ready"
        assert client.ping().state_id == second.ask("ping")["state_id"]
        pump = client.model("pump")
        with client.events() as events:
            assert first.stop() == 0
            assert client.ping().state == "ready"
            assert pump.learn(**batch(4)).seen == 160
            assert pump.publish() == twin_of("som", [*taught, batch(4)]).publish()
            eventually(lambda: pump.learn(**batch(5)) and pump.publish() and events.receive(0.5))
        assert first.start() and state_of(first) == "standby"
        assert second.stop() == 0
        assert asyncio.run(somstream.AsyncClient(endpoints([second, first]), timeout=120).models()) == [
            "pump"
        ]
        assert PASSWORD not in first.log + second.log + metrics(first)


def test_a_state_migrates_to_postgres_and_back_with_its_producers(start_daemon, database, tmp_path):
    def migrate(source, target):
        command = [sys.executable, "-m", "somstream", "migrate", source, target]
        assert PASSWORD not in subprocess.run(command, check=True, capture_output=True, text=True).stderr

    daemon = start_daemon()
    taught = trained(daemon, "pump", "lvq")
    daemon.kill()
    for seq, target in enumerate((database, tmp_path / "back"), 4):
        migrate(daemon.state, target)
        daemon = start_daemon(state=target)
        assert daemon.ask("learn", "pump", producer="p", seq=seq - 1, **taught[-1])["duplicate"]
        taught.append(batch(seq))
        daemon.ask("learn", "pump", producer="p", seq=seq, **taught[-1])
        assert daemon.ask("describe", "pump")["seen"] == 40 * seq
        assert daemon.stop() == 0
    assert daemon.start().ask("publish", "pump")["version"] == twin_of("lvq", taught).publish()


@pytest.mark.slow
def test_a_key_that_only_the_active_one_allows_is_enough(start_daemon, database, tmp_path):
    make_server_key(tmp_path / "newer")
    shutil.copytree(tmp_path / "newer", tmp_path / "older")
    keys = make_client_key(tmp_path / "newer", "app", "read")
    daemons = [start_daemon("--keys", tmp_path / name, state=database) for name in ("newer", "older")]
    with somstream.Client(endpoints(daemons[::-1]), keys=keys, timeout=120) as client:
        assert client.models() == []
    with somstream.Client(endpoints(daemons), timeout=120) as client, pytest.raises(somstream.Forbidden):
        client.models()


@pytest.mark.slow
def test_one_that_wakes_from_a_freeze_neither_writes_nor_answers_and_can_take_over_again(database):
    with pair(database) as (first, second), first.connected() as early:
        trained(first, "pump", "som")
        early.send(msgpack.packb({"op": "ping"}))
        early.recv()
        first.freeze()
        with somstream.Client(endpoints([first, second]), timeout=120) as client:
            assert client.model("pump").learn(**batch(4)).seen == 160
            version = client.model("pump").publish()
        for request in ({"op": "encode", "x": batch(0)["x"]}, {"op": "learn", **batch(5)}):
            early.send(msgpack.packb({"model": "pump", **request}))
        first.wake()
        assert [code_of(msgpack.unpackb(early.recv())) for _ in range(2)] == ["not_ready"] * 2
        assert first.wait_for_log("standing by")
        assert "somstream_models 0.0" in metrics(first)
        second.process.send_signal(signal.SIGTERM)
        assert active_among([first]).ask("encode", "pump", x=batch(0)["x"])["version"] == version
        assert first.ask("describe", "pump")["seen"] == 160


@pytest.mark.slow
def test_it_rides_out_a_crash_of_the_database_and_tells_of_a_promotion_that_lost_commits(start_daemon):
    with closing(Postgres()) as primary, closing(Postgres(primary)) as behind:
        daemon = start_daemon(state=primary.new_database(behind))
        trained(daemon, "pump", "som")
        with somstream.Client(daemon.endpoint, timeout=120) as client, ThreadPoolExecutor() as threads:
            primary.stop()
            learning = threads.submit(client.model("pump").learn, **batch(4))
            eventually(lambda: state_of(daemon) == "reconnecting")
            assert probes(daemon) == [503, 503, 200]
            primary.start()
            assert learning.result().seen == 160
        assert active_among([daemon]) and "no longer the active" not in daemon.log
        [(written,)] = primary.run("SELECT pg_current_wal_lsn()")
        eventually(lambda: behind.has_replayed(written))
        behind.stop()
        daemon.ask("learn", "pump", **batch(5))
        primary.stop()
        behind.start()
        behind.promote()
        assert daemon.wait_for_log(r"(?s)DATA WAS LOST.*ready$")
        assert daemon.ask("describe", "pump")["seen"] == 160
        assert re.search("^somstream_lost_commits [1-9]", metrics(daemon), re.M)
        assert PASSWORD not in daemon.log
