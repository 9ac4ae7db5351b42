"""Small models of each kind, and samples for them."""

import numpy as np
import pytest

from somstream.models import create_model

DIM = 6
OPTIONS = {"som": {"shape": [4, 4]}, "lvq": {"units": 32}, "assom": {"shape": [4]}}

every_kind = pytest.mark.parametrize("kind", OPTIONS)


def batch(seed, rows=40):
    """The fields of a `learn`. With `rows` None it is a single sample."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 3, rows)
    x = random.normal(size=(*np.shape(y), DIM)) + 3 * np.eye(DIM)[y]
    return {"x": x.tolist(), "y": y.tolist()}


def twin_of(kind, batches):
    """A model in this process that learned the same, and was never disturbed."""
    model = create_model(kind, OPTIONS[kind])
    for each in batches:
        model.learn(**each)
    return model


def trained(daemon, name, kind, batches=3):
    """Create a model and have producer p teach it `batch(1)`, `batch(2)`... Returns those."""
    daemon.ask("create", name, kind=kind, options=OPTIONS[kind])
    taught = [batch(seq) for seq in range(1, batches + 1)]
    for seq, each in enumerate(taught, 1):
        daemon.ask("learn", name, producer="p", seq=seq, **each)
    return taught


def code_of(reply):
    return "ok" if reply["ok"] else reply["error"]["code"]
