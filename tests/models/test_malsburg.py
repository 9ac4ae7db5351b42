import numpy as np
import pytest

from somstream import BadRequest, WillshawMalsburg


def young(**options):
    return WillshawMalsburg(retina=(8, 8), cortex=(8, 8), steps=2000, **options)


@pytest.fixture(scope="module")
def grown():
    model = young()
    model.learn(model.waves(2500))
    return model


def test_retinotopy_emerges_from_random_weights(grown):
    assert abs(young().retinotopy()) < 0.15
    assert young().topographic_error() > 0.7
    assert grown.retinotopy() > 0.9
    assert grown.topographic_error() < 0.05
    assert grown.field_width() < young().field_width() / 2


def test_no_order_emerges_unless_neighbors_on_the_retina_fire_together():
    model = young()
    model.learn(np.random.default_rng(0).permuted(model.waves(2500), axis=1))
    assert model.retinotopy() < 0.6


def test_the_lateral_connections_are_a_mexican_hat(grown):
    profile = grown.lateral[3 * 8 + 3].reshape(8, 8)[3, 3:]
    assert profile[0] > profile[1] > 0 > profile[4] > profile[2]


def test_a_spot_raises_one_bubble_where_the_fields_point(grown):
    (response,) = grown.respond(grown.spots([0.25, 0.75]))
    active = np.flatnonzero(response > 0.5)
    assert grown.cortex.adjacent(active, response.argmax()).all()
    assert np.linalg.norm(grown.centers()[response.argmax()] - [1.5, 5.5]) < 1.5


def test_one_step_is_hebbs_rule_and_a_normalization():
    model = young(rate=0.5)
    before, stimulus = model.weights.copy(), model.spots([0.5, 0.5])
    expected = before + 0.5 * model.respond(stimulus).T @ stimulus / stimulus.sum()
    model.learn(stimulus)
    np.testing.assert_allclose(model.weights, expected / expected.sum(1, keepdims=True))


def test_batches_and_darkness_make_no_difference():
    whole, parts = young(), young()
    stimuli = whole.waves(120)
    whole.learn(stimuli)
    for part in (*np.array_split(stimuli, 7), [], np.zeros(64)):
        parts.learn(part)
    np.testing.assert_allclose(parts.weights, whole.weights, rtol=1e-12)


@pytest.mark.parametrize("last", [-1, np.nan, np.inf])
def test_a_bad_stimulus_is_named_and_nothing_is_learned(last):
    model, stimuli = young(), np.ones((2, 64))
    stimuli[1, 63] = last
    with pytest.raises(BadRequest, match="row 1, feature 63"):
        model.learn(stimuli)
    assert model.seen == 0


@pytest.mark.parametrize(
    "options", [{"retina": (100, 100)}, {"cortex": (5,)}, {"rate": 2}, {"excitation": 0}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(BadRequest, match=next(iter(options))):
        WillshawMalsburg(**options)
