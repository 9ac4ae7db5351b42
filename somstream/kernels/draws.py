"""Random numbers that depend only on a seed and a count, so that batches and restarts cannot change them."""

import numpy as np

from somstream.kernels.jit import inline

HELD_SHARE = 0.1
"""The share of samples that is kept out of replay, to judge the model by."""
_FIRST_HELD = 32  # no earlier sample is held out, since a young model needs them all

_HOLDING, FOR_HOLDOUT, FOR_VOTES, FOR_MEMORY, FOR_RULE = range(5)
"""The purposes of draws. A rule counts up from FOR_RULE for more, and a reservoir down from the last."""
FOR_SCORES = 64
LAST_PURPOSE = 255


@inline
def mixed(bits: np.uint64) -> np.uint64:
    """By the SplitMix64 mixer."""
    bits = bits * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def uniform(seed: int, count: int, purpose: int) -> float:
    """A number in [0, 1). Each purpose has its own draws."""
    bits = mixed(np.uint64(seed * 0x2545F4914F6CDD1D + count * 256 + purpose))
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@inline
def is_held(seed: int, count: int) -> bool:
    """Whether the sample with this number is one of those held out."""
    return count >= _FIRST_HELD and uniform(seed, count, _HOLDING) < HELD_SHARE
