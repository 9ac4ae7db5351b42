"""Retinotopy: in the Willshaw-von der Malsburg model, a cortex wires itself to a retina in order."""

import click
import matplotlib.pyplot as plt

import somstream


@click.command(help=__doc__)
@click.option("--side", default=12, help="The retina and the cortex each have side x side cells.")
@click.option("--seed", default=0)
@click.option("--out", default="retinotopy.png")
def main(side, seed, out):
    model = somstream.WillshawMalsburg(retina=(side, side), cortex=(side, side), seed=seed)
    figure, axes = plt.subplots(2, 4, figsize=(9, 5), layout="constrained")
    for seen, (top, bottom) in zip((0, 200, 2500, 6000), axes.T, strict=True):
        model.learn(model.waves(seen - model.seen))
        print(f"after {seen}, retinotopy: {model.retinotopy():.2f}")
        print(f"after {seen}, topographic error: {model.topographic_error():.2f}")
        print(f"after {seen}, field width: {model.field_width():.1f}")
        rows, columns = model.centers().T.reshape(2, side, side)
        top.plot(columns, rows, columns.T, rows.T, color="C0", linewidth=0.8)
        top.set(title=f"After {seen:,} stimuli", aspect="equal")
        top.set(xlim=(-0.5, side - 0.5), ylim=(side - 0.5, -0.5))
        bottom.imshow(model.weights[side // 3 * (side + 1)].reshape(side, side), cmap="magma", vmin=0)
    axes[0, 0].set_ylabel("Centers of all fields")
    axes[1, 0].set_ylabel("One cell's field")
    plt.setp(axes, xticks=[], yticks=[])
    figure.savefig(out)


if __name__ == "__main__":
    main()
