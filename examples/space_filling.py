"""Space filling: a chain folds to fill a square, and a sheet buckles to fill a slab."""

import click
import matplotlib.pyplot as plt
import numpy as np

import somstream

SLAB = np.array([1, 1, 0.4])


def fill(shape, sides):
    """The weights of a map that has learned a box, after printing how well it covers it."""
    rng, units = np.random.default_rng(0), np.prod(shape)
    som = somstream.SOM(shape=shape, scale="none", rule="kohonen", sigma=0.7, steps=200 * units)
    som.learn(rng.random((200 * units, len(sides))) * sides)
    weights = som.codebook(som.publish()).weights
    error = som.quality(rng.random((20_000, len(sides))) * sides).quantization_error
    # As many units on an even grid would each have a cube of this side to themselves.
    side = (np.prod(sides) / units) ** (1 / len(sides))
    even = np.linalg.norm((rng.random((20_000, len(sides))) - 0.5) * side, axis=1).mean()
    print(f"{len(sides)}-D error over an even grid's: {error / even:.2f}")
    return weights


@click.command(help=__doc__)
@click.option("--side", default=30, help="The sheet has side x side units, and the chain as many.")
@click.option("--out", default="space_filling.png")
def main(side, out):
    chain, sheet = fill((side * side,), np.ones(2)), fill((side, side), SLAB)

    figure = plt.figure(figsize=(9, 4.2), layout="constrained")
    square = figure.add_subplot(1, 2, 1, title=f"A chain of {len(chain)} units", aspect="equal")
    square.plot(*chain.T, linewidth=1)
    slab = figure.add_subplot(1, 2, 2, title=f"A sheet of {side} x {side} units", projection="3d")
    slab.plot_surface(*sheet.T.reshape(3, side, side), cmap="viridis", edgecolor="k", linewidth=0.2)
    slab.set(aspect="equal", xticks=[0, 1], yticks=[0, 1], zticks=[0, SLAB[2]])
    figure.savefig(out)


if __name__ == "__main__":
    main()
