"""Evaluating versions, on rows that are given or on the latest labelled ones that they never learned."""

from collections.abc import Callable, Iterator, Sequence

from somstream.models.answers.encoder import Encoder
from somstream.models.trainer import Trainer
from somstream.protocol.batch import Batch
from somstream.protocol.errors import NotReady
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

    return _steps(encoders, batch.labels or [], columns)


def on_unlearned(encoders: Sequence[Encoder], trainer: Trainer) -> Steps:
    """It copies what it needs of the trainer at once."""
    newest, learner = max(encoders, key=lambda encoder: encoder.codebook.seen), trainer.learner
    rows, classes = trainer.kept.latest_labelled(newest.codebook.seen)
    if learner is None or not len(rows):
        raise NotReady(
            f"no labelled sample has come since version {newest.version}; wait for some, or give test rows"
        )
    samples = {encoder: learner.in_columns_of(encoder, learner.as_samples(rows)) for encoder in encoders}
    labels = [trainer.classes[at] for at in classes.tolist()]
    return _steps(encoders, labels, lambda encoder, start, stop: samples[encoder].part(start, stop))


def _steps(
    encoders: Sequence[Encoder],
    labels: Sequence[Label | None],
    columns: Callable[[Encoder, int, int], Samples],
) -> Steps:
    evaluation, books = Evaluation(), [encoder.codebook for encoder in encoders]
    step = min(min(rows_at_a_time(len(book.classes)), _WORK // book.weight_count + 1) for book in books)
    for start in range(0, len(labels), step):
        stop = min(start + step, len(labels))
        answers = [each.classify_columns(columns(each, start, stop), ["scores"]) for each in encoders]
        evaluation.add(labels[start:stop], answers)
        yield None
    yield evaluation.result()
