"""The paper's experiments, and the scripts that show them."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from click.testing import CliRunner

import somstream
from benchmarks.assom_measures import failures, gap_closed
from examples import assom_bearings
from examples.assom_patches import LATTICES, make_episodes


def figures_from(main, *arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [float(line.split()[-1]) for line in result.stdout.splitlines()]


def learned(kind, *streams, **options):
    assom = somstream.ASSOM(shape=LATTICES[kind], **options)
    for episodes in streams:
        assom.learn(episodes=episodes)
    return assom.codebook(assom.publish()).bases


@pytest.fixture(scope="module")
def streams():
    return {kind: make_episodes(kind, 30_000) for kind in LATTICES}


@pytest.mark.parametrize(
    ("kind", "rule"), [*((kind, "auto") for kind in LATTICES), ("rotation", "sum"), ("rotation", "product")]
)
def test_invariant_filters_emerge(streams, kind, rule):
    assert failures(kind, learned(kind, streams[kind], rule=rule)) == {}


def test_they_do_not_emerge_from_shuffled_episodes(streams):
    episodes = streams["rotation"]
    dealt = np.random.default_rng(0).permutation(episodes.reshape(-1, episodes.shape[-1]))
    assert "invariance" in failures("rotation", learned("rotation", dealt.reshape(episodes.shape)))


def test_the_map_follows_a_change_of_transformation(streams):
    assert gap_closed("rotation", learned("rotation", streams["zoom"], streams["rotation"])) > 0.85


def test_the_experiments_run_through_a_daemon(daemon, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(assom_bearings.__file__).parent)
    plt.switch_backend("agg")
    from assom_experiments import main

    energies = figures_from(main, "--connect", daemon.endpoint, "--episodes", 1000, "--out", tmp_path)
    assert len(energies) == 5
    assert min(energies) > 3  # random subspaces hold about 2 %
    for kind in LATTICES:
        assert plt.imread(tmp_path / f"assom-{kind}.png").std() > 0.02


def test_bearing_faults_are_diagnosed_from_simulation_and_from_a_file(tmp_path):
    assert min(figures_from(assom_bearings.main, "--seconds", 2)) > 95
    light, heavy = (list(load.values()) for load in assom_bearings.simulated(2))
    length = len(light[0])
    np.savez(
        tmp_path / "data.npz",
        X=np.concatenate(light + heavy[1:])[:, None],
        y=np.repeat([0, 1, 2, 3, 1, 2, 3], length),
        load_hp=np.repeat([0, 0, 0, 0, 2, 2, 2], length),
        offsets=np.arange(8) * length,
    )
    assert min(figures_from(assom_bearings.main, tmp_path / "data.npz", "--rank", 2)) > 95
