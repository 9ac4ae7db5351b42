import os
import re
import subprocess
import sys
import urllib.request

import numpy as np
import psutil
import pytest

DEMO = [sys.executable, "-m", "somstream", "demo"]


@pytest.fixture
def scratch(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    return folder


def test_the_simulated_fault_is_found_soon_after_it_begins(scratch):
    environment = {**os.environ, "TMPDIR": str(scratch), "SOMSTREAM_CONFIG": "for-the-real-daemon.toml"}
    demo = subprocess.run(DEMO, env=environment, capture_output=True, text=True, check=True)
    found = re.search(
        r"opened at reading (\d+) \(the fault began at (\d+)\).* vibration_g", demo.stdout.replace(",", "")
    )
    assert 0 < int(found[1]) - int(found[2]) < 500
    assert float(re.search(r"([\d.]+) times smaller", demo.stdout)[1]) > 20
    assert "--keep" in demo.stderr
    assert not list(scratch.iterdir())


def test_a_users_table_stays_on_the_live_page_until_the_demo_is_stopped(tmp_path, scratch):
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    rows[1500:, 1] += 20
    rows[::9, 0], rows[:, 2] = np.nan, 7
    rows[1200:1400:2, 0] = -200
    np.savetxt(file := tmp_path / "mine.csv", rows, delimiter=",", header="calm,jumpy,flat", comments="")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        [*DEMO, file, "--keep"], env={**os.environ, "TMPDIR": str(scratch)}, **pipes
    ) as demo:
        try:
            said = ""
            for line in demo.stdout:
                said += line
                if "live page at" in line:
                    break
            assert re.search(r"opened at reading 1,5[01]\d, in jumpy", said)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(said.split()[-1]) as page:
                assert b"<html" in page.read()
            (daemon,) = psutil.Process(demo.pid).children()
        finally:
            demo.terminate()
    assert not daemon.is_running()
    assert not list(scratch.iterdir())
