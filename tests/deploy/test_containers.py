"""The image, the compose files and the manifests, as far as they can be run with no container engine."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import somstream
from somstream.protocol.errors import Forbidden
from somstream.protocol.release import RELEASE
from tests.daemon.api.calling import make_certificate
from tests.daemon.monitoring.scraping import get
from tests.deploy.recipes import (
    DEPLOY,
    ROOT,
    apart,
    image_command,
    instructions,
    load,
    manifests,
    relocated,
    running,
    serves_the_api,
    somstream_command,
)

SERVICES = load("docker/compose.yaml")["services"]
PAIR_SERVICES = load("docker/compose.pair.yaml")["services"]
SINGLE, PAIR = manifests("somstream.yaml"), manifests("pair.yaml")
POD, PAIR_POD = (each["StatefulSet"]["spec"]["template"]["spec"] for each in (SINGLE, PAIR))
[CONTAINER], [PAIR_CONTAINER] = POD["containers"], PAIR_POD["containers"]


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


def pass_health_check(http):
    _, flag, check = json.loads(instructions()["HEALTHCHECK"].split("CMD", 1)[1])
    subprocess.run([sys.executable, flag, check.replace("9766", str(urlsplit(http).port))], check=True)


def pass_probes(container, http):
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert get(http, container[probe]["httpGet"]["path"], Host="192.0.2.7:9766").status == 200


def test_the_images_command_serves_and_passes_its_health_check(tmp_path):
    keygen(keys := tmp_path / "etc/somstream/keys", "app", "write")
    with serving(image_command(), tmp_path, keys / "app") as (_, http):
        pass_health_check(http)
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
    for service in (*SERVICES.values(), *PAIR_SERVICES.values()):
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        for source in (volume.split(":")[0] for volume in service["volumes"] if volume.startswith(".")):
            assert (DEPLOY / "docker" / source).exists()
    build = SERVICES["somstream"]["build"]
    assert build == PAIR_SERVICES["somstream-0"]["build"]
    assert (DEPLOY / "docker" / build["context"]).resolve() == ROOT.resolve()
    assert (ROOT / build["dockerfile"]).is_file()


def test_the_manifests_fit_the_schema_and_name_this_release():
    validation = pytest.importorskip("kubernetes_validate.utils")
    for manifest in (*SINGLE.values(), *PAIR.values()):
        validation.validate(manifest, validation.latest_version(), strict=True)
    assert CONTAINER["image"] == PAIR_CONTAINER["image"] == f"somstream:{RELEASE}"


def mount_secrets(pod, keys, root):
    """Lay the files out as the kubelet does: read-only, and in a folder, behind two symbolic links."""
    secrets = {f"somstream-{role.name}": list(role.iterdir()) for role in (keys / "clients").iterdir()}
    secrets["somstream-server"] = [keys / "server.key_secret"]
    volumes = {volume["name"]: volume["secret"] for volume in pod["volumes"] if "secret" in volume}
    for mount in (mount for mount in pod["containers"][0]["volumeMounts"] if mount["name"] in volumes):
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
    mount_secrets(POD, keys, tmp_path)
    with serving(CONTAINER["args"], tmp_path, keys / "app") as (endpoint, http):
        pass_probes(CONTAINER, http)
        with (
            somstream.Client(endpoint, keys=keys / "viewer", timeout=120) as viewer,
            pytest.raises(Forbidden),
        ):
            viewer.model("pump").learn([1, 2])


def test_the_pairs_manifests_name_both_pods_and_keep_nothing():
    service, pods, budget = (PAIR[kind]["spec"] for kind in ("Service", "StatefulSet", "PodDisruptionBudget"))
    [spread] = PAIR_POD["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    labels = pods["template"]["metadata"]["labels"]
    for selector in (pods["selector"], budget["selector"], spread["podAffinityTerm"]["labelSelector"]):
        assert selector["matchLabels"] == labels
    assert service["selector"] == labels != SINGLE["Service"]["spec"]["selector"]

    name = PAIR["Service"]["metadata"]["name"]
    assert pods["serviceName"] == name and service["publishNotReadyAddresses"]
    [scraped] = load("prometheus/prometheus.pair.yml")["scrape_configs"][0]["static_configs"]
    stem = PAIR["StatefulSet"]["metadata"]["name"]
    assert scraped["targets"] == [f"{stem}-{number}.{name}:9766" for number in range(pods["replicas"])]

    assert "volumeClaimTemplates" not in pods
    scratch = {volume["name"] for volume in PAIR_POD["volumes"] if "emptyDir" in volume}
    writable = {mount["mountPath"] for mount in PAIR_CONTAINER["volumeMounts"] if mount["name"] in scratch}
    assert writable == {"/tmp", str(Path(instructions()["ENV"].removeprefix("NUMBA_CACHE_DIR=")).parent)}


def test_the_pairs_compose_file_gives_both_daemons_its_database_and_the_image_has_the_driver():
    first, second, postgres = PAIR_SERVICES.values()
    for setting in ("image", "command", "environment", "depends_on"):
        assert first[setting] == second[setting]
    assert not {port.split(":")[1] for port in first["ports"]} & {
        port.split(":")[1] for port in second["ports"]
    }
    assert first["depends_on"] == {"postgres": {"condition": "service_healthy"}} and postgres["healthcheck"]
    given = postgres["environment"]
    assert "--state=postgresql://{POSTGRES_USER}@postgres/{POSTGRES_DB}".format(**given) in first["command"]
    assert first["environment"]["PGPASSWORD"] == given["POSTGRES_PASSWORD"]
    assert given["POSTGRES_PASSWORD"].startswith("${POSTGRES_PASSWORD:?")
    assert "'/source[mqtt,postgres]'" in (DEPLOY / "docker/Dockerfile").read_text()


def test_the_pairs_pod_stands_by_for_its_compose_daemon_passes_every_check_and_takes_over(database, tmp_path):
    """One of each, since both daemons of a recipe have the same command, and starts are slow."""
    url, password = apart(database)
    keygen(keys := tmp_path / "etc/somstream/keys", "app", "write")
    mount_secrets(PAIR_POD, keys, tmp_path / "pod")
    secret = {"url": url, "password": password}
    given = {each["name"]: secret[each["valueFrom"]["secretKeyRef"]["key"]] for each in PAIR_CONTAINER["env"]}
    command = [
        f"--state={url}" if word.startswith("--state=") else word
        for word in PAIR_SERVICES["somstream-0"]["command"]
    ]
    pod_command = somstream_command(PAIR_CONTAINER["args"], tmp_path / "pod")
    with running(somstream_command(command, tmp_path), tmp_path / "log", PGPASSWORD=password) as (
        first,
        logged,
    ):
        logged(r"(ready)$")
        with running(pod_command, tmp_path / "pod/log", **given) as (_, pod_logged):
            pod_logged(r"(standing by)$")
            http = pod_logged(r"listening for http on (\S+)")
            assert get(http, "/readyz").status == 503
            pass_probes(PAIR_CONTAINER, http)
            pass_health_check(http)
            both = ",".join(each(r"listening for requests on (\S+)") for each in (pod_logged, logged))
            with somstream.Client(both, keys=keys / "app", timeout=120) as client:
                assert client.create("pump", "som").learn([1, 2]).seen == 1
                first.terminate()
                assert first.wait() == 0
                assert client.model("pump").learn([3, 4]).seen == 2
            pass_probes(PAIR_CONTAINER, http)
    assert not list(tmp_path.rglob("var"))
