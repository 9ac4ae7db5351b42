import uuid
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests import machines
from tests.cli.tables import new_name, tone
from tests.files.examples import wav_bytes

pytest.importorskip("matplotlib")


@pytest.fixture
def pump(client):
    pump = client.create(f"pump-{uuid.uuid4().hex}", "som", shape=(4, 4), lattice="hex", features=["a", "b"])
    pump.learn(np.random.default_rng(0).normal(size=(500, 2)))
    return pump


def test_it_writes_an_overview_named_after_the_model(run, pump):
    assert pump.describe().version in run(f"plot {pump.name}").stderr
    assert Path(f"{pump.name}.png").read_bytes().startswith(b"\x89PNG")


def test_it_draws_one_view_of_one_version_as_svg(run, pump):
    first = pump.versions()[0].version
    assert first in run(f"plot {pump.name} --view planes --feature b --version {first} -o b.svg").stderr
    assert ElementTree.parse("b.svg").getroot().tag.endswith("svg")
    assert ("<!-- b -->" in Path("b.svg").read_text()) and ("<!-- a -->" not in Path("b.svg").read_text())


def test_it_reads_data_by_the_columns_names(run, pump):
    Path("ab.csv").write_text("a,b\n0.5,3\n-1,0.25\n")
    Path("ba.csv").write_text("b,a\n3,0.5\n0.25,-1\n")
    Path("other.csv").write_text("a,b\n3,0.5\n0.25,-1\n")
    for name in ("ab", "ba", "other"):
        run(f"plot {pump.name} --view hits --data {name}.csv -o {name}.png")
    assert Path("ab.png").read_bytes() == Path("ba.png").read_bytes() != Path("other.png").read_bytes()


def test_it_draws_data_along_its_times(run):
    machines.table_of(machines.pump(3000)).to_csv("day.csv", index=False)
    run(f"feed {(name := new_name())} day.csv")
    run(f"plot {name} --view novelty --data day.csv -o day.svg")
    drawn = Path("day.svg").read_text()
    assert "time (UTC)" in drawn and "00:30" in drawn


def test_a_mistake_is_one_line_and_writes_nothing(run, pump):
    for flags, status, reason in [
        ("-o map.gif", 2, ".png or .svg"),
        ("--view novelty", 2, "needs --data"),
        ("--view filters", 1, "only an assom"),
        ("--view planes --feature c", 1, "no feature 'c'"),
        ("--data absent.csv", 1, "absent.csv"),
    ]:
        assert reason in run(f"plot {pump.name} {flags}", status).stderr
    assert not list(Path().glob("*.*"))


def test_a_recording_is_cut_into_episodes_to_be_shown(run):
    name = new_name()
    Path("a.wav").write_bytes(wav_bytes(tone(20)))
    run(f"feed {name} a.wav --set window=16 --set shape=3")
    run(f"plot {name} --view error --data a.wav")
    assert Path(f"{name}.png").stat().st_size
