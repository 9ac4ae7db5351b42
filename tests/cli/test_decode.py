from pathlib import Path

import numpy as np
import pytest

import somstream
from tests.cli.tables import FEATURES, frame_of, new_name, tone, write_log
from tests.files.examples import wav_bytes

NO_DAEMON = "--connect ipc://nobody --timeout 0.1"


@pytest.fixture
def name(run):
    name = new_name()
    write_log("log.csv")
    run(f"feed {name} log.csv")
    run(f"encode {name} log.csv --output codes.csv")
    return name


def test_gives_back_the_readings_in_their_own_units(run, name):
    log, decoded = write_log("log.csv"), frame_of(run(f"decode {name} codes.csv"))
    assert list(decoded.columns) == ["time", *FEATURES]
    assert decoded["time"].tolist() == log["time"].tolist()
    assert ((decoded[FEATURES] - log[FEATURES]).abs().mean() < 0.1 * log[FEATURES].std()).all()


def test_every_way_without_a_daemon_gives_the_same_table(run, name):
    expected = run(f"decode {name} codes.csv").stdout
    run(f"encode {name} log.csv --output codes.bin --codes-only")
    for file in ("pump.som", "pump.npz"):
        run(f"export {name} {file}")
        assert run(f"decode --codebook {file} codes.csv {NO_DAEMON}").stdout == expected
    assert run(f"decode codes.bin {NO_DAEMON}").stdout == expected
    assert run(f"decode - {NO_DAEMON}", answer=Path("codes.bin").read_bytes()).stdout == expected


def test_each_row_is_decoded_by_its_own_version(run, client, name):
    model = client.model(name)
    old, new = model.versions()[0].version, model.versions()[-1].version
    rows = [(old, 3), (new, 3), (old, -1), (old, 200)]
    decoded = frame_of(
        run(f"decode {name} -", answer="version,code\n" + "".join(f"{v},{c}\n" for v, c in rows))
    )
    np.testing.assert_array_equal(decoded, [model.decode(code, version) for version, code in rows])
    bare = frame_of(run(f"decode {name} - --version {new}", answer="3\n"))
    np.testing.assert_array_equal(bare, decoded[1:2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version,code\n{0},1\n{0},256\n", "line 3: the code must be a whole number from -1 to 255"),
        ("version,code\n{0},1.5\n", "line 2: the code must be"),
        ("version,code\nk3f9c21e07b4,1\n", "k3f9c21e07b4"),
        ("code\n1\n", "give --version"),
        ("a,b\n1,2\n", "no column 'code'"),
    ],
)
def test_bad_codes_are_named(run, client, name, content, message):
    content = content.format(client.model(name).codebook().version)
    assert message in run(f"decode {name} -", status=1, answer=content).stderr


def test_an_assoms_windows_are_rebuilt_from_coefficients(run):
    name, sound = new_name(), tone(16)
    Path("a.wav").write_bytes(wav_bytes(sound))
    run(f"feed {name} a.wav --set window=32 --set hop=5 --set episode=4 --set shape=2")
    assert "the signal" in run(f"encode {name} a.wav --output codes.bin").stderr
    run(f"encode {name} a.wav --output only.bin --codes-only")
    run(f"encode {name} a.wav --output codes.csv --with coefficients")
    windows = somstream.cut_episodes(sound, 32, 5, 4).reshape(-1, 32)
    for arguments in ("codes.bin", "only.bin", f"{name} codes.csv"):
        decoded = frame_of(run(f"decode {arguments}"))
        np.testing.assert_array_equal(decoded["start"] + 5 * decoded["window"], 5 * np.arange(len(windows)))
        np.testing.assert_allclose(decoded.iloc[:, 2:], windows, atol=0.1)
    run(f"encode {name} a.wav --output codes.csv")
    assert "--with coefficients" in run(f"decode {name} codes.csv", status=1).stderr


def test_the_columns_in_front_are_copied_as_they_are_spelled(run, client, name):
    version = client.model(name).codebook().version
    front = ["batch,label,model", "008,1.50,X200", "010,,X300"]
    ends = ["version,code,distance,missing", f"{version},1,0.1,0", f"{version},2,0.1,0"]
    lines = run(f"decode {name} -", answer="\n".join(map(",".join, zip(front, ends, strict=True)))).stdout
    assert [line.rsplit(",", 3)[0] for line in lines.splitlines()] == front


@pytest.mark.parametrize("given", ["{0}", "'{0}.*'", "{0}.{{}}"])
def test_a_fleets_rows_are_decoded_by_their_own_models(run, given):
    name, log = new_name(), write_log("log.csv", 200)
    run(f"feed {name} log.csv --model-column state")
    run(f"encode {name} log.csv --model-column state --output codes.csv")
    decoded = frame_of(run(f"decode {given.format(name)} codes.csv"))
    assert list(decoded.columns) == ["time", "model", *FEATURES]
    assert decoded["time"].tolist() == log["time"].tolist()
    assert decoded["model"].tolist() == (name + "." + log["state"]).tolist()
    assert ((decoded[FEATURES] - log[FEATURES]).abs().max() < 0.5 * log[FEATURES].std()).all()


def test_a_fleets_models_may_differ_in_features(run, client):
    name, lines = new_name(), {}
    for key, sample in {"a": {"heat": 20.5, "flow": 4}, "b": {"heat": 31, "speed": 900}}.items():
        model = client.create(f"{name}.{key}", shape=2)
        model.learn(sample)
        lines[key] = f"{model.name},{model.publish()},0\n"
    header = "model,version,code\n"
    expected = ["model,flow,heat,speed", f"{name}.a,4.0,20.5,", f"{name}.b,,31.0,900.0"]
    Path("codes.csv").write_text(header + lines["a"] + lines["b"] + lines["a"])
    assert run(f"decode {name} codes.csv").stdout.splitlines() == [*expected, expected[1]]
    # The second model is first named far past the block that settles the header.
    Path("codes.csv").write_text(header + lines["a"] * 130_000 + lines["b"])
    assert run(f"decode {name} codes.csv").stdout.splitlines()[::130_000] == expected[:2]
    assert run(f"decode {name} -", answer=header + lines["a"]).stdout.splitlines() == expected[:2]
    failed = run(f"decode {name} -", status=1, answer=header + lines["a"] + lines["b"].replace(".b", ".c"))
    assert f"line 3: there is no model {name}.c" in failed.stderr
    assert failed.stdout.splitlines() == expected[:2]


def test_categories_come_back_as_words_that_a_spreadsheet_will_not_run(run, client):
    model = client.create(new_name(), shape=2, features=["heat", "mode"])
    rows = [[-1.5, "=1+1"], [40, "run, fast"]]
    model.learn(rows * 300)
    found = model.encode([*rows, [None, None]], version=model.publish())
    codes = "code\n" + "".join(f"{code}\n" for code in found.code)
    result = run(f"decode {model.name} - --version {found.version}", answer=codes)
    assert frame_of(result)["mode"].tolist()[:2] == ["'=1+1", "run, fast"]
    assert frame_of(result)["heat"].dtype == float
    assert result.stdout.splitlines()[-1] == ","


def test_kept_columns_pass_through_both_kinds_of_file(run, name):
    log = write_log("log.csv").assign(batch="008", model="X200")
    log.to_csv("log.csv", index=False)
    run(f"encode {name} log.csv --keep state,batch,model --output codes.csv")
    run(f"encode {name} log.csv --keep state,batch,model --output codes.bin --codes-only")
    decoded = run(f"decode {name} codes.csv").stdout
    assert decoded == run("decode codes.bin").stdout
    assert decoded.splitlines()[1].startswith(f"{log['time'][0]},{log['state'][0]},008,X200,")
