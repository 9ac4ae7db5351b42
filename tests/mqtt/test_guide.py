"""The guide's commands, and the command lines of the unit and the compose file."""

import configparser
import re
import shlex
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

import somstream
from somstream.cli import main
from tests.daemon.monitoring.programs import run
from tests.deploy.recipes import DEPLOY, ROOT, load, relocated, running, somstream_command
from tests.mqtt.plant import START, wait_for_rows

GUIDE = (ROOT / "docs/guides/mqtt.md").read_text("utf-8")
BLOCKS = re.findall(r"^```sh\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    ("block", "model", "rows", "features"),
    [(0, "pump1", 2, ["heat", "motor.rpm"]), (1, "fan", 1, ["heat", "flow"])],
)
def test_the_guides_commands_teach_a_model(block, model, rows, features, broker, daemon, client, tmp_path):
    start, *publishing, look = map(shlex.split, BLOCKS[block].replace("1883", str(broker.port)).splitlines())
    environment = {"SOMSTREAM_CONNECT": daemon.endpoint, "SOMSTREAM_MQTT_STATE": str(tmp_path)}
    with running(somstream_command(start[1:-1], tmp_path), tmp_path / "log", **environment) as (_, logged):
        logged("(subscribed)")
        for line in publishing:
            run(*line)
        wait_for_rows(client, model, rows)
    assert list(client.model(model).describe().options["features"]) == features
    assert features[1] in CliRunner().invoke(main, look[1:], env=environment).output


@pytest.mark.parametrize(
    ("devices", "messages"),
    [
        ("Tasmota", [("tele/Tasmota/SENSOR", {"ENERGY": {"Total": 5.2, "Power": 3}, "TempUnit": "C"})]),
        (
            "zigbee2mqtt",
            [("zigbee2mqtt/zigbee2mqtt", {"power": 3, "linkquality": 90, "update": {"version": 2}})],
        ),
        ("ESPHome", [("ESPHome/sensor/power/state", "3")] * 2),
        ("SenML", [("senml/SenML", [{"n": "power", "u": "W", "v": 3, "t": START + at} for at in (0, 1)])]),
    ],
)
def test_the_guides_flags_suit_their_devices(devices, messages, start_bridge, peer, client):
    start_bridge(*shlex.split(re.search(rf"\| {devices} \| `(.*?)`", GUIDE)[1]))
    peer.send_all(messages)
    wait_for_rows(client, devices, 1)
    [feature] = client.model(devices).describe().options["features"]
    assert feature.lower().endswith("power")


def test_the_unit_is_hardened_and_runs_with_the_guides_settings(broker, daemon, peer, client, tmp_path):
    text, unit = (DEPLOY / "systemd/somstream-mqtt.service").read_text(), configparser.ConfigParser()
    unit.read_string(text)
    executable, *arguments = shlex.split(unit["Service"]["ExecStart"])
    (file := tmp_path / "somstream-mqtt.service").write_text(text.replace(executable, sys.executable))
    run("systemd-analyze", "verify", "--recursive-errors=no", file)
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", file)

    assert unit["Service"]["EnvironmentFile"] in BLOCKS[2]
    settings = dict(re.findall(r"^(SOMSTREAM_\w+)=(.*)", BLOCKS[2].replace("1883", str(broker.port)), re.M))
    command, log = somstream_command(arguments, tmp_path), tmp_path / "log"
    with running(command, log, SOMSTREAM_CONNECT=daemon.endpoint, **settings) as (process, logged):
        logged("(subscribed)")
        peer.send("plant/unit", 1)
        wait_for_rows(client, "unit", 1)
        process.terminate()
        assert process.wait() == 0
    [state] = (tmp_path / "var/lib" / unit["Service"]["StateDirectory"]).iterdir()
    assert state.stat().st_mode & 0o777 == 0o600


def test_the_compose_service_learns_with_its_key_and_is_healthy_while_it_is_subscribed(
    broker, start_daemon, peer, tmp_path
):
    service = load("docker/compose.mqtt.yaml")["services"]["mqtt"]
    assert "'/source[mqtt,postgres]'" in (DEPLOY / "docker/Dockerfile").read_text()
    assert service["image"] == load("docker/compose.yaml")["services"]["somstream"]["image"]
    [published] = service["ports"]
    assert published.startswith("127.0.0.1:")
    assert f"--http=0.0.0.0:{published.split(':')[2]}" in service["command"]
    keygen = re.search("keygen .*", BLOCKS[3])[0].split()
    subprocess.run(somstream_command(keygen, tmp_path), check=True, capture_output=True)
    keys, mount = tmp_path / "etc/somstream/keys", service["volumes"][1]
    assert (
        f"{mount['source']}:/etc/somstream/keys"
        in load("docker/compose.yaml")["services"]["somstream"]["volumes"]
    )
    (tmp_path / relocated(mount["target"], tmp_path)).symlink_to(keys / mount["volume"]["subpath"])
    daemon = start_daemon("--keys", keys)

    given = {"MQTT_BROKER": broker.url, "MQTT_TOPIC": "plant/{model}"}
    settings = {
        name: given.get(re.match(r"\$\{(\w+)", own)[1], "") for name, own in service["environment"].items()
    }
    arguments = [word.replace("tcp://somstream:7766", daemon.endpoint) for word in service["command"]]
    with running(somstream_command(arguments, tmp_path), tmp_path / "log", **settings) as (_, logged):
        logged("(subscribed)")
        port = urlsplit(logged(r"listening for http on (\S+)")).port
        check = service["healthcheck"]["test"][-1].replace("9767", str(port))
        subprocess.run([sys.executable, "-c", check], check=True)
        peer.send("plant/boxed", 1)
        with somstream.Client(daemon.endpoint, keys=keys / "bridge", timeout=120) as client:
            wait_for_rows(client, "boxed", 1)
        broker.kill()
        logged("(trying again)")
        assert subprocess.run([sys.executable, "-c", check], capture_output=True).returncode == 1
