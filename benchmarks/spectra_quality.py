"""What the command line makes of real recordings, with no flags but the kind and the label.

    python -m benchmarks.spectra_quality DATA

DATA has the folder cwru, with the `data.npz` that examples/assom_bearings.py describes, and the folder fsdd,
whose `data.npz` has the signal `X`, and the recordings' `offsets` and `file_names`.
"""

import io
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner
from scipy.io import wavfile

from benchmarks.daemons import fresh_daemon
from examples import assom_bearings
from somstream.cli import main


def run(command, model, signal, rate, *flags):
    """The command on the signal as a WAV file, and its table if it prints one."""
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        wavfile.write(file.name, rate, signal.astype(np.float32))
        result = CliRunner().invoke(main, [command, model, file.name, *map(str, flags)])
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout)) if result.stdout else None


def classify(model, train, test, rate):
    """Both are pairs of a label and a signal, which are fed one after another."""
    for label, signal in train:
        run("feed", model, signal, rate, "--kind", "lvq", "--label-value", label)
    found = [(label, run("classify", model, signal, rate)["label"]) for label, signal in test]
    windows = np.concatenate([labels == label for label, labels in found])
    votes = np.mean([labels.mode()[0] == label for label, labels in found])
    print(f"{model}: {windows.mean():.2%} of {len(windows)} windows, {votes:.1%} of {len(found)} recordings")


def bearings(data):
    rate = assom_bearings.RATE
    light, heavy = assom_bearings.recorded(data / "cwru" / "data.npz")
    classify("light-to-heavy", light.items(), heavy.items(), rate)
    classify("heavy-to-light", heavy.items(), light.items(), rate)
    run("feed", "healthy", light[0], rate, "--kind", "som")
    signals = {"healthy": heavy[0], "louder": 10 * heavy[0], "faulty": np.r_[heavy[1], heavy[2], heavy[3]]}
    for name, signal in signals.items():
        novelty = run("encode", "healthy", signal, rate)["novelty"]
        print(f"{name}: {(novelty > 1).mean():.1%} novel, median novelty {novelty.median():.2f}")


def speech(data):
    """The names are DIGIT_SPEAKER_TAKE.wav. Takes 0 to 2 are learned, and 3 and 4 tested."""
    arrays = np.load(data / "fsdd" / "data.npz")
    signals = np.split(arrays["X"].ravel(), arrays["offsets"][1:-1])
    names = [Path(name).stem.split("_") for name in arrays["file_names"]]
    for model, label in {"digit": lambda name: int(name[0]), "speaker": lambda name: name[1]}.items():
        train, test = [], []
        for name, signal in zip(names, signals, strict=True):
            (train if int(name[2]) < 3 else test).append((label(name), signal))
        classify(model, train, test, 8000)


if __name__ == "__main__":
    with fresh_daemon() as daemon:
        os.environ["SOMSTREAM_CONNECT"] = daemon.endpoint
        bearings(Path(sys.argv[1]))
        speech(Path(sys.argv[1]))
