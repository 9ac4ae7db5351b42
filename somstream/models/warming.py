"""Compiling the kernels before they are needed."""

import subprocess
import sys

import numpy as np

from somstream.kernels.jit import awaits_caching
from somstream.kernels.lvq.auto import learn_auto
from somstream.models.answers.cores import usable_cores
from somstream.models.assom.model import ASSOM
from somstream.models.lvq.model import LVQ
from somstream.models.model import Model
from somstream.models.som.model import SOM

_ROWS = 256  # enough for the search that only batches use
_HELPER = f"from {__name__} import ASSOM, LVQ, exercise; exercise(ASSOM); exercise(LVQ)"


def warm_up() -> None:
    """Compile every kernel, or load it from the cache, so that no later call has to wait."""
    if usable_cores() > 1 and awaits_caching(learn_auto):
        # Numba compiles on one thread, so a second process fills half of the cache meanwhile.
        command, quiet = [sys.executable, "-P", "-c", _HELPER], subprocess.DEVNULL
        with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet):
            exercise(SOM)
    for kind in (SOM, LVQ, ASSOM):
        exercise(kind)


def exercise(kind: type[Model]) -> None:
    for options, dim in kind.exercises:
        model, x = kind(**options), np.random.default_rng(0).normal(size=(_ROWS, dim))
        model.learn(x[:3], [0, 1, 0])
        model.publish()
        if kind is not ASSOM:
            model.encode(np.where(np.eye(3, dim), np.nan, x[:3]))
        for dtype in (np.float64, np.float32):
            model.encode(x.astype(dtype), with_=["second"])
            model.classify(x.astype(dtype))
