"""Past rows as the search for states sees them: with no glitches or gaps, and on a few axes."""

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.monitor.residuals import Scaling, standardize_rows
from somstream.kernels.monitor.states import AXES
from somstream.models.monitor.columns import picks
from somstream.models.monitor.normal import padded, room_for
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
_DONORS = 128
_MOST_COMBINED = 64  # columns, of which the axes are made


class View:
    """Of at least one slice of rows, in order. It has room for the `known` centers, as [state, column]."""

    def __init__(self, rows: Floats, numbers: Integers, known: Floats, size: int) -> None:
        count, width, self.size = len(rows) // size, rows.shape[1], size
        self.rows, self.numbers = rows[: count * size], numbers[: count * size : size]
        """The rows, and the number of each slice's first."""
        self.frame = _frame(self.rows, known)
        values = np.empty((count * size, room_for(width)), np.float32)
        bounds = np.vstack([self.frame[2:], np.zeros(width)], dtype=np.float32)
        run(standardize_rows, Scaling(padded(self.frame[:2]), padded(bounds)), self.rows, values)
        slices = values.reshape(count, size, -1)
        means = means_of(slices)
        self.has: Array = np.ones((count, width), bool)
        """[slice, column]: whether it has any reading."""
        if np.isnan(means).any():
            self.has, means = means_of(slices == slices)[:, :width] > 0, _fill_gaps(slices)
        self.values = means[:, :width].astype(np.float64)
        """[slice, column]: the mean of its standard values."""
        weights = _weights(slices[picks(count, 128), :, :width], self.values, self.numbers)
        self.axes = _axes(self.values, weights, self.standard(known))
        """[column, axis]"""
        self.places = slices[:, :, :width] @ self.axes.astype(np.float32)
        """[slice, row, axis]"""
        self.means = self.values @ self.axes
        """[slice, axis]"""
        self.blur = BLUR**2 * np.eye(self.axes.shape[1])

    def has_brief_stays(self) -> bool:
        """Whether most of what lasts for half a slice is gone after two."""
        rows = self.places[:, 0] - self.means.mean(0)
        soon, later = self.places[:, self.size // 2] - self.means.mean(0), rows[2:]
        lasting = np.vdot(rows, soon)
        return bool(np.vdot(rows[:-2], later) < _BRIEF * lasting and lasting > _LASTING * np.vdot(rows, rows))

    @property
    def units(self) -> Floats:
        """[column]: the size of one standard value, or 0 for a column that never varied."""
        gain = self.frame[1]
        return np.asarray((gain > 0) / np.where(gain > 0, gain, 1))

    def in_users_units(self, values: Floats) -> Floats:
        return np.where(self.has.any(0), self.frame[0] + values * self.units, np.nan)

    def standard(self, rows: Floats) -> Floats:
        return np.asarray(np.nan_to_num((rows - self.frame[0]) * self.frame[1]))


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
    return np.nan_to_num([center, gain, *bounds])


def _fill_gaps(slices: Array) -> Array:
    """Give each missing value its slice's mean, and return those means.

    A slice that lacks a column altogether takes it from the slice that is most like it in the others. Any
    fixed value would make a state of the time for which the sensor was silent.
    """
    is_present = slices == slices
    shares = means_of(is_present)
    means, has = means_of(np.where(is_present, slices, 0)) / np.maximum(shares, 1e-6), shares > 0
    np.copyto(slices, means[:, None], where=~is_present)
    lacking = np.flatnonzero(~has.all(0) & has.any(0))
    if not len(lacking):
        return np.asarray(means)
    donors = np.union1d(picks(len(means), _DONORS), has[:, lacking].argmax(0))
    present, squares = has.astype(np.float32), means**2
    apart = squares @ present[donors].T + present @ squares[donors].T - 2 * means @ means[donors].T
    apart /= np.maximum(present @ present[donors].T, 1)
    for column in lacking.tolist():
        takers, givers = np.flatnonzero(~has[:, column]), np.flatnonzero(has[donors, column])
        slices[takers, :, column] = slices[donors[givers[apart[takers][:, givers].argmin(1)]], :, column]
    return means_of(slices)


def _weights(some_slices: Array, means: Floats, numbers: Integers) -> Floats:
    """[column]: one over its deviation, and much less for one that only creeps, as the weather does.

    A sensor counts in full if it changes as much within two slices as those that jump, or is mostly quick
    noise, or has levels that lie apart.
    """
    steps = np.diff(some_slices, axis=1).reshape(-1, means.shape[1])
    within = (some_slices - means_of(some_slices)[:, None]).reshape(-1, means.shape[1])
    deviation = np.sqrt(means.var(0) + np.einsum("ij,ij->j", within, within) / len(within))
    gain = (deviation > 1e-6) / np.maximum(deviation, 1e-6)
    quickness = np.sqrt(np.einsum("ij,ij->j", steps, steps) / len(steps)) * gain
    changes = np.square(means[2:] - means[:-2])[numbers[2:] - numbers[:-2] == 2 * some_slices.shape[1]]
    second = changes.sum(0) / max(len(changes), 1) * gain**2
    fourth = np.einsum("ij,ij->j", changes, changes) / max(len(changes), 1) * gain**4
    change, jumps = fourth**0.25, fourth > _JUMPY * second**2
    in_full = min(change[jumps].max(initial=_MIN_CHANGE), 1)
    ordered = np.sort(means.T)
    gap, valley = np.diff(ordered[:, 4:-4]).max(1, initial=0) * gain, _valley(ordered) * gain
    merit = np.maximum.reduce([change / in_full, quickness, gap**3, valley / _MIN_VALLEY])
    return np.asarray(gain * np.minimum(merit, 1) ** _STRICTNESS)


def _valley(ordered: Floats) -> Floats:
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
