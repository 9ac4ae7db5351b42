"""Recordings that a SOM or an LVQ learns as spectra, from the command line alone."""

from pathlib import Path

import numpy as np
import pandas as pd

import somstream
from examples.assom_bearings import RATE, simulated
from tests.cli.tables import frame_of, new_name, tone
from tests.files.examples import wav_bytes


def record(path, signal):
    Path(path).write_bytes(wav_bytes(signal / 100, RATE))
    return path


def test_an_lvq_tells_faults_apart_at_another_load(run):
    name, (light, heavy) = new_name(), simulated(1)
    for label, signal in light.items():
        run(f"feed {name} {record('a.wav', signal)} --kind lvq --label-value {label}")
    for label, signal in heavy.items():
        assert (frame_of(run(f"classify {name} {record('b.wav', signal)}"))["label"] == label).mean() > 0.99


def test_a_louder_signal_is_novel_to_a_som_that_has_also_heard_silence(run):
    name, (first, second) = new_name(), np.split(simulated(4)[0]["normal"], [3 * RATE])
    run(f"feed {name} {record('a.wav', np.insert(first, RATE, np.zeros(RATE // 2)))} --kind som")
    same = frame_of(run(f"encode {name} {record('b.wav', second)} --with residual"))
    assert (same["novelty"] > 1).mean() < 0.05
    assert same["start"].tolist()[:2] == [0, 64]
    assert "residual.141-328 Hz" in same
    assert frame_of(run(f"encode {name} {record('c.wav', 10 * second)}"))["novelty"].min() > 1


def test_a_column_gives_the_model_that_spectra_gives(run, client):
    name, signal = new_name(), tone(16).round(6)
    pd.DataFrame({"shake": signal}).to_csv("log.csv", index=False)
    run(f"feed {name} log.csv --set window=128")
    som = somstream.SOM(scale="none")
    som.learn(somstream.spectra(signal, 128))
    np.testing.assert_array_equal(client.model(name).codebook().weights, som.codebook(som.publish()).weights)
    run(f"encode {name} log.csv --output codes.bin")
    assert list(frame_of(run("decode codes.bin")))[:2] == ["start", "band 1"]
