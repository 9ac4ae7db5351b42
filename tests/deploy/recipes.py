"""The files in deploy/, and a way to run their command lines on loopback, under a temporary root."""

import json
import os
import re
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from tests.daemon.api.calling import JSON, send
from tests.daemon.monitoring.scraping import eventually

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def load(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def manifests(name):
    """By kind."""
    return {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())}


def instructions():
    """The last of each instruction in the Dockerfile."""
    lines = (DEPLOY / "docker/Dockerfile").read_text().replace("\\\n", "").splitlines()
    return dict(line.split(None, 1) for line in lines if line[:1].isupper())


def image_command():
    return json.loads(instructions()["CMD"])


def relocated(text, root):
    """With system folders moved under `root`, and every address on a free loopback port."""
    text = re.sub(r"(?<![\w/])/(var|etc)/", lambda match: f"{root}{match[0]}", text)
    return re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", text)


@contextmanager
def running(command, log, **environment):
    """A process, and a function that waits for a pattern in its output and returns the first group."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SOMSTREAM_")}
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=inherited | environment)

    def logged(pattern):
        def search():
            assert process.poll() is None, log.read_text()
            return re.search(pattern, log.read_text(), re.MULTILINE)

        return eventually(search, 500)[1]

    try:
        yield process, logged
    finally:
        process.kill()
        process.wait()


def somstream_command(arguments, root):
    return [sys.executable, "-m", "somstream", *(relocated(argument, root) for argument in arguments)]


def apart(database):
    """Its URL without the password, and the password."""
    password = urlsplit(database).password
    return database.replace(f":{password}@", "@"), password


def serves_the_api(arguments, environment, root, keys, certificate):
    """Whether the client `app` can create a model there, over TLS."""
    environment = {name: relocated(value, root) for name, value in environment.items()}
    headers = JSON | {"Authorization": f"Bearer {(keys / 'app/token').read_text().strip()}"}
    with running(somstream_command(arguments, root), root / "log", **environment) as (_, logged):
        url, tls = logged(r"listening for api on (\S+)"), ssl.create_default_context(cafile=certificate)
        logged(r"(ready)$")
        return send(url, "/v1/models/pump/create", {"kind": "som"}, headers=headers, tls=tls).json["created"]
