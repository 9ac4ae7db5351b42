"""The distances at which a version calls a sample novel."""

import math
from collections.abc import Sequence

import numpy as np

from somstream.models.answers.space import Space
from somstream.models.features.contexts import Contexts
from somstream.models.features.layout import Layout
from somstream.models.kept_samples import RECENT_ROWS, KeptSamples
from somstream.models.learner import Learner
from somstream.models.reservoir import some_of
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.codebook import Codebook
from somstream.protocol.samples import Samples

MIN_DISTANCES = 200
"""How many samples must have been measured before a version gets thresholds."""
_QUANTILE = 0.99
_GLITCH_FACTOR = 50.0  # a distance over this many times the 90th percentile is left out
_ENOUGH_HELD_ROWS = 1000  # to set the thresholds by themselves
_MAX_OUTDATED_SHARE = 1 / 8  # of the held rows, that may lack a feature which the latest samples all have
_MIN_CURVE_ROWS, _MAX_CURVE_ROWS, _CURVE_KNOTS = 32, 512, 6
_CURVE_BUDGET = 2**25  # multiply-adds: under a learned metric, a row with gaps costs units x rank x gaps
_YOUNG, _CURVE_SPAN = 1024, 16_384  # samples. One measurement of the curve serves until the next of these.
_KEEP_OR_HIDE = np.array([0, np.nan])  # Adding these takes a third of the time of a random mask.
_MIN_THRESHOLD = 1e-9
# With categories or angles, a map may fit all but exactly. What is this near, in scaled units, is not novel.
_MIN_TYPED_THRESHOLD = 0.05
# Bearings are mostly logged in whole degrees, so the next one is not novel, unless the angle hardly varies.
_ANGLE_STEP, _MAX_ANGLE_THRESHOLD = np.radians(2), 0.25


def novelty_thresholds(
    space: Space,
    learner: Learner,
    kept: KeptSamples,
    layout: Layout,
    new_features: Sequence[int],
    contexts: Contexts | None,
    earlier: Codebook | None = None,
    inherited: Floats | None = None,
) -> Floats | None:
    """The 99th percentile of the distances of samples not yet learned, by the number of features missing.

    It is a higher one by the share of normal samples that the version's `contexts` call novel.
    Few held rows have the `new_features`, which samples now have. How thresholds shrink with
    missing features is costly to measure and slow to change, so it is taken from an `earlier` version, if
    that is of about the same age. The `inherited` thresholds of a restart stand, unless new features, which
    lengthen every distance, call for higher ones.
    """
    book, held, has_new_feature = space.codebook, kept.held.values, bool(new_features)
    if inherited is not None and not (has_new_feature and kept.distance_count):
        return inherited
    has_enough = max(kept.distance_count, len(held)) >= MIN_DISTANCES
    if inherited is None and not has_enough:
        return None
    if book.bases is not None:  # Subspaces take no missing values.
        curve = np.ones(book.dim)
    elif inherited is not None and not has_enough:
        curve = inherited / inherited[0]
    elif earlier and earlier.thresholds is not None and not has_new_feature and _are_alike(earlier, book):
        curve = earlier.thresholds / earlier.thresholds[0]
    else:
        most = _MAX_CURVE_ROWS
        if book.projection is not None:
            most = min(max(_CURVE_BUDGET // (book.units * book.projection.size), _MIN_CURVE_ROWS), most)
        rows = held if len(held) >= MIN_DISTANCES and not has_new_feature else kept.recent()[0]
        curve = _shrinkage(space, layout, some_of(rows, most)).take(np.arange(book.dim), mode="clip")

    quantile = _QUANTILE + (contexts.false_alarms if contexts else 0)

    def as_if_complete(distances: Floats, missing: Array) -> Floats:
        if missing.any():
            counts = missing.sum(1) if missing.ndim == 2 else missing.astype(np.int64)
            distances = distances / curve.take(counts, mode="clip")
        return np.sort(distances)

    def measured(rows: Floats, toward_second: float = 0) -> Floats:
        """Each distance goes this share of the way to that of the second unit."""
        if not len(rows):
            return np.empty(0)
        codes, distances, _ = space.match(samples := learner.as_samples(rows))
        if toward_second:
            distances += toward_second * np.fmax(space.match(samples, codes)[1] - distances, 0)
        return as_if_complete(distances, layout.absent(rows))

    level = _high_quantile(measured(held), quantile) if inherited is None else inherited.item(0)
    # A feature that the units hardly know adds more to a distance than the curve says. So the rows that lack
    # it would pull the percentile down, and those that have it are also measured alone.
    if (late := _late_columns(layout, kept, new_features)).any():
        level = max(level, _high_quantile(measured(_having(held, late)), quantile))
        if has_new_feature:
            rows = _having(kept.recent()[0], late)
            # These were learned, and the fewer they are, the likelier a map has put a unit on each.
            distances = measured(rows, 1 - len(rows) / RECENT_ROWS if learner.holds_out else 0)
            level = max(level, _quantile_of_few(distances, quantile))
    # Distances measured on arrival are second best: they are from an older model, and too small if the
    # stream moves slowly. The oldest quarter is left out, since the model was poorest then.
    if not learner.holds_out or len(held) < max(min(_ENOUGH_HELD_ROWS, kept.held.slots), MIN_DISTANCES):
        on_arrival = as_if_complete(*kept.distances(kept.distance_count * 3 // 4).T)
        level = max(level, _high_quantile(on_arrival, quantile))
    if layout.types:
        level = max(level, _MIN_TYPED_THRESHOLD)
        if steps := [_ANGLE_STEP / book.scale[cosine] for cosine, _ in layout.angles.values()]:
            level = max(level, min(*steps, _MAX_ANGLE_THRESHOLD))
    return np.asarray((level or _MIN_THRESHOLD) * curve)


def _late_columns(layout: Layout, kept: KeptSamples, new_features: Sequence[int]) -> Array:
    """[column]: whether the latest samples have it, and many held rows do not."""
    is_late = np.isnan(held := kept.held.values).sum(0) > _MAX_OUTDATED_SHARE * len(held)
    if is_late.any():
        is_late &= ~np.isnan(kept.recent()[0]).any(0)
    for feature in new_features:
        is_late[layout.columns[feature]] = True
    return np.asarray(is_late)


def _having(rows: Floats, columns: Array) -> Floats:
    """Those with the most of these columns."""
    counts = np.count_nonzero(~np.isnan(rows[:, columns]), axis=1)
    return np.asarray(rows[counts == counts.max(initial=0)])


def _quantile_of_few(ordered: Floats, quantile: float) -> float:
    """The largest of n distances is exceeded by one sample in n + 1, so from few it is raised.

    The tail of the squares is taken to be exponential, as it about is for normal noise.
    """
    level = _high_quantile(ordered, quantile)
    squares = np.square(ordered[ordered <= level])
    if not len(squares) or (shortfall := 1 / ((1 - quantile) * (len(squares) + 1))) <= 1:
        return level
    tail = squares[(len(squares) - 1) // 2 :]
    return math.sqrt(level**2 + (tail[1:] - tail[0]).sum() / max(len(tail) - 1, 1) * math.log(shortfall))


def _are_alike(a: Codebook, b: Codebook) -> bool:
    """Whether they have the same columns, and ages in one span."""
    spans = [(book.seen < _YOUNG, book.seen // _CURVE_SPAN, book.dim, book.parts) for book in (a, b)]
    return spans[0] == spans[1]


def _high_quantile(ordered: Floats, quantile: float = _QUANTILE) -> float:
    """Of sorted distances, in which NaNs lie last."""
    if not (count := int(ordered.searchsorted(np.inf, "right"))):
        return 0.0
    if usual := ordered.item(count * 9 // 10):
        count = int(ordered.searchsorted(_GLITCH_FACTOR * usual, "right"))
    below, share = divmod(min(quantile * (count + 1), count) - 1, 1)
    low, high = ordered.item(int(below)), ordered.item(min(int(below) + 1, count - 1))
    return float(low + share * (high - low))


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
    counts = sorted({round((knot / (_CURVE_KNOTS - 1)) ** 1.5 * (dim - 1)) for knot in range(_CURVE_KNOTS)})
    knots, sizes = [], []
    for count in counts:
        usable = missing <= count
        if np.count_nonzero(usable) >= len(rows) / 4:
            hidden = rows + _KEEP_OR_HIDE.take(draws < ordered[:, count, None])
            distances = np.sort(space.match(Samples(hidden))[1][usable])
            # The mean of the top thirtieth, without outliers, is steadier than a quantile of so few rows.
            largest = distances[: distances.searchsorted(_high_quantile(distances) * 1.5, "right")]
            largest = largest[-(len(distances) // 30 + 1) :]
            knots.append(count)
            sizes.append(largest.sum() / len(largest) / if_alike[count] if len(largest) else 0.0)
    if not knots or min(sizes) <= 0:
        return np.asarray(if_alike)
    return np.asarray(if_alike * np.exp(np.interp(np.arange(dim), knots, np.log(np.divide(sizes, sizes[0])))))
