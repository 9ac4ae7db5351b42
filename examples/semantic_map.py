"""Semantic maps: animals placed by their attributes, and words by the words next to them."""

import re
from collections import Counter
from pathlib import Path

import click
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import somstream

ANIMALS = {
    "sparrow": "small biped feathers flies",
    "pigeon": "small biped feathers flies tame",
    "hen": "small biped feathers tame",
    "swan": "medium biped feathers flies swims",
    "penguin": "medium biped feathers swims hunts",
    "owl": "small biped feathers flies hunts",
    "eagle": "medium biped feathers flies hunts",
    "cat": "small quadruped fur hunts tame",
    "otter": "small quadruped fur hunts swims",
    "dog": "medium quadruped fur hunts runs tame",
    "wolf": "medium quadruped fur hunts runs",
    "lion": "big quadruped fur hunts runs",
    "sheep": "medium quadruped fur hooves tame",
    "cow": "big quadruped fur hooves tame",
    "horse": "big quadruped fur hooves runs tame",
    "zebra": "big quadruped fur hooves runs",
}
WORDS = {
    "person": "mother father doctor child",
    "animal": "dog cat horse",
    "food": "bread cheese apples",
    "drink": "water milk tea",
    "consume": "eats tastes",
    "sip": "drinks spills",
    "move": "runs walks swims",
    "meet": "visits calls helps",
    "how": "slowly quickly quietly",
    "when": "often seldom daily",
}
SENTENCES = (
    "person consume food, animal consume food, person sip drink, animal sip drink, person move how, "
    "animal move how, animal move when, person meet person when, person meet animal when"
)


def made_up_text(rng):
    patterns = rng.choice(SENTENCES.split(", "), 3000)
    return " . ".join(" ".join(rng.choice(WORDS[role].split()) for role in each.split()) for each in patterns)


def contexts(text, most=60):
    """For each of the commonest words, how often each other one comes just before it, and just after."""
    tokens = re.findall(r"\w+|\.", text.lower())
    common = [word for word, _ in Counter(tokens).most_common(most)]
    words = pd.Series(tokens)[lambda token: token.isin(common)].reindex(range(len(tokens)))
    sides = [pd.crosstab(words, words.shift(step), normalize="index") for step in (1, -1)]
    return np.sqrt(pd.concat(sides, axis=1).fillna(0).drop(index=".", errors="ignore"))


def chart(table, title, ax, colors):
    """Draw the rows' names where they land, and print how well the map keeps their distances."""
    x, side = table.to_numpy(float), 10
    som = somstream.SOM(shape=(side, side), scale="none", rule="kohonen", sigma=1.0, steps=5000)
    som.learn(np.random.default_rng(0).choice(x, 5000))
    places = som.encode(x, version=som.publish(), with_=["position"]).position
    pairs = np.triu_indices(len(x), 1)
    apart = [np.linalg.norm(each[:, None] - each, axis=-1)[pairs] for each in (x, places)]
    print(f"{title}, correlation of distances: {np.corrcoef(apart)[0, 1]:.2f}")
    ax.imshow(som.quality(x).u_matrix, cmap="Greys", alpha=0.35)
    for (row, column), names in table.index.to_series().groupby([*places.T]):
        color = colors.get(names.iloc[0], "black")
        ax.text(
            column, row, "\n".join(names), ha="center", va="center", size=8, color=color, parse_math=False
        )
    ax.set_title(title.capitalize())
    ax.set_axis_off()


@click.command(help=__doc__)
@click.option("--animals", type=click.Path(exists=True), help="A CSV table: a name, then numeric attributes.")
@click.option("--text", type=click.Path(exists=True, path_type=Path), help="Any plain text.")
@click.option("--out", default="semantic_map.png")
def main(animals, text, out):
    table = pd.read_csv(animals, index_col=0) if animals else pd.Series(ANIMALS).str.get_dummies(" ")
    prose = text.read_text("utf-8") if text else made_up_text(np.random.default_rng(0))
    roles = {word: f"C{color}" for color, words in enumerate(WORDS.values()) for word in words.split()}
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.9), layout="constrained")
    chart(table, "animals", left, {})
    chart(contexts(prose), "words", right, {} if text else roles)
    figure.savefig(out)


if __name__ == "__main__":
    main()
