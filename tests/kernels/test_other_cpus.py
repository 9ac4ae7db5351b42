"""The kernels' tests again, compiled for other CPUs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.codegen import get_host_cpu_features

from tests.cpus import GENERIC, HASWELL

FOLDER = Path(__file__).parent

pytestmark = pytest.mark.slow
needs_avx2 = pytest.mark.skipif("+avx2" not in get_host_cpu_features(), reason="this CPU cannot run AVX2")


def run_kernel_tests(program, variables):
    """Run the other tests in this folder with `python -m program`. Return the last line of its output."""
    command = [sys.executable, "-m", *program, "-qx", "-p", "no:cacheprovider", FOLDER, "--ignore", __file__]
    run = subprocess.run(
        command, env=os.environ | variables, cwd=FOLDER.parents[1], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]
    return run.stdout.splitlines()[-1]


def test_kernels_agree_with_their_twins_without_avx2():
    run_kernel_tests(["pytest"], GENERIC)


@needs_avx2
def test_kernels_agree_with_their_twins_on_avx2():
    run_kernel_tests(["pytest"], HASWELL)


@needs_avx2
@pytest.mark.parametrize(
    ("options", "instructions"),
    [([], "pmaddubs pmaddw"), (["--vnni"], "pmaddw vpdpbusd")],
    ids=["plain", "vnni"],
)
def test_kernels_agree_with_their_twins_at_16_lanes(options, instructions, tmp_path):
    variables = HASWELL | {"NUMBA_CACHE_DIR": str(tmp_path)}
    summary = run_kernel_tests(["tests.kernels.wide_lanes", *options], variables)
    assert summary == f"16 lanes, with {instructions}"
    assert not any(tmp_path.iterdir())
