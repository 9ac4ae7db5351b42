"""The SOM's textbook rule, with an ordering phase of `steps` samples and then a convergence phase."""

import math

from somstream.kernels.jit import read_only, run
from somstream.kernels.som.kohonen import learn_kohonen
from somstream.models.map_rules import schedule_of
from somstream.models.som.learner import SheetLearner
from somstream.models.state import State, whole
from somstream.protocol.arrays import Floats
from somstream.protocol.codebook import Codebook
from somstream.protocol.options import SomOptions

_ROWS_PER_UNIT = 12  # for the scale and the hits only
_LONGER_ROUNDS, _SETTLED = 5, 2000
_GLITCH, _EXPERIENCED = 3.0, 100  # times the cap, and the samples after which that is trusted


class KohonenLearner(SheetLearner):
    def __init__(self, options: SomOptions) -> None:
        super().__init__(options, _ROWS_PER_UNIT)
        self._schedule, self._step = schedule_of(options), 0

    def round_length(self) -> int:
        """Rounds only keep the scale up to date, which soon needs little of that."""
        return super().round_length() * (_LONGER_ROUNDS if self.pool.age > _SETTLED else 1)

    def learn_in_round(self, x: Floats, seen: int, distances: Floats) -> None:
        knows_glitches = self.options.scale == "auto" and self.pool.age > _EXPERIENCED
        run(
            learn_kohonen,
            self.tiles,
            self.grid,
            self.frame.table,
            self.pool.rows,
            self._schedule,
            float(_GLITCH * self.cap * self.frame.zoom) if knows_glitches else math.inf,
            self._step,
            self.options.seed,
            read_only(x),
            self.row,
            self.squared,
            distances,
        )
        self._step += len(x)

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        super().start_from(codebook, remembered)
        self._step = codebook.seen

    def state(self) -> State:
        return {**super().state(), "step": self._step}

    def restore(self, state: State, classes: int) -> None:
        super().restore(state, classes)
        self._step = whole(state["step"], "the step")
