"""The LVQ `auto` rule, which needs no run length and takes classes in any order."""

from typing import Any

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.lvq.auto import CALM, SHARP, SOFT, learn_auto
from somstream.kernels.lvq.credit import ALARMS, ERROR, LEAD, UPHEAVAL, WINDOW, Ledger
from somstream.kernels.lvq.label_change import SETS, Witnesses
from somstream.kernels.lvq.step import CLASSES
from somstream.kernels.vectors.lanes import aligned
from somstream.kernels.vectors.tiles import FARTHEST, TILE
from somstream.models.lvq.learner import Bounded, PrototypeLearner
from somstream.models.lvq.memory import merged
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.options import LvqOptions

_ROWS_PER_UNIT = 8
_FEWEST_ROWS = 8192
_DRIFTING = 1.2 / WINDOW  # alarms for each sample
_FRESH = 0.35  # an upheaval takes longer to fade to this than the publisher takes between two looks


class AutoLearner(PrototypeLearner):
    def __init__(self, options: LvqOptions) -> None:
        super().__init__(options, max(_ROWS_PER_UNIT * options.units, _FEWEST_ROWS), learns_metric=True)
        self._witnesses = Witnesses(
            tiles=aligned((SETS, self.layout.tiles.shape[1], TILE), np.float32),
            labels=np.full(SETS * TILE, -1, np.int32),
            squared=aligned(TILE, np.float32),
        )
        self._ledger = Ledger(
            doubt=np.zeros(options.units, np.float32),
            accusers=np.full(options.units, -1, np.int32),
            latest=np.zeros(options.units),
            lately=np.zeros(options.units),
            stray=np.full(self.width, 2 * MAX_MAGNITUDE),
            levels=np.zeros(4),
        )

    def learn_in_round(self, x: Floats, classes: Array, distances: Floats) -> None:
        parts = self.layout, self.book, self.memory.rows, self.probe, self._ledger, self._witnesses
        run(learn_auto, *parts, self.cap, self.options.seed, x, classes, distances)

    def traits(self) -> dict[str, Array]:
        return {"doubt": self._ledger.doubt, "accusers": self._ledger.accusers}

    def arrays(self) -> dict[str, Bounded]:
        ledger, witnesses = self._ledger, self._witnesses
        return {
            **super().arrays(),
            "latest": Bounded(ledger.latest, 0, 2**63),
            "lately": Bounded(ledger.lately, 0, 2**63),
            "stray": Bounded(ledger.stray, -2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE, gaps=True),
            "rates": Bounded(ledger.levels[:LEAD], 0, 1),
            "lead": Bounded(ledger.levels[LEAD:], -1, 1),
            "witnesses": Bounded(witnesses.tiles, -FARTHEST, FARTHEST),
            "witnesses' labels": Bounded(witnesses.labels, -1, self.book.tally[CLASSES] - 1),
        }

    def describe(self, classes: list[Any]) -> dict[str, Any] | None:
        fields, calm = super().describe(classes), (1 - float(self._ledger.levels[ERROR])) ** CALM
        credit = self.layout.credit[: self.size].astype(np.float64)
        return fields and {**fields, "credit": credit, "power": SOFT + (SHARP - SOFT) * calm}

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        super().start_from(codebook, remembered)
        if codebook.power is not None:
            calm = min(max((codebook.power - SOFT) / (SHARP - SOFT), 0), 1)
            self._ledger.levels[ERROR] = 1 - calm ** (1 / CALM)

    def relabel(self, new_index: Integers) -> None:
        ledger = self._ledger
        for labels in (ledger.accusers[: self.size], self._witnesses.labels):
            labels[:] = np.append(new_index, -1).take(labels, mode="wrap")
        for ages in (ledger.latest, ledger.lately):
            ages[:] = merged(ages, new_index, np.maximum)
        super().relabel(new_index)

    def is_drifting(self) -> bool:
        levels = self._ledger.levels
        return bool(levels[ALARMS] > _DRIFTING or levels[UPHEAVAL] > _FRESH)
