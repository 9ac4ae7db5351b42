"""The formats other than delimited text."""

import io
import struct

import numpy as np
import pandas as pd
import pytest

from somstream import BadRequest
from somstream.files import text
from tests.files.examples import read, wav_bytes

NAN = np.nan


def test_json_lines(tmp_path):
    content = (
        '{"ts": 1700000000123456789, "motor": {"rpm": 900, "on": true}, "v": [1, 2], "tag": "a"}\n\n'
        '{"v": [NaN, "2.5"], "motor": {"rpm": null}, "tag": 7}\n'
    )
    result = read(tmp_path, content, label="tag")
    assert result.features == ("motor.on", "motor.rpm", "v.1", "v.2")
    np.testing.assert_array_equal(result.values, [[1, 900, 1, 2], [NAN, NAN, NAN, 2.5]])
    assert result.labels == ["a", 7]
    assert result.times["ts"].tolist() == ["1700000000123456789", ""]


def test_json_lists(tmp_path):
    result = read(tmp_path, "```json\n[1, 2.5]\n// later\n[null, 4]\n```\n")
    assert result.features is None
    np.testing.assert_array_equal(result.values, [[1, 2.5], [NAN, 4]])


def test_a_key_that_comes_late_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 32)
    result = read(tmp_path, '{"a": 1}\n' * 10 + '{"a": 2, "b": 3}\n')
    assert result.notes[-1] == "Left out from line 11 on: 'b' (not a feature of the model)."


def test_a_late_key_is_named_even_if_it_starts_with_many_missing_words(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 9 * 5000)
    content = '{"a": 1}\n' * 5000 + '{"a": 2, "b": "NA"}\n' * 1500 + '{"a": 2, "b": 3}\n'
    assert read(tmp_path, content).notes[-1].startswith("Left out from line 6501 on: 'b'")


def test_a_nested_value_does_not_overwrite_a_key(tmp_path):
    with pytest.raises(BadRequest, match=r"line 2: .* both named 'm\.x'"):
        read(tmp_path, '{"m.x": 1}\n{"m.x": 1, "m": {"x": 2}}\n')


def test_pak_data(tmp_path):
    result = read(
        tmp_path, "# by hand\n3 \n1 2 3 A\n# between\n4 x 6 # weight=2\n7 8 9 fixed=1,2\n1 1 1 5 B\n"
    )
    np.testing.assert_array_equal(result.values, [[1, 2, 3], [4, NAN, 6], [7, 8, 9], [1, 1, 1]])
    assert result.labels == ["A", "#", None, 5]


def npy_bytes(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_npy(tmp_path, dtype, order):
    array = np.array([[3, 1], [4, 1], [5, 9]], dtype, order=order)
    np.testing.assert_array_equal(read(tmp_path, npy_bytes(array)).values, array)


def test_npy_with_fields(tmp_path):
    result = read(tmp_path, npy_bytes(np.array([(1.5, "a")], [("x", ">f4"), ("y", "U1")])), label="y")
    assert (result.features, result.values.tolist(), result.labels) == (("x",), [[1.5]], ["a"])


def test_parquet(tmp_path):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame(
        {
            "x": [1.5, None],
            "n": pd.array([None, 7], "Int64"),
            "y": pd.Categorical(["a", None]),
            "l": [[1], [2]],
        },
        pd.DatetimeIndex(["2024-03-01 10:00", "2024-03-01 10:01"], name="when"),
    )
    result = read(tmp_path, frame.to_parquet(), label="y")
    assert result.features == ("x", "n")
    np.testing.assert_array_equal(result.values, [[1.5, NAN], [NAN, 7]])
    assert result.labels == ["a", None]
    assert result.times["when"].tolist() == ["2024-03-01 10:00:00", "2024-03-01 10:01:00"]
    with pytest.raises(BadRequest, match="not a whole Parquet file"):
        read(tmp_path, frame.to_parquet()[:-9])


STEREO = np.array([[0, -1], [0.5, -0.25], [0.75, 0.125]])


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_wav(tmp_path, monkeypatch, width):
    monkeypatch.setattr(text, "BLOCK_BYTES", 7)
    np.testing.assert_array_equal(
        read(tmp_path, wav_bytes(STEREO, width=width) + b"LIST\0\0\0\0").values, STEREO
    )


def test_extensible_float_wav_of_unknown_length(tmp_path):
    form = struct.pack("<HHIIHHHHIH14x", 0xFFFE, 2, 8000, 64000, 8, 32, 22, 32, 3, 3)
    chunks = b"junk\1\0\0\0ab" + b"fmt " + struct.pack("<I", len(form)) + form + b"data\xff\xff\xff\xff"
    result = read(tmp_path, b"RIFF\xff\xff\xff\xffWAVE" + chunks + STEREO.astype("<f4").tobytes())
    np.testing.assert_array_equal(result.values, STEREO)


def test_rf64(tmp_path):
    plain = wav_bytes(STEREO)
    lengths = b"ds64" + struct.pack("<IQQQI", 28, 0, len(plain) - 44, len(STEREO), 0)
    start = b"RF64\xff\xff\xff\xffWAVE" + lengths + plain[12:40] + b"\xff\xff\xff\xff"
    np.testing.assert_array_equal(read(tmp_path, start + plain[44:] + b"LIST\0\0\0\0").values, STEREO)


def test_arff(tmp_path):
    names = "@attribute heat numeric\n@ATTRIBUTE 'feed flow' real\n@attribute class {ok,worn}\n"
    result = read(tmp_path, f"% A pump\n@relation a\n{names}@data\n22.9,?,ok\n23,4,worn\n%\n", label="class")
    assert (result.features, result.labels) == (("heat", "feed flow"), ["ok", "worn"])
    np.testing.assert_array_equal(result.values, [[22.9, NAN], [23, 4]])


REFUSED = {
    '{"a": 1}\n{"a": 2\n': "line 2: it is not one whole JSON value",
    '{"a": 1}\n[1]\n': "line 2: it is not a JSON object",
    '{"a": 1}\n{"a": "off"}\n': "line 2: column 'a' has 'off'",
    '{"a": 1}\n{"a": 1e35}\n': "line 2: .* largest magnitude",
    '[{"a": 1}, {"a": 2}]': "one JSON document",
    "[1, 2]\n[3]\n": "line 2: it has 1 values",
    "2\n1 2\n3\n": "line 3: it has 1 of 2 values",
    npy_bytes(np.array([{}], object)): "objects",
    npy_bytes(np.zeros((2, 2, 2))): "2 axes",
    npy_bytes(np.zeros((9, 2)))[:-8]: "cut short",
    npy_bytes(np.array([[1], [1e35]])): "row 2: ",
    wav_bytes(STEREO)[:-3]: "cut short, after 2 of its 3 samples",
    wav_bytes(STEREO)[:30]: "header is damaged",
}


@pytest.mark.parametrize("content", REFUSED, ids=REFUSED.values())
def test_names_what_it_cannot_read(tmp_path, content):
    with pytest.raises(BadRequest, match=REFUSED[content]):
        read(tmp_path, content)
