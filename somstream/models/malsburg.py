"""The Willshaw-von der Malsburg model, in which one sheet of cells wires itself to another in order."""

from typing import Any

import numpy as np

from somstream.protocol.arrays import Floats
from somstream.protocol.errors import BadRequest
from somstream.protocol.inputs import as_samples
from somstream.protocol.lattice import Lattice
from somstream.protocol.samples import require_in_range, require_numbers

_SURROUND = 5.0  # the width of inhibition over that of excitation
_FIRST_EXCITATION = 0.5  # the first width of excitation, over the cortex's longer side
_FIRST_WAVE, _LAST_WAVE = 0.8, 0.8  # their widths: over the retina's longer side, and in cells
_GAIN = 4.0  # of the lateral connections
_SETTLING_STEPS = 8
_NARROWING_INTERVAL = 50  # stimuli between changes of the hat
_MAX_CELLS = 4096  # in a sheet, since every pair of cells has a weight


class WillshawMalsburg:
    """A retina connected to every cell of a cortex, in which no winner is ever picked.

    Cortical cells excite their neighbors and inhibit those farther off (a Mexican hat, L), so that the
    response y to a stimulus x settles into a bubble: y <- max(W x - mean(W x) + L y, 0), at a fixed peak.
    Hebb's rule, W += rate y x', then strengthens what fired together, and each cortical cell's weights are
    normalized to sum to 1. Since nearby retinal cells fire together, a topographic map emerges.

    The weights start at random. The hat starts wide and narrows over `steps` stimuli, so that the map
    orders itself as a whole rather than in patches. That does the work of the original's polarity markers,
    as long as the first stimuli are wide too, as `waves` are: narrow ones can leave the map twisted.

    >>> from somstream import WillshawMalsburg
    >>> model = WillshawMalsburg(retina=(8, 8), cortex=(8, 8), steps=2000)
    >>> model.learn(model.waves(2500))
    >>> model.retinotopy() > 0.9
    True
    """

    def __init__(
        self,
        retina: tuple[int, int] = (12, 12),
        cortex: tuple[int, int] = (12, 12),
        *,
        rate: float = 0.05,
        excitation: float = 0.6,
        steps: int = 4000,
        seed: int = 0,
    ) -> None:
        """`excitation` is the final width, in cells, within which cortical cells excite each other."""
        self.retina, self.cortex = _sheet(retina, "retina"), _sheet(cortex, "cortex")
        if not (0 <= rate <= 1 and 0.1 <= excitation <= _MAX_CELLS and steps >= 1):
            raise BadRequest("rate must be between 0 and 1, excitation at least 0.1, and steps at least 1")
        self.rate, self.excitation, self.steps, self.seen = rate, excitation, steps, 0
        self.lateral = self._hat()
        """[cortex, cortex]"""
        self._rng = np.random.default_rng(seed)
        self.weights = _normalized(self._rng.random((self.cortex.units, self.retina.units)))
        """[cortex, retina]"""

    def spots(self, places: Any, widths: Any = 1.0) -> Floats:
        """A spot of light at each place in the unit square, with a width in cells: [places, retina]."""
        centers = np.reshape(places, (-1, 2)) * self.retina.shape - 0.5
        squared = _squared_distances(centers, self.retina.positions)
        return np.asarray(np.exp(-squared / (2 * np.reshape(widths, (-1, 1)) ** 2)))

    def waves(self, count: int) -> Floats:
        """The next stimuli of a young retina: spots at random places, which narrow along with the hat."""
        first_width = _FIRST_WAVE * max(self.retina.shape)
        widths = self._narrowed(first_width, _LAST_WAVE, self.seen + np.arange(count))
        return self.spots(self._rng.random((count, 2)), widths)

    def learn(self, x: Any) -> None:
        """Learn stimuli in order. Each has an activity of zero or more for every retinal cell."""
        for stimulus in self._stimuli(x):
            response = self._settle(stimulus)
            active = np.flatnonzero(response)
            grown = self.weights[active] + self.rate * np.outer(response[active], stimulus)
            self.weights[active] = _normalized(grown)
            self.seen += 1
            if self.seen == self.steps or (self.seen < self.steps and self.seen % _NARROWING_INTERVAL == 0):
                self.lateral = self._hat()

    def respond(self, x: Any) -> Floats:
        """The cortex's settled activity for each stimulus: [stimuli, cortex]."""
        responses = [self._settle(stimulus) for stimulus in self._stimuli(x)]
        return np.array(responses).reshape(-1, self.cortex.units)

    def centers(self) -> Floats:
        """The center of each cortical cell's receptive field, as a place on the retina: [cortex, 2]."""
        return np.asarray(self.weights @ self.retina.positions)

    def field_width(self) -> float:
        """The mean radius of the receptive fields (root mean square), in retinal cells."""
        spread = (self.weights * _squared_distances(self.centers(), self.retina.positions)).sum(axis=1)
        return float(np.sqrt(spread).mean())

    def topographic_error(self) -> float:
        """The share of retinal cells whose two strongest connections go to cells that are not neighbors."""
        second, first = np.argsort(self.weights, axis=0)[-2:]
        return float(np.mean(~self.cortex.adjacent(first, second)))

    def retinotopy(self) -> float:
        """The correlation of distances on the cortex with those between receptive fields: 1 is perfect."""
        pairs = np.triu_indices(self.cortex.units, 1)
        sheets = self.cortex.positions, self.centers()
        return float(np.corrcoef([np.sqrt(_squared_distances(each, each)[pairs]) for each in sheets])[0, 1])

    def _stimuli(self, x: Any) -> Floats:
        """Each scaled to a total activity of 1, or left dark."""
        samples = require_numbers(as_samples(x))
        require_in_range(samples)
        values = samples.values.astype(np.float64)
        if len(values) and values.shape[1] != self.retina.units:
            raise BadRequest(
                f"x has {values.shape[1]} values a sample; the retina has {self.retina.units} cells"
            )
        if len(faults := np.argwhere(~(values >= 0))):
            raise BadRequest(f"{samples.where(*faults[0])} is {values[*faults[0]]}; activity is zero or more")
        return _normalized(values)

    def _narrowed(self, first: float, last: float, seen: Any) -> Any:
        return last * max(first / last, 1) ** np.maximum(1 - seen / self.steps, 0)

    def _hat(self) -> Floats:
        width = self._narrowed(_FIRST_EXCITATION * max(self.cortex.shape), self.excitation, self.seen)
        apart = _squared_distances(self.cortex.positions, self.cortex.positions)
        return _GAIN * (_gaussian(apart, width) - _gaussian(apart, _SURROUND * width))

    def _settle(self, stimulus: Floats) -> Floats:
        afferent = self.weights @ stimulus
        response = drive = _scaled_to_peak(afferent - afferent.mean())
        for _ in range(_SETTLING_STEPS):
            response = _scaled_to_peak(drive + self.lateral @ response)
        return response


def _sheet(shape: tuple[int, int], name: str) -> Lattice:
    if len(shape) != 2 or min(shape) < 2 or shape[0] * shape[1] > _MAX_CELLS:
        raise BadRequest(
            f"{name} is {shape}; a sheet has two sides of 2 or more, and at most {_MAX_CELLS} cells"
        )
    return Lattice(tuple(shape))


def _squared_distances(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.square(a[:, :1] - b[:, 0]) + np.square(a[:, 1:] - b[:, 1]))


def _gaussian(squared: Floats, width: float) -> Floats:
    """Rows that sum to 1, so that cells at the edge get as much as any."""
    return _normalized(np.exp(-squared / (2 * width**2)))


def _normalized(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(rows.sum(axis=1, keepdims=True), np.finfo(float).tiny))


def _scaled_to_peak(potential: Floats) -> Floats:
    return np.asarray(np.maximum(potential, 0) / max(potential.max(), np.finfo(float).tiny))
