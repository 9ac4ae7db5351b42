import numpy as np
import pytest

from somstream import SOM, BadRequest, cut_episodes, spectra
from somstream.files.tables.rows import FileRows
from somstream.files.tables.signals import cutter_for, signal_options
from somstream.protocol.batch import Batch
from somstream.protocol.samples import Samples
from somstream.protocol.signal import band_names

NOISE = np.random.default_rng(0).normal(size=200_000)


def rows_of(signal, lines):
    labels = ["a"] * 92 + ["b"] * (len(signal) - 92)
    return FileRows(Batch(Samples(signal[:, None]), labels, 1000.0 + np.arange(len(signal))), lines, {})


@pytest.mark.parametrize("kind", ["assom", "som"])
@pytest.mark.parametrize(("window", "hop", "episode"), [(8, 3, 4), (4, 9, 2), (5, 5, 1)])
@pytest.mark.parametrize("size", [1, 7, 200])
def test_batches_give_the_pieces_of_the_whole_signal(kind, window, hop, episode, size):
    signal = NOISE[:200]
    whole = rows_of(signal, np.arange(200) + 2)
    cutter = cutter_for(kind, {"window": window, "hop": hop, "episode": episode})
    parts = [cutter.cut(whole.part(start, start + size)) for start in range(0, 200, size)]
    joined = FileRows.join([part for part in parts if part])
    if kind == "assom":
        np.testing.assert_array_equal(
            joined.arguments["episodes"], cut_episodes(signal, window, hop, episode)
        )
    else:
        np.testing.assert_array_equal(joined.arguments["x"], spectra(signal, window, hop))
    places = cut_episodes(np.arange(200), window, hop, episode if kind == "assom" else 1)
    starts = places[:, 0, 0]
    np.testing.assert_array_equal(joined.starts, starts)
    np.testing.assert_array_equal(joined.lines, starts + 2)
    np.testing.assert_array_equal(joined.batch.times, starts + 1000)
    labels = ["a" if each.max() < 92 else "b" if each.min() >= 92 else None for each in places]
    assert joined.batch.labels == labels


@pytest.mark.parametrize("spacing", [1, 3])
@pytest.mark.parametrize("read", range(13, 40))
def test_resuming_between_windows_shifts_no_episode(read, spacing):
    lines = np.arange(200) * spacing + 2
    cutter = cutter_for("assom", {"window": 4, "hop": 9, "episode": 2})
    cut = cutter.cut(rows_of(NOISE[:200], lines).part(0, read))
    assert lines.searchsorted(cutter.next_line) == 18 * len(cut)


def test_only_a_signal_changes_the_options():
    assert signal_options("som", {"seed": 1}, None, one_column=True) == {"seed": 1}
    assert signal_options("assom", {}, None) == {}
    assert signal_options("assom", {}, None, one_column=True)["window"] == 64
    assert cutter_for("som", {}) is None
    recorded = signal_options("lvq", {}, 48_000)
    assert (recorded["window"], recorded["hop"], recorded["features"][0]) == (1024, 256, "0-281 Hz")
    column = signal_options("som", {"window": 256, "scale": "auto"}, None)
    assert (column["hop"], column["scale"], column["features"][-1]) == (64, "auto", "band 16")


@pytest.mark.parametrize("hertz", [100, 1000, 5700])
def test_a_tone_has_its_power_in_the_band_of_that_name(hertz):
    row = spectra(7 + np.sin(2 * np.pi * hertz / 12_000 * np.arange(1024)), 1024)[0]
    low, high = band_names(1024, 12_000)[row.argmax()].removesuffix(" Hz").split("-")
    assert int(low) < hertz < int(high)
    assert (10 ** (row / 10)).sum() == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize("window", [4, 5, 33, 64, 256, 1000, 8192])
@pytest.mark.parametrize("rate", [None, 0.01, 50, 48_000])
def test_each_band_has_a_name_of_its_own(window, rate):
    assert len(set(band_names(window, rate))) == spectra(NOISE[:8192], window, 999).shape[1]


@pytest.mark.parametrize("scale", ["none", "auto"])
def test_louder_is_novel_even_after_silences(scale):
    rows = spectra(np.where(np.arange(200_000) // 20_000 % 4 == 0, 0, NOISE / 100))
    assert rows.min() == -200
    som, fresh = SOM(scale=scale), np.random.default_rng(1).normal(size=50_000) / 100
    som.learn(rows)
    assert np.median(som.encode(spectra(fresh)).novelty) < 1
    assert som.encode(spectra(10 * fresh)).novelty.min() > 2


def test_masked_values_are_missing():
    signal = np.ma.masked_equal([1, 5, 2, 7, 3, -9999, 4, 8, 1, 6, 2, 9], -9999)
    assert np.isnan(spectra(signal, 4, 4)).all(axis=1).tolist() == [False, True, False]
    np.testing.assert_array_equal(cut_episodes(signal, 4, 4, 1)[1, 0], [3, np.nan, 4, 8])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((NOISE, 2), "at least 4"), ((NOISE, 64, 0), "hop is 0"), (([1, np.inf, 0, 1], 4), "beyond")],
)
def test_spectra_names_what_it_refuses(arguments, cause):
    with pytest.raises(BadRequest, match=cause):
        spectra(*arguments)
