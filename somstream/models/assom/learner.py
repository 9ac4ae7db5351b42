"""The live state of an ASSOM, for all three rules."""

import math
from typing import Any

import numpy as np

from somstream.kernels.assom import auto
from somstream.kernels.assom.rules import RULES, Rule, learn_episodes
from somstream.kernels.assom.search import TOGETHER, new_modules
from somstream.kernels.jit import run
from somstream.kernels.vectors.lanes import WIDTH, aligned
from somstream.kernels.vectors.rows import any_floats
from somstream.models.answers.encoder import Encoder
from somstream.models.answers.metric import parts_of
from somstream.models.answers.subspace import (
    SubspaceSpace,
    ThreadScratch,
    is_orthonormal,
    modules_bytes,
    offsets_of,
)
from somstream.models.learner import Learner, Sizes
from somstream.models.map_rules import lattice_of, schedule_of
from somstream.models.state import State, fill, require, whole
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.options import AssomOptions
from somstream.protocol.samples import Samples

_MIN_KEPT, _MAX_KEPT, _MAX_KEPT_VALUES = 5, 64, 2**15  # samples of a remembered episode, and values in all
_START_WIDTH = 0.25  # of the neighborhood, over the longest side
_DITHER = 1e-12


def _kept_length(usual_length: int, dim: int) -> int:
    return min(max(usual_length, _MIN_KEPT), _MAX_KEPT, max(_MAX_KEPT_VALUES // dim, 1))


def _random_bases(options: AssomOptions, dim: int, rng: np.random.Generator) -> Array:
    """They are made in parts, since the decomposition takes several times the room of its result."""
    bases = np.empty((options.unit_count, options.rank, dim), np.float32)
    for part in parts_of(options.unit_count, options.rank * dim):
        draws = rng.standard_normal((len(bases[part]), dim, options.rank))
        if options.center and options.rank < dim:
            draws -= draws.mean(1, keepdims=True)
        bases[part] = np.linalg.qr(draws)[0].swapaxes(1, 2)
    return bases


class AssomLearner(Learner):
    """An episode is remembered as one row of `kept` samples: padded with NaN, or else thinned evenly."""

    def __init__(self, options: AssomOptions, usual_length: int) -> None:
        assert options.dim is not None and options.memory is not None
        self.options, self._dim, self._step = options, options.dim, 0
        self.kept = _kept_length(usual_length, self._dim)
        self.width = self.kept * self._dim
        self._grid = lattice_of(options)[1]
        rng = np.random.default_rng(options.seed)
        self._set_bases(_random_bases(options, self._dim, rng))
        dither = aligned(self._modules.bases.shape[1:], np.float32)
        dither[:, : self._dim] = _DITHER * rng.standard_normal((options.rank, self._dim))
        tallies, weights = np.zeros((auto.TALLIES, options.unit_count + 1)), aligned(WIDTH, np.float32)
        room = np.zeros(TOGETHER, np.int64), np.zeros(TOGETHER)
        kind, schedule = RULES.index(options.rule), schedule_of(options)
        self._rule = Rule(kind, schedule, tallies, np.zeros(2), dither, weights, *room)
        self.set_memory(options.memory)

    @staticmethod
    def sizes(options: AssomOptions, dim: int, usual_length: int) -> Sizes:
        units, rank = options.unit_count, options.rank
        tallies, lattice, dither = 8 * auto.TALLIES * units, 8 * units * 5, 4 * rank * dim
        rule = modules_bytes(units, rank, dim) + tallies + lattice + dither
        # Twice, since a map classifies with a copy of the modules that have votes.
        return Sizes(
            _kept_length(usual_length, dim) * dim, rule, 2 * SubspaceSpace.full_bytes(units, rank, dim)
        )

    def learn(self, samples: Samples, classes: Array, seen: int, distances: Floats) -> None:
        x, offsets = any_floats(samples.values), offsets_of(samples)
        scratch = self._scratch.scratch_for(offsets)
        arguments = self._modules, scratch, self._grid, self._rule, self._step, x, offsets, distances
        self._step = run(learn_episodes, *arguments)

    def describe(self, classes: list[Any]) -> dict[str, Any]:
        options = self.options
        return {
            "distance": "subspace",
            "scale": np.ones(self._dim),
            "bases": self._bases.astype(np.float64, order="C"),
            "center": options.center,
        }

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        require(is_orthonormal(codebook.bases), "the bases' skew")
        self._set_bases(codebook.bases)
        self._step = codebook.seen
        shares = (codebook.hits + 1.0) / (codebook.hits + 1.0).sum()
        tallies = self._rule.tallies
        tallies[auto.EXPERIENCE, :-1] = codebook.seen * shares
        # Each module counts as needed, for the episodes that it won, until the stream shows otherwise.
        recent = min(codebook.seen, self.options.memory or 0)
        tallies[[auto.WINS, auto.ERROR, auto.SAVING]] = recent * np.append(shares, 1)
        if codebook.thresholds is not None:
            # With no energy on record, a module would leap at the first episodes that its neighbors win.
            error = min(float(codebook.thresholds[0]), 1.0) ** 2
            tallies[auto.ENERGY, :-1], tallies[auto.ENERGY_WEIGHT, :-1] = (1 - error) / self.options.rank, 1

    def set_memory(self, half_life: float) -> None:
        options = self.options
        if options.rule == "auto":
            start_width = _START_WIDTH * max(options.shape) * (2 if self._grid.bubble else 1)
            schedule = self._rule.schedule._replace(
                rate=min(math.log(2) * options.unit_count / half_life, 1.0),
                sigma_start=max(start_width, self._rule.schedule.sigma),
            )
            self._rule = self._rule._replace(schedule=schedule)

    def loss(self, encoder: Encoder, samples: Samples, classes: Array) -> Floats:
        """The tangent of the angle to the subspace: in noise, distances are all too near 1 to compare."""
        distances = encoder.space.match(samples)[1]
        return np.asarray(distances / np.sqrt(1 - np.square(distances) + 1 / self._dim))

    def as_rows(self, samples: Samples) -> Floats:
        offsets = samples.row_offsets()
        lengths = (offsets[1:] - offsets[:-1])[:, None]
        if (lengths == self.kept).all():
            return samples.values.reshape(-1, self.width)
        places = np.arange(self.kept) * np.maximum(lengths, self.kept) // self.kept
        rows: Floats = samples.values.take(offsets[:-1, None] + places, axis=0, mode="clip")
        rows[places >= lengths] = np.nan
        return rows.reshape(-1, self.width)

    def as_samples(self, rows: Floats) -> Samples:
        values = rows.reshape(-1, self._dim)
        present = ~np.isnan(values[:, 0])
        offsets = np.append(0, np.cumsum(present)[self.kept - 1 :: self.kept])
        return Samples(values if present.all() else values[present], offsets=offsets)

    def stand_ins(self, codebook: Codebook, codes: Integers) -> Floats:
        vectors = codebook.bases[:, : self.kept][codes]
        offsets = np.arange(len(codes) + 1) * vectors.shape[1]
        return self.as_rows(Samples(vectors.reshape(-1, self._dim), offsets=offsets))

    def state(self) -> State:
        return {
            "bases": np.ascontiguousarray(self._bases),
            "tallies": self._rule.tallies,
            "streak": self._rule.dwelling,
            "step": self._step,
            "kept": self.kept,
        }

    def restore(self, state: State, classes: int) -> None:
        bases, tallies = np.empty(self._bases.shape, np.float32), self._rule.tallies
        fill(bases, state["bases"], "the bases", -2, 2)
        require(is_orthonormal(bases), "the bases' skew")
        self._set_bases(bases)
        fill(tallies, state["tallies"], "the modules' tallies", 0)
        require((tallies[[auto.ENERGY, auto.ENERGY_WEIGHT]] <= 2).all(), "a module's energy")
        fill(self._rule.dwelling, state["streak"], "the streak", -2, self.options.unit_count)
        whole(int(self._rule.dwelling[auto.LAST_WINNER]), "the last winner", high=self.options.unit_count - 1)
        self._step = whole(state["step"], "the step")

    @property
    def _bases(self) -> Array:
        return self._modules.bases[..., : self._dim]

    def _set_bases(self, bases: Array) -> None:
        self._modules = new_modules(bases, self.options.center)
        self._scratch = ThreadScratch(self._modules)
