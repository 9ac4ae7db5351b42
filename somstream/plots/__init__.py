"""Pictures of a model, drawn with Matplotlib (`pip install somstream[plots]`).

    from somstream import plots
    plots.overview(model, samples).savefig("map.png")

Each function takes a model, in process or remote, an `Encoder` or a `Codebook`, and returns the figure.
"""

from somstream.plots.figures import overview, planes
from somstream.plots.panels import error, filters, hits, labels, mesh, novelty, plane, u_matrix

__all__ = ["error", "filters", "hits", "labels", "mesh", "novelty", "overview", "plane", "planes", "u_matrix"]
