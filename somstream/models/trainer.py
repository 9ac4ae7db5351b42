"""The live model: it learns batches, is frozen into versions, and can start again from one."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from somstream.formats.versions import version_from_bytes, version_to_bytes
from somstream.kernels.jit import read_only
from somstream.models.answers.encoder import Encoder
from somstream.models.answers.quality import stats_on
from somstream.models.answers.space import directions
from somstream.models.answers.votes import count_votes, majority_labels
from somstream.models.context_fitting import are_contexts_stale, next_contexts
from somstream.models.features.contexts import Contexts
from somstream.models.features.growth import Growth, Widening
from somstream.models.features.layout import Layout
from somstream.models.history import History
from somstream.models.kept_samples import KeptSamples
from somstream.models.learner import Learner
from somstream.models.lineage import Lineage
from somstream.models.monitor.live import Monitor
from somstream.models.monitor.scanning import Standard
from somstream.models.monitor.states.names import Labelled
from somstream.models.novelty import MIN_DISTANCES, novelty_thresholds
from somstream.models.publisher import Publisher
from somstream.models.resent import ResentRows
from somstream.models.reservoir import some_of
from somstream.models.rounds import RoundLearner
from somstream.models.scaling import UNSCALED
from somstream.models.state import State, fill, require, whole
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook, parts_fit
from somstream.protocol.errors import Damaged, NotReady
from somstream.protocol.labels import (
    Label,
    LabelKey,
    distinct_labels,
    label_key,
    label_keys,
    label_of,
    label_text,
    places_of,
)
from somstream.protocol.options import AssomOptions, LvqOptions, Options, SomOptions
from somstream.protocol.samples import Samples, require_numbers

_FLOAT64 = np.dtype(np.float64)
_VALUES_AT_A_TIME = 2**17  # converted and learned together, so that they stay in the CPU's cache
_HIT_ROWS_PER_UNIT, _MIN_HIT_ROWS = 12, 2048  # on which a version's hits are counted
_DISTANCES_TO_RECALIBRATE = 1024  # measured after a restart, before its codebook's thresholds give way


class Event(NamedTuple):
    """Something that happened while learning: a new `version` or `state`, `drift`, or an `incident`."""

    topic: str
    fields: dict[str, Any]


class Trainer:
    """All of a model that changes as it learns. It is for one thread at a time, which `Model` sees to.

    It can be frozen to three degrees, each costlier than the last: `draft`, `labelled` and `complete`.
    Each is kept until the next change.
    """

    learner: Learner | None
    kept: KeptSamples
    monitor: Monitor | None
    """Once it has been turned on, it stays to keep the incidents."""
    classifier: Encoder | None
    """What `labelled` returned, while that is up to date. Any thread may read this without the lock."""
    _draft: Encoder | None
    _complete: Encoder | None
    _inherited_thresholds: Floats | None
    _inherited_contexts: Contexts | None
    """Both are of the codebook that it went on from. Later columns go after that one's, so they still fit."""
    _class_index: dict[LabelKey, int]
    _new_features: list[int]
    """Those that were added, for as long as most held rows lack them, or few have been measured."""

    def __init__(
        self,
        options: Options,
        history: History,
        new_learner: Callable[[Samples | None, Layout], Learner],
        layout: Layout | None,
    ) -> None:
        self.options, self.history, self._new_learner = options, history, new_learner
        self.monitor, self.layout = None, layout
        self.seen = self.drifts = 0
        self.ordered = True
        self.publisher, self.lineage, self.resent = Publisher(), Lineage(), ResentRows(options.unit_count)
        self._set_classes([])
        self._set_learner(None)  # until the number of features is known

    @property
    def layout(self) -> Layout | None:
        """None until the features are known."""
        return self.history.live.layout

    @layout.setter
    def layout(self, layout: Layout | None) -> None:
        self.history.live.layout = layout
        if self.monitor and layout:
            self.monitor.set_layout(layout)

    @property
    def is_new(self) -> bool:
        """Whether the next batch counts as the first, after which `publish_first` is due."""
        return self.seen == 0 or self.history.latest is None

    @property
    def is_published(self) -> bool:
        """Whether nothing was learned since the latest version, whose answers it must then give to the bit.

        Otherwise prototypes vote in the rule's own frame, which costs no preparing but rounds differently.
        """
        latest, learner = self.history.infos.get(self.history.latest or ""), self.learner
        return latest is not None and latest.seen in (self.seen, learner and learner.age)

    def absorb(self, batch: Batch) -> list[Event]:
        """Learn any part of a checked batch. Columns are added at the very row that first needs them."""
        if self.learner is None and batch.count:
            self._begin(batch)
        if (learner := self.learner) is None or (layout := self.layout) is None:
            return []
        batch = _with_values(batch, layout)
        if not (batch.samples.levels or layout.parts or layout.blank) or not batch.count:
            if len(batch.samples.values) == 1 and self.seen + 1 < self.publisher.next_check:
                self._learn(learner, layout, batch)  # There is nothing to cut.
                return self.take_news()
            return self._absorb(batch)
        growth, start, events = Growth(layout, batch.samples), 0, []
        batch = replace(batch, samples=require_numbers(batch.samples, growth.categories))
        for row, wider in growth.steps():
            events += self._absorb(batch.part(start, row))
            self._widen(wider, batch.samples.part(row, row + 1))
            start = row
        events += self._absorb(batch.part(start, batch.count))
        self.layout = growth.result()
        return events

    def learn_if_usual(self, sample: Samples, label: Any) -> bool:
        """Learn one row of plain numbers in range, if it needs no intake and can bring no event."""
        learner, layout = self.learner, self.layout
        if not (
            learner and layout and type(label) in (str, int, bool) and label_key(label) in self._class_index
        ):
            return False
        if layout.blank or self.is_new or self.seen + 1 >= self.publisher.next_check:
            return False
        if math.isnan(sample.values.item(0)):  # It may have no value at all.
            return False
        self._learn(learner, layout, Batch(sample, [label]))
        return True

    def _absorb(self, batch: Batch) -> list[Event]:
        """Learn rows that need no new column, stopping at each sample count at which the publisher checks."""
        if not (count := batch.count) or (learner := self.learner) is None or (layout := self.layout) is None:
            return []
        events: list[Event] = []
        start, most = 0, max(_VALUES_AT_A_TIME * count // (len(batch.samples.values) * layout.width), 1)
        while start < count:
            stop = min(count, start + most, start + self.publisher.next_check - self.seen)
            if stop > start:  # Otherwise the last check ran out of memory, and is still due.
                self._learn(learner, layout, batch if stop - start == count else batch.part(start, stop))
            start = stop
            if self.seen == self.publisher.next_check:
                events += self._check(learner, layout)
        return events + self.take_news()

    def take_news(self) -> list[Event]:
        """An event for each switch of state, and each incident that opened or ended, since the last call."""
        if not ((monitor := self.monitor) and (monitor.news or monitor.states.news)):
            return []
        switches = monitor.states.take_events(self.labelled_rows()) if monitor.states.news else []
        news, monitor.news = monitor.news, []
        return [Event("state", each) for each in switches] + [
            Event("incident", each.to_wire()) for each in news
        ]

    def labelled_rows(self) -> Labelled | None:
        """Those from which states take their names. A cosine map keeps only their directions."""
        rows = self.kept.labelled
        has_any = len(rows.values) and self.learner and not self.learner.is_cosine
        return Labelled(rows.values, rows.labels, self.classes) if has_any else None

    def apply_monitor_options(self) -> None:
        """Turn the monitor on or off, or give it another margin."""
        if not (isinstance(options := self.options, SomOptions) and self.layout):
            return
        options.fit_to_width()
        if options.monitor and self.learner:
            self.monitor = self.monitor or Monitor(options, self.layout, self.seen)
            if not self.monitor.is_on:
                self.monitor.start(self.seen)
                with suppress(Damaged):  # The model must still load, so that the pin can be moved.
                    self.pin(self.history.pinned)
            self.monitor.apply_margin()
        elif self.monitor and self.monitor.is_on:
            self.monitor.stop()

    def pin(self, version: str | None) -> None:
        standard = None if version is None else self.history.encoder(version).standard
        self.history.pinned = version
        if self.monitor and self.monitor.is_on:
            self.monitor.pin(standard and standard.normal)

    def _begin(self, batch: Batch) -> None:
        """Take the features from the first batch, and make the rule. A lack of memory changes nothing."""
        options, samples, dim = self.options, batch.samples, self.options.dim
        layout = self.layout or Layout.first(options, samples.values.shape[1], samples.features)
        options.dim = layout.count
        try:
            if _with_values(batch, layout).count:
                self._set_learner(self._new_learner(samples, layout))
        except MemoryError:
            options.dim = dim
            raise
        self.layout = layout
        if dim is None:
            options.features, self.ordered = samples.features, samples.ordered
        self.apply_monitor_options()

    def _widen(self, layout: Layout, first: Samples) -> None:
        """Carry all that was learned over to more columns. A lack of memory changes nothing."""
        assert self.learner is not None and self.layout is not None
        widening = Widening(self.layout, layout, layout.to_columns(first).values[0])
        learner = self._new_learner(None, layout)
        learner.restore(learner.widened(self.learner.state(), widening), len(self.classes))
        kept = self._new_kept(learner)
        kept.take_over(self.kept, widening, len(self.classes))
        if (thresholds := self._inherited_thresholds) is not None:
            self._inherited_thresholds = np.pad(thresholds, (0, layout.width - len(thresholds)), "edge")
        if added := sorted(layout.columns.keys() - self.layout.columns.keys()):
            self._new_features += added
            if self.seen >= MIN_DISTANCES:  # The served version is better than one that hardly knows them.
                self.publisher.next_check = max(self.publisher.next_check, self.seen + MIN_DISTANCES)
        self.learner, self.kept, self.layout = learner, kept, layout
        self.apply_classes()
        self._discard_frozen()

    def set_layout(self, layout: Layout | None) -> None:
        """Take up one with the same columns, which may have more features or other placeholders."""
        self.layout = layout
        if layout and isinstance(self.learner, RoundLearner):
            self.learner.layout = layout
        self._discard_frozen()

    def publish_first(self) -> list[Event]:
        """See that a model can answer after its first batch."""
        is_due = self.options.publish == "manual" or self.history.latest is None
        return [self.publish()] if is_due and self.draft() else []

    def _learn(self, learner: Learner, layout: Layout, part: Batch) -> None:
        samples = layout.to_columns(part.samples)
        values = columns = samples.values
        count = samples.count
        if learner.is_cosine:
            values = directions(values)
        if values.dtype is not _FLOAT64 or not ((flags := values.flags).aligned and flags.c_contiguous):
            values = values.astype(np.float64, order="C")
        samples = Samples(values, offsets=samples.offsets)
        classes = self._class_indices(part.labels) if part.labels else np.full(count, -1, np.int32)
        if has_labels := part.labels and self.classes:
            self.kept.make_room_for_latest()
            self.resent.make_room(learner.width, layout.parts)
            if learner.labels_by_vote:
                self.kept.make_room_for_labelled()
        distances = np.empty(count)
        self._discard_frozen()
        learner.learn(samples, classes, self.seen, distances)
        self.kept.add(rows := learner.as_rows(samples), classes, distances, self.seen)
        if has_labels:
            self.resent.add(rows, classes, self.seen)
        if layout.types:
            self.kept.recount_missing(layout.absent(samples.values).sum(1)[distances >= 0])
        self.seen += count
        if self.monitor and self.monitor.is_on:
            self.monitor.follow(columns if learner.is_cosine else values, part.times, self.seen - count)

    def _check(self, learner: Learner, layout: Layout) -> list[Event]:
        """Look for drift, and publish if that is due."""
        if self._new_features:
            self._discard_frozen()
            learner.fit_scale()
        if self._new_features and self.kept.distance_count >= _DISTANCES_TO_RECALIBRATE:
            lacks = np.isnan(self.kept.held.values[:, [layout.columns[at][0] for at in self._new_features]])
            self._new_features = np.compress(2 * lacks.sum(0) > len(lacks), self._new_features).tolist()
        publisher, seen, kept, events = self.publisher, self.seen, self.kept, []
        latest = self.history.latest_if_sound()
        if latest and (novel := publisher.look_for_drift(latest, learner, kept)) is not None:
            events.append(Event("drift", {"seen": seen, "version": latest.version, "novel_ratio": novel}))
            self.drifts += 1
        if self.options.publish == "auto" and publisher.approves(
            seen, latest, self.draft, learner, kept, latest is not None and self._has_outgrown(latest, layout)
        ):
            events.append(self._publish_draft(latest.codebook if latest else None))
        publisher.plan_next_check(seen, self.options.unit_count, kept)
        return events

    def _has_outgrown(self, version: Encoder, layout: Layout) -> bool:
        """Whether it lacks a column, a placeholder or the scale of an added feature, or misjudges words."""
        if version.layout.missing != layout.missing or version.layout.parts != layout.parts:
            return True
        if layout.parts is None or not isinstance(self.learner, RoundLearner):
            return False
        if are_contexts_stale(version, self.kept, self.seen, self.options.memory or 0):
            return True
        return bool(((version.codebook.scale == UNSCALED) & (self.learner.frame.scale < UNSCALED)).any())

    def draft(self) -> Encoder | None:
        """The live units alone, which is enough to measure distances. None if there are none yet."""
        if self._draft is None and (learner := self.learner):
            latest = self.history.latest_if_sound() if self.is_published else None
            fields = latest and learner.describe_published(latest)
            if fields := fields or learner.describe(list(self.classes)):
                self._draft = self._encoder_with(fields)
        return self._draft

    def _encoder_with(self, fields: dict[str, Any]) -> Encoder:
        """From those fields of a codebook that come from the rule."""
        units = len(fields["bases" if "bases" in fields else "weights"])
        fields.setdefault("hits", np.zeros(units, np.int64))
        fields |= {"kind": self.options.kind, "seen": self.seen, "classes": tuple(self.classes)}
        if isinstance(options := self.options, SomOptions | AssomOptions):
            fields |= {"shape": options.shape, "lattice": options.lattice, "wrap": options.wrap}
        fields["signal"] = self.options.signal
        assert self.layout is not None
        fields |= self.layout.codebook_fields()
        return self._encoder_of(Codebook(ordered=self.ordered, **fields))

    def _encoder_of(self, book: Codebook) -> Encoder:
        assert self.learner is not None
        ballot = None if self.is_published else self.learner.ballot(book.weights, len(self.classes))
        return Encoder(book, self.history.live, ballot)

    def labelled(self) -> Encoder:
        """The draft, with each unit labelled by the kept samples that it wins: enough to classify."""
        if self.classifier is None:
            if (draft := self.draft()) is None:
                raise NotReady("the model has learned nothing yet")
            book, voters = draft.codebook, self.kept.labelled
            if len(voters.values):
                codes = self._winners(draft, voters.values)
                if (valid := (codes >= 0) & (voters.labels >= 0)).any():
                    book.votes = count_votes(codes[valid], voters.labels[valid])
                    book.labels = majority_labels(book.votes, book.units, book.classes)
            self.classifier = draft
        return self.classifier

    def complete(self) -> Encoder:
        """The draft with labels, hits and novelty thresholds."""
        if self._complete is None:
            self._complete = self._encoder_of(self._complete_codebook())
        return self._complete

    def _complete_codebook(self, earlier: Codebook | None = None) -> Codebook:
        draft, learner, kept = self.labelled(), self.learner, self.kept
        assert learner is not None
        # A copy, since other threads may be classifying with the draft. Its search is used again.
        book = replace(draft.codebook, thresholds=self._inherited_thresholds)
        if (rows := learner.remembered()) is None:
            rows = np.concatenate([kept.held.values, kept.recent()[0]])
        if len(rows := some_of(rows, max(_HIT_ROWS_PER_UNIT * book.units, _MIN_HIT_ROWS))):
            book.hits = np.bincount(self._winners(draft, rows) + 1, minlength=book.units + 1)[1:]
        contexts, inherited, layout = self._inherited_contexts, book.thresholds, draft.layout
        if inherited is None or kept.distance_count >= _DISTANCES_TO_RECALIBRATE:
            contexts = next_contexts(contexts, learner, kept, layout, self.seen, self.options.memory or 0)
            inherited = None
        book.thresholds = novelty_thresholds(
            draft.space, learner, kept, layout, self._new_features, contexts, earlier, inherited
        )
        book.contexts = contexts and contexts.to_array()
        return book

    def publish(self) -> Event:
        """On request, which is worth more work than the model's own versions get."""
        if self.learner and (fields := self.learner.describe_improved()):
            self._discard_frozen()
            self._draft = self._encoder_with(fields)
        return self._publish_draft(is_requested=True)

    def _publish_draft(self, earlier: Codebook | None = None, is_requested: bool = False) -> Event:
        """`earlier` is given by a check, since the next will search the new version too."""
        try:
            codebook, draft = self._complete_codebook(earlier), self._draft if earlier else None
        finally:
            self._discard_frozen()  # They are several times its size, and a model may now lie idle for long.
        if self.monitor and self.monitor.is_on:
            codebook.monitor = self.monitor.for_version(is_requested, self.labelled_rows())
        return Event("version", self.history.add(codebook, draft).to_wire())

    def recent(self) -> Samples | None:
        """In the user's features."""
        if self.learner is None or self.layout is None:
            return None
        rows = self.kept.recent()[0]
        return self.layout.to_features(rows) if self.layout.parts else self.learner.as_samples(rows)

    def stats(self) -> dict[str, Any]:
        """Plain values on drift, the classes, the rule, and how the served version does on recent samples."""
        stats = {"drifting": self.publisher.drifting, "drifts": self.drifts, "classes": list(self.classes)}
        if self.history.latest and (recent := self.recent()) is not None:
            served = self.history.encoder()
            hits = served.codebook.hits
            stats |= {"units": len(hits), "dead_units": int(np.count_nonzero(hits == 0))}
            stats |= stats_on(served, recent) if recent.count else {}
        if self.monitor and self.monitor.is_on:
            stats |= self.monitor.stats(self.labelled_rows())
        if self.learner:
            stats |= self.learner.stats(self.classes)
        if self.learner and self.history.pinned:
            (rows, classes), labels = self.kept.recent(), [*self.classes, None]
            stats |= self.learner.pinned_stats(self.history.encoder(), rows, [labels[at] for at in classes])
        return {name: value for name, value in stats.items() if value is not None}

    def relabel(self, old: Label, new: Label | None) -> bool:
        place = self._class_index.get(label_key(old))
        if place is None or label_key(old) == label_key(new) or self.learner is None:
            return False
        if label_key(new) not in self._class_index:
            self._rename(old, new)
        renamed = [*self.classes[:place], new, *self.classes[place + 1 :]]
        self._set_classes(distinct_labels(renamed))
        new_index = np.array([self._class_index[key] for key in label_keys(renamed)])
        self._discard_frozen()
        self.learner.relabel(new_index)
        self.kept.relabel(new_index)
        self.apply_classes()
        if self.draft():
            self.publish()
        return True

    def set_memory(self, half_life: float) -> None:
        if self.learner:
            self._discard_frozen()
            self.learner.set_memory(half_life)
            self.kept.set_memory(half_life)

    def rollback(self, codebook: Codebook) -> None:
        weights, resent = self.class_weight_at(codebook.version), self.resent.at_rollback()
        self.restart(codebook)
        self.lineage.go_back(codebook.version, codebook.seen, self.seen, self.history.infos)
        self.history.latest, self.resent = codebook.version, resent
        if weights and isinstance(self.options, LvqOptions):
            self.options.class_weight = weights
            self.apply_classes()

    def restart(
        self, codebook: Codebook, remembered: Floats | None = None, held: Floats | None = None
    ) -> None:
        """Forget everything, and go on from a codebook, with real rows to remember and to hold out."""
        layout, stored = self._layout_at(codebook), codebook.monitor
        standard = None if stored is None else Standard.from_array(stored, codebook.version)
        contexts, learner = Contexts.of(codebook), self._new_learner(None, layout)
        learner.start_from(codebook, remembered)
        kept = self._new_kept(learner)
        kept.start_from(codebook, learner, held)
        self._set_learner(learner, kept)  # only now, so that a lack of memory has changed nothing
        self._set_classes(codebook.classes)
        self.apply_classes()
        self.layout = layout
        self._inherited_thresholds, self._inherited_contexts = codebook.thresholds, contexts
        self._new_features = np.unique(layout.owners[codebook.scale == UNSCALED]).tolist()
        self.publisher.restart(self.seen, codebook.seen, self.options.unit_count, self.kept)
        self.apply_monitor_options()
        if self.monitor and self.monitor.is_on:
            self.monitor.go_back(codebook.seen, standard)

    def _layout_at(self, codebook: Codebook) -> Layout:
        assert self.layout is not None
        return self.layout.back_at(codebook)

    def require_own(self, codebook: Codebook) -> Codebook:
        """Refuse a codebook that this model could not have made, with a ValueError."""
        options = self.options
        shape, rank = getattr(options, "shape", None), getattr(options, "rank", None)
        count, names = codebook.feature_count, options.features
        require((codebook.kind, codebook.shape) == (options.kind, shape), "a codebook's shape")
        require(codebook.features == (names and names[:count]), "a codebook's shape")
        require(self.layout and (names or count == options.dim), "a codebook's shape")
        layout = self._layout_at(codebook)
        if layout.parts is not None:
            require(layout.inferred <= layout.words.keys(), "a codebook's list of types")
            require(parts_fit(layout.parts, layout.types, layout.count), "a codebook's list of columns")
            require(codebook.distance == getattr(options, "distance", None), "a codebook's distance")
        require(codebook.units <= options.unit_count, "a codebook's size")
        require(rank == (None if codebook.bases is None else codebook.bases.shape[1]), "a codebook's rank")
        return codebook

    def state(self, resume: bool) -> State:
        """Without `resume`, a codebook stands in for the live state, with its reservoirs of samples."""
        live: State | None = None
        codebook = None
        if resume and self.learner:
            inherited = self._inherited_thresholds
            live = {"learner": self.learner.state(), "watch": self.kept.state(), "inherited": inherited}
            live["new_features"], live["resent"] = self._new_features, self.resent.state()
            live["contexts"] = self._inherited_contexts and self._inherited_contexts.to_array()
        elif self.draft():
            codebook = version_to_bytes(self.complete().codebook)
        return self._state_with(live, codebook) | {"monitor": self.monitor and self.monitor.state(resume)}

    def state_at(self, codebook: Codebook) -> State:
        """That of a model which has just been put back to this version, and knows of nothing else."""
        history = self.history.alone(codebook.version)
        then = Trainer(self.options, history, self._new_learner, self._layout_at(codebook))
        then.seen = then.publisher.last_check = codebook.seen
        then.ordered, then.classes = codebook.ordered, list(codebook.classes)
        then.publisher.restart(codebook.seen, codebook.seen, self.options.unit_count, then.kept)
        return then._state_with(None, version_to_bytes(codebook))

    def _state_with(self, live: State | None, codebook: bytes | None) -> State:
        return {
            "ordered": self.ordered,
            "layout": self.layout and self.layout.state(),
            "classes": self.classes,
            "seen": self.seen,
            "drifts": self.drifts,
            "publisher": msgspec.to_builtins(self.publisher),
            "history": self.history.state(),
            "lineage": msgspec.to_builtins(self.lineage),
            "live": live,
            "codebook": codebook,
        }

    def restore(self, state: State) -> None:
        self.seen = whole(state["seen"], "the sample count")
        self.drifts = whole(state["drifts"], "the drifts")
        self.ordered = bool(state["ordered"])
        self._set_classes(msgspec.convert(state["classes"], list[Label]))
        require(len(self._class_index) == len(self.classes) + 1, "the list of classes")
        self.history.restore(state["history"])
        self.lineage = msgspec.convert(state.get("lineage", {}), Lineage)
        self.resent = ResentRows(self.options.unit_count, self.seen)
        if (live := state["live"]) is not None:
            if (layout := self.layout) is None:
                raise ValueError("the number of features is absent")
            self._set_learner(learner := self._new_learner(None, layout))
            self._new_features = msgspec.convert(live.get("new_features", []), list[int])
            require(all(feature in layout.columns for feature in self._new_features), "an added feature")
            learner.restore(live["learner"], len(self.classes))
            self.apply_classes()
            self.kept.restore(live["watch"], len(self.classes))
            if "resent" in live:
                self.resent.restore(live["resent"])
            if live["inherited"] is not None:
                self._inherited_thresholds = np.empty(layout.width)
                fill(self._inherited_thresholds, live["inherited"], "the thresholds", 1e-300, 1e149)
            if (stored := live.get("contexts")) is not None:
                self._inherited_contexts = Contexts.from_array(stored, layout.width, "the model")
        elif state["codebook"] is not None:
            self.restart(self.require_own(version_from_bytes(state["codebook"])))
        self._restore_monitor(state.get("monitor"))
        self.publisher = msgspec.convert(state["publisher"], Publisher)
        self.publisher.next_check = max(self.publisher.next_check, self.seen + 1)

    def _restore_monitor(self, state: State | None) -> None:
        if state is None:  # Unless it starts from a version, it was stored before there were monitors.
            return self.apply_monitor_options()
        if not (isinstance(self.options, SomOptions) and self.layout and self.learner):
            raise ValueError("it has a monitor, and no map to follow")
        self.monitor = Monitor(self.options, self.layout, self.seen)
        return self.monitor.restore(state)

    def _new_kept(self, learner: Learner | None) -> KeptSamples:
        options, width = self.options, learner.width if learner else 1
        assert options.memory is not None
        return KeptSamples(width, options.unit_count, options.memory, options.seed)

    def _set_learner(self, learner: Learner | None, kept: KeptSamples | None = None) -> None:
        """Take up a new learner, and drop all that came of the last one."""
        self.learner, self.kept = learner, kept or self._new_kept(learner)
        self._inherited_thresholds, self._inherited_contexts, self._new_features = None, None, []
        self._discard_frozen()

    def _discard_frozen(self) -> None:
        self._draft = self._complete = self.classifier = None

    def _winners(self, draft: Encoder, rows: Floats) -> Integers:
        assert self.learner is not None
        return draft.space.match(self.learner.as_samples(rows))[0]

    def _set_classes(self, classes: Sequence[Label]) -> None:
        self.classes = list(classes)
        self._class_index = places_of(classes)

    def _rename(self, old: Label, new: Label | None) -> None:
        """A class takes its weight along, since a new name must not change answers."""
        before, old_key = self.lineage.live, label_text(old)
        self.lineage.rename(old_key, label_text(new), self.history.infos)
        if isinstance(options := self.options, LvqOptions) and isinstance(own := options.class_weight, dict):
            is_shared = old_key in own and list(map(label_text, self.classes)).count(old_key) > 1  # 8 and "8"
            kept = {old_key: own[old_key]} if is_shared else {}
            options.class_weight = before.keyed_as_in(self.lineage.live, own) | kept

    def class_weight_at(self, version: str) -> dict[str, float] | None:
        """The option, by the names that the classes had in a version. None unless it is a map."""
        own = getattr(self.options, "class_weight", None)
        return self.lineage.live.keyed_as_in(self.lineage.of(version), own) if isinstance(own, dict) else None

    def apply_classes(self) -> None:
        """Tell the rule of them, or that their weights have changed."""
        if self.learner:
            self._discard_frozen()
            self.learner.know_classes(self.classes)

    def _class_indices(self, labels: list[Label | None]) -> Array:
        """Each label's place in `classes`, to which new ones are added, or -1 for None."""
        index = self._class_index
        if len(labels) == 1 and (place := index.get(label_key(labels[0]))) is not None:
            return _as_array(place)
        keys = label_keys(labels)
        if new := [label_of(key) for key in dict.fromkeys(keys) if key not in index]:
            self._set_classes([*self.classes, *new])
            self.apply_classes()
        return np.fromiter(map(self._class_index.__getitem__, keys), np.int32, len(labels))


@lru_cache(1024)
def _as_array(class_index: int) -> Array:
    """It is shared, since making one takes as long as a small rule's step."""
    return read_only(np.array([class_index], np.int32))


def _with_values(batch: Batch, layout: Layout) -> Batch:
    """Without placeholders, and without the samples that then have no value."""
    if layout.missing:
        batch = replace(batch, samples=layout.without_placeholders(batch.samples))
    values = batch.samples.values
    # An empty sample lacks its first value, and that column is much quicker to look through than all.
    if not values.size or not math.isnan(values.item(0) if len(values) == 1 else values[:, 0].min()):
        return batch
    return batch.take(np.flatnonzero(~np.isnan(values).all(1)))
