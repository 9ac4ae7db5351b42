import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import somstream
from somstream.dask import encode, fit
from somstream.dask.archive import Partition
from somstream.dask.batch_som import moved, sums_of
from somstream.models import from_bytes
from tests.dask.archives import NAMES, UNITS, error_of, regimes

X, Y = regimes(30_000)
FRESH = regimes(20_000, seed=1)[0]


def chunked(x, rows=4000):
    return da.from_array(x, (rows, *x.shape[1:]))


def small(**options):
    return somstream.SOM(shape=(6, 6), **options)


@pytest.fixture(scope="module")
def fitted():
    return fit(small(), chunked(X), client="synchronous")


@pytest.mark.parametrize(
    "options",
    [{}, {"rule": "kohonen"}, {"lattice": "hex", "wrap": True}, {"neighborhood": "bubble"}, {"sigma": 0}],
)
def test_the_error_is_within_three_percent_of_the_in_process_one(options):
    local = small(**options)
    local.learn(np.random.default_rng(0).permutation(X))
    local.publish()
    assert error_of(fit(small(**options), chunked(X)), FRESH) < 1.03 * error_of(local, FRESH)


@pytest.mark.parametrize(
    "lattice",
    [
        {"shape": (4, 5)},
        {"shape": (4, 5), "lattice": "hex"},
        {"shape": (4, 5), "lattice": "hex", "wrap": True, "neighborhood": "bubble"},
        {"shape": (20,), "wrap": True},
        {"shape": (2, 2, 5)},
    ],
)
def test_a_step_is_the_textbook_batch_rule(lattice):
    rng = np.random.default_rng(0)
    x = np.where(rng.random((500, 3)) < 0.2, np.nan, rng.normal(size=(500, 3)))
    som = somstream.SOM(
        **lattice, rule="kohonen", sigma=1.0, scale=[1, 2, 3], weights=rng.normal(size=(20, 3))
    )
    book, codes = som.codebook(), som.encode(x).code
    sums = sums_of(som.encoder(), 100.0, np.array([[7, 0], [8, 1]]), Partition(7, x))

    x, codes = x[1:][codes[1:] >= 0], codes[1:][codes[1:] >= 0]
    gaps = np.linalg.norm(book.grid.offsets(np.arange(20)[:, None], codes[None]), axis=-1)
    h = gaps < 1.001 if "neighborhood" in lattice else np.exp(-(gaps**2) / 2) * (gaps <= 3.5)
    expected = h @ np.nan_to_num(x) / (h @ (1.0 - np.isnan(x)))
    np.testing.assert_allclose(moved(book, sums, som.options).weights, expected, atol=1e-12)


def test_rows_outside_the_sample_move_the_map():
    """One unit goes to the mean of all that is not held out, which no sample would give so exactly."""
    x = np.random.default_rng(0).random((400_000, 1))
    som = fit(somstream.SOM(shape=1), chunked(x, 50_000), passes=1)
    assert som.codebook().weights[0, 0] == pytest.approx(x.mean(), abs=1e-4)


def test_the_result_has_a_scale_and_a_calibration(fitted):
    assert fitted.seen == len(X)
    np.testing.assert_allclose(fitted.codebook().scale, X.std(0), rtol=0.15)
    assert 0.003 < np.mean(fitted.encode(FRESH).novelty > 1) < 0.02


def test_the_result_remembers_the_archive_as_it_goes_on_learning(fitted):
    model = from_bytes(fitted.to_bytes(resume=True))
    model.learn(np.tile(FRESH[:3000], (3, 1)))  # the first regime only
    model.publish()
    assert model.seen == len(X) + 9000
    assert error_of(model, FRESH) < 1.15 * error_of(fitted, FRESH)


def test_gaps_and_glitches_do_no_harm(fitted):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    x[rng.choice(len(x), 20), rng.integers(4, size=20)] = 10.0 ** rng.uniform(7, 29, 20)
    x[4000:8000:2] = np.nan
    som = fit(small(), chunked(x))
    assert som.seen == np.count_nonzero(~np.isnan(x).all(1))
    assert error_of(som, FRESH) < 1.05 * error_of(fitted, FRESH)


def test_a_constant_archive_gives_that_constant():
    som = fit(small(), da.full((3000, 2), 7.5, chunks=(1000, 1)))
    assert (som.codebook().weights == 7.5).all()


def test_cosine_distance_ignores_length():
    rng = np.random.default_rng(0)
    x = (X - 1000) / UNITS * 10.0 ** rng.uniform(-3, 3, (len(X), 1))
    local = small(distance="cosine")
    local.learn(rng.permutation(x))
    local.publish()
    som = fit(small(distance="cosine"), chunked(x))
    assert som.quality(x).quantization_error < 1.03 * local.quality(x).quantization_error
    assert 0.003 < som.quality(x).novel_ratio < 0.02


def test_a_dataframe_gives_its_names_and_labels():
    table = pd.DataFrame(X, columns=NAMES).assign(state=[f"s{y}" for y in Y])
    table.loc[table.index % 50 > 0, "state"] = None
    data = dd.from_pandas(table, npartitions=10)
    som = fit(
        small(), data.map_partitions(lambda part: part[part.index >= 3000]), "state"
    )  # which leaves a partition empty
    assert som.codebook().features == tuple(NAMES)
    assert np.mean(som.classify(table[NAMES[::-1]]).label == [f"s{y}" for y in Y]) > 0.95


@pytest.mark.parametrize("y", [Y, da.from_array(Y, 7000)])
def test_an_array_takes_labels_in_any_chunks(y):
    assert np.mean(fit(small(), chunked(X), y).classify(X).label == Y) > 0.95


@pytest.mark.parametrize(
    ("make", "x", "y"),
    [
        (small, X[:500], None),
        (lambda: somstream.LVQ(units=32), X[::10], Y[::10]),
        (lambda: somstream.ASSOM(shape=4), X.reshape(-1, 10, 4), None),
    ],
    ids=["small archive", "lvq", "assom"],
)
def test_without_a_batch_rule_it_is_the_same_as_learning_in_order(make, x, y):
    local = make()
    local.learn(y=y, **{"episodes" if x.ndim == 3 else "x": x})
    assert fit(make(), chunked(x, 170), y).codebook().version == local.publish()


def with_infinity():
    x = X.copy()
    x[8005, 2] = np.inf
    return chunked(x)


@pytest.mark.parametrize(
    ("data", "y", "message"),
    [
        (with_infinity(), None, "partition 2: x, row 5, feature 2"),
        (dd.from_dict({"a": [1.0], "b": ["1.5"]}, 1), None, "partition 0: x, row 0, feature 'b'"),
        (dd.from_dict({"a": [1.0]}, 1), "b", "not a column"),
        (chunked(X), Y[:-1], "a label for each row"),
        (chunked(X), np.arange(len(X)), "different labels"),
        (chunked(X * np.nan), None, "no row with a value"),
        (X, None, "must be a Dask"),
    ],
)
def test_refused_data_names_the_cause_and_changes_nothing(data, y, message):
    som = small()
    before = som.to_bytes(resume=True)
    with pytest.raises(somstream.Error, match=message):
        fit(som, data, y)
    assert som.to_bytes(resume=True) == before


def test_a_map_with_categories_learns_the_partitions_in_order():
    frame = pd.DataFrame({"heat": X[:3000, 0], "mode": ["idle", "run"] * 1400 + ["purge"] * 200})
    data, twin = dd.from_pandas(frame, 3), small()
    twin.learn(frame)
    som = fit(small(), data, client="synchronous")
    assert som.codebook().version == twin.publish()
    answers = encode(som, data, with_="residual").compute(scheduler="synchronous")
    assert list(answers)[-2:] == ["residual_heat", "residual_mode"]
    with pytest.raises(somstream.TooLarge, match=r"partition 2.*categories"):
        fit(som, dd.from_dict({"mode": [f"w{at}" for at in range(300)]}, 3), client="synchronous")
    assert som.seen == len(frame)
