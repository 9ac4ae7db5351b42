"""The views that fill one pair of axes: `ax`, or else those of a new figure.

`x` is samples in any form that `encode` takes, or for an ASSOM, episodes.
"""

from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from somstream.models.reservoir import some_of
from somstream.plots import drawing
from somstream.plots.data import PlotData, Plottable
from somstream.plots.drawing import ACCENT, DARK, FAINT, MUTED, U_MATRIX_COLORS, escaped, figure_of, titled
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.errors import BadRequest

_PATH_WINNERS = 24
_MAX_SCATTERED_SAMPLES = 3000
_SERIES_SIZE = (8, 2.4)  # inches


def u_matrix(model: Plottable, x: Any = None, *, ax: Axes | None = None) -> Figure:
    """Each unit's distance to its neighbors, high between clusters. With `x`, its last winners too."""
    data = PlotData.of(model, x)
    if data.views.u_matrix is None:
        raise data.lacks("lattice, and so no U-matrix")
    ax = titled(ax, "U-matrix and the last winners" if data.samples is not None else "U-matrix")
    drawing.shade(ax, data.views.layout, data.views.u_matrix, U_MATRIX_COLORS)
    if data.samples is not None:
        codes = data.matches[0]
        path = data.views.layout.centers[codes[codes >= 0][-_PATH_WINNERS:]]
        ax.plot(*path.T, ".-", color=ACCENT, linewidth=1, alpha=0.8)
        ax.plot(*path[-1:].T, "o", color=ACCENT, markeredgecolor="white", markersize=8)
    return figure_of(ax)


def hits(model: Plottable, x: Any = None, *, ax: Axes | None = None) -> Figure:
    """How many samples each unit wins: of `x`, or else of those that the model remembered."""
    data = PlotData.of(model, x)
    counts = data.views.hits(data.matches[0] if data.samples is not None else None)
    ax = titled(ax, "Hits")
    drawing.shade(ax, data.views.layout, counts, "YlGnBu")
    return figure_of(ax)


def labels(model: Plottable, *, ax: Axes | None = None) -> Figure:
    """Each unit's class."""
    data = PlotData.of(model)
    if (classes := data.views.unit_classes) is None:
        raise data.lacks("labels")
    ax = titled(ax, "Labels")
    drawing.units(ax, data.views.layout, drawing.class_colors(classes))
    drawing.class_legend(ax, data.codebook.classes, classes)
    return figure_of(ax)


def plane(model: Plottable, feature: str | int, *, ax: Axes | None = None) -> Figure:
    """One feature, by name or index, across the units: in the user's units, or a color for each word."""
    data = PlotData.of(model)
    if data.codebook.weights is None:
        raise data.lacks("feature planes; see its filters")
    names = data.views.feature_names
    if feature not in (names if isinstance(feature, str) else range(len(names))):
        raise BadRequest(f"the model has no feature {feature!r:.40}")
    index = names.index(feature) if isinstance(feature, str) else feature
    if np.isnan(values := data.views.plane(index)).any():
        raise BadRequest(f"feature {feature!r:.40} had had no value when this version was made")
    ax = titled(ax, escaped(names[index]))
    if words := data.views.words(index):
        drawing.units(ax, data.views.layout, drawing.class_colors(values.astype(np.int64)))
        drawing.class_legend(ax, words, values.astype(np.int64))
    else:
        drawing.shade(ax, data.views.layout, values, "viridis")
    return figure_of(ax)


def mesh(model: Plottable, x: Any = None, *, ax: Axes | None = None) -> Figure:
    """The weights among the samples `x`, joined as on the lattice; past two features, on two main axes."""
    data = PlotData.of(model, x)
    views = data.views
    if data.codebook.weights is None:
        raise data.lacks("weights; see its filters")
    ax = titled(ax, "Prototypes" if views.grid is None else "Weight mesh")
    points, classes = views.points, views.unit_classes
    rasterized = drawing.should_rasterize(points)
    if data.samples is not None:
        cloud = views.flatten(some_of(data.samples.values, _MAX_SCATTERED_SAMPLES))
        drawing.dots(ax, cloud, 4, MUTED, alpha=0.6)
    if views.grid is not None:
        lines = list(points[views.grid.edges])
        ax.add_collection(
            LineCollection(lines, colors=DARK, linewidths=0.6, alpha=0.7, rasterized=rasterized)
        )
    colors = DARK if classes is None else drawing.class_colors(classes)
    drawing.dots(ax, points, 22 if views.grid is None else 9, colors, zorder=3)
    if classes is not None:
        drawing.class_legend(ax, data.codebook.classes, classes)
    ax.set(xlabel=escaped(views.axis_names[0]), ylabel=escaped(views.axis_names[1]))
    ax.tick_params(labelsize="small")
    return figure_of(ax)


def filters(model: Plottable, *, patches: bool | None = None, ax: Axes | None = None) -> Figure:
    """The first two basis vectors of each ASSOM module, at its place.

    They are drawn as square image patches if they look it, or as `patches` says, and otherwise as waves.
    """
    data = PlotData.of(model)
    if (bases := data.views.filters(patches)) is None:
        raise data.lacks("filters; only an assom has")
    ax = titled(ax, "Filters", (9, 7))
    (_draw_waves if bases.ndim == 3 else _draw_patches)(ax, data.views.layout.centers, bases[:, :2])
    return figure_of(ax)


def _draw_waves(ax: Axes, centers: Floats, waves: Floats) -> None:
    across = centers[:, :1] + np.linspace(-0.44, 0.44, waves.shape[2])
    for vector, color in reversed(list(zip(waves.swapaxes(0, 1), (DARK, ACCENT), strict=False))):
        lines = np.stack([across, centers[:, 1:] - 0.36 * vector], axis=-1)
        ax.add_collection(LineCollection(list(lines), colors=color, linewidths=0.7), autolim=False)
    drawing.frame(ax, centers)
    ax.set_aspect(0.7)


def _draw_patches(ax: Axes, centers: Floats, patches: Floats) -> None:
    """As one image, since an image for each module would take seconds."""
    side, count = patches.shape[-1], patches.shape[1]
    rows = np.unique(centers[:, 1])
    pitch = np.array([count * (side + 1) + 2, (side + 3) / min(np.diff(rows).min(initial=1), 1)])
    corners = np.rint(centers * pitch).astype(int)
    mosaic = np.full((corners[:, 1].max() + side, corners[:, 0].max() + count * (side + 1)), np.nan)
    for (left, top), module in zip(corners, patches, strict=True):
        for place, patch in enumerate(module):
            mosaic[top : top + side, left + place * (side + 1) :][:, :side] = patch
    ax.imshow(mosaic, cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
    ax.set_axis_off()


def error(model: Plottable, x: Any, *, ax: Axes | None = None) -> Figure:
    """Each sample's distance to its winner, in order."""
    data = PlotData.of(model, x)
    return figure_of(_series(data.times, data.matches[1], ax, "Distance to the winner"))


def novelty(model: Plottable, x: Any, *, ax: Axes | None = None) -> Figure:
    """Each sample's novelty, in order. About 1 % of normal samples pass the line at 1."""
    data = PlotData.of(model, x)
    if data.codebook.thresholds is None:
        raise data.lacks("novelty threshold yet; it needs more samples")
    values = data.matches[2]
    ax = _series(data.times, values, ax, "Novelty")
    ax.axhline(1, color=ACCENT, linewidth=0.8, linestyle="--")
    drawing.dots(ax, np.asarray(ax.lines[-2].get_xydata())[values > 1], 6, ACCENT, zorder=3)
    return figure_of(ax)


def _series(times: Array | None, values: Floats, ax: Axes | None, title: str) -> Axes:
    ax, places = titled(ax, title, _SERIES_SIZE), np.arange(len(values)) if times is None else times
    with rc_context({"date.converter": "concise", "timezone": "UTC"}):
        ax.plot(places, values, color=DARK, linewidth=0.5, rasterized=drawing.should_rasterize(values))
    ax.set(xlabel="row" if times is None else "time (UTC)", xmargin=0)
    ax.set_ylim(bottom=0)
    ax.grid(axis="y", color=FAINT)
    ax.tick_params(labelsize="small")
    return ax
