"""The kernels' tests again, compiled for other CPUs."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.codegen import get_host_cpu_features

CPUS = {"haswell": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt", "generic": ""}


@pytest.mark.parametrize("cpu", CPUS)
def test_kernels_agree_with_their_twins(cpu):
    if cpu == "haswell" and not (platform.machine() == "x86_64" and "+avx2" in get_host_cpu_features()):
        pytest.skip("this CPU cannot run AVX2")
    environment = {**os.environ, "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": CPUS[cpu]}
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", Path(__file__).parent]
    run = subprocess.run([*command, "--ignore", __file__], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:]
