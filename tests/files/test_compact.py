import io

import numpy as np
import pandas as pd
import pytest

from somstream import Damaged
from somstream.files.compact import Codes, read_compact, write_compact
from somstream.files.text import Input
from tests.files.examples import small_map


def packed(*runs):
    file = io.BytesIO()
    write_compact(file, runs)
    return file.getvalue()


def unpacked(tmp_path, data):
    (tmp_path / "codes").write_bytes(data)
    with Input(tmp_path / "codes") as source:
        return list(read_compact(source))


@pytest.mark.parametrize("code", [[4, 4, 4], [0, 5, 1], [-1, 5, 0]])
def test_gives_back_codes_times_and_coefficients(tmp_path, code):
    times, coefficients = np.array(["10:00", "", "1 März"], object), np.arange(18.0).reshape(3, 2, 3)
    [codes] = unpacked(tmp_path, packed(Codes(small_map(), np.array(code), {"t": times}, coefficients)))
    assert (codes.code.tolist(), codes.text_columns["t"].tolist()) == (code, times.tolist())
    assert codes.codebook.version == small_map().version
    np.testing.assert_array_equal(codes.coefficients, coefficients)


def test_each_version_is_stored_once(tmp_path):
    old, new = (Codes(small_map(shape), np.array([1]), {}) for shape in [(8, 8), (4, 16)])
    data = packed(old, new, old, new)
    assert len(data) < len(packed(old, new)) + 500
    versions = [codes.codebook.version for codes in unpacked(tmp_path, data + packed(old))]
    assert versions == [codes.codebook.version for codes in (old, new, old, new, old)]


@pytest.mark.parametrize("shape", [(16, 16), (32, 32)])
def test_a_million_samples_with_their_times_pack_twenty_times_smaller(tmp_path, shape):
    book, count = small_map(shape), 1_000_000
    code = np.random.default_rng(0).integers(book.units, size=count)  # which nothing can compress
    times = (
        pd.date_range("2024-01-01", periods=count, freq="s").to_numpy("M8[s]").astype("U19").astype(object)
    )
    data = packed(Codes(book, code, {"time": times}))
    assert len(data) * 20 <= count * 8 * 4
    np.testing.assert_array_equal(np.concatenate([codes.code for codes in unpacked(tmp_path, data)]), code)


def test_damage_is_never_read_as_other_codes(tmp_path):
    data = packed(Codes(small_map((2,)), np.array([1, 0, 1]), {}))
    for place in range(len(data)):
        with pytest.raises(Damaged):
            unpacked(tmp_path, data[:place])
        try:
            [codes] = unpacked(tmp_path, data[:place] + bytes([data[place] ^ 0x10]) + data[place + 1 :])
        except Damaged:
            continue
        assert (codes.code.tolist(), codes.codebook.version) == ([1, 0, 1], small_map((2,)).version)
