"""How well operating states are found, beside k-means and a Gaussian mixture that are told their number.

DATA has occupancy/data.npz and mocap/data.npz, each with X and y, and the latter with run. A default SOM
learns a recording once, with no labels, and publishes. Its scan of the same rows is compared with the truth.
"""

import argparse
from collections.abc import Iterator
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale

import somstream
from benchmarks.states import machines
from benchmarks.states.speed import states as costs

Recording = tuple[np.ndarray, np.ndarray]
_VERSIONS, _LATE_STEP, _PART, _SILENCED_ROWS = 4, 50, 9000, 10_000


class Outcome(NamedTuple):
    rand: float
    count: int
    switches: float
    """For each true one."""
    kept: float
    """The share of the rows learned by a version to which the last gives the same id."""
    k_means: float
    mixture: float


def _outcome(x: np.ndarray, truth: np.ndarray, seed: int) -> Outcome:
    model, earlier = somstream.SOM(seed=seed), []
    for part in np.array_split(x, _VERSIONS):
        model.learn(part)
        model.publish()
        earlier.append(model.scan(x[: model.seen]).state)
    found, count = earlier.pop(), len(set(truth))
    kept = np.concatenate([ids == found[: len(ids)] for ids in earlier]).mean()
    switches = np.count_nonzero(np.diff(found)) / np.count_nonzero(np.diff(truth))
    peers = KMeans(count, n_init=5, random_state=seed), GaussianMixture(count, n_init=3, random_state=seed)
    theirs = [adjusted_rand_score(truth, each.fit_predict(scale(x))) for each in peers]
    return Outcome(adjusted_rand_score(truth, found), len(model.states()), switches, kept, *theirs)


def _line(name: str, outcomes: list[Outcome]) -> str:
    each, mean = Outcome(*np.transpose(outcomes)), Outcome(*np.mean(outcomes, 0))
    counts = " to ".join(f"{count:.0f}" for count in sorted({each.count.min(), each.count.max()}))
    return (
        f"| {name} | {mean.rand:.2f} | {each.rand.min():.2f} | {counts} | {mean.switches:.2f} | "
        f"{100 * mean.kept:.1f} % | {mean.k_means:.2f} | {mean.mixture:.2f} |"
    )


def _real(data: Path, seeds: range) -> Iterator[str]:
    with np.load(data / "occupancy" / "data.npz") as office, np.load(data / "mocap" / "data.npz") as mocap:
        x, y = office["X"].astype(float), office["y"]
        # The states do not depend on the seed, so each also leaves out some first rows.
        yield _line("occupancy", [_outcome(x[7 * at :], y[7 * at :], seed) for at, seed in enumerate(seeds)])
        parts = [slice(start, start + _PART) for start in range(0, len(x) - _PART, 500)]
        yield _line("occupancy, in parts", [_outcome(x[part], y[part], seeds[0]) for part in parts])
        x, y, run = mocap["X"].astype(float), mocap["y"], mocap["run"]
        takes = [(x[run == own], y[run == own]) for own in np.unique(run)]
        yield _line("mocap", [_outcome(*take, seeds[0]) for take in takes])
        # Nine runs are few, and much depends on where a version happens to fall.
        starts = [seed * 43 % 500 for seed in seeds]
        later = [_outcome(x[start:], y[start:], seeds[0]) for x, y in takes for start in starts]
        yield _line("mocap, from later rows", later)


def _simulated(seeds: range, in_detail: bool) -> Iterator[str]:
    usual = []
    for name, machine in (machines.MACHINES | machines.HARD_MACHINES).items():
        outcomes = [_outcome(*machines.run(machine, seed), seed) for seed in seeds]
        usual += outcomes * (name in machines.MACHINES)
        if in_detail or name in machines.HARD_MACHINES:
            yield _line(name, outcomes)
    yield _line(f"{len(machines.MACHINES)} usual machines", usual)


def _most_states(x: np.ndarray) -> list[int]:
    """How many the model has after every 250 rows."""
    model, counts = somstream.SOM(), []
    for start in range(0, len(x), 250):
        model.learn(x[start : start + 250])
        counts.append(len(model.states()))
    return counts


def _without_states(seeds: range) -> Iterator[str]:
    for name, make in machines.NO_STATES.items():
        counts = np.array([_most_states(make(np.random.default_rng(seed), machines.ROWS)) for seed in seeds])
        always, at_last = (counts == 1).all(1).sum(), (counts[:, -1] == 1).sum()
        yield f"{name}: one state throughout in {always} of {len(seeds)} runs, and at the end in {at_last}"


def _with_silences(seeds: range) -> Iterator[str]:
    for name, silence in machines.SILENCES.items():
        most = []
        for make, seed in product(machines.NO_STATES.values(), seeds):
            random = np.random.default_rng(seed)
            most.append(max(_most_states(silence(make(random, _SILENCED_ROWS), random))))
        yield f"the same, with silence ({name}): one state throughout in {most.count(1)} of {len(most)} runs"


def _with_stops(seeds: range) -> Iterator[str]:
    for rows, period in ((400, 2000), (200, 700)):
        most = []
        for make, seed in product(machines.NO_STATES.values(), seeds):
            random = np.random.default_rng(seed)
            x = machines.switched_off(make(random, _SILENCED_ROWS), random, rows, period)
            most.append(max(_most_states(x)))
        yield (
            f"the same, off for {rows} rows in {period}: two states in {most.count(2)} of {len(most)} runs, "
            f"and only one in {most.count(1)}"
        )


def rows_until_found(x: np.ndarray, truth: np.ndarray) -> float:
    """The rows of the last state that a model learns before most of them have an id that is new."""
    model, is_late = somstream.SOM(), truth == truth.max()
    model.learn(x[: (first := int(is_late.argmax()))])
    known = {state.id for state in model.states()}
    for stop in range(first + _LATE_STEP, len(x), _LATE_STEP):
        model.learn(x[stop - _LATE_STEP : stop])
        if any(state.id not in known for state in model.states()):
            ids = model.scan(x[:stop], version=model.publish()).state
            if np.bincount(ids[is_late[:stop]]).argmax() not in known:
                return float(is_late[:stop].sum())
    return np.inf if is_late.sum() >= 1000 else np.nan


def _late(seeds: range) -> Iterator[str]:
    for name in ("a late state", "noisy", "slow"):
        machine = machines.MACHINES[name]._replace(last_state="late")
        runs = (machines.run(machine, seed, 2 * machines.ROWS) for seed in seeds)
        # With long stays, the late state may never come.
        rows = np.array([rows_until_found(x, y) for x, y in runs if y.max() == machine.states - 1])
        rows = rows[~np.isnan(rows)]
        yield (
            f"{name}: a late state has its own id after {np.median(rows):.0f} of its rows, "
            f"at most {rows.max():.0f}, and within 1,000 in {(rows <= 1000).sum()} of {len(rows)} runs"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5, help="how many")
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--detail", action="store_true", help="a line for each machine")
    parser.add_argument("--costs", action="store_true", help="also time it, which needs a quiet machine")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print(
        "| recording | Rand | worst | states | switches | ids kept | k-means | mixture |\n" + "|---" * 8 + "|"
    )
    real, simulated = _real(arguments.data, seeds), _simulated(seeds, arguments.detail)
    continua = chain(_without_states(seeds), _with_silences(seeds), _with_stops(seeds))
    for line in chain(real, simulated, continua, _late(seeds)):
        print(line, flush=True)
    for row in costs(arguments.data) if arguments.costs else ():
        print(row, row.shortfall or "", flush=True)


if __name__ == "__main__":
    main()
