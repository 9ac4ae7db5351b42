"""Categories and added features in a daemon."""

import pytest

from somstream.models import create_model
from somstream.protocol import ops
from tests.models.test_features import OPTIONS, plant


@pytest.mark.parametrize("kind", ["som", "lvq"])
def test_a_replay_adds_the_same_columns(start_direct, kind):
    x, y = plant(900)
    options, rows = OPTIONS | {"features": list(x)}, x.to_numpy().tolist()
    direct, twin = start_direct(replay_seconds=3600), create_model(kind, options)
    direct.ask(ops.Create("m", kind, options))
    for start in range(0, 900, 100):
        if start == 200:
            direct.ask(ops.Configure("m", {"features": ["flow"]}))
            twin.configure(features=["flow"])
            rows = [[*row, at % 5] for at, row in enumerate(rows)]
        part = {"x": rows[start : start + 100], "y": y[start : start + 100].tolist()}
        assert direct.ask(ops.Learn("m", **part))["seen"] == twin.learn(**part).seen
    direct = start_direct()
    assert len(direct.store.load("m").records) == 7
    assert direct.ask(ops.Publish("m"))["version"] == twin.publish()
