"""The LVQ `auto` rule, which needs no run length and takes classes in any order."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from somstream.kernels.jit import bound
from somstream.kernels.lvq.auto import CLEAN_POWER, CLEANNESS_EXPONENT, NOISY_POWER, learn_auto
from somstream.kernels.lvq.drift import ALARM_RATE, CHANGE, ERROR_RATE, GROUPS, LEAD, RATE_WINDOW, Recent
from somstream.kernels.lvq.step import CLASSES
from somstream.kernels.vectors.lanes import aligned
from somstream.kernels.vectors.tiles import FARTHEST, TILE
from somstream.models.answers.prototype_vote import Ballot
from somstream.models.features.growth import Widening
from somstream.models.features.layout import Layout
from somstream.models.learner import Sizes
from somstream.models.lvq.learner import LvqLearner, SavedArray, rank_of
from somstream.models.lvq.scores import Scores
from somstream.models.reservoir import merge_classes
from somstream.models.scaling import Spread
from somstream.models.state import State
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.labels import Label
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.options import LvqOptions

_ROWS_PER_UNIT, _MIN_ROWS = 8, 8192
_DRIFT_ALARM_RATE = 1.2 / RATE_WINDOW  # which takes two alarms, not too far apart
# The publisher asks about drift only now and then. CHANGE takes longer than that to fade to this level,
# so no change is missed between two questions.
_DRIFT_CHANGE = 0.35


class AutoLvqLearner(LvqLearner):
    def __init__(self, options: LvqOptions, layout: Layout) -> None:
        super().__init__(options, layout)
        self._recent = Recent(
            levels=np.zeros(4),
            error_run=np.zeros(options.units, np.float32),
            error_class=np.full(options.units, -1, np.int32),
            last_seen=np.zeros(options.units),
            mean_seen=np.zeros(options.units),
            last_outlier=np.full(self.width, 2 * MAX_MAGNITUDE),
            images=aligned((GROUPS, self.prototypes.tiles.shape[1], TILE), np.float32),
            labels=np.full(GROUPS * TILE, -1, np.int32),
            squared=aligned(TILE, np.float32),
        )
        self.unit_arrays = {"doubt": self._recent.error_run, "accusers": self._recent.error_class}
        self._scores = Scores(options, layout)
        self._learn_auto: Callable[..., None] | None = None

    @staticmethod
    def wanted_rows(units: int) -> int:
        return max(_ROWS_PER_UNIT * units, _MIN_ROWS)

    @classmethod
    def sizes(cls, options: LvqOptions, dim: int) -> Sizes:
        sizes, images = super().sizes(options, dim), 4 * GROUPS * TILE * (rank_of(options, dim) or dim)
        return sizes._replace(
            rule=sizes.rule + images + 24 * options.units + Scores.full_bytes(dim, options.units)
        )

    def learn_in_round(self, x: Floats, classes: Array, seen: int, distances: Floats) -> None:
        if self._learn_auto is None:
            self._begin_scores()
            rule = self.prototypes, self.training, self.reservoir.by_class, self.query, self._recent
            parts = *rule, self._scores.scoring
            compiled = bound(learn_auto, None, *parts, 0.0, self.options.seed, x, classes, distances)
            self._learn_auto = partial(compiled, *parts)
        self._learn_auto(self.glitch_limit, self.options.seed, x, classes, distances)

    def know_classes(self, classes: Sequence[Label]) -> None:
        self._scores.make_room(len(classes))
        self._scores.weigh(classes)
        self._learn_auto = None
        if self.options.class_weight:
            self._begin_scores()

    def _begin_scores(self) -> None:
        """Prototypes that came without scores answer as they did, until they learn or get weights."""
        if self.size and not self._scores.has_begun:
            by_class, sure = self.reservoir.by_class, self.training.calibration[-1, 1]
            self._scores.begin_with_vote(np.maximum(by_class.counts, by_class.kept), sure)

    def follow_spread(self, spread: Spread) -> None:
        self._scores.refit(spread)

    def live_ballot(self, classes: int) -> Ballot:
        return super().live_ballot(classes)._replace(blend=self._scores.blend)

    def ballot(self, weights: Floats, classes: int) -> Ballot:
        return super().ballot(weights, classes)._replace(blend=self._scores.frozen())

    def set_memory(self, half_life: float) -> None:
        super().set_memory(half_life)
        self._scores.withheld.set_half_life(half_life)

    def state(self) -> State:
        return super().state() | {"scores": self._scores.state()}

    def restore(self, state: State, classes: int) -> None:
        super().restore(state, classes)
        self._scores.restore(state.get("scores"), classes)

    def saved_arrays(self) -> dict[str, SavedArray]:
        recent = self._recent
        return {
            **super().saved_arrays(),
            "latest": SavedArray(recent.last_seen, 0, 2**63),
            "lately": SavedArray(recent.mean_seen, 0, 2**63),
            "stray": SavedArray(recent.last_outlier, -2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE, allows_nan=True),
            "rates": SavedArray(recent.levels[:LEAD], 0, 1),
            "lead": SavedArray(recent.levels[LEAD:], -1, 1),
            "witnesses": SavedArray(recent.images, -FARTHEST, FARTHEST),
            "witnesses' labels": SavedArray(recent.labels, -1, self.training.tally[CLASSES] - 1),
        }

    def widened(self, state: State, widening: Widening) -> State:
        images = np.zeros_like(self._recent.images)
        images[:, : state["witnesses"].shape[1]] = state["witnesses"]
        outlier = widening.padded(state["stray"], np.nan)
        scores = self._scores.widened(state["scores"], widening)
        return super().widened(state, widening) | {"stray": outlier, "witnesses": images, "scores": scores}

    @property
    def power(self) -> float:
        cleanness = (1 - self._recent.levels.item(ERROR_RATE)) ** CLEANNESS_EXPONENT
        return NOISY_POWER + (CLEAN_POWER - NOISY_POWER) * cleanness  # type: ignore[no-any-return]

    def describe(self, classes: list[Any]) -> dict[str, Any] | None:
        fields, credit = super().describe(classes), self.credit.astype(np.float64)
        return fields and {**fields, "credit": credit, "power": self.power, **self._scores.describe()}

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        super().start_from(codebook, remembered)
        self._scores.start_from(codebook)
        if codebook.power is not None:  # from which the error rate can be worked back
            cleanness = min(max((codebook.power - NOISY_POWER) / (CLEAN_POWER - NOISY_POWER), 0), 1)
            self._recent.levels[ERROR_RATE] = 1 - cleanness ** (1 / CLEANNESS_EXPONENT)

    def relabel(self, new_index: Integers) -> None:
        recent = self._recent
        for labels in (recent.error_class[: self.size], recent.labels):
            labels[:] = np.append(new_index, -1).take(labels, mode="wrap")
        for ages in (recent.last_seen, recent.mean_seen):
            ages[:] = merge_classes(ages, new_index, np.maximum)
        super().relabel(new_index)
        self._scores.relabel(new_index)

    def is_drifting(self) -> bool:
        levels = self._recent.levels
        return bool(levels[ALARM_RATE] > _DRIFT_ALARM_RATE or levels[CHANGE] > _DRIFT_CHANGE)
