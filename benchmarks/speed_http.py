"""One-sample `classify` over HTTP, beside scikit-learn behind FastAPI and beside a handler that does nothing.

    python -m benchmarks.speed_http [--seconds 3] [--rounds 5]

It needs wrk. Each server is one process on uvicorn, with httptools and uvloop and no access log, and gets
the same requests. They take turns, and each one's best round counts.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import psutil
import uvicorn

from benchmarks.daemons import fresh_daemon
from benchmarks.timing import Row, duration, readings, significant

ROWS, FEATURES, CLASSES = 10_000, 16, 8
PATH = "/v1/models/m/classify"
TARGETS = {"scikit-learn behind FastAPI": 2, "a bare handler": 0.6}
SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""


def labelled(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    x = readings(count, FEATURES, seed).astype(float).round(4)
    return x, (x @ np.random.default_rng(0).normal(size=(FEATURES, CLASSES))).argmax(axis=1)


async def bare(scope: Any, receive: Any, send: Any) -> None:
    """It takes the body without decoding it, and gives a fixed reply."""
    await receive()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"11")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b'{"label":0}'})


def neighbors() -> Any:
    from fastapi import FastAPI
    from pydantic import BaseModel
    from sklearn.neighbors import KNeighborsClassifier

    class Sample(BaseModel):
        x: list[float]

    app, classifier = FastAPI(), KNeighborsClassifier().fit(*labelled(ROWS, 1))

    @app.post(PATH)
    async def classify(sample: Sample) -> dict[str, int | float]:  # `async` saves it a hop to a thread.
        [shares] = classifier.predict_proba([sample.x])
        return {"label": int(shares.argmax()), "confidence": float(shares.max())}

    return app


def serve_peer(name: str, descriptor: int) -> None:
    config = uvicorn.Config(
        bare if name == "a bare handler" else neighbors(),
        http="httptools",
        loop="uvloop",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


@contextmanager
def peer(name: str) -> Iterator[tuple[str, int]]:
    """Its URL and its process's id. It has one BLAS thread, since more slow it down on one sample."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"from benchmarks.speed_http import serve_peer; serve_peer({name!r}, {listener.fileno()})"
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with subprocess.Popen(
            [sys.executable, "-c", code], pass_fds=[listener.fileno()], env=environment
        ) as server:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}", server.pid
            finally:
                server.kill()


def post(url: str, **fields: object) -> Any:
    request = Request(url, json.dumps(fields).encode(), {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=120) as reply:
        return json.load(reply)


def load(url: str, pid: int, folder: Path, connections: int, seconds: int) -> tuple[float, float]:
    """Requests a second, and the server's CPU seconds for each."""
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "-s", "script.lua", url + PATH, "bodies"]
    before = sum(psutil.Process(pid).cpu_times()[:2])
    report = subprocess.check_output(command, cwd=folder, text=True)
    used = sum(psutil.Process(pid).cpu_times()[:2]) - before
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    count, rate = re.search(r"(\d+) requests in.*Requests/sec: +(\S+)", report, re.DOTALL).groups()
    return float(rate), used / int(count)


def http(seconds: int = 3, rounds: int = 5) -> Iterator[Row]:
    (x, y), (asked, _) = labelled(ROWS, 1), labelled(1000, 2)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "script.lua").write_text(SCRIPT)
        (folder / "bodies").write_text("\n".join(json.dumps({"x": row}) for row in asked.tolist()))
        daemon = stack.enter_context(fresh_daemon("--api", "127.0.0.1:0"))
        post(f"{daemon.api}/v1/models/m/create", kind="lvq")
        post(f"{daemon.api}/v1/models/m/learn", x=x.tolist(), y=y.tolist())
        servers = {"ours": (daemon.api, daemon.process.pid)}
        servers |= {name: stack.enter_context(peer(name)) for name in TARGETS}
        for url, _ in servers.values():
            assert post(url + PATH, x=asked[0].tolist())["label"] in range(CLASSES)
        for connections, clients in ((32, "32 connections"), (1, "one connection")):
            results = [
                {name: load(*server, folder, connections, seconds) for name, server in servers.items()}
                for _ in range(rounds)
            ]
            best = {name: max(each[name] for each in results) for name in servers}
            shown = {
                name: f"{significant(rate)}/s ({duration(cpu)} of CPU)" for name, (rate, cpu) in best.items()
            }
            for name, target in TARGETS.items():
                what, ratio = f"classify one sample over HTTP, {clients}", best["ours"][0] / best[name][0]
                yield Row(what, shown["ours"], f"{shown[name]}, {name}", ratio, "x", target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=5)
    for row in http(**vars(parser.parse_args())):
        print(row, flush=True)
        if row.shortfall:
            print(row.shortfall, file=sys.stderr)


if __name__ == "__main__":
    main()
