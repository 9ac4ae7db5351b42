"""Which rows a version describes, so that their codes may stand for them."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from somstream.formats.versions import version_to_bytes
from somstream.models import Encoder
from somstream.models.features.words import levels_of, word_for
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.samples import Samples

_NOT_FOR_DECODING = ("monitor", "contexts", "votes", "blend", "curves", "curve_frame")
_ROUNDING_SHARE = 1e-4  # of a window's size, by which float32 may move its coefficients


class Coded(NamedTuple):
    samples: Samples
    """As they were given, but with no placeholder, and with each category in the version's spelling."""
    codes: Integers
    coefficients: Array | None
    """[row, rank + 1], in float32."""
    is_described: Array
    novel: int
    errors: Floats
    """[row, feature]: what the code stands for, less the value. For a word, 1 if it is another."""


class Coder:
    """It takes a stream's samples in order, in the version's features and then any that came after it."""

    def __init__(self, codebook: Codebook) -> None:
        self.encoder = Encoder(codebook)
        self._cursor, self._scanned = b"", 0

    def stored(self) -> bytes:
        return version_to_bytes(replace(self.encoder.codebook, **dict.fromkeys(_NOT_FOR_DECODING)))

    def code(self, samples: Samples) -> Coded:
        encoder, layout = self.encoder, self.encoder.layout
        samples = self._in_own_words(layout.without_placeholders(samples))
        columns = encoder.to_columns(samples)
        codes, _, novelty = encoder.match_columns(columns)
        is_described, coefficients = novelty <= 1, None
        if encoder.codebook.bases is None:
            decoded = layout.to_features(encoder.space.decode(codes, None))
        else:
            coefficients, decoded, is_near = self._windows(columns, codes)
            is_described &= is_near
        if encoder.standard is not None:
            is_described &= ~self._in_incidents(samples)
        errors = self._errors(samples, decoded)
        if layout.parts is not None or samples.levels or samples.values.shape[1] > layout.count:
            is_lost = np.isnan(errors) & ~np.isnan(samples.values)
            is_described &= ~is_lost.any(1) & ~(errors[:, list(layout.words)] > 0).any(1)
        if layout.angles and encoder.codebook.thresholds is not None:
            is_described &= self._novelty_between(columns, layout.to_columns(decoded)) <= 1
        return Coded(samples, codes, coefficients, is_described, int(np.sum(novelty > 1)), errors)

    def _in_incidents(self, samples: Samples) -> Array:
        """No single row of a stuck or noisy sensor need be novel, and yet codes would erase that fault."""
        *_, scanned = self.encoder.scan_in_steps(Batch(replace(samples, single=False)), self._cursor)
        assert scanned and scanned.cursor
        is_inside = np.zeros(samples.count, bool)
        for incident in scanned.incidents:
            stop = None if incident.end is None else max(incident.end + 1 - self._scanned, 0)
            is_inside[max(incident.start - self._scanned, 0) : stop] = True
        self._cursor, self._scanned = scanned.cursor, self._scanned + samples.count
        return np.asarray(is_inside | (scanned.score > 1))

    def _in_own_words(self, samples: Samples) -> Samples:
        if words := self.encoder.layout.words:
            samples = replace(samples, values=samples.values.astype(np.float64))
        for feature in words:
            levels, places = levels_of(samples, feature)
            samples.set_cells(feature, np.array([*map(word_for, levels), None], object)[places].tolist())
        return samples

    def _windows(self, episodes: Samples, codes: Integers) -> tuple[Array, Samples, Array]:
        """An ASSOM's coefficients, what they stand for, and whether float32 holds each episode's."""
        space = self.encoder.space
        exact = np.array(space.explain("coefficients", episodes, codes))
        rounded = exact.astype(np.float32)
        size = np.abs(exact[..., :-1]).max(2, keepdims=True)
        is_near = (np.abs(rounded - exact) <= _ROUNDING_SHARE * size).all((1, 2))
        decoded = np.concatenate(space.decode(codes, rounded))
        return rounded.reshape(len(decoded), -1), Samples(decoded), is_near

    @staticmethod
    def _errors(samples: Samples, decoded: Samples) -> Floats:
        """NaN where either has no value."""
        errors, count = np.full(samples.values.shape, np.nan), decoded.values.shape[1]
        errors[:, :count] = decoded.values - samples.values[:, :count]
        for feature, levels in (samples.levels or {}).items():
            known = {word: place for place, word in enumerate((decoded.levels or {}).get(feature, ()))}
            if known:
                places = np.array([*(known.get(level, -1) for level in levels), np.nan])
                difference = places[levels_of(samples, feature)[1]] - decoded.values[:, feature]
            errors[:, feature] = np.sign(np.abs(difference)) if known else np.nan
        return errors

    def _novelty_between(self, columns: Samples, decoded: Samples) -> Floats:
        """A unit lies inside an angle's circle and what it decodes to lies on it, which may be farther."""
        book = self.encoder.codebook
        offsets = np.nan_to_num((columns.values - decoded.values) / book.scale)
        distances = np.linalg.norm(
            offsets if book.projection is None else offsets @ book.projection.T, axis=1
        )
        return self.encoder.space.novelty(distances, self.encoder.layout.absent(columns.values).sum(1))
