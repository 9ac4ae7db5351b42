"""The distances at which a version calls a sample novel."""

import numpy as np

from somstream.models.answers.space import Space
from somstream.models.features.layout import Layout
from somstream.models.kept_samples import KeptSamples
from somstream.models.learner import Learner
from somstream.models.reservoir import some_of
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.samples import Samples

MIN_DISTANCES = 200
"""How many samples must have been measured before a version gets thresholds."""
_QUANTILE = 0.99
_GLITCH_FACTOR = 50.0  # a distance over this many times the 90th percentile is left out
_ENOUGH_HELD_ROWS = 1000  # to set the thresholds by themselves
_MIN_CURVE_ROWS, _MAX_CURVE_ROWS, _CURVE_KNOTS = 32, 512, 8
_CURVE_BUDGET = 2**25  # multiply-adds: under a learned metric, a row with gaps costs units x rank x gaps
_MIN_THRESHOLD = 1e-9
# With categories or angles, a map may fit all but exactly. What is this near, in scaled units, is not novel.
_MIN_TYPED_THRESHOLD = 0.05
# Bearings are mostly logged in whole degrees, so the next one is not novel, unless the angle hardly varies.
_ANGLE_STEP, _MAX_ANGLE_THRESHOLD = np.radians(2), 0.25


def novelty_thresholds(
    space: Space, learner: Learner, kept: KeptSamples, layout: Layout, has_new_feature: bool
) -> Floats | None:
    """The 99th percentile of the distances of samples not yet learned, by the number of features missing.

    With `has_new_feature`, most held rows lack a feature that samples now have.
    """
    book, held = space.codebook, kept.held.values
    if max(kept.distance_count, len(held)) < MIN_DISTANCES:
        return None
    curve = np.ones(book.dim)
    if book.bases is None:  # Subspaces take no missing values.
        most = _MAX_CURVE_ROWS
        if book.projection is not None:
            most = min(max(_CURVE_BUDGET // (book.units * book.projection.size), _MIN_CURVE_ROWS), most)
        rows = held if len(held) >= MIN_DISTANCES and not has_new_feature else kept.recent()[0]
        curve = _shrinkage(space, layout, some_of(rows, most))
        curve = np.pad(curve, (0, book.dim - len(curve)), "edge")

    def as_if_complete(distances: Floats, missing: Array) -> float:
        return _high_quantile(distances / curve.take(missing, mode="clip"))

    level = 0.0
    for rows in (held, kept.recent()[0]) if has_new_feature else (held,):
        if len(rows):
            distances = space.match(learner.as_samples(rows))[1]
            level = max(level, as_if_complete(distances, layout.absent(rows).sum(1)))
    # Distances measured on arrival are second best: they are from an older model, and too small if the
    # stream moves slowly. The oldest quarter is left out, since the model was poorest then.
    if not learner.holds_out or len(held) < max(min(_ENOUGH_HELD_ROWS, kept.held.slots), MIN_DISTANCES):
        level = max(level, as_if_complete(*kept.distances(kept.distance_count * 3 // 4)))
    if layout.types:
        level = max(level, _MIN_TYPED_THRESHOLD)
    if steps := [_ANGLE_STEP / book.scale[cosine] for cosine, _ in layout.angles.values()]:
        level = max(level, min(*steps, _MAX_ANGLE_THRESHOLD))
    return np.asarray((level or _MIN_THRESHOLD) * curve)


def _high_quantile(distances: Floats) -> float:
    ordered = np.sort(distances[distances >= 0])
    if not len(ordered):
        return 0.0
    if usual := ordered[len(ordered) * 9 // 10]:
        ordered = ordered[ordered <= _GLITCH_FACTOR * usual]
    return float(np.interp(_QUANTILE * (len(ordered) + 1) - 1, np.arange(len(ordered)), ordered))


def _shrinkage(space: Space, layout: Layout, rows: Floats) -> Floats:
    """By what factor the largest distances shrink for each number of missing features.

    It is measured at a few numbers, by hiding features at random, as a correction to what would hold if
    every feature added the same to the distance.
    """
    absent = layout.absent(rows)
    dim = absent.shape[1]
    if_alike = np.sqrt(1 - np.arange(dim) / dim)
    missing = absent.sum(1)
    # Each row loses its features in an order of its own, beginning with those that it lacks anyway.
    draws = np.random.default_rng(0).random(absent.shape) - absent
    ordered = np.sort(draws, axis=1)
    if layout.parts is not None:  # A feature's columns go missing together.
        place = {feature: at for at, feature in enumerate(layout.columns)}
        draws = draws[:, [place[feature] for feature, _ in layout.parts]]
    knots, sizes = [], []
    for count in np.unique(np.rint(np.linspace(0, 1, _CURVE_KNOTS) ** 1.5 * (dim - 1)).astype(int)):
        usable = missing <= count
        if np.count_nonzero(usable) >= len(rows) / 4:
            hidden = np.where(draws < ordered[:, count, None], np.nan, rows)[usable]
            distances = np.sort(space.match(Samples(hidden))[1])
            # The mean of the top thirtieth, without outliers, is steadier than a quantile of so few rows.
            largest = distances[distances <= _high_quantile(distances) * 1.5][-(len(distances) // 30 + 1) :]
            knots.append(count)
            sizes.append(largest.mean() / if_alike[count] if len(largest) else 0.0)
    if not knots or min(sizes) <= 0:
        return np.asarray(if_alike)
    return np.asarray(if_alike * np.exp(np.interp(np.arange(dim), knots, np.log(np.divide(sizes, sizes[0])))))
