"""Each value is within its tolerance, and each row within its version's threshold."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import somstream
from somstream import BadRequest, compress, decompress
from somstream.cli.pump import simulate

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)
TOLERANCES = st.sampled_from([0, 0.05, 0.1, 0.5, 1 / 3, 5e-324, 1e30]) | st.floats(0, 1e6)


def assert_within(x, tolerance):
    found = decompress(compress(x, tolerance=tolerance))
    assert (found.shape, found.dtype) == (x.shape, x.dtype)
    is_finite = np.isfinite(x)
    np.testing.assert_array_equal(found[~is_finite], x[~is_finite])
    assert (np.abs(found[is_finite].astype(float) - x[is_finite]) <= tolerance).all()


@quick
@given(arrays(st.sampled_from(["f4", "f8"]), st.tuples(st.integers(1, 80), st.integers(1, 3))), TOLERANCES)
def test_any_floats_keep_their_tolerance(x, tolerance):
    assert_within(x, tolerance)


@quick
@given(
    seed=st.integers(0, 2**32),
    offset=st.sampled_from([0, -40, 101_325, 1.7e9, 1e15]),
    decimals=st.integers(-2, 12),
    dtype=st.sampled_from(["f4", "f8"]),
    tolerance=TOLERANCES,
)
def test_readings_with_gaps_and_glitches_keep_their_tolerance(seed, offset, decimals, dtype, tolerance):
    rng = np.random.default_rng(seed)
    x = (offset + rng.normal(size=(700, 2)).cumsum(0)).round(decimals)
    for value, share in ((np.nan, 0.1), (9.96921e36, 0.004), (-np.inf, 0.002), (np.pi, 0.004)):
        x[rng.random(x.shape) < share * rng.integers(2)] = value
    assert_within(x.astype(dtype), tolerance)


def test_rounded_values_have_few_digits_and_take_less_room_as_the_tolerance_grows():
    x = np.random.default_rng(0).normal(size=20_000).cumsum()
    found = decompress(compress(x, tolerance=0.05))
    assert found.tolist() == x.round(1).tolist()
    bits = [8 * len(compress(x, tolerance=tolerance)) / len(x) for tolerance in (0.5, 0.05, 0.005)]
    np.testing.assert_allclose(bits, [2.2, 5.4, 8.7], atol=0.2)  # the entropy of the rounded differences
    assert len(compress(found)) == len(compress(found, tolerance=1e-6)) < 1.01 * len(x) * bits[1] / 8


def plant(count, seed, faulty=False):
    rng = np.random.default_rng(seed)
    mode = rng.integers(3, size=count)
    x = pd.DataFrame({"pressure": 101_325 + 5 * mode + rng.normal(size=count)})
    x["mode"], x["gear"] = (
        np.array(["idle", "run", "purge"], object)[mode],
        10.0 * rng.integers(2, size=count),
    )
    x["wind"], x["flow"] = rng.normal(0, 50, count) % 360, rng.exponential(size=count)
    if faulty:
        for name, value in (
            ("pressure", 1e9),
            ("mode", "trip"),
            ("gear", 2.5),
            ("wind", 180),
            ("flow", -9999),
        ):
            x.loc[rng.random(count) < 0.02, name] = value
        x = x.mask(rng.random(x.shape) < 0.05)
        x.iloc[7] = np.nan
    return x


@cache
def taught(kind, **options):
    model = kind(types={"wind": "angle", "gear": "category"}, missing={"flow": [-9999]}, **options)
    model.learn(x := plant(4000, 0), x["mode"])
    model.publish()
    return model


@settings(quick, max_examples=12)
@given(seed=st.integers(1, 2**32))
@pytest.mark.parametrize("options", [{}, {"shape": (2, 2)}, None], ids=["som", "small som", "lvq"])
def test_each_decoded_row_is_within_the_versions_threshold(options, seed):
    model = taught(somstream.LVQ) if options is None else taught(somstream.SOM, monitor=False, **options)
    x, book = plant(500, seed, faulty=True), model.codebook()
    found, encoder = decompress(compress(x, model)), somstream.Encoder(book)
    x["flow"] = x["flow"].mask(x["flow"] == -9999)
    pd.testing.assert_frame_equal(found.isna(), x.isna())
    assert found["mode"].fillna("").tolist() == x["mode"].fillna("").tolist()
    np.testing.assert_array_equal(found["gear"].astype(float), x["gear"])

    offsets = np.subtract(*(encoder.to_columns(encoder.read(each)).values for each in (found, x)))
    offsets = np.nan_to_num(offsets / book.scale)
    distances = np.linalg.norm(offsets if book.projection is None else offsets @ book.projection.T, axis=1)
    assert (distances <= book.thresholds.take(x.isna().sum(axis=1), mode="clip")).all()
    is_novel, numbers = model.encode(x).novelty > 1, ["pressure", "wind", "flow"]
    pd.testing.assert_frame_equal(found.loc[is_novel, numbers], x.loc[is_novel, numbers], check_exact=True)
    assert is_novel.any() and np.mean(distances > 0) > 0.1


def test_tolerances_go_by_name_and_never_touch_a_category():
    x = plant(500, 1, faulty=True)
    x["flow"] = x["flow"].abs()
    for tolerance in ({"pressure": 0.5, "wind": 2, "gear": 9}, [0.5, 9, 9, 2, 0], {0: 0.5, 3: 2}):
        found = decompress(compress(x[x.columns[::-1]], taught(somstream.SOM), tolerance))
        errors = (found.drop(columns="mode").astype(float) - x.drop(columns="mode")).abs().max()
        np.testing.assert_allclose(errors, [0.5, 0, 2, 0], rtol=0.05)
        assert found["mode"].fillna("").tolist() == x["mode"].fillna("").tolist()


def test_a_tolerance_for_all_spares_switches_and_pandas_categories():
    x = pd.DataFrame({"on": [True, False], "gear": pd.Categorical([10, 20]), "heat": [1.0, 20.0]})
    for table in (x, x.set_axis(range(3), axis=1)):
        assert np.asarray(decompress(compress(table, tolerance=7))).tolist() == [[1, 10, 0], [0, 20, 14]]
    assert decompress(compress(x["gear"], tolerance=7)).tolist() == [10, 20]


def test_a_tolerance_may_come_in_numpys_types():
    x = pd.DataFrame({"a": [3.0], "b": [3.0]})
    assert decompress(compress(x, tolerance={np.int64(1): np.float32(5)})).to_numpy().tolist() == [[3, 0]]
    assert decompress(compress(x, tolerance=np.array(5.0))).to_numpy().tolist() == [[0, 0]]


def test_a_flat_array_is_read_as_a_column_is():
    np.testing.assert_array_equal(decompress(compress(np.ma.masked_less([1.0, 2.0], 2))), [np.nan, 2])
    assert decompress(compress([np.nan, "ERR"])).tolist() == [None, "ERR"]


def test_a_word_among_numbers_is_kept_but_has_no_code():
    x = plant(3, 1).assign(pressure=[101_325.5, "ERR", 101_326.5])
    assert decompress(compress(x, taught(somstream.SOM)))["pressure"].tolist() == x["pressure"].tolist()
    with pytest.raises(BadRequest, match="ERR"):
        compress(x, taught(somstream.SOM), codes_only=True)


def test_a_fault_stays_in_plain_sight_unless_only_codes_are_asked_for():
    x, som = simulate(30_000, 0, fault_at=29_000), somstream.SOM()
    som.learn(x[:20_000])
    som.publish()
    kept, erased = (compress(x, som, codes_only=codes_only) for codes_only in (False, True))
    np.testing.assert_array_equal(decompress(kept)[-200:], x[-200:])
    assert (np.abs(decompress(erased) - x)[-200:].mean(0) / x[:20_000].std(0)).max() > 1
    assert len(erased) < len(kept) < x.size * 4 / 6


def test_a_stuck_sensor_is_kept_although_no_row_is_novel():
    x, som = np.random.default_rng(0).normal(size=(80_000, 3)), somstream.SOM()
    som.learn(x[:10_000])
    som.publish()
    x[65_000:66_000, 1] = 0.25  # across two parts of the file
    is_exact = (decompress(compress(x, som)) == x).all(1)
    assert np.mean(som.encode(x[65_000:66_000]).novelty > 1) < 0.05
    assert (
        is_exact[65_000:66_000].mean() > 0.95 and is_exact[:65_000].mean() + is_exact[67_000:].mean() < 0.05
    )


def test_a_version_that_cannot_tell_keeps_every_row():
    som, x = somstream.SOM(features=["a", "b"]), plant(300, 0)[["wind", "flow"]].set_axis(["a", "b"], axis=1)
    som.learn(x[:20])
    pd.testing.assert_frame_equal(decompress(compress(x, som)), x, check_exact=True)
    som.learn(x)
    som.publish()
    later = x.assign(c=np.where(np.arange(300) % 2, 1.5, np.nan), d=[None, "on", None, None] * 75)
    found = decompress(compress(later, som))
    pd.testing.assert_frame_equal(
        *(each[1::2].fillna({"d": ""}) for each in (found, later)), check_dtype=False
    )
    assert (found["a"] != x["a"])[::2].mean() > 0.9


def test_an_assom_keeps_the_windows_that_lie_outside_its_subspaces():
    rng = np.random.default_rng(0)
    x = np.sin(rng.uniform(0, 7, (900, 1)) + 0.7 * np.arange(16)) + 0.01 * rng.normal(size=(900, 16))
    assom = somstream.ASSOM(shape=2)
    assom.learn(x)
    assom.publish()
    x[5], x[6] = rng.normal(size=16), x[6] + 1e9
    errors = np.abs(decompress(compress(x, assom)) - x).max(1)
    assert errors[5] == errors[6] == 0 and 0 < np.median(errors) < errors.max() < 0.1


def test_readings_come_back_in_the_form_that_they_were_given_in():
    x = plant(5, 0).set_index(pd.date_range("1960-01-01", periods=5, freq="1001us", tz="UTC", name="time"))
    pd.testing.assert_frame_equal(decompress(compress(x)), x, check_dtype=False, check_freq=False)
    pd.testing.assert_series_equal(decompress(compress(x["flow"])), x["flow"], check_freq=False)
    assert decompress(compress([1.5, None, 3])).tolist() == pytest.approx([1.5, np.nan, 3], nan_ok=True)
    assert decompress(compress([[1], [2]], time=[None, 1.5])).index.isna().tolist() == [True, False]
    assert decompress(compress(np.empty((0, 3)), tolerance=1)).shape == (0, 3)
    assert decompress(compress(x[:0])).columns.tolist() == x.columns.tolist()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tolerance": -1}, "from 0"),
        ({"tolerance": np.nan}, "from 0"),
        ({"tolerance": "1"}, "is a number"),
        ({"tolerance": [1]}, "1 values for 2"),
        ({"tolerance": {"heat": 1}}, "'heat'.*'a', 'b'"),
        ({"tolerance": True}, "is a number"),
        ({"model": somstream.SOM}, "not a model"),
        ({"model": 0.1}, "tolerance="),
        ({"codes_only": True}, "needs a model"),
        ({"time": [1, 2, 3]}, "time"),
        ({"x": pd.DataFrame({"ns": [2**60 + 1]})}, r"beyond 2\^53"),
    ],
)
def test_a_mistake_is_named(options, cause):
    with pytest.raises(BadRequest, match=cause):
        compress(**{"x": pd.DataFrame({"a": [1.0], "b": [2.0]})} | options)
