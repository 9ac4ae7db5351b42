"""The views that fill one pair of axes: `ax`, or else those of a new figure.

`x` is samples in any form that `encode` takes, or for an ASSOM, episodes.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from somstream.models.reservoir import some_of
from somstream.plots import drawing
from somstream.plots.drawing import ACCENT, FAINT, INK, MUTED, RELIEF, figure_of, literal, titled
from somstream.plots.scene import Scene, Source
from somstream.protocol.arrays import Floats
from somstream.protocol.errors import BadRequest

_PATH = 24  # winners
_SCATTERED = 3000  # samples
_STRIP = (8, 2.4)


def u_matrix(source: Source, x: Any = None, *, ax: Axes | None = None) -> Figure:
    """Each unit's distance to its neighbors, where ridges part clusters. With `x`, its last winners too."""
    scene = Scene.of(source, x)
    if scene.views.u_matrix is None:
        raise scene.lacks("lattice, and so no U-matrix")
    ax = titled(ax, "U-matrix and the last winners" if scene.has_data else "U-matrix")
    drawing.shade(ax, scene.views.layout, scene.views.u_matrix, RELIEF)
    if scene.has_data:
        codes = scene.matches[0]
        path = scene.views.layout.centers[codes[codes >= 0][-_PATH:]]
        ax.plot(*path.T, ".-", color=ACCENT, linewidth=1, alpha=0.8)
        ax.plot(*path[-1:].T, "o", color=ACCENT, markeredgecolor="white", markersize=8)
    return figure_of(ax)


def hits(source: Source, x: Any = None, *, ax: Axes | None = None) -> Figure:
    """How many samples each unit wins: of `x`, or else of those that the model remembered."""
    scene = Scene.of(source, x)
    counts = scene.views.hits(scene.matches[0] if scene.has_data else None)
    ax = titled(ax, "Hits")
    drawing.shade(ax, scene.views.layout, counts, "YlGnBu")
    return figure_of(ax)


def labels(source: Source, *, ax: Axes | None = None) -> Figure:
    """Each unit's class."""
    scene = Scene.of(source)
    if (classes := scene.views.unit_classes) is None:
        raise scene.lacks("labels")
    ax = titled(ax, "Labels")
    drawing.units(ax, scene.views.layout, drawing.class_colors(classes))
    drawing.class_legend(ax, scene.views, classes)
    return figure_of(ax)


def plane(source: Source, feature: str | int, *, ax: Axes | None = None) -> Figure:
    """One feature, by name or index, across the units, in the user's units."""
    scene = Scene.of(source)
    if scene.codebook.weights is None:
        raise scene.lacks("feature planes; see its filters")
    names = scene.views.feature_names
    if feature not in (names if isinstance(feature, str) else range(len(names))):
        raise BadRequest(f"the model has no feature {feature!r:.40}")
    index = names.index(feature) if isinstance(feature, str) else feature
    ax = titled(ax, literal(names[index]))
    drawing.shade(ax, scene.views.layout, scene.codebook.weights[:, index], "viridis")
    return figure_of(ax)


def mesh(source: Source, x: Any = None, *, ax: Axes | None = None) -> Figure:
    """The weights among the samples `x`, joined as on the lattice; past two features, on two main axes."""
    scene = Scene.of(source, x)
    views = scene.views
    if scene.codebook.weights is None:
        raise scene.lacks("weights; see its filters")
    ax = titled(ax, "Prototypes" if views.grid is None else "Weight mesh")
    points, classes = views.points, views.unit_classes
    crowd = drawing.is_crowd(points)
    if scene.has_data:
        cloud = views.flatten(some_of(scene.samples.values, _SCATTERED))
        drawing.dots(ax, cloud, 4, MUTED, alpha=0.6)
    if views.grid is not None:
        lines = list(points[views.grid.edges])
        ax.add_collection(LineCollection(lines, colors=INK, linewidths=0.6, alpha=0.7, rasterized=crowd))
    colors = INK if classes is None else drawing.class_colors(classes)
    drawing.dots(ax, points, 22 if views.grid is None else 9, colors, zorder=3)
    if classes is not None:
        drawing.class_legend(ax, views, classes)
    ax.set(xlabel=literal(views.axis_names[0]), ylabel=literal(views.axis_names[1]))
    ax.tick_params(labelsize="small")
    return figure_of(ax)


def filters(source: Source, *, patches: bool | None = None, ax: Axes | None = None) -> Figure:
    """The first two basis vectors of each ASSOM module, at its place.

    They are drawn as square image patches if they look it, or as `patches` says, and otherwise as waves.
    """
    scene = Scene.of(source)
    if (bases := scene.views.filters(patches)) is None:
        raise scene.lacks("filters; only an assom has")
    ax = titled(ax, "Filters", (9, 7))
    (_draw_waves if bases.ndim == 3 else _draw_patches)(ax, scene.views.layout.centers, bases[:, :2])
    return figure_of(ax)


def _draw_waves(ax: Axes, centers: Floats, waves: Floats) -> None:
    across = centers[:, :1] + np.linspace(-0.44, 0.44, waves.shape[2])
    for vector, color in reversed(list(zip(waves.swapaxes(0, 1), (INK, ACCENT), strict=False))):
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


def error(source: Source, x: Any, *, ax: Axes | None = None) -> Figure:
    """Each sample's distance to its winner, in order."""
    return figure_of(_strip(Scene.of(source, x).matches[1], ax, "Distance to the winner"))


def novelty(source: Source, x: Any, *, ax: Axes | None = None) -> Figure:
    """Each sample's novelty, in order. About 1 % of normal samples pass the line at 1."""
    scene = Scene.of(source, x)
    if scene.codebook.thresholds is None:
        raise scene.lacks("novelty threshold yet; it needs more samples")
    values = scene.matches[2]
    ax = _strip(values, ax, "Novelty")
    ax.axhline(1, color=ACCENT, linewidth=0.8, linestyle="--")
    novel = np.flatnonzero(values > 1)
    drawing.dots(ax, np.c_[novel, values[novel]], 6, ACCENT, zorder=3)
    return figure_of(ax)


def _strip(values: Floats, ax: Axes | None, title: str) -> Axes:
    ax = titled(ax, title, _STRIP)
    ax.plot(values, color=INK, linewidth=0.5, rasterized=drawing.is_crowd(values))
    ax.set(xlabel="row", xmargin=0)
    ax.set_ylim(bottom=0)
    ax.grid(axis="y", color=FAINT)
    ax.tick_params(labelsize="small")
    return ax
