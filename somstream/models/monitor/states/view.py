"""Past rows as the search for states sees them: with no glitches or gaps, and on a few axes."""

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.monitor.residuals import Scaling, standardize_rows
from somstream.kernels.monitor.slices import drop_glitches, sum_moments, survey_slices
from somstream.kernels.monitor.states import AXES
from somstream.models.monitor.columns import picks
from somstream.models.monitor.normal import room_for
from somstream.models.monitor.states import gaps
from somstream.models.monitor.states.groups import on_all_axes
from somstream.models.monitor.states.table import standard_values
from somstream.protocol.arrays import Array, Floats, Integers

SLICE, THIN_SLICE = 16, 4
"""Rows that follow each other, and are averaged to quiet the noise. Thin ones are for brief stays."""
BLUR = 0.07
"""In deviations of a sensor that counts in full. What differs by less is alike."""

_SORTED_ROWS, _OUTERMOST = 512, 0.01
_GLITCH_RANGES = 3  # times the usual range, beyond which a reading is clipped
_JUMPY = 5.0  # the kurtosis of a sensor's changes, from which they are jumps. Noise has 3.
_MIN_CHANGE, _MIN_VALLEY = 0.4, 0.7  # deviations, for a sensor to count in full
_QUANTILES, _STEEPNESS = 20, 4
_STRICTNESS = 3
_LASTING, _BRIEF = 0.25, 0.65  # of the variance, and of that part of it
_MOST_COMBINED = 64  # columns, of which the axes are made


class View:
    """Of at least one slice of rows, in order. It has room for the `known` centers, as [state, column]."""

    def __init__(self, rows: Floats, numbers: Integers, known: Floats, size: int) -> None:
        count, width, self.size = len(rows) // size, rows.shape[1], size
        self.rows, self.numbers = rows[: count * size], numbers[: count * size : size]
        """The rows, and the number of each slice's first."""
        self.frame = _frame(self.rows, known)
        values = np.empty((count * size, room_for(width)), np.float32)
        scales = np.zeros((5, room_for(width)))
        scales[:4, :width] = self.frame
        run(standardize_rows, Scaling(scales[:2], scales[2:].astype(np.float32)), self.rows, values)
        run(drop_glitches, values)  # Even clipped, one would outweigh the steps of thousands of rows.
        slices = values.reshape(count, size, -1)
        means, squares = _survey(slices)
        self.shares: Array = np.ones((count, width), np.float32)
        """[slice, column]: the part of its rows that have a reading."""
        if np.isnan(squares).any():
            self.shares = gaps.without_edges(_fill_within(slices)[:, :width])
            gaps.fill_in_turn(slices, self.shares)
            means, squares = _survey(slices)
        self.has: Array = self.shares > 0
        """[slice, column]: whether it has any."""
        weights = _weights(means[:, :width], squares[:, :width], self.numbers, size, self.has)
        if not self.has.all():
            gaps.fill_from_alike(slices, self.shares, means[:, :width] * weights)
            means = _survey(slices)[0]
        self.values = means[:, :width]
        """[slice, column]: the mean of its standard values."""
        self.axes = _axes(self.values, weights, self.standard(known))
        """[column, axis]"""
        self.places = (values[:, :width] @ on_all_axes(self.axes, 1)).reshape(count, size, AXES)
        """[slice, row, AXES], with zeros for the axes that are not used."""
        self.means = self.values @ self.axes
        """[slice, axis]"""
        used = self.axes.shape[1]
        self.blur = BLUR**2 * np.eye(used)
        whole = running_moments(self.places.reshape(1, -1, AXES))[1, :, :used]
        self.center: Floats = whole[AXES]
        self.covariance: Floats = whole[:used] - self.center * self.center[:, None]
        """Of all the rows, about their `center`."""
        self.units: Floats = (self.frame[1] > 0) / np.where(self.frame[1] > 0, self.frame[1], 1)
        """[column]: the size of one standard value, or 0 for a column that never varied."""
        self._origin = np.where(np.ones(count) @ self.has > 0, self.frame[0], np.nan)

    def has_brief_stays(self) -> bool:
        """Whether most of what lasts for half a slice is gone after two."""
        rows, soon = (self.places[:, at, : len(self.center)] - self.center for at in (0, self.size // 2))
        lasting = np.vdot(rows, soon)
        return bool(
            np.vdot(rows[:-2], rows[2:]) < _BRIEF * lasting and lasting > _LASTING * np.vdot(rows, rows)
        )

    def in_users_units(self, values: Floats) -> Floats:
        return self._origin + values * self.units

    def standard(self, rows: Floats) -> Floats:
        return standard_values(rows, self.frame)


def running_moments(slices: Array) -> Floats:
    """[slice + 1, AXES + 1, AXES]: the sums, over the slices before, of mean products and then means."""
    sums = np.empty((len(slices) + 1, AXES + 1, AXES))
    sums[0] = 0
    run(sum_moments, slices, sums)
    return sums


def _survey(slices: Array) -> tuple[Floats, Floats]:
    count, size, room = slices.shape
    means, squares = np.empty((count, room)), np.zeros((2, room))
    run(survey_slices, slices, means, squares)
    return means, squares / [[count * size], [count * (size - 1)]]


def means_of(slices: Array) -> Array:
    """[slice, column], from [slice, row, column]. A product is several times quicker than `mean`."""
    return np.asarray(np.full(slices.shape[1], 1 / slices.shape[1], np.float32) @ slices)


def _frame(rows: Floats, known: Floats) -> Floats:
    ordered = np.sort(rows.take(picks(len(rows), _SORTED_ROWS), axis=0).T)
    last = (ordered == ordered).sum(1) - 1
    left_out = (_OUTERMOST * (last + 1)).astype(np.int64)
    low, center, high = ordered[np.arange(len(last)), [left_out, last // 2, last - left_out]]
    # A mean of readings that never varied may be off in its last digits.
    known = np.where(np.abs(known - center) > 1e-9 * np.abs(center), known, center)
    low, high = np.fmin.reduce([low, *known]), np.fmax.reduce([high, *known])
    varies = high - low > 1e-100
    gain = varies / np.where(varies, high - low, 1)
    bounds = (np.array([low, high]) - center) * gain + [[-_GLITCH_RANGES], [_GLITCH_RANGES]]
    frame = np.array([center, gain, *bounds])
    return np.where(frame == frame, frame, 0)


def _fill_within(slices: Array) -> Array:
    """Give each missing value its slice's mean. Returns the share of readings, as [slice, column]."""
    is_present = slices == slices
    shares = means_of(is_present)
    means = means_of(np.where(is_present, slices, 0)) / np.maximum(shares, 1e-6)
    np.copyto(slices, means[:, None], where=~is_present)
    return shares


def _weights(means: Floats, squares: Floats, numbers: Integers, size: int, has: Array) -> Floats:
    """[column]: one over its deviation, and much less for one that only creeps, as the weather does.

    A sensor counts in full if it changes as much within two slices as those that jump, or is mostly quick
    noise, or has levels that lie apart. `squares` are the mean ones about a slice's mean, and of the steps.
    """
    by_column = np.ascontiguousarray(means.T)
    deviation = np.sqrt(by_column.var(1) + squares[0])
    gain = (deviation > 1e-6) / np.maximum(deviation, 1e-6)
    quickness = np.sqrt(squares[1]) * gain
    changes, follows = np.square(by_column[:, 2:] - by_column[:, :-2]), numbers[2:] - numbers[:-2] == 2 * size
    coverage = 1.0
    if not has.all():  # Only changes between two readings count, and they stand for the others too.
        is_read = (has[2:] & has[:-2]).T
        changes *= is_read
        coverage = np.maximum((is_read & follows).sum(1), 1) / max(np.count_nonzero(follows), 1)
    shares = follows / max(np.count_nonzero(follows), 1)
    second, fourth = changes @ shares * gain**2 / coverage, np.square(changes) @ shares * gain**4 / coverage
    change, jumps = fourth**0.25, fourth > _JUMPY * second**2
    in_full = min(change[jumps].max(initial=_MIN_CHANGE), 1)
    ordered = np.sort(by_column.astype(np.float32))
    gap, valley = np.diff(ordered[:, 4:-4]).max(1, initial=0) * gain, _valley(ordered) * gain
    merit = np.maximum.reduce([change / in_full, quickness, gap**3, valley / _MIN_VALLEY])
    return np.asarray(gain * np.minimum(merit, 1) ** _STRICTNESS)


def _valley(ordered: Array) -> Floats:
    """[column]: the width of the widest stretch of values that are much rarer than some on either side."""
    widths = np.diff(ordered[:, np.arange(_QUANTILES + 1) * (ordered.shape[1] - 1) // _QUANTILES])
    below, above = np.minimum.accumulate(widths, 1), np.minimum.accumulate(widths[:, ::-1], 1)[:, ::-1]
    return np.asarray((widths - _STEEPNESS * np.maximum(below, above)).max(1))


def _axes(means: Floats, weights: Floats, known: Floats) -> Floats:
    """The weighted columns, or if they are many, the directions in which the slices differ most."""
    if len(weights) <= AXES:
        return np.diag(weights)
    center = means.mean(0)
    offsets = np.vstack([means - center, (known - center) * np.sqrt(len(means) / 50)]) * weights
    chosen = np.argsort(-np.einsum("ij,ij->j", offsets, offsets), kind="stable")[:_MOST_COMBINED]
    axes, offsets = np.zeros((len(weights), AXES)), offsets[:, chosen]
    axes[chosen] = np.linalg.eigh(offsets.T @ offsets)[1][:, -AXES:] * weights[chosen, None]
    return axes
