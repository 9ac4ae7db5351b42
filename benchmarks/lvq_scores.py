"""How well a default LVQ ranks and how honest its scores are, on noisy and lopsided tables, beside River.

    python -m benchmarks.lvq_scores DATA [--seeds N] [--first-seed N] [--peers N] [--only TABLE]

DATA/tables has adult.csv.gz, bank.csv.gz and ai4i.csv.gz. Every learner gets one pass.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import somstream
from benchmarks.lvq_tables import NAMES, Table, load

BINS = 15
Learner = Callable[[Table, int], np.ndarray]
"""Learns a table with a seed, and returns each test row's chance of the rare class."""


def ours(table: Table, seed: int) -> np.ndarray:
    model = somstream.LVQ(seed=seed)
    model.learn(table.x, table.y)
    answer = model.classify(table.test_x, with_=["scores"])
    return answer.scores[:, answer.classes.tolist().index(1)]


def peers() -> dict[str, Learner]:
    """They are given standardized numbers, and a column for each word."""
    from river import forest, linear_model

    def run(peer: object, table: Table) -> np.ndarray:
        both, numbers = pd.concat([table.x, table.test_x]), table.x.select_dtypes("number")
        both[numbers.columns] = (both[numbers.columns] - numbers.mean()) / numbers.std()
        rows = pd.get_dummies(both, dtype=float).to_dict("records")
        for row, label in zip(rows, table.y.astype(bool).tolist(), strict=False):
            peer.learn_one(row, label)
        return np.array([peer.predict_proba_one(row).get(True, 0.0) for row in rows[len(table.y) :]])

    return {
        "River's logistic regression": lambda table, _: run(linear_model.LogisticRegression(), table),
        "River's forest": lambda table, seed: run(forest.ARFClassifier(seed=seed), table),
    }


def figures(table: Table, chances: np.ndarray) -> dict[str, float]:
    y, weights = table.test_y, table.test_weights
    confidence, right = np.maximum(chances, 1 - chances), (chances > 0.5) == y
    gaps = np.bincount(np.minimum(confidence * BINS, BINS - 1).astype(int), weights * (confidence - right))
    return {
        "AUC": roc_auc_score(y, chances, sample_weight=weights),
        "average precision": average_precision_score(y, chances, sample_weight=weights),
        "log loss": log_loss(y, chances, sample_weight=weights),
        "calibration error": np.abs(gaps).sum() / weights.sum(),
        "accuracy over the majority's": np.average(right, weights=weights)
        - np.average(y == 0, weights=weights),
    }


def report(title: str, runs: list[dict[str, float]]) -> None:
    columns = pd.DataFrame(runs).items()
    print(
        f"{title}: "
        + "; ".join(f"{name} {v.mean():.4f} ({v.min():.4f} to {v.max():.4f})" for name, v in columns)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--peers", type=int, default=0, help="with how many of the seeds to run River; slow")
    parser.add_argument("--only", action="append", choices=NAMES)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for name in arguments.only or NAMES:
        tables = {seed: load(arguments.data, name, seed) for seed in seeds}
        report(f"{name}, as it comes", [figures(table, ours(table, seed)) for seed, table in tables.items()])
        for order, by_class in {"shuffled": False, "sorted by class": True}.items():
            runs = [figures(each, ours(each.in_order(seed, by_class), seed)) for seed, each in tables.items()]
            report(f"{name}, {order}", runs)
        for title, peer in (peers() if arguments.peers else {}).items():
            first = list(tables.items())[: arguments.peers]
            runs = [figures(each, peer(each.in_order(seed), seed)) for seed, each in first]
            report(f"{name}, {title}", runs)


if __name__ == "__main__":
    main()
