"""The distances at which a version calls a sample novel."""

import numpy as np

from somstream.models.answers.space import Space
from somstream.models.learner import Learner
from somstream.models.reservoir import some_of
from somstream.models.watch import Watch
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.samples import Samples

MEASURED_ENOUGH = 200
_QUANTILE = 0.99
_GLITCH = 50.0  # times the 90th percentile
_HELD_ENOUGH = 1000
_CURVE_ROWS, _CURVE_KNOTS = 512, 8
_SMALLEST = 1e-9


def calibrate(space: Space, learner: Learner, watch: Watch) -> Floats | None:
    """The 99th percentile of the distances of samples not yet learned, by the number of features missing."""
    if max(watch.measured_count, len(watch.held.values)) < MEASURED_ENOUGH:
        return None
    held, dim = watch.held.values, space.codebook.dim
    takes_gaps = space.codebook.bases is None
    rows = held if len(held) >= MEASURED_ENOUGH else watch.recent()[0]
    # Under a learned metric, a row with gaps costs units x rank x gaps.
    book = space.codebook
    most = _CURVE_ROWS if book.projection is None else 2**25 // (book.units * book.projection.size)
    curve = _shrinkage(space, some_of(rows, min(max(most, 32), _CURVE_ROWS))) if takes_gaps else np.ones(dim)

    def level(distances: Floats, missing: Array) -> float:
        return _high_quantile(distances / curve.take(missing, mode="clip"))

    levels = [0.0]
    if len(held):
        levels.append(level(space.match(learner.as_samples(held))[1], np.isnan(held).sum(1)))
    # Samples measured on arrival suit an older model, and are too near if the stream moves slowly.
    if (
        not learner.holds_out
        or len(held) < min(_HELD_ENOUGH, watch.held.slots)
        or len(held) < MEASURED_ENOUGH
    ):
        levels.append(level(*watch.measured(watch.measured_count * 3 // 4)))
    return np.asarray((max(levels) or _SMALLEST) * curve)


def _high_quantile(distances: Floats) -> float:
    ordered = np.sort(distances[distances >= 0])
    if not len(ordered):
        return 0.0
    if usual := ordered[len(ordered) * 9 // 10]:
        ordered = ordered[ordered <= _GLITCH * usual]
    return float(np.interp(_QUANTILE * (len(ordered) + 1) - 1, np.arange(len(ordered)), ordered))


def _shrinkage(space: Space, rows: Floats) -> Floats:
    """How large distances shrink as features go missing, found by hiding some at random."""
    dim = space.codebook.dim
    by_chance = np.sqrt(1 - np.arange(dim) / dim)
    absent = np.isnan(rows)
    missing = absent.sum(1)
    # Each row loses its features in an order of its own, beginning with those that it lacks anyway.
    draws = np.random.default_rng(0).random(rows.shape) - absent
    ordered = np.sort(draws, axis=1)
    knots, sizes = [], []
    for count in np.unique(np.rint(np.linspace(0, 1, _CURVE_KNOTS) ** 1.5 * (dim - 1)).astype(int)):
        usable = missing <= count
        if np.count_nonzero(usable) >= len(rows) / 4:
            hidden = np.where(draws < ordered[:, count, None], np.nan, rows)[usable]
            distances = np.sort(space.match(Samples(hidden))[1])
            largest = distances[distances <= _high_quantile(distances) * 1.5][-(len(distances) // 30 + 1) :]
            knots.append(count)
            sizes.append(largest.mean() / by_chance[count] if len(largest) else 0.0)
    if not knots or min(sizes) <= 0:
        return by_chance
    return np.asarray(
        by_chance * np.exp(np.interp(np.arange(dim), knots, np.log(np.divide(sizes, sizes[0]))))
    )
