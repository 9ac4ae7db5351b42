"""What the `auto` rule learns beside its prototypes, so that its scores rank well and mean what they say."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from somstream.kernels.lvq.blend import (
    BY_VOTE,
    COUNT,
    FLOOR,
    HIGHEST,
    LOWEST,
    NOISE,
    ODDS,
    OPINIONS,
    TOTAL,
    WEIGHT,
    Blend,
)
from somstream.kernels.lvq.curves import HALFWAY, KNOTS, REACH, first_knot, new_terms
from somstream.kernels.lvq.scoring import CHANGED_AT, IS_BALANCED, LAST_LABEL, Scoring
from somstream.kernels.vectors.lanes import WIDTH, aligned, round_up
from somstream.models.answers.blend import (
    CENTER,
    GAIN,
    IS_WORD,
    LARGEST_CELL,
    blend_of,
    class_table,
    lanes_for,
    new_curves,
    paired_columns,
    row_count,
    set_frame,
)
from somstream.models.features.growth import Widening
from somstream.models.features.layout import Layout
from somstream.models.reservoir import LabelledReservoir, merge_classes, rows_within
from somstream.models.scaling import Spread
from somstream.models.state import State, fill
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.labels import Label, label_text
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.options import LvqOptions

_FIRST_LEVELS = 0.6, 0.5, 0.0, 0.02
_GAIN_PER_DEVIATION = 0.6
_WORD_GAIN = HALFWAY / (REACH - 1)  # which makes its u 1
_SETTLING = 256  # samples, after which a round keeps half of the frame
_MOST_KEPT = 0.95
_FAR = 5.0  # times or deviations, beyond which it keeps none
_LEAST_DEVIATION = 1e-60
_WITHHELD_ROWS, _WITHHELD_BYTES, _MIN_WITHHELD_ROWS = 1024, 2**22, 64
_INHERITED_CURVATURE = 100.0  # so that a codebook's exponents are not moved as readily as a new model's


class Scores:
    """The tables grow with the classes, and `scoring` is then another."""

    def __init__(self, options: LvqOptions, layout: Layout) -> None:
        assert options.memory is not None
        self._options, width, units = options, layout.width, options.units
        self._frame = np.zeros((3, width))
        self._frame[GAIN, layout.word_columns], self._frame[IS_WORD, layout.word_columns] = _WORD_GAIN, 1
        self.withheld = LabelledReservoir(_withheld_rows(width), width, options.memory, units)
        self._levels, self._classes = np.array([*_FIRST_LEVELS, 0]), class_table(np.zeros(units), 1)
        self._curvature, self._streak = np.zeros((OPINIONS + 2, OPINIONS)), np.array([0.0, -1, 0, 0])
        self.class_count = 0
        self._allocate(0)

    @staticmethod
    def full_bytes(dim: int, units: int) -> int:
        """But for the tables, which depend on the classes."""
        return LabelledReservoir.full_bytes(_withheld_rows(dim), dim) + 80 * (units + dim)

    @property
    def blend(self) -> Blend:
        return self.scoring.blend

    @property
    def has_begun(self) -> bool:
        """Not while the model has only prototypes that it was given, or that 0.1.0 learned."""
        return bool(self._levels[TOTAL])

    @property
    def _tables(self) -> dict[str, Array]:
        """Views of the classes in use, or of none if they are too many."""
        used = self.class_count if self.class_count <= self.scoring.live.shape[1] else 0
        tables = {"mean": self.blend.curves.table, "live": self.scoring.live, "squares": self.scoring.squares}
        return {name: table[:, :used] for name, table in tables.items()}

    def _allocate(self, lanes: int) -> None:
        curves, units = new_curves(self._frame, lanes), self._options.units
        shape = len(curves.table) + self._frame.shape[1], lanes
        self.scoring = Scoring(
            Blend(curves, self._levels, self._classes),
            aligned(shape, np.float32),
            aligned(shape, np.float32, 1),
            self._curvature,
            self._streak,
            self.withheld.by_class,
            new_terms(curves, units),
            np.zeros((ODDS + 1, units, 1), np.float32),
        )

    def make_room(self, classes: int) -> None:
        """Before the first sample of a class."""
        if (lanes := lanes_for(classes, self._frame.shape[1])) != self.scoring.live.shape[1]:
            before = self._tables
            self._allocate(lanes)
            for name, table in self._tables.items():
                table[:, : before[name].shape[1]] = before[name]
        self.class_count = classes

    def weigh(self, classes: Sequence[Label]) -> None:
        """Apply the option `class_weight`."""
        option, weights = self._options.class_weight, self._classes[:, WEIGHT]
        self._streak[IS_BALANCED] = option == "balanced"
        weights[:] = 1 / np.maximum(self._classes[:, COUNT], 1) if option == "balanced" else 1
        if isinstance(option, dict):
            weights[: len(classes)] = [option.get(label_text(label), 1) for label in classes]

    def refit(self, spread: Spread) -> None:
        """Follow the columns' centers and deviations: slowly, since the knots move too, unless far off."""
        frame, is_word = self._frame, self._frame[IS_WORD] > 0
        varied = np.flatnonzero((spread.deviation > _LEAST_DEVIATION) & ~is_word)
        center, gain = spread.center[varied], _GAIN_PER_DEVIATION / spread.deviation[varied]
        shift, ratio = frame[CENTER, varied] - center, frame[GAIN, varied] / gain
        is_near = (ratio > 1 / _FAR) & (ratio < _FAR) & (np.abs(shift) < _FAR * spread.deviation[varied])
        kept = is_near * min(self._levels[TOTAL] / (self._levels[TOTAL] + _SETTLING), _MOST_KEPT)
        frame[CENTER, varied], frame[GAIN, varied] = center + kept * shift, gain * ratio**kept
        frame[CENTER, is_word] = (spread.rows[:, is_word] == 1).mean(0)
        set_frame(self.blend.curves, frame)

    def frozen(self) -> Blend:
        table = self._tables["mean"]
        copy = new_curves(self._frame, round_up(table.shape[1], WIDTH))
        copy.table[:, : table.shape[1]] = table
        return Blend(copy, self._levels.copy(), self._classes[: self.class_count].copy())

    def describe(self) -> dict[str, Any]:
        if not self.has_begun:
            return {}
        classes, table = self._classes[: self.class_count], self._tables["mean"]
        return {
            "calibration": None,
            "blend": self._levels[:TOTAL].copy(),
            "class_counts": classes[:, COUNT].astype(np.int64),
            "class_weight": classes[:, WEIGHT].copy() if self._options.class_weight else None,
            "curve_frame": self._frame.copy(),
            "curves": table.copy() if table.size else None,
        }

    def start_from(self, codebook: Codebook) -> None:
        self.make_room(classes := len(codebook.classes))
        if codebook.blend is None:
            return
        blend, counts, tables = blend_of(codebook), codebook.class_counts, self._tables
        self._levels[:] = blend.levels
        self._classes[:classes] = blend.classes
        np.fill_diagonal(self._curvature, _INHERITED_CURVATURE)
        self._frame[CENTER], self._frame[GAIN] = codebook.curve_frame[[CENTER, GAIN]]
        set_frame(self.blend.curves, self._frame)
        if codebook.curves is not None and tables["mean"].shape == codebook.curves.shape:
            tables["mean"][:] = tables["live"][: len(codebook.curves)] = blend.curves.table[:, :classes]
            # About what AdaGrad's sums were, had the samples been spread evenly over the knots.
            shares = counts / counts.sum()
            tables["squares"] += min(counts.sum(), self.withheld.horizon) * shares * (1 - shares) / KNOTS

    def begin_with_vote(self, counts: Integers, sure: float) -> None:
        """For prototypes whose unanimous vote has the chance `sure`. The curves have yet to earn a say."""
        miss = np.clip(1 - sure, LOWEST[NOISE], HIGHEST[NOISE])
        odds = (1 - miss) / miss * max(np.count_nonzero(counts) - 1, 1)
        by_vote = max(np.log(odds) / np.log(1 + 1 / FLOOR), LOWEST[BY_VOTE])
        self._levels[:] = by_vote, 0, 0, LOWEST[NOISE], counts.sum()
        weights = 1 / np.maximum(counts, 1) if self._streak[IS_BALANCED] else self._classes[:, WEIGHT]
        self._classes[:] = class_table(counts, weights)
        self._streak[CHANGED_AT] = counts.sum()

    def relabel(self, new_index: Integers) -> None:
        """Classes that merge get the mean of their curves, by their counts."""
        before, counts, kept = self._tables, self._classes[:, COUNT].copy(), np.flatnonzero(new_index >= 0)
        self._classes[:] = class_table(merge_classes(counts, new_index, np.add), 1)
        self._levels[TOTAL], self._streak[[LAST_LABEL, CHANGED_AT]] = self._classes[:, COUNT].sum(), (-1, 0)
        self.withheld.relabel(new_index)
        self.class_count = int(new_index.max()) + 1
        self._allocate(lanes_for(self.class_count, self._frame.shape[1]))
        shares = counts[kept] / np.maximum(self._classes[new_index[kept], COUNT], 1)
        for name, table in self._tables.items():
            if table.size and before[name].size:
                start = name == "squares"
                np.add.at(table.T, new_index[kept], ((before[name][:, kept] - start) * shares).T)

    def _arrays(self) -> dict[str, tuple[Array, Any, Any]]:
        """By their keys in a stored state, with their bounds."""
        tables, classes = self._tables, self._classes[: self.class_count]
        return {
            "mean": (tables["mean"], -LARGEST_CELL, LARGEST_CELL),
            "live": (tables["live"], -LARGEST_CELL, LARGEST_CELL),
            "squares": (tables["squares"], 1, 1e30),
            "frame": (self._frame[:IS_WORD], -1e100, 1e100),
            "levels": (self._levels[:TOTAL], LOWEST, HIGHEST),
            "classes": (classes, 0, MAX_MAGNITUDE),
            "curvature": (self._curvature[:OPINIONS], -1e30, 1e30),
            "streak": (self._streak, -1, 2**62),
        }

    def state(self) -> State:
        arrays = {name: np.ascontiguousarray(array) for name, (array, _, _) in self._arrays().items()}
        return arrays | {"withheld": self.withheld.state()}

    def restore(self, state: State | None, classes: int) -> None:
        """A state of format 1 has none."""
        self.make_room(classes)
        if state is not None:
            for name, (array, low, high) in self._arrays().items():
                fill(array, state[name], f"the scores' {name}", low, high)
            self.withheld.restore(state["withheld"], classes)
            self._levels[TOTAL] = self._classes[:, COUNT].sum()
            set_frame(self.blend.curves, self._frame)

    def widened(self, state: State, widening: Widening) -> State:
        """A narrower model's state, for these new ones. New columns start flat."""
        self.make_room(len(state["classes"]))
        old = np.zeros((3, widening.old.width))
        old[IS_WORD, widening.old.word_columns] = 1
        places = {term: row for row, term in enumerate(_products(old))}
        rows, knots = row_count(self._frame), first_knot(len(paired_columns(self._frame)))
        source = np.full(len(self.scoring.live), -1)  # each row's in the narrower tables
        source[:knots] = [places.get(term, -1) for term in _products(self._frame)]
        source[knots : knots + KNOTS * old.shape[1]] = np.arange(len(places), row_count(old))
        source[rows : rows + old.shape[1]] = np.arange(old.shape[1]) + row_count(old)
        for name, table in self._tables.items():
            if table.size and state[name].size:
                kept = np.flatnonzero(source[: len(table)] >= 0)
                table[kept] = state[name][source[kept]]
        return state | {
            **self._tables,
            "frame": widening.padded(state["frame"], self._frame[:IS_WORD, widening.columns]),
            "withheld": self.withheld.widened(state["withheld"], widening),
        }


def _withheld_rows(width: int) -> int:
    return rows_within(_WITHHELD_ROWS, width, _WITHHELD_BYTES, _MIN_WITHHELD_ROWS)


def _products(frame: Floats) -> list[tuple[int, ...]]:
    """The columns of the bias and of each product, in the order of their rows."""
    pairs = combinations_with_replacement(paired_columns(frame).tolist(), 2)
    return [(), *sorted(pairs, key=lambda pair: pair[::-1])]
