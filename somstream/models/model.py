"""What every kind of model does: learn, answer, keep versions, and be saved."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import msgspec

from somstream.formats.atomic import written_atomically
from somstream.formats.model_file import SavedModel
from somstream.formats.numbers import STATE_FORMAT
from somstream.formats.sealed import seal
from somstream.models import quality
from somstream.models.answers.encoder import Encoder
from somstream.models.history import History, Shelf
from somstream.models.intake import Intake, require_room_for, require_size
from somstream.models.learner import Learner
from somstream.models.start import starting_codebook
from somstream.models.state import State
from somstream.models.trainer import Event, Trainer
from somstream.protocol.arrays import Floats
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.labels import Label, as_label
from somstream.protocol.limits import DEFAULT_LIMITS, Limits
from somstream.protocol.options import CHANGEABLE, Options, options_to_wire, parse_options
from somstream.protocol.results import Classified, Description, Encoded, Learned, VersionInfo
from somstream.protocol.samples import Samples


class Model(ABC):
    """A model that learns for ever, in this process. Its methods are named after the daemon's ops.

    Any thread may call them; those that change the model take turns.
    """

    kind: ClassVar[str]
    exercises: ClassVar[tuple[tuple[dict[str, Any], int], ...]]
    """Options and numbers of features of small models that, between them, use all the kind's kernels."""

    options: Options
    history: History
    _limits: Limits
    _lock: threading.RLock
    _trainer: Trainer

    def __init__(self, **options: Any) -> None:
        self._set_up(parse_options(self.kind, options), DEFAULT_LIMITS, {})
        self._start_from_options()

    @staticmethod
    @abstractmethod
    def _fill_defaults(options: Any) -> None:
        """Set `memory`, and any other option whose default depends on the rest."""

    @abstractmethod
    def _new_learner(self, first: Samples | None) -> Learner:
        """A rule for the options, whose `dim` is known. `first` is the first batch, if one is at hand."""

    @property
    def seen(self) -> int:
        """How many samples or episodes have been learned."""
        return self._trainer.seen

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
        batch = Batch.read(x, y, episodes, features)
        with self._lock:
            batch = self.intake().check(batch)
            result = self.prepare_result(batch, encode)
            self.absorb(batch)
            return result()

    def prepare_result(self, batch: Batch, encode: bool) -> Callable[[], Learned]:
        """Call it before a checked batch is absorbed. What it returns gives `learn`'s result afterwards."""
        before = self.encoder() if encode and self.history.latest else None

        def result() -> Learned:
            if not (encode and self.history.latest):
                return Learned(self.seen, False)
            codes = (before or self.encoder()).encode_samples(batch.samples)
            return Learned(self.seen, False, codes.version, codes.code, codes.distance, codes.novelty)

        return result

    def intake(self) -> Intake:
        """A checker for the batches to come. It is out of date after any change but absorbing those."""
        return Intake(self.options, self._trainer.ordered, self._trainer.classes, self._limits)

    def absorb(self, batch: Batch) -> list[Event]:
        """Learn a batch that `intake` has passed."""
        with self._lock:
            return self._trainer.absorb(batch)

    def encoder(self, version: str | None = None) -> Encoder:
        """What answers for a version; by default the pinned one, or else the latest."""
        return self.history.encoder(version)

    def live_encoder(self, with_novelty: bool = False) -> Encoder:
        """What classifies for the live model, as it is now."""
        if not with_novelty and (live := self._trainer.live) and (classifier := live.classifier):
            return classifier
        with self._lock:
            return self._trainer.view(with_novelty)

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
            encoder = self.live_encoder("novelty" in (with_ or ()))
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
            trainer, history, options = self._trainer, self.history, options_to_wire(self.options)
            stats: dict[str, Any] = {
                "versions": len(history.infos),
                "versions_published": history.published,
                "drifting": trainer.publisher.drifting,
                "drifts": trainer.drifts,
                "classes": list(trainer.classes),
            }
            if (live := trainer.live) is not None:
                if history.latest:
                    stats |= quality.recent_stats(self.encoder(), live.learner, live.watch)
                stats |= live.learner.stats(trainer.classes)
            shown = {name: value for name, value in options.items() if name not in ("weights", "labels")}
            return Description(self.kind, shown, self.seen, history.latest, history.pinned, stats)

    def recent(self) -> Samples | None:
        """The samples or episodes learned last, oldest first."""
        with self._lock:
            live = self._trainer.live
            return live.learner.as_samples(live.watch.recent()[0]) if live else None

    def agrees_with(self, kind: str, options: Mapping[str, Any]) -> bool:
        """Whether the model is of this kind, and has every option that is given."""
        asked = parse_options(kind, options)
        given = [name for name, value in options.items() if value is not None]
        return kind == self.kind and all(
            getattr(asked, name) == getattr(self.options, name) for name in given
        )

    def publish(self) -> str:
        """Make the live model the latest version, and return its name. Learning is not affected."""
        with self._lock:
            return str(self._trainer.publish().fields["version"])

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
            self._trainer.restart(self.history.codebook(version))
            self.history.latest = version

    def relabel(self, old: Label, new: Label | None) -> bool:
        """Rename a class, merge it into another, or with None retire it. Return whether anything changed."""
        source, target = as_label(old, "old"), as_label(new, "new")
        if source is None:
            raise BadRequest("old must be a label")
        with self._lock:
            return self._trainer.relabel(source, target)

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
            if self._trainer.live is not None and self.options.memory is not None:
                self._trainer.live.set_memory(self.options.memory)

    def start_from(
        self, codebook: Codebook, remembered: Floats | None = None, held: Floats | None = None
    ) -> str:
        """Take up a codebook that was fitted elsewhere, with real rows for its memory, and publish it."""
        with self._lock:
            self.options.dim, self.options.features = codebook.dim, codebook.features
            self._trainer.ordered, self._trainer.seen = codebook.ordered, max(self.seen, codebook.seen)
            self._trainer.restart(codebook, remembered, held)
            return self.publish()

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
            return seal(
                {"kind": self.kind, "options": options_to_wire(self.options), **self._trainer.state(resume)},
                STATE_FORMAT,
            )

    def check_versions(self) -> None:
        """Read every version. One that this model could not have made is a ValueError."""
        for version in self.history.infos:
            self._trainer.require_own(self.history.codebook(version))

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
        self.options, self.history = options, History(shelf)
        self._limits, self._lock = limits, threading.RLock()
        self._trainer = Trainer(options, self.history, self._new_learner)

    def _start_from_options(self) -> None:
        if (codebook := starting_codebook(self.options)) is not None:
            require_room_for(len(codebook.classes), self.options, self._limits)
            self.start_from(codebook)

    def _restore(self, state: State) -> None:
        self._trainer.restore(state)
