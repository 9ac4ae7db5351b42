"""What an ASSOM answers, remembers and refuses."""

import numpy as np
import pytest

from somstream import ASSOM, BadRequest, Damaged, Encoder, cut_episodes
from somstream.models import from_bytes, restore_model
from tests.naive_assom import tones
from tests.states import seal_state, unseal_state

RULES = ["auto", "sum", "product"]
PITCHES = np.array([0.6, 1.2, 1.9, 2.6])


def live_bases(assom):
    return assom.codebook(assom.publish()).bases


def assert_orthonormal(bases):
    assert np.abs(bases @ bases.swapaxes(1, 2) - np.eye(bases.shape[1])).max() < 1e-5


def labelled_tones(count, seed=0):
    labels = np.random.default_rng(seed).integers(len(PITCHES), size=count)
    return tones(PITCHES[labels], seed=seed), labels


@pytest.fixture
def assom():
    model = ASSOM(shape=(8,))
    episodes, labels = labelled_tones(2000)
    model.learn(episodes=episodes, y=labels)
    model.publish()
    return model


@pytest.mark.parametrize("rule", RULES)
def test_batches_and_restarts_change_nothing_for_mixed_lengths(rule):
    rng = np.random.default_rng(0)
    episodes = [tones(rng.choice(PITCHES), samples=rng.choice([1, 3, 8, 70]), seed=n)[0] for n in range(700)]
    episodes[5] = np.zeros((2, 16))
    labels = rng.integers(3, size=700)
    whole, parts = ASSOM(shape=(3, 3), rule=rule), ASSOM(shape=(3, 3), rule=rule)
    whole.learn(episodes=episodes, y=labels)
    for part in np.split(np.arange(700), [1, 2, 100, 333]):
        parts.learn(episodes=[episodes[n] for n in part], y=labels[part])
        parts = from_bytes(parts.to_bytes(resume=True))
    assert whole.publish() == parts.publish()


def test_decode_rebuilds_each_sample_to_within_the_distance(assom):
    episodes = [100 + 3 * tones(1.2, samples=length)[0] for length in (1, 4, 9)]
    result = assom.encode(episodes=episodes, with_=["coefficients"])
    assert [each.shape for each in result.coefficients] == [(1, 3), (4, 3), (9, 3)]
    rebuilt = assom.decode(result.code, result.version, result.coefficients)
    for x, copy, distance in zip(episodes, rebuilt, result.distance, strict=True):
        assert np.sqrt(np.mean(np.square(x - copy).mean(1) / x.var(1))) == pytest.approx(distance, abs=1e-5)
        assert distance < 0.3


def test_one_sample_decodes_alone(assom):
    result = assom.encode(np.full(16, 2.5), with_=["coefficients", "energy"])
    assert (result.code, result.distance, result.energy.tolist()) == (0, 1, [0] * 8)
    assert assom.decode(result.code, result.version, result.coefficients).tolist() == [[2.5] * 16]
    assert np.isnan(assom.decode(-1, result.version, result.coefficients)).all()


@pytest.mark.parametrize(
    ("coefficients", "message"),
    [
        (None, "with its coefficients"),
        ([[[1, 2]]], "needs 3"),
        ([[[1, 2, 3]]] * 2, "2 episodes for 1 codes"),
        ([[[1, None, 3]]], "finite"),
        ([[[1, "a", 3]]], r"coefficients\[0\], row 0"),
        ("text", "coefficients must be a list"),
    ],
)
def test_wrong_coefficients_are_named(assom, coefficients, message):
    with pytest.raises(BadRequest, match=message):
        assom.decode([0], assom.publish(), coefficients)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e200, 2e30])
@pytest.mark.parametrize("columns", [0, 9, slice(None)])
def test_missing_and_huge_values_are_refused(assom, value, columns):
    episodes = tones(PITCHES)
    episodes[2, 1, columns] = value
    for op in (assom.learn, assom.encode, assom.classify):
        with pytest.raises(BadRequest, match=r"episodes\[2\], row 1"):
            op(episodes=episodes)


def test_any_array_layout_gives_the_same_answers(assom):
    x = np.rint(50 * tones(PITCHES) + 100)
    expected = assom.encode(episodes=x).distance
    forms = [x.astype(">f8"), x.astype(np.uint8), np.asfortranarray(x), x.repeat(2, 2)[..., ::2], x.tolist()]
    for form in forms:
        assert np.array_equal(assom.encode(episodes=form).distance, expected)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("rank", [1, 2])
def test_degenerate_episodes_leave_the_bases_orthonormal(rule, center, rank):
    model = ASSOM(shape=(1,), rank=rank, rule=rule, center=center)
    model.learn(episodes=[[[1, 0]]] * 300)
    model.learn(episodes=[[[0, 1], [0, 0]], [[5, 5]], [[1e20, 0]], [[1e-320, 0]]])
    assert_orthonormal(live_bases(model))
    assert np.isfinite(model.encode(episodes=[[[0, 1], [0, 0]], [[0, 0]]]).distance).all()


@pytest.mark.parametrize("rule", ["sum", "product"])
def test_the_highest_rate_on_long_episodes_leaves_the_bases_orthonormal(rule):
    model = ASSOM(shape=(3,), rank=5, rule=rule, rate=100, sigma=0, steps=1)
    model.learn(episodes=tones(PITCHES, dim=6, samples=1).repeat(20_000, 1))
    assert_orthonormal(live_bases(model))


@pytest.mark.parametrize(
    ("lattice", "moved"),
    [({"sigma": 0}, 1), ({"sigma": 1, "neighborhood": "bubble", "lattice": "hex", "wrap": True}, 7)],
)
def test_only_the_neighborhood_moves(lattice, moved):
    model = ASSOM(shape=(4, 4), rule="sum", sigma_start=lattice["sigma"], **lattice)
    for episode in tones(PITCHES):
        model.learn(np.zeros(16))
        before = live_bases(model)
        model.learn(episodes=[episode])
        assert (live_bases(model) != before).any((1, 2)).sum() == moved


def test_a_sensor_that_was_dead_is_learned_once_it_wakes():
    model = ASSOM(shape=(1,), rank=1, center=False, memory=50)
    model.learn(np.tile([1, 0], (20_000, 1)))
    model.learn(np.tile([0, 1], (3000, 1)))
    assert abs(live_bases(model)[0, 0, 1]) > 0.999


def test_silence_teaches_nothing_and_has_no_vote(assom):
    before = assom.codebook()
    assom.learn(episodes=np.full((3000, 5, 16), 0.1), y=["off"] * 3000)
    after = assom.codebook(assom.publish())
    for name in ("bases", "votes", "thresholds"):
        assert np.array_equal(getattr(before, name), getattr(after, name))
    assert assom.encode(np.zeros(16)).novelty > 1


def test_a_frozen_frame_does_not_wipe_the_map(assom):
    episodes, _ = labelled_tones(200, seed=1)
    assom.learn(episodes=np.broadcast_to(episodes[0, 0], (20_000, 5, 16)))
    assert assom.encode(episodes=episodes, version=assom.publish()).distance.mean() < 0.35


def test_classes_that_come_one_after_another_are_all_kept():
    model, labels = ASSOM(shape=(4, 4)), np.repeat(range(4), 300)
    model.learn(episodes=tones(PITCHES[labels]), y=labels)
    fresh = tones(PITCHES[labels], seed=1)
    assert np.array_equal(model.classify(episodes=fresh).label, labels)
    assert model.encode(episodes=fresh, version=model.publish()).distance.max() < 0.3


@pytest.mark.parametrize("shape", [(24,), (8, 8)])
def test_similar_tones_win_neighboring_modules(shape):
    model, episodes = ASSOM(shape=shape), tones(np.random.default_rng(1).uniform(0.3, 2.8, 8000))
    model.learn(episodes=episodes)
    assert model.quality(episodes=episodes, version=model.publish()).topographic_error < 0.25


def test_a_new_pattern_is_novel_and_is_then_published(assom):
    assert np.mean(assom.encode(episodes=labelled_tones(1000, seed=1)[0]).novelty > 1) < 0.03
    strange = tones(np.full(2000, 0.25))
    assert (assom.encode(episodes=strange).novelty > 1).all()
    assom.learn(episodes=strange)
    assert assom.encode(episodes=strange).distance.mean() < 0.25


def test_it_goes_on_from_a_codebook_alone(assom):
    version, (episodes, labels) = assom.publish(), labelled_tones(200, seed=1)
    exported = from_bytes(assom.to_bytes())
    assom.learn(episodes=tones(np.full(500, 0.25)))
    assom.rollback(version)
    for model in (assom, exported):
        assert np.array_equal(live_bases(model), model.codebook(version).bases)
        model.learn(episodes=episodes[:100])
        assert np.array_equal(from_bytes(model.to_bytes(True)).classify(episodes=episodes).label, labels)


def test_after_a_rollback_patterns_that_are_away_are_kept_as_well_as_without_one():
    rng, pitches = np.random.default_rng(0), np.linspace(0.2, 2.45, 10)

    def some_tones(count, kinds):
        phases = rng.uniform(0, 7, (count, 5, 1))
        clean = np.sin(rng.choice(pitches[:kinds], (count, 1, 1)) * np.arange(32) + phases)
        return clean + rng.normal(0, 0.3, clean.shape)

    twin = ASSOM(shape=(5, 5))
    twin.learn(episodes=some_tones(8000, 10))
    version = twin.publish()
    rolled = from_bytes(twin.to_bytes(resume=True))
    rolled.rollback(version)
    later, test, errors = some_tones(5000, 3), some_tones(1000, 10), []
    for model in (rolled, twin):
        model.learn(episodes=later)
        errors.append(model.encode(episodes=test, version=model.publish()).distance.mean())
    assert errors[0] < 1.05 * errors[1]


def test_a_restored_count_past_two_to_the_31_goes_on(assom):
    state = unseal_state(assom.state())
    state["seen"] = state["live"]["learner"]["step"] = 2**31 - 2
    model = restore_model(seal_state(state), assom.history.shelf)
    assert model.learn(episodes=tones([1] * 5)).seen == 2**31 + 3
    assert not np.array_equal(live_bases(model), assom.codebook().bases)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("bases", lambda bases: bases / 2),
        ("bases", lambda bases: bases[1:]),
        ("tallies", lambda tallies: tallies * np.nan),
        ("streak", lambda _: np.array([8.0, 0])),
        ("step", lambda _: -1),
        ("kept", lambda _: 9),
    ],
)
def test_a_malformed_state_is_refused(assom, name, spoil):
    state = unseal_state(assom.state())
    state["live"]["learner"][name] = spoil(state["live"]["learner"][name])
    with pytest.raises(Damaged):
        restore_model(seal_state(state), {})


def test_bases_that_are_not_orthonormal_are_refused(assom):
    codebook = assom.codebook()
    codebook.bases *= 2
    with pytest.raises(BadRequest, match="orthonormal"):
        Encoder(codebook)


@pytest.mark.parametrize(
    ("options", "signal"),
    [
        ({"sample_rate": 8000}, {"window": 64, "hop": 13, "episode": 32, "sample_rate": 8000}),
        ({"dim": 20, "episode": 4}, {"window": 20, "hop": 5, "episode": 4}),
        ({"dim": 20}, None),
    ],
)
def test_the_cut_of_a_signal_is_completed_and_kept(options, signal):
    model = ASSOM(shape=(2,), **options)
    model.learn(np.arange(model.options.dim))
    assert from_bytes(model.to_bytes()).codebook().signal == signal
    assert model.describe().options.items() >= (signal or {}).items()


def test_a_signal_is_cut_into_runs_of_windows():
    assert cut_episodes(np.arange(12), 3, 2, 2).tolist() == [[[0, 1, 2], [2, 3, 4]], [[4, 5, 6], [6, 7, 8]]]
    assert cut_episodes([1, 2, 3, 4], 3, 2, 2).shape == (0, 2, 3)
    with pytest.raises(BadRequest, match="hop is 0"):
        cut_episodes(np.arange(12), 3, 0, 2)
    with pytest.raises(BadRequest, match="one channel"):
        cut_episodes(np.zeros((12, 2)), 3, 1, 2)
