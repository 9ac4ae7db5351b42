import numpy as np
import pytest
from minisom import MiniSom

from somstream import SOM
from tests import naive

SCHEDULE = {"rate_start": 0.5, "rate": 0.05, "sigma_start": 2.7, "sigma": 0.6, "steps": 150}


def learned(x, **options):
    som = SOM(rule="kohonen", scale="none", **options)
    som.learn(x)
    return som.codebook(som.publish()).weights


@pytest.mark.parametrize("neighborhood", ["gaussian", "bubble"])
@pytest.mark.parametrize(
    ("shape", "lattice", "wrap"),
    [
        ((70,), "rect", False),
        ((70,), "rect", True),
        ((1, 37), "rect", False),
        ((13, 10), "rect", False),
        ((14, 9), "rect", True),
        ((13, 6), "hex", False),
        ((14, 7), "hex", True),
        ((9, 3, 4), "rect", False),
        ((4, 3, 5), "rect", True),
    ],
)
def test_agrees_with_the_textbook(shape, lattice, wrap, neighborhood):
    rng = np.random.default_rng(1)
    start, x = rng.normal(size=(np.prod(shape), 11)) + 1e6, rng.normal(size=(200, 11)) + 1e6
    x[rng.random(x.shape) < 0.1] = np.nan
    options = {**SCHEDULE, "neighborhood": neighborhood}
    expected = naive.kohonen(start, x, naive.lattice_gaps(shape, lattice, wrap), **options)
    weights = learned(x, shape=shape, lattice=lattice, wrap=wrap, weights=start, **options)
    np.testing.assert_allclose(weights - 1e6, expected - 1e6, atol=1e-4)


@pytest.mark.parametrize("dim", [32, 45, 200])
def test_leaving_far_tiles_early_changes_no_winner(dim):
    rng = np.random.default_rng(dim)
    mixing = rng.normal(size=(3, dim))
    start, x = (rng.normal(size=(count, 3)) @ mixing + rng.normal(size=(count, dim)) for count in (270, 200))
    x[rng.random(x.shape) < 0.1] = np.nan
    options = {**SCHEDULE, "neighborhood": "gaussian"}
    expected = naive.kohonen(start, x, naive.lattice_gaps((18, 15), "rect", False), **options)
    np.testing.assert_allclose(learned(x, shape=(18, 15), weights=start, **options), expected, atol=1e-4)


def test_agrees_with_minisom():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(300, 4))
    peer = MiniSom(6, 9, 4, sigma=1.3, learning_rate=0.2, random_seed=0)
    start = peer.get_weights().copy()
    for row in x:
        peer.update(row, peer.winner(row), 0, 1)
    weights = learned(x, shape=(6, 9), weights=start, rate_start=0.2, rate=0.2, sigma_start=1.3, sigma=1.3)
    np.testing.assert_allclose(weights, peer.get_weights().reshape(-1, 4), atol=1e-4)
