"""The same readings, among what loggers, historians and spreadsheets write around them."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from somstream import BadRequest
from somstream.files import text
from somstream.files.tables import formats
from somstream.files.tables.cells import as_numbers
from somstream.files.tables.source import ReadOptions
from somstream.files.text import Input
from tests.files.examples import read

VALUES = np.random.default_rng(0).normal([21, 4], [1.5, 0.3], (30, 2)).round(2)


def rows(form="{time},{heat},{flow}", start=0, stop=30):
    return "".join(
        form.format(
            n=n,
            time=f"2025-03-04 06:{n:02}:00",
            heat=heat,
            flow=flow,
            tag=("total", "a", "b")[n % 3],
            name="x" * (n + 1),
        )
        + "\n"
        for n, (heat, flow) in list(enumerate(VALUES))[start:stop]
    )


def footer(caption, values):
    return f"{caption},{values[0]:.2f},{values[1]:.2f}\n"


HEADER = "time,heat,flow\n"
SITES = "site,heat,flow\n" + rows("s{n},{heat},{flow}")
TOA5 = '"TOA5","yard","CR1000","1","os"\n"TIMESTAMP","RECORD","heat","flow","V"\n"TS","RN","C","l/s","V"\n'
TOA5_ROW = '"{time}",{n},{heat},{flow},"NAN"'
INFLUX = "#group,false,false,false,false\n#datatype,string,dateTime,double,long\n#default,_result,,,\n"
INFLUX += ",result,_time,heat,flow\n"
LABVIEW = (
    "LabVIEW Measurement\t\nWriter_Version\t2\nDate\t2025/03/04\n***End_of_Header***\t\n\t\nChannels\t2\t\t\n"
    "Samples\t30\t30\t\nY_Unit_Label\tdegC\tl/s\t\nX0\t0.0E+0\t0.0E+0\t\nDelta_X\t0.5\t0.5\t\n"
    "***End_of_Header***\t\t\t\nX_Value\theat\tflow\tComment\n"
)
# Each has the first line that it must report, if any.
EXPORTS = {
    "campbell": (TOA5 + '"","","Avg","Avg","Min"\n' + rows(TOA5_ROW), 1),
    "campbell, joined": (TOA5 + rows(TOA5_ROW, stop=25) + TOA5 + rows(TOA5_ROW, 25), 29),
    "hobo": (
        '"Plot Title: yard 2"\n"#","Date Time, GMT-05:00","heat","flow","Stopped (LGR S/N: 1)"\n'
        + rows("{n},03/04/25 06:{n:02}:00 AM,{heat},{flow},"),
        1,
    ),
    "influxdb": (
        INFLUX + rows(",,{time},{heat},{flow}", stop=25) + "\n" + INFLUX + rows(",,{time},{heat},{flow}", 25),
        31,
    ),
    "labview": (LABVIEW + rows("{n}.5\t{heat}\t{flow}", stop=29) + rows("{n}.5\t{heat}\t{flow}\tend", 29), 1),
    "buoy": ("#YY  mm heat flow\n#yr  mn degC m/s\n" + rows("2025 {n:02}  {heat} {flow}"), 2),
    "river gauge": (
        "# Data for 1 site\n#\nsite\tdatetime\theat\tflow\n15s\t20d\t14n\t14n\n"
        + rows("7\t{time}\t{heat}\t{flow}"),
        1,
    ),
    "site above": ("Site,Lat,Lon\nyard,52.1,4.3\n" + HEADER + rows(), 1),
    "position above": ("lat,lon\n52.1,4.3\n\nheat,flow\n" + rows("{heat},{flow}"), 1),
    "settings above": ("".join(f"Gain {c},2\n" for c in "abcdef") + "heat,flow\n" + rows("{heat},{flow}"), 1),
    "many comments": (
        "".join(f"# Channel {n} was checked, and found right.\n" for n in range(40))
        + "time;heat;flow\n"
        + rows("{time};{heat};{flow}"),
        1,
    ),
    "ranges": (HEADER + "unit,degC,l/s\nmin,-40,0\nmax,150,100\n" + rows(), 2),
    "a unit that is a number": (HEADER + "s,degC,1\n" + rows("{n}.5,{heat},{flow}"), 2),
    "units that are not known": (HEADER + "local,Ré,cfs\n" + rows(), 2),
    "sqlcmd": (
        "ts      heat  flow\n------- ----- -----\n"
        + rows("{time}  {heat}  {flow}")
        + "\n(30 rows affected)\n",
        2,
    ),
    "sqlcmd with commas": ("id,heat,flow\n--,----,----\n" + rows("{n},{heat},{flow}"), 2),
    "dashes for units": ("heat,flow\n-,-\n" + rows("{heat},{flow}"), 2),
    "keys above": ("Site:,yard\nBy:,bo\nheat,flow\n" + rows("{heat},{flow}"), 1),
    "quartiles": (HEADER + rows() + "\n,heat,flow\ncount,30,30\n25%,20,3.9\nmax,24,5\n", 33),
    "header again": (HEADER + rows(stop=25) + HEADER + rows(start=25), 27),
    "statistics": (HEADER + rows() + "Minimum,18.7,3.38\nHighest,24.6,4.79\nStd Dev,1.4,0.33\n", 32),
    "notes": (HEADER + rows() + "\nheat: inlet temperature (degC)\n30 rows, 2 channels\n", 33),
    "subtotals": (HEADER + rows(stop=25) + "Total,525,100\n" + rows(start=25), 27),
    "totals with no caption": (HEADER + rows() + ",630,120\n", 32),
    "a caption above totals with none": (HEADER + rows() + "Highest,24.6,4.79\n,630,120\n", 32),
    "totals under numbers": ("n,heat,flow\n" + rows("{n},{heat},{flow}") + "Total,630,120\n", 32),
    "totals under words": (
        "site,heat,flow\n" + rows("s{n},{heat},{flow}") + "Total,630,120\nMean,21,4\n",
        32,
    ),
    "any caption under row numbers": ("n,heat,flow\n" + rows("{n},{heat},{flow}") + "Yhteensä,1,2\n", 32),
    "any caption under Unix times": (
        "t,heat,flow\n" + rows("17410680{n:02},{heat},{flow}") + "Peak,25,5\nTypical,21,4\n",
        32,
    ),
    "a sum under any caption": (SITES + footer("Overall", VALUES.sum(0)), 32),
    "a sum with no caption": ("heat,flow\n" + rows("{heat},{flow}") + footer("", VALUES.sum(0))[1:], 32),
    "a mean beside a sum": (SITES + footer("All 30", [VALUES[:, 0].mean(), VALUES[:, 1].sum()]), 32),
    "statistics under any captions": (
        SITES + footer("Höchstwert", VALUES.max(0)) + footer("Streuung", VALUES.std(0)) + "Typisch,21,4\n",
        32,
    ),
    "any numbers under any caption": (SITES + "Target,21,4\n", 32),
    "a sum under names": (
        "site,heat,flow\n" + rows("{name},{heat},{flow}") + footer("Overall", VALUES.sum(0)),
        32,
    ),
    "a new id in the last row": (SITES.replace("s29", "yard 2"), None),
    "a title as wide as the table": ("Pump report,Hall B\nheat,flow\n" + rows("{heat},{flow}"), 1),
    "such a title, and units": ("Report,March\nheat,flow\ndegC,l/s\n" + rows("{heat},{flow}"), 1),
    "such a title, in spaces": ("Daily report\nheat flow\n" + rows("{heat} {flow}"), 1),
    "such a title, with a date": ("Date,March,Yard\nsite,heat,flow\n" + rows("s{n},{heat},{flow}"), 1),
    "such a title, over an index": ("Plant,Yard,East\n,heat,flow\n" + rows("{n},{heat},{flow}"), 1),
    "a serial number in the first row": (
        "time,heat,flow,serial\n" + rows("{time},{heat},{flow},0101", stop=1) + rows(start=1),
        None,
    ),
    "descriptions": ("heat,flow\nAt the inlet,Of the feed\n" + rows("{heat},{flow}"), 2),
    "a subtotal with its date": (
        "date,"
        + HEADER
        + rows("4.3.25,06:{n:02},{heat},{flow}", stop=25)
        + "4.3.25 Total,,525,100\n"
        + rows("4.3.25,06:{n:02},{heat},{flow}", 25),
        27,
    ),
    "a label named total": (
        "tag,heat,flow\n" + rows("{tag},{heat},{flow}", stop=29) + rows("total,{heat},{flow}", 29),
        None,
    ),
    "a channel named total": (
        "tag," + HEADER + rows("a,{time},{heat},{flow}", stop=29) + rows("total,{time},{heat},{flow}", 29),
        None,
    ),
    "a clock that fails": (HEADER + rows(stop=27) + rows(",{heat},{flow}", 27), None),
    "a date now and then": (
        "serviced,heat,flow\n"
        + rows(stop=2)
        + rows(",{heat},{flow}", 2, 28)
        + rows(start=28, stop=29)
        + rows(",{heat},{flow}", 29),
        None,
    ),
    "decimal commas and spaces": (
        "Pump 3, east, hall B, bay 2\nheat flow\n" + rows("{heat} {flow}").replace(".", ","),
        1,
    ),
}


def read_all(file, **flags):
    with file:
        source = formats.open_source(file, ReadOptions(**flags))
        blocks = list(source.blocks)
    assert not any(block.faults for block in blocks)
    cells = pd.concat(block.cells for block in blocks if len(block.cells))
    return cells, source.notation, [*source.notes, *(note for block in blocks for note in block.notes)]


def check(name, cells, notation, notes):
    values = np.array([as_numbers(cells[column], notation) for column in ("heat", "flow")]).T
    np.testing.assert_array_equal(values, VALUES)
    line = EXPORTS[name][1]
    assert any(f": line {line}" in note for note in notes) if line else not notes


@pytest.mark.parametrize("size", [1, 7, 64, 333, 2**22])
@pytest.mark.parametrize("name", EXPORTS)
def test_finds_the_table_wherever_a_block_ends(tmp_path, monkeypatch, name, size):
    monkeypatch.setattr(text, "BLOCK_BYTES", size)
    (tmp_path / "log").write_text(EXPORTS[name][0])
    check(name, *read_all(Input(tmp_path / "log"), learning=True))


@contextmanager
def pipe():
    """The path of a pipe, and its other end."""
    if os.name != "posix":
        pytest.skip("needs /dev/fd")
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"), os.fdopen(writer, "wb", buffering=0) as sender:
        yield f"/dev/fd/{reader}", sender


@pytest.mark.parametrize("name", EXPORTS)
def test_finds_the_table_in_a_pipe(monkeypatch, name):
    monkeypatch.setattr(text, "BLOCK_BYTES", 16)
    with pipe() as (path, sender), Input(path) as file:
        sender.write(EXPORTS[name][0].encode())
        sender.close()
        check(name, *read_all(file, wait_for_rows=True, learning=True))


def first_rows(path, **flags):
    with Input(path) as file:
        blocks = formats.open_source(file, ReadOptions(**flags)).blocks
        return next(block.cells for block in blocks if len(block.cells))


@pytest.mark.parametrize(("header", "form"), [(HEADER, "{time},{heat},{flow}"), ("", '{{"heat": {heat}}}')])
def test_an_open_pipe_is_waited_for_until_it_has_20_rows(monkeypatch, header, form):
    monkeypatch.setattr(text, "BLOCK_BYTES", 8)
    with ThreadPoolExecutor() as pool, pipe() as (path, sender):
        cells = pool.submit(first_rows, path, wait_for_rows=True)
        sender.write((header + rows(form, stop=1)).encode())
        with pytest.raises(TimeoutError):
            cells.result(0.3)
        sender.write(rows(form, 1, 20).encode())
        assert len(cells.result(20)) == 20


def test_a_pipe_that_falls_silent_is_not_waited_for_forever(monkeypatch):
    monkeypatch.setattr(formats, "_WAIT_SECONDS", 0.05)
    with pipe() as (path, sender):
        sender.write((HEADER + rows(stop=2) + "2025-03").encode())
        assert len(first_rows(path, wait_for_rows=True)) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_one_row_of_an_open_pipe_is_read_in_each_encoding(encoding):
    with pipe() as (path, sender):
        sender.write("°C,state\r\n22.9,café\r\n".encode(encoding))
        assert first_rows(path).to_dict("list") == {"°C": [22.9], "state": ["café"]}


def test_a_title_with_numbers_is_no_short_row(tmp_path):
    (tmp_path / "log").write_text(
        " Northfield\n  52.10  4.30  12 m\n" + rows(" {heat}  {flow}  1012  7  8.5")
    )
    cells, _, notes = read_all(Input(tmp_path / "log"))
    assert (cells.shape, notes) == ((30, 5), ["Passed over as titles or units: line 1, 2."])


def test_a_first_line_that_only_its_size_marks_is_pointed_out(tmp_path):
    (tmp_path / "log").write_text("40123\t2025\t1000\n" + rows("63\t{heat}\t{flow}"))
    assert "--skip 1" in read_all(Input(tmp_path / "log"))[2][0]


@pytest.mark.parametrize("sep", [";", ", "])
def test_units_in_cells_do_not_make_spaces_the_separator(tmp_path, sep):
    (tmp_path / "log").write_text(f"heat{sep}flow\n" + rows("{heat} C" + sep + "{flow} l/s"))
    assert list(read_all(Input(tmp_path / "log"))[0].columns) == ["heat", "flow"]


def test_cells_with_units_outweigh_a_title_with_a_number(tmp_path):
    (tmp_path / "log").write_text("Rate,10\nheat,flow\n" + rows("{heat} C,{flow} l/s"))
    cells, _, _ = read_all(Input(tmp_path / "log"))
    assert (list(cells.columns), len(cells)) == (["heat", "flow"], 30)


@pytest.mark.parametrize("size", [1, 64, 2**22])
def test_a_last_row_with_no_time_is_answered_but_not_learned(tmp_path, monkeypatch, size):
    monkeypatch.setattr(text, "BLOCK_BYTES", size)
    (tmp_path / "log").write_text(HEADER + rows(stop=29) + rows(",{heat},{flow}", 29))
    cells, _, notes = read_all(Input(tmp_path / "log"), learning=True)
    assert (len(cells), notes) == (29, ["Passed over as a footer: line 31."])
    assert len(read_all(Input(tmp_path / "log"))[0]) == 30


@pytest.mark.parametrize("size", [64, 2**22])
@pytest.mark.parametrize("byte", [b"\xe9", b"\x81"])
@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("°C,flow,note\n", "{heat},{flow},ok"),
        ("°C flow note\n", "{heat} {flow} ok"),
        ("# °C\n", '{{"heat": {heat}, "note": "ok"}}'),
        ("2\n# °C\n", "{heat} {flow} ok"),
    ],
)
def test_a_byte_of_another_encoding_spoils_only_its_line(tmp_path, monkeypatch, header, form, byte, size):
    monkeypatch.setattr(text, "BLOCK_BYTES", size)
    below = rows(form, 25).encode().replace(b"ok", b"caf" + byte, 1)
    (tmp_path / "log").write_bytes((header + rows(form, stop=25)).encode() + below)
    with Input(tmp_path / "log") as file:
        blocks = list(formats.open_source(file, ReadOptions()).blocks)
    [(line, fault)] = [item for block in blocks for item in block.faults.items()]
    assert line == header.count("\n") + 26
    assert "--encoding" in fault
    assert sum(len(block.cells) for block in blocks) == 30


def test_flags_that_equal_their_least_or_greatest_are_no_totals(tmp_path):
    names = ["dove", "hen", "duck", "owl", "fox", "dog", "cat", "cow"]
    lines = [f"{name},{n % 2},{n // 2 % 2},{n // 4}\n" for n, name in enumerate(names)]
    (tmp_path / "log").write_text("animal,small,hair,hunts\n" + "".join(lines))
    cells, _, notes = read_all(Input(tmp_path / "log"))
    assert (len(cells), notes) == (8, [])


def test_a_last_row_of_zeros_like_many_above_is_no_minimum(tmp_path):
    content = "site,heat,flow\n" + rows("s{n},{heat},{flow}\nt{n},0,0") + "yard,0,0\n"
    (tmp_path / "log").write_text(content)
    assert len(read_all(Input(tmp_path / "log"))[0]) == 61


@pytest.mark.parametrize(
    "lines",
    [
        "level,flow\ninches,gallons",
        "Water level,Feed flow\ninches,gallons",
        "T,V\nGrad,Eimer",
        "heat,flow\nRé,MGD",
        "heat,flow\nGrad,Eimer\nMittel,Stichprobe",
        "Yard,March\nCO,NO",
    ],
)
def test_a_doubt_about_the_header_stops_with_the_flags_that_settle_it(tmp_path, lines):
    content, skip = lines + "\n" + rows("{heat},{flow}"), lines.count("\n")
    with pytest.raises(BadRequest, match=f"line 1 may be names over units.* --header .* --skip {skip} "):
        read(tmp_path, content)
    upper, lower = read(tmp_path, content, header=True), read(tmp_path, content, skip=skip)
    assert [",".join(table.features) for table in (upper, lower)] == lines.split("\n")[::skip]
    assert upper.values.tolist() == lower.values.tolist() == VALUES.tolist()


def in_groups(form, caption, summary=np.sum, size=10):
    """The readings, with a row under each group of them."""
    return "".join(
        rows(form.replace("GROUP", str(start)), start, start + size)
        + footer(caption.replace("GROUP", str(start)), summary(VALUES[start : start + size], 0))
        for start in range(0, 30, size)
    )


IDS, LINES = "s{n},{heat},{flow}", "Line GROUP,{heat},{flow}"
SUMS = {
    "among ids": "site,heat,flow\n" + in_groups(IDS, "Välisumma"),
    "of three rows": "site,heat,flow\n" + in_groups(IDS, "Välisumma", size=3),
    "of a pivot table": "line,heat,flow\n" + in_groups(LINES, "Line GROUP Total"),
    "among words": "line,heat,flow\n" + in_groups(LINES, "Välisumma"),
    "among row numbers": "n,heat,flow\n" + in_groups("{n},{heat},{flow}", "Välisumma"),
    "among times": HEADER + in_groups("{time},{heat},{flow}", "Tageswert"),
    "with no caption": HEADER + in_groups("{time},{heat},{flow}", ""),
}
LIKELY = {
    "limits": SITES + "Upper limit,90,8\nLower limit,0,0\n",
    "limits under states": "state,heat,flow\n" + rows("run,{heat},{flow}") + "Alarm at,90,4\n",
    "any numbers among times": HEADER + rows(stop=25) + "Vortag,9000,77\n" + rows(start=25),
    "means": "line,heat,flow\n" + in_groups(LINES, "Line GROUP Average", np.mean),
}


@pytest.mark.parametrize("size", [1, 64, 2**22])
@pytest.mark.parametrize("name", SUMS | LIKELY)
def test_a_row_with_any_caption_is_told_by_its_numbers(tmp_path, monkeypatch, name, size):
    monkeypatch.setattr(text, "BLOCK_BYTES", size)
    (tmp_path / "log").write_text((SUMS | LIKELY)[name])
    cells, _, notes = read_all(Input(tmp_path / "log"), learning=name in LIKELY)
    assert cells[["heat", "flow"]].to_numpy().tolist() == VALUES.tolist()
    assert "totals" in notes[0]


@pytest.mark.parametrize("size", [1, 26, 52, 64])
def test_a_row_that_was_held_as_a_footer_keeps_its_place(tmp_path, monkeypatch, size):
    monkeypatch.setattr(text, "BLOCK_BYTES", size)
    content = HEADER + rows(stop=20) + rows("unset,{heat},{flow}", 20, 21) + rows(start=21)
    result = read(tmp_path, content, learning=True)
    assert result.values.tolist() == VALUES.tolist()
    assert result.times["time"][20:22].tolist() == ["unset", "2025-03-04 06:21:00"]


@pytest.mark.parametrize("flags", [{}, {"learning": True, "label": "state"}])
def test_a_rare_state_with_far_readings_is_answered_and_may_be_a_label(tmp_path, flags):
    content = "state,heat,flow\n" + rows("run,{heat},{flow}") + "trip,90,0\n"
    assert read(tmp_path, content, **flags).values[-1].tolist() == [90, 0]


def test_a_row_that_lacks_only_its_time_is_learned(tmp_path):
    content = HEADER + rows(stop=20) + rows(",{heat},{flow}", 20, 21) + rows(start=21)
    assert read(tmp_path, content, learning=True).values.tolist() == VALUES.tolist()


def test_a_pipe_does_not_hold_back_an_idle_row_as_a_minimum(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1)
    monkeypatch.setattr(formats, "_FILE_ROWS", 20)
    content = "state,heat,flow\n" + rows("idle,0.01,0.01\nrun,{heat},{flow}") + "idle,0.01,0.01\n"
    (tmp_path / "log").write_text(content)
    assert len(read_all(Input(tmp_path / "log"))[0]) == 61
