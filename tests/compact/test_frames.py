"""A compact file that is cut, damaged or joined, and the room that it takes."""

import io

import numpy as np
import pandas as pd
import pytest

import somstream
from somstream import Damaged
from somstream.compact.packing import Packer, Rows
from somstream.compact.unpacking import read_compact
from somstream.protocol.samples import Samples
from tests.files.examples import small_map

X = np.random.default_rng(0).normal(size=(60, 2)).round(2)


def packed(*runs):
    file, packer = io.BytesIO(), Packer()
    packer.write(file, runs[0], runs[1:])
    return file.getvalue()


def test_text_comes_back_as_it_was():
    times = np.array(["10:00", "", "1 März"], object)
    assert somstream.decompress(packed(Rows(Samples(X[:3]), {"t": times})))["t"].tolist() == times.tolist()


def test_a_cut_file_gives_its_whole_parts_and_then_fails():
    data, counts = packed(*(Rows(Samples(part)) for part in np.split(X, 3))), set()
    for place in range(len(data)):
        parts = []
        with pytest.raises(Damaged, match=r"cut short|not a compact file"):
            for part in read_compact(io.BytesIO(data[:place]).read, "it"):
                parts.extend(np.array(part.columns).T.tolist())
        assert parts == X[: len(parts)].tolist()
        counts.add(len(parts))
    assert counts == {0, 20, 40, 60}


@pytest.mark.parametrize(
    "options", [{"tolerance": 0.1}, {"model": small_map((2,))}], ids=["rounded", "codes"]
)
def test_damage_is_never_read_as_other_values(options):
    data = somstream.compress(np.tile(X[:3], 4), **options)
    expected = somstream.decompress(data)
    for place in range(len(data)):
        try:
            found = somstream.decompress(data[:place] + bytes([data[place] ^ 0x10]) + data[place + 1 :])
        except Damaged:
            continue
        np.testing.assert_array_equal(found, expected)


def test_a_file_that_is_joined_to_a_cut_one_is_read_too():
    first, second = packed(*(Rows(Samples(part)) for part in np.split(X[:40], 2))), somstream.compress(X[40:])
    whole = somstream.compress(X[:1])
    for place in range(1, len(first)):
        data = whole + first[:place] + second + second
        with pytest.raises(Damaged, match="joined to it") as raised:
            somstream.decompress(data)
        count = len(found := somstream.decompress(data, partial=True)) - 40
        np.testing.assert_array_equal(found, np.vstack([X[:1], X[: count - 1], X[40:], X[40:]]))
        assert f"cut short after {count} rows" in str(raised.value)


def test_the_rows_above_a_cut_can_be_had_in_python():
    data = packed(*(Rows(Samples(part)) for part in np.split(X, 3)))
    np.testing.assert_array_equal(somstream.decompress(data[:-100], partial=True), X[:40])
    with pytest.raises(Damaged, match="cut short after 0 rows"):
        somstream.decompress(data[:100], partial=True)
    with pytest.raises(Damaged, match="no compact file after 60 rows"):
        somstream.decompress(data + b"\n")


def test_files_may_be_joined():
    data = somstream.compress(X[:9]) + somstream.compress(X[9:], tolerance=0.001)
    np.testing.assert_array_equal(somstream.decompress(data), X)
    with pytest.raises(somstream.BadRequest, match="different numbers of columns"):
        somstream.decompress(data + somstream.compress(X[:, :1]))
    with pytest.raises(somstream.BadRequest, match="with times and files without"):
        somstream.decompress(data + somstream.compress(X[:1], time=[5]))
    with pytest.raises(somstream.BadRequest, match="read_bytes"):
        somstream.decompress("log.codes")


@pytest.mark.parametrize("shape", [(16, 16), (32, 32)])
def test_codes_take_little_more_than_their_bits(shape):
    book, count = small_map(shape), 300_000
    x = book.weights[np.random.default_rng(0).integers(book.units, size=count)]  # which nothing can compress
    data = somstream.compress(x, book, codes_only=True)
    assert len(data) < 1.01 * count * np.log2(book.units) / 8 + book.weights.nbytes
    np.testing.assert_array_equal(somstream.decompress(data), x)


@pytest.mark.parametrize("period", ["100ms", "1s", "7s", "1h"])
def test_regular_times_take_next_to_no_room(period):
    times, x = pd.date_range("2026-01-01", periods=100_000, freq=period, tz="UTC"), np.zeros((100_000, 1))
    for time in (times, times[0].timestamp() + np.arange(len(x)) * pd.Timedelta(period).total_seconds()):
        data = somstream.compress(x, time=time)
        assert len(data) < 500 and (somstream.decompress(data).index == times).all()
    assert len(packed(Rows(Samples(x), {"time": times.astype(str).to_numpy(object)}))) < 0.03 * len(x)
