"""The vote on a batch, against its twin and against the vote on one sample at a time."""

import numpy as np
import pytest

from somstream import BadRequest, Encoder
from tests.models import lvq_twins as twins
from tests.models.lvq_twins import random_codebook, with_gaps

ROWS = 1003  # which fill no whole number of registers


def near_prototypes(book, noise):
    rng = np.random.default_rng(1)
    return book.weights[rng.integers(book.units, size=ROWS)] + noise * rng.normal(size=(ROWS, book.dim))


def assert_same_as_in_small_calls(book, x):
    encoder = Encoder(book)
    whole = encoder.classify(x, with_=["scores"])
    parts = [encoder.classify(part, with_=["scores"]) for part in np.array_split(x, 40)]
    assert whole.label.tolist() == [label for part in parts for label in part.label.tolist()]
    np.testing.assert_array_equal(whole.confidence, np.concatenate([part.confidence for part in parts]))
    np.testing.assert_array_equal(whole.scores, np.concatenate([part.scores for part in parts]))
    np.testing.assert_array_equal(encoder.classify(x).confidence, whole.confidence)
    return whole


@pytest.mark.parametrize("shape", [(3, 1, 1), (65, 17, 17), (700, 5, 5), (200, 90, 64), (300, 9, None)])
@pytest.mark.parametrize("noise", [0, 0.05, 3])
def test_the_vote_on_a_batch_is_its_twins(shape, noise):
    book = random_codebook(*shape)
    book.power, x = 9, near_prototypes(book, noise)
    scores = assert_same_as_in_small_calls(book, x).scores
    if noise:  # A prototype on the edge of the vote's range may fall on either side of it.
        assert np.mean(np.abs(scores - twins.vote_shares(book, x)) > 2e-4) < 0.002


@pytest.mark.parametrize("power", [None, 1, 4, 1000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unusual_rows_get_the_same_answers_in_a_batch(power, dtype):
    book = random_codebook(500, 6, 6, calibration=np.array([[0.4, 0.1], [0.6, 0.5], [0.6, 0.7], [0.9, 0.8]]))
    book.power, x = power, with_gaps(near_prototypes(book, 0.1), 0.01)
    x[5], x[100], x[200, 0], x[300:600] = np.nan, 1e29, 1e4, x[300:600] * 5
    assert_same_as_in_small_calls(book, x.astype(dtype))


@pytest.mark.parametrize("outlier", [1e2, 1e3, 1e4, 1e20])
def test_no_voter_is_lost_where_an_outlier_makes_the_rounding_coarse(outlier):
    book = random_codebook(900, 3, 3)
    book.power, x = 11, near_prototypes(book, 0.05)
    book.weights[1] = outlier
    assert_same_as_in_small_calls(book, x)


def test_the_vote_by_cosine_is_the_same_in_a_batch():
    book = random_codebook(300, 9, None, distance="cosine")
    book.scale[:], x = 1, with_gaps(near_prototypes(book, 0.1), 0.01)
    x[7] = 0
    assert_same_as_in_small_calls(book, x)


def test_a_tied_vote_goes_to_the_first_prototype():
    book = random_codebook(4, 2, 2)
    book.weights[:], book.credit[:] = [[9, 9], [9, -9], [0, 0], [0, 0]], 1
    assert set(assert_same_as_in_small_calls(book, np.zeros((ROWS, 2))).label) == {2}


def test_confidence_is_interpolated_in_the_calibration():
    book = random_codebook(100, 4, 4)
    x, points = near_prototypes(book, 1), np.array([[0.5, 0.2], [0.7, 0.6], [0.9, 0.7]])
    shares, book.calibration = Encoder(book).classify(x).confidence, points
    np.testing.assert_allclose(Encoder(book).classify(x).confidence, np.interp(shares, *points.T))


@pytest.mark.parametrize("row", [0, 500, ROWS - 1])
@pytest.mark.parametrize("value", [-np.inf, 1e200])
def test_a_value_out_of_range_is_refused_by_its_row(row, value):
    book = random_codebook(100, 11, 11)
    x = near_prototypes(book, 1)
    x[row, 9] = value
    with pytest.raises(BadRequest, match=f"row {row}, feature 9"):
        Encoder(book).classify(x)
