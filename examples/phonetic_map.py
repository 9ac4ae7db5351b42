"""A phonetic map: a SOM of short-time spectra, across which a spoken word draws a path."""

import click
import matplotlib.pyplot as plt
import numpy as np
from scipy import signal
from scipy.io import wavfile

import somstream

RATE, FRAME, HOP = 8000, 256, 80
FRAMES = 20_000  # to learn
FORMANTS = {
    "a": (750, 1200, 2600),
    "e": (500, 1850, 2550),
    "i": (280, 2250, 2950),
    "o": (480, 820, 2550),
    "u": (300, 720, 2300),
    "m": (240, 1150, 2150),
    "s": (3000, 3400, 3700),
    "sh": (1900, 2500, 3100),
}
"""In Hz, for a toy synthesizer."""


def say(phones, rng):
    """A buzz or a hiss through three resonances that glide from phone to phone; and each frame's phone."""
    frames, pitch, size = 14 * len(phones), rng.integers(50, 80), rng.normal(1, 0.025, 3).clip(0.95, 1.05)
    place = np.clip((np.arange(frames) + 0.5) / 14 - 0.5, 0, len(phones) - 1)
    glide = np.floor(place) + np.clip((place % 1 - 0.5) * 2.5 + 0.5, 0, 1)
    targets = np.array([FORMANTS[phone] for phone in phones])
    tracks = np.array([np.interp(glide, range(len(phones)), formant) for formant in targets.T])
    spoken = np.repeat(phones, 14)
    hiss, buzz = rng.normal(0, 0.1, frames * HOP), np.arange(frames * HOP) % pitch == 0
    sound = np.where(np.repeat(np.isin(spoken, ["s", "sh"]), HOP), hiss, buzz + hiss / 10).reshape(
        frames, HOP
    )
    for track in tracks * size[:, None]:
        state = np.zeros(2)
        for frame, hertz in zip(sound, track, strict=True):
            poles = [1, -1.9 * np.cos(2 * np.pi * hertz / RATE), 0.95**2]
            frame[:], state = signal.lfilter([1], poles, frame, zi=state)
    return sound.ravel(), spoken


def spectra(sound):
    """Every 10 ms, the power in each band, without the loudness; and the loudness. All are in decibels."""
    power = somstream.spectra(np.pad(sound, (FRAME - HOP) // 2), FRAME, HOP)
    return power - power.mean(axis=1, keepdims=True), power.max(axis=1)


def random_words(words, rng):
    """The spectra of random words, and their phones."""
    sounds, phones = zip(*(say(rng.choice(list(FORMANTS), 4), rng) for _ in range(words)), strict=True)
    return np.concatenate([spectra(sound)[0] for sound in sounds]), np.concatenate(phones)


def read_spectra(path):
    """A recording's spectra, without the silences."""
    rate, sound = wavfile.read(path)
    mono = sound.reshape(len(sound), -1).mean(axis=1)
    shapes, loudness = spectra(signal.resample_poly(mono - mono.mean(), RATE, rate))
    return shapes[loudness > loudness.max() - 35]


@click.command(help=__doc__ + " With WAV files, the last is the word, and the others train the map.")
@click.argument("files", nargs=-1, type=click.Path(exists=True))
@click.option("--words", default=200, help="How many to synthesize, if there are no files.")
@click.option("--out", default="phonetic_map.png")
def main(files, words, out):
    rng = np.random.default_rng(0)
    som = somstream.SOM(shape=(10, 14), lattice="hex", scale="none", rule="kohonen", sigma=0.8)
    if files:
        som.learn(rng.choice(np.concatenate([read_spectra(path) for path in files[:-1] or files]), FRAMES))
        word, title = read_spectra(files[-1]), "The last recording"
    else:
        (x, phones), (test_x, test_phones) = random_words(words, rng), random_words(20, rng)
        order = rng.integers(len(x), size=FRAMES)
        som.learn(x[order], phones[order])
        right = som.classify(test_x).label == test_phones
        print(f"frames given the right phone, %: {100 * np.mean(right):.1f}")
        word, title = spectra(say(["s", "a", "m", "i"], rng)[0])[0], 'The word "sami"'
    book = som.codebook(som.publish())
    units = book.grid.positions[:, ::-1]
    path = units[som.encode(word).code]
    print(f"mean step along the path: {np.linalg.norm(np.diff(path, axis=0), axis=1).mean():.2f}")
    print(f"mean distance within it: {np.linalg.norm(path[:, None] - path, axis=-1).mean():.2f}")

    figure, (top, ax) = plt.subplots(2, figsize=(6.5, 5.6), height_ratios=(1, 4), layout="constrained")
    top.imshow(word.T, origin="lower", aspect="auto", cmap="magma")
    top.set(title=title, xlabel="time, in 10 ms", ylabel="band")
    ax.scatter(*units.T, 620, book.weights @ np.arange(book.dim), marker="h", cmap="YlGnBu", alpha=0.5, lw=0)
    for place, label in zip(units, [] if book.labels is None else book.labels, strict=False):
        ax.text(*place, label or "", ha="center", va="center")
    ax.plot(*path.T, color="C3", linewidth=2, alpha=0.8)
    ax.scatter(*path[0], 300, "none", edgecolors="C3", linewidths=2)
    ax.set(aspect="equal", xmargin=0.06, ymargin=0.08)
    ax.set_axis_off()
    figure.savefig(out)


if __name__ == "__main__":
    main()
