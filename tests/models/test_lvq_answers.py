import numpy as np
import pytest

from somstream import LVQ, BadRequest, Encoder
from tests.models import lvq_twins as twins
from tests.models.lvq_twins import blobs, random_codebook, with_gaps

SHAPES = [(3, 2, 2), (64, 16, 16), (65, 17, 17), (200, 90, 64), (40, 9, 70)]
PLACES = [(0, 1), (1e9, 1), (0, 1e-25), (0, 1e25)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("offset", "size"), PLACES)
@pytest.mark.parametrize("missing", [0, 0.1, 0.8])
def test_codes_under_a_projection_are_exact(shape, offset, size, missing):
    book = random_codebook(*shape, offset, size)
    x = with_gaps(offset + size * np.random.default_rng(1).normal(size=(40, book.dim)), missing)
    result, expected = Encoder(book).encode(x, with_=["second"]), twins.distances(book, x)
    assert np.array_equal(np.c_[result.code, result.second], expected.argsort(1, kind="stable")[:, :2])
    np.testing.assert_allclose(result.distance, expected.min(1), rtol=1e-9)


def test_gaps_beside_huge_weights_are_exact():
    book = random_codebook(100, 5, 5)
    book.weights[::2, 0], book.weights[::3, 1] = 1e20, 1e7
    x = np.random.default_rng(1).normal(size=(50, 5))
    x[:, :2] = np.nan
    assert np.array_equal(Encoder(book).encode(x).code, twins.distances(book, x).argmin(1))


def test_a_tie_goes_to_the_lowest_code():
    book = random_codebook(70, 3, 3)
    book.weights[69] = book.weights[5]
    assert Encoder(book).encode([book.weights[5], book.weights[5] * [1, 1, np.nan]]).code.tolist() == [5, 5]


@pytest.mark.parametrize("shape", [*SHAPES, (70, 9, None)])
@pytest.mark.parametrize(("offset", "size"), PLACES)
def test_the_vote_is_its_twins(shape, offset, size):
    book = random_codebook(*shape, offset, size)
    x = with_gaps(offset + size * np.random.default_rng(1).normal(size=(40, book.dim)), 0.1)
    result = Encoder(book).classify(x, with_=["scores"])
    np.testing.assert_allclose(result.scores, twins.vote_shares(book, x), atol=2e-4)


def test_the_vote_by_cosine_is_its_twins():
    book = random_codebook(70, 9, None, distance="cosine")
    book.scale[:] = 1
    x = with_gaps(np.random.default_rng(1).normal(size=(40, 9)), 0.1)
    np.testing.assert_allclose(
        Encoder(book).classify(x, with_=["scores"]).scores, twins.vote_shares(book, x), atol=2e-4
    )


@pytest.fixture(scope="module")
def model():
    model = LVQ()
    model.learn(*blobs(8000, gap=2))
    model.publish()
    return model


def test_confidence_is_calibrated(model):
    x, y = blobs(20_000, gap=2, seed=1)
    result = model.classify(x)
    right = result.label == y
    gaps = result.confidence - right
    assert np.abs(np.bincount((result.confidence * 15).astype(int), gaps)).sum() / len(x) < 0.03
    assert np.mean(gaps**2) < right.var()


def test_scores_agree_with_the_label_and_its_confidence(model):
    result = model.classify(blobs(500, gap=2, seed=1)[0], with_=["scores"])
    assert np.array_equal(result.classes[result.scores.argmax(1)], result.label)
    np.testing.assert_allclose(result.scores.sum(1), 1)
    np.testing.assert_allclose(result.scores.max(1), result.confidence, atol=1e-6)


def test_live_published_batched_and_single_answers_are_the_same(model):
    x = with_gaps(blobs(50, gap=2, seed=1)[0], 0.2)
    live, frozen = model.classify(x), Encoder(model.codebook()).classify(x)
    assert np.array_equal(live.label, frozen.label)
    assert live.confidence.tolist() == frozen.confidence.tolist() == [model.classify(r).confidence for r in x]
    assert model.encode(x).distance.tolist() == [model.encode(row).distance for row in x]


@pytest.mark.parametrize("options", [{}, {"distance": "cosine"}, {"missing": {"a": -1}}, {"rule": "glvq"}])
def test_a_map_is_learned_the_same_whether_or_not_it_was_just_classified(options):
    x, y = blobs(1500, gap=2)
    x, labels = with_gaps(x, 0.1), [*y[:700].tolist(), [None], True, "new", 1.0, *y[704:].tolist()]
    x[300], x[310, 0] = np.nan, -1
    asked, plain = (LVQ(features=list("abcd"), **options) for _ in range(2))
    for at, (row, label) in enumerate(zip(x.tolist(), labels, strict=True)):
        sample = dict(zip("abcd", row, strict=True))
        if at:
            asked.classify(sample)
        if at % 7 == 0:
            sample["b"] = 0.5
        for model in (asked, plain) if at in (400, 900) else ():
            model.configure(**{"missing": {"c": row[2]}} if at == 400 else {"memory": 999})
        assert asked.learn(sample, label).seen == plain.learn(sample, label).seen
    assert asked.publish() == plain.publish()
    assert [each.version for each in asked.versions()] == [each.version for each in plain.versions()]


@pytest.mark.parametrize("value", [np.inf, np.ones(2)])
def test_a_map_that_was_spoiled_since_it_was_classified_is_refused(value):
    model = LVQ(features=list("abcd"))
    for part in np.split(np.arange(20), 2):
        model.learn(np.c_[part, part, part, -part], part % 2)
    model.classify(sample := {"a": 1.0, "b": 2.0, "c": 3.0, "d": 4.0})
    sample["b"] = value
    with pytest.raises(BadRequest, match="'b'"):
        model.learn(sample, 1)


def test_a_sample_with_no_values_has_no_answer(model):
    x = [[np.nan] * 4, [0.0] * 4]
    result = model.classify(x, with_=["scores"])
    assert result.label[0] is None and result.label[1] is not None
    assert np.isnan(result.confidence[0]) and np.isnan(result.scores[0]).all()
    assert model.encode(x).code[0] == -1
    assert model.classify(np.empty((0, 4)), with_=["scores"]).scores.shape == (0, 3)


@pytest.mark.parametrize("value", [np.inf, 1e200])
def test_values_out_of_range_are_refused(model, value):
    for answer in (model.classify, model.encode):
        with pytest.raises(BadRequest, match="feature 2"):
            answer([0, np.nan, value, 0])


@pytest.mark.parametrize("missing", [0, 0.25])
def test_about_one_normal_sample_in_a_hundred_is_novel(model, missing):
    assert (
        0.002 < np.mean(model.encode(with_gaps(blobs(10_000, gap=2, seed=1)[0], missing)).novelty > 1) < 0.025
    )
