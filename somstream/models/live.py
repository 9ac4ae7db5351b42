"""The part of a model that changes with every sample."""

from typing import Any

import numpy as np

from somstream.models import freezing
from somstream.models.answers.encoder import Encoder
from somstream.models.learner import Learner
from somstream.models.state import State, fill
from somstream.models.watch import Watch
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.options import Options
from somstream.protocol.samples import Samples

_OWN_THRESHOLDS = 1024  # measurements after a restart, from which the new ones are trusted over the old


class Live:
    """A rule and the watch that is kept on it, with the views of them that can answer."""

    def __init__(self, learner: Learner, options: Options) -> None:
        assert options.memory is not None and options.dim is not None
        self.learner, self._dim = learner, options.dim
        self.watch = Watch(learner.width, options.unit_count, options.memory, options.seed)
        self._inherited: Floats | None = None
        self._draft: Encoder | None = None
        self._complete: Encoder | None = None
        self.classifier: Encoder | None = None
        """What `labelled` returned, for as long as it holds. Any thread may read it."""

    def learn(self, samples: Samples, classes: Array, seen: int) -> None:
        distances = np.empty(samples.count)
        self._draft = self._complete = self.classifier = None
        self.learner.learn(samples, classes, seen, distances)
        self.watch.observe(self.learner.as_rows(samples), classes, distances, seen)

    def expect_labels(self) -> None:
        if self.learner.labels_by_vote:
            self.watch.expect_votes()

    def draft(self, identity: dict[str, Any]) -> Encoder | None:
        """The live units, without what takes long to work out."""
        if self._draft is None:
            self._draft = freezing.draft(self.learner, **identity)
        return self._draft

    def labelled(self, identity: dict[str, Any]) -> Encoder | None:
        """The live units with their labels, which is enough to classify."""
        if (draft := self.draft(identity)) is not None:
            freezing.add_labels(draft, self.learner, self.watch)
        self.classifier = draft
        return draft

    def complete(self, identity: dict[str, Any]) -> Encoder | None:
        """The live model as it would be published."""
        if self._complete is None and (draft := freezing.draft(self.learner, **identity)) is not None:
            codebook = freezing.complete(draft, self.learner, self.watch)
            if self._inherited is not None and self.watch.measured_count < _OWN_THRESHOLDS:
                codebook.thresholds = self._inherited
            self._complete = Encoder(codebook)
        return self._complete

    def start_from(
        self, codebook: Codebook, remembered: Floats | None = None, held: Floats | None = None
    ) -> None:
        """Go on from a codebook, in a `Live` that is new. Real rows, if there are any, fill its memory."""
        self.learner.start_from(codebook, remembered)
        self._inherited = codebook.thresholds
        if held is not None:
            self.watch.held.start_with(held, -1, len(held), real=True)
        if codebook.votes is not None and self.learner.labels_by_vote:
            self.watch.expect_votes()
            units, classes, counts = codebook.votes.T
            share = min(1, self.watch.labelled.slots / max(counts.sum(), 1))
            entries = np.repeat(np.arange(len(counts)), np.ceil(counts * share).astype(np.int64))
            rows = self.learner.stand_ins(codebook, units[entries].astype(np.int64))
            # As lasting as real rows: labels may be scarce, and these may be all that is known of a class.
            self.watch.labelled.start_with(rows, classes[entries].astype(np.int32), len(rows), real=True)

    def relabel(self, new_index: Integers) -> None:
        self._draft = self._complete = self.classifier = None
        self.learner.relabel(new_index)
        self.watch.relabel(new_index)

    def set_memory(self, half_life: float) -> None:
        self._draft = self._complete = self.classifier = None
        self.learner.set_memory(half_life)
        self.watch.set_memory(half_life)

    def state(self) -> State:
        return {"learner": self.learner.state(), "watch": self.watch.state(), "inherited": self._inherited}

    def restore(self, state: State, classes: int) -> None:
        self.learner.restore(state["learner"], classes)
        self.watch.restore(state["watch"], classes)
        if state["inherited"] is not None:
            self._inherited = np.empty(self._dim)
            fill(self._inherited, state["inherited"], "the thresholds", 1e-300, 1e149)
