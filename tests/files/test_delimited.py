"""One small table, saved in the ways that people, Windows and spreadsheets save it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream import BadRequest, TooLarge
from somstream.files import text
from tests.files.examples import read

NAMES = ("Température °C", "flow", "rpm")
VALUES = np.array([[20.5 + row / 4, -1.25 * row, 900 + 37 * row * row] for row in range(12)])
TIMES = [f"2024-03-01 10:{row:02}:00" for row in range(12)]


def table(sep=",", number=lambda value: f"{value:g}", times=TIMES, order=slice(None)):
    rows = [["time", *NAMES], *([time, *map(number, row)] for time, row in zip(times, VALUES, strict=True))]
    return "".join(sep.join(row[order]) + "\n" for row in rows)


def insert(content, index, *added):
    lines = content.splitlines()
    return "\n".join([*lines[:index], *added, *lines[index:], ""])


def each_line(content, change):
    return "".join(change(number, line) + "\n" for number, line in enumerate(content.splitlines()))


def comma(value):
    return f"{value:g}".replace(".", ",")


PLAIN = table()
R_STYLE = each_line(PLAIN, lambda number, line: f'"{number}",{line}' if number else line)
SAME = {
    "plain": PLAIN,
    "tabs": table("\t"),
    "pipes": table("|"),
    "space after the separator": table(", "),
    "decimal commas": table(";", comma),
    "quoted decimal commas": table(",", lambda value: f'"{comma(value)}"'),
    "thousands commas": table(",", lambda value: f'"{value:,g}"'),
    "thousands points": table(";", lambda value: f"{value:,g}".translate({44: 46, 46: 44})),
    "thousands spaces": table(";", lambda value: f"{value:,g}".translate({44: 0xA0, 46: 44})),
    "exponents": table(number=lambda value: f"{value:.6E}"),
    "typographic minus": table(number=lambda value: f"{value:g}".replace("-", "\N{MINUS SIGN}")),
    "all quoted": each_line(PLAIN, lambda _, line: '"' + line.replace(",", '","') + '"'),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "doubled cr": PLAIN.replace("\n", "\r\r\n"),
    "no last line end": PLAIN.rstrip(),
    "bom": PLAIN.encode("utf-8-sig"),
    "windows": PLAIN.encode("cp1252"),
    "utf-16": table("\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "title": insert(PLAIN, 0, "Pump 3 report", ""),
    "padded titles": insert(PLAIN, 0, "Pump 3,,,", "Rows,12,,", ",,,"),
    "comments": insert(insert(PLAIN, 6, "# restarted"), 0, "# exported 2024-03-02", "# by the logger, v2"),
    "sep line": "sep=;\n" + table(";"),
    "code fence": f"```csv\n{PLAIN}```\n",
    "group names": insert(PLAIN, 0, ",sensors,sensors,motor"),
    "units": insert(PLAIN, 1, ",°C,l/s,1/min"),
    "dashes for units": insert(PLAIN, 1, ",-,-,-"),
    "empty rows": insert(PLAIN, 5, "", "   ", ",,,") + ",,,\n\n",
    "empty columns": each_line(PLAIN, lambda _, line: f",{line},,"),
    "rows end in a separator": each_line(PLAIN, lambda number, line: line + "," * bool(number)),
    "totals": PLAIN + "Total,262.5,-82.5,29522\n",
    "a banner between rows": insert(PLAIN, 6, "*** logger restarted ***"),
    "dated subtotals": insert(PLAIN, 6, "2024-03-01 Total,105,-12.5,5610"),
    "a space after the sign": table(number=lambda value: f"{'-' if value < 0 else '+'} {abs(value):g}"),
    "padded names": PLAIN.replace("flow", " flow "),
    "r": R_STYLE,
    "r with an empty column": R_STYLE.replace("\n", ",\n"),
    "pandas index": each_line(PLAIN, lambda number, line: f"{number - 1 if number else ''},{line}"),
    "notes": each_line(PLAIN, lambda number, line: line + (',"ok; a, b\nc"' if number else ",note")),
}


@pytest.mark.parametrize("variant", SAME)
def test_gives_the_same_table(tmp_path, variant):
    result = read(tmp_path, SAME[variant])
    assert result.features == NAMES
    np.testing.assert_array_equal(result.values, VALUES)
    assert result.times["time"].tolist() == TIMES


@pytest.mark.parametrize(
    "stamp", ["{}/01/2024", "{}.01.2024 10:00", "{} Jan 2024", "2024-01-{}T10:00:00Z", "10:{}", "17000000{}"]
)
def test_knows_times_by_their_look(tmp_path, stamp):
    times = [stamp.format(10 + row) for row in range(12)]
    result = read(tmp_path, table(times=times).replace("time", "when"))
    assert result.features == NAMES
    assert result.times["when"].tolist() == times


REFUSED = {
    "stray word": (PLAIN.replace("21.5", "about 21"), "line 6: column 'Température °C' has 'about 21'"),
    "stray word first": (PLAIN.replace(",900", ",OVER"), "line 2: column 'rpm' has 'OVER'"),
    "after blank lines": (insert(PLAIN, 2, "", "").replace("21.5", "x"), "line 8: "),
    "after a cell of two lines": (SAME["notes"].replace("21.5", "x"), "line 10: "),
    "a lone word": (PLAIN.replace("21.5", "MM"), "line 6: .* give --missing MM"),
    "a huge number": (PLAIN.replace("21.5", "1e35"), "line 6: .* largest magnitude .* give --missing 1e"),
    "accountants' minus": (PLAIN.replace("-2.5", "(2.5)"), r"line 4: column 'flow' has '\(2.5\)'"),
    "short row": (PLAIN.replace(",-2.5", ""), "line 4: the table has 4 fields, and this line has 3"),
    "long row": (PLAIN.replace("-2.5", "-2,5"), "line 4: the table has 4 fields, and this line has 5"),
    "short and long rows": (PLAIN.replace(",-2.5", "").replace("-7.5", "-7,5"), "line 4: "),
    "cut off": (PLAIN + "2024-03-01 11:00:00,20", "line 14: "),
    "a word between rows": (insert(PLAIN, 6, "stopped"), "line 7: the table has 4 fields"),
    "words below the first row": ("a,b\n1,5\nno,signal\n3,4\n5,2\n7,1\n", "line 3: "),
    "words in the last row": ("a,b\n1,5\n3,4\n5,2\nno,signal\n", "line 5: it has words where"),
    "a word ends one column": ("level\n1.5\n3\n2\nERR\n", "line 5: it has words where"),
    "words for the last time too": (PLAIN + "ERR,ERR,ERR,ERR\n\nThe end\n", "line 14: it has words where"),
    "words and no time": (PLAIN + ",ERR,1,2\n", "line 14: it has words where"),
    "binary under a line of text": (b"\x89PNG\r\n\x1a\n\0\0\x81\n1,2\n", ": it is not UTF-8"),
    "names in no encoding": ("Pümp\n".encode() + b"a\x81,b\n1,2\n", "line 2: .* --encoding"),
    "another header": (PLAIN + PLAIN.replace("flow", "level"), "line 14: "),
    "a reordered header": (PLAIN + PLAIN.replace("flow,rpm", "rpm,flow"), "line 14: .* the header changes"),
    "points among semicolons": (
        "rpm;head\n1.451;30\n1.453;37\n",
        "line 2: 1.451 .* --decimal . or --thousands",
    ),
    "libsvm": ("-1 1:22.9 2:4.03\n1 1:23.2 2:4.29\n", "LIBSVM"),
    "sparse arff": ("@relation a\n@attribute x real\n@data\n{0 1.5}\n", "sparse ARFF"),
    "line protocol": ("pump,site=a heat=22.9,flow=4 1741068000\n", "line protocol"),
    "a serial monitor's times": ("06:00:00.123 -> 22.9,4.03\n06:00:01.125 -> 23.2,4.29\n", "replace ` -> `"),
    "utf-16 with no mark": ("a,b\n1,2\n".encode("utf-16-le"), "--encoding"),
    "nulls in a number": (PLAIN.replace("21.5", "2\0\0.5"), "line 6: "),
    "open quote": (PLAIN + '"2024,1,2,3\n', "line 14: a quote is never closed"),
    "decimals or thousands": ("a;b\n1,250;3\n2,500;4\n", "line 2: 1,250 may be a decimal or thousands"),
    "thousands points alone": ("a;b\n955;3\n1.046;4\n", "line 3: 1.046 may be"),
    "commas for both": ("a;b\n955;3,5\n1,046;4,5\n", "line 3: 1,046 may be"),
    "bare decimal commas": ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1 has 2 names, but line 2 has 4 fields"),
    "one column of decimal commas": ("level\n1,5\n2,25\n", "give --sep"),
    "column numbers or data": ("0,1,2\n5,3,8\n7,7,1\n", "--header or --no-header"),
    "a name twice": ("a,b,a\n1,2,4\n", "2 columns are named 'a'"),
    "short first row": ("1,5,9\n2,4,4,1\n3,3,7,1\n4,1,1,2\n", "line 1: the table has 4 fields"),
    "only text": ("name,town\nada,york\nbo,bath\n", "no column of readings"),
    "only a header": ("a,b,c\n", "no rows of data"),
    "empty": ("", "is empty"),
    "blank": ("\n \n", "is empty"),
    "workbook": (b"PK\x03\x04rest", "save the table as CSV"),
    "binary": (bytes(range(256)), "--encoding"),
}


@pytest.mark.parametrize("variant", REFUSED)
def test_names_what_it_cannot_read(tmp_path, variant):
    content, message = REFUSED[variant]
    with pytest.raises(BadRequest, match=message) as raised:
        read(tmp_path, content)
    assert raised.value.message.startswith(str(tmp_path))


@pytest.mark.parametrize(
    ("content", "flags", "features", "values"),
    [
        (" 47,100, 27\n  0, 89,  3\n", {}, None, [[47, 100, 27], [0, 89, 3]]),
        ("1,2,3\n4,5,6\n", {}, None, [[1, 2, 3], [4, 5, 6]]),
        ("1,5;2,5\n3,5;4\n", {}, None, [[1.5, 2.5], [3.5, 4]]),
        ("  1.5   2\n 13.5  -4 \n", {}, None, [[1.5, 2], [13.5, -4]]),
        ("# a b\n1.5 2\n3 4\n", {}, ("a", "b"), [[1.5, 2], [3, 4]]),
        ("heat flow\n22,9 4,03\n23 4,29\n", {}, ("heat", "flow"), [[22.9, 4.03], [23, 4.29]]),
        ("name,x\npump 1,5\npump 2,7\n", {}, ("x",), [[5], [7]]),
        ("'=1+1,'@flow,'b\n1,5,2\n", {}, ("=1+1", "@flow", "'b"), [[1, 5, 2]]),
        ("time,x\n=2+2,1\n10:00,5\n10:01,2\n", {}, ("x",), [[1], [5], [2]]),
        ("a;b\n1.234,5;#DIV/0!\n2.345,6;1\n", {}, ("a", "b"), [[1234.5, np.nan], [2345.6, 1]]),
        ("3\n1\n4\n", {}, None, [[3], [1], [4]]),
        ("level\n3\n1.5\n", {}, ("level",), [[3], [1.5]]),
        ("0,1,2\n.5,3,8\n", {}, ("0", "1", "2"), [[0.5, 3, 8]]),
        ("C,1,2,3,4,5,6,7,8\nT,2,8,3,5,1,8,9,0\n", {}, tuple("12345678"), [[2, 8, 3, 5, 1, 8, 9, 0]]),
        ("on,x\ntrue,1\nFalse,5\n", {}, ("on", "x"), [[1, 1], [0, 5]]),
        ("0,1,2\n5,3,8\n", {"header": True}, ("0", "1", "2"), [[5, 3, 8]]),
        ("0,1,2\n5,3,8\n", {"header": False}, None, [[0, 1, 2], [5, 3, 8]]),
        ("a;b\n1,250;3\n", {"decimal": ","}, ("a", "b"), [[1.25, 3]]),
        ("a;b\n1,250;3\n", {"thousands": ","}, ("a", "b"), [[1250, 3]]),
        ("a;b\n1.250;3\n", {"thousands": "."}, ("a", "b"), [[1250, 3]]),
        ("level\n1,5\n2\n", {"sep": ";"}, ("level",), [[1.5], [2]]),
        ("7,7\na,b\n1,2\n", {"skip": 1}, ("a", "b"), [[1, 2]]),
        ("čas,ř\n1,2\n".encode("cp1250"), {"encoding": "cp1250"}, ("čas", "ř"), [[1, 2]]),
        ("a,b\nNA, n/A\n?,1\n2,null\n", {}, ("a", "b"), [[np.nan] * 2, [np.nan, 1], [2, np.nan]]),
        (
            "a;b\n-200,0;1,5\n-200;OFF\n3;2\n",
            {"missing": ("-200", "off")},
            ("a", "b"),
            [[np.nan, 1.5], [np.nan] * 2, [3, 2]],
        ),
    ],
)
def test_small_tables(tmp_path, content, flags, features, values):
    result = read(tmp_path, content, **flags)
    assert result.features == features
    np.testing.assert_array_equal(result.values, values)


@pytest.mark.parametrize(("sep", "late"), [(",", "2.6"), (";", "2,6")])
def test_a_late_fraction_is_not_rounded(tmp_path, sep, late):
    result = read(tmp_path, f"a{sep}b\n" + f"1{sep}2\n" * 3000 + f"{late}{sep}2\n")
    assert result.values[-1].tolist() == [2.6, 2]


@pytest.mark.parametrize("variant", ["crlf", "utf-16", "notes", "empty rows", "title", "decimal commas"])
@pytest.mark.parametrize("size", [101, 150, 257])
def test_block_boundaries_change_nothing(tmp_path, monkeypatch, variant, size):
    monkeypatch.setattr(text, "BLOCK_BYTES", size)
    np.testing.assert_array_equal(read(tmp_path, SAME[variant]).values, VALUES)


def test_late_bytes_of_another_encoding_name_their_line(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    with pytest.raises(BadRequest, match=r"line 52: .* give --encoding"):
        read(tmp_path, ("a,note\n" + "1,ok\n" * 50 + "2,café\n").encode("cp1252"))


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_LENGTH", 100)
    with pytest.raises(TooLarge, match="line 1"):
        read(tmp_path, "1," * 100)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.sampled_from([*'12a.,,;\t "-#[{\n\n\n', "2024-01-01", "1,000"]), max_size=40).map("".join))
def test_any_text_gives_a_table_or_a_message(tmp_path_factory, content):
    folder = tmp_path_factory.getbasetemp()
    try:
        assert 0 < len(read(folder, content).values) <= content.count("\n") + 1
    except BadRequest as error:
        assert error.message.startswith(str(folder))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["±", "ÄÖÜ", "°", "ñ\N{EN DASH}"])
def test_symbols_are_not_taken_for_another_encoding(tmp_path, name, encoding):
    content = f"{name};b\n" + f"0.5;{name}\n" * 5
    result = read(tmp_path, content.encode(encoding), label="b")
    assert (result.features, set(result.labels)) == ((name,), {name})


@pytest.mark.parametrize("line", [1, 2, 30])
@pytest.mark.parametrize("rows", [("1,2", "1,2,3,4"), ("1,2,3,4", "1,2"), ("1,2,3,", "1,2")])
def test_a_long_row_does_not_make_up_for_a_short_one(tmp_path, rows, line):
    content = insert("a,b,c\n" + "1.5,2,3\n" * 40, line, *rows)
    with pytest.raises(BadRequest, match=f"line {line + 1 + rows[0].endswith(',')}: the table has 3 fields"):
        read(tmp_path, content)


def test_an_accent_stored_apart_is_the_same_label(tmp_path):
    result = read(tmp_path, "x,y\n1.5,caf\u00e9\n2.5,cafe\u0301\n", label="y")
    assert result.labels == ["caf\u00e9"] * 2


def test_leading_zeros_cost_no_digits(tmp_path):
    cells = ["0.000000000000000012345", "0.00000000012345678", "000000000000000000012.5"]
    values = read(tmp_path, "a,b,c\n" + (",".join(cells) + "\n") * 3).values
    np.testing.assert_allclose(values[0], [float(cell) for cell in cells], rtol=1e-7)
