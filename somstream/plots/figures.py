"""Figures of several panels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from somstream.plots import panels
from somstream.plots.data import PlotData, Plottable

_MAX_PLANES, _MAX_OVERVIEW_PLANES = 24, 8
_WIDTH = 14.0  # inches

_Panel = Callable[..., Figure]
_Group = tuple[Sequence[_Panel], int, float]
"""Panels, how many of them fill a row, and a row's height over a panel's width."""


def planes(model: Plottable, features: Sequence[str | int] | None = None) -> Figure:
    """A plane for each of `features`; by default all, or the 24 that vary most."""
    data = PlotData.of(model)
    chosen = features or data.views.most_varying_features(_MAX_PLANES) or [0]
    across = min(len(chosen), 4 if len(chosen) <= 16 else 6)
    return _figure(data, [_planes(data, chosen, across)], min(_WIDTH, 4.5 * across))


def overview(model: Plottable, x: Any = None) -> Figure:
    """Every view that suits the model, in one figure. With samples `x`, also how it does on them."""
    data = PlotData.of(model, x)
    book, views = data.codebook, data.views
    suits: dict[_Panel, bool] = {
        panels.u_matrix: views.grid is not None,
        panels.hits: True,
        panels.mesh: book.weights is not None,
        panels.labels: views.grid is not None and book.labels is not None,
    }
    first = [panel for panel, suitable in suits.items() if suitable]
    across = 2 if len(first) == 4 else len(first)
    height = 0.75 if book.weights is not None else min(_aspect(data), 0.6)
    groups: list[_Group] = [(first, across, height)]
    if book.bases is not None:
        groups.insert(0, ([panels.filters], 1, 0.6 * min(_aspect(data), 1)))
    features = views.most_varying_features(_MAX_OVERVIEW_PLANES)
    groups.append(_planes(data, features, 3 if len(features) in (1, 2, 3, 5, 6) else 4))
    if data.samples is not None:
        series = [panels.error] if book.thresholds is None else [panels.error, panels.novelty]
        groups.append(([partial(panel, x=x) for panel in series], len(series), 0.15 * len(series)))
    figure = _figure(data, groups, _WIDTH)
    figure.suptitle(f"{book.kind.upper()} after {book.seen:,} samples, version {book.version}")
    return figure


def _aspect(data: PlotData) -> float:
    """The height of the units' picture over its width, within what fits on a page."""
    if data.views.grid is None:
        return 0.8
    width, height = np.ptp(data.views.layout.centers, axis=0) + 1
    return float(np.clip(height / width, 0.2, 1.5))


def _planes(data: PlotData, features: Sequence[str | int], across: int) -> _Group:
    return [partial(panels.plane, feature=feature) for feature in features], across, 0.8 * _aspect(data)


def _figure(data: PlotData, groups: Sequence[_Group], width: float) -> Figure:
    rows = [
        (group[start : start + across], across, height)
        for group, across, height in groups
        for start in range(0, len(group), across)
    ]
    heights = [width / across * height + 0.4 for _, across, height in rows]
    figure = plt.figure(
        figsize=(width, sum(heights) + 0.3), layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.08)
    )
    subfigures = figure.subfigures(len(rows), 1, height_ratios=heights, squeeze=False)[:, 0]
    try:
        for subfigure, (row, across, _) in zip(subfigures, rows, strict=True):
            axes = subfigure.subplots(1, across, squeeze=False)[0]
            for panel, ax in zip(row, axes, strict=False):
                panel(data, ax=ax)
            for ax in axes[len(row) :]:
                ax.set_axis_off()
    except Exception:
        plt.close(figure)
        raise
    return figure
