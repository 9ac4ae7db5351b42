"""What every kind of model does: learn, answer, keep versions, and be saved."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from somstream.models import quality
from somstream.models.encoder import Encoder
from somstream.models.history import History, Shelf
from somstream.models.intake import Batch, Intake, require_room_for, require_size
from somstream.models.learner import Learner
from somstream.models.live import Live
from somstream.models.publisher import Publisher
from somstream.models.space import directions
from somstream.models.start import starting_codebook
from somstream.models.state import State, require, whole
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.atomic import written_atomically
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, NotReady
from somstream.protocol.labels import Label, as_label
from somstream.protocol.limits import DEFAULT_LIMITS, Limits
from somstream.protocol.options import CHANGEABLE, Options, PointOptions, options_to_wire, parse_options
from somstream.protocol.results import Classified, Description, Encoded, Learned, VersionInfo
from somstream.protocol.samples import Samples
from somstream.protocol.saved import SavedModel
from somstream.protocol.sealed import seal


class Event(NamedTuple):
    """Something that happened while learning: a new `version`, or `drift`."""

    topic: str
    fields: dict[str, Any]


class Model(ABC):
    """A model that learns for ever, in this process. Its methods are named after the daemon's ops.

    Any thread may call them; those that change the model take turns.
    """

    kind: ClassVar[str]
    exercises: ClassVar[tuple[tuple[dict[str, Any], int], ...]]
    """Options and numbers of features of small models that, between them, use all the kind's kernels."""

    def __init__(self, **options: Any) -> None:
        self._set_up(parse_options(self.kind, options), DEFAULT_LIMITS, {})
        self._start_from_options()

    @staticmethod
    @abstractmethod
    def _fill_defaults(options: Any) -> None:
        """Set `memory`, and any other option whose default depends on the rest."""

    @abstractmethod
    def _new_learner(self, first: Samples | None) -> Learner:
        """A rule for the options, whose `dim` is known. `first` is the first batch, unless state will follow."""

    # Learning

    def learn(
        self,
        x: Any = None,
        y: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        encode: bool = False,
    ) -> Learned:
        """Learn samples or episodes in order, with their labels `y`. A refused batch changes nothing.

        With `encode`, also return what `encode` would have just before; for the first batch, just after.
        """
        with self._lock:
            batch = self.intake().check(x, y, episodes=episodes, features=features)
            served = self.encoder() if encode and self.history.latest else None
            self.absorb(batch)
            if not (encode and self.history.latest):
                return Learned(self.seen, False)
            codes = (served or self.encoder()).encode_samples(batch.samples)
            return Learned(self.seen, False, codes.version, codes.code, codes.distance, codes.novelty)

    def intake(self) -> Intake:
        """A checker for the batches to come. It is out of date after any change but absorbing those."""
        return Intake(self.options, self._ordered, self._classes, self._limits)

    def absorb(self, batch: Batch) -> list[Event]:
        """Learn a batch that `intake` has passed."""
        with self._lock:
            if not batch.samples.count:
                return []
            if self.options.dim is None:
                self.options.dim, self.options.features = (
                    batch.samples.values.shape[1],
                    batch.samples.features,
                )
                self._ordered = batch.samples.ordered
            samples, labels = _learnable(batch)
            if not samples.count:
                return []
            if self._live is None:
                self._live = Live(self._new_learner(samples), self.options)
            events: list[Event] = []
            is_first, start = self.seen == 0 or self.history.latest is None, 0
            while start < samples.count:
                stop = min(samples.count, start + self._publisher.next_tick - self.seen)
                part = self._prepared(samples.part(start, stop))
                self._live.learn(
                    part, self._class_indices(labels and labels[start:stop], stop - start), self.seen
                )
                self.seen += stop - start
                start = stop
                if self.seen == self._publisher.next_tick:
                    events += self._tick(self._live)
            if (
                is_first
                and (self.options.publish == "manual" or self.history.latest is None)
                and self._draft()
            ):
                events.append(self._publish())
            return events

    def _prepared(self, samples: Samples) -> Samples:
        if isinstance(self.options, PointOptions) and self.options.distance == "cosine":
            samples.values = directions(samples.values)
        samples.values = np.require(samples.values, np.float64, "CA")
        return samples

    def _class_indices(self, labels: list[Label | None] | None, count: int) -> Array:
        if not labels or self._live is None:
            return np.full(count, -1, np.int32)
        index = self._class_index
        for label in dict.fromkeys(labels):
            if label is not None and label not in index:
                index[label] = len(self._classes)
                self._classes.append(label)
        if self._classes:
            self._live.expect_labels()
        return np.array([index[label] for label in labels], np.int32)

    def _tick(self, live: Live) -> list[Event]:
        publisher, events = self._publisher, []
        latest = self.history.latest_if_sound()
        if latest and (novel := publisher.look_for_drift(latest, live.learner, live.watch)) is not None:
            events.append(
                Event("drift", {"seen": self.seen, "version": latest.version, "novel_ratio": novel})
            )
            self._drifts += 1
        if self.options.publish == "auto" and publisher.is_due(
            self.seen, latest, self._draft, live.learner, live.watch
        ):
            events.append(self._publish())
        publisher.advance(self.seen, self.options.unit_count, live.watch)
        return events

    # Answering

    def encoder(self, version: str | None = None) -> Encoder:
        """What answers for a version; by default the pinned one, or else the latest."""
        return self.history.encoder(version)

    def live_encoder(self, with_novelty: bool = False) -> Encoder:
        """What classifies for the live model, as it is now."""
        with self._lock:
            live = self._live and (self._live.complete if with_novelty else self._live.labelled)(
                self._identity()
            )
        if live is None:
            raise NotReady("the model has learned nothing yet")
        return live

    def encode(
        self,
        x: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        version: str | None = None,
        with_: Sequence[str] = (),
    ) -> Encoded:
        """Each sample's code, distance and novelty, under a version that the result names."""
        encoder = self.history.encoder(version)
        return encoder.encode_samples(encoder.read(x, episodes, features), with_)

    def classify(
        self,
        x: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        version: str | None = None,
        with_: Sequence[str] = (),
    ) -> Classified:
        """Each sample's label and confidence, from a version, or the pinned one, or else the live model."""
        if version is None and self.history.pinned is None:
            encoder = self.live_encoder("novelty" in with_)
        else:
            encoder = self.history.encoder(version)
        return encoder.classify_samples(encoder.read(x, episodes, features), with_)

    def decode(self, code: Any, version: str, coefficients: Any = None) -> Any:
        """What codes of a version stand for, in the user's units."""
        return self.history.encoder(self.history.require(version)).decode(code, coefficients)

    def codebook(self, version: str | None = None) -> Codebook:
        """A copy of all that a version holds."""
        return self.history.codebook(self.history.encoder(version).version)

    def quality(
        self,
        x: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        version: str | None = None,
    ) -> quality.Quality:
        """A version's quantization error, topographic error, hits and U-matrix on any data."""
        encoder = self.encoder(version)
        measured = quality.measure(encoder, encoder.read(x, episodes, features))
        measured.u_matrix = quality.u_matrix(encoder.codebook)
        return measured

    def describe(self) -> Description:
        """The options, and how the version being served does on the samples learned last."""
        with self._lock:
            history, options = self.history, options_to_wire(self.options)
            stats: dict[str, Any] = {
                "versions": len(history.infos),
                "versions_published": history.published,
                "drifting": self._publisher.drifting,
                "drifts": self._drifts,
                "classes": list(self._classes),
            }
            if self._live is not None:
                if history.latest:
                    stats |= quality.recent_stats(self.encoder(), self._live.learner, self._live.watch)
                stats |= self._live.learner.stats(self._classes)
            shown = {name: value for name, value in options.items() if name not in ("weights", "labels")}
            return Description(self.kind, shown, self.seen, history.latest, history.pinned, stats)

    def recent(self) -> Samples | None:
        """The samples or episodes learned last, oldest first."""
        with self._lock:
            return self._live and self._live.learner.as_samples(self._live.watch.recent()[0])

    def agrees_with(self, kind: str, options: Mapping[str, Any]) -> bool:
        """Whether the model is of this kind, and has every option that is given."""
        asked = parse_options(kind, options)
        given = [name for name, value in options.items() if value is not None]
        return kind == self.kind and all(
            getattr(asked, name) == getattr(self.options, name) for name in given
        )

    # Versions and control

    def publish(self) -> str:
        """Make the live model the latest version, and return its name. Learning is not affected."""
        with self._lock:
            return str(self._publish().fields["version"])

    def versions(self) -> list[VersionInfo]:
        """Oldest first."""
        with self._lock:
            return [msgspec.structs.replace(info) for info in self.history.infos.values()]

    def pin(self, version: str | None) -> None:
        """Answer from this version while learning goes on. None lets go."""
        with self._lock:
            self.history.pinned = None if version is None else self.history.encoder(version).version

    def rollback(self, version: str) -> None:
        """Forget all that was learned after a version, and make it the latest. `seen` goes on counting."""
        with self._lock:
            self._restart(self.history.codebook(version))
            self.history.latest = version

    def relabel(self, old: Label, new: Label | None) -> bool:
        """Rename a class, merge it into another, or with None retire it. Return whether anything changed."""
        source, target = as_label(old, "old"), as_label(new, "new")
        if source is None:
            raise BadRequest("old must be a label")
        with self._lock:
            if source not in self._class_index or source == target or self._live is None:
                return False
            renamed = [target if label == source else label for label in self._classes]
            self._set_classes([label for label in dict.fromkeys(renamed) if label is not None])
            self._live.relabel(np.array([self._class_index[label] for label in renamed]))
            if self._draft():
                self._publish()
            return True

    def prune(self, before: str) -> int:
        """Delete the versions older than one, but not the latest or the pinned. Return how many."""
        with self._lock:
            return self.history.prune(before)

    def configure(self, /, **options: Any) -> None:
        """Change `memory` or `publish` from now on."""
        for name in options:
            if name not in CHANGEABLE:
                raise BadRequest(
                    f"option {name!r:.40} cannot be changed; only {' and '.join(CHANGEABLE)} can"
                )
        asked = parse_options(self.kind, options)
        with self._lock:
            for name in options:
                setattr(self.options, name, getattr(asked, name))
            self._fill_defaults(self.options)
            if self._live is not None and self.options.memory is not None:
                self._live.set_memory(self.options.memory)

    def start_from(
        self, codebook: Codebook, remembered: Floats | None = None, held: Floats | None = None
    ) -> str:
        """Take up a codebook that was fitted elsewhere, with real rows for its memory, and publish it."""
        with self._lock:
            self.options.dim, self.options.features = codebook.dim, codebook.features
            self._ordered, self.seen = codebook.ordered, max(self.seen, codebook.seen)
            self._restart(codebook, remembered, held)
            return self.publish()

    def _identity(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "seen": self.seen,
            "features": self.options.features,
            "ordered": self._ordered,
            "classes": tuple(self._classes),
        }

    def _draft(self) -> Encoder | None:
        return self._live and self._live.draft(self._identity())

    def _publish(self) -> Event:
        info = self.history.add(self.live_encoder(with_novelty=True).codebook)
        return Event("version", info.to_wire())

    def _set_classes(self, classes: Sequence[Label]) -> None:
        self._classes = list(classes)
        self._class_index: dict[Label | None, int] = {
            None: -1,
            **{label: i for i, label in enumerate(classes)},
        }

    def _restart(
        self, codebook: Codebook, remembered: Floats | None = None, held: Floats | None = None
    ) -> None:
        live = Live(self._new_learner(None), self.options)
        live.start_from(codebook, remembered, held)
        self._live: Live | None = live
        self._set_classes(codebook.classes)
        self._publisher.drifting = False
        if self.seen:
            self._publisher.birthday = max(self._publisher.birthday, 4 * codebook.seen)
            self._publisher.advance(self.seen, self.options.unit_count, live.watch)

    # Saving

    def save(self, path: str | os.PathLike[str], *, resume: bool = True) -> None:
        """Write the model and its versions to a private file, which `somstream.load` reads.

        Without `resume`, the raw samples in its memory are left out, and it goes on from its codebook.
        """
        with written_atomically(path) as file:
            file.write(self.to_bytes(resume))

    def to_bytes(self, resume: bool = False) -> bytes:
        """The contents of a model file."""
        with self._lock:
            versions = {version: self.history.shelf[version] for version in self.history.infos}
            return SavedModel(self.state(resume), versions).to_bytes()

    def state(self, resume: bool = True) -> bytes:
        """Everything but the versions' contents, which lie on the shelf."""
        with self._lock:
            live = self._live
            view = None if resume or live is None else live.complete(self._identity())
            return seal(
                {
                    "kind": self.kind,
                    "options": options_to_wire(self.options),
                    "ordered": self._ordered,
                    "classes": self._classes,
                    "seen": self.seen,
                    "drifts": self._drifts,
                    "publisher": msgspec.structs.asdict(self._publisher),
                    "history": self.history.state(),
                    "live": live.state() if resume and live else None,
                    "codebook": view and view.codebook.to_bytes(),
                }
            )

    def __reduce__(self) -> tuple[Any, ...]:
        from somstream.models.kinds import from_bytes

        return from_bytes, (self.to_bytes(resume=True),)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.seen} seen, version {self.history.latest}>"

    @classmethod
    def create(cls, options: Options, limits: Limits, shelf: Shelf, state: State | None = None) -> Self:
        """A model with checked options that keeps its versions on `shelf`: a new one, or a saved one."""
        model = cls.__new__(cls)
        model._set_up(options, limits, shelf)
        if state is None:
            model._start_from_options()
        else:
            model._restore(state)
        return model

    def _set_up(self, options: Options, limits: Limits, shelf: Shelf) -> None:
        require_size(options, options.dim, limits)
        self._fill_defaults(options)
        self.options, self.history, self.seen = options, History(shelf), 0
        self._limits, self._lock, self._publisher = limits, threading.RLock(), Publisher()
        self._live, self._ordered, self._drifts = None, True, 0
        self._set_classes([])

    def _start_from_options(self) -> None:
        if (codebook := starting_codebook(self.options)) is not None:
            require_room_for(len(codebook.classes), self.options, self._limits)
            self.start_from(codebook)

    def _restore(self, state: State) -> None:
        self.seen, self._drifts = (
            whole(state["seen"], "the sample count"),
            whole(state["drifts"], "the drifts"),
        )
        self._ordered = bool(state["ordered"])
        self._set_classes(msgspec.convert(state["classes"], list[Label]))
        require(len(self._class_index) == len(self._classes) + 1, "the list of classes")
        self.history.restore(state["history"])
        if state["live"] is not None:
            require(self.options.dim, "the number of features")
            self._live = Live(self._new_learner(None), self.options)
            self._live.restore(state["live"], len(self._classes))
        elif state["codebook"] is not None:
            self._restart(self.require_own(Codebook.from_bytes(state["codebook"])))
        self._publisher = msgspec.convert(state["publisher"], Publisher)
        self._publisher.next_tick = max(self._publisher.next_tick, self.seen + 1)

    def require_own(self, codebook: Codebook) -> Codebook:
        """Refuse a codebook that this model could not have made, with a ValueError."""
        options = self.options
        ours = (
            self.kind,
            options.dim,
            options.features,
            getattr(options, "shape", None),
            getattr(options, "rank", None),
        )
        rank = None if codebook.bases is None else codebook.bases.shape[1]
        theirs = codebook.kind, codebook.dim, codebook.features, codebook.shape, rank
        require(ours == theirs and codebook.units <= options.unit_count, "a codebook's shape")
        return codebook


def _learnable(batch: Batch) -> tuple[Samples, list[Label | None] | None]:
    """A batch without the samples that have no values."""
    samples, labels = batch.samples, batch.labels
    suspects = np.isnan(samples.values[:, 0])
    if not suspects.any():
        return samples, labels
    kept = np.flatnonzero(~np.isnan(samples.values).all(1))
    return Samples(samples.values[kept]), labels and [labels[row] for row in kept.tolist()]
