"""How a model's figures went over the last day, in a few hundred points."""

import math
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

_FIGURES = ("novel_ratio", "quantization_error", "accuracy")
_WIDTH = 1 + len(_FIGURES)
_MOST_POINTS, _LEAST_STEP_SECONDS, _MOST_SECONDS = 300, 1.0, 86400


class Trend:
    """When it is full, its points are thinned, so that frequent ones do not push out the start of a fault."""

    __slots__ = ("_values",)

    def __init__(self) -> None:
        self._values = array("d")

    def add(self, now: float, stats: Mapping[str, Any]) -> None:
        point = array("d", [now, *(math.nan if stats.get(key) is None else stats[key] for key in _FIGURES)])
        values = self._values if not self._values or now >= self._values[-_WIDTH] else array("d")
        if len(values) >= 2 * _WIDTH and now - values[-2 * _WIDTH] < 2 * _LEAST_STEP_SECONDS:
            values = values[:-_WIDTH]  # The last point is always the latest.
        self._values = (_thinned(values) if len(values) >= _MOST_POINTS * _WIDTH else values) + point

    def to_json(self) -> dict[str, Any]:
        return dict(zip(("time", *_FIGURES), np.reshape(self._values, (-1, _WIDTH)).T, strict=True))


def _thinned(values: "array[float]") -> "array[float]":
    """Of each stretch of time, the point with the most novel samples."""
    points = np.reshape(values, (-1, _WIDTH))
    points = points[points[:, 0] >= points[-1, 0] - _MOST_SECONDS]
    step = max(np.ptp(points[:, 0]) / (_MOST_POINTS // 2), _LEAST_STEP_SECONDS)
    stretches = (points[:, 0] - points[0, 0]) // step
    order = np.lexsort((-np.nan_to_num(points[:, 1]), stretches))
    return array("d", points[order[np.unique(stretches[order], return_index=True)[1]]].tobytes())
