"""A column of a file as a signal, cut into episodes or spectra as it arrives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from somstream.files.tables.rows import FileRows
from somstream.protocol.arrays import Array, Integers
from somstream.protocol.labels import Label
from somstream.protocol.options import parse_options
from somstream.protocol.samples import Samples
from somstream.protocol.signal import band_names, cut_episodes, default_cut, default_spectra, spectra


def signal_options(
    kind: str, options: Mapping[str, Any], sample_rate: float | None, one_column: bool = False
) -> dict[str, Any]:
    """The options of a new model: the user's `options`, with the defaults for a signal if it is fed one.

    It is fed a signal if the file has a `sample_rate`, if the options say how to cut one, or if it is an
    ASSOM and the table has only `one_column` of readings. Any other model's options come back unchanged.
    """
    asked = any(options.get(name) is not None for name in ("window", "hop", "sample_rate"))
    if not (sample_rate or asked or (kind == "assom" and one_column)):
        return dict(options)
    given = {name: value for name, value in options.items() if value is not None}
    if kind == "assom":
        parsed: Any = parse_options(kind, given)
        return {**default_cut(parsed.window or parsed.dim), "sample_rate": sample_rate, **given}
    # All bands are in decibels, so they need no scale, which a silence would distort.
    chosen = {"sample_rate": sample_rate, "scale": "none", **given}
    parsed = parse_options(kind, {**default_spectra(), **chosen})
    cut = default_spectra(given.get("window"), parsed.sample_rate)
    return {**cut, "features": band_names(cut["window"], parsed.sample_rate), **chosen}


def takes_signal(kind: str, options: Mapping[str, Any]) -> bool:
    """Whether a model with these options, as `describe` gives them, reads one column as a signal."""
    return all(
        options.get(name) for name in (("window", "hop", "episode") if kind == "assom" else ["window"])
    )


def cutter_for(kind: str, options: Mapping[str, Any], start: int = 0) -> "Cutter | None":
    """The cutter for a model with these options, as `describe` gives them, or None unless `takes_signal`.

    `start` is how many samples of the signal come before the first that it will be given.
    """
    if not takes_signal(kind, options):
        return None
    window = options["window"]
    if kind == "assom":
        return EpisodeCutter(window, options["hop"], options["episode"], start)
    features = options.get("features") or band_names(window, options.get("sample_rate"))
    return SpectrumCutter(window, options.get("hop") or default_spectra(window)["hop"], features, start)


class Cutter:
    """Cuts a signal into the same pieces, episodes or windows, however its samples are batched."""

    noun: str
    """What messages call a piece: `episode` or `window`."""

    def __init__(self, span: int, stride: int, start: int) -> None:
        self.span = span
        """How many samples one piece covers."""
        self._stride = stride
        self._position = self._next_start = start
        self._held: FileRows | None = None
        """The samples that wait for the rest of their piece."""
        self.next_line = 0
        """The line at which the next piece starts."""

    def cut(self, rows: FileRows) -> FileRows | None:
        """The pieces that these samples, of one column, complete; each with its first one's time and line."""
        held = rows.part(max(self._next_start - self._position, 0), len(rows))
        self._position += len(rows)
        self._held = held = held if self._held is None else FileRows.join([self._held, held])
        if len(held) < self.span:
            return None
        firsts = np.arange(0, len(held) - self.span + 1, self._stride)
        cut = replace(held.take(firsts), starts=self._next_start + firsts)
        cut.batch.samples = self._samples(held.batch.samples.values[:, 0])
        cut.batch.labels = held.batch.labels and self._labels(held.batch.labels, firsts)
        used = len(firsts) * self._stride
        self._held = held.part(used, len(held))
        self._next_start += used
        self.next_line = _line_of(held.lines, used)
        return cut

    def _samples(self, signal: Array) -> Samples:
        raise NotImplementedError

    def _labels(self, labels: list[Label | None], firsts: Integers) -> list[Label | None]:
        """Each piece's label, or None if its samples disagree."""
        cells = np.array(labels, object)
        changes = np.r_[0, np.cumsum(cells[1:] != cells[:-1])]
        return [labels[row] if changes[row] == changes[row + self.span - 1] else None for row in firsts]


def _line_of(lines: Integers, sample: int) -> int:
    """The line of a sample. One that has not been read yet is taken to follow at the usual spacing."""
    if sample < len(lines):
        return int(lines[sample])
    spacing = int(np.median(np.diff(lines))) if len(lines) > 1 else 1
    return int(lines[-1]) + (sample - len(lines)) * spacing + 1


class EpisodeCutter(Cutter):
    """Gives what `cut_episodes` would give for the whole signal."""

    noun = "episode"

    def __init__(self, window: int, hop: int, episode: int, start: int = 0) -> None:
        super().__init__((episode - 1) * hop + window, episode * hop, start)
        self._cut = window, hop, episode

    def _samples(self, signal: Array) -> Samples:
        episodes = cut_episodes(signal, *self._cut)
        count, length, window = episodes.shape
        return Samples(episodes.reshape(-1, window), offsets=np.arange(count + 1) * length)


class SpectrumCutter(Cutter):
    """Gives what `spectra` would give for the whole signal."""

    noun = "window"

    def __init__(self, window: int, hop: int, features: Sequence[str], start: int = 0) -> None:
        super().__init__(window, hop, start)
        self._features = tuple(features)

    def _samples(self, signal: Array) -> Samples:
        rows = spectra(signal, self.span, self._stride)
        # A model that was given another number of features refuses the rows, and says why.
        return Samples(rows, self._features if len(self._features) == rows.shape[1] else None)
