"""How well a default SOM quantizes streams, beside its peers.

    python -m benchmarks.som_quality DATA [--only SECTION]...

DATA has a folder for each data set, holding `data.npz` with `X` (and `y` and `file_id` for SKAB).
"""

import argparse
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from minisom import MiniSom
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score

import somstream

STREAMS = ("skab", "occupancy", "eeg_eye_state", "noaa_weather", "air_quality")
STOPS = (0.55, 0.70, 0.85, 1.0)
MINISOM_SETTINGS = ((1.0, 0.5), (2.0, 0.5), (4.0, 0.5), (1.0, 0.1), (3.0, 0.1))  # sigma, rate
CHANGES = ((2, 2, 3), (2, 8, 0), (8, 2, 0), (4, 4, 3), (8, 8, 3), (3, 5, 100))  # dimensions, and the shift
UNITS, CAP, SEEDS = 256, 10.0, 8
DIRTY_SEEDS = 32  # A map's error varies by up to 1 % with its seed, which is more than glitches cost.


def streams(data: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Complete rows, without the columns that are mostly missing."""
    for name in STREAMS:
        x = np.load(data / name / "data.npz")["X"].astype(np.float64)
        x = x[:, np.isnan(x).mean(0) < 0.5]
        yield name, x[~np.isnan(x).any(1)]


def winsorized(x: np.ndarray) -> np.ndarray:
    return np.clip(x, *np.quantile(x, [0.001, 0.999], axis=0))


def error(x: np.ndarray, centers: np.ndarray, deviation: np.ndarray) -> float:
    """The mean distance to the nearest center, in deviations, each capped."""
    middle = np.median(x, axis=0)
    distances = pairwise_distances_argmin_min((x - middle) / deviation, (centers - middle) / deviation)[1]
    return float(np.minimum(distances, CAP).mean())


def kmeans_error(x: np.ndarray, deviation: np.ndarray, units: int = UNITS) -> float:
    fitted = KMeans(units, n_init=1, random_state=0).fit(winsorized(x) / deviation)
    return error(x, fitted.cluster_centers_ * deviation, deviation)


def learned(x: np.ndarray, **options: object) -> somstream.SOM:
    som = somstream.SOM(**options)
    som.learn(x)
    som.publish()
    return som


def geometric_mean(values: object) -> float:
    return float(np.exp(np.mean(np.log(values))))


def regime(rng: np.random.Generator, intrinsic: int, shift: float = 0.0) -> Callable[[int], np.ndarray]:
    """A source of 8 noisy features that lie near a subspace of their own."""
    mixing = np.linalg.qr(rng.normal(size=(8, 8)))[0][:intrinsic] * np.sqrt(8 / intrinsic)
    center = shift * rng.normal(size=8)
    return lambda count: (
        center + rng.normal(size=(count, intrinsic)) @ mixing + rng.normal(0, 0.02, (count, 8))
    )


def quality(data: Path) -> None:
    """Of the version that `publish` makes, and of the latest that the model had made by itself."""
    results: dict[str, list[tuple[float, ...]]] = {"published": [], "automatic": []}
    for name, x in streams(data):
        for stop in STOPS:
            fed = x[: int(stop * len(x))]
            som, deviation = learned(fed), winsorized(fed).std(0)
            offline = kmeans_error(fed, deviation)
            for rows, info in zip(results.values(), som.versions()[::-1], strict=False):
                folds = [
                    som.quality(part, version=info.version).topographic_error for part in (fed, fed[-512:])
                ]
                rows.append((error(fed, som.codebook(info.version).weights, deviation) / offline, *folds))
        last = np.mean(results["published"][-len(STOPS) :], axis=0)
        print("{:14} over k-means {:.3f}, topographic error {:.3f}, on the latest {:.3f}".format(name, *last))
    for kind, rows in results.items():
        ratios, overall, latest = np.transpose(rows)
        print(
            f"{kind}: geometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}, "
            f"topographic {overall.mean():.3f}, on the latest {latest.mean():.3f}"
        )


def sizes(data: Path) -> None:
    """Maps of other sizes, on the first 12 samples for each unit and on up to 50,000."""
    rng = np.random.default_rng(0)
    sparse = rng.lognormal(size=(50_000, 6)) * (rng.random((50_000, 6)) < 0.08)
    sources = {**dict(streams(data)), "mostly zero": sparse, "generated": regime(rng, 3)(50_000)}
    for shape in ((2,), (3,), (2, 2), (3, 3), (40,), (8, 8), (16, 16), (32, 32), (64, 64)):
        units, ratios = int(np.prod(shape)), {}
        for (name, x), count in product(sources.items(), (12 * units, 50_000)):
            if len(fed := x[:count]) >= 12 * units and len(np.unique(fed, axis=0)) > 2 * units:
                deviation = np.where((spread := winsorized(fed).std(0)) > 0, spread, 1)
                ours = error(fed, learned(fed, shape=shape).codebook().weights, deviation)
                ratios[f"{len(fed):,} of {name}"] = ours / kmeans_error(fed, deviation, units)
        worst, mean = max(ratios, key=ratios.__getitem__), geometric_mean([*ratios.values()])
        print(f"{shape}: geometric mean {mean:.3f}, worst {ratios[worst]:.3f} ({worst})")


def peers(data: Path) -> None:
    """One pass in time order. The peers get standardized rows, and MiniSom is told the length."""
    minisom, minibatch = [], []
    for (_, x), stop in product(streams(data), STOPS):
        fed = x[: int(stop * len(x))]
        deviation, middle = winsorized(fed).std(0), np.median(fed, axis=0)
        z, offline = (fed - middle) / deviation, kmeans_error(fed, deviation)
        errors = []
        for sigma, rate in MINISOM_SETTINGS:
            peer = MiniSom(16, 16, z.shape[1], sigma=sigma, learning_rate=rate, random_seed=0)
            peer.train(z, len(z))
            errors.append(error(fed, peer.get_weights().reshape(UNITS, -1) * deviation + middle, deviation))
        minisom.append(min(errors) / offline)
        online = MiniBatchKMeans(UNITS, n_init=1, random_state=0)
        for start in range(0, len(z), 1024):
            online.partial_fit(z[start : start + 1024])
        minibatch.append(error(fed, online.cluster_centers_ * deviation + middle, deviation) / offline)
    for name, ratios in (("MiniSom, best of five", minisom), ("MiniBatchKMeans", minibatch)):
        print(f"{name}: geometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")


def after_a_change(seed: int, before: int, after: int, shift: float) -> tuple[np.ndarray, float]:
    """The latest version's errors [on the new regime, on the old] at 0, 500, ... 50,000 samples of the new.

    They are over that of k-means, and over what it was. Also return how many samples halved the first.
    """
    rng, ones = np.random.default_rng(seed), np.ones(8)
    old, new = regime(rng, before), regime(rng, after, shift)
    som, old_rows, new_rows = somstream.SOM(), old(10_000), new(10_000)
    som.learn(old(1_000_000))
    measured = cache(
        lambda version: [error(rows, som.codebook(version).weights, ones) for rows in (new_rows, old_rows)]
    )
    errors = [measured(som.versions()[-1].version)]
    for _ in range(100):
        som.learn(new(500))
        errors.append(measured(som.versions()[-1].version))
    ratios = np.divide(errors, [kmeans_error(new_rows, ones), errors[0][1]])
    return ratios, 500 * min(np.flatnonzero(ratios[:, 0] <= ratios[0, 0] / 2), default=np.inf)


def ageing(_: Path) -> None:
    """One run's figures hang on when its last version came, so they are also averaged over runs and time."""
    for first, change in enumerate(CHANGES):
        seeds = range(first, SEEDS * len(CHANGES), len(CHANGES))
        runs, halved = map(np.array, zip(*(after_a_change(seed, *change) for seed in seeds), strict=True))
        views = {
            "first run": runs[0, -1],
            "all runs": runs[:, -1].mean(0),
            "all along": runs[:, 1:].mean((0, 1)),
        }
        print(
            "{} to {} dimensions, {} apart, new x k-means and old x before:".format(*change),
            *(f"{name} {new:.2f} and {old:.2f};" for name, (new, old) in views.items()),
            f"began at {runs[:, 0, 0].mean():.1f}, median halved by {np.median(halved):.0f}",
        )


def versions(_: Path) -> None:
    for intrinsic in (2, 4, 8):
        source, som, ones = regime(np.random.default_rng(intrinsic), intrinsic), somstream.SOM(), np.ones(8)
        som.learn(source(100_000))
        novel = np.mean(som.encode(source(100_000)).novelty > 1)
        gapped = source(100_000)
        gapped[np.random.default_rng(0).random(gapped.shape) < 0.2] = np.nan
        novel_gapped = np.mean(som.encode(gapped).novelty > 1)
        som.learn(source(900_000))
        count, rows = len(som.versions()), source(20_000)
        latest = error(rows, som.codebook().weights, ones)
        lag = latest / error(rows, som.codebook(som.publish()).weights, ones) - 1
        print(
            f"{intrinsic} dimensions: {count} versions, the latest {lag:+.1%} from live; "
            f"novel {novel:.2%}, with 20 % missing {novel_gapped:.2%}"
        )


def novelty(data: Path) -> None:
    for name, x in streams(data):
        som, novel = somstream.SOM(), []
        for start in range(0, len(x), 100):
            novel.extend(np.atleast_1d(som.learn(x[start : start + 100], encode=True).novelty))
        arriving = np.mean(np.array(novel[1000:]) > 1)
        som.publish()
        print(
            f"{name:14} novel on arrival {arriving:.1%}, "
            f"to the last version {np.mean(som.encode(x).novelty > 1):.1%}"
        )
    skab = np.load(data / "skab" / "data.npz")
    results: dict[str, list[tuple[float, float, float]]] = {"somstream": [], "distance to the mean": []}
    for run in np.unique(skab["file_id"])[1:]:
        x, faulty = (
            skab["X"][skab["file_id"] == run].astype(np.float64),
            skab["y"][skab["file_id"] == run][400:] > 0,
        )
        plain = np.linalg.norm((x - x[:400].mean(0)) / x[:400].std(0), axis=1)
        scores = learned(x[:400]).encode(x[400:]).novelty, plain[400:] / np.quantile(plain[:400], 0.99)
        for result, score in zip(results.values(), scores, strict=True):
            result.append(
                (roc_auc_score(faulty, score), np.mean(score[~faulty] > 1), np.mean(score[faulty] > 1))
            )
    for name, result in results.items():
        print(
            "SKAB, {}: ROC AUC {:.3f}, false alarms {:.1%}, faults flagged {:.1%}".format(
                name, *np.mean(result, 0)
            )
        )


def dirt(data: Path) -> None:
    def glitched(x: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
        rows, x = np.flatnonzero(rng.random(len(x)) < share), x.copy()
        columns = rng.integers(x.shape[1], size=len(rows))
        x[rows, columns] += (
            winsorized(x).std(0)[columns]
            * rng.choice([-1, 1], len(rows))
            * 10 ** rng.uniform(3, 7, len(rows))
        )
        return x

    def errors(x: np.ndarray, seed: int) -> dict[str, float]:
        rng, first, deviation = np.random.default_rng(seed), np.arange(x.shape[1]) == 0, winsorized(x).std(0)

        def after(fed: np.ndarray, factor: object = 1.0, offset: object = 0.0) -> float:
            weights = learned(fed * factor + offset, seed=seed, monitor=False).codebook().weights
            return error(x, (weights - offset) / factor, deviation)

        return {
            "clean": after(x),
            "x 1000": after(x, factor=np.where(first, 1000, 1)),
            "+ 1e6": after(x, offset=first * 1e6),
            "0.2 % glitches": after(glitched(x, 0.002, rng)),
            "5 % glitches": after(glitched(x, 0.05, rng)),
            "20 % missing": after(np.where(rng.random(x.shape) < 0.2, np.nan, x)),
        }

    for name, x in streams(data):
        runs = [errors(x, seed) for seed in range(DIRTY_SEEDS)]
        cases = {case: np.mean([run[case] for run in runs]) for case in runs[0]}
        clean = cases.pop("clean")
        valve = np.random.default_rng(0).random(len(x)) < 0.001
        units = np.count_nonzero(learned(np.c_[x, valve]).codebook().weights[:, -1] > 0.5)
        print(
            f"{name:14}",
            *(f"{case} {value / clean - 1:+.1%}," for case, value in cases.items()),
            f"valve units {units}",
        )


SECTIONS = {section.__name__: section for section in (quality, sizes, peers, ageing, versions, novelty, dirt)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", action="append", choices=SECTIONS)
    arguments = parser.parse_args()
    for section in arguments.only or SECTIONS:
        print(f"# {section}")
        SECTIONS[section](arguments.data)
