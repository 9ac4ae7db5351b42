"""Schemathesis makes requests from the document, and holds the replies against it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from somstream.daemon.keys import make_client_key, make_server_key
from somstream.daemon.transport.api.notes import EXAMPLES
from tests.daemon.api.calling import API, teach
from tests.daemon.monitoring.scraping import Scrape

# Whether a sample fits its model, or an option its kind, is more than a schema can say.
CONFIG = """
[checks]
positive_data_acceptance.expected-statuses = [200, 400, 404, 409, 413]

[dictionaries.models]
values = ["som", "lvq", "assom"]

[parameters]
"path.model" = { dictionary = "models", probability = 0.8 }

[[operations]]
include-operation-id = ["learn", "classify", "relabel"]
parameters = { "path.model" = "lvq" }

[[operations]]
include-operation-id = ["encode", "scan", "configure"]
parameters = { "path.model" = "som" }
"""


@pytest.mark.slow
def test_it_finds_no_server_error_and_no_breach_of_the_document(start_daemon, tmp_path):
    daemon = start_daemon(*API)
    for kind in ("som", "lvq", "assom"):
        teach(daemon, kind, kind)
    daemon.stop()
    make_server_key(keys := tmp_path / "keys")
    token = (make_client_key(keys, "tester", "admin") / "token").read_text().strip()
    daemon = start_daemon(*API, "--keys", keys, state=daemon.state)
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{daemon.api}/v1/openapi.json"]
    command += [
        "--header",
        f"Authorization: Bearer {token}",
        "--checks=all",
        "--phases=examples,coverage,fuzzing",
    ]
    command += [
        f"--seed={os.environ.get('FUZZ_SEED', 1)}",
        f"--max-examples={os.environ.get('FUZZ_EXAMPLES', 25)}",
    ]
    for drop in ("--exclude-operation-id=drop", "--include-operation-id=drop"):  # The others need the models.
        done = subprocess.run(
            [*command, drop], cwd=tmp_path, env=os.environ | {"no_proxy": "*"}, capture_output=True, text=True
        )
        print(done.stdout)
        assert done.returncode == 0, done.stderr
    answered = Scrape(daemon.http).by("op", "requests_total", status="ok")
    assert [op for op in EXAMPLES if op != "create" and not answered[op]] == []
    assert "Traceback" not in daemon.log
