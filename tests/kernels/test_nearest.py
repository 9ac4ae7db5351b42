import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from somstream.kernels.search.nearest import NearestUnit
from tests import naive


def search(weights, scale, x, excluded=None, thresholds=None):
    answers = np.empty(len(x), np.int64), np.empty(len(x)), np.empty(len(x))
    assert NearestUnit(weights, scale, thresholds).search(np.ascontiguousarray(x), *answers, excluded)
    return answers


def assert_exact(weights, scale, x):
    """The winner and the runner-up are those of brute force, but for ties in float64."""
    table, rows = naive.distances(weights, scale, x), np.arange(len(x))
    blank = np.isnan(x).all(1)
    excluded = None
    for _ in range(min(2, len(weights))):
        codes, distances, _ = search(weights, scale, x, excluded)
        assert ((codes == -1) == blank).all()
        assert np.isnan(distances[blank]).all()
        np.testing.assert_allclose(table[rows, codes][~blank], table.min(1)[~blank], rtol=1e-12)
        np.testing.assert_allclose(distances[~blank], table.min(1)[~blank], rtol=1e-12)
        table[rows, codes], excluded = np.inf, codes


@settings(derandomize=True, max_examples=150, deadline=None, database=None, phases=[Phase.generate])
@given(
    units=st.integers(1, 300) | st.just(1024),
    dim=st.sampled_from([1, 2, 3, 5, 8, 9, 12, 16, 17, 33, 100]),
    count=st.sampled_from([1, 2, 3, 31, 70, 300, 521]),
    offset=st.sampled_from([0, 101325, -1e9]),
    size=st.sampled_from([1e-12, 1, 1e12]),
    noise=st.sampled_from([1e-6, 0.3, 30]),
    gaps=st.sampled_from([0, 0.1, 0.9]),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 99),
)
def test_agrees_with_brute_force(units, dim, count, offset, size, noise, gaps, dtype, seed):
    rng = np.random.default_rng(seed)
    scale, rank = size * rng.uniform(0.1, 10, dim), rng.integers(1, dim + 1)
    weights = rng.normal(size=(units, rank)) @ rng.normal(size=(rank, dim)) * scale + offset * size
    x = weights[rng.integers(units, size=count)] + noise * rng.normal(size=(count, dim)) * scale
    x[rng.random(x.shape) < gaps] = np.nan

    assert_exact(weights, scale, x.astype(dtype))


@pytest.mark.parametrize("dim", [2, 8, 16, 40])
def test_tight_clusters_far_apart_are_told_apart(dim):
    rng = np.random.default_rng(dim)
    weights = rng.normal(size=(200, dim)) + 1e9 * rng.integers(-1, 2, (200, 1))
    assert_exact(weights, np.ones(dim), weights + rng.normal(size=weights.shape))


@pytest.mark.parametrize("dim", [8, 16, 64])
def test_corners_do_not_overflow_the_scores(dim):
    rng = np.random.default_rng(0)
    weights = rng.choice([-1.0, 1.0], (130, dim))
    x = np.concatenate([weights * factor for factor in (-3, -1.1, -1, 0.9, 1e20)])
    assert_exact(weights, np.ones(dim), x)


@pytest.mark.parametrize("dim", [1, 8, 40])
def test_the_lowest_of_tied_units_wins(dim):
    weights = np.tile(np.random.default_rng(0).normal(size=(70, dim)), (4, 1))
    assert search(weights, np.ones(dim), weights)[0].tolist() == list(range(70)) * 4


def test_novelty_uses_the_threshold_for_the_number_missing():
    x = np.array([[3.0, 4.0], [np.nan, 4.0], [np.nan, np.nan]])
    novelty = search(np.zeros((1, 2)), np.ones(2), x, thresholds=np.array([10.0, 2.0]))[2]
    np.testing.assert_equal(novelty, [0.5, 2.0, np.nan])


@pytest.mark.parametrize("dim", [2, 8, 40])
@pytest.mark.parametrize("value", [np.inf, -1e31])
def test_a_value_out_of_range_is_reported(dim, value):
    x = np.zeros((500, dim))
    x[41, -1] = value
    nearest = NearestUnit(np.random.default_rng(0).normal(size=(64, dim)), np.ones(dim), largest=1e30)
    assert not nearest.search(x, np.empty(500, np.int64), np.empty(500), np.empty(500))
