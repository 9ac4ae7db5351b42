"""The image, the compose file and the manifests, as far as they can be run with no container engine."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

import somstream
from somstream.protocol.errors import Forbidden
from somstream.protocol.release import RELEASE
from tests.daemon.api.calling import make_certificate
from tests.daemon.monitoring.scraping import get
from tests.deploy.recipes import (
    DEPLOY,
    ROOT,
    image_command,
    instructions,
    load,
    relocated,
    running,
    serves_the_api,
    somstream_command,
)

SERVICES = load("docker/compose.yaml")["services"]
MANIFESTS = list(yaml.safe_load_all((DEPLOY / "kubernetes/somstream.yaml").read_text()))
POD = MANIFESTS[1]["spec"]["template"]["spec"]
[CONTAINER] = POD["containers"]


def keygen(folder, client, role):
    command = somstream_command(["keygen"], folder)
    subprocess.run([*command, folder, "--client", client, "--role", role], check=True, capture_output=True)


@contextmanager
def serving(arguments, root, client_keys):
    """Start a command line, learn a sample with a key, and stop it as an engine would."""
    with running(somstream_command(arguments, root), root / "log") as (process, logged):
        logged(r"(ready)$")
        endpoint, http = (logged(rf"listening for {what} on (\S+)") for what in ("requests", "http"))
        with somstream.Client(endpoint, keys=client_keys, timeout=120) as client:
            assert client.create("pump", "som").learn([1, 2]).seen == 1
        yield endpoint, http
        process.terminate()
        assert process.wait() == 0
    assert any((root / "var/lib/somstream/state").iterdir())


def test_the_images_command_serves_and_passes_its_health_check(tmp_path):
    keygen(keys := tmp_path / "etc/somstream/keys", "app", "write")
    with serving(image_command(), tmp_path, keys / "app") as (_, http):
        _, flag, check = json.loads(instructions()["HEALTHCHECK"].split("CMD", 1)[1])
        python = somstream_command([], tmp_path)[0]
        subprocess.run([python, flag, check.replace("9766", str(urlsplit(http).port))], check=True)
    assert (
        instructions()["USER"] == f"{POD['securityContext']['runAsUser']}:{POD['securityContext']['fsGroup']}"
    )


def test_the_compose_files_command_serves_the_page_and_prometheus(tmp_path):
    keygen(keys := tmp_path / "etc/somstream/keys", "app", "write")
    [target] = load("prometheus/prometheus.yml")["scrape_configs"][0]["static_configs"][0]["targets"]
    assert f"--http=0.0.0.0:{target.removeprefix('somstream:')}" in SERVICES["somstream"]["command"]
    with serving(SERVICES["somstream"]["command"], tmp_path, keys / "app") as (_, http):
        assert get(http, "/", Host="localhost:9766").status == 200
        assert get(http, "/metrics", Host=target).status == 200
        assert get(http, "/", Host=target).status == 403


def test_the_compose_file_for_the_api_serves_it_over_tls(tmp_path):
    added = load("docker/compose.api.yaml")["services"]["somstream"]
    [port], [volume] = added["ports"], added["volumes"]
    assert port == f"127.0.0.1:8766:{added['environment']['SOMSTREAM_API'].split(':')[1]}"
    certificate, _ = make_certificate(Path(relocated(volume.split(":")[-2], tmp_path)))
    keygen(keys := tmp_path / "etc/somstream/keys", "app", "write")
    assert serves_the_api(SERVICES["somstream"]["command"], added["environment"], tmp_path, keys, certificate)


def test_compose_publishes_on_loopback_only_and_mounts_files_that_exist():
    for service in SERVICES.values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        for source in (volume.split(":")[0] for volume in service["volumes"] if volume.startswith(".")):
            assert (DEPLOY / "docker" / source).exists()
    build = SERVICES["somstream"]["build"]
    assert (DEPLOY / "docker" / build["context"]).resolve() == ROOT.resolve()
    assert (ROOT / build["dockerfile"]).is_file()


def test_the_manifests_fit_the_schema_and_name_this_release():
    validation = pytest.importorskip("kubernetes_validate.utils")
    for manifest in MANIFESTS:
        validation.validate(manifest, validation.latest_version(), strict=True)
    assert CONTAINER["image"] == f"somstream:{RELEASE}"


def mount_secrets(secrets, root):
    """Lay the files out as the kubelet does: read-only, and in a folder, behind two symbolic links."""
    volumes = {volume["name"]: volume["secret"] for volume in POD["volumes"] if "secret" in volume}
    for mount in (mount for mount in CONTAINER["volumeMounts"] if mount["name"] in volumes):
        secret, path = volumes[mount["name"]], Path(relocated(mount["mountPath"], root))
        files = secrets.get(secret["secretName"], [])
        assert files or secret["optional"]
        if "subPath" in mount:
            path.parent.mkdir(parents=True, exist_ok=True)
            [file] = (file for file in files if file.name == mount["subPath"])
            shutil.copy(file, path).chmod(secret["defaultMode"])
            continue
        (path / "..stamp").mkdir(parents=True)
        (path / "..data").symlink_to("..stamp")
        for file in files:
            shutil.copy(file, path / "..stamp" / file.name).chmod(0o444)
            (path / file.name).symlink_to(f"..data/{file.name}")


def test_the_pods_command_takes_its_keys_from_secrets_and_answers_its_probes(tmp_path):
    keys = tmp_path / "keys"
    keygen(keys, "app", "write")
    keygen(keys, "viewer", "read")
    secrets = {f"somstream-{role.name}": list(role.iterdir()) for role in (keys / "clients").iterdir()}
    mount_secrets({"somstream-server": [keys / "server.key_secret"], **secrets}, tmp_path)
    with serving(CONTAINER["args"], tmp_path, keys / "app") as (endpoint, http):
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert get(http, CONTAINER[probe]["httpGet"]["path"], Host="192.0.2.7:9766").status == 200
        with (
            somstream.Client(endpoint, keys=keys / "viewer", timeout=120) as viewer,
            pytest.raises(Forbidden),
        ):
            viewer.model("pump").learn([1, 2])
