"""Each feature's center and scale, and the float32 frame in which a model learns."""

import math
from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.spread import measure_spread
from somstream.kernels.vectors.lanes import aligned, round_up
from somstream.kernels.vectors.rows import STRIDE
from somstream.kernels.vectors.tiles import FARTHEST, clamped
from somstream.models.features.growth import Widening
from somstream.models.features.layout import FULL_TURN, Layout
from somstream.models.reservoir import some_of
from somstream.models.state import State, fill, real
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.options import PointOptions

_MAX_ROWS = 2048
_RAREST = 0.001  # a feature that varies more rarely than this is scaled as if it varied this often
_MAX_SHARE_WITHIN = 0.5  # of a number's variance, above which it does not follow a category
_MIN_ROWS_WITHIN = 30  # beyond one for each word, to tell that
_UNITS_FOR_WORDS = 4
_UNITS_FOR_CONTEXT = 2  # for each combination of the words that numbers follow
GLITCH_RADII = 4.0
"""Times the data's radius: beyond it, a sample may be a glitch."""
_MIN_SCALE = 1e-60
_MAX_OFFSET = 8  # radii by which the center may move before the origin follows it
UNSCALED = 1e30
"""The scale of an added feature until it has varied. Whatever its unit, it then counts for nothing."""


class Spread(NamedTuple):
    """Robust statistics of each feature. They are NaN for one that was never present."""

    center: Floats
    deviation: Floats
    """Zero for a constant feature."""
    low: Floats
    high: Floats
    rows: Floats
    """Those that they were measured on."""


def robust_spread(rows: Floats) -> Spread:
    """The median and the winsorized deviation of each column, leaving out glitches in up to a tenth of it."""
    measured = some_of(rows, _MAX_ROWS)
    ordered = np.array(measured.T, np.float64, order="C")
    ordered.sort()
    center, deviation, low, high = results = np.empty((4, len(ordered)))
    run(measure_spread, ordered, results)
    for feature in (low == high).nonzero()[0]:
        deviation[feature] = _rare_deviation(rows[:, feature] - center[feature])
    return Spread(center, deviation, low, high, measured)


def _rare_deviation(offsets: Floats) -> float:
    """Of a feature that nearly always has one value, such as a valve's state. One odd value is a glitch."""
    steps = np.abs(offsets[np.abs(offsets) > 0])
    if len(steps) < 2:
        return 0.0
    return float(np.sort(steps)[(len(steps) - 1) // 2] * np.sqrt(max(len(steps) / len(offsets), _RAREST)))


def _holds_all_words(options: PointOptions, layout: Layout) -> bool:
    """Whether a map has a few units for each combination of words, so keeping them apart costs nothing."""
    combinations = math.prod(len(words) or 1 for words in layout.words.values())
    return _UNITS_FOR_WORDS * combinations <= options.unit_count


def _word_scale(options: PointOptions, layout: Layout, is_shared: bool) -> float:
    """What each word's 0 or 1 is divided by, so that two words lie sqrt(2) / scale apart."""
    if options.kind == "lvq":
        return 1.0  # It learns how much each word matters.
    # Two unrelated samples lie sqrt(2 n) apart over n scaled numbers. If the words lay much nearer than
    # that, a wrong one would be lost in the ordinary distance from a sample to its unit.
    categories = max(len(layout.words), 1)
    # Words that the map cannot hold would crowd out the numbers, so their categories share that distance.
    sharers = categories if is_shared else 1
    return float(max((layout.count - categories) / sharers, 2) ** -0.5)


def _stretch(spread: Spread, layout: Layout, usual: float, full: float, room: int) -> Floats:
    """[column]: by how much a number is stretched because it follows a category, and that category with it.

    A sensor that is 20 when idle and 80 when running is no farther off under the wrong word than a noisy one
    is by chance. So it is scaled nearer to its spread under one word. A map keeps words apart anyway, so
    that takes no units from other features. Together, the numbers that follow a category are stretched to a
    spread of about the category's weight, and no further. That is the `usual` one, or the `full` one for
    the categories that are followed most, while there is `room` for their combinations. With that, more
    words allow more: evenly spaced levels then lie as far from the next as the levels of two words do.
    """
    stretch = np.ones(layout.width)
    numbers = layout.number_columns[spread.deviation[layout.number_columns] > _MIN_SCALE]
    values = spread.rows[:, numbers].clip(spread.low[numbers], spread.high[numbers]) - spread.center[numbers]
    categories = [list(words.values()) for words in layout.words.values() if len(words) > 1]
    shares = [_share_within(spread.rows[:, columns] == 1, values) for columns in categories]
    combinations = np.zeros(len(values), np.int64)  # Each row's, of the categories that have full weight.
    for columns, unexplained in sorted(zip(categories, shares, strict=True), key=lambda pair: pair[1].sum()):
        if not (explained := (1 - unexplained).sum()):
            break
        words = spread.rows[:, columns].argmax(1)
        distinct, finer = np.unique(combinations * len(columns) + words, return_inverse=True)
        most, levels = usual, 1.0
        if len(distinct) <= room:
            # By degrees, since a step would make the scale flicker.
            combinations, most = finer, usual + (full - usual) * min(2 * explained, 1)
            stretch[columns], levels = most / usual, (len(columns) ** 2 - 1) / 3  # their variance; two have 1
        # Where the ranges under neighboring words overlap, stretching would not part them.
        variance = most**2 * (1 + (levels - 1) * np.maximum(1 - unexplained * levels, 0))
        stretch[numbers] = np.maximum(stretch[numbers], np.maximum(unexplained, explained / variance) ** -0.5)
    return stretch


def _share_within(members: Array, values: Floats) -> Floats:
    """Each column's variance within groups, as a share of the most that counts as following them, up to 1.

    `members` is [row, group]. A row may be in none, and a value may be missing.
    """
    groups, rows = np.nonzero(members.T)
    if not len(rows):
        return np.ones(values.shape[1])
    present, starts = ~np.isnan(values[rows]), np.flatnonzero(np.diff(groups, prepend=-1))
    values = np.where(present, values[rows], 0)
    # Not as matrix products, whose rounding depends on the number of threads.
    counts, sums = np.add.reduceat(present, starts, dtype=np.int64), np.add.reduceat(values, starts)
    count, squares = counts.sum(0), np.einsum("nd,nd->d", values, values)
    freedom = count - np.count_nonzero(counts, axis=0)
    within = (squares - (sums**2 / np.maximum(counts, 1)).sum(0)) / np.maximum(freedom, 1)
    total = (squares - sums.sum(0) ** 2 / np.maximum(count, 1)) / np.maximum(count - 1, 1)
    is_told = (freedom >= _MIN_ROWS_WITHIN) & (total > 0)
    shares = np.divide(within, total, out=np.ones_like(total), where=is_told).clip(0, 1)
    # It reaches 1 with no step, which would make the scale flicker.
    return np.asarray(np.minimum(shares / _MAX_SHARE_WITHIN, 1))


class Frame:
    """The coordinates in which units are kept: (x - origin) * zoom / scale, which float32 holds well.

    `zoom` is a power of two, and is 1 unless a fixed scale leaves the values huge or tiny. Under the
    automatic scale, a feature that has never varied is idle: its scale is 1, and it moves no unit. The two
    columns of an angle share one scale, and so do those of a category, however rare a word is.
    """

    def __init__(self, options: PointOptions, layout: Layout) -> None:
        self._automatic, self._layout, dim = options.scale == "auto", layout, layout.width
        self.scale = np.ones(dim)
        self._word_scale = _word_scale(options, layout, is_shared=not _holds_all_words(options, layout))
        if isinstance(options.scale, tuple):
            self.scale = np.array(options.scale)[layout.owners]
            for feature, columns in layout.angles.items():
                self.scale[columns] *= 2 * np.pi / FULL_TURN[layout.types[feature]]
        self._stretches = self._automatic and options.kind == "som"  # An LVQ learns what matters.
        self._full_weight = 1 / _word_scale(options, layout, is_shared=False)
        self._room = options.unit_count // _UNITS_FOR_CONTEXT
        self.origin = np.zeros(dim)
        self.zoom = 1.0
        self.radius = 0.0
        """The root mean square distance of samples from their center, in scaled units."""
        self._active = np.zeros(dim, np.uint8)
        self.table = aligned((2, round_up(dim, STRIDE)), np.float64)
        """The origin and the gain, for the kernels. An idle feature's gain is NaN, as if missing."""
        self._tabulate()

    def to_frame(self, values: Floats) -> Floats:
        return clamped((values - self.origin) * (self.zoom / self.scale), FARTHEST)

    def from_frame(self, framed: Floats) -> Floats:
        return np.asarray(framed * (self.scale / self.zoom) + self.origin)

    def refit(self, spread: Spread, scale: Floats | None = None) -> tuple[Floats, Floats]:
        """Follow the data, or a given scale. Return a and b, so that a * old + b is a unit's new place."""
        old_origin, old_gain, was_active = self.origin, self.zoom / self.scale, self._active > 0
        known, wanted = spread.center == spread.center, self._scale_for(spread)
        has_scale = wanted > _MIN_SCALE
        self._active |= has_scale if self._automatic else known
        if self._automatic:
            self.scale = np.where(has_scale, wanted, self.scale) if scale is None else scale.copy()
        self.radius = math.hypot(*(spread.deviation / self.scale)[spread.deviation > _MIN_SCALE].tolist())
        if self.radius and not 2.0**-20 < self.radius * self.zoom < 2.0**20:
            self.zoom = 2.0 ** -round(math.log2(self.radius))
        # The origin moves only when it must, since each move rounds the units.
        is_far = np.abs(spread.center - old_origin) > (_MAX_OFFSET * self.radius or math.inf) * self.scale
        self.origin = np.where(known & (is_far | ~was_active), spread.center, old_origin)
        self._tabulate()
        gain = self.zoom / self.scale * was_active
        return gain / old_gain, (old_origin - self.origin) * gain

    def _scale_for(self, spread: Spread) -> Floats:
        if not (layout := self._layout).types:
            return spread.deviation
        scale, words = spread.deviation.copy(), layout.word_columns
        for columns in layout.angles.values():
            scale[columns] = np.hypot(*scale[columns])
        scale[words] = np.where(np.isnan(scale[words]), np.nan, self._word_scale)
        if self._stretches and layout.words:
            scale /= _stretch(spread, layout, 1 / self._word_scale, self._full_weight, self._room)
        return scale

    def widened(self, state: State, widening: Widening) -> State:
        """A narrower frame's state, for this new one. Its origin is where the units start."""
        scale = np.where(widening.is_word, self._word_scale, UNSCALED)
        return state | {
            "scale": widening.padded(
                state["scale"], scale if self._automatic else self.scale[widening.columns]
            ),
            "origin": widening.padded(state["origin"], widening.starts),
            "active": widening.padded(state["active"], widening.is_word | (not self._automatic)),
        }

    def state(self) -> State:
        arrays = {"scale": self.scale, "origin": self.origin, "active": self._active}
        return {**arrays, "zoom": self.zoom, "radius": self.radius}

    def restore(self, state: State) -> None:
        fill(self.scale, state["scale"], "the scale", _MIN_SCALE, 1e40)
        fill(self.origin, state["origin"], "the origin", -1e40, 1e40)
        fill(self._active, state["active"], "the active features", 0, 1)
        self.zoom = real(state["zoom"], "the zoom", 1e-100, 1e100)
        self.radius = real(state["radius"], "the radius")
        self._tabulate()

    def _tabulate(self) -> None:
        self.glitch_limit = GLITCH_RADII * self.radius * self.zoom or FARTHEST
        """The distance in the frame beyond which a sample may be a glitch."""
        self.table[0, : len(self.scale)] = self.origin
        self.table[1, : len(self.scale)] = np.where(self._active, self.zoom / self.scale, np.nan)
