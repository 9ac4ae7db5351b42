"""A mesh unfolds from a tangle, and takes the shape and the density of its input."""

import click
import matplotlib.pyplot as plt
import numpy as np

import somstream
from somstream import plots

CHANCES = {
    "square": lambda x, y: np.ones_like(x),
    "triangle": lambda x, y: np.abs(x) < (1 - y) / 2,
    "ring": lambda x, y: np.abs(np.hypot(x, y) - 0.75) < 0.25,
    "bell": lambda x, y: np.exp(-(x**2 + y**2) / 0.25),
}
"""For each distribution, the chance of keeping a point of the square."""


def draw(name, count, rng):
    points = rng.uniform(-1, 1, (10 * count, 2))
    return points[rng.random(len(points)) < CHANCES[name](*points.T)][:count]


@click.command(help=__doc__)
@click.option("--side", default=12, help="The mesh has side x side units.")
@click.option("--out", default="unfolding.png")
def main(side, out):
    rng, steps = np.random.default_rng(0), 150 * side**2
    stages = [0, 20, steps // 4, steps // 2]
    figure, (top, bottom) = plt.subplots(2, 4, figsize=(9, 4.9), layout="constrained")
    for name, ax in zip(CHANCES, bottom, strict=True):
        x, tangle = draw(name, steps, rng), rng.uniform(-0.5, 0.5, (side**2, 2))
        som = somstream.SOM(
            shape=(side, side), scale="none", rule="kohonen", sigma=0.6, steps=steps, weights=tangle
        )
        for seen, early in zip(stages, top, strict=True) if name == "square" else ():
            som.learn(x[som.seen : seen])
            plots.mesh(som.codebook(som.publish()), ax=early)
            early.set_title(f"After {seen:,} samples", loc="left")
        som.learn(x[som.seen :])
        som.publish()
        print(f"{name}, topographic error: {som.quality(draw(name, 5000, rng)).topographic_error:.3f}")
        plots.mesh(som, x[:1500], ax=ax)
        ax.set_title(name.capitalize(), loc="left")
    for ax in figure.axes:
        ax.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), aspect="equal")
        ax.set_axis_off()
    figure.savefig(out)


if __name__ == "__main__":
    main()
