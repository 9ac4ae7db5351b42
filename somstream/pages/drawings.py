"""A version's map, its incidents and its states, as the JSON that the pages draw."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from somstream.models.views import CodebookViews
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.incidents import Incident
from somstream.protocol.states import OperatingState, telling_features

_MOST_PLANES = 24
_MOST_VALUES = 2**17  # of all planes, or all filters
_SHADES = 255


def feature_name(feature: str | int, names: Sequence[str] | None = None) -> str:
    """Features that have no names are counted from 1, as `feed` counts a file's columns."""
    if isinstance(feature, str):
        return feature
    return names[feature] if names else f"column {feature + 1}"


def incident_json(incident: Incident) -> dict[str, Any]:
    return incident.to_wire() | {"features": [feature_name(feature) for feature in incident.features]}


def states_json(states: Sequence[OperatingState], names: Sequence[str] | None) -> dict[str, Any]:
    """With only the features that tell them apart."""
    features = telling_features(states)
    return {
        "features": [feature_name(feature, names) for feature in features],
        "list": [state.to_wire() | {"center": [state.center[at] for at in features]} for state in states],
    }


def features_to_draw(views: CodebookViews, first: Sequence[int], most: int = _MOST_PLANES) -> list[int]:
    """Those of `first` that the version knows, and then the ones that vary most."""
    most = max(min(most, _MOST_VALUES // views.codebook.units), 1)
    known = set(views.most_varying_features(views.features.count))
    chosen = [feature for feature in first if feature in known][:most]
    return list(dict.fromkeys([*chosen, *views.most_varying_features(most)]))[:most]


def map_json(views: CodebookViews, features: Sequence[int], names: Sequence[str] | None) -> dict[str, Any]:
    book = views.codebook
    return {
        "shape": book.shape,
        "wrap": book.wrap,
        "dim": views.features.count,
        "columns": book.dim,
        "cell": views.layout.cell,
        "centers": views.layout.centers,
        "chained": views.layout.chained,
        "axes": book.columns or [feature_name(at, names) for at in range(min(book.dim, 2))],
        "heights": None if views.u_matrix is None else _shaded(views.u_matrix),
        "hits": views.hits(),
        # As text, because JavaScript would round a large integer.
        "classes": [str(label) for label in book.classes],
        "labels": views.unit_classes,
        "planes": [
            {"name": feature_name(feature, names), "words": views.words(feature)}
            | _shaded(views.plane(feature))
            for feature in features
        ],
        "filters": _filters_in_percent(views.filters()),
    }


def _shaded(values: Array) -> dict[str, Any]:
    """Values as small integers over their range, which are short in JSON."""
    low, high = float(values.min()), float(values.max())
    shades = np.rint((values - low) / ((high - low) or math.inf) * _SHADES).astype(np.uint8)
    return {"low": low, "high": high, "shades": shades}


def _filters_in_percent(filters: Floats | None) -> Array | None:
    """The first two basis vectors of each module in percent, or one, or none if even that is too much."""
    if filters is None:
        return None
    fitting = min(2, 2 * _MOST_VALUES // filters[:, 0].size)
    return np.rint(filters[:, :fitting] * 100).astype(np.int8) if fitting else None
