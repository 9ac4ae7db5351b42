import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from somstream.kernels.search.block import directions
from somstream.kernels.search.cosines import cosines
from somstream.kernels.search.nearest import NearestUnit
from tests import naive


def search(weights, scale, x, excluded=None, thresholds=None, cosine=False):
    answers = np.empty(len(x), np.int64), np.empty(len(x)), np.empty(len(x))
    nearest = NearestUnit(weights, scale, thresholds, cosine=cosine)
    assert nearest.search(np.ascontiguousarray(x), *answers, excluded)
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
    dim=st.sampled_from([1, 2, 3, 5, 8, 9, 12, 16, 17, 33, 100, 250]),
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


@pytest.mark.parametrize(("units", "dim"), [(1030, 64), (250, 301), (9, 8192)])
@pytest.mark.parametrize("cluster", [1, 1e-3], ids=["apart", "tight"])
def test_a_large_codebook_agrees_whether_or_not_bytes_tell_its_units_apart(units, dim, cluster):
    rng = np.random.default_rng(dim)
    mixing = rng.normal(size=(4, dim))
    weights = rng.normal(size=(units, 4)) @ mixing * cluster + rng.integers(2, size=(units, 1))
    x = weights[rng.integers(units, size=200)] + rng.normal(size=(200, 4)) @ mixing * cluster / 3
    x[[7, 150], 3], x[20] = np.nan, 1e6
    assert_exact(weights, np.ones(dim), x)


@pytest.mark.parametrize(("units", "dim"), [(300, 7), (300, 40), (1030, 67), (9, 8192)])
@pytest.mark.parametrize("gaps", [0.002, 0.05, 0.12])
def test_gaps_in_a_few_features_or_in_a_few_rows_leave_the_answer_exact(units, dim, gaps):
    rng = np.random.default_rng(dim)
    weights = rng.normal(size=(units, 4)) @ rng.normal(size=(4, dim))
    weights[:, -1] *= 8  # Its gap then leaves little of a distance.
    x = weights[rng.integers(units, size=200)] + 0.3 * rng.normal(size=(200, dim))
    x[rng.random(x.shape) < gaps] = x[90:, -1] = x[33] = np.nan
    assert_exact(weights, np.ones(dim), x)


@pytest.mark.parametrize(("units", "dim"), [(100, 5), (1030, 64)])
@pytest.mark.parametrize("threshold", [0.5, 1e3])
def test_a_search_that_is_like_another_has_its_own_thresholds(units, dim, threshold):
    rng = np.random.default_rng(dim)
    weights, x, scale = rng.normal(size=(units, dim)), rng.normal(size=(100, dim)), np.ones(dim)
    thresholds, earlier = np.full(dim, threshold), NearestUnit(weights, scale)
    answers = np.empty(100, np.int64), np.empty(100), np.empty(100)
    assert NearestUnit(weights, scale, thresholds, like=earlier).search(x, *answers)
    np.testing.assert_array_equal(answers, search(weights, scale, x, thresholds=thresholds))
    assert earlier.search(x, *answers) and np.isnan(answers[2]).all()


@pytest.mark.parametrize("dim", [2, 8, 16, 40, 400])
def test_tight_clusters_far_apart_are_told_apart(dim):
    rng = np.random.default_rng(dim)
    weights = rng.normal(size=(200, dim)) + 1e9 * rng.integers(-1, 2, (200, 1))
    assert_exact(weights, np.ones(dim), weights + rng.normal(size=weights.shape))


@pytest.mark.parametrize("dim", [1, 5, 38, 500])
@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("far", [30, 1e4, 1e25])
def test_units_that_are_clamped_still_win_their_samples(dim, gaps, far):
    rng = np.random.default_rng(dim)
    weights = rng.normal(size=(250, dim))
    weights[rng.integers(250, size=12), rng.integers(dim, size=12)] *= far
    x = np.tile(weights, (3, 1)) + 0.2 * rng.standard_cauchy((750, dim))
    x[rng.random(x.shape) < gaps] = np.nan
    assert_exact(weights, np.ones(dim), x)


@pytest.mark.parametrize("dim", [2, 20, 500])
def test_samples_almost_halfway_between_two_units_go_to_the_nearer(dim):
    rng = np.random.default_rng(dim)
    weights = rng.normal(size=(300, dim))
    neighbors = search(weights, np.ones(dim), weights, np.arange(300))[0]
    shares = 0.5 + rng.normal(size=(300, 1)) * 10.0 ** rng.integers(-9, -2, (300, 1))
    assert_exact(weights, np.ones(dim), weights + shares * (weights[neighbors] - weights))


@pytest.mark.parametrize("dim", [3, 40, 500])
@pytest.mark.parametrize("cosine", [False, True])
def test_a_sample_gets_the_same_bits_alone_and_in_a_batch(dim, cosine):
    rng = np.random.default_rng(dim)
    weights, x = directions(rng.normal(size=(200, dim))), rng.normal(size=(150, dim)).astype(np.float32)
    alone = [search(weights, np.ones(dim), row[None], cosine=cosine) for row in x]
    np.testing.assert_array_equal(np.hstack(alone), search(weights, np.ones(dim), x, cosine=cosine))


@pytest.mark.parametrize("dim", [2, 9, 64, 500])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cosine_agrees_with_brute_force(dim, dtype):
    rng = np.random.default_rng(dim)
    weights = directions(rng.normal(size=(140, dim)) + 2)
    x = ((rng.normal(size=(200, dim)) + 2) * 10.0 ** rng.integers(-25, 25, (200, 1))).astype(dtype)
    table = 1 - x / np.linalg.norm(x.astype(float), axis=1, keepdims=True) @ weights.T
    x[70], x[150, 1], table[[70, 150]] = 0, np.nan, np.nan
    codes, distances, novelty = search(weights, np.ones(dim), x, thresholds=np.full(dim, 0.25), cosine=True)
    np.testing.assert_array_equal(codes, np.where(np.isnan(table[:, 0]), -1, table.argmin(1)))
    np.testing.assert_allclose(distances, table.min(1), atol=1e-14)
    np.testing.assert_array_equal(novelty, distances * 4)


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (70, 5), (131, 8), (3, 19)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_directions_have_length_one_over_the_values_present(shape, dtype):
    rng = np.random.default_rng(0)
    x = np.asfortranarray(rng.choice([0, 0, np.nan, -3, 1e20], shape), dtype)
    lengths = np.sqrt(np.nansum(x.astype(float) ** 2, axis=1, keepdims=True))
    np.testing.assert_allclose(directions(x), x / np.where(lengths > 0, lengths, 1), rtol=1e-14)


def test_the_only_unit_cannot_win_when_it_is_excluded():
    assert (search(np.ones((1, 2)), np.ones(2), np.ones((100, 2)), np.zeros(100, int))[0] == -1).all()


@pytest.mark.parametrize("dim", [8, 16, 64, 600])
def test_corners_do_not_overflow_the_scores(dim):
    rng = np.random.default_rng(0)
    weights = rng.choice([-1.0, 1.0], (130, dim))
    x = np.concatenate([weights * factor for factor in (-3, -1.1, -1, 0.9, 1e20)])
    assert_exact(weights, np.ones(dim), x)


@pytest.mark.parametrize("dim", [1, 8, 40, 300])
def test_the_lowest_of_tied_units_wins(dim):
    weights = np.tile(np.random.default_rng(0).normal(size=(70, dim)), (4, 1))
    assert search(weights, np.ones(dim), weights)[0].tolist() == list(range(70)) * 4


def test_novelty_uses_the_threshold_for_the_number_missing():
    x = np.array([[3.0, 4.0], [np.nan, 4.0], [np.nan, np.nan]])
    novelty = search(np.zeros((1, 2)), np.ones(2), x, thresholds=np.array([10.0, 2.0]))[2]
    np.testing.assert_equal(novelty, [0.5, 2.0, np.nan])


@pytest.mark.parametrize("dim", [2, 8, 40, 1024])
@pytest.mark.parametrize("value", [np.inf, -1e31])
def test_a_value_out_of_range_is_reported(dim, value):
    x = np.zeros((500, dim))
    x[41, -1] = value
    nearest = NearestUnit(np.random.default_rng(0).normal(size=(64, dim)), np.ones(dim), largest=1e30)
    assert not nearest.search(x, np.empty(500, np.int64), np.empty(500), np.empty(500))


@pytest.mark.parametrize("dim", [1, 3, 8, 45, 300])
def test_cosines_over_the_features_present_are_the_same_bits_alone_and_in_a_batch(dim):
    rng = np.random.default_rng(dim)
    weights, x = rng.normal(size=(37, dim)), rng.normal(size=(50, dim))
    x[rng.random(x.shape) < 0.3] = np.nan
    weights[0] = weights[1, 1:] = x[0] = 0
    units, rows = directions(weights), directions(x)
    table = cosines(rows, units)
    np.testing.assert_allclose(1 - table, naive.cosine_distances(weights, x), atol=1e-14)
    assert [cosines(directions(row[None]), units)[0].tolist() for row in x] == table.tolist()
