"""The first pass over an archive: check every row, count them, and draw a random sample."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from somstream.dask.archive import Archive, Partition, errors_located_at
from somstream.models import Model
from somstream.models.intake import Intake
from somstream.models.reservoir import rows_within
from somstream.protocol.arrays import Floats, Integers
from somstream.protocol.batch import Batch
from somstream.protocol.errors import BadRequest
from somstream.protocol.labels import Label, distinct_labels

_ROWS_PER_UNIT, _FEWEST_ROWS = 64, 20_480
_MAX_SAMPLE_BYTES = 2**27
_KEY_SALT = 0x107  # sets the keys apart from any data that was generated with the same seed


@dataclass(frozen=True)
class Survey:
    """Every row gets a random key, and the sample is those with the lowest, so surveys merge exactly."""

    count: int
    """How many rows have a value."""
    features: tuple[str, ...] | None
    classes: tuple[Label, ...]
    keys: Floats
    rows: Floats
    """The sample, in the order of its keys, which is a random one."""
    places: Integers
    """[row, 2]: the partition that each came from, and where in it."""
    is_plain: bool
    """Whether the model learns the rows just as they come. If not, the sample is of no use."""


def survey(model: Model, archive: Archive) -> Survey:
    """Raises what `learn` would, if the model cannot take some partition. The model is not changed."""
    units = model.options.unit_count
    merge = partial(_merge, units)
    found = merge([archive.reduce(partial(_survey_of, model.intake(), model.options.seed, units), merge)])
    if not found.count:
        raise BadRequest("data has no row with a value")
    # Partitions that each keep within the limits on labels and categories may exceed them together.
    if not found.is_plain:
        intake = model.intake()
        for part in archive:
            with errors_located_at(f"partition {part.number}"):
                intake.check(Batch.read(y=part.y, **part.as_argument))
    elif found.classes:
        model.intake().check(
            Batch.read(found.rows[[0] * len(found.classes)], found.classes, features=found.features)
        )
    return found


def _sample_size(units: int, dim: int) -> int:
    return rows_within(max(_ROWS_PER_UNIT * units, _FEWEST_ROWS), max(dim, 1), _MAX_SAMPLE_BYTES, 2048)


def _survey_of(intake: Intake, seed: int, units: int, part: Partition) -> Survey:
    intake = deepcopy(intake)  # since threads share it
    batch = intake.check(Batch.read(y=part.y, **part.as_argument))
    values = batch.samples.values
    usable = np.flatnonzero(~np.isnan(values).all(axis=1))
    keys = np.random.default_rng([seed, part.number, _KEY_SALT]).random(len(usable))
    size = _sample_size(units, values.shape[1])
    lowest = np.argpartition(keys, size)[:size] if len(keys) > size else slice(None)
    drawn = usable[lowest]
    return Survey(
        len(usable),
        batch.samples.features,
        tuple(distinct_labels(batch.labels or ())),
        keys[lowest],
        values[drawn].astype(np.float64),
        np.column_stack([np.full_like(drawn, part.number), drawn]),
        intake.layout is None or intake.layout.is_plain,
    )


def _merge(units: int, surveys: list[Survey]) -> Survey:
    filled = [each for each in surveys if each.count] or surveys[:1]
    if len({(each.features, each.rows.shape[1]) for each in filled}) > 1:
        raise BadRequest("the partitions of data do not all have the same columns")
    keys = np.concatenate([each.keys for each in filled])
    lowest = np.argsort(keys, kind="stable")[: _sample_size(units, filled[0].rows.shape[1])]
    return replace(
        filled[0],
        count=sum(each.count for each in filled),
        classes=tuple(distinct_labels(label for each in filled for label in each.classes)),
        is_plain=all(each.is_plain for each in filled),
        keys=keys[lowest],
        rows=np.concatenate([each.rows for each in filled])[lowest],
        places=np.concatenate([each.places for each in filled])[lowest],
    )
