"""Image compression by vector quantization: each 4 x 4 block is replaced by its code."""

import click
import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.datasets import load_sample_image

import somstream

BLOCK, PASSES = 4, 20
SHAPES = (4, 4), (8, 8), (16, 16), (32, 32)


def cut(image):
    """[rows, columns, pixels]"""
    rows, columns = (side // BLOCK for side in image.shape)
    blocks = image[: rows * BLOCK, : columns * BLOCK].reshape(rows, BLOCK, columns, BLOCK)
    return blocks.swapaxes(1, 2).reshape(rows, columns, BLOCK**2)


def join(blocks):
    rows, columns, _ = blocks.shape
    return blocks.reshape(rows, columns, BLOCK, BLOCK).swapaxes(1, 2).reshape(rows * BLOCK, columns * BLOCK)


def psnr(original, decoded):
    return 10 * np.log10(255**2 / np.mean(np.square(original - decoded)))


def through_som(blocks, shape):
    """The default rule places the units. The textbook one, which minimizes squared error, settles them."""
    rng = np.random.default_rng(0)
    options = {"shape": shape, "scale": "none", "sigma": 0, "publish": "manual"}  # order is of no use here
    placed = somstream.SOM(**options)
    placed.learn(rng.permutation(blocks))
    start = placed.codebook(placed.publish()).weights
    som = somstream.SOM(**options, weights=start, rule="kohonen", sigma_start=0, steps=PASSES * len(blocks))
    for _ in range(PASSES):
        som.learn(rng.permutation(blocks))
    encoded = som.encode(blocks, version=som.publish())
    return som.decode(encoded.code, encoded.version)


@click.command(help=__doc__)
@click.argument("file", required=False, type=click.Path(exists=True))
@click.option("--sizes", default=len(SHAPES), help="How many sizes of codebook to try, from the smallest.")
@click.option("--out", default="image_compression.png")
def main(file, sizes, out):
    picture = Image.open(file) if file else Image.fromarray(load_sample_image("china.jpg"))
    grid = cut(np.asarray(picture.convert("L"), float))
    blocks, curve, decoded = grid.reshape(-1, BLOCK**2), [], []
    for shape in SHAPES[:sizes]:
        units = np.prod(shape)
        kmeans = KMeans(units, random_state=0).fit(blocks)
        decoded.append(through_som(blocks, shape))
        bits, ours = np.log2(units) / BLOCK**2, psnr(blocks, decoded[-1])
        theirs = psnr(blocks, kmeans.cluster_centers_[kmeans.labels_])
        print(f"{bits} bits a pixel, SOM, dB: {ours:.2f}\n{bits} bits a pixel, k-means, dB: {theirs:.2f}")
        curve.append((bits, ours, theirs))

    figure, axes = plt.subplots(1, 4, figsize=(10, 2.7), layout="constrained")
    shown = {
        "Original": blocks,
        f"{curve[0][0]} bits a pixel": decoded[0],
        f"{bits} bits a pixel": decoded[-1],
    }
    for ax, (title, each) in zip(axes, shown.items(), strict=False):
        detail = each.reshape(grid.shape)[len(grid) // 7 :, grid.shape[1] // 8 :][:60, :60]
        ax.imshow(join(detail), cmap="gray", vmin=0, vmax=255)
        ax.set(title=title, xticks=[], yticks=[])
    rates, ours, theirs = zip(*curve, strict=True)
    axes[3].plot(rates, ours, "o-", label="SOM")
    axes[3].plot(rates, theirs, "x--", label="k-means")
    axes[3].set(xlabel="bits a pixel", ylabel="PSNR, dB")
    axes[3].legend()
    figure.savefig(out)


if __name__ == "__main__":
    main()
