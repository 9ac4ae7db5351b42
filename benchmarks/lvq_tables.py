"""Noisy, lopsided tables with their own columns and text, split for learning and testing."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

_ADULT_TRAINING_ROWS, _RARE_SHARE = 32_561, 0.01
_AI4I_LEFT_OUT = ["UDI", "Product ID", "TWF", "HDF", "PWF", "OSF", "RNF"]  # ids, and the kinds of failure
NAMES = ("Adult", "Adult at 99:1", "Bank", "AI4I")


class Table(NamedTuple):
    x: pd.DataFrame
    y: np.ndarray
    """1 for the rare class, and else 0."""
    test_x: pd.DataFrame
    test_y: np.ndarray
    test_weights: np.ndarray

    def in_order(self, seed: int, by_class: bool = False) -> "Table":
        """Shuffled. If then sorted `by_class`, successive seeds give the two classes both of their orders."""
        order = np.random.default_rng(seed).permutation(len(self.y))
        if by_class:
            order = order[np.argsort(self.y[order] * (-1) ** seed, kind="stable")]
        return self._replace(x=self.x.iloc[order], y=self.y[order])


def load(data: Path, name: str, seed: int = 0) -> Table:
    """The seed chooses the rare rows that are left at 99:1."""
    x = pd.read_csv(data / "tables" / f"{name.split()[0].lower()}.csv.gz")
    if name.startswith("Adult"):
        x, y = x.drop(columns=["fnlwgt", "income"]), x["income"].str.startswith(">").to_numpy(int)
        train, test = np.split(np.arange(len(x)), [_ADULT_TRAINING_ROWS])
    else:
        if name == "Bank":
            x, y = x.drop(columns="y"), (x["y"] == "yes").to_numpy(int)
        else:
            x, y = x.drop(columns=[*_AI4I_LEFT_OUT, "Machine_failure"]), x["Machine_failure"].to_numpy(int)
        train, test = np.split(np.random.default_rng(0).permutation(len(x)), [len(x) * 3 // 4])
    weights = np.ones(len(test))
    if name.endswith("99:1"):
        odds, rare, common = _RARE_SHARE / (1 - _RARE_SHARE), train[y[train] == 1], train[y[train] == 0]
        kept = np.random.default_rng(seed).choice(rare, round(odds * len(common)), replace=False)
        train = np.sort(np.concatenate([common, kept]))
        weights[y[test] == 1] = odds * np.sum(y[test] == 0) / np.sum(y[test] == 1)
    return Table(x.iloc[train], y[train], x.iloc[test], y[test], weights)
