"""Calling a daemon's HTTP API."""

import http.client
import json
import socket
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np

from tests.daemon.monitoring.programs import program
from tests.daemons import PATIENCE

API = ("--api", "127.0.0.1:0")
JSON = {"Content-Type": "application/json"}
X = np.random.default_rng(0).normal(size=(600, 3)).round(3)
Y = np.where(X[:, 0] > 0, "high", "low")


def send(url, path, body=None, method="POST", headers=JSON, tls=None):
    """The response, whatever its status, with its `json`."""
    place = urlsplit(url).netloc
    connection = (
        http.client.HTTPSConnection(place, timeout=PATIENCE, context=tls)
        if tls
        else http.client.HTTPConnection(place, timeout=PATIENCE)
    )
    with closing(connection):
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        response = connection.getresponse()
        response.json = json.load(response)
        return response


def post(daemon, op, model=None, headers=None, **fields):
    path = f"/v1/models/{model}/{op}" if model else f"/v1/{op}"
    return send(daemon.api, path, fields, headers=JSON | (headers or {}))


def ask(daemon, op, model=None, headers=None, **fields):
    """The reply to a request that must succeed."""
    response = post(daemon, op, model, headers, **fields)
    assert response.status == 200, response.json
    return response.json


def outcome(response):
    return response.status, response.json.get("error", {}).get("code")


def teach(daemon, model, kind="lvq"):
    """Returns a version of it."""
    ask(daemon, "create", model, kind=kind, options={} if kind == "lvq" else {"shape": [3, 3]})
    samples = {"episodes": X.reshape(-1, 4, 3)} if kind == "assom" else {"x": X, "y": Y}
    ask(daemon, "learn", model, **{name: value.tolist() for name, value in samples.items()})
    return ask(daemon, "publish", model)["version"]


def connect(daemon):
    return socket.create_connection(("127.0.0.1", urlsplit(daemon.api).port), PATIENCE)


def request_bytes(path, body, *headers):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", "Content-Type: application/json", *headers]
    return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", body]).encode()


def read_response(stream):
    """The status and the JSON of the next response in a socket's file."""
    status, headers = int(stream.readline().split()[1]), http.client.parse_headers(stream)
    return status, json.loads(stream.read(int(headers["Content-Length"])))


def make_certificate(folder):
    """`api.crt` and `api.key`, for 127.0.0.1."""
    folder.mkdir(parents=True, exist_ok=True)
    arguments = "req -x509 -newkey ed25519 -noenc -keyout api.key -out api.crt -subj /CN=test -addext"
    command = [program("openssl"), *arguments.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "api.crt", folder / "api.key"
