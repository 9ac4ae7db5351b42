"""New 16x16 maps learning real streams and then publishing, beside one pass of numbasom."""

import contextlib
import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numbasom
import numpy as np

from benchmarks.som_quality import learned, streams
from benchmarks.speed_real_encode import table
from benchmarks.timing import Row, faster, geometric_mean, one_core, race


def _beside_numbasom(data: Path, what: str, target: float, **options: object) -> Iterator[Row]:
    """numbasom gets standardized rows. The map's time includes every version that it makes on the way."""
    rows = []
    with one_core():
        for name, x in (
            *streams(data),
            *((name, table(data, name).astype(float)) for name in ("tep", "smd")),
        ):
            deviation = x.std(0)
            standardized = (x - x.mean(0)) / np.where(deviation > 0, deviation, 1)
            works = (
                partial(learned, x, monitor=False, **options),
                partial(numbasom.SOM((16, 16)).train, standardized, len(x)),
            )
            with contextlib.redirect_stdout(io.StringIO()):
                ours, peer = np.divide(race(*works, rounds=9), len(x))
            rows.append(faster(f"{what} {name}, {len(x):,} x {x.shape[1]}", ours, peer, "numbasom", target))
            yield rows[-1]
    yield geometric_mean(f"{what} real streams", rows, target)


def learn_real(data: Path) -> Iterator[Row]:
    return _beside_numbasom(data, "learn", 1)


def kohonen_real(data: Path) -> Iterator[Row]:
    return _beside_numbasom(data, "learn, kohonen,", 2, rule="kohonen")
