"""The traveling salesman: a ring of units is drawn onto the cities, and their order on it is the tour."""

from itertools import takewhile
from pathlib import Path

import click
import matplotlib.pyplot as plt
import numpy as np

import somstream


def read_tsplib(path):
    """The cities of a file with a NODE_COORD_SECTION."""
    lines = path.read_text().partition("NODE_COORD_SECTION")[2].strip().splitlines()
    rows = takewhile(lambda words: words and words[0].isdigit(), map(str.split, lines))
    return np.array([words[1:3] for words in rows], float)


def length(tour):
    """With each edge rounded, as TSPLIB measures it."""
    return int(np.rint(np.linalg.norm(tour - np.roll(tour, 1, axis=0), axis=1)).sum())


def anneal(cities, seed):
    """The tour of one ring, and the ring's weights at a few stages."""
    units, steps = 6 * len(cities), 400 * len(cities)
    schedule = {"sigma_start": units / 10, "sigma": 0.5, "rate_start": 0.5, "rate": 0.2, "steps": steps}
    ring = somstream.SOM(shape=units, wrap=True, scale="none", rule="kohonen", publish="manual", **schedule)
    visits = np.random.default_rng(seed).permuted(np.tile(np.arange(len(cities)), (400, 1)), axis=1)
    stages = []
    for stage in np.array_split(visits.ravel(), 4):
        ring.learn(cities[stage])
        stages.append(ring.codebook(ring.publish()).weights)
    return cities[np.argsort(ring.encode(cities).code)], stages


@click.command(help=__doc__)
@click.argument("file", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--optimum", type=int, help="The best known length, to compare with.")
@click.option("--rings", default=10, help="How many rings to try.")
@click.option("--out", default="salesman.png")
def main(file, optimum, rings, out):
    cities = read_tsplib(file) if file else np.random.default_rng(0).random((80, 2)) * 1000
    attempts = [anneal(cities, seed) for seed in range(rings)]
    tour, stages = min(attempts, key=lambda attempt: length(attempt[0]))
    print(f"shortest tour: {length(tour)}")
    print(f"median tour: {np.median([length(each) for each, _ in attempts]):.0f}")
    if optimum:
        print(f"above the optimum, %: {100 * (length(tour) / optimum - 1):.1f}")

    figure, axes = plt.subplots(1, 3, figsize=(9, 3.4), layout="constrained")
    titles = "A quarter of the way", "Half way", f"The tour: {length(tour)}"
    for ax, points, title in zip(axes, [*stages[:2], tour], titles, strict=True):
        ax.fill(*points.T, fill=False, color="C0")
        ax.scatter(*cities.T, 10, "C1", zorder=2)
        ax.set(title=title, aspect="equal", xticks=[], yticks=[])
    figure.savefig(out)


if __name__ == "__main__":
    main()
