"""The guide's commands, run by a shell, with its daemons on free loopback ports."""

import re
import shlex
import subprocess
import sys

from tests.daemon.api.calling import ask
from tests.daemon.monitoring.programs import program
from tests.test_docs import ROOT

BLOCKS = re.findall(
    r"^```sh\n(.*?)^```", (ROOT / "docs/guides/http.md").read_text(), re.DOTALL | re.MULTILINE
)
PRELUDE = f"""set -e
somstream() {{ {shlex.quote(sys.executable)} -m somstream "$@"; }}
curl() {{ command curl --silent --show-error --noproxy '*' "$@"; echo; }}
"""


def test_curl_alone_creates_teaches_and_asks_a_classifier(start_daemon, tmp_path, monkeypatch):
    program("curl"), program("openssl")
    monkeypatch.chdir(tmp_path)
    daemon, variables, checked = None, "", 0
    for block in BLOCKS:
        if block.startswith("somstream serve"):
            assert daemon is None or daemon.stop() == 0
            flags = re.sub(r"\S+:8766", "127.0.0.1:0", block).split()[2:]
            daemon = start_daemon(*flags, state=tmp_path / "state")
            continue
        script = block.replace(":8766", f":{daemon.api.rpartition(':')[2]}")
        printed = subprocess.check_output(["bash", "-c", PRELUDE + variables + script], text=True)
        variables += "".join(re.findall(r"^\w+=.*\n", script, re.MULTILINE))
        for shown, reply in zip(
            re.findall(r"^# (.*)", block, re.MULTILINE), printed.splitlines(), strict=True
        ):
            assert re.fullmatch(re.escape(shown).replace(r"\.\.\.", ".+"), reply)
            checked += 1
        if "classify" in block:
            sample = {"length": 38, "width": 9}
            assert ask(daemon, "classify", "sorter", x=sample) == daemon.ask("classify", "sorter", x=sample)
    assert checked == 10
