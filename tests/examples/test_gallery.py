"""Each script of the gallery, at a small size, with its own data and with a file."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.io import wavfile
from sklearn.datasets import load_digits, load_sample_image

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a script in an empty folder, check that it drew something, and give the figures that it printed."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")

    def run_script(name, *arguments):
        main = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert plt.imread(f"{name}.png").std() > 0.02
        return {line.rpartition(": ")[0]: float(line.split()[-1]) for line in result.stdout.splitlines()}

    yield run_script
    plt.close("all")


def test_retinotopy(run):
    figures = run("retinotopy", "--side", 6)
    assert figures["after 0, retinotopy"] < 0.2 < 0.9 < figures["after 6000, retinotopy"]


def test_salesman_on_a_grid_whose_optimum_is_known(run):
    cities = np.random.default_rng(0).permutation(np.indices((6, 6)).reshape(2, -1).T * 100)
    rows = "".join(f"{number} {x} {y}\n" for number, (x, y) in enumerate(cities, 1))
    Path("grid.tsp").write_text(f"NAME : grid\nNODE_COORD_SECTION\n{rows}EOF\n")
    assert 0 <= run("salesman", "grid.tsp", "--optimum", 3600, "--rings", 4)["above the optimum, %"] < 8


def test_salesman_on_random_cities(run):
    # The shortest tour of n random points in a square of side s is near 0.8 s sqrt(n), at this n.
    assert run("salesman", "--rings", 2)["shortest tour"] < 0.9 * 1000 * np.sqrt(80)


def test_space_filling(run):
    figures = run("space_filling", "--side", 12)
    assert len(figures) == 2
    assert max(figures.values()) < 1.5


def test_unfolding(run):
    figures = run("unfolding", "--side", 8)
    assert len(figures) == 4
    assert max(figures.values()) < 0.05


@pytest.mark.parametrize("from_file", [False, True])
def test_digits(run, from_file):
    np.savetxt("digits.csv", np.column_stack(load_digits(return_X_y=True))[:900], "%d", ",")
    figures = run("digits", "--side", 6, *["digits.csv"] * from_file)
    assert figures["SOM then LVQ, %"] > 85
    assert min(figures.values()) > 75


def test_semantic_map(run):
    assert min(run("semantic_map").values()) > 0.5


def test_semantic_map_of_files(run):
    Path("table.csv").write_text("name,size,legs\nant,1,6\nbee,2,6\ncat,8,4\ncow,20,4\n$\\x$,9,2\n")
    Path("text.txt").write_text(
        "The cat eats fish. The dog eats meat. A cat likes meat. A dog likes fish. " * 9
    )
    assert min(run("semantic_map", "--animals", "table.csv", "--text", "text.txt").values()) > 0.5


def test_phonetic_map(run):
    figures = run("phonetic_map", "--words", 40)
    assert figures["frames given the right phone, %"] > 80
    assert figures["mean step along the path"] < figures["mean distance within it"] / 3


def test_phonetic_map_of_a_stereo_recording(run):
    say = runpy.run_path(str(EXAMPLES / "phonetic_map.py"))["say"]
    sound = np.repeat(say(["a", "i", "u", "e"], np.random.default_rng(0))[0], 2)
    wavfile.write("word.wav", 16_000, (np.c_[sound, sound] / np.abs(sound).max() * 30_000).astype(np.int16))
    figures = run("phonetic_map", "word.wav")
    assert figures["mean step along the path"] < figures["mean distance within it"] / 2


@pytest.mark.parametrize("from_file", [False, True])
def test_image_compression_is_as_good_as_k_means(run, from_file):
    Image.fromarray(load_sample_image("flower.jpg")[100:301, 200:403]).save("flower.png")
    figures = run("image_compression", "--sizes", 2, *["flower.png"] * from_file)
    for bits in (0.25, 0.375):
        assert figures[f"{bits} bits a pixel, SOM, dB"] > figures[f"{bits} bits a pixel, k-means, dB"] - 0.3
