"""How well a version fits data."""

from typing import Any

import numpy as np
from msgspec import Struct

from somstream.models.answers.encoder import Encoder
from somstream.models.answers.space import directions
from somstream.protocol.arrays import Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.samples import Samples


class Quality(Struct):
    """The usual measures of a codebook on some data. Those of a lattice are None for LVQ."""

    quantization_error: float
    """The mean distance to the winner."""
    topographic_error: float | None
    """The share of samples whose two nearest units are not neighbors. Diagonal neighbors count."""
    hits: Integers
    """How many samples each unit wins, in the lattice's shape."""
    u_matrix: Floats | None
    novel_ratio: float | None


def measure(encoder: Encoder, samples: Samples) -> Quality:
    book, grid = encoder.codebook, encoder.codebook.grid
    samples = encoder.to_columns(samples)
    codes, distances, novelty = encoder.match_columns(samples)
    coded = codes >= 0
    if not coded.any():
        raise BadRequest("there is no sample with a value to measure")
    hits = np.bincount(codes[coded], minlength=book.units)
    novel = None if book.thresholds is None else float(np.mean(novelty[coded] > 1))
    quality = Quality(float(distances[coded].mean()), None, hits, None, novel)
    if grid is not None:
        runners_up = encoder.space.match(samples, codes)[0]
        quality.topographic_error = float(np.mean(~grid.adjacent(codes[coded], runners_up[coded])))
        quality.hits = hits.reshape(grid.shape)
    return quality


def u_matrix(codebook: Codebook) -> Floats | None:
    """Each unit's mean distance to the units one lattice step away, in the lattice's shape."""
    grid = codebook.grid
    if grid is None:
        return None
    a, b = grid.edges.T
    if codebook.bases is not None:
        overlap = np.square(codebook.bases[a] @ codebook.bases[b].swapaxes(1, 2)).sum((1, 2))
        gaps = np.sqrt(np.maximum(1 - overlap / codebook.bases.shape[1], 0))
    else:
        weights = directions(codebook.weights) if codebook.distance == "cosine" else codebook.weights
        gaps = np.linalg.norm((weights[a] - weights[b]) / codebook.scale, axis=1)
        gaps = np.square(gaps) / 2 if codebook.distance == "cosine" else gaps
    ends = np.concatenate([a, b])
    sums, counts = np.bincount(ends, np.tile(gaps, 2), grid.units), np.bincount(ends, minlength=grid.units)
    return np.asarray(sums / np.maximum(counts, 1)).reshape(grid.shape)


def stats_on(served: Encoder, samples: Samples) -> dict[str, Any]:
    """Plain values that tell how a version does on some samples, and which features are missing or stuck."""
    samples = served.layout.without_placeholders(samples)
    missing = np.isnan(samples.values).mean(0)
    stats = {
        "missing_ratio": float(missing.mean()),
        "missing_by_feature": missing.tolist(),
        "stuck_by_feature": (np.fmax.reduce(samples.values) == np.fmin.reduce(samples.values)).tolist(),
    }
    if not np.isnan(served.to_columns(samples).values).all():
        quality = measure(served, samples)
        stats["quantization_error"] = quality.quantization_error
        stats |= {"topographic_error": quality.topographic_error, "novel_ratio": quality.novel_ratio}
    return {name: value for name, value in stats.items() if value is not None}
