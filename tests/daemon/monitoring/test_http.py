import json
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest

from somstream.daemon.monitoring import MonitoringSite
from somstream.daemon.monitoring.page import may_see_page
from tests.daemon.monitoring.hosting import Host
from tests.daemon.monitoring.scraping import Scrape, get

PAGE = ("/", "/app.js", "/live.json")


def verdicts(host):
    return [(reply.status, reply.text) for reply in (get(host.http, "/healthz"), get(host.http, "/readyz"))]


def test_the_probes_tell_starting_from_broken(host):
    assert verdicts(host) == [(200, "ok\n"), (200, "ok\n")]
    host.not_ready = "starting"
    assert verdicts(host) == [(200, "ok\n"), (503, "starting\n")]
    assert [Scrape(host.http).value(metric) for metric in ("ready", "healthy")] == [0, 1]
    assert "starting" in json.loads(get(host.http, "/live.json").text)["not_ready"]
    host.not_ready, host.unhealthy = None, "the writer died"
    assert verdicts(host) == [(503, "the writer died\n")] * 2
    assert [Scrape(host.http).value(metric) for metric in ("ready", "healthy")] == [0, 0]


@pytest.mark.parametrize(
    ("peer", "name", "allowed"),
    [
        ("127.0.0.1", "127.0.0.1:9766", True),
        ("127.0.0.1", "LOCALHOST", True),
        ("::1", "[::1]:9766", True),
        ("::ffff:127.0.0.1", "localhost:8000", True),
        ("127.0.0.1", "site.example", False),
        ("127.0.0.1", "localhost.site.example", False),
        ("127.0.0.1", "127.0.0.1.site.example:9766", False),
        ("127.0.0.1", "localhost:80@site.example", False),
        ("127.0.0.1", "", False),
        ("192.0.2.7", "localhost", False),
        ("192.0.2.7", "Maps.example:9766", True),
    ],
)
def test_the_page_is_for_loopback_or_an_allowed_name(peer, name, allowed):
    assert may_see_page(peer, name, {"maps.example", ""}) is allowed


def test_a_foreign_host_name_gets_metrics_and_probes_but_no_page(host):
    assert {get(host.http, path).status for path in PAGE} == {200}
    assert {get(host.http, path, Host="maps.example").status for path in PAGE} == {403}
    assert "--page-host" in get(host.http, "/", Host="maps.example").text
    open_to_all = ("/metrics", "/healthz", "/readyz")
    assert {get(host.http, path, Host="maps.example").status for path in open_to_all} == {200}


def test_the_operator_can_allow_a_name(tmp_path):
    with Host(tmp_path, page_hosts=["Maps.example:80"]) as host:
        assert get(host.http, "/", Host="maps.example").status == 200
        assert get(host.http, "/", Host="other.example").status == 403


def test_it_is_read_only_and_serves_only_its_own_files(host):
    assert {get(host.http, "/", method).status for method in ("POST", "PUT", "DELETE")} == {405}
    assert "--api" in get(host.http, "/", "POST").text
    assert {get(host.http, path).status for path in ("/../page.py", "/static/app.js", "/nothing")} == {404}
    head = get(host.http, "/", "HEAD")
    assert (head.status, head.text) == (200, "")
    assert "default-src 'none'" in head.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET /healthz HTTP/1.0\r\n\r\n", b"200"),
        (b"hello\r\n\r\n", b"400"),
        (b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n", b"400"),
        (b"GET / HTTP/1.1\r\nLong: ".ljust(2**16 + 1, b"x"), b"431"),
        (b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 300, b"431"),
        (b"GET / HTTP/1.1\r\nHost: localhost\r\n" + b"A: b\r\n" * 300 + b"\r\n", b"431"),
        (b"GET / HTTP/1.1\r\nHost: localhost\r\nLong: " + b"x" * 2**16 + b"\r\n\r\n", b"431"),
    ],
    ids=[
        "HTTP/1.0",
        "not HTTP",
        "a tunnel",
        "too long",
        "too many",
        "too many, and whole",
        "too long, and whole",
    ],
)
def test_an_odd_request_gets_a_plain_answer(host, sent, status):
    with socket.create_connection(("127.0.0.1", urlsplit(host.http).port)) as connection:
        connection.settimeout(60)
        connection.sendall(sent)
        assert connection.recv(100).split()[1] == status


def test_a_port_in_use_is_refused_and_a_closed_one_is_free(tmp_path):
    with Host(tmp_path) as host:
        address = {"host": "127.0.0.1", "port": urlsplit(host.http).port, "state": tmp_path}
        get(host.http, "/healthz")
        with pytest.raises(OSError, match="in use"):
            MonitoringSite(host, host.meters, **address)
    MonitoringSite(host, host.meters, **address).close()


def test_the_page_gets_a_version_once_and_a_bounded_list(host):
    for index in range(250):
        host.create(f"pump-{index:03}", shape=(2, 2))
    host.write("pump-249", "learn", np.random.default_rng(0).random((50, 100)))

    def live(query):
        return json.loads(get(host.http, f"/live.json?{query}").text)

    assert (len(live("")["models"]), live("")["matching"], len(live("most=200")["models"])) == (100, 250, 200)
    assert [each["name"] for each in live("find=249+PUMP")["models"]] == ["pump-249"]
    model = live("model=pump-249")["model"]
    assert (len(model["map"]["planes"]), model["map"]["dim"], len(model["recent"]["codes"])) == (24, 100, 50)
    assert "map" not in live(f"model=pump-249&has={model['map_key']}")["model"]
    assert "no model" in live("model=other")["problem"]
