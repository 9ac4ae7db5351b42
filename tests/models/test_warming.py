"""After `warm_up`, nothing that a model does has to wait for the compiler."""

import subprocess
import sys

import pytest

from somstream import BadRequest
from somstream.models import warm_up

# In a new process, where no other test has used a kernel. Loading one from the cache counts too.
PROGRAM = """
import sys
import numpy as np
from numba.core import event
from somstream.models import create_model, from_bytes, warm_up

kind = sys.argv[1]
warm_up(kind)
with event.install_recorder("numba:compiler_lock") as waits:
    for options in [{}] if kind == "assom" else [{}, {"distance": "cosine"}]:
        for dim, dtype in ((3, np.float32), (70, np.float64)):
            x = np.random.default_rng(0).normal(size=(3000, dim)).astype(dtype)
            x[5, 0] = 0 if kind == "assom" else np.nan
            model = create_model(kind, options)
            model.learn(x, (x[:, 1] > 0).astype(int))
            for _ in range(2):
                for some in (x[0], x[:10], x):
                    model.encode(some, with_=["second"]), model.classify(some, with_=["scores"])
                model.learn(x[0], 1), model.describe()
                model = from_bytes(model.to_bytes())
print(len(waits.buffer))
"""


@pytest.mark.parametrize("kind", ["som", "lvq", "assom"])
def test_a_kind_that_is_warmed_up_needs_no_other_kernel(kind):
    assert subprocess.check_output([sys.executable, "-c", PROGRAM, kind], text=True).strip() == "0"


DEFAULT_PROGRAM = """
from numba.core import event
import somstream.models
from somstream.cli.pump import simulate
from somstream.kernels.som.kohonen import learn_kohonen

somstream.models.warm_up("default-som")
with event.install_recorder("numba:compiler_lock") as waits:
    (model := somstream.SOM()).learn(x := simulate(20_000, 0))
    model.publish(), model.encode(x), model.scan(x)
print(len(waits.buffer), len(learn_kohonen.signatures))
"""


def test_the_default_som_alone_needs_none_either_and_leaves_the_other_rule():
    assert subprocess.check_output([sys.executable, "-c", DEFAULT_PROGRAM], text=True).split() == ["0", "0"]


def test_an_unknown_kind_is_refused():
    with pytest.raises(BadRequest, match="kind is 'map'"):
        warm_up("map")
