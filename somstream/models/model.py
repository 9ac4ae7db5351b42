"""What every kind of model does: learn, answer, keep versions, and be saved."""

import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from time import time as now
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from somstream.formats.atomic import written_atomically
from somstream.formats.model_file import SavedModel
from somstream.formats.numbers import STATE_FORMAT
from somstream.formats.sealed import seal, unseal
from somstream.models.answers.encoder import Encoder
from somstream.models.answers.quality import Quality, measure, u_matrix
from somstream.models.answers.votes import count_votes
from somstream.models.evaluating import Steps, on_given, on_unlearned
from somstream.models.features.changes import reconfigured
from somstream.models.features.layout import Layout
from somstream.models.footprint import BASE_BYTES, Reserve, full_bytes
from somstream.models.history import History, Shelf
from somstream.models.intake import Intake, require_room_for, require_size
from somstream.models.learner import Learner, Sizes
from somstream.models.monitor.live import Monitor
from somstream.models.monitor.scanning import Standard
from somstream.models.state import State, require
from somstream.models.tokens import FULL_BYTES as TOKEN_BYTES
from somstream.models.tokens import Token, Tokens
from somstream.models.trainer import Event, Trainer
from somstream.models.waiting import WaitingSamples
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, Error
from somstream.protocol.evaluation import Evaluated, require_labels, versions_to_ask
from somstream.protocol.incidents import Incident, Scanned, id_of, unknown_incident
from somstream.protocol.labels import Label, as_label, distinct_labels, label_array, label_keys, places_of
from somstream.protocol.limits import DEFAULT_LIMITS, MAX_MAGNITUDE, Limits
from somstream.protocol.options import (
    CHANGEABLE,
    Options,
    PointOptions,
    SomOptions,
    options_to_wire,
    parse_options,
)
from somstream.protocol.results import Classified, Description, Encoded, Learned, VersionInfo
from somstream.protocol.samples import Samples
from somstream.protocol.states import OperatingState, require_name, state_id_of, unknown_state
from somstream.protocol.times import NewRows, TimeMark, seconds_of


class Model(ABC):
    """A model that learns for ever, in this process. Its methods are named after the daemon's ops.

    Any thread may call them; those that change the model take turns.
    """

    kind: ClassVar[str]
    options: Options
    history: History
    tokens: Tokens
    _limits: Limits
    _lock: threading.RLock
    _reserve: Reserve | None
    _reserved: int
    _mark: TimeMark
    _behind: Trainer
    """It lacks the samples that wait. `_trainer` has learned them."""
    _waiting: WaitingSamples
    _intake: Intake | None
    """That of the last `learn`, if nothing has used the trainer since."""

    @staticmethod
    @abstractmethod
    def _fill_defaults(options: Any) -> None:
        """Set `memory`, and any other option whose default depends on the rest."""

    @abstractmethod
    def _new_learner(self, first: Samples | None, layout: Layout) -> Learner:
        """A rule for the options and these columns. `first` is the first batch, if one is at hand."""

    @abstractmethod
    def _sizes(self, dim: int, first: Samples | None) -> Sizes:
        """What `_new_learner` would take with `dim` columns."""

    @property
    def seen(self) -> int:
        """How many samples or episodes have been learned."""
        return max(self._behind.seen, self._waiting.seen)

    @property
    def classes(self) -> list[Label]:
        """The live model's."""
        with self._lock:
            return list(self._caught_up().classes)

    @property
    def _trainer(self) -> Trainer:
        """For any use, so it may be about to change."""
        self._intake = None
        return self._caught_up()

    def _caught_up(self) -> Trainer:
        """The trainer, for a use that changes nothing."""
        waiting = self._waiting
        if waiting.count:
            with self._lock:
                if waiting.count:
                    waiting.teach(self._behind)
        waiting.follows_learn = False
        return self._behind

    def learn(
        self,
        x: Any = None,
        y: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        time: Any = None,
        only_new: bool = False,
        encode: bool = False,
        token: str | None = None,
    ) -> Learned:
        """Learn samples in order, and return how many have been `seen`. A refused batch changes nothing.

        `x` is one sample (a flat array or list, or a dict by feature name) or a batch (a 2-D array, a list
        of samples, or a DataFrame), in which NaN and None are missing values, and a word is a category.
        `features` names an array's columns.
        An ASSOM also takes `episodes`: a 3-D array, or a list of 2-D ones. `y` has a string, an
        integer, a boolean or None for each sample or episode.

        `time` is one for each sample or one for all: Unix seconds, a `datetime` or a `datetime64`. A
        DataFrame's `DatetimeIndex` is its time. It never changes what is learned. With `only_new`, the rows
        up to the latest time given before are `skipped`, so a growing log can be given again and again.

        With `encode`, also return what `encode` would have just before; for the first batch, just after.

        `token` is your own key for these samples. If they come with it again, they are not learned again, and
        the result says `duplicate`. With other samples, it raises `Conflict`.
        """
        is_plain = (
            type(x) is dict and episodes is features is time is token is None and not (only_new or encode)
        )
        if is_plain and (learned := self._learn_classified(x, y)):
            return learned
        batch = Batch.read(x, y, episodes, features, time, self.options.features)
        with self._lock:
            intake, self._intake = self._intake or self.intake(), None  # It must not outlast a failure.
            new = batch = intake.check(batch)
            if token is not None and self.tokens.has_learned(own := Token(token), batch.possible_digests()):
                return msgspec.structs.replace(self.prepare_result(batch, encode, None)(), duplicate=True)
            if encode or only_new or token:
                new, seen = batch.newer_than(NewRows(self.mark())) if only_new else batch, self.seen
                finish = self.prepare_result(batch, encode, batch.count - new.count if only_new else None)
                self.absorb(new)
                self.tokens.add(own.entry(batch.digest(), seen) if token else b"")
                result = finish()
            else:
                if self._waiting.add(batch, self._behind):
                    seen = self._waiting.seen
                else:
                    self.absorb(batch)
                    seen, self._waiting.follows_learn = self._behind.seen, True
                result, self._intake = Learned(seen, False), intake
            if new.times is not None:
                self.note_times(new, now())
            return result

    def _learn_classified(self, x: dict[Any, Any], y: Any) -> Learned | None:
        """A kind may keep the map that it classified last, so that it is not read and checked again."""
        return None

    def mark(self) -> TimeMark:
        """The latest time that the model was given, with the rows that had it: what `only_new` goes by."""
        with self._lock:
            return msgspec.structs.replace(self._mark, features=self.options.features)

    def rewind(self, time: float, latest: float) -> None:
        """Put the mark back to `time`, if it is still at `latest`. Rows from `time` on are then new again."""
        time, latest = seconds_of(time), seconds_of(latest, "latest")
        if not time < latest:
            raise BadRequest(f"time is {time}, and must be before latest, {latest}")
        with self._lock:
            if self._mark.time == latest:
                self._mark = TimeMark(time)

    def note_times(self, batch: Batch, arrived: float) -> None:
        """Move the mark on, for a checked batch that is being learned."""
        if batch.times is not None:
            self._mark.note(batch.samples, batch.times, arrived, self._without_placeholders)

    def _without_placeholders(self, samples: Samples) -> Samples:
        layout = self._trainer.layout or Layout.first(self.options, samples.values.shape[1], samples.features)
        return layout.without_placeholders(samples)

    def prepare_result(self, batch: Batch, encode: bool, skipped: int | None) -> Callable[[], Learned]:
        """Call it before a checked batch is absorbed. What it returns gives `learn`'s result afterwards."""
        before = self.encoder() if encode and self.history.latest else None

        def result() -> Learned:
            learned = Learned(self.seen, False, skipped=skipped)
            if not (encode and self.history.latest):
                return learned
            return learned.with_codes((before or self.encoder()).encode_samples(batch.samples))

        return result

    def intake(self) -> Intake:
        """A checker for the batches to come. It is out of date after any change but absorbing those."""
        trainer = self._trainer
        return Intake(
            self.options,
            trainer.layout,
            trainer.ordered,
            trainer.classes,
            self._limits,
            self._reserve_for,
            not trainer.learner,
        )

    def have_values(self, samples: Samples) -> Array:
        """Which checked samples count as `seen`: those with any value that is not a placeholder."""
        layout = self._trainer.layout
        return np.asarray(
            ~np.isnan((layout.without_placeholders(samples) if layout else samples).values).all(1)
        )

    def absorb(self, batch: Batch) -> list[Event]:
        """Learn a batch that `intake` has passed."""
        with self._lock:
            trainer = self._trainer
            if not (trainer.is_new or batch.samples.levels or ((layout := trainer.layout) and layout.parts)):
                return trainer.absorb(batch)
            return [
                event for _, events in self.absorb_in_steps(batch, lambda: batch.count) for event in events
            ]

    def absorb_in_steps(self, batch: Batch, most: Callable[[], int]) -> Iterator[tuple[int, list[Event]]]:
        """`absorb`, in steps of up to `most()` samples. Yields how many each took, and its events.

        No lock is held between steps, so any thread may take the next. Nothing else may change the model.
        """
        trainer, start, count = self._trainer, 0, batch.count
        is_first, seen = trainer.is_new, trainer.seen
        if trainer.learner is None and count:  # A replayed batch has passed no `intake` of this model.
            samples = batch.samples
            first = trainer.layout or Layout.first(self.options, samples.values.shape[1], samples.features)
            self._reserve_for(samples, len(distinct_labels(batch.labels or ())), first)
        before = trainer.layout
        while start < count:
            stop = min(start + max(most(), 1), count)
            with self._lock:
                events = trainer.absorb(batch.part(start, stop))
                if is_first and stop == count and trainer.seen > seen:
                    events += trainer.publish_first()
            yield stop - start, events
            start = stop
        if (layout := trainer.layout) is not before and layout and layout.parts:
            with suppress(Error):  # This too is for a replay. What has been learned cannot be refused.
                self._reserve_for(None, len(trainer.classes), layout)

    def encoder(self, version: str | None = None) -> Encoder:
        """What answers for a version; by default the pinned one, or else the latest."""
        return self.history.encoder(version)

    def live_encoder(self, with_novelty: bool = False) -> Encoder:
        """What classifies for the live model, as it is now."""
        if not with_novelty and (classifier := self._caught_up().classifier):
            return classifier
        with self._lock:
            return self._trainer.complete() if with_novelty else self._trainer.labelled()

    def encode(
        self,
        x: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        version: str | None = None,
        with_: Sequence[str] = (),
    ) -> Encoded:
        """Each sample's `code` (its nearest unit), `distance`, and `novelty` (over 1 if it is unusual).

        Samples are given as to `learn`. One gets scalars, and a batch gets arrays. The answer is that of
        `version`, or the pinned one, or else the latest, and names it. `with_` can add "missing", "label",
        "second" and, by kind, "state", "position", "residual", "energy" and "coefficients".
        """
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
        """Each sample's `label`, and as `confidence` the chance that it is right.

        Samples are given as to `learn`. The answer is that of `version`, or the pinned one, or else the
        live model. `with_` can add "novelty", "scores" for each of the result's `classes`, and for an LVQ
        "reasons": each feature's push towards the label, in log odds against the class that came second.
        """
        if version is None and self.history.pinned is None:
            return self._classify_live(x, episodes, features, with_)
        encoder = self.history.encoder(version)
        return encoder.classify_samples(encoder.read(x, episodes, features), with_)

    def _classify_live(
        self, x: Any, episodes: Any, features: Sequence[str] | None, with_: Sequence[str]
    ) -> Classified:
        encoder = self.live_encoder("novelty" in (with_ or ()))
        return encoder.classify_samples(encoder.read(x, episodes, features), with_)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        version: str | None = None,
        against: str | None = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
    ) -> Evaluated:
        """A version's `accuracy`, `balanced_accuracy`, `auc`, `log_loss` and `confusion`.

        The rows are `x` with the labels `y`, or else the latest labelled samples that it never learned. The
        version is by default the one that `classify` would use, or with no rows the pinned or the latest.

        With `against`, that version is judged on the same rows, as the result's `against`, and `version` is
        by default the latest.
        """
        require_labels(has_samples := x is not None or episodes is not None, y)
        batch = Batch.read(x, y, episodes, features, None, self.options.features) if has_samples else None
        *_, result = self.evaluate_in_steps(batch, version, against)
        assert result is not None
        return result

    def evaluate_in_steps(self, batch: Batch | None, version: str | None, against: str | None) -> Steps:
        with self._lock:
            trainer, history = self._caught_up(), self.history
            encoders = [
                self.live_encoder() if each is None and batch is not None else history.encoder(each)
                for each in versions_to_ask(version, against, history.latest, history.pinned)
            ]
            if batch is None:
                return on_unlearned(encoders, trainer)
        return on_given(encoders, batch)

    def scan(
        self,
        x: Any,
        time: Any = None,
        version: str | None = None,
        *,
        features: Sequence[str] | None = None,
        cursor: bytes | None = None,
    ) -> Scanned:
        """Judge rows, in order, by a version: each one's `score` and `state`, the `incidents` and `spans`.

        Rows and times are given as to `learn`, and nothing changes. The version is by default the pinned
        one, or else the latest. To scan in parts, give `cursor=b""` with the first, and with each other the
        `cursor` of the last result.
        """
        return self.history.encoder(version).scan(x, time, features=features, cursor=cursor)

    def incidents(self, since: Any = None) -> list[Incident]:
        """The incidents among the samples learned, oldest first; or those that changed `since` a time."""
        seconds = seconds_of(since, "since")
        with self._lock:
            monitor = self._monitor()
            return monitor.incidents(-math.inf if math.isnan(seconds) else seconds) if monitor else []

    def latest_incidents(self) -> list[Incident]:
        """Those that are open, and the last that ended."""
        with self._lock:
            return monitor.latest_incidents() if (monitor := self._monitor()) else []

    def drop_old_incidents(self) -> None:
        """Keep only those on which a later one may depend, for a caller that has taken them as events."""
        with self._lock:
            if monitor := self._monitor():
                monitor.drop_old_incidents()

    def accept(self, incident: int | Incident) -> None:
        """Say that an incident, or the one with this id, was normal. It ends, and its like raises no more."""
        number = id_of(incident)
        with self._lock:
            if (monitor := self._monitor()) is None:
                raise unknown_incident(number)
            monitor.accept(number)

    def states(self) -> list[OperatingState]:
        """The operating states among the samples learned, by id. There are none before 128 samples."""
        with self._lock:
            monitor, trainer = self._monitor(), self._trainer
            return (
                monitor.states.states(trainer.layout, trainer.labelled_rows())
                if monitor and trainer.layout
                else []
            )

    def name_state(self, state: int | OperatingState, name: str | None) -> None:
        """Name an operating state, or the one with this id, for good. None takes the name away."""
        number, text = state_id_of(state), require_name(name)
        with self._lock:
            if (monitor := self._monitor()) is None:
                raise unknown_state(number)
            monitor.states.give_name(number, text)

    def _monitor(self) -> Monitor | None:
        """None until the first sample."""
        if not isinstance(self.options, SomOptions):
            raise BadRequest(f"only a som finds incidents and states, and this model is an {self.kind}")
        if not ((monitor := self._trainer.monitor) or self.options.monitor):
            self.options.require_room_for_monitor()
            raise BadRequest("the model's option monitor is false; configure can turn it on")
        return monitor

    def take_events(self) -> list[Event]:
        """Those that a control has caused."""
        with self._lock:
            return self._behind.take_news()

    def decode(self, code: Any, version: str, coefficients: Any = None) -> Any:
        """What codes of a version stand for, in your units. An ASSOM needs `encode`'s coefficients too."""
        return self.history.encoder(self.history.require(version)).decode(code, coefficients)

    def codebook(self, version: str | None = None) -> Codebook:
        """A copy of all that a version holds; by default the pinned one, or else the latest."""
        return self.history.codebook(self.history.encoder(version).version)

    def quality(
        self,
        x: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        version: str | None = None,
    ) -> Quality:
        """A version's quantization error, topographic error, hits and U-matrix on any data."""
        encoder = self.encoder(version)
        measured = measure(encoder, encoder.read(x, episodes, features))
        measured.u_matrix = u_matrix(encoder.codebook)
        return measured

    def describe(self) -> Description:
        """The options, and how the version being served does on the samples learned last."""
        with self._lock:
            history, options = self.history, options_to_wire(self.options)
            stats = {"versions": len(history.infos), "versions_published": history.published}
            stats |= self._trainer.stats()
            shown = {name: value for name, value in options.items() if name not in ("weights", "labels")}
            if (layout := self._trainer.layout) and layout.inferred:
                shown["types"] = layout.codebook_fields()["types"]
            return Description(self.kind, shown, self.seen, history.latest, history.pinned, stats)

    def recent(self) -> Samples | None:
        """The samples or episodes learned last, oldest first."""
        with self._lock:
            return self._trainer.recent()

    def agrees_with(self, kind: str, options: Mapping[str, Any]) -> bool:
        """Whether the model is of this kind, and has every option that is given."""
        asked = parse_options(kind, options)
        given = [name for name, value in options.items() if value is not None]
        own = {name: getattr(self.options, name, None) for name in given}
        if (types := getattr(asked, "types", None)) and (layout := self._trainer.layout):
            # A model also has the types that its samples showed, and those of features that were added.
            own["types"] = {key: (layout.codebook_fields()["types"] or {}).get(key) for key in types}
        return kind == self.kind and all(getattr(asked, name) == own[name] for name in given)

    def publish(self) -> str:
        """Make a version of the live model, and return its name. Learning is not affected.

        A default SOM's version is annealed further than its live map.
        """
        with self._lock:
            return str(self._trainer.publish().fields["version"])

    def versions(self) -> list[VersionInfo]:
        """Each version's name, the samples that it had `seen`, and its Unix `time`, oldest first."""
        with self._lock:
            return [msgspec.structs.replace(info) for info in self.history.infos.values()]

    def pin(self, version: str | None) -> None:
        """Answer from this version while learning goes on. None lets go."""
        with self._lock:
            self._trainer.pin(version)

    def rollback(self, version: str) -> None:
        """Forget all that was learned after a version, and make it the latest. `seen` goes on counting."""
        with self._lock:
            book = self.history.codebook(version)
            if book.parts is not None:  # After an earlier rollback, it may be wider than the live model.
                self._reserve_for(None, len(book.classes), Layout.of(book))
            self._trainer.rollback(book)
            self.tokens.forget_from(book.seen)

    def relabel(self, old: Label, new: Label | None) -> bool:
        """Rename or merge a class, or with None retire it, and publish. Return whether anything changed."""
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
        """Change the options `memory`, `publish`, `missing`, `monitor`, `margin` and `class_weight`.

        None gives the default. `features` adds those that the model lacks, after its own, with their `types`.
        What was learned stays.
        """
        for name in options:
            if name not in CHANGEABLE:
                raise BadRequest(f"option {name!r:.40} cannot be changed; only {', '.join(CHANGEABLE)} can")
        of_features: dict[str, Any] = {
            name: options.pop(name) for name in ("features", "types", "missing") if name in options
        }
        rule = {"rule": self.options.rule} if "class_weight" in options else {}
        asked = parse_options(self.kind, options | rule)
        with self._lock:
            self._caught_up()  # under the options that they came under
            placeholders = getattr(self.options, "missing", None)
            if "monitor" in options:
                self._reserve_for_monitor(options["monitor"])
            if of_features:
                self._change_features(of_features)
            for name in options:
                setattr(self.options, name, getattr(asked, name))
            self._fill_defaults(self.options)
            assert self.options.memory is not None
            if options.keys() - {"monitor", "margin", "class_weight"} or not (options or of_features):
                self._trainer.set_memory(self.options.memory)
            self._trainer.apply_monitor_options()
            if "class_weight" in options:
                self._trainer.apply_classes()
            # A version has its own of these, and a steady stream might not bring another for long.
            is_outdated = "class_weight" in options or getattr(self.options, "missing", None) != placeholders
            if is_outdated and self.options.publish == "auto" and self._trainer.draft():
                self.publish()

    def _reserve_for_monitor(self, asked: bool | None) -> None:
        """Refuse to turn it on, before anything has changed, if there is no room for it."""
        options = self.options
        assert isinstance(options, SomOptions)
        if asked:
            options.require_room_for_monitor()
        before, options.monitor = options.monitor, asked
        try:
            self._fill_defaults(options)
            self._reserve_for(None, len(self._trainer.classes), self._trainer.layout)
        finally:
            options.monitor = before

    def _change_features(self, given: Mapping[str, Any]) -> None:
        options, trainer = self.options, self._trainer
        if not isinstance(options, PointOptions):
            raise BadRequest(f"option {next(iter(given))} cannot be changed in an {self.kind} model")
        changed = options.with_changes(given)
        layout = reconfigured(trainer.layout, changed) if trainer.learner and trainer.layout else None
        if layout := layout or _first_layout(changed):
            require_size(changed, max(layout.count, layout.width), self._limits)
            self._reserve_for(None, len(trainer.classes), layout)
        for name in ("dim", "features", "types", "missing"):
            setattr(options, name, getattr(changed, name))
        trainer.set_layout(layout)

    def start_from(
        self, codebook: Codebook, remembered: Floats | None = None, held: Floats | None = None
    ) -> str:
        """Take up a codebook that was fitted elsewhere, with real rows for its memory, and publish it."""
        with self._lock:
            self.options.dim, self.options.features = codebook.dim, codebook.features
            first = Layout.first(self.options, codebook.dim, codebook.features)
            self._trainer.layout = replace(first, blank=frozenset())
            self._trainer.ordered, self._trainer.seen = codebook.ordered, max(self.seen, codebook.seen)
            self._trainer.restart(codebook, remembered, held)
            return self.publish()

    def save(
        self, path: str | os.PathLike[str], *, resume: bool | None = None, version: str | None = None
    ) -> None:
        """Write the model and its versions to a private file, which `somstream.load` reads.

        With `resume`, the default unless `version` is given, the file has the samples in the model's memory,
        so that it goes on exactly. Without, it goes on from its codebook. That does not make it anonymous:
        the units of an early version, and any unit that has won few samples, can be samples as they came.

        With `version`, the file has that version and nothing else, which is the least that can be shared.
        """
        saved = self._saved_at_once(version is None if resume is None else resume, version)
        with written_atomically(path) as file:
            saved.write(file)

    def to_bytes(self, resume: bool = False, *, version: str | None = None) -> bytes:
        """The contents of the file that `save` writes."""
        return self._saved_at_once(resume, version).to_bytes()

    def saved(self, resume: bool = False, version: str | None = None) -> SavedModel:
        """The model as it is now, for any thread to write later. Only then are the versions read."""
        if resume and version is not None:
            raise BadRequest("give resume or version, not both: a version has no memory to resume from")
        with self._lock:
            state = self.state(resume) if version is None else self._state_at(self.history.codebook(version))
            return SavedModel(state, self.history.contents(version))

    def _saved_at_once(self, resume: bool, version: str | None) -> SavedModel:
        """One that a `prune` on another thread cannot spoil. In process, this copies no version."""
        with self._lock:
            saved = self.saved(resume, version)
            saved.versions = dict(saved.versions)
            return saved

    def _state_at(self, book: Codebook) -> bytes:
        options = options_to_wire(self.options)
        if "weights" in options:  # They are of another moment, but LVQ's rules ask whether there were any.
            options["weights"] = book.weights.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).tolist()
            options["labels"] = None if book.labels is None else book.labels.tolist()
        if weights := self._trainer.class_weight_at(book.version):
            options["class_weight"] = weights
        return seal({"kind": self.kind, "options": options} | self._trainer.state_at(book), STATE_FORMAT)

    def state(self, resume: bool = True) -> bytes:
        """Everything but the versions' contents, which lie on the shelf."""
        with self._lock:
            return seal(self.state_fields(resume), STATE_FORMAT)

    def state_fields(self, resume: bool = True) -> State:
        """What `state` seals. Its arrays may be the model's own, so store them before the next change."""
        with self._lock:
            state = self._trainer.state(resume) | {"mark": msgspec.structs.asdict(self._mark)}
            state |= {"tokens": self.tokens.entries()} if self.tokens.count else {}
            return {"kind": self.kind, "options": options_to_wire(self.options)} | state

    def check_versions(self) -> None:
        """Read every version. One that this model could not have made is a ValueError."""
        for version in self.history.infos:
            book = self._trainer.require_own(self.history.codebook(version))
            require_size(self.options, book.dim, self._limits)
            if book.monitor is not None:
                Standard.from_array(book.monitor, version)

    def __getstate__(self) -> bytes:
        """A model is pickled and copied as its file, which later releases can read."""
        return self.to_bytes(resume=True)

    def __setstate__(self, data: bytes) -> None:
        saved = SavedModel.from_bytes(data)
        state = unseal(saved.state, STATE_FORMAT, "the pickled model")
        self._set_up(parse_options(self.kind, state["options"]), DEFAULT_LIMITS, saved.versions, state)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.seen} seen, version {self.history.latest}>"

    @classmethod
    def create(
        cls,
        options: Options,
        limits: Limits,
        shelf: Shelf,
        state: State | None = None,
        reserve: Reserve | None = None,
    ) -> Self:
        """A model with checked options that keeps its versions on `shelf`: a new one, or a saved one."""
        model = cls.__new__(cls)
        model._set_up(options, limits, shelf, state, reserve=reserve)
        return model

    def _init_from(self, arguments: dict[str, Any]) -> None:
        """Set up from the `locals()` of a kind's `__init__`, whose parameters are its options."""
        given = {name: value for name, value in arguments.items() if name not in ("self", "unknown")}
        self._set_up(parse_options(self.kind, given | arguments["unknown"]), DEFAULT_LIMITS, {})

    def _set_up(
        self,
        options: Options,
        limits: Limits,
        shelf: Shelf,
        state: State | None = None,
        ordered: bool = True,
        reserve: Reserve | None = None,
    ) -> None:
        """Go on from a saved `state`, or from any `weights` in the options. `ordered` is their codebook's."""
        require_size(options, options.dim, limits)
        if (layout := _first_layout(options)) and state is not None:
            if state.get("layout") is not None:
                layout = layout.restored(state["layout"])
                require(not layout.parts or getattr(options, "distance", None) == "euclidean", "the distance")
            elif state["live"] is not None or state["codebook"] is not None:  # In format 1, all are numbers.
                layout = replace(layout, blank=frozenset())
        require_size(options, layout.width if layout else None, limits)
        self._fill_defaults(options)
        self.options, self.history = options, History(shelf)
        self._limits, self._lock = limits, threading.RLock()
        self._reserve, self._reserved = reserve, 0
        self._mark = msgspec.convert((state or {}).get("mark", {}), TimeMark)
        self.tokens = Tokens()
        self.tokens.add((state or {}).get("tokens", b""))
        self._has_room_for_tokens = bool(self.tokens.count)
        if state is not None:
            self._note_sizes(state)
        classes = state["classes"] if state else getattr(options, "labels", None) or ()
        self._reserve_for(None, len(classes), layout)
        self._waiting, self._intake = WaitingSamples(), None
        self._behind = Trainer(options, self.history, self._new_learner, layout)
        if state is not None:
            self._trainer.restore(state)
        elif isinstance(options, PointOptions) and options.weights is not None:
            self._start_from_weights(options, ordered)

    def _start_from_weights(self, options: PointOptions, ordered: bool) -> None:
        weights = np.array(options.weights, np.float64)
        codebook = Codebook(
            kind=options.kind,  # type: ignore[arg-type]
            seen=0,  # which tells a rule that the scale and hits are only placeholders
            features=options.features,
            ordered=ordered,
            distance=options.distance,
            scale=np.ones(weights.shape[1]),
            weights=weights,
            hits=np.ones(len(weights), np.int64),
        )
        labelled = {unit: label for unit, label in enumerate(options.labels or ()) if label is not None}
        if labelled:
            index = places_of(distinct := distinct_labels(labelled.values()))
            require_room_for(len(distinct), options, self._limits)
            classes = [index[key] for key in label_keys(list(labelled.values()))]
            codebook.classes, codebook.labels = tuple(distinct), label_array(options.labels or ())
            codebook.votes = count_votes(np.array(list(labelled)), np.array(classes))
        self.start_from(codebook)

    def _note_sizes(self, state: State) -> None:  # noqa: B027
        """Take from a saved state whatever decides the rule's size, besides the options."""

    def reserve_for_tokens(self) -> None:
        """Refuse a model's first token if there is no room for all that may follow."""
        if not self._has_room_for_tokens and self._reserve:
            self._reserve(self._reserved + TOKEN_BYTES)
            self._reserved += TOKEN_BYTES
        self._has_room_for_tokens = True

    def _reserve_for(self, first: Samples | None, classes: int, layout: Layout | None) -> None:
        """Have memory set aside for the full model, as far as its columns and a first batch tell its size."""
        if self._reserve is None:
            return
        options, size = self.options, BASE_BYTES
        first = None if first is None or self._trainer.learner else first
        if layout is not None:
            size = full_bytes(options, self._sizes(layout.width, first), classes, self._limits, layout)
        if (size := size + TOKEN_BYTES * self._has_room_for_tokens) > self._reserved:
            self._reserve(size)
            self._reserved = size


def _first_layout(options: Options) -> Layout | None:
    return None if options.dim is None else Layout.first(options, options.dim, options.features)
