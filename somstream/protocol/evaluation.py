"""How well versions classify rows whose labels are known: the result of `evaluate`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from somstream.protocol.arrays import Array, Floats
from somstream.protocol.errors import BadRequest
from somstream.protocol.labels import Label, LabelKey, label_keys, label_of
from somstream.protocol.results import Classified, PlainResult

MOST_CLASSES_IN_CONFUSION = 1024
_MOST_SCORES = 2**24  # that are kept for the AUC. Beyond that, it is taken over half the rows, and so on.
_LEAST_CHANCE = 1e-15  # so that one impossible label does not make the log loss infinite


class Evaluated(PlainResult):
    """The answer of `evaluate`. `version` is None for the live model."""

    version: str | None
    count: int
    accuracy: float
    balanced_accuracy: float
    """The mean, over the true classes, of the share of their rows that were found."""
    auc: float | None
    """The mean, over the true classes, of each against the rest. None if there is only one."""
    log_loss: float
    classes: list[Label]
    confusion: list[list[int]] | None
    """[true class, answer], in the order of `classes`. None if they are too many."""
    against: "Evaluated | None" = None

    def to_wire(self, packed: bool = False) -> dict[str, Any]:
        return msgspec.structs.asdict(self) | {"against": self.against and self.against.to_wire()}


def rows_at_a_time(classes: int) -> int:
    """So that their scores take little memory."""
    return max(min(2**20 // max(classes, 1), 8192), 1)


def require_labels(has_samples: bool, y: object) -> None:
    if has_samples != (y is not None):
        raise BadRequest("give both x and y, or neither for the latest labelled samples")


def versions_to_ask(
    version: str | None, against: str | None, latest: str | None, pinned: str | None
) -> list[str | None]:
    """For rows that are given. None is the live model. The candidate for a comparison is the latest."""
    return [version or pinned] if against is None else [version or latest, against]


class Evaluation:
    """Takes the answers of one or two versions to the same rows, part by part."""

    def __init__(self, are_labels_given: bool = True) -> None:
        """Labels that the caller gives may be of another spelling or column than the model's."""
        self._tallies: list[_Tally] = []
        self._are_labels_given = are_labels_given

    def add(self, labels: Sequence[Label | None], answers: Sequence[Classified]) -> None:
        """Answers to a batch, with scores. A row is left out if it has no label, or if any has no answer."""
        self._tallies = self._tallies or [_Tally(answer.version) for answer in answers]
        is_kept = np.array([label is not None for label in labels], bool)
        for answer in answers:
            is_kept &= ~np.isnan(answer.confidence)
        rows = np.flatnonzero(is_kept)
        truths = label_keys([labels[row] for row in rows.tolist()])
        for tally, answer in zip(self._tallies, answers, strict=True):
            tally.add(truths, answer.label[rows], answer.scores[rows], answer.classes)

    def result(self) -> Evaluated:
        if not (self._tallies and self._tallies[0].pairs):
            raise BadRequest("no row has both a label and a value, so there is nothing to evaluate")
        if self._are_labels_given and not any(tally.knows_a_label for tally in self._tallies):
            raise self._tallies[0].mismatch()
        first, *others = [tally.result() for tally in self._tallies]
        first.against = others[0] if others else None
        return first


class _Tally:
    def __init__(self, version: str | None) -> None:
        self._version, self._loss, self._step = version, 0.0, 1
        self.pairs = Counter[tuple[int, int]]()
        self.knows_a_label = False
        self._places: dict[LabelKey, int] = {}
        """A number for each class, true or answered."""
        self._columns: dict[LabelKey, int] = {}
        """One for each class that has scores, as true labels may be many. A live model may gain one."""
        self._kept: list[tuple[Array, Array, Floats]] = []  # each row's number, its true class and its scores
        self._kept_scores = 0

    def add(self, truths: Sequence[LabelKey], answers: Array, scores: Floats, classes: Array) -> None:
        columns, rows = _numbered(label_keys(classes.tolist()), self._columns), np.arange(len(truths))
        all_scores = np.zeros((len(rows), len(self._columns)))
        all_scores[:, columns] = scores
        own = np.array([self._columns.get(key, -1) for key in truths], np.int64)
        self.knows_a_label |= bool((own >= 0).any())
        self._loss -= float(np.log(np.where(own < 0, 0, all_scores[rows, own]).clip(_LEAST_CHANCE)).sum())
        true, answered = (_numbered(keys, self._places) for keys in (truths, label_keys(answers.tolist())))
        self._kept.append(self._thinned((rows + self.pairs.total(), true, all_scores)))
        self.pairs.update(zip(true.tolist(), answered.tolist(), strict=True))
        self._kept_scores += self._kept[-1][2].size
        if self._kept_scores > _MOST_SCORES:
            self._step *= 2
            self._kept = list(map(self._thinned, self._kept))
            self._kept_scores = sum(scores.size for _, _, scores in self._kept)

    def mismatch(self) -> BadRequest:
        given = [key for key in self._places if key not in self._columns]
        labels, classes = (
            ", ".join(f"{label_of(key)!r:.40}" for key in list(keys)[:4]) for keys in (given, self._columns)
        )
        return BadRequest(
            f"no label is a class of the model: the rows have labels such as {labels}, and it has classes "
            f"such as {classes}; spell them alike"
        )

    def _thinned(self, part: tuple[Array, Array, Floats]) -> tuple[Array, Array, Floats]:
        # By a hash of the row's number, since every second row might have the same class.
        is_kept = (part[0] * 0x9E3779B1 >> 16) % self._step == 0
        return part[0][is_kept], part[1][is_kept], part[2][is_kept]

    def _auc(self) -> float | None:
        true, keys = np.concatenate([true for _, true, _ in self._kept]), list(self._places)
        if len(classes := np.unique(true)) < 2:
            return None
        areas = np.full(len(classes), 0.5)  # which is right for a class that has no scores
        for at, place in enumerate(classes.tolist()):
            if (column := self._columns.get(keys[place])) is None:
                continue
            scores = np.concatenate(
                [own[:, column] if column < own.shape[1] else np.zeros(len(own)) for _, _, own in self._kept]
            )
            own, others = scores[true == place], np.sort(scores[true != place])
            beaten = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
            areas[at] = beaten.mean() / (2 * len(others))
        return float(areas.mean())

    def result(self) -> Evaluated:
        true, answered, counts = np.array([(*pair, count) for pair, count in self.pairs.items()]).T
        labels, count = list(map(label_of, self._places)), self.pairs.total()
        shown = sorted(
            {*true.tolist(), *answered.tolist()}, key=lambda at: (str(type(labels[at])), labels[at])
        )
        rows, right = np.bincount(true, counts), np.bincount(true, counts * (true == answered))
        confusion = None
        if len(shown) <= MOST_CLASSES_IN_CONFUSION:
            confusion = [[self.pairs.get((row, column), 0) for column in shown] for row in shown]
        return Evaluated(
            version=self._version,
            count=count,
            accuracy=float(right.sum() / count),
            balanced_accuracy=float(np.mean(right[rows > 0] / rows[rows > 0])),
            auc=self._auc(),
            log_loss=self._loss / count,
            classes=[labels[at] for at in shown],
            confusion=confusion,
        )


def _numbered(keys: Sequence[LabelKey], numbers: dict[LabelKey, int]) -> Array:
    """Each key's number. A new key gets the next."""
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
