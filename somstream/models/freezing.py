"""Turning a live model into a codebook."""

from typing import Any

import numpy as np

from somstream.models.answers.encoder import Encoder
from somstream.models.answers.votes import count_votes, elect
from somstream.models.learner import Learner
from somstream.models.novelty import calibrate
from somstream.models.reservoir import some_of
from somstream.models.watch import Watch
from somstream.protocol.codebook import Codebook

_HITS_PER_UNIT, _FEWEST_HITS = 12, 4096


def draft(learner: Learner, **identity: Any) -> Encoder | None:
    """The live units alone, which is cheap. None if the rule has none yet."""
    fields = learner.describe(list(identity["classes"]))
    if fields is None:
        return None
    units = len(fields["bases"] if "bases" in fields else fields["weights"])
    return Encoder(Codebook(**identity, **{"hits": np.zeros(units, np.int64), **fields}))


def add_labels(live: Encoder, learner: Learner, watch: Watch) -> None:
    """Give a draft's units the labels of the remembered samples that they win."""
    book, pool = live.codebook, watch.labelled
    if len(pool.values) and book.votes is None:
        codes = live.space.match(learner.as_samples(pool.values))[0]
        valid = (codes >= 0) & (pool.labels >= 0)
        if valid.any():
            book.votes = count_votes(codes[valid], pool.labels[valid])
            book.labels = elect(book.votes, book.units, book.classes)


def complete(live: Encoder, learner: Learner, watch: Watch) -> Codebook:
    """Add to a draft all that a version holds: labels, hits and novelty thresholds."""
    add_labels(live, learner, watch)
    book = live.codebook
    rows = learner.remembered()
    if rows is None:
        rows = np.concatenate([watch.held.values, watch.recent()[0]])
    rows = some_of(rows, max(_HITS_PER_UNIT * book.units, _FEWEST_HITS))
    if len(rows):
        codes = live.space.match(learner.as_samples(rows))[0]
        book.hits = np.bincount(codes[codes >= 0], minlength=book.units)
    book.thresholds = calibrate(live.space, learner, watch)
    return book
