"""A model's views as values that JSON can hold, cut down to what a browser can draw."""

import math
from typing import Any

import numpy as np

from somstream.daemon.monitoring.glance import Glance
from somstream.daemon.monitoring.readings import TRENDS, Reading
from somstream.daemon.monitoring.subject import ModelStatus
from somstream.models import Encoder
from somstream.models.views import Views
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.samples import Samples

_PLANES = 24
_VALUES = 2**17  # of all planes, or all filters
_SHADES = 255
_HEADLINE = ("quantization_error", "topographic_error", "novel_ratio", "missing_ratio", "accuracy")
_COUNTS = ("units", "dead_units", "versions", "drifting")


def listing(name: str, status: ModelStatus, reading: Reading) -> dict[str, Any]:
    """A model's line in the list."""
    trouble = "damaged" if status.damaged or reading.damaged else "drifting" if reading.drifting else None
    return {"name": name, "kind": reading.kind, "seen": status.seen, "trouble": trouble}


class Stage:
    """Keeps the views of the version that was looked at last, since the page asks twice a second."""

    def __init__(self) -> None:
        self._views: Views | None = None

    def scene(self, glance: Glance, reading: Reading, have: str | None) -> dict[str, Any]:
        """What the page shows of one model. The version's own part is left out if the page has it."""
        description, stats = glance.description, glance.stats
        scene = {
            "kind": description.kind,
            "seen": description.seen,
            "answered": reading.answered.count,
            "pinned": description.pinned is not None,
            "stats": {key: stats.get(key) for key in _HEADLINE + _COUNTS},
            "trend": dict(
                zip(("time", *TRENDS), np.reshape(reading.trend, (-1, len(TRENDS) + 1)).T, strict=True)
            ),
        }
        if glance.served is None:
            return scene
        views = self._views
        if views is None or views.codebook.version != glance.served.version:
            views = self._views = Views(glance.served.codebook)
        features = views.telling_features(max(min(_PLANES, _VALUES // views.codebook.units), 1))
        scene["version"] = glance.served.version
        if have != glance.served.version:
            scene["map"] = _map(views, features)
        if glance.samples is not None and glance.samples.count:
            scene["recent"] = _recent(glance.served, glance.samples, views, features)
        scene["class_counts"] = _class_counts(stats, views)
        scene["features"] = _sensors(glance, features)
        return scene


def _class_counts(stats: dict[str, Any], views: Views) -> list[int] | None:
    """For each of the version's classes, which may not be the live model's."""
    if not stats.get("class_counts"):
        return None
    counts = dict(zip(stats["classes"], stats["class_counts"], strict=True))
    return [counts.get(label, 0) for label in views.codebook.classes]


def _sensors(glance: Glance, features: list[int]) -> list[dict[str, Any]]:
    missing, relevances = glance.stats.get("missing_by_feature"), glance.stats.get("relevances")
    stuck = set(glance.stuck or ())
    return [
        {
            "missing": missing[feature] if missing else 0,
            "stuck": feature in stuck,
            "relevance": relevances[feature] if relevances else None,
        }
        for feature in features
    ]


def _shaded(values: Array) -> dict[str, Any]:
    """Values as small integers over their range, which are short in JSON."""
    low, high = float(values.min()), float(values.max())
    shades = np.rint((values - low) / ((high - low) or math.inf) * _SHADES).astype(np.uint8)
    return {"low": low, "high": high, "shades": shades}


def _map(views: Views, features: list[int]) -> dict[str, Any]:
    book = views.codebook
    return {
        "shape": book.shape,
        "wrap": book.wrap,
        "dim": book.dim,
        "cell": views.layout.cell,
        "centers": views.layout.centers,
        "chained": views.layout.chained,
        "axes": views.axis_names,
        "heights": None if views.u_matrix is None else _shaded(views.u_matrix),
        "hits": views.hits(),
        # As text, because JavaScript would round a large integer.
        "classes": [str(label) for label in book.classes],
        "labels": views.unit_classes,
        "planes": [
            {"name": views.feature_names[feature], **_shaded(book.weights[:, feature])}
            for feature in features
        ],
        "filters": _thinned(views.filters()),
    }


def _thinned(filters: Floats | None) -> Array | None:
    """The first two basis vectors of each module in percent, or one, or none if even that is too much."""
    if filters is None:
        return None
    fitting = min(2, 2 * _VALUES // filters[:, 0].size)
    return np.rint(filters[:, :fitting] * 100).astype(np.int8) if fitting else None


def _recent(served: Encoder, samples: Samples, views: Views, features: list[int]) -> dict[str, Any]:
    codes, distances, novelty = served.space.match(samples)
    recent = {"codes": codes, "distances": distances, "novelty": novelty.round(3)}
    if features:
        residuals = np.abs(served.space.explain("residual", samples, codes)[:, features])
        recent["residuals"] = np.nansum(residuals, 0) / np.maximum(np.isfinite(residuals).sum(0), 1)
    if views.grid is None:
        recent["points"] = views.flatten(samples.values) * (1, -1)
    return recent
