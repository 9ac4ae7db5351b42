"""What any release has stored still opens, whole."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import somstream
from somstream.cli import main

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
def test_a_stored_classifier_takes_class_weights_before_it_learns_again(folder):
    model, expected = somstream.load(folder / "lvq.model"), expected_in(folder)["lvq"]
    model.pin(None)
    for label in set(expected["label"]):
        model.configure(class_weight={label: 1e9})
        assert set(model.classify(expected["x"]).label) == {label}
    assert len(set(expected["label"])) > 1


@FORMATS
def test_a_state_folder_opens(folder, start_daemon, tmp_path):
    expected = expected_in(folder)
    daemon = start_daemon(state=shutil.copytree(folder / "state", tmp_path / "state"))
    with somstream.Client(daemon.endpoint) as client:
        for kind in expected:
            assert_whole(client.model(kind), expected[kind])


@FORMATS
def test_retries_from_before_an_upgrade_are_recognized_also_after_a_crash(folder, start_daemon, tmp_path):
    daemon = start_daemon(state=shutil.copytree(folder / "retries", tmp_path / "state"))
    daemon.ask("learn", "rows", producer="p", seq=4, x={"a": 1})  # The log now has both formats.
    daemon.kill()
    daemon.start()
    for request, reply in json.loads((folder / "retries/requests.json").read_text()):
        repeat = daemon.ask(**request)
        if request["op"] == "learn":
            assert (repeat["duplicate"], repeat["seen"]) == (
                True,
                {"rows": 13, "episodes": 2}[request["model"]],
            )
        elif "token" in request:
            assert repeat == reply


@FORMATS
def test_a_compact_file_decodes(folder):
    result = CliRunner().invoke(main, ["decode", str(folder / "som.codes")])
    assert result.stdout == (folder / "decoded.csv").read_text()
