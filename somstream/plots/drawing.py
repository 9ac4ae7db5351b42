"""The marks that the panels are made of."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import Collection, PolyCollection
from matplotlib.colors import Colormap, LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from somstream.models.views import UnitLayout
from somstream.protocol.arrays import Array, Floats, Integers

DARK, ACCENT, MUTED, FAINT = "#22456b", "#e8590c", "#9fb0c3", "#e4e7eb"
U_MATRIX_COLORS = LinearSegmentedColormap.from_list("relief", ["#0e1c33", "#1f5f7f", "#3fb0b0", "#d9f0d8"])
_MAX_LEGEND_ENTRIES = 20
_MAX_TEXT_LENGTH = 32
_MAX_VECTOR_MARKS = 4096  # With more, an SVG holds a bitmap of them, or it would be huge.
_HEX_ANGLES = np.pi / 3 * np.arange(6)
_CORNERS = {
    "square": np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2,
    "hex": np.c_[np.sin(_HEX_ANGLES), np.cos(_HEX_ANGLES)] / np.sqrt(3),
}


def escaped(text: Any) -> str:
    """Users' text, shortened, in a form that Matplotlib will not read as a formula."""
    shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))
    shown = shown if len(shown) <= _MAX_TEXT_LENGTH else shown[: _MAX_TEXT_LENGTH - 1] + "…"
    return shown.replace("$", r"\$")


def titled(ax: Axes | None, title: str, size: tuple[float, float] = (6, 5)) -> Axes:
    """The caller's axes, or else those of a new figure."""
    if ax is None:
        ax = plt.figure(figsize=size, layout="compressed").add_subplot()
    ax.set_title(title, loc="left", fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def figure_of(ax: Axes) -> Figure:
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def should_rasterize(marks: Array) -> bool:
    return len(marks) > _MAX_VECTOR_MARKS


def frame(ax: Axes, centers: Floats) -> None:
    """Show just the cells around `centers`, with row 0 on top."""
    (left, top), (right, bottom) = centers.min(0) - 0.6, centers.max(0) + 0.6
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()


def dots(ax: Axes, points: Floats, size: float, colors: Any, **style: Any) -> Collection:
    x, y = points.T
    return ax.scatter(x, y, size, colors, linewidths=0, rasterized=should_rasterize(points), **style)


def units(ax: Axes, layout: UnitLayout, colors: Array) -> Collection:
    """Draw each unit in its color: [units, 4]."""
    if layout.cell == "dot":
        ax.set(xticks=[], yticks=[])
        return dots(ax, layout.centers * (1, -1), 22, colors)
    if layout.chained:
        ax.plot(*layout.centers.T, color=MUTED, linewidth=3, zorder=0)
    outlines = layout.centers[:, None] + _CORNERS[layout.cell]
    cells = PolyCollection(
        list(outlines), facecolors=colors, edgecolors="face", lw=0.3, rasterized=should_rasterize(colors)
    )
    frame(ax, layout.centers)
    return ax.add_collection(cells, autolim=False)


def shade(ax: Axes, layout: UnitLayout, values: Array, colormap: Colormap | str) -> None:
    """Color the units by value, with a scale beside them."""
    scale = plt.cm.ScalarMappable(Normalize(values.min(), values.max()), colormap)
    # The bar comes first, as it widens a range that holds one value only.
    bar = figure_of(ax).colorbar(scale, cax=ax.inset_axes((1.03, 0, 0.035, 1)))
    bar.outline.set_visible(False)
    bar.ax.tick_params(labelsize="x-small", length=2)
    bar.ax.yaxis.get_offset_text().set(fontsize="x-small", horizontalalignment="left")
    units(ax, layout, scale.to_rgba(values))


def class_colors(indices: Integers) -> Floats:
    """[..., 4]: twenty colors in turn, the strong ones first, and gray for -1."""
    colors = colormaps["tab20"](indices % 10 * 2 + indices // 10 % 2)
    return np.where(indices[..., None] < 0, (0.9, 0.91, 0.92, 1), colors)


def class_legend(ax: Axes, names: Sequence[Any], indices: Integers) -> None:
    shown = np.unique(indices[indices >= 0])
    if 0 < len(shown) <= _MAX_LEGEND_ENTRIES:
        ax.legend(
            [Line2D([], [], marker="o", linestyle="", color=color) for color in class_colors(shown)],
            # The space keeps a name that starts with an underscore from being hidden.
            [" " + escaped(names[index]) for index in shown],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=1 + (len(shown) > 12),
            frameon=False,
            fontsize="small",
            handletextpad=0,
            columnspacing=0.5,
        )
