"""What any release has stored still opens, whole."""

import io
import json
import shutil
import subprocess
from pathlib import Path

import msgspec
import pandas as pd
import pytest
from click.testing import CliRunner

import somstream
from somstream.cli import main
from tests import machines
from tests.postgres import program
from tests.spark.fleets import Group, of_kind, timed

FIXTURES = sorted((Path(__file__).parent.parent / "fixtures").glob("format-*"))
FORMATS = pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)
WATCHED = pytest.mark.parametrize(
    "folder", [each / "watched" for each in FIXTURES[1:]], ids=lambda folder: folder.parent.name
)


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


def assert_still_watched(pump, expected):
    assert msgspec.to_builtins(pump.incidents()) == expected["incidents"]
    assert [[state.id, state.name] for state in pump.states()] == expected["states"]
    assert pump.encode(expected["rows"]).code.tolist() == expected["code"]
    assert [[each.start, each.features[0]] for each in pump.scan(expected["rows"]).incidents] == expected[
        "scanned"
    ]
    assert pump.learn(**expected["last"], token="last").duplicate
    assert pump.learn(**expected["last"], only_new=True).seen == expected["seen"]


@WATCHED
def test_a_model_file_keeps_its_monitor(folder):
    assert_still_watched(somstream.load(folder / "pump.model"), expected_in(folder))


@WATCHED
@pytest.mark.parametrize("kind", ["folder", "postgres"])
def test_a_state_keeps_its_monitor(folder, kind, request, start_daemon, tmp_path):
    if kind == "folder":
        shutil.copy(folder / "somstream.db", state := tmp_path)
    else:
        state = request.getfixturevalue("database")
        subprocess.run([program("pg_restore"), "-O", "-d", state, folder / "postgres.dump"], check=True)
    with somstream.Client(start_daemon(state=state).endpoint) as client:
        assert_still_watched(client.model("pump"), expected_in(folder))


@WATCHED
@pytest.mark.parametrize("name", ["codes", "tolerance"])
def test_a_compact_file_with_kept_rows_or_a_tolerance_decodes(folder, name):
    decoded = somstream.decompress((folder / f"{name}.compact").read_bytes())
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(decoded.to_csv())), pd.read_csv(folder / f"{name}.csv")
    )


@WATCHED
def test_a_machine_in_a_spark_checkpoint_goes_on(folder):
    rows = timed(machines.pump(1900))
    group = Group(somstream.SOM(shape=(4, 4)), rows)
    group.update(((folder / "spark.state").read_bytes(),))
    [incident] = of_kind(group.give(rows[1490:]).events, "incident")
    assert (incident["start"], incident["features"][0], incident["outcome"]) == (1400, "heat", "recovered")
    assert (group.counts, group.model.seen) == ({"late": 9, "repeated": 1}, 1900)
