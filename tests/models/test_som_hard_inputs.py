"""Small inputs that break systems of this kind."""

import pickle

import numpy as np
import pandas as pd
import pytest

import somstream
from somstream import SOM
from somstream.models import create_model, restore_model
from somstream.protocol.lattice import Lattice
from tests.states import seal_state, unseal_state

RULES = pytest.mark.parametrize("rule", ["auto", "kohonen"])


def weights_of(som):
    return som.codebook(som.publish()).weights


def fixed(weights, shape=None, rate=0.5, sigma=0.0, **options):
    """A textbook map with these weights and no schedule."""
    schedule = {"rate_start": rate, "rate": rate, "sigma_start": sigma, "sigma": sigma}
    return SOM(
        shape=shape or len(weights), rule="kohonen", scale="none", weights=weights, **schedule, **options
    )


@RULES
@pytest.mark.parametrize("scale", ["none", "auto"])
def test_a_huge_value_is_absorbed_and_an_infinite_one_refused(rule, scale):
    som = SOM(shape=(3, 3), rule=rule, scale=scale)
    som.learn([[1, 2], [1e20, 0], [1, 2]])
    for value in (1e200, np.inf):
        for call in (som.learn, som.encode):
            with pytest.raises(somstream.BadRequest, match="row 1, feature 0"):
                call([[0, 0], [value, 0]])
    assert som.seen == 3
    assert np.isfinite(weights_of(som)).all()
    som.learn(np.random.default_rng(0).normal(10, 1, (3000, 2)))
    assert np.abs(weights_of(som) - 10).max(1).min() < 1


def test_a_missing_value_moves_nothing():
    som = fixed([[0, 0]])
    som.learn([np.nan, 4])
    assert weights_of(som).tolist() == [[0, 2]]
    assert som.learn([np.nan, None]).seen == 1
    assert weights_of(som).tolist() == [[0, 2]]
    result = som.encode([None, None])
    assert result.code == -1
    assert np.isnan(som.decode(-1, result.version)).all()


@RULES
def test_a_large_offset_costs_no_precision(rule):
    som = SOM(shape=3, rule=rule, scale="none", weights=[[1e9], [1e9 + 1], [0.1]])
    alone, batch = som.encode([1e9 + 0.9]), som.encode(np.full((1000, 1), 1e9 + 0.9))
    assert {alone.code, *batch.code} == {1}
    np.testing.assert_allclose([alone.distance, *batch.distance], 0.1, atol=1e-6)


def test_quantization_error_is_the_mean_distance():
    assert fixed([[0, 0]]).quality([[3, 4], [6, 8]]).quantization_error == 7.5


@pytest.mark.parametrize(("shape", "wrap", "winners"), [((5, 5), False, [12]), ((4, 4), True, range(16))])
def test_a_hex_bubble_moves_seven_units(shape, wrap, winners):
    start = np.arange(np.prod(shape), dtype=float)[:, None]
    for winner in winners:
        som = fixed(start, shape, sigma=1, lattice="hex", wrap=wrap, neighborhood="bubble")
        som.learn([winner + 0.25])
        assert np.count_nonzero(weights_of(som) != start) == 7


def test_a_hex_torus_needs_even_rows():
    with pytest.raises(somstream.BadRequest, match="even number of rows"):
        SOM(shape=(5, 4), lattice="hex", wrap=True)


@pytest.mark.parametrize("shape", [(5, 4), (4, 5)])
def test_the_u_matrix_of_a_perfect_hex_map_is_one(shape):
    som = fixed(Lattice(shape, hex=True).positions, shape, lattice="hex")
    np.testing.assert_allclose(som.quality([0, 0]).u_matrix, np.ones(shape))


@pytest.mark.parametrize(
    ("shape", "wrap", "error"),
    [((4,), True, 0), ((4,), False, 1), ((2, 2), False, 0)],
    ids=["ring", "line", "diagonal"],
)
def test_which_units_are_adjacent(shape, wrap, error):
    assert fixed([[0], [50], [60], [1]], shape, wrap=wrap).quality([0.2]).topographic_error == error


@RULES
def test_cosine_ignores_length(rule):
    som = SOM(shape=2, rule=rule, distance="cosine", weights=[[10, 0], [1, 1]], labels=["a", "b"])
    result = som.encode([[1, 0], [0, 0], [np.nan, 3]])
    assert (result.code.tolist(), result.distance.tolist()) == ([0, 0, 1], [0, 1, 0])
    assert som.classify([1, 0]).label == "a"
    assert som.learn([1, 0], encode=True).code == 0
    som.learn([0, 0])
    assert np.isfinite(weights_of(som)).all()


@pytest.mark.parametrize("power", [-1000, -565, -530, -465, 97])
@pytest.mark.parametrize(("kind", "options"), [("som", {"shape": (3, 3)}), ("lvq", {"units": 8})])
def test_cosine_is_the_same_for_tiny_and_huge_vectors(kind, options, power):
    x = np.random.default_rng(0).normal(size=(300, 5))
    x[::7, 2], labels = np.nan, x[:, 0] > 0
    usual, other = (create_model(kind, options | {"distance": "cosine"}) for _ in range(2))
    scaled = x * 2.0**power  # which changes no digit
    usual.learn(x, labels)
    other.learn(scaled, labels)
    assert usual.publish() == other.publish()
    np.testing.assert_array_equal(usual.encode(scaled).distance, usual.encode(x).distance)
    np.testing.assert_array_equal(usual.classify(scaled).confidence, usual.classify(x).confidence)


def test_the_least_float_has_a_direction():
    som = SOM(shape=2, distance="cosine", weights=[[1e-170, 0], [0, 1e-170]])
    result = som.encode([[0, 5e-324], [1e30, 0]])
    assert (result.code.tolist(), result.distance.tolist()) == ([1, 0], pytest.approx([0, 0], abs=1e-15))


@pytest.mark.parametrize(
    "options", [{"rule": "kohonen", "steps": 1}, {"rule": "kohonen", "sigma": 0}, {"sigma": 0}, {}]
)
@pytest.mark.parametrize("x", [[[1, 2], [3, 4]], np.ones((300, 2)), np.outer(np.arange(300), [1, 2])])
@pytest.mark.parametrize("scale", ["none", "auto"])
def test_degenerate_input_stays_finite(options, x, scale):
    som = SOM(shape=(4, 4), scale=scale, **options)
    som.learn(x)
    assert np.isfinite(weights_of(som)).all()
    assert np.isfinite(som.encode(x).distance).all()


def test_with_no_width_only_the_winner_moves():
    som = fixed([[0], [4], [8]])
    som.learn([5])
    assert weights_of(som).tolist() == [[0], [4.5], [8]]


@RULES
def test_the_count_passes_two_to_the_31(rule):
    rng = np.random.default_rng(0)
    som = SOM(shape=4, rule=rule)
    som.learn(rng.normal(size=(100, 2)))
    state = unseal_state(som.state())
    som = restore_model(seal_state({**state, "seen": 2**31 - 2}), som.history.shelf)
    before = weights_of(som)
    assert som.learn(rng.normal(size=(5, 2))).seen == 2**31 + 3
    assert (weights_of(som) != before).any()


def test_a_constant_column_counts_only_once_it_varies():
    rng = np.random.default_rng(0)
    som = SOM(shape=(4, 4))
    som.learn(np.c_[np.full(1000, 0.1), rng.normal(size=1000)])
    som.learn([0.1000001, 0])
    som.publish()
    odd, usual = som.encode([0.1000001, 0]), som.encode([0.1, 0])
    assert odd.code == usual.code
    assert odd.distance == pytest.approx(usual.distance, abs=1e-6)
    som.learn(np.c_[rng.normal(0.1, 0.001, 5000), rng.normal(size=5000)])
    som.publish()
    assert som.encode([0.098, 0]).code != som.encode([0.102, 0]).code


@pytest.mark.parametrize("row", [0, 1, 3, 40, 2900])
def test_one_glitch_does_no_harm(row):
    clean = np.random.default_rng(0).normal(4000, 30, (3000, 3))
    dirty = clean.copy()
    dirty[row, 1] = 715_897
    maps = SOM(shape=(6, 6)), SOM(shape=(6, 6))
    for som, x in zip(maps, (clean, dirty), strict=True):
        som.learn(x)
        som.publish()
    np.testing.assert_allclose(maps[1].codebook().scale, 30, rtol=0.1)
    assert maps[1].quality(clean).quantization_error < 1.04 * maps[0].quality(clean).quantization_error
    assert maps[1].encode(dirty[row]).novelty > 100


def test_the_textbook_rule_shrugs_off_a_glitch_under_the_default_scale():
    x = np.random.default_rng(0).normal(4000, 30, (3000, 3))
    x[2990, 1] = 715_897
    som = SOM(shape=(3, 3), rule="kohonen")
    som.learn(x)
    assert np.abs(weights_of(som) - 4000).max() < 100


@pytest.mark.parametrize("scale", ["none", "auto"])
def test_all_units_come_into_use_after_a_constant_start(scale):
    rng = np.random.default_rng(0)
    corners = np.array([[0, 0], [0, 10], [10, 0], [10, 10]])
    som = SOM(shape=(2, 2), scale=scale)
    som.learn(np.zeros((500, 2)))
    som.learn(corners[rng.integers(4, size=1000)] + rng.normal(0, 0.3, (1000, 2)))
    som.publish()
    assert sorted(som.encode(corners).code) == [0, 1, 2, 3]


def test_units_on_huge_glitches_are_restored_as_they_were():
    rng = np.random.default_rng(0)
    x = np.where(rng.random((6000, 3)) < 0.02, 1e25, rng.normal(size=(6000, 3)))
    whole, cut = SOM(shape=(6, 6)), SOM(shape=(6, 6))
    whole.learn(x)
    for part in np.array_split(x, 12):
        cut.learn(part)
        cut = pickle.loads(pickle.dumps(cut))
    assert whole.publish() == cut.publish()


@pytest.mark.parametrize("value", [np.inf, 3e38, -1])
def test_a_state_with_impossible_cells_is_refused(value):
    som = SOM(shape=(3, 3))
    som.learn(np.random.default_rng(0).normal(size=(100, 2)))
    state = unseal_state(som.state())
    live = state["live"]["learner"]["live"]
    live["cells"] = np.full_like(live["cells"], value)
    with pytest.raises(somstream.Damaged, match="cells"):
        restore_model(seal_state(state), som.history.shelf)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.uint8),
        lambda x: x.astype(np.float16),
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(2, 2),
        lambda x: read_only(x.copy()),
        np.ma.masked_invalid,
        pd.DataFrame,
        lambda x: pd.DataFrame(x).astype("Int64"),
        np.ndarray.tolist,
    ],
)
def test_every_form_of_array_gives_the_same_answers_without_compiling(form):
    from numba.core import event

    somstream.models.warm_up()
    x = np.array([[1.0, 2], [3, 4]])
    plain, other = SOM(shape=3), SOM(shape=3)
    with event.install_recorder("numba:compile") as compiled:
        plain.learn(x)
        other.learn(form(x))
        assert plain.publish() == other.publish()
        assert other.encode(form(x)).distance.tolist() == plain.encode(x).distance.tolist()
    assert not compiled.buffer


@pytest.mark.parametrize("rule", ["auto", "kohonen"])
def test_an_early_glitch_is_learned_the_same_however_batches_are_cut(rule):
    for glitch in range(98, 106):
        x = np.random.default_rng(0).normal(size=(130, 3))
        x[glitch] = 1e4
        whole, by_row = (SOM(shape=(3, 3), rule=rule) for _ in range(2))
        whole.learn(x)
        for row in x:
            by_row.learn(row)
        assert whole.publish() == by_row.publish(), glitch
