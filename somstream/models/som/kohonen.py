"""The SOM's textbook rule, with an ordering phase of `steps` samples and then a convergence phase."""

import math

import numpy as np

from somstream.kernels.jit import read_only, run
from somstream.kernels.som.kohonen import Workspace, learn_kohonen
from somstream.kernels.vectors.lanes import aligned
from somstream.kernels.vectors.rows import new_row
from somstream.kernels.vectors.tiles import TILE
from somstream.models.features.layout import Layout
from somstream.models.map_rules import schedule_of
from somstream.models.som.learner import SomLearner
from somstream.models.state import State, whole
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.codebook import Codebook
from somstream.protocol.options import SomOptions

_GLITCH_FACTOR = 3.0  # times the usual limit, so that the rule stays the textbook's for all but the wildest
_MIN_SAMPLES_TO_JUDGE_GLITCHES = 100


class KohonenLearner(SomLearner):
    rows_per_unit, turnover = 12, 0.5  # The reservoir serves only the scale and the hits.

    def __init__(self, options: SomOptions, layout: Layout) -> None:
        super().__init__(options, layout)
        self._schedule, self._step = schedule_of(options), 0
        self._row, self._squared = new_row(self.width), aligned(len(self.tiles) * TILE, np.float32)

    def learn_in_round(self, x: Floats, classes: Array, seen: int, distances: Floats) -> None:
        # As of the round's start, so that it does not matter where in the round a batch ends.
        age, limit = self.reservoir.age(self.length - self.left), math.inf
        if self.options.scale == "auto" and age > _MIN_SAMPLES_TO_JUDGE_GLITCHES:
            limit = _GLITCH_FACTOR * self.frame.glitch_limit
        work = Workspace(self.grid, self.frame.table, self._row, self._squared, limit)
        parts = self.tiles, work, self.reservoir.rows, self._schedule
        run(learn_kohonen, *parts, self._step, self.options.seed, read_only(x), distances)
        self._step += len(x)

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        super().start_from(codebook, remembered)
        self._step = codebook.seen

    def state(self) -> State:
        return {**super().state(), "step": self._step}

    def restore(self, state: State, classes: int) -> None:
        super().restore(state, classes)
        self._step = whole(state["step"], "the step")
