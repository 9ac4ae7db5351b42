"""Learning in rounds, which the SOM and LVQ share."""

from abc import abstractmethod

import numpy as np

from somstream.models.answers.encoder import Encoder
from somstream.models.features.layout import Layout
from somstream.models.learner import Learner
from somstream.models.reservoir import Reservoir
from somstream.models.scaling import Frame
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.samples import Samples


class RoundLearner(Learner):
    """Keeps its frame fixed within a round, and fits it to the reservoir again between two.

    Rounds end at counts of samples, wherever a call ends, and they lengthen with age.
    """

    layout: Layout
    frame: Frame
    reservoir: Reservoir
    left: int
    """The samples until the round ends."""

    @abstractmethod
    def learn_in_round(self, x: Floats, classes: Array, seen: int, distances: Floats) -> None:
        """Learn samples that end within this round, and offer them to the reservoir.

        The distances are Euclidean, and `zoom` times the scaled ones.
        """

    @abstractmethod
    def next_round(self, last: Floats) -> None:
        """Fit the frame again, and set `left`. `last` holds the round's last sample."""

    @property
    def zoom(self) -> float:
        return self.frame.zoom

    def learn_rounds(self, x: Floats, classes: Array, seen: int, distances: Floats) -> None:
        while len(x) > (count := self.left):
            self._learn_part(x[:count], classes[:count], seen, distances[:count])
            x, classes, seen, distances = x[count:], classes[count:], seen + count, distances[count:]
        self._learn_part(x, classes, seen, distances)

    def _learn_part(self, x: Floats, classes: Array, seen: int, distances: Floats) -> None:
        """Samples that end within this round."""
        self.learn_in_round(x, classes, seen, distances)
        if (zoom := self.zoom) != 1:
            distances /= zoom
        if self.is_cosine:
            distances[:] = np.square(distances) / 2  # which for vectors of length 1 is 1 - cos
        self.left -= len(x)
        if not self.left:
            self.next_round(x[-1:])

    def in_columns_of(self, encoder: Encoder, samples: Samples) -> Samples:
        return Samples(self._for(encoder, samples.values))

    def _for(self, encoder: Encoder, values: Floats) -> Floats:
        """Values for each column, along the last axis, as a version has the columns."""
        if encoder.layout.parts == self.layout.parts and encoder.layout.width == self.width:
            return values
        places = encoder.layout.places_in(self.layout)
        return np.ascontiguousarray(np.where(places < 0, np.nan, values[..., places]))

    def remembered(self) -> Floats:
        return self.reservoir.values
