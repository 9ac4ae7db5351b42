"""Handwritten digits: a SOM, the same units tuned by LVQ, and the SOM in front of a feed-forward network."""

import click
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import somstream
from somstream import plots
from somstream.sklearn import SOM

FEW = 100  # labels for the networks; the SOM learns from the unlabelled rest too


def activity(distances):
    """The map's response, as a network's input: 1 at the winner, and fading with distance."""
    return (distances.min(axis=1, keepdims=True) / np.maximum(distances, 1e-9)) ** 6


def network_accuracy(x, y, test_x, test_y):
    """The mean over five draws of the few labels."""
    draws = [np.random.default_rng(seed).permutation(len(x))[:FEW] for seed in range(5)]
    network = MLPClassifier((64,), learning_rate_init=0.01, max_iter=1000, tol=0.002, random_state=0)
    return np.mean([network.fit(x[few], y[few]).score(test_x, test_y) for few in draws])


def tiled(weights, side):
    """Each unit as the 8 x 8 image that it is."""
    images = np.pad(weights.reshape(side, side, 8, 8), [(0, 0), (0, 0), (1, 0), (1, 0)])
    return images.swapaxes(1, 2).reshape(9 * side, 9 * side)


@click.command(help=__doc__)
@click.argument("file", required=False, type=click.Path(exists=True))
@click.option("--side", default=10, help="The map has side x side units.")
@click.option("--out", default="digits.png")
def main(file, side, out):
    if file:  # as in UCI's optdigits: 64 pixels and the digit on each line
        table = np.loadtxt(file, delimiter=",")
        images, digits = table[:, :64], table[:, 64].astype(int)
    else:
        images, digits = load_digits(return_X_y=True)
    cut = len(images) * 2 // 3
    x, y, test_x, test_y = images[:cut], digits[:cut], images[cut:], digits[cut:]
    order = np.random.default_rng(0).integers(cut, size=20 * cut)

    som = somstream.SOM(shape=(side, side), scale="none")
    som.learn(x[order], y[order])
    book = som.codebook(som.publish())
    lvq = somstream.LVQ.from_som(book, rule="glvq", units=book.units)
    lvq.learn(x[order], y[order])
    print(f"SOM, %: {100 * np.mean(som.classify(test_x).label == test_y):.1f}")
    print(f"SOM then LVQ, %: {100 * np.mean(lvq.classify(test_x).label == test_y):.1f}")

    front = SOM((side, side), scale="none", passes=20).fit(x)
    for name, prepare in {"pixels": lambda x: x / 16, "SOM": lambda x: activity(front.transform(x))}.items():
        accuracy = network_accuracy(prepare(x), y, prepare(test_x), test_y)
        print(f"network on {name}, %: {100 * accuracy:.1f}")

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.2), layout="constrained")
    left.imshow(tiled(book.weights, side), cmap="gray_r")
    left.set_title("Each unit's weights", loc="left", fontsize="medium")
    left.set_axis_off()
    plots.labels(book, ax=right)
    figure.savefig(out)


if __name__ == "__main__":
    main()
