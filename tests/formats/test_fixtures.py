"""What any release has stored still opens, whole."""

import json
import shutil
from pathlib import Path

import pytest

import somstream

FIXTURES = sorted((Path(__file__).parent.parent / "fixtures").glob("format-*"))
FORMATS = pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_whole(model, expected):
    x, result = expected["x"], model.encode(expected["x"])
    assert model.describe().seen == expected["seen"]
    assert (result.version, result.code.tolist()) == (expected["pinned"], expected["code"])
    assert result.novelty == pytest.approx(expected["novelty"], rel=1e-3)
    assert model.classify(x).label.tolist() == expected["label"]
    assert [model.codebook(version).version for version in expected["versions"]] == expected["versions"]
    assert model.learn(x, expected["label"]).seen == expected["seen"] + len(x)


@FORMATS
def test_model_files_open(folder):
    expected = expected_in(folder)
    for kind in expected:
        assert_whole(somstream.load(folder / f"{kind}.model"), expected[kind])


@FORMATS
def test_a_state_folder_opens(folder, start_daemon, tmp_path):
    expected = expected_in(folder)
    daemon = start_daemon(state=shutil.copytree(folder / "state", tmp_path / "state"))
    with somstream.Client(daemon.endpoint) as client:
        for kind in expected:
            assert_whole(client.model(kind), expected[kind])
