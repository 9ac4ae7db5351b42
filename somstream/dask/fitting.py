"""Fitting one model to an archive that is larger than any worker's memory."""

from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np

from somstream.dask.archive import Archive, Partition
from somstream.dask.batch_som import add_up, as_compared, moved, sums_of
from somstream.dask.survey import Survey, survey
from somstream.models import Encoder, Model
from somstream.models.answers.votes import count_votes
from somstream.models.novelty import MIN_DISTANCES
from somstream.models.scaling import robust_spread
from somstream.protocol.arrays import Floats
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.labels import as_labels, label_keys, places_of
from somstream.protocol.options import SomOptions

AnyModel = TypeVar("AnyModel", bound=Model)

_HELD_ONE_IN, _MOST_HELD = 10, 2048  # rows of the sample that are held out of learning
_GLITCH_RADII = 4.0  # A row that is more than this many of the data's radii from its unit pulls less.


def fit(model: AnyModel, data: Any, y: Any = None, *, client: Any = None, passes: int = 4) -> AnyModel:
    """Fit a model to a Dask array or DataFrame, publish it, and return it. Refused data changes nothing.

    A SOM is ordered on a random sample, then refined by `passes` steps of the batch rule over all the data.
    The result depends on the partitions, but not on the workers. LVQ and ASSOM have no batch rule, nor has a
    SOM with angles, categories, placeholders or added features, so they learn the partitions one after
    another, in this process.

    `y` is the name of the column of labels, or labels in the same partitions as `data`.
    `client` is a `distributed.Client`; by default, Dask's current scheduler is used.
    """
    if not isinstance(model, Model):
        raise BadRequest("model must be an in-process model, such as somstream.SOM(); import it afterwards")
    if passes < 1:
        raise BadRequest(f"passes is {passes}; it must be at least 1")
    archive = Archive(data, y, client)
    found = survey(model, archive)
    if (
        isinstance(model.options, SomOptions)
        and found.is_plain
        and found.count >= _HELD_ONE_IN * MIN_DISTANCES
    ):
        _fit_in_batches(model, model.options, archive, found, passes)
    else:
        for part in archive:
            model.learn(y=part.y, **part.as_argument)
        model.publish()
    return model


def _fit_in_batches(model: Model, options: SomOptions, archive: Archive, found: Survey, passes: int) -> None:
    # Novelty is calibrated on rows that the map has never learned.
    held = min(len(found.rows) // _HELD_ONE_IN, _MOST_HELD)
    sample = found.rows[held:]
    book = _ordered_on(sample, found.features, model)
    radius = np.linalg.norm(np.nan_to_num(robust_spread(as_compared(book, sample)).deviation / book.scale))
    cap = _GLITCH_RADII * float(radius) or 1.0
    for _ in range(passes):
        sums = archive.reduce(partial(sums_of, Encoder(book), cap, found.places[:held]), add_up)
        book = moved(book, sums, options)
    book.seen, book.classes = model.seen + found.count, found.classes
    if found.classes:
        book.votes = archive.reduce(partial(_votes_of, Encoder(book)), _add_votes)
    model.start_from(book, sample, as_compared(book, found.rows[:held]))


def _ordered_on(sample: Floats, features: tuple[str, ...] | None, model: Model) -> Codebook:
    """The bare units and scale that the model's own rule gives. A textbook schedule is run to its end."""
    copy = deepcopy(model)
    copy.configure(publish="manual")
    copy.learn(sample, features=features)
    while copy.seen < (copy.options.steps or 0):
        copy.learn(sample, features=features)
    book = copy.live_encoder().codebook
    return msgspec.structs.replace(book, thresholds=None, classes=(), labels=None, votes=None)


def _votes_of(encoder: Encoder, part: Partition) -> Floats:
    codes = encoder.encode(part.block).code
    index = places_of(encoder.codebook.classes)
    classes = np.array([index.get(key, -1) for key in label_keys(as_labels(part.y, len(codes)))], np.int64)
    valid = (codes >= 0) & (classes >= 0)
    return count_votes(codes[valid], classes[valid])


def _add_votes(parts: list[Floats]) -> Floats:
    votes = np.concatenate(parts)
    pairs, which = np.unique(votes[:, :2], axis=0, return_inverse=True)
    return np.column_stack([pairs, np.bincount(which.ravel(), votes[:, 2])])
