import json
import os
import stat
import subprocess
import sys
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import somstream
from somstream.cli import main
from tests.cli.tables import new_name

ROWS = np.random.default_rng(0).normal(size=(600, 2))
SOMSTREAM = [sys.executable, "-m", "somstream"]


@pytest.fixture
def model(client):
    model = client.create(f"cli-{uuid4().hex[:8]}", shape=(3, 4))
    model.learn(ROWS, [8 if x > 0 else "8" for x in ROWS[:, 0]])
    return model


def test_help_and_client_commands_load_neither_numba_nor_pandas():
    script = (
        "import sys; from somstream.cli import main; main(['--help'], standalone_mode=False);"
        "[main.get_command(None, name) for name in ('models', 'pin', 'export', 'serve', 'plot')];"
        "assert not {'numba', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("given", [None, "3"])
def test_loading_a_command_leaves_the_environment_as_it_was(monkeypatch, given):
    name = "OPENBLAS_NUM_THREADS"
    monkeypatch.setenv(name, given) if given else monkeypatch.delenv(name, raising=False)
    main.get_command(None, "feed")
    assert os.environ.get(name) == given


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_only_a_parquet_file_loads_pyarrow(run, form):
    pytest.importorskip("pyarrow")
    table = pd.DataFrame(ROWS).add_prefix("s").assign(mode=np.resize(["idle", "run", None], len(ROWS)))
    table.insert(0, "time", pd.date_range("2025-03-14", periods=len(table), freq="s", tz="UTC"))
    getattr(table, f"to_{form}")("table", index=False)
    script = (
        "import sys; from somstream.cli import main; main(standalone_mode=False);"
        "print('pyarrow' in sys.modules)"
    )
    command = [sys.executable, "-c", script, "feed", new_name(), "table", "--category", "mode"]
    alone = subprocess.run(command, check=True, capture_output=True, text=True)
    assert alone.stdout.strip() == str(form == "parquet")
    # This process has loaded pandas with pyarrow, and must publish the same version.
    assert run(f"feed {new_name()} table --category mode").stderr.split()[-1] == alone.stderr.split()[-1]


def test_help_gives_each_command_the_first_sentence_of_its_own_help():
    listed = CliRunner().invoke(main, ["--help"], terminal_width=200).stdout
    for name in main.list_commands(None):
        assert f"\n  {name:<10}  {main.get_command(None, name).get_short_help_str(200)}\n" in listed


def test_create_reads_toml_and_bare_words(run):
    name = uuid4().hex
    settings = "shape=4,6", "lattice=hex", "wrap=true", "features=[a,b]", "memory=1e4"
    line = " --set ".join([f"create {name}", *settings])
    assert "Created" in run(line).stderr
    assert "exists already" in run(line).stderr
    options = json.loads(run(f"describe {name} --json").stdout)["options"]
    assert (
        options | {"shape": [4, 6], "lattice": "hex", "wrap": True, "features": ["a", "b"], "memory": 1e4}
        == options
    )
    assert name in run("models").stdout.split()
    assert name in json.loads(run("models --json").stdout)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("describe absent", "absent"),
        ("create m --set shap=3", "shap"),
        ("create m --set name=3", "name"),
        ("create m --set seed=2020-01-01", "seed"),
        ("configure {} --set shape=3", "shape"),
        ("pin {} nonesuch", "nonesuch"),
        ("rollback {} nonesuch --yes", "nonesuch"),
        ("export {} no/such/folder", "no/such/folder: No such file"),
        (f"import new {__file__}", "not somstream data"),
        ("models --connect nonsense://x", "tcp://HOST:PORT"),
    ],
)
def test_a_mistake_gives_one_line(run, model, line, cause):
    result = run(line.format(model.name), status=1)
    assert cause in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


@pytest.mark.parametrize(
    "line",
    ["drop {0}", "rollback {0} {1}", "prune {0} {2}", "relabel {0} 8 --retire", "export {0} out --move"],
)
def test_destructive_commands_ask_first(run, model, line):
    def state():
        try:
            return model.learn([]), model.describe(), model.versions()
        except (somstream.UnknownModel, somstream.Conflict):
            return None

    line = line.format(model.name, model.versions()[0].version, model.publish())
    before = state()
    assert "--yes" in run(line, status=1).stderr
    run(line, status=1, answer="n\n")
    assert state() == before
    run(line, answer="y\n")
    assert state() != before


def test_pin_publish_and_configure(run, model):
    version = run(f"pin {model.name}").stdout.strip()
    assert version == model.describe().pinned == run(f"publish {model.name}").stdout.strip()
    assert run(f"versions {model.name}").stdout.splitlines()[-1].split()[::3] == [version, "pinned"]
    assert json.loads(run(f"versions {model.name} --json").stdout)[-1]["seen"] == len(ROWS)
    run(f"pin {model.name} --off")
    run(f"configure {model.name} --set publish=manual")
    run("snapshot")
    assert (model.describe().pinned, model.describe().options["publish"]) == (None, "manual")


def test_relabel_tells_integers_from_text_and_describe_escapes(run, model):
    run(["relabel", model.name, "8", "\x1b[2Jnumber", "--yes"])
    run(f"relabel {model.name} 8 9 --text --yes")
    assert set(model.classify(ROWS).label) == {"\x1b[2Jnumber", "9"}
    assert "Nothing changed" in run(f"relabel {model.name} 9 --retire --yes").stderr
    assert r"\x1b[2Jnumber" in run(f"describe {model.name}").stdout


@pytest.mark.parametrize("file", ["model.som", "map.cod"])
def test_export_and_import_keep_the_answers(run, client, model, file):
    run(f"export {model.name} {file}")
    run(f"import {model.name}-copy {file}")
    np.testing.assert_array_equal(
        client.model(f"{model.name}-copy").encode(ROWS).code, model.encode(ROWS).code
    )
    run(f"import {model.name}-copy {file}", status=1)


def test_files_are_private(run, model, tmp_path):
    first = model.versions()[0].version
    for line in (
        "backup all",
        f"export {model.name} map.npz --version {first}",
        f"export {model.name} map.csv",
    ):
        run(line)
    assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()] == [0o600] * 3
    np.testing.assert_array_equal(np.load("map.npz")["weights"], model.codebook(first).weights)


def test_watch_prints_events_as_json_lines(run, model):
    command = [*SOMSTREAM, "watch", model.name, "--count", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
        assert "Watching" in watch.stderr.readline()
        model.learn(ROWS[0])
        version = model.publish()
        event = json.loads(watch.communicate(timeout=60)[0])
    assert (event["topic"], event["version"]) == (f"{model.name}/version", version)


def test_a_model_goes_through_a_pipe(run, client):
    source = client.create("piped-from", "som", shape=(2, 2))
    source.learn([[1.5, 2], [3, 4]])
    run("import piped-to -", answer=run("export piped-from -").stdout_bytes)
    assert client.model("piped-to").codebook().version == source.codebook().version
    assert "give its name" in run("backup -", status=2).stderr


@pytest.mark.parametrize("line", ["describe", "models --nope", "nope", "create m --kind tree"])
def test_a_misused_command_gives_one_line(run, line):
    assert len(run(line, status=2).stderr.splitlines()) == 1


def test_an_export_of_one_version_has_no_other(run, client, model):
    first = model.versions()[0].version
    assert model.publish() != first
    run(f"export {model.name} one --version {first}")
    for copy in (client.import_model(f"{model.name}.one", "one"), model.to_local(version=first)):
        assert [each.version for each in copy.versions()] == [first]
    assert "neither" in run(f"export {model.name} one --version {first} --resume", status=2).stderr


def test_set_gives_options_by_feature(run, client):
    model = client.create(uuid4().hex, shape=2)
    model.learn({"heat": 20, "tags.flow": 4})

    def configure(*settings):
        run(["configure", model.name, *(f"--set={setting}" for setting in settings)])
        return model.describe().options

    options = configure("features=wind", "types.wind=angle", "missing.heat=-9999,-200")
    assert (options["features"], options["types"]) == (["heat", "tags.flow", "wind"], {"wind": "angle"})
    assert configure("missing.tags.flow=-1")["missing"] == {"heat": [-9999, -200], "tags.flow": [-1]}
    assert configure("missing.heat=[]")["missing"] == {"tags.flow": [-1]}
    assert configure("missing={heat = [0]}")["missing"] == {"heat": [0]}
    assert configure('missing={"wind": [999]}')["missing"] == {"wind": [999]}
    assert "types.wind=angle" in run(f"configure {model.name} --set types={{wind:angle}}", status=2).stderr
    assert "[wind: angle]" in run(f"describe {model.name}").stdout
