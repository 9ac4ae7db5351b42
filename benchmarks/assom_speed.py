"""An ASSOM on one core, beside NumPy.

Both get float32 episodes of five samples. NumPy's are centered and normalized beforehand, untimed.
"""

from functools import partial

import numpy as np

import somstream
from benchmarks.timing import faster, one_core, race

SIZES = (((24,), 2, 64), ((10, 10), 2, 200), ((8, 8), 4, 256))  # lattice, rank, features
EPISODES, SAMPLES = 10_000, 5
ORDERING = 6000  # episodes, after which the neighborhood has its final width


def tones(count, dim):
    """Each episode is one frequency at five phases, in as much noise."""
    rng = np.random.default_rng(0)
    phases = rng.uniform(0.1, 3, (count, 1, 1)) * np.arange(dim) + rng.uniform(0, 7, (count, SAMPLES, 1))
    return (np.sin(phases) + rng.normal(0, 0.7, phases.shape)).astype(np.float32)


def numpy_encode(columns, rank, episodes):
    """One matmul with its arg-max. `columns` is [feature, rank x module]."""
    dots = (episodes.reshape(-1, len(columns)) @ columns).reshape(len(episodes), SAMPLES * rank, -1)
    return np.einsum("nsm,nsm->nm", dots, dots).argmax(1)


def numpy_learn(bases, neighbors, episodes):
    """The rule `sum`, on the winner's neighbors only, with Gram-Schmidt."""
    units, rank, dim = bases.shape
    for x in episodes:
        dots = (bases.reshape(-1, dim) @ x.T).reshape(units, rank, -1)
        near, rates = neighbors[np.einsum("mks,mks->m", dots, dots).argmax()]
        moved = bases[near] + (rates * dots[near]) @ x
        for vector in range(rank):
            row, earlier = moved[:, vector, None], moved[:, :vector]
            if vector:
                row -= row @ earlier.swapaxes(1, 2) @ earlier
            row /= np.sqrt(row @ row.swapaxes(1, 2))
        bases[near] = moved


def neighbors_on(lattice):
    """For each winner, the modules that the default rule moves, with their rates."""
    gaps = np.square(lattice.positions[:, None] - lattice.positions).sum(-1)
    rates = (0.01 * np.exp(-2 * gaps)).astype(np.float32)
    return [
        (np.flatnonzero(row <= 1), rate[row <= 1, None, None]) for row, rate in zip(gaps, rates, strict=True)
    ]


def compare(shape, rank, dim):
    episodes = tones(EPISODES, dim)
    directions = episodes - episodes.mean(-1, keepdims=True)
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    assom = somstream.ASSOM(shape=shape, rank=rank)
    assom.learn(episodes=tones(ORDERING, dim))
    book = assom.codebook(assom.publish())
    bases = book.bases.astype(np.float32)
    columns = np.ascontiguousarray(bases.transpose(2, 1, 0).reshape(dim, -1))
    assert np.mean(assom.encode(episodes=episodes).code == numpy_encode(columns, rank, directions)) > 0.999
    size = f"{len(bases)}x{rank}x{dim}"
    contests = {
        "encode": (
            partial(assom.encode, episodes=episodes),
            partial(numpy_encode, columns, rank, directions),
        ),
        "learn": (
            partial(assom.learn, episodes=episodes),
            partial(numpy_learn, bases, neighbors_on(book.grid), directions),
        ),
    }
    for (name, runs), target in zip(contests.items(), (1, 10), strict=True):
        yield faster(f"ASSOM {name}, {size}", *np.divide(race(*runs, rounds=3), EPISODES), "NumPy", target)


def assom():
    with one_core():
        for size in SIZES:
            yield from compare(*size)
