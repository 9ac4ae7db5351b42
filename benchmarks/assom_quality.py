"""What an ASSOM learns with default options.

    python -m benchmarks.assom_quality [DATA] [--only SECTION]...

DATA has the folder cwru, with the `data.npz` that examples/assom_bearings.py describes.
"""

import argparse
from pathlib import Path

import numpy as np

import somstream
from benchmarks.assom_measures import failures, gap_closed, measures, skew
from examples import assom_bearings
from examples.assom_patches import LATTICES, make_episodes

EPISODES = 30_000


def bases_after(assom, episodes):
    assom.learn(episodes=episodes)
    return assom.codebook(assom.publish()).bases


def experiments(_):
    for kind, shape in LATTICES.items():
        for seed in range(3):
            episodes = make_episodes(kind, EPISODES, seed)
            runs = {rule: (rule, episodes) for rule in ("auto", "sum", "product")}
            if seed == 0:
                shuffled = np.random.default_rng(0).permutation(episodes.reshape(-1, episodes.shape[-1]))
                runs["shuffled"] = "auto", shuffled.reshape(episodes.shape)
            for name, (rule, data) in runs.items():
                bases = bases_after(somstream.ASSOM(shape=shape, rule=rule, seed=seed), data)
                shown = " ".join(f"{key} {value:.2f}" for key, value in measures(kind, bases).items())
                print(
                    f"{kind}, seed {seed}, {name}: {shown}; fails {list(failures(kind, bases)) or 'nothing'}"
                )


def change(_):
    for before, after in (("rotation", "zoom"), ("zoom", "rotation")):
        assom = somstream.ASSOM(shape=LATTICES[before])
        bases = bases_after(assom, make_episodes(before, EPISODES))
        gaps = [gap_closed(after, bases)]
        for part in np.split(make_episodes(after, EPISODES, 1), [5000, 10_000]):
            gaps.append(gap_closed(after, bases := bases_after(assom, part)))
        print(
            f"{before} to {after}: gap closed after 0, 5,000, 10,000 and 30,000: {np.round(gaps, 2)}", end=""
        )
        print(f"; fails {list(failures(after, bases)) or 'nothing'}")


def endurance(_):
    """Ten million episodes of tones in noise, with stretches of silence, stuck sensors and a frozen frame."""
    rng, count, dim = np.random.default_rng(0), 20_000, 16
    phases = rng.uniform(0.2, 3, (count, 1, 1)) * np.arange(dim) + rng.uniform(0, 7, (count, 5, 1))
    tones = np.sin(phases) + rng.normal(0, 0.1, phases.shape)
    stuck = np.where(np.arange(dim) < dim // 2, 7.0, tones)
    stretches = [tones, np.zeros_like(tones), stuck, np.broadcast_to(tones[0, 0], tones.shape), tones]
    assom, worst, errors = somstream.ASSOM(shape=(12,), publish="manual"), 0.0, []
    for turn in range(10_000_000 // count):
        worst = max(worst, skew(bases_after(assom, stretches[turn % len(stretches)])))
        errors.append(assom.encode(episodes=tones[:2000]).distance.mean())
        assom.prune(assom.publish())
    print(f"{assom.seen} episodes: skew up to {worst:.1e}; error from {errors[0]:.3f} to {errors[-1]:.3f}")


def bearings(data):
    loads = assom_bearings.recorded(data / "cwru" / "data.npz") if data else assom_bearings.simulated(10)
    light, heavy = map(assom_bearings.labelled_episodes, loads)
    for way, pair in {"light to heavy": (light, heavy), "heavy to light": (heavy, light)}.items():
        print(f"{way}, FFT and LVQ: {100 * assom_bearings.fft_accuracy(*pair):.1f}")
        for rank, passes in ((8, 10), (4, 10), (2, 10), (8, 0)):
            scores = [100 * assom_bearings.assom_accuracy(*pair, rank, passes, seed) for seed in range(5)]
            order = f"{passes} shuffled passes" if passes else "once, in order"
            print(f"{way}, rank {rank}, {order}: mean {np.mean(scores):.1f}, worst {min(scores):.1f}")


def main():
    sections = {section.__name__: section for section in (experiments, bearings, change, endurance)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?", help="without it, the bearings are simulated")
    parser.add_argument("--only", action="append", choices=sections)
    arguments = parser.parse_args()
    for name in arguments.only or sections:
        sections[name](arguments.data)


if __name__ == "__main__":
    main()
