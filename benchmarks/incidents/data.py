"""The recordings on which the monitor is measured, and the faults that are put into healthy ones.

DATA has the folder faults, with skab.npz, days.npz, tep.npz, smd.npz and ordinary.npz. A recording RUN has
the arrays RUN:x, and where it is labelled RUN:train (healthy rows from before), RUN:y (true in a fault) and
perhaps RUN:blame (true for the sensors at fault). docs/models/monitor.md names their sources.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

FAULT_ROWS = {"step": 300, "ramp": 1500, "slow ramp": 4000, "stuck": 300, "noise": 300}


class Recording(NamedTuple):
    x: np.ndarray
    train: np.ndarray | None = None
    y: np.ndarray | None = None
    blame: np.ndarray | None = None

    @property
    def faults(self) -> np.ndarray:
        """[fault, 2]: its first row, and the row after its last."""
        return np.flatnonzero(np.diff(self.y, prepend=False, append=False)).reshape(-1, 2)


@cache
def recordings(data: Path, name: str) -> dict[str, Recording]:
    fields: dict[str, dict[str, np.ndarray]] = {}
    with np.load(data / "faults" / f"{name}.npz") as arrays:
        for key, array in arrays.items():
            run, field = key.split(":")
            fields.setdefault(run, {})[field] = array.astype(bool if field in ("y", "blame") else float)
    return {run: Recording(**own) for run, own in fields.items()}


def with_fault(x: np.ndarray, start: int, sensor: int, fault: str, random: np.random.Generator) -> np.ndarray:
    """The rows from `start`, with a step of 2 deviations, a ramp to 4, noise of 1, or one reading held."""
    rows, column = x[start : start + FAULT_ROWS[fault]].copy(), x[:, sensor]
    deviation = random.choice([-1, 1]) * np.nanstd(column.clip(*np.nanquantile(column, [0.01, 0.99])))
    readings = rows[:, sensor]
    if fault == "stuck":
        present = ~np.isnan(readings)
        readings[present] = readings[present][0]
    elif fault == "noise":
        readings += deviation * random.normal(size=len(rows))
    else:
        readings += deviation * (2 if fault == "step" else np.linspace(0, 4, len(rows)))
    return rows


def with_gaps(x: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    return np.where(random.random(x.shape) < share, np.nan, x)
