"""`encode --output`, and what `decode` then gives."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import somstream
from somstream.client import RemoteModel
from tests.cli.tables import FEATURES, frame_of, new_name, tone, write_log


@pytest.fixture
def faulty(run):
    """A healthy model's name, and the log in today.csv, which has a fault and a gap."""
    log, name = write_log("log.csv"), new_name()
    run(f"feed {name} log.csv")
    log.loc[100:119, "flow"], log.loc[5, "heat"] = 0.56, np.nan
    log.to_csv("today.csv", index=False)
    return name, log


def errors_told(result):
    rows = [line.split() for line in result.stderr.splitlines()[-len(FEATURES) :]]
    return pd.DataFrame({name: [float(typical), float(worst)] for name, typical, worst in rows})


@pytest.mark.parametrize("flags", ["", "--codes-only", "--tolerance 0.05,pressure=2"])
def test_the_size_and_the_errors_that_it_tells_are_the_files(run, faulty, flags):
    name, log = faulty
    result = run(f"encode {name} today.csv --output packed {flags}")
    decoded = frame_of(run("decode packed"))
    errors = (decoded[FEATURES] - log[FEATURES]).abs()
    assert f"into {Path('packed').stat().st_size:,} bytes" in result.stderr
    np.testing.assert_allclose(errors_told(result), [(errors**2).mean() ** 0.5, errors.max()], rtol=0.006)
    assert decoded["time"].tolist() == log["time"].tolist()
    assert (errors["flow"][100:120].max() <= 0.05) == np.isnan(decoded["heat"][5]) == ("codes" not in flags)
    pd.testing.assert_frame_equal(somstream.decompress(Path("packed").read_bytes()), decoded)


def test_a_sensor_with_no_tolerance_stays_exact(run, faulty):
    name, log = faulty
    run(f"encode {name} today.csv --output packed --tolerance 'pressure = 2' --tolerance heat=1e-1")
    errors = (frame_of(run("decode packed"))[FEATURES] - log[FEATURES]).abs().max()
    assert errors["flow"] == 0 and 1 < errors["pressure"] <= 2 and 0.05 < errors["heat"] <= 0.1


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        *((f"--tolerance '{text}'", 2, "is not like") for text in ("heat=0,5", "0,5", "heat", "1%", "")),
        ("--tolerance hot=1", 1, "unknown feature 'hot'"),
        ("--tolerance time=1", 1, "unknown feature 'time'"),
        ("--tolerance heat=1,HEAT=2", 1, "twice"),
        ("--tolerance 1 --version abcdefabcdef", 1, "abcdefabcdef"),
        ("--tolerance -1", 1, "from 0"),
        ("--tolerance 1 --codes-only", 2, "codes keep no tolerance"),
        ("--tolerance 1 --output codes.csv", 2, "for a compact file"),
    ],
)
def test_a_mistake_overwrites_no_file(run, faulty, flags, status, cause):
    Path("packed").write_text("earlier")
    assert cause in run(f"encode {faulty[0]} today.csv --output packed {flags}", status).stderr
    assert Path("packed").read_text() == "earlier"


def test_decode_tells_how_many_codes_do_not_describe_their_rows(run, faulty):
    name, log = faulty
    run(f"encode {name} today.csv --output codes.csv")
    run(f"encode {name} today.csv --output codes.bin --codes-only")
    novel = (pd.read_csv("codes.csv")["novelty"] > 1).sum()
    pd.read_csv("codes.csv").iloc[:, ::-1].to_csv("reordered.csv", index=False)
    for arguments in (f"{name} codes.csv", f"{name} reordered.csv", "codes.bin"):
        assert (
            novel >= 20
            and f"{novel} of {len(log):,} codes were of novel" in run(f"decode {arguments}").stderr
        )
    kept = re.search(r"does not describe (\d+) of", run(f"encode {name} today.csv --output codes.bin").stderr)
    assert novel <= int(kept[1]) < len(log) / 4
    assert run("decode codes.bin").stderr == ""


def test_a_file_from_python_decodes_to_csv(run):
    x = pd.DataFrame({"heat": [20.04, None], "mode": ["=1+1", None]})
    Path("packed").write_bytes(somstream.compress(x, tolerance=0.05, time=[1.5, None]))
    assert run("decode packed").stdout == "time,heat,mode\n1970-01-01T00:00:01.500000Z,20.0,'=1+1\n,,\n"


def test_a_cell_too_long_to_keep_overwrites_no_file(run, faulty):
    name, log = faulty
    log.assign(state="long " * 60).to_csv("today.csv", index=False)
    Path("packed").write_text("earlier")
    assert "over 256 bytes" in run(f"encode {name} today.csv --output packed --keep state", 1).stderr
    assert Path("packed").read_text() == "earlier"


@pytest.mark.parametrize("flags", ["", "--codes-only", "--tolerance 0.05"])
@pytest.mark.parametrize("choice", ["--ignore pressure", "--columns heat,flow"])
def test_a_feature_that_is_left_out_is_missing(run, flags, choice):
    log, name = write_log("log.csv"), new_name()
    run(f"feed {name} log.csv --angle heat")
    run(f"encode {name} log.csv --output packed {choice} {flags}")
    decoded = frame_of(run("decode packed"))
    assert decoded.columns.tolist() == ["time", *FEATURES]
    assert decoded["pressure"].isna().all() != ("codes" in flags)
    assert ((decoded[FEATURES[1:]] - log[FEATURES[1:]]).abs().max() < [0.4, 4]).all()


@pytest.mark.parametrize("flags", ["", "--codes-only", "--tolerance heat=0.5"])
def test_a_file_with_no_header_decodes_under_the_models_names(run, faulty, flags):
    name, log = faulty
    log[FEATURES].to_csv("bare.csv", index=False, header=False)
    run(f"encode {name} bare.csv --output packed {flags}")
    assert frame_of(run("decode packed")).columns.tolist() == FEATURES


def test_an_older_version_needs_no_column_for_a_later_category(run, faulty):
    name, log = faulty
    run(f"configure {name} --set features=mode --set types.mode=category")
    run(f"encode {name} today.csv --output packed")
    np.testing.assert_array_equal(frame_of(run("decode packed"))["flow"][100:120], log["flow"][100:120])


@pytest.mark.parametrize(
    ("header", "given"), [(True, "FLOW"), (True, "3"), (True, "-3"), (False, "3")], ids=str
)
def test_a_tolerance_names_its_sensor_as_other_flags_do(run, header, given):
    log, name = write_log("log.csv"), new_name()
    log.to_csv("log.csv", index=False, header=header)
    run(f"feed {name} log.csv")
    told = run(f"encode {name} log.csv --output packed --tolerance={given}=0.5").stderr.splitlines()[-2]
    errors = np.abs(frame_of(run("decode packed")).iloc[:, 1:].to_numpy() - log[FEATURES].to_numpy())
    assert (errors.max(0) > 0).tolist() == [False, True, False]
    assert told.startswith("flow" if header else "column 3")


def test_a_tolerance_needs_no_version(run):
    log, name = write_log("log.csv"), new_name()
    run(f"create {name}")
    run(f"encode {name} log.csv --output packed --tolerance 0")
    pd.testing.assert_frame_equal(frame_of(run("decode packed")), log[["time", *FEATURES]])


def test_a_tolerance_keeps_an_assoms_signal_once_and_to_its_end(run):
    name, sound = new_name(), tone(16, 6007)
    pd.DataFrame({"shake": sound}).to_csv("a.csv", index=False)
    run(f"feed {name} a.csv --kind assom --set window=32 --set hop=5 --set episode=4 --set shape=2")
    run(f"encode {name} a.csv --output packed --tolerance shake=0.01")
    assert np.abs(frame_of(run("decode packed"))["shake"].to_numpy() - sound).max() <= 0.01
    assert Path("packed").stat().st_size < len(sound)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("tolerance", [None, 0.25])
def test_infinities_decode_as_they_were_stored(run, dtype, tolerance):
    x = np.array([[np.inf, 1.5], [-np.inf, np.nan], [2, np.inf]], dtype)
    Path("packed").write_bytes(somstream.compress(x, tolerance=tolerance))
    assert run("decode packed").stdout.splitlines()[1:] == ["inf,1.5", "-inf,", "2.0,inf"]


@pytest.mark.parametrize("flags", ["", "--tolerance 0.1"])
def test_the_codebook_is_fetched_once(run, faulty, monkeypatch, flags):
    name, log = faulty
    log.assign(mode=np.resize(["a", "b"], len(log))).to_csv("log.csv", index=False)
    run(f"feed {name}.modes log.csv --category mode")
    run(f"configure {name}.modes --set features=later")
    fetched, fetch = [], RemoteModel.codebook
    monkeypatch.setattr(RemoteModel, "codebook", lambda *given: fetched.append(given) or fetch(*given))
    run(f"encode {name}.modes log.csv --output packed {flags}")
    assert len(fetched) == 1
