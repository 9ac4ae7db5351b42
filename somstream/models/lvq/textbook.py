"""The textbook LVQ rules, with a rate that falls over `steps` samples and then stays."""

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.lvq.textbook import RULES, Course, learn_textbook
from somstream.models.lvq.learner import PrototypeLearner
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.codebook import Codebook
from somstream.protocol.options import LvqOptions

_ROWS = 4096  # for the scale and the hits only


class TextbookLearner(PrototypeLearner):
    def __init__(self, options: LvqOptions) -> None:
        super().__init__(options, _ROWS, learns_metric=options.rule == "gmlvq")
        rates = float(options.rate_start or 0), float(options.rate or 0)
        self._course = Course(RULES.index(options.rule), *rates, options.steps or 1, options.weights is None)
        self._rates = np.zeros(options.units)

    @property
    def cap(self) -> float:
        """With a fixed scale, the rule is the textbook's to the letter, and takes every sample."""
        return super().cap if self.options.scale == "auto" else np.inf

    def learn_in_round(self, x: Floats, classes: Array, distances: Floats) -> None:
        parts = self.layout, self.book, self.memory.rows, self.probe, self._course, self._rates
        run(learn_textbook, *parts, self.cap, self.options.seed, x, classes, distances)

    def traits(self) -> dict[str, Array]:
        return {"rates": self._rates}

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        super().start_from(codebook, remembered)
        # OLVQ1's rates, had each prototype won its share of the samples, and been right.
        first = self._course.rate_start
        self._rates[: self.size] = max(
            first / (1 + first * codebook.seen / max(self.size, 1)), self._course.rate
        )
