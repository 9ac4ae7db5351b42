"""Diagnose bearing faults from raw vibration: learn at one motor load, and test at the other.

FILE is an .npz of the Case Western Reserve University recordings, with the signal `X`, each sample's
class `y` and `load_hp`, and the recordings' `offsets`. Without it, the vibration is simulated.
"""

from itertools import pairwise

import click
import numpy as np
from scipy.signal import lfilter

import somstream

RATE = 12_000
CUT = {"window": 64, "hop": 13, "episode": 32}
# For each class: knocks in a turn of the shaft, and the frequency at which they make the housing ring.
FAULTS = {"normal": (0, 0), "inner": (5.4, 2700), "ball": (4.7, 3400), "outer": (3.6, 4300)}


def simulated(seconds):
    """For each of two loads, a recording of each class."""
    rng, time = np.random.default_rng(0), np.arange(int(seconds * RATE)) / RATE

    def record(turns, knocks, ringing):
        hits = np.diff(np.floor(time * turns * knocks), prepend=0) * rng.uniform(1, 3, len(time))
        ring = lfilter([1], [1, -1.94 * np.cos(2 * np.pi * ringing / RATE), 0.97**2], hits)
        return ring + 0.3 * np.sin(2 * np.pi * 35 * turns * time) + rng.normal(0, 0.3, len(time))

    return [{name: record(turns, *fault) for name, fault in FAULTS.items()} for turns in (30.0, 29.2)]


def recorded(file):
    """The same from a file. A class that was recorded at one load only gives half to each."""
    data = np.load(file)
    signal, classes, horsepower = data["X"].ravel(), data["y"], data["load_hp"]
    loads = {load: {} for load in np.unique(horsepower)}
    for start, stop in pairwise(data["offsets"]):
        loads[horsepower[start]][int(classes[start])] = signal[start:stop]
    first, second = loads.values()
    for has, lacks in ((first, second), (second, first)):
        for label in has.keys() - lacks.keys():
            has[label], lacks[label] = np.array_split(has[label], 2)
    return [first, second]


def labelled_episodes(recordings):
    parts = [somstream.cut_episodes(signal, **CUT) for signal in recordings.values()]
    return np.concatenate(parts), np.repeat(list(recordings), list(map(len, parts)))


def assom_accuracy(train, test, rank, passes=10, seed=0):
    """With no `passes`, the recordings are learned once, one after another, as a live stream would come."""
    (episodes, labels), rng = train, np.random.default_rng(seed)
    assom = somstream.ASSOM(rank=rank, seed=seed, **CUT)
    for order in [rng.permutation(len(labels)) for _ in range(passes)] or [slice(None)]:
        assom.learn(episodes=episodes[order], y=labels[order])
    return np.mean(assom.classify(episodes=test[0]).label == test[1])


def spectra(episodes):
    """The spectrum of the signal that each episode covers, less its loudness, which an ASSOM ignores too."""
    signals = np.c_[episodes[:, :-1, : CUT["hop"]].reshape(len(episodes), -1), episodes[:, -1]]
    decibels = somstream.spectra(signals.ravel(), window=signals.shape[1], hop=signals.shape[1])
    return decibels - decibels.mean(axis=1, keepdims=True)


def fft_accuracy(train, test):
    lvq = somstream.LVQ(scale="none")
    order = np.random.default_rng(0).permutation(len(train[1]))
    lvq.learn(spectra(train[0])[order], train[1][order])
    return np.mean(lvq.classify(spectra(test[0])).label == test[1])


@click.command(help=__doc__)
@click.argument("file", required=False, type=click.Path(exists=True))
@click.option("--seconds", default=10.0, help="Of each simulated recording.")
@click.option("--rank", type=int, help="Basis vectors in a module: 8 for a FILE, and otherwise 2.")
def main(file, seconds, rank):
    rank = rank or (8 if file else 2)  # a real fault rings at several frequencies, a simulated one at one
    light, heavy = map(labelled_episodes, recorded(file) if file else simulated(seconds))
    for way, pair in {"light to heavy": (light, heavy), "heavy to light": (heavy, light)}.items():
        print(f"{way}, ASSOM, %: {100 * assom_accuracy(*pair, rank):.1f}")
        print(f"{way}, FFT and LVQ, %: {100 * fft_accuracy(*pair):.1f}")


if __name__ == "__main__":
    main()
