from pathlib import Path

import numpy as np
import pytest

from tests.cli.tables import FEATURES, frame_of, new_name, piped, tone, write_log
from tests.files.examples import wav_bytes


@pytest.fixture
def pump(run, client):
    """A model that has learned log.csv, and that log."""
    log, name = write_log("log.csv"), new_name()
    run(f"feed {name} log.csv --set shape=4,4 --label state")
    return client.model(name), log


def test_encode_gives_the_clients_answers_whatever_the_order_of_columns(run, pump):
    model, log = pump
    log.loc[3, FEATURES] = np.nan
    log.iloc[:, ::-1].assign(extra=1.5).to_csv("other.csv", sep=";", decimal=",", index=False)
    result = run(f"encode {model.name} other.csv --with residual --with position,label")
    answers, expected = frame_of(result), model.encode(log[FEATURES], with_=["residual"])
    assert result.stdout.splitlines()[0] == (
        "time,version,code,distance,novelty,residual.pressure,residual.flow,residual.heat,"
        "position.1,position.2,label"
    )
    assert "'extra' (not a feature of the model)" in result.stderr
    assert answers["time"].tolist() == log["time"].tolist()
    assert answers["code"][3] == -1
    for field in ("version", "code", "distance", "novelty"):
        np.testing.assert_array_equal(answers[field], getattr(expected, field))
    np.testing.assert_array_equal(answers.filter(like="residual"), expected.residual)


def test_a_pipe_is_answered_as_it_arrives_by_one_version(run, pump):
    model, log = pump
    first = model.codebook().version
    with piped("encode", model.name, "-") as process:
        process.stdin.write("pressure,flow,heat\n101325,3,40\n")
        assert process.stdout.readline() == "version,code,distance,novelty\n"
        before = process.stdout.readline()
        model.learn(log[FEATURES] + 5)
        assert model.publish() != first
        process.stdin.write("101325,3,40\n")
        assert process.stdout.readline() == before
        process.stdin.write("101325,off,40\n")  # It must end although its input stays open.
        assert process.wait() == 1
        assert "line 4" in process.stderr.read()
    assert set(frame_of(run(f"encode {model.name} log.csv --version {first}"))["version"]) == {first}


def test_a_fleets_answers_keep_the_order_of_the_file(run, client):
    log, name = write_log("log.csv"), new_name()
    run(f"feed {name} log.csv --model-column state")
    answers = frame_of(run(f"encode {name} log.csv --model-column state"))
    assert answers["model"].tolist() == [f"{name}.{state}" for state in log["state"]]
    for state, rows in log.groupby("state"):
        expected = client.model(f"{name}.{state}").encode(rows[FEATURES])
        np.testing.assert_array_equal(answers["distance"][rows.index], expected.distance)


def test_classify_reports_accuracy_and_confusion(run):
    log, name = write_log("log.csv"), new_name()
    run(f"feed {name} log.csv --kind lvq --label state")
    truth = log[:10].assign(state=["idle"] * 9 + [None])
    result = run(f"classify {name} - --label state --with scores", answer=truth.to_csv(index=False))
    answers, idle = frame_of(result), (log["state"][:9] == "idle").sum()
    assert answers["label"].tolist() == log["state"][:10].tolist()
    assert {*answers.columns} == {"time", "label", "confidence", "scores.busy", "scores.idle"}
    report = [line.split() for line in result.stderr.splitlines()[-4:]]
    assert report[0] == ["Accuracy:", f"{idle / 9:.2%}", f"({idle}", "of", "9)."]
    assert report[2:] == [["busy", "idle"], ["idle", str(9 - idle), str(idle)]]


def test_recordings_are_labelled_whole_and_answered_by_episode(run):
    name = new_name()
    for label, period in [("low", 16), ("high", 5)]:
        Path(f"{label}.wav").write_bytes(wav_bytes(tone(period)))
        run(f"feed {name} {label}.wav --label-value {label} --set window=32 --set hop=5 --set episode=4")
    result = run(f"classify {name} high.wav --label-value high")
    answers = frame_of(result)
    assert answers["start"].tolist() == list(range(0, 6000 - 47 + 1, 20))
    assert set(answers["label"]) == {"high"}
    assert "Accuracy: 100.00%" in result.stderr


def test_a_mistake_overwrites_no_file(run, pump):
    model, _ = pump
    before = Path("log.csv").read_bytes()
    Path("kept").write_text("old")
    run(f"encode {model.name} log.csv --output ./log.csv", status=2)
    run(f"encode {model.name} log.csv --output kept --version k3f9c21e07b4", status=1)
    assert (Path("log.csv").read_bytes(), Path("kept").read_text()) == (before, "old")
