import json
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import somstream
from somstream.files import text
from tests.cli.tables import FEATURES, new_name, piped, tone, write_log
from tests.files.examples import wav_bytes


def test_learns_what_a_model_in_process_learns(run, client, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 5000)
    log, name = write_log("log.csv"), new_name()
    result = run(f"feed {name} log.csv --set shape=4,4")
    twin = somstream.SOM(shape=(4, 4))
    twin.learn(log[FEATURES])
    version = twin.publish()
    assert client.model(name).codebook().version == version
    assert result.stdout == ""
    assert result.stderr.splitlines() == [
        "Using 3 columns: 'pressure', 'flow', 'heat'.",
        "Left out: 'time' (time), 'state' (text).",
        "Column 'state' looks like labels; if so, give --label 'state'.",
        f"{name} learned 600 rows; published {version}.",
    ]


@pytest.mark.parametrize(("repair", "way"), [(True, 0), (False, 1)])
def test_says_how_to_go_on_after_a_bad_line(run, client, repair, way):
    log, name = write_log("log.csv"), new_name()
    good = Path("log.csv").read_text()
    Path("log.csv").write_text(good.replace(f",{log['pressure'][400]},{log['flow'][400]},", ",broken,1,"))
    message = run(f"feed {name} log.csv", status=1).stderr.splitlines()[-1]
    assert "line 402: column 'pressure' has 'broken'" in message
    assert "Learned 400 rows" in message
    assert client.model(name).describe().seen == 400
    if repair:
        Path("log.csv").write_text(good)
    run(f"feed {name} log.csv {re.findall('--from-line [0-9]+', message)[way]}")
    twin = somstream.SOM()
    twin.learn(log[FEATURES] if repair else log[FEATURES].drop(400))
    assert client.model(name).codebook().version == twin.publish()


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a,b\nx,2\n3,4\n5,6\n", "", "line 2: column 'a' has 'x'"),
        ("a,b\n1,2\n", "--kind lvq", "give --label"),
        ("a,b\n1,2\n", "--set rank=2", "option 'rank'"),
        ("a,b\n1,2\n", "--from-line 9", "no rows after"),
        ("a\n1\n5\n", "--kind assom", "shorter than one episode"),
    ],
)
def test_a_mistake_creates_no_model(run, client, content, flags, message):
    name = new_name()
    result = run(f"feed {name} - {flags}", status=1, answer=content)
    assert message in result.stderr
    assert "Nothing was learned" in result.stderr
    assert name not in client.models()


def test_options_that_contradict_the_model_are_refused(run, client):
    name = new_name()
    run(f"feed {name} - --set shape=2,2", answer="a,b\n1,2\n,NA\n")
    assert "shape" in run(f"feed {name} - --set shape=3,3", status=1, answer="a,b\n1,2\n").stderr
    assert client.model(name).describe().seen == 1


def test_a_column_routes_each_device_to_its_own_model_and_features(run, client):
    name = new_name()
    lines = [
        {"unit": "007", "rpm": 900 + i, "amps": 3} if i % 3 else {"unit": 8, "lux": i} for i in range(30)
    ]
    run(f"feed {name} - --model-column unit", answer="\n".join(map(json.dumps, lines)))
    pump, lamp = (client.model(f"{name}.{unit}").describe() for unit in ("007", 8))
    assert (pump.seen, pump.options["features"]) == (20, ["amps", "rpm"])
    assert (lamp.seen, lamp.options["features"]) == (10, ["lux"])


def test_a_row_that_names_no_model_stops_every_model_there(run, client):
    name = new_name()
    content = "unit,x\na,1\nb,5\n,2\na,7\n"
    result = run(f"feed {{}}-{name} - --model-column unit", status=1, answer=content)
    assert "line 4: " in result.stderr
    assert [client.model(f"{unit}-{name}").describe().seen for unit in "ab"] == [1, 1]


def test_a_pipe_is_learned_as_it_arrives_and_published_when_interrupted(run, client):
    model = client.create(new_name(), "som", features=["a", "b"])

    def wait_for(count):
        while process.poll() is None:
            with suppress(somstream.UnknownModel):
                if model.describe().seen == count:
                    return
            time.sleep(0.01)
        pytest.fail(process.stderr.read())

    with piped("feed", model.name, "-") as process:
        for count in (1, 2):
            process.stdin.write(f'{{"a": {count}.5, "b": 2}}\n')
            wait_for(count)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert model.versions()[-1].seen == 2


def test_a_recording_is_cut_as_the_model_says_and_only_at_its_rate(run, client):
    name, sound = new_name(), tone(20)
    Path("a.wav").write_bytes(wav_bytes(sound, 8000))
    Path("b.wav").write_bytes(wav_bytes(sound, 16000))
    run(f"feed {name} a.wav --set window=16 --set hop=5 --set episode=4 --set shape=3")
    description = client.model(name).describe()
    assert (description.kind, description.options["sample_rate"]) == ("assom", 8000)
    assert description.seen == len(somstream.cut_episodes(sound, 16, 5, 4))
    for command in ("feed", "encode"):
        assert "16000 Hz, but the model's is 8000 Hz" in run(f"{command} {name} b.wav", status=1).stderr


def test_a_signal_goes_on_from_the_start_of_its_unfinished_episode(run, client):
    name, cells = new_name(), [*map(str, tone(20, 200).round(3))]
    cut = "--kind assom --set window=8 --set hop=3 --set episode=4 --set shape=3"
    result = run(f"feed {name} - {cut}", status=1, answer="\n".join([*cells[:99], "NA", *cells[100:]]))
    assert "line 100: column 1 has no value" in result.stderr
    run(f"feed {name} - {re.search('--from-line [0-9]+', result.stderr)[0]}", answer="\n".join(cells))
    twin = somstream.ASSOM(window=8, hop=3, episode=4, shape=3)
    twin.learn(episodes=somstream.cut_episodes(np.array(cells, float), 8, 3, 4))
    assert client.model(name).codebook().version == twin.publish()
