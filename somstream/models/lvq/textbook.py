"""The textbook LVQ rules, with a rate that falls over `steps` samples and then stays."""

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.lvq.textbook import RULES, TextbookRule, learn_textbook
from somstream.models.features.layout import Layout
from somstream.models.lvq.learner import LvqLearner
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.codebook import Codebook
from somstream.protocol.options import LvqOptions

_ROWS = 4096  # for the scale and the hits only


class TextbookLearner(LvqLearner):
    def __init__(self, options: LvqOptions, layout: Layout) -> None:
        super().__init__(options, layout)
        rates = float(options.rate_start or 0), float(options.rate or 0)
        grows = options.weights is None
        self._rule = TextbookRule(RULES.index(options.rule), *rates, options.steps or 1, grows)
        self._rates = np.zeros(options.units)
        self.unit_arrays = {"rates": self._rates}

    @staticmethod
    def wanted_rows(units: int) -> int:
        return _ROWS

    @property
    def glitch_limit(self) -> float:
        """With a fixed scale, the rule is the textbook's to the letter, and takes every sample."""
        return super().glitch_limit if self.options.scale == "auto" else np.inf

    def learn_in_round(self, x: Floats, classes: Array, seen: int, distances: Floats) -> None:
        parts = self.prototypes, self.training, self.reservoir.by_class, self.query, self._rule, self._rates
        run(learn_textbook, *parts, self.glitch_limit, self.options.seed, x, classes, distances)

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        super().start_from(codebook, remembered)
        # OLVQ1's rates, had each prototype won its share of the samples, and been right.
        first = self._rule.rate_start
        rate = first / (1 + first * codebook.seen / max(self.size, 1))
        self._rates[: self.size] = max(rate, self._rule.rate)
