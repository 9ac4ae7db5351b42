"""TLS, passwords and keys, and the mistakes that end the bridge at once."""

import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

import somstream
from somstream.cli import main
from tests.brokers import Peer
from tests.daemon.monitoring.programs import run
from tests.mqtt.plant import seen


def test_it_takes_tls_and_a_password_and_refuses_what_it_cannot_trust(
    start_broker, new_bridge, daemon, client, tmp_path
):
    certificate, key, passwords = (tmp_path / name for name in ("certificate", "key", "passwords"))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    run("openssl", *request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate)
    run("mosquitto_passwd", "-c", "-b", passwords, "bridge", "secret")
    files = f"cafile {certificate}", f"certfile {certificate}", f"keyfile {key}", f"password_file {passwords}"
    broker = start_broker(*files, "require_certificate true")
    secure = "--broker", f"mqtts://bridge@127.0.0.1:{broker.port}", "--topic", "plant/{model}"
    trusted = *secure, "--cafile", certificate, "--certfile", certificate, "--keyfile", key
    for flags, fault in ((secure, "certificate that is not trusted"), (trusted, "refused the connection")):
        bridge = new_bridge(broker, daemon, *flags, SOMSTREAM_MQTT_PASSWORD="wrong").launch()
        assert bridge.process.wait() == 1
        assert fault in bridge.log

    (tmp_path / "password").write_text("secret\n")
    bridge = new_bridge(broker, daemon, *trusted, "--password-file", tmp_path / "password").start()
    with closing(Peer(broker, prepare=lambda own: own.tls_set(certificate, certificate, key))) as peer:
        peer.send("plant/secure", {"a": 1, "long": "x" * 200_000}, *({"a": row} for row in range(500)))
    assert bridge.outcomes(501) == {"taken": 501}
    assert seen(client, "secure") == 501
    assert "secret" not in bridge.log

    second = new_bridge(broker, daemon, *trusted, SOMSTREAM_MQTT_PASSWORD="secret").launch()
    assert second.process.wait() == 1
    assert "another bridge is running" in second.log


@pytest.mark.slow
def test_a_key_that_may_not_write_loses_nothing_and_one_that_may_not_configure_goes_on(
    start_daemon, new_bridge, broker, peer, tmp_path
):
    keys = tmp_path / "keys"
    for role in ("read", "write"):
        assert (
            CliRunner().invoke(main, ["keygen", str(keys), "--client", role, "--role", role]).exit_code == 0
        )
    daemon = start_daemon("--keys", keys)
    reader = new_bridge(broker, daemon, "--topic", "plant/{model}", "--keys", keys / "read").start()
    peer.send("plant/p", {"a": 1})
    assert reader.process.wait() == 1

    writer = new_bridge(broker, daemon, "--topic", "plant/{model}", "--keys", keys / "write").start()
    writer.outcomes(1)
    peer.send("plant/p", {"a": 2, "b": 1}, {"a": 3, "b": 2})
    assert writer.outcomes(3) == {"taken": 3}
    assert "goes on without the new field 'b'" in writer.log
    with somstream.Client(daemon.endpoint, keys=keys / "read", timeout=120) as client:
        assert seen(client, "p") == 3


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        ("--broker mqtt://me:secret@127.0.0.1:1", "--password-file"),
        ("--broker http://127.0.0.1:1", "give mqtt://HOST:PORT"),
        ("--broker mqtt://127.0.0.1:port", "give mqtt://HOST:PORT"),
        (f"--cafile {__file__}", "are for TLS"),
        (f"--broker mqtts://127.0.0.1:1 --cafile {__file__}", "not a fitting PEM file"),
        (f"--password-file {__file__}", "needs --username"),
        (f"--username me --password-file {sys.executable}", "not text in UTF-8"),
        ("--set shap=4,4", "shap"),
        ("--set window=64", "not a signal"),
        ("--time-format %Q", "--time-format"),
        ("--http 9767", "give HOST:PORT"),
    ],
)
def test_a_mistaken_flag_is_named(flags, fault, daemon, tmp_path):
    usual = (
        f"mqtt --broker mqtt://127.0.0.1:1 --topic p/{{model}} --connect {daemon.endpoint} --state {tmp_path}"
    )
    result = CliRunner().invoke(main, f"{usual} {flags}".split())
    assert (result.exit_code, fault in result.output) == (2, True), result.output
    assert "secret" not in result.output


def test_without_the_extra_it_says_what_to_install():
    program = "import sys; sys.modules['paho'] = None; from somstream.cli import main; main()"
    line = [sys.executable, "-c", program, "mqtt", "--broker", "127.0.0.1:1", "--topic", "p/{model}"]
    assert "pip install 'somstream[mqtt]'" in subprocess.run(line, capture_output=True, text=True).stderr
