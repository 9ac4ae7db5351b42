"""Evaluating versions, on rows that are given or on the latest labelled ones that they never learned."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from somstream.models.answers.encoder import Encoder
from somstream.models.trainer import Trainer
from somstream.protocol.arrays import Integers
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, NotReady
from somstream.protocol.evaluation import Evaluated, Evaluation, rows_at_a_time
from somstream.protocol.labels import Label
from somstream.protocol.samples import Samples, require_in_range

Steps = Iterator[Evaluated | None]
"""Yields None every few milliseconds, and then the result. Any thread may take the steps."""

_WORK = 2**30  # multiply-adds in a step


def on_given(encoders: Sequence[Encoder], batch: Batch) -> Steps:
    arranged = {encoder: encoder.arranged(batch.samples) for encoder in encoders}
    for samples in arranged.values():
        require_in_range(samples)  # Now, so that an error names the row within the whole.

    def columns(encoder: Encoder, start: int, stop: int) -> Samples:
        return encoder.to_columns(arranged[encoder].part(start, stop))

    return _steps(Evaluation(), encoders, batch.labels or [], columns)


def on_unlearned(encoders: Sequence[Encoder], trainer: Trainer) -> Steps:
    """It copies what it needs of the trainer at once."""
    newest, learner = max(encoders, key=lambda encoder: encoder.codebook.seen), trainer.learner
    rows, classes, numbers = trainer.kept.latest_labelled(newest.codebook.seen)
    if learner is None or not len(rows):
        raise NotReady(
            f"no labelled sample has come since version {newest.version}; wait for some, or give test rows"
        )
    is_new = ~np.isin(numbers, np.concatenate([_resent(encoder.codebook, trainer) for encoder in encoders]))
    if not is_new.any():
        raise NotReady(
            "the latest labelled samples were all sent again after a rollback, and a version had learned "
            "them; wait for new ones, or give test rows"
        )
    rows, classes = rows[is_new], classes[is_new]
    samples = {encoder: learner.in_columns_of(encoder, learner.as_samples(rows)) for encoder in encoders}
    labels = [trainer.classes[at] for at in classes.tolist()]
    evaluation = Evaluation(are_labels_given=False)
    return _steps(evaluation, encoders, labels, lambda each, start, stop: samples[each].part(start, stop))


def _resent(book: Codebook, trainer: Trainer) -> Integers:
    """The numbers of the samples that came after a version, but that it had learned before."""
    lines = trainer.lineage.of(book.version), trainer.lineage.live
    if not trainer.resent.can_tell(book.seen, *lines):
        raise BadRequest(
            f"version {book.version} learned rows that a rollback undid, and the model cannot tell all of "
            "them from new ones; give test rows"
        )
    return trainer.resent.learned_by(book.seen, *lines)


def _steps(
    evaluation: Evaluation,
    encoders: Sequence[Encoder],
    labels: Sequence[Label | None],
    columns: Callable[[Encoder, int, int], Samples],
) -> Steps:
    books = [encoder.codebook for encoder in encoders]
    step = min(min(rows_at_a_time(len(book.classes)), _WORK // book.weight_count + 1) for book in books)
    for start in range(0, len(labels), step):
        stop = min(start + step, len(labels))
        answers = [each.classify_columns(columns(each, start, stop), ["scores"]) for each in encoders]
        evaluation.add(labels[start:stop], answers)
        yield None
    yield evaluation.result()
