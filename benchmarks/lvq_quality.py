"""How well a default LVQ classifies, on raw features, beside 1-NN and River.

    python -m benchmarks.lvq_quality DATA [--only SECTION]...

DATA has a folder for each data set, holding `data.npz` with `X`, `y` and perhaps `n_train`.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from river import forest, neighbors
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import somstream
from benchmarks.lvq_streams import Split, Stream, enlarged, in_time_order, orbiting, split, trading_places

SETS = ("pendigits", "letter", "optdigits")
RULES = ("lvq1", "olvq1", "lvq2.1", "lvq3", "glvq", "gmlvq")
SHUFFLES, SEEDS, BINS = 10, 5, 15
PEERS = {"River kNN": neighbors.KNNClassifier, "River forest": partial(forest.ARFClassifier, seed=0)}


def learned(stream: Stream, **options: object) -> somstream.LVQ:
    model = somstream.LVQ(**options)
    model.learn(*stream)
    return model


def accuracy(model: somstream.LVQ, data: Split) -> float:
    return 100 * float(np.mean(model.classify(data.test_x).label == data.test_y))


def summary(data: Split, order: Callable[[int], Stream], runs: int = SHUFFLES, **options: object) -> str:
    models = [learned(order(seed), seed=seed, **options) for seed in range(runs)]
    scores = [accuracy(model, data) for model in models]
    prototypes = np.mean([model.describe().stats["prototypes"] for model in models])
    return f"{np.mean(scores):.2f} % (worst {min(scores):.2f}), {prototypes:.0f} prototypes"


def nearest_neighbor(data: Split) -> float:
    return 100 * KNeighborsClassifier(1).fit(data.x, data.y).score(data.test_x, data.test_y)


def errors(stream: Stream, seed: int = 0, start: int = 1) -> np.ndarray:
    """Test, then train: whether each sample from `start` on was wrong just before it was learned."""
    x, y = stream
    model, wrong = learned((x[:start], y[:start]), seed=seed, publish="manual"), []
    for row, label in zip(x[start:], y[start:].tolist(), strict=True):
        wrong.append(model.classify(row).label != label)
        model.learn(row, label)
    return 100 * np.array(wrong)


def drifting(data: Path) -> dict[str, Stream]:
    return {
        "noaa_weather": in_time_order(data, "noaa_weather"),
        "trading places": trading_places(0),
        "orbiting": orbiting(0, period=8000),
        "fast orbiting": orbiting(0, period=600),
    }


def shuffled(data: Path) -> None:
    sets = {name: split(data, name) for name in (*SETS, "noaa_weather")}
    for name, rows in {**sets, "optdigits at 784": enlarged(sets["optdigits"])}.items():
        print(f"{name}: {summary(rows, rows.shuffled)}; 1-NN {nearest_neighbor(rows):.2f} %")


def sorted_by_class(data: Path) -> None:
    for name in (*SETS, "noaa_weather"):
        rows = split(data, name)
        print(f"{name}: {summary(rows, rows.sorted_by_class)}")


def wrong_labels(data: Path) -> None:
    for name in SETS:
        rows = split(data, name)
        print(f"{name}: {summary(rows, rows.mislabelled)}")


def calibration(data: Path) -> None:
    for name in (*SETS, "noaa_weather"):
        rows, figures = split(data, name), []
        for seed in range(SHUFFLES):
            result = learned(rows.shuffled(seed), seed=seed).classify(rows.test_x)
            right, bins = result.label == rows.test_y, np.minimum(result.confidence * BINS, BINS - 1)
            gaps = result.confidence - right
            error = np.abs(np.bincount(bins.astype(int), gaps)).sum() / len(gaps)
            figures.append((error, np.mean(gaps**2), right.var()))
        error, brier, constant = np.mean(figures, axis=0)
        print(f"{name}: error {error:.3f}, Brier score {brier:.4f}, best constant's {constant:.4f}")


def drift(data: Path) -> None:
    for name, stream in drifting(data).items():
        print(f"{name}: {errors(stream).mean():.1f} % error")


def swap(data: Path) -> None:
    """Samples 2,000 to 3,000 after two classes swap labels, against the last 1,000 before."""
    for name in SETS[:2]:
        streams = [split(data, name).swapping(seed, before=20_000, after=3000) for seed in range(SEEDS)]
        wrong = np.array([errors(stream, seed, start=19_000) for seed, stream in enumerate(streams)])
        print(f"{name}: {wrong[:, -1000:].mean() - wrong[:, :1000].mean():.1f} points lost")


def rollback(data: Path) -> None:
    """50,000 shuffled labels, a rollback and up to 5,000 good samples, against a twin that never saw them."""
    for name in SETS:
        rows, losses = split(data, name), []
        for seed in range(SEEDS):
            (x, y), rng = rows.shuffled(seed), np.random.default_rng(seed)
            cut = max(len(x) - 5000, len(x) // 3)
            model = learned((x[:cut], y[:cut]), seed=seed)
            good = model.publish()
            model.learn(rng.choice(x, 50_000), rng.choice(y, 50_000))
            model.rollback(good)
            model.learn(x[cut:], y[cut:])
            losses.append(accuracy(learned((x, y), seed=seed), rows) - accuracy(model, rows))
        print(f"{name}: {np.mean(losses):.2f} points lost (worst {max(losses):.2f})")


def gaps(data: Path) -> None:
    """A tenth of all values missing, in learning and in the test."""
    for name in SETS:
        rows, rng = split(data, name), np.random.default_rng(0)
        x, test_x = (np.where(rng.random(part.shape) < 0.1, np.nan, part) for part in (rows.x, rows.test_x))
        rows = rows._replace(x=x, test_x=test_x)
        print(f"{name}: {summary(rows, rows.shuffled, SEEDS)}")


def textbook(data: Path) -> None:
    for name in SETS:
        rows = split(data, name)
        for rule in RULES:
            print(f"{name}, {rule}: {summary(rows, rows.shuffled, 3, rule=rule)}")


def peers(data: Path) -> None:
    """River's defaults on one shuffle, with standardized features. This takes minutes."""
    for name in SETS:
        rows = split(data, name)
        (x, y), scaler = rows.shuffled(0), StandardScaler().fit(rows.x)
        for title, make in PEERS.items():
            peer = make()
            for row, label in zip(scaler.transform(x).tolist(), y.astype(str).tolist(), strict=True):
                peer.learn_one(dict(enumerate(row)), label)
            answers = [
                peer.predict_one(dict(enumerate(row))) for row in scaler.transform(rows.test_x).tolist()
            ]
            print(f"{name}, {title}: {100 * np.mean(np.array(answers) == rows.test_y.astype(str)):.2f} %")


def peers_on_drift(data: Path) -> None:
    for name, (x, y) in drifting(data).items():
        for title, make in PEERS.items():
            peer, wrong = make(), 0
            for row, label in zip(
                StandardScaler().fit_transform(x).tolist(), y.astype(str).tolist(), strict=True
            ):
                wrong += peer.predict_one(dict(enumerate(row))) != label
                peer.learn_one(dict(enumerate(row)), label)
            print(f"{name}, {title}: {100 * wrong / len(x):.1f} % error")


_OURS = shuffled, sorted_by_class, wrong_labels, calibration, drift, swap, rollback, gaps, textbook
SECTIONS = {section.__name__: section for section in (*_OURS, peers, peers_on_drift)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", action="append", choices=SECTIONS)
    arguments = parser.parse_args()
    for title in arguments.only or SECTIONS:
        print(f"# {title}")
        SECTIONS[title](arguments.data)
