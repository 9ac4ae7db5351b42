"""The LVQ `auto` rule, which needs no run length and takes classes in any order."""

from typing import Any

import numpy as np

from somstream.kernels.lvq_auto import CALM, ERROR, SHARP, SOFT, UNREST, Ledger, Tuning, learn_auto
from somstream.models.lvq_memory import merged
from somstream.models.lvq_prototypes import PrototypeLearner
from somstream.models.metric import run
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.options import LvqOptions

_ROWS_PER_UNIT = 8
_FEWEST_ROWS = 8192
_NOISIEST = 0.3  # the error rate that the softest vote stands for
TUNING = Tuning()


class AutoLearner(PrototypeLearner):
    def __init__(self, options: LvqOptions) -> None:
        super().__init__(options, max(_ROWS_PER_UNIT * options.units, _FEWEST_ROWS), learns_metric=True)
        self._ledger = Ledger(
            doubt=np.zeros(options.units, np.float32),
            latest=np.zeros(options.units),
            lately=np.zeros(options.units),
            stray=np.full(self.width, 2 * MAX_MAGNITUDE),
            levels=np.zeros(2),
        )

    def learn_in_round(self, x: Floats, classes: Array, distances: Floats) -> None:
        parts = self.layout, self.book, self.memory.rows, self.probe, self._ledger, TUNING
        run(learn_auto, *parts, self.cap, self.options.seed, x, classes, distances)

    def traits(self) -> dict[str, Array]:
        return {"doubt": self._ledger.doubt}

    def arrays(self) -> dict[str, tuple[Array, float, float]]:
        ledger = self._ledger
        return {
            **super().arrays(),
            "latest": (ledger.latest, 0, 2**62),
            "lately": (ledger.lately, 0, 2**62),
            "stray": (ledger.stray, -2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE),
            "levels": (ledger.levels, 0, 1),
        }

    def describe(self, classes: list[Any]) -> dict[str, Any] | None:
        fields = super().describe(classes)
        power = SOFT + (SHARP - SOFT) * (1 - float(self._ledger.levels[ERROR])) ** CALM
        return fields and {
            **fields,
            "credit": self.layout.credit[: self.size].astype(np.float64),
            "power": power,
        }

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        super().start_from(codebook, remembered)
        if codebook.power is not None:
            calm = min(max((codebook.power - SOFT) / (SHARP - SOFT), 0), 1)
            self._ledger.levels[ERROR] = 1 - calm ** (1 / CALM)

    def relabel(self, new_index: Integers) -> None:
        super().relabel(new_index)
        for ages in (self._ledger.latest, self._ledger.lately):
            ages[:] = merged(ages, new_index, np.maximum)

    def is_drifting(self) -> bool:
        return bool(self._ledger.levels[UNREST] > 0.01)
