"""What a learning rule has to provide. Everything else is the same for all kinds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from somstream.models.answers.encoder import Encoder
from somstream.models.answers.prototype_vote import Ballot
from somstream.models.features.growth import Widening
from somstream.models.state import State
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.labels import Label
from somstream.protocol.samples import Samples


class Sizes(NamedTuple):
    """What a rule will take, worked out before it is made."""

    width: int
    """As `Learner.width`."""
    rule: int
    """The bytes of the learner, with its reservoir full."""
    encoder: int
    """The bytes of the arrays of one `Encoder` that has given every kind of answer, but for its votes."""


class Learner(ABC):
    """The live state of one rule. It must learn the same however its samples are cut into calls."""

    holds_out: ClassVar[bool] = False
    """Whether the samples for which `is_held` is true are hardly learned, and so can serve as test data."""
    labels_by_vote: ClassVar[bool] = True
    """Whether units get their labels from the samples that they win, rather than from the rule."""

    is_cosine = False
    """Whether it is given samples of length 1."""
    width: int
    """The length of the rows that `as_rows` makes."""

    @property
    def age(self) -> int | None:
        """How many samples it has learned, if it counts them. A rollback puts this back, unlike `seen`."""
        return None

    @abstractmethod
    def learn(self, samples: Samples, classes: Array, seen: int, distances: Floats) -> None:
        """Learn contiguous float64 samples, the first of which has the number `seen`. None is wholly missing.

        `classes` has each one's class index (int32), or -1. Fill in each one's distance from just before
        it was learned, or NaN if there was nothing to measure it against, or -1 if it holds nothing to
        learn from, which keeps it out of the reservoirs.
        """

    @abstractmethod
    def describe(self, classes: list[Any]) -> dict[str, Any] | None:
        """The fields of a `Codebook` that come from the rule, as copies. None if it cannot answer yet."""

    def describe_improved(self) -> dict[str, Any] | None:
        """`describe` with more work put in, if the rule has a use for that. It changes nothing."""
        return None

    def describe_published(self, version: Encoder) -> dict[str, Any] | None:
        """What replaces `describe` while nothing was learned since a version that may have been improved."""
        return None

    @abstractmethod
    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        """Go on from a codebook, in a learner that is new. `remembered` are real rows for its memory."""

    @abstractmethod
    def set_memory(self, half_life: float) -> None: ...

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def restore(self, state: State, classes: int) -> None:
        """Take up what `state` returned, in a learner that is new. Check all that a kernel relies on."""

    def widened(self, state: State, widening: Widening) -> State:
        """The state of a learner with fewer columns, for this new one to restore."""
        raise NotImplementedError

    def fit_scale(self) -> None:  # noqa: B027
        """Fit the scale now, if it would be long before the rule did. A feature has been added."""

    def ballot(self, weights: Floats, classes: int) -> Ballot | None:
        """If prototypes vote, a copy of them as the rule has laid them out. `weights` are from `describe`."""
        return None

    def remembered(self) -> Floats | None:
        """Rows that stand for the stream, if the rule keeps any. Hits are counted on them."""
        return None

    def remembered_samples(self) -> Floats | None:
        """`remembered`, without any copies of units, which vary less than samples do."""
        return self.remembered()

    def know_classes(self, classes: Sequence[Label]) -> None:  # noqa: B027
        """Before it learns a new class, and after any other change to the classes or to their weights."""

    def relabel(self, new_index: Integers) -> None:  # noqa: B027
        """Give class i the index `new_index[i]`. Classes may merge, and -1 retires one."""

    def stats(self, classes: list[Any]) -> dict[str, Any]:
        """Plain values for `describe`, beyond those that every kind has."""
        return {}

    def pinned_stats(self, pinned: Encoder, rows: Floats, labels: list[Any]) -> dict[str, Any]:
        """What replaces `stats` while a version is pinned, given recent rows. None removes a value."""
        return {}

    def is_drifting(self) -> bool:
        """Whether the rule itself sees a change that distances would not show."""
        return False

    def loss(self, encoder: Encoder, samples: Samples, classes: Array) -> Floats:
        """How badly a version does on each sample, in terms that are the same for all versions."""
        return encoder.space.match(samples)[1]

    def as_rows(self, samples: Samples) -> Floats:
        """One row of `width` values for each sample or episode: the form in which it is remembered."""
        return samples.values

    def as_samples(self, rows: Floats) -> Samples:
        """The samples or episodes that remembered rows stand for."""
        return Samples(rows)

    def in_columns_of(self, encoder: Encoder, samples: Samples) -> Samples:
        """What `as_samples` returned, for a version that may have other columns."""
        return samples

    def stand_ins(self, codebook: Codebook, codes: Integers) -> Floats:
        """For each code, a row that its unit would win."""
        return np.asarray(codebook.weights[codes])
