"""A model's life: it takes in batches, publishes at the right moments, and starts again from a version."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from somstream.formats.versions import version_from_bytes, version_to_bytes
from somstream.models.answers.encoder import Encoder
from somstream.models.answers.space import directions
from somstream.models.history import History
from somstream.models.learner import Learner
from somstream.models.live import Live
from somstream.models.publisher import Publisher
from somstream.models.state import State, require, whole
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import NotReady
from somstream.protocol.labels import Label
from somstream.protocol.options import Options, PointOptions
from somstream.protocol.samples import Samples

_PIECE = 2**17  # values that are converted and learned at a time, so that they stay in the cache


class Event(NamedTuple):
    """Something that happened while learning: a new `version`, or `drift`."""

    topic: str
    fields: dict[str, Any]


class Trainer:
    """All of a model that changes. It is for one thread at a time."""

    def __init__(
        self, options: Options, history: History, new_learner: Callable[[Samples | None], Learner]
    ) -> None:
        self.options, self.history, self._new_learner = options, history, new_learner
        self.seen = self.drifts = 0
        self.ordered = True
        self.classes: list[Label] = []
        self.live: Live | None = None
        self.publisher = Publisher()
        self._class_index: dict[Label | None, int] = {None: -1}

    def absorb(self, batch: Batch) -> list[Event]:
        if not batch.samples.count:
            return []
        if self.options.dim is None:
            self.options.dim, self.options.features = batch.samples.values.shape[1], batch.samples.features
            self.ordered = batch.samples.ordered
        batch = _learnable(batch)
        samples, labels = batch.samples, batch.labels
        if not (count := samples.count):
            return []
        live = self.live = self.live or Live(self._new_learner(samples), self.options)
        events: list[Event] = []
        is_first, start = self.seen == 0 or self.history.latest is None, 0
        most = max(_PIECE * count // samples.values.size, 1)
        while start < count:
            stop = min(count, start + most, start + self.publisher.next_tick - self.seen)
            classes = (
                self._class_indices(labels[start:stop], live)
                if labels
                else np.full(stop - start, -1, np.int32)
            )
            live.learn(self._prepared(samples.part(start, stop)), classes, self.seen)
            self.seen += stop - start
            start = stop
            if self.seen == self.publisher.next_tick:
                events += self._tick(live)
        if is_first and (self.options.publish == "manual" or self.history.latest is None) and self.draft():
            events.append(self.publish())
        return events

    def draft(self) -> Encoder | None:
        """The live units alone, if there are any yet."""
        return self.live.draft(self._identity()) if self.live else None

    def view(self, complete: bool) -> Encoder:
        """The live model: enough of it to classify, or all that a version would hold."""
        live = self.live
        view = (live.complete if complete else live.labelled)(self._identity()) if live else None
        if view is None:
            raise NotReady("the model has learned nothing yet")
        return view

    def publish(self) -> Event:
        return Event("version", self.history.add(self.view(complete=True).codebook).to_wire())

    def relabel(self, old: Label, new: Label | None) -> bool:
        if old not in self._class_index or old == new or self.live is None:
            return False
        renamed = [new if label == old else label for label in self.classes]
        self._set_classes([label for label in dict.fromkeys(renamed) if label is not None])
        self.live.relabel(np.array([self._class_index[label] for label in renamed]))
        if self.draft():
            self.publish()
        return True

    def restart(
        self, codebook: Codebook, remembered: Floats | None = None, held: Floats | None = None
    ) -> None:
        """Forget everything, and go on from a codebook."""
        live = Live(self._new_learner(None), self.options)
        live.start_from(codebook, remembered, held)
        self.live = live
        self._set_classes(codebook.classes)
        self.publisher.drifting = False
        if self.seen:
            self.publisher.birthday = max(self.publisher.birthday, 4 * codebook.seen)
            self.publisher.advance(self.seen, self.options.unit_count, live.watch)

    def require_own(self, codebook: Codebook) -> Codebook:
        """Refuse a codebook that this model could not have made, with a ValueError."""
        options = self.options
        shape, rank = getattr(options, "shape", None), getattr(options, "rank", None)
        theirs = codebook.kind, codebook.dim, codebook.features, codebook.shape
        require(theirs == (options.kind, options.dim, options.features, shape), "a codebook's shape")
        require(codebook.units <= options.unit_count, "a codebook's size")
        require(rank == (None if codebook.bases is None else codebook.bases.shape[1]), "a codebook's rank")
        return codebook

    def state(self, resume: bool) -> State:
        """Without `resume`, a codebook stands in for the live state, which holds raw samples."""
        return {
            "ordered": self.ordered,
            "classes": self.classes,
            "seen": self.seen,
            "drifts": self.drifts,
            "publisher": msgspec.structs.asdict(self.publisher),
            "history": self.history.state(),
            "live": self.live.state() if resume and self.live else None,
            "codebook": version_to_bytes(self.view(complete=True).codebook)
            if not resume and self.draft()
            else None,
        }

    def restore(self, state: State) -> None:
        self.seen, self.drifts = (
            whole(state["seen"], "the sample count"),
            whole(state["drifts"], "the drifts"),
        )
        self.ordered = bool(state["ordered"])
        self._set_classes(msgspec.convert(state["classes"], list[Label]))
        require(len(self._class_index) == len(self.classes) + 1, "the list of classes")
        self.history.restore(state["history"])
        if state["live"] is not None:
            require(self.options.dim, "the number of features")
            self.live = Live(self._new_learner(None), self.options)
            self.live.restore(state["live"], len(self.classes))
        elif state["codebook"] is not None:
            self.restart(self.require_own(version_from_bytes(state["codebook"])))
        self.publisher = msgspec.convert(state["publisher"], Publisher)
        self.publisher.next_tick = max(self.publisher.next_tick, self.seen + 1)

    def _prepared(self, samples: Samples) -> Samples:
        if isinstance(self.options, PointOptions) and self.options.distance == "cosine":
            samples.values = directions(samples.values)
        if samples.values.dtype != np.float64 or not samples.values.flags.aligned:
            samples.values = samples.values.astype(np.float64)
        return samples

    def _class_indices(self, labels: list[Label | None], live: Live) -> Array:
        index = self._class_index
        for label in dict.fromkeys(labels):
            if label is not None and label not in index:
                index[label] = len(self.classes)
                self.classes.append(label)
        if self.classes:
            live.expect_labels()
        return np.array([index[label] for label in labels], np.int32)

    def _set_classes(self, classes: Sequence[Label]) -> None:
        self.classes = list(classes)
        self._class_index = {None: -1, **{label: index for index, label in enumerate(classes)}}

    def _tick(self, live: Live) -> list[Event]:
        publisher, seen, events = self.publisher, self.seen, []
        latest = self.history.latest_if_sound()
        if latest and (novel := publisher.look_for_drift(latest, live.learner, live.watch)) is not None:
            events.append(Event("drift", {"seen": seen, "version": latest.version, "novel_ratio": novel}))
            self.drifts += 1
        if self.options.publish == "auto" and publisher.is_due(
            seen, latest, self.draft, live.learner, live.watch
        ):
            events.append(self.publish())
        publisher.advance(seen, self.options.unit_count, live.watch)
        return events

    def _identity(self) -> dict[str, Any]:
        return {
            "kind": self.options.kind,
            "seen": self.seen,
            "features": self.options.features,
            "ordered": self.ordered,
            "classes": tuple(self.classes),
        }


def _learnable(batch: Batch) -> Batch:
    """A batch without the samples that have no values."""
    values = batch.samples.values
    if not np.isnan(values[:, 0].min()):
        return batch
    return batch.take(np.flatnonzero(~np.isnan(values).all(1)))
