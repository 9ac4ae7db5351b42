"""No input crashes the decoder, the loader or the daemon. FUZZ_EXAMPLES makes the search longer."""

import os
from contextlib import suppress
from functools import cache
from uuid import uuid4

import msgpack
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from somstream import Error
from somstream.daemon.transport.bodies import decode_request, outline, require_within
from somstream.formats.model_file import SavedModel
from somstream.formats.numbers import VERSION_FORMAT
from somstream.formats.sealed import seal, unseal
from somstream.formats.versions import version_name
from somstream.models import from_bytes
from somstream.protocol.limits import Limits
from somstream.protocol.ops import OPS
from tests.daemon.streams import DIM, batch, code_of, every_kind, trained, twin_of
from tests.states import seal_state, unseal_state

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 100))
pytestmark = pytest.mark.timeout(600 + EXAMPLES)


def searching(examples):
    return settings(
        max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )


scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=4)
values = st.recursive(
    scalars | st.binary(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=DIM)
        | st.dictionaries(st.sampled_from(["dtype", "shape", "data", "a"]), inner)
    ),
    max_leaves=12,
)
names = st.sampled_from(
    ["id", "x", "y", "episodes", "features", "with", "code", "options", "seq", "old", "new"]
)
noise = st.dictionaries(names, values, max_size=2)
rows = st.lists(st.floats(-1e30, 1e30) | st.floats(-3, 3), min_size=DIM, max_size=DIM)


@searching(EXAMPLES)
@given(st.sampled_from(list(OPS)), noise, st.integers(0, 80), st.binary(max_size=5))
def test_the_decoder_gives_a_request_or_an_error(op, fields, place, patch):
    body = msgpack.packb({"op": op, "model": "m", **fields})
    body = body[:place] + patch + body[place + len(patch) :]
    assert outline(body)[1].name in (*OPS, "invalid")
    with suppress(Error):
        assert require_within(body, Limits()) <= len(body)
        assert type(decode_request(body)).__struct_config__.tag in OPS


@cache
def model_file(kind):
    return twin_of(kind, [batch(0, 300)]).to_bytes(resume=True)


def spoil(node, data):
    """`node` with one value in it replaced."""
    if isinstance(node, dict | list) and node and data.draw(st.integers(0, 9)):
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        node[key] = spoil(node[key], data)
        return node
    if isinstance(node, np.ndarray) and node.size and data.draw(st.booleans()):
        node = node.copy()
        patch = data.draw(st.binary(min_size=node.itemsize, max_size=node.itemsize))
        node.flat[data.draw(st.integers(0, node.size - 1))] = np.frombuffer(patch, node.dtype)[0]
        return node
    return data.draw(values)


@every_kind
@searching(EXAMPLES // 2)
@given(data=st.data())
def test_the_loader_refuses_a_spoiled_file_or_gives_a_model_that_works(kind, data):
    saved = SavedModel.from_bytes(model_file(kind))
    saved.state = seal_state(spoil(unseal_state(saved.state), data))
    with suppress(Error):
        model = from_bytes(saved.to_bytes())
        model.learn(**batch(1, 200))
        assert np.isfinite(model.encode(batch(2)["x"], version=model.publish()).distance).all()


def renamed(node, old, new):
    if isinstance(node, dict):
        return {key: renamed(value, old, new) for key, value in node.items()}
    if isinstance(node, list):
        return [renamed(value, old, new) for value in node]
    return new if isinstance(node, str) and node == old else node


@every_kind
@searching(EXAMPLES // 2)
@given(data=st.data())
def test_the_loader_refuses_a_spoiled_version_or_gives_one_that_works(kind, data):
    saved = SavedModel.from_bytes(model_file(kind))
    old, sound = saved.versions.popitem()
    spoiled = seal(spoil(unseal(sound, VERSION_FORMAT, "the version"), data), VERSION_FORMAT)
    version = version_name(spoiled)  # Under its old name, the checksum alone would refuse it.
    saved.versions[version] = spoiled
    saved.state = seal_state(renamed(unseal_state(saved.state), old, version))
    with suppress(Error):
        model, x = from_bytes(saved.to_bytes()), batch(2)["x"]
        model.encode(x, version=version, with_=["second", "label"])
        model.classify(x, version=version, with_=["scores", "novelty"])
        model.learn(**batch(1, 200))
        model.rollback(version)
        model.learn(**batch(3, 200))
        assert np.isfinite(model.encode(x, version=model.publish()).distance).all()


@every_kind
@searching(EXAMPLES // 10)
@given(data=st.data())
def test_no_sequence_of_ops_fails_the_daemon_or_leaves_a_model_non_finite(daemon, kind, data):
    name = uuid4().hex
    trained(daemon, name, kind, 1)
    for _ in range(12):
        known = [info["version"] for info in daemon.ask("versions", name)["versions"]]
        version, label = st.sampled_from(known), st.integers(0, 3)
        x = rows | st.lists(rows, max_size=3)
        ops = {
            "learn": {"x": rows, "y": label, "encode": st.booleans()},
            "encode": {"x": x, "version": version, "with": st.just(["second", "label"])},
            "classify": {"x": x},
            "decode": {"version": version, "code": st.integers(-2, 20)},
            "publish": {},
            "describe": {},
            "pin": {"version": version | st.none()},
            "rollback": {"version": version},
            "relabel": {"old": label, "new": label | st.none()},
            "prune": {"before": version},
            "configure": {"options": st.fixed_dictionaries({"memory": st.floats()})},
        }
        op = data.draw(st.sampled_from(list(ops)))
        fields = data.draw(st.fixed_dictionaries(ops[op])) | data.draw(st.just({}) | noise)
        fields.pop("id", None)
        assert code_of(daemon.request(op=op, model=name, **fields)) != "internal", daemon.log[-2000:]
    daemon.ask("learn", name, **batch(5))
    version = daemon.ask("publish", name)["version"]
    assert np.isfinite(daemon.ask("encode", name, x=batch(2)["x"], version=version)["distance"]).all()
    daemon.ask("drop", name)
