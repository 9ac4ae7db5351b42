"""Encoding real tables in process, beside faiss. Each map is a default 16x16 SOM, learned from its table."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import faiss
import numpy as np

import somstream
from benchmarks.speed_in_process import index_of
from benchmarks.timing import Row, faster, geometric_mean, one_core, race

TABLES = ("skab", "eeg_eye_state", "smd", "tep", "optdigits", "letter", "pendigits", "noaa_weather")
_MIN_ROWS = 16_384  # faiss is many times slower on a small batch, so a short table is repeated


def table(data: Path, name: str) -> np.ndarray:
    """Its float32 rows, in their order. The runs of a fault benchmark are joined."""
    if (data / name).is_dir():
        return np.load(data / name / "data.npz")["X"]
    runs = np.load(data / "faults" / f"{name}.npz")
    return np.concatenate([runs[key] for key in runs if key.endswith(":x")], dtype=np.float32)


def learned(data: Path, name: str, **options: object) -> tuple[somstream.SOM, np.ndarray]:
    """A map of a table, and the batch on which to time it."""
    x, som = table(data, name), somstream.SOM(shape=(16, 16), **options)
    som.learn(x)
    som.publish()
    return som, np.tile(x, (-(-_MIN_ROWS // len(x)), 1))


def encode_real(data: Path) -> Iterator[Row]:
    """faiss gets float32 rows that are already scaled."""
    singles, doubles = [], []
    with one_core():
        for name in TABLES:
            som, x = learned(data, name)
            index, scale = index_of(som)
            works = (
                partial(som.encode, x),
                partial(som.encode, x.astype(float)),
                partial(index.search, x / scale, 1),
            )
            ours, in_float64, peer = np.divide(race(*works, rounds=15), len(x))
            singles.append(faster(f"encode {name}, {x.shape[1]} features", ours, peer, "faiss", 2))
            doubles.append(
                faster(f"encode float64 rows, at its worst ({name})", in_float64, peer, "faiss", 2)
            )
            yield singles[-1]
    yield geometric_mean("encode, real tables", singles, 2)
    yield min(doubles, key=lambda row: row.figure)


def encode_cosine(data: Path) -> Iterator[Row]:
    """faiss gets the rows as they are, since their lengths do not change which unit wins."""
    with one_core():
        for name in TABLES:
            som, x = learned(data, name, distance="cosine")
            weights = som.codebook().weights.astype(np.float32)
            faiss.normalize_L2(weights)
            index = faiss.IndexFlatIP(x.shape[1])
            index.add(weights)
            ours, peer = np.divide(
                race(partial(som.encode, x), partial(index.search, x, 1), rounds=15), len(x)
            )
            yield faster(f"encode {name}, cosine", ours, peer, "faiss", 2)
