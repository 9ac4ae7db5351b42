"""A version's answers, with no model and no daemon behind them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from somstream.models.answers.metric import MetricSpace
from somstream.models.answers.prototype_vote import Ballot, PrototypeClassifier
from somstream.models.answers.reader import SampleReader
from somstream.models.answers.reasons import reasons_for
from somstream.models.answers.space import CosineSpace, EuclideanSpace, Matches, Space
from somstream.models.answers.subspace import SubspaceSpace
from somstream.models.answers.votes import Labels, MapClassifier, pick
from somstream.models.features.contexts import RULED_OUT_NOVELTY, Contexts
from somstream.models.features.layout import Layout, LiveLayout, as_objects
from somstream.models.monitor.fitting import MIN_ROWS
from somstream.models.monitor.scanning import Scanner, Standard
from somstream.protocol.arrays import Array, Integers, is_packed, unpack
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, NotReady
from somstream.protocol.incidents import Scanned
from somstream.protocol.results import Classified, Encoded
from somstream.protocol.samples import Samples, require_in_range

_SCANNED_VALUES = 2**18  # at a time, which take some milliseconds and little memory


def _space_of(codebook: Codebook) -> Space:
    if codebook.bases is not None:
        return SubspaceSpace(codebook)
    if codebook.projection is not None:
        return MetricSpace(codebook)
    if codebook.distance == "cosine":
        return CosineSpace(codebook)
    return EuclideanSpace(codebook)


class Encoder(SampleReader):
    """Gives exactly the answers that a model gives with this codebook. Any thread may use it.

    >>> from somstream import SOM, Encoder
    >>> samples = [[0.0, 0.1], [0.2, 0.0], [5.0, 5.1], [5.2, 5.0]]
    >>> som = SOM(shape=(2,))
    >>> _ = som.learn(samples)
    >>> encoder = Encoder(som.codebook())
    >>> encoder.encode(samples).code.tolist() == som.encode(samples).code.tolist()
    True
    """

    def __init__(
        self,
        codebook: Codebook,
        live: LiveLayout | None = None,
        ballot: Ballot | None = None,
        draft: "Encoder | None" = None,
    ) -> None:
        """A `draft` has the same columns and units, so what it has prepared is used again."""
        layout = draft.layout if draft else Layout.of(codebook)
        super().__init__(codebook.kind, layout, codebook.ordered, live or LiveLayout())
        self.codebook = codebook
        self.version = codebook.version
        self.space, self.contexts = _space_of(codebook), Contexts.of(codebook)
        if draft:
            self.space.take_over(draft.space)
        self._ballot = ballot

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder, (self.codebook, self._live)

    def match_columns(self, samples: Samples) -> Matches:
        """The code, distance and novelty of what `to_columns` returned."""
        if self.codebook.parts is None:
            return self.space.match(samples)
        codes, distances, _ = self.space.match(samples)
        novelty = self.space.novelty(distances, self.layout.absent(samples.values).sum(1))
        if self.contexts:
            np.maximum(novelty, RULED_OUT_NOVELTY, out=novelty, where=self.contexts.rule_out(samples.values))
        # An unseen word is novel however little its feature weighs among the others.
        unseen = self.layout.count_unseen(samples.values)
        return codes, distances, np.where(unseen > 0, np.maximum(novelty, 1) + unseen, novelty)

    def encode(
        self,
        x: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        with_: Sequence[str] = (),
    ) -> Encoded:
        """Each sample's or episode's code, distance and novelty, and whatever `with_` asks for."""
        return self.encode_samples(self.read(x, episodes, features), with_)

    def encode_samples(self, samples: Samples, with_: Sequence[str] = ()) -> Encoded:
        """`encode`, for what `read` returned."""
        extras = self._checked_extras(with_, self._encode_extras) if with_ else ()
        columns = self.to_columns(samples)
        if samples.single and not extras and self.codebook.parts is None:
            return Encoded(self.version, *self.space.match_one(columns))
        codes, distances, novelty = self.match_columns(columns)
        if samples.single:
            result = Encoded(self.version, codes.item(), distances.item(), novelty.item())
        else:
            result = Encoded(self.version, codes, distances, novelty)
        for extra in extras:
            setattr(result, extra, _shaped(self._explain(extra, samples, columns, codes), samples))
        return result

    def classify(
        self,
        x: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        with_: Sequence[str] = (),
    ) -> Classified:
        """Each sample's or episode's label, and the chance that it is right."""
        return self.classify_samples(self.read(x, episodes, features), with_)

    def classify_samples(self, samples: Samples, with_: Sequence[str] = ()) -> Classified:
        """`classify`, for what `read` returned."""
        return self.classify_columns(self.to_columns(samples), with_)

    def classify_columns(self, samples: Samples, with_: Sequence[str] = ()) -> Classified:
        """`classify`, for what `to_columns` returned."""
        if samples.single and not with_ and (one := self._classifier.classify_one(samples)):
            return self._labels.one(one, self.version or None, self.codebook.seen)
        extras = self._checked_extras(with_, self._classify_extras) if with_ else ()
        found = self._classifier.classify(samples, "scores" in extras)
        result = self._labels.classified(found, samples.single, self.version or None, self.codebook.seen)
        if "novelty" in extras:
            result.novelty = _shaped(self.match_columns(samples)[2], samples)
        if "reasons" in extras:
            assert isinstance(self._classifier, PrototypeClassifier)
            by_column = reasons_for(self.codebook, self._classifier, samples.values)
            result.reasons = _shaped(self.layout.sum_by_feature(by_column), samples)
        return result

    def scan(
        self, x: Any, time: Any = None, *, features: Sequence[str] | None = None, cursor: bytes | None = None
    ) -> Scanned:
        """Judge rows, in order, by what this version takes for normal. See `SOM.scan`."""
        batch = Batch.read(x, None, None, features, time, self.layout.names)
        *_, scanned = self.scan_in_steps(replace(batch, samples=self.arranged(batch.samples)), cursor)
        assert scanned is not None
        return scanned

    def scan_in_steps(self, batch: Batch, cursor: bytes | None) -> Iterator[Scanned | None]:
        """`scan`, for samples that are `arranged`. It yields None every few milliseconds, then the result."""
        standard = self._require_standard("what is normal")
        require_in_range(batch.samples)
        scanner = Scanner(standard, self.layout, self.version, cursor)
        scores, step = np.empty(batch.count), max(_SCANNED_VALUES // self.layout.width, 1)
        for start in range(0, batch.count, step):
            if start:
                yield None
            part = batch.part(start, start + step)
            scores[start : start + step] = scanner.scan(self.to_columns(part.samples).values, part.times)
        scanned = scanner.result(scores, cursor is not None)
        scanned.score, scanned.state = _shaped(scores, batch.samples), _shaped(scanned.state, batch.samples)
        yield scanned

    def _require_standard(self, what: str) -> Standard:
        if self.standard is None:
            raise NotReady(
                f"version {self.version} does not know {what}; only a SOM with option monitor does, "
                f"in the versions that it publishes after {MIN_ROWS} samples or more"
            )
        return self.standard

    def _states_of(self, columns: Array) -> Integers:
        return self._require_standard("the operating states").states_of(columns, self.layout)

    @cached_property
    def states_of_codes(self) -> Integers:
        """Code -1 finds the last, which is -1."""
        return np.append(self._states_of(self.space.decode(np.arange(self.codebook.units), None)), -1)

    @cached_property
    def standard(self) -> Standard | None:
        """What the version takes for normal, if it knows."""
        stored = self.codebook.monitor
        return None if stored is None else Standard.from_array(stored, self.version)

    def decode(self, code: Any, coefficients: Any = None) -> Any:
        """What a code, or each of a batch, stands for, in the user's units. Code -1 gives missing values.

        Where there are categories, the array is one of objects, with each as its word.
        """
        rows = self.space.decode(self._as_codes(code), coefficients)
        if self.layout.parts is None:
            return rows
        samples = self.layout.to_features(np.atleast_2d(rows))
        values = as_objects(samples) if self.layout.words else samples.values
        return values if rows.ndim == 2 else values[0]

    @cached_property
    def _classifier(self) -> MapClassifier | PrototypeClassifier:
        if self.codebook.kind == "lvq":
            return PrototypeClassifier(self.space, self._ballot)
        if self.codebook.votes is None:
            subject = f"version {self.version}" if self.version else "the model"
            raise NotReady(f"{subject} has no labels; a model learns them from y")
        return MapClassifier(self.space)

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self.codebook.classes)

    @cached_property
    def _encode_extras(self) -> tuple[str, ...]:
        on_lattice = () if self.codebook.shape is None else ("position",)
        monitored = ("state",) if self.codebook.kind == "som" else ()
        return *self.space.extras, "missing", "label", "second", *on_lattice, *monitored

    @property
    def _classify_extras(self) -> tuple[str, ...]:
        return "novelty", "scores", *(("reasons",) if self.codebook.kind == "lvq" else ())

    def _checked_extras(self, with_: Sequence[str], known: tuple[str, ...]) -> tuple[str, ...]:
        names = [with_] if isinstance(with_, str) else with_
        for name in names:
            if name not in known:
                raise BadRequest(
                    f"with has {name!r:.40}; here a {self.codebook.kind} knows {', '.join(known)}"
                )
        return tuple(dict.fromkeys(names))

    def _explain(self, extra: str, samples: Samples, columns: Samples, codes: Integers) -> Any:
        book = self.codebook
        if extra == "missing":
            values = self.layout.without_placeholders(samples).values[:, : self._count]
            return np.isnan(values).sum(1) if samples.offsets is None else np.zeros_like(codes)
        if extra == "label":
            return np.full(len(codes), None) if book.labels is None else pick(book.labels, codes)
        if extra == "second":
            return self.space.match(columns, codes)[0]
        if extra == "state":  # Under cosine distance, a unit is only a direction.
            return (
                self._states_of(columns.values) if book.distance == "cosine" else self.states_of_codes[codes]
            )
        if extra == "position":
            positions = np.column_stack(np.unravel_index(codes.clip(0), book.shape or ()))
            return np.where(codes[:, None] < 0, -1, positions)
        explained = self.space.explain(extra, columns, codes)
        return self.layout.residuals(explained, columns.values) if extra == "residual" else explained

    def _as_codes(self, code: Any) -> Integers:
        if isinstance(code, list) and not set(map(type, code)).isdisjoint((bool, str, bytes, list, dict)):
            code = None
        codes = unpack(code, "code") if is_packed(code) else np.asarray(code)
        if codes.ndim > 1 or codes.dtype.kind not in "iuf":
            raise BadRequest("code must be an integer or a list of integers")
        valid = (codes >= -1) & (codes < self.codebook.units) & (codes == np.floor(codes))
        if not valid.all():
            row = int(np.argmin(valid))
            raise BadRequest(
                f"code, row {row}, is {codes.flat[row]}; version {self.version} has codes 0 to "
                f"{self.codebook.units - 1}, and -1 for none"
            )
        return codes.astype(np.int64)


def _shaped(values: Any, samples: Samples) -> Any:
    """A batch's values, or a single sample's own."""
    if not samples.single:
        return values
    return values[0].item() if isinstance(values[0], np.generic) else values[0]
