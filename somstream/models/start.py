"""The codebook that the options `weights` and `labels` stand for."""

import numpy as np

from somstream.models.answers.votes import count_votes
from somstream.protocol.codebook import Codebook
from somstream.protocol.labels import label_array
from somstream.protocol.options import Options, PointOptions


def starting_codebook(options: Options) -> Codebook | None:
    """It has seen nothing, which tells a rule that its scale and hits are only placeholders."""
    if not isinstance(options, PointOptions) or options.weights is None:
        return None
    weights = np.array(options.weights, np.float64)
    codebook = Codebook(
        kind=options.kind,  # type: ignore[arg-type]
        seen=0,
        features=options.features,
        distance=options.distance,
        scale=np.ones(weights.shape[1]),
        weights=weights,
        hits=np.ones(len(weights), np.int64),
    )
    labelled = {unit: label for unit, label in enumerate(options.labels or ()) if label is not None}
    if labelled:
        index = {label: place for place, label in enumerate(dict.fromkeys(labelled.values()))}
        codebook.classes, codebook.labels = tuple(index), label_array(options.labels or ())
        codebook.votes = count_votes(
            np.array(list(labelled)), np.array([index[label] for label in labelled.values()])
        )
    return codebook
