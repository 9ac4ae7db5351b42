"""Classifying a few samples with the very prototypes that are being learned.

A stream that is classified and then learned, one sample at a time, would otherwise freeze the whole model
for each sample. The answers are those of the frozen model, to the bit.
"""

from somstream.kernels.lvq.metric import Prototypes
from somstream.models.answers.prototype_vote import BLOCKS_FROM, Vote, scores_of
from somstream.models.answers.reader import SampleReader
from somstream.models.answers.votes import Labels, Predictions
from somstream.models.features.layout import Layout
from somstream.models.lvq.calibration import calibration_of
from somstream.models.lvq.learner import LvqLearner
from somstream.models.trainer import Trainer
from somstream.protocol.results import Classified
from somstream.protocol.samples import Samples

_CALLS_BEFORE_FREEZING = 16  # with no learning between. A frozen model answers sooner, and takes no lock.


class LiveVoter:
    """It is for one model, whose lock must be held."""

    def __init__(self) -> None:
        self._seen = self._calls = 0
        self._prototypes: Prototypes | None = None
        self._layout: Layout | None = None

    def classify(self, trainer: Trainer, samples: Samples, with_scores: bool) -> Classified | None:
        """None if the frozen model has to answer, or had better."""
        learner, layout, seen, classes = trainer.learner, trainer.layout, trainer.seen, trainer.classes
        self._seen, self._calls = seen, self._calls + 1 if seen == self._seen else 1
        if (
            not (isinstance(learner, LvqLearner) and (size := learner.size) and layout)
            or trainer.is_published
        ):
            return None
        if self._calls > _CALLS_BEFORE_FREEZING or len(samples.values) >= BLOCKS_FROM:
            return None
        if learner.prototypes is not self._prototypes or layout is not self._layout:
            ballot = learner.live_ballot(len(classes))
            self._reader = SampleReader("lvq", layout, trainer.ordered, trainer.history.live)
            self._vote, self._calibration = Vote(ballot, learner.query), ballot.calibration
            self._prototypes, self._layout = learner.prototypes, layout
        calibration_of(learner.training.bins, self._calibration)
        self._vote.follow(size, len(classes), learner.power)
        answers, is_settled = self._vote.count(
            self._reader.to_columns(self._reader.arranged(samples)), with_scores
        )
        if not is_settled:
            return None
        found = Predictions(answers[0], answers[1], scores_of(*answers) if with_scores else None)
        return Labels(classes).classified(found, samples.single, None, seen)
