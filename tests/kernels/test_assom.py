"""The ASSOM's search and rules against their twins."""

import math

import numpy as np
import pytest

from somstream import ASSOM, Codebook, Encoder
from tests import naive_assom as naive
from tests.naive import lattice_gaps


def random_bases(rng, units, rank, dim):
    return np.linalg.qr(rng.normal(size=(units, dim, rank)))[0].swapaxes(1, 2)


def encoder_of(bases, center=True):
    units, _, dim = bases.shape
    fields = {"scale": np.ones(dim), "hits": np.zeros(units, int), "shape": (units,), "center": center}
    return Encoder(Codebook(kind="assom", seen=0, distance="subspace", bases=bases, **fields))


def mixed_episodes(rng, count, dim, lengths=(1, 2, 3, 5, 7, 20, 21, 64)):
    return [rng.normal(size=(rng.choice(lengths), dim)) for _ in range(count)]


def started(dim, **options):
    """A model and its first bases, which silence does not move."""
    assom = ASSOM(**options)
    assom.learn(np.zeros(dim))
    return assom, assom.codebook().bases


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [(2, 1, 3), (7, 3, 5), (24, 2, 64), (33, 5, 17), (100, 2, 200), (9, 20, 33)])
def test_search_agrees_with_its_twin(size, dtype, center):
    rng = np.random.default_rng(0)
    bases = random_bases(rng, *size)
    episodes = [episode.astype(dtype) for episode in mixed_episodes(rng, 40, size[2])]
    result = encoder_of(bases, center).encode(episodes=episodes, with_=["energy", "second"])
    errors = np.array([naive.errors(bases, naive.directions(episode, center)) for episode in episodes])
    assert np.array_equal(np.c_[result.code, result.second], errors.argsort(1)[:, :2])
    np.testing.assert_allclose(result.distance, np.sqrt(errors.min(1)), atol=2e-6)
    np.testing.assert_allclose(result.energy, 1 - errors, atol=1e-6)


def test_subspaces_closer_than_the_rounding_are_told_apart():
    rng = np.random.default_rng(0)
    near = random_bases(rng, 1, 2, 40) + 3e-6 * rng.normal(size=(30, 2, 40))
    bases = np.array([naive.orthonormalized(basis) for basis in near])
    result = encoder_of(bases, center=False).encode(episodes=rng.normal(size=(30, 4, 2)) @ bases)
    assert result.code.tolist() == list(range(30))
    assert result.distance.max() < 1e-6


def test_the_lowest_module_wins_a_tie():
    bases = random_bases(np.random.default_rng(0), 2, 2, 9)[[0] * 11 + [1] * 11]
    result = encoder_of(bases, center=False).encode(bases[-1, 0], with_=["second"])
    assert (result.code, result.second) == (11, 12)


@pytest.mark.parametrize(("gain", "offset"), [(1e-140, 0), (1e-20, 0), (1e25, 0), (1, 1e9), (1e20, 1e29)])
def test_size_and_offset_do_not_matter(gain, offset):
    rng = np.random.default_rng(0)
    encoder, x = encoder_of(random_bases(rng, 12, 2, 19)), rng.normal(size=(50, 3, 19))
    plain, changed = encoder.encode(episodes=x), encoder.encode(episodes=x * gain + offset)
    assert np.array_equal(plain.code, changed.code)
    np.testing.assert_allclose(plain.distance, changed.distance, atol=1e-6)


@pytest.mark.parametrize("rule", ["sum", "product"])
@pytest.mark.parametrize("neighborhood", ["gaussian", "bubble"])
@pytest.mark.parametrize(
    ("lattice", "rank"),
    [
        ({"shape": (19,)}, 1),
        ({"shape": (9,), "wrap": True}, 6),
        ({"shape": (4, 5), "lattice": "hex", "wrap": True}, 2),
        ({"shape": (2, 3, 3)}, 3),
    ],
)
def test_textbook_rules_agree_with_their_twins(rule, neighborhood, lattice, rank):
    schedule = {"rate_start": 0.05, "rate": 0.01, "sigma_start": 2.2, "sigma": 0.6, "steps": 20}
    assom, start = started(21, rule=rule, rank=rank, neighborhood=neighborhood, **lattice, **schedule)
    episodes = mixed_episodes(np.random.default_rng(1), 30, 21, (1, 2, 5, 7, 23))
    assom.learn(episodes=episodes)
    expected = naive.textbook(start, episodes, lattice_gaps(**lattice), rule, neighborhood, **schedule)
    np.testing.assert_allclose(assom.codebook(assom.publish()).bases, expected, atol=2e-4)


@pytest.mark.parametrize("arrange", [np.repeat, np.tile])
def test_the_auto_rule_agrees_with_its_twin(arrange):
    assom, start = started(16, shape=(10,), memory=500)
    episodes = naive.tones(arrange([0.6, 1.4, 2.3], 50), noise=0.3)
    assom.learn(episodes=episodes)
    expected, jumps = naive.auto(start, episodes, lattice_gaps((10,)), 2.5, 0.5, math.log(2) * 10 / 500)
    assert jumps
    np.testing.assert_allclose(assom.codebook(assom.publish()).bases, expected, atol=2e-4)
