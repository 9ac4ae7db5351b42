"""The three ASSOM experiments of Kohonen, Kaski and Lappalainen, with their Figures 8 to 10.

They run through a daemon, so start `somstream serve` first.
"""

import uuid
from pathlib import Path

import click
import matplotlib.pyplot as plt
import numpy as np
from assom_patches import LATTICES, as_images, make_episodes

import somstream


def learn(client, kind, episodes):
    """The bases that a daemon learns from the episodes, and the share of a sample that the winner holds."""
    model = client.create(f"{kind}-{uuid.uuid4().hex[:8]}", "assom", shape=LATTICES[kind])
    try:
        model.learn(episodes=episodes)
        model.publish()
        return model.codebook().bases, np.mean(1 - model.encode(episodes=episodes[-1000:]).distance ** 2)
    finally:
        model.drop()


def draw(ax, vectors, across, title):
    """One basis vector of each module, `across` to a row."""
    images = np.pad(as_images(vectors, np.nan), [(0, 0), (1, 0), (1, 0)], constant_values=np.nan)
    side = images.shape[-1]
    mosaic = images.reshape(-1, across, side, side).swapaxes(1, 2).reshape(-1, across * side)
    ax.imshow(mosaic, cmap="gray", vmin=-0.2, vmax=0.2)
    ax.set_title(title, fontsize=9)
    ax.axis("off")


def save_figure(path, maps):
    """A lattice's two basis vectors side by side, or a chain's one above the other, in two rows each."""
    is_square = len(next(iter(maps.values()))) == 64
    shape, size = ((1, 2), (7, 3.7)) if is_square else ((2 * len(maps), 1), (7, 2.9 * len(maps)))
    figure, axes = plt.subplots(*shape, figsize=size, layout="constrained")
    for (name, bases), pair in zip(maps.items(), axes.reshape(-1, 2), strict=True):
        for vector, ax in enumerate(pair):
            draw(ax, bases[:, vector], 8 if is_square else 12, f"{name}: $b_{vector + 1}$")
    figure.savefig(path, dpi=80)
    plt.close(figure)


@click.command(help=__doc__)
@click.option("--connect", help="The daemon's endpoint.")
@click.option("--episodes", "count", default=30_000, help="For each experiment.")
@click.option("--out", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(connect, count, out):
    with somstream.Client(connect) as client:
        for kind in LATTICES:
            episodes = make_episodes(kind, count)
            variants = {kind: episodes}
            if kind != "translation":
                # Rings do not change as they turn, nor spokes as they zoom. This takes those out.
                variants[f"{kind} less the episode's mean"] = episodes - episodes.mean(1, keepdims=True)
            maps = {}
            for name, variant in variants.items():
                maps[name], energy = learn(client, kind, variant)
                print(f"{name}, energy in the winner, %: {100 * energy:.1f}")
            save_figure(out / f"assom-{kind}.png", maps)


if __name__ == "__main__":
    main()
