"""Encoding and learning in process, beside faiss, numbasom and MiniSom."""

import contextlib
import io
from collections.abc import Iterator
from functools import partial

import faiss
import numbasom
import numpy as np
from minisom import MiniSom

import somstream
from benchmarks.timing import (
    ODD_SHAPES,
    SHAPES,
    Row,
    Shape,
    duration,
    faster,
    geometric_mean,
    name_of,
    one_core,
    race,
    readings,
    repeated,
    seconds_of,
    trained,
)

BATCH = 16_384


def index_of(som: somstream.SOM) -> tuple[faiss.IndexFlatL2, np.ndarray]:
    """The same codebook for faiss, and the divisors that its queries need, which is left untimed."""
    book = som.codebook()
    index = faiss.IndexFlatL2(book.dim)
    index.add((book.weights / book.scale).astype(np.float32))
    return index, book.scale.astype(np.float32)


def encode() -> Iterator[Row]:
    rows, gaps = [], []
    with one_core():
        for shape in SHAPES + ODD_SHAPES:
            som, x = trained(shape), readings(BATCH, shape[2])
            index, scale = index_of(som)
            gapped = np.where(np.random.default_rng(0).random(x.shape) < 0.1, np.nan, x)
            works = partial(som.encode, x), partial(index.search, x / scale, 1), partial(som.encode, gapped)
            ours, peer, with_gaps = race(*works, rounds=5 if shape[2] > 16 else 25)
            assert np.mean(works[0]().code == works[1]()[1][:, 0]) > 0.999
            rows.append(faster(f"encode {name_of(shape)}", ours / BATCH, peer / BATCH, "faiss", 2))
            gaps.append((with_gaps / ours, with_gaps / BATCH, name_of(shape)))
            yield rows[-1]
    yield geometric_mean("encode, the first six", rows[: len(SHAPES)], 3)
    ratio, seconds, name = max(gaps)
    yield Row(
        f"encode with 10 % missing, at its worst ({name})", duration(seconds), "without", ratio, "x", 3, True
    )


def encode_one() -> Iterator[Row]:
    with one_core():
        x = readings(2000, 8)
        som, lvq = trained((16, 16, 8)), somstream.LVQ(units=256)
        for model in (som, lvq):
            model.learn(x, (x[:, :2] > 0) @ [1, 2])
        index, scale = index_of(som)
        search = repeated(lambda row: index.search(row, 1), list((x / scale)[:, None]))
        for what, call in (
            ("encode", som.encode),
            ("classify", som.classify),
            ("LVQ classify", lvq.classify),
        ):
            ours, peer = race(repeated(call, list(x)), search, rounds=9)
            yield faster(f"{what} one sample, 16x16x8", ours / len(x), peer / len(x), "faiss", 1)


def numbasom_seconds(shape: Shape, x: np.ndarray) -> float:
    """For each sample. Its cost does not depend on the length of the run."""
    count = int(np.clip(3e8 // np.prod(shape), 500, 200_000))
    with contextlib.redirect_stdout(io.StringIO()):
        peer = numbasom.SOM(shape[:2])
        peer.train(x, 10)
        return race(partial(peer.train, x, count), rounds=2)[0] / count


def minisom_seconds(shape: Shape, x: np.ndarray) -> float:
    """Of `winner` and `update`, for each sample."""
    peer, rows = MiniSom(*shape, sigma=0.5, learning_rate=0.02), x[: 100 if np.prod(shape) > 1e5 else 2000]
    return race(repeated(lambda row: peer.update(row, peer.winner(row), 0, 1), rows), rounds=3)[0] / len(rows)


def learn_kohonen() -> Iterator[Row]:
    rows, minisom = [], []
    with one_core():
        for shape in SHAPES:
            som = trained(shape, rule="kohonen", steps=30_000)
            x = readings(int(np.clip(2e9 // np.prod(shape), 8192, 200_000)), shape[2])
            ours = race(partial(som.learn, x), rounds=3)[0] / len(x)
            rows.append(
                faster(f"learn, kohonen, {name_of(shape)}", ours, numbasom_seconds(shape, x), "numbasom")
            )
            minisom.append(faster("", ours, minisom_seconds(shape, x), ""))
            yield rows[-1]
    yield geometric_mean("learn, kohonen, against numbasom", rows, 5)
    yield geometric_mean("learn, kohonen, against MiniSom", minisom, 100)


def learn_auto() -> Iterator[Row]:
    first, steady = [], []
    with one_core():
        for shape in SHAPES[:4]:
            x, som = readings(1_000_000, shape[2]), somstream.SOM(shape=shape[:2], monitor=False)
            peer = numbasom_seconds(shape, x)
            for rows, when in ((first, "the first million"), (steady, "the second million")):
                ours = seconds_of(partial(som.learn, x)) / len(x)
                rows.append(faster(f"learn, auto, {when}, {name_of(shape)}", ours, peer, "numbasom"))
                x = readings(1_000_000, shape[2], seed=1)
            yield first[-1]
    yield geometric_mean("learn, auto, the first million", first, 1)
    yield geometric_mean("learn, auto, the second million", steady, 5)


def slowest_learn() -> Iterator[Row]:
    with one_core():
        som = somstream.SOM(shape=(32, 32))
        times = [seconds_of(partial(som.learn, row)) for row in readings(70_000, 64)]
    what = "the slowest of 70,000 one-sample learns, 32x32x64"
    yield Row(what, f"median {duration(np.median(times))}", "", max(times) * 1000, " ms", 50, True)


def two_cores() -> Iterator[Row]:
    som, x = trained((32, 32, 64)), readings(4 * BATCH, 64)
    with one_core():
        alone = race(partial(som.encode, x))[0]
    yield faster(
        "encode 32x32x64 on two cores",
        race(partial(som.encode, x))[0] / len(x),
        alone / len(x),
        "on one",
        1.6,
    )


def growth() -> Iterator[Row]:
    """Each size is ten times the one before it."""

    def encoding(shape: Shape, count: int) -> float:
        return race(partial(trained(shape, rule="kohonen").encode, readings(count, shape[2])))[0]

    def publishing(count: int) -> float:
        som = somstream.SOM(shape=(8, 8))
        return (
            seconds_of(repeated(lambda row: (som.learn(row), som.publish()), readings(300 + count, 3)))
            / (300 + count)
            * count
        )

    with one_core():
        base = encoding((16, 16, 20), BATCH)
        pairs = {
            "samples": (encoding((16, 16, 20), 10 * BATCH), base),
            "units": (encoding((40, 64, 20), BATCH), base),
            "features": (encoding((16, 16, 200), BATCH), base),
            "versions": (publishing(5000), publishing(500)),
        }
    for what, (large, small) in pairs.items():
        yield Row(f"cost at ten times the {what}", duration(large), duration(small), large / small, "x")
