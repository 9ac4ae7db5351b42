"""Classifying a few samples with the very prototypes that are being learned.

A stream that is classified and then learned, one sample at a time, would otherwise freeze the whole model
for each sample. The answers are those of the frozen model, to the bit.
"""

from typing import Any

from somstream.kernels.lvq.metric import Prototypes
from somstream.models.answers.prototype_vote import BLOCKS_FROM, Vote
from somstream.models.answers.reader import SampleReader
from somstream.models.answers.votes import Labels, Predictions
from somstream.models.features.layout import Layout
from somstream.models.lvq.learner import LvqLearner
from somstream.models.trainer import Trainer
from somstream.protocol.labels import Label
from somstream.protocol.results import Classified
from somstream.protocol.samples import Samples

_CALLS_BEFORE_FREEZING = 16  # with no learning between. A frozen model answers sooner, and takes no lock.


class LiveVoter:
    """It is for one model, whose lock must be held."""

    def __init__(self) -> None:
        self._seen = self._calls = 0
        self._prototypes: Prototypes | None = None
        self._layout: Layout | None = None
        self._classes: list[Label] = []
        self._last: tuple[dict[Any, Any], Samples] | None = None

    def take_last(self, trainer: Trainer, x: dict[Any, Any]) -> Samples | None:
        """What `x` was read as, if it is the map that was classified last, for the same columns."""
        last, self._last = self._last, None
        try:
            return last[1] if last and trainer.layout is self._layout and x == last[0] else None
        except (TypeError, ValueError):  # It now holds something that is no number.
            return None

    def classify(
        self, trainer: Trainer, samples: Samples, with_scores: bool, given: object
    ) -> Classified | None:
        """For a model that has a learner. None if the frozen model has to answer, or had better.

        `given` is what the samples were read from.
        """
        self._last = None
        layout, seen, classes = trainer.layout, trainer.seen, trainer.classes
        self._seen, self._calls = seen, self._calls + 1 if seen == self._seen else 1
        if self._calls > _CALLS_BEFORE_FREEZING or len(samples.values) >= BLOCKS_FROM or trainer.is_published:
            return None
        learner: LvqLearner = trainer.learner  # type: ignore[assignment]
        if not ((size := learner.size) and layout):
            return None
        if (
            learner.prototypes is not self._prototypes
            or layout is not self._layout
            or classes is not self._classes
        ):
            self._reader = SampleReader("lvq", layout, trainer.ordered, trainer.history.live)
            self._vote = Vote(learner.live_ballot(len(classes)), learner.query)
            self._prototypes, self._layout = learner.prototypes, layout
            self._classes = classes  # The trainer makes a new list for each change.
        vote, reader, labels = self._vote, self._reader, Labels(classes)
        vote.follow(size, learner.power)
        samples = reader.to_columns(arranged := reader.arranged(samples))
        if samples.single and not with_scores:
            one = vote.count_one(samples)
            # Only now, when its range has been checked. Plain numbers are their own columns.
            if type(given) is dict and samples is arranged and not samples.ordered:
                self._last = given.copy(), samples
            return one and labels.one(one, None, seen)
        answers, is_settled = vote.count(samples, with_scores)
        if not is_settled:
            return None
        found = Predictions(answers[0], answers[1], vote.scores(*answers) if with_scores else None)
        return labels.classified(found, samples.single, None, seen)
