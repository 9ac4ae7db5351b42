"""What any release has stored still opens, whole."""

import json
import shutil
from pathlib import Path

import pytest

import somstream
from somstream.protocol.sealed import FORMAT

FORMATS = pytest.mark.parametrize("number", range(1, FORMAT + 1))


def fixtures_of(number):
    folder = Path(__file__).with_name("fixtures") / f"format-{number}"
    return folder, json.loads((folder / "expected.json").read_text())


def assert_whole(model, expected):
    x, result = expected["x"], model.encode(expected["x"])
    assert model.describe().seen == expected["seen"]
    assert (result.version, result.code.tolist()) == (expected["pinned"], expected["code"])
    assert result.novelty == pytest.approx(expected["novelty"], rel=1e-3)
    assert model.classify(x).label.tolist() == expected["label"]
    assert [model.codebook(version).version for version in expected["versions"]] == expected["versions"]
    assert model.learn(x, expected["label"]).seen == expected["seen"] + len(x)


@FORMATS
def test_model_files_open(number):
    folder, expected = fixtures_of(number)
    for kind in expected:
        assert_whole(somstream.load(folder / f"{kind}.model"), expected[kind])


@FORMATS
def test_a_state_folder_opens(number, start_daemon, tmp_path):
    folder, expected = fixtures_of(number)
    daemon = start_daemon(state=shutil.copytree(folder / "state", tmp_path / "state"))
    with somstream.Client(daemon.endpoint) as client:
        for kind in expected:
            assert_whole(client.model(kind), expected[kind])
