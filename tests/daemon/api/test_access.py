"""Who may use the API."""

import ssl
import subprocess
import sys

import pytest
from click.testing import CliRunner

from somstream.cli import main
from somstream.daemon.keys import make_client_key, make_server_key
from tests.daemon.api.calling import API, ask, make_certificate, outcome, post, send
from tests.daemon.monitoring.scraping import Scrape, eventually
from tests.daemons import DidNotStart

TLS = "--api-tls-cert api.crt --api-tls-key api.key"


@pytest.fixture
def tokens(tmp_path):
    """The header of each role's client, whose keys are in `keys`."""
    make_server_key(keys := tmp_path / "keys")
    return {
        role: {"Authorization": f"Bearer {(make_client_key(keys, role, role) / 'token').read_text().strip()}"}
        for role in ("read", "write", "admin")
    }


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--api localhost:1", "valid."),
        ("--api [::1]:1 --keys keys", "valid."),
        (f"--api 0.0.0.0:1 --keys keys {TLS}", "valid."),
        ("--api 0.0.0.0:1 --keys keys --api-tls-proxy", "valid."),
        ("--api 8766", "HOST:PORT"),
        ("--api 0.0.0.0:1 --insecure", "--keys"),
        (f"--api 0.0.0.0:1 {TLS}", "--keys"),
        ("--api localhost:1 --api-tls-proxy", "--keys"),
        ("--api [::]:1 --keys keys --insecure", "--api-tls-cert"),
        ("--api localhost:1 --api-tls-key api.key", "needs --api-tls-cert"),
        ("--api localhost:1 --api-tls-cert api.crt", "cannot use the certificate"),
        ("--api localhost:1 --api-tls-cert absent", "No such file"),
    ],
)
def test_check_allows_only_what_is_safe(tokens, tmp_path, monkeypatch, flags, said):
    monkeypatch.chdir(tmp_path)
    make_certificate(tmp_path)
    result = CliRunner().invoke(main, ["serve", "--check", *flags.split()])
    assert (said in result.output, result.exit_code) == (True, int(said != "valid.")), result.output


def test_it_is_off_unless_asked_for(daemon):
    assert "listening for api" not in daemon.log


def test_no_other_command_loads_the_server(tmp_path):
    code = """
import sys
from somstream.cli import main
main(["--help"], standalone_mode=False), main(["keygen", sys.argv[1], "--client", "a"], standalone_mode=False)
sys.exit("uvicorn" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True, capture_output=True)


def test_no_web_page_can_post_to_it(start_daemon):
    daemon = start_daemon(*API)
    ask(daemon, "create", "m", {"Content-Type": "Application/JSON; charset=utf-8"}, kind="som")
    for kind in (None, "text/plain", "text/plain; application/json", "application/x-www-form-urlencoded"):
        for body in (None, {}):
            response = send(
                daemon.api, "/v1/models/m/drop", body, headers={"Content-Type": kind} if kind else {}
            )
            assert outcome(response) == (415, "bad_request")
    for name in ("site.example", "localhost.site.example:80"):
        assert outcome(post(daemon, "drop", "m", {"Host": name})) == (403, "forbidden")
        assert send(daemon.api, "/v1/models", method="GET", headers={"Host": name}).status == 403
    for method in ("GET", "OPTIONS"):
        response = send(daemon.api, "/v1/models/m/drop", None, method, {"Origin": "https://site.example"})
        assert (response.status, response.headers["Allow"]) == (405, "POST")
        assert "Access-Control-Allow-Origin" not in response.headers
    assert ask(daemon, "describe", "m", {"Host": "localhost:1"})["kind"] == "som"
    with pytest.raises(DidNotStart, match=r"cannot listen for api on .* in use"):
        start_daemon("--api", daemon.api.removeprefix("http://"))


def test_each_token_keeps_to_its_role_until_its_key_is_deleted(start_daemon, tokens, tmp_path):
    daemon, listed = (
        start_daemon(*API, "--keys", tmp_path / "keys"),
        tmp_path / "keys/clients/write/write.key",
    )
    ask(daemon, "create", "m", tokens["write"], kind="som")
    ask(daemon, "describe", "m", tokens["read"])
    for role, op, fields in [
        ("read", "learn", {}),
        ("write", "drop", {}),
        ("write", "export", {"resume": True}),
    ]:
        assert outcome(post(daemon, op, "m", tokens[role], **fields)) == (403, "forbidden")
    ask(daemon, "export", "m", tokens["admin"], resume=True)
    assert outcome(post(daemon, "describe", "m", tokens["read"] | {"Host": "site.example"})) == (
        403,
        "forbidden",
    )

    public_key, token_hash = listed.read_text().split('"')[-4::2]
    assert tokens["write"]["Authorization"].split()[1] not in listed.read_text()
    for given in ("", "Basic YTpi", "Bearer ", f"Bearer {public_key}", f"Bearer {token_hash}"):
        response = post(daemon, "describe", "m", {"Authorization": given})
        assert (outcome(response), response.headers["WWW-Authenticate"]) == ((401, "forbidden"), "Bearer")
    assert {send(daemon.api, path, method="GET").status for path in ("/v1/models", "/v1/openapi.json")} == {
        401
    }
    assert Scrape(daemon.http).value("refused_keys_total") == 3

    listed.unlink()
    eventually(lambda: post(daemon, "describe", "m", tokens["write"]).status == 401)


def test_behind_a_proxy_it_answers_to_any_name(start_daemon, tokens, tmp_path):
    daemon = start_daemon(*API, "--keys", tmp_path / "keys", "--api-tls-proxy")
    assert ask(daemon, "create", "m", tokens["write"] | {"Host": "maps.example"}, kind="som")["created"]
    assert post(daemon, "describe", "m").status == 401


def test_with_a_certificate_it_speaks_only_tls(start_daemon, tokens, tmp_path):
    certificate, _ = make_certificate(tmp_path)
    (tmp_path / "c.toml").write_text('keys = "keys"\napi_tls_cert = "api.crt"\napi_tls_key = "api.key"')
    daemon, tls = (
        start_daemon(*API, "--config", tmp_path / "c.toml"),
        ssl.create_default_context(cafile=certificate),
    )
    assert daemon.api.startswith("https://")
    document = send(daemon.api, "/v1/openapi.json", None, "GET", tokens["read"], tls).json
    assert document["security"] == [{"token": []}]
    with pytest.raises(ConnectionError):
        send(daemon.api, "/v1/models", None, "GET", tokens["read"])
    assert daemon.stop() == 0
