"""A version's blended scores, and the functions that they rest on, against their twins."""

import numpy as np
import pytest

from somstream import BadRequest, Encoder
from somstream.models.answers.blend import row_count
from tests.kernels import naive_scores as naive
from tests.kernels.test_lvq_vote import assert_same_as_in_small_calls, near_prototypes
from tests.models import lvq_twins as twins


def blended_codebook(units, dim, classes, **fields):
    book, rng = twins.random_codebook(units, dim, min(dim, 9)), np.random.default_rng(2)
    book.classes, book.labels = tuple(range(classes)), np.arange(units) % classes
    book.blend, book.class_counts = np.array([0.7, 0.9, -0.3, 0.03]), rng.integers(0, 40, classes)
    book.curve_frame = np.array([rng.normal(size=dim), rng.uniform(0.3, 2, dim), np.zeros(dim)])
    book.curves = rng.normal(0, 2 / np.sqrt(dim), (row_count(book.curve_frame), classes)).astype(np.float32)
    for name, value in fields.items():
        setattr(book, name, value)
    return book


def twins_chances(book, x):
    paired, counts = range(book.dim if book.dim <= 10 else 0), book.class_counts
    table = dict(
        zip(naive.rows_of(book.dim, paired), () if book.curves is None else book.curves, strict=False)
    )
    for sample, shares in zip(x, twins.vote_shares(book, x, least=0.01), strict=True):
        terms = naive.terms_of((sample - book.curve_frame[0]) * book.curve_frame[1], paired)
        sums = sum(factor * table.get(name, 0) for name, factor in terms.items())
        yield naive.chances_of(naive.opinions_of(shares, sums, counts), book.blend[:3], book.blend[3], counts)


@pytest.mark.parametrize("shape", [(9, 1, 2), (200, 10, 3), (100, 11, 17), (80, 37, 40)])
@pytest.mark.parametrize("fields", [{}, {"curves": None}], ids=["curves", "no curves"])
def test_the_scores_are_their_twins_alone_and_in_a_batch(shape, fields):
    book = blended_codebook(*shape, **fields)
    x = twins.with_gaps(near_prototypes(book, 0.7), 0.01)
    answer = assert_same_as_in_small_calls(book, x)
    # A prototype on the edge of the vote's range may fall on either side of it.
    assert np.mean(np.abs(answer.scores[:300] - list(twins_chances(book, x[:300]))) > 5e-5) < 0.002
    np.testing.assert_array_equal(answer.label, answer.scores.argmax(1))
    np.testing.assert_array_equal(answer.confidence, answer.scores.max(1))


def test_weights_choose_the_label_and_leave_its_confidence_a_chance():
    book, weights = blended_codebook(50, 4, 3), np.array([1, 20, 0.1])
    x = near_prototypes(book, 1)
    plain, book.class_weight = Encoder(book).classify(x, with_=["scores"]).scores, weights
    answer = assert_same_as_in_small_calls(book, x)
    np.testing.assert_allclose(answer.scores, plain * weights / (plain @ weights)[:, None])
    np.testing.assert_array_equal(answer.label, answer.scores.argmax(1))
    np.testing.assert_allclose(answer.confidence, plain[np.arange(len(x)), answer.label])


@pytest.mark.parametrize(
    "fields",
    [
        {"curves": np.zeros((5, 3), np.float32)},
        {"class_counts": np.zeros(3, np.int64)},
        {"class_weight": np.array([1.0, 0, 1])},
        {"curve_frame": None},
        {"power": None},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_codebook_whose_parts_do_not_fit_is_refused(fields):
    with pytest.raises(BadRequest, match=next(iter(fields))):
        Encoder(type(book := blended_codebook(9, 2, 3, **fields)).from_wire(book.to_wire())).classify([0, 0])
