"""Figures of several panels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from somstream.plots import panels
from somstream.plots.scene import Scene, Source

_PLANES, _OVERVIEW_PLANES = 24, 8
_WIDTH = 14.0  # inches

_Panel = Callable[..., Figure]
_Row = tuple[Sequence[_Panel], int, float]
"""Panels, how many would fill the row, and its height over a panel's width."""


def planes(source: Source, features: Sequence[str | int] | None = None) -> Figure:
    """A plane for each of `features`; by default all, or the 24 that vary most."""
    scene = Scene.of(source)
    chosen = features or scene.views.telling_features(_PLANES) or [0]
    across = min(len(chosen), 4 if len(chosen) <= 16 else 6)
    return _sheet(scene, _plane_rows(scene, chosen, across), min(_WIDTH, 4.5 * across))


def overview(source: Source, x: Any = None) -> Figure:
    """Every view that suits the model, on one sheet. With samples `x`, also how it does on them."""
    scene = Scene.of(source, x)
    book, views = scene.codebook, scene.views
    suits: dict[_Panel, bool] = {
        panels.u_matrix: views.grid is not None,
        panels.hits: True,
        panels.mesh: book.weights is not None,
        panels.labels: views.grid is not None and book.labels is not None,
    }
    first = [panel for panel, suitable in suits.items() if suitable]
    across = 2 if len(first) == 4 else len(first)
    height = 0.75 if book.weights is not None else min(_aspect(scene), 0.6)
    rows: list[_Row] = [
        (first[start : start + across], across, height) for start in range(0, len(first), across)
    ]
    if book.bases is not None:
        rows.insert(0, ([panels.filters], 1, 0.6 * min(_aspect(scene), 1)))
    features = views.telling_features(_OVERVIEW_PLANES)
    rows += _plane_rows(scene, features, 3 if len(features) in (1, 2, 3, 5, 6) else 4)
    if scene.has_data:
        strips = [panels.error] if book.thresholds is None else [panels.error, panels.novelty]
        rows.append(([partial(strip, x=x) for strip in strips], len(strips), 0.15 * len(strips)))
    figure = _sheet(scene, rows, _WIDTH)
    figure.suptitle(f"{book.kind.upper()} after {book.seen:,} samples, version {book.version}")
    return figure


def _aspect(scene: Scene) -> float:
    """The height of the units' picture over its width, within what fits on a page."""
    if scene.views.grid is None:
        return 0.8
    width, height = np.ptp(scene.views.layout.centers, axis=0) + 1
    return float(np.clip(height / width, 0.2, 1.5))


def _plane_rows(scene: Scene, features: Sequence[str | int], across: int) -> list[_Row]:
    each = [partial(panels.plane, feature=feature) for feature in features]
    return [
        (each[row * across :][:across], across, 0.8 * _aspect(scene))
        for row in range(math.ceil(len(each) / across))
    ]


def _sheet(scene: Scene, rows: Sequence[_Row], width: float) -> Figure:
    heights = [width / across * height + 0.4 for _, across, height in rows]
    figure = plt.figure(
        figsize=(width, sum(heights) + 0.3), layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.08)
    )
    strips = figure.subfigures(len(rows), 1, height_ratios=heights, squeeze=False)[:, 0]
    try:
        for strip, (row, across, _) in zip(strips, rows, strict=True):
            axes = strip.subplots(1, across, squeeze=False)[0]
            for panel, ax in zip(row, axes, strict=False):
                panel(scene, ax=ax)
            for ax in axes[len(row) :]:
                ax.set_axis_off()
    except Exception:
        plt.close(figure)
        raise
    return figure
