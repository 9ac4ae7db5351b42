import csv
import io

import numpy as np
import pytest

from somstream.files.writer import write_csv


def written(*columns):
    file = io.BytesIO()
    write_csv(file, [columns])
    return list(csv.reader(io.StringIO(file.getvalue().decode(), newline="")))


def test_numbers_come_back_exactly():
    values = np.random.default_rng(0).normal(size=500) * 10.0 ** np.arange(-25, 25).repeat(10)
    assert [float(row[0]) for row in written(("x", values))[1:]] == values.tolist()


def test_missing_values_are_empty_and_keep_their_row():
    assert written(("x", np.array([np.nan, 1.5]))) == [["x"], [""], ["1.5"]]
    assert written(("v", "k1"), ("y", np.array([None, 3], object))) == [["v", "y"], ["k1", ""], ["k1", "3"]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, object])
def test_infinities_are_written(dtype):
    assert written(("x", np.array([np.inf, -np.inf, np.nan], dtype)))[1:] == [["inf"], ["-inf"], [""]]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", '=HYPERLINK("a","b")'])
def test_formulas_stay_text(text):
    assert written((text, np.array(["ok", text], object))) == [["'" + text], ["ok"], ["'" + text]]


@pytest.mark.parametrize(
    "text",
    ["a,b", 'say "hi"', "two\nlines", "a\rb", "a;=b", "-1.5", "008", "größe", "a\\b", "\x1b", "[null]", ""],
)
def test_other_text_is_unchanged(text):
    assert written(("y", np.array(["ok", text], object))) == [["y"], ["ok"], [text]]


def test_a_long_block_keeps_every_row_in_order():
    rows = written(("v", "k1"), ("n", np.arange(20_001)), ("y", np.array(["a", "b,c", None] * 6667, object)))
    assert rows[1:] == [["k1", str(n), ("a", "b,c", "")[n % 3]] for n in range(20_001)]
