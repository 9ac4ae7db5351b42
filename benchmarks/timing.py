"""What the speed benchmarks share: their shapes, their data, their clock and their rows of results."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import somstream

Shape = tuple[int, int, int]
"""The lattice's two sides, and the number of features."""

SHAPES: list[Shape] = [(8, 8, 3), (16, 16, 8), (32, 32, 16), (32, 32, 64), (64, 64, 128), (16, 16, 784)]
ODD_SHAPES: list[Shape] = [(10, 13, 5), (1, 500, 2), (20, 20, 300)]


class Row(NamedTuple):
    what: str
    ours: str
    peer: str
    figure: float
    unit: str
    target: float | None = None
    is_ceiling: bool = False
    """Whether the figure must stay under its target, rather than over."""

    def __str__(self) -> str:
        return f"| {self.what} | {self.ours} | {self.peer} | {significant(self.figure)}{self.unit} |"

    @property
    def shortfall(self) -> str | None:
        """In words, if the figure does not meet its target."""
        if self.target is None or (
            self.figure <= self.target if self.is_ceiling else self.figure >= self.target
        ):
            return None
        goal = f"{'at most' if self.is_ceiling else 'at least'} {self.target:g}{self.unit}"
        return f"{self.what}: {significant(self.figure)}{self.unit}, but the target is {goal}"


def name_of(shape: Shape) -> str:
    return "x".join(map(str, shape))


def significant(number: float) -> str:
    return f"{float(f'{number:.3g}'):,g}"


def duration(seconds: float) -> str:
    unit, size = next(
        pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= pair[1]
    )
    return f"{significant(seconds / (size or 1e-9))} {unit}"


def faster(what: str, ours: float, peer: float, peer_name: str, target: float | None = None) -> Row:
    """A row for how many times as fast we are, from the seconds that each takes."""
    return Row(what, duration(ours), f"{duration(peer)}, {peer_name}", peer / ours, "x", target)


def geometric_mean(what: str, rows: list[Row], target: float) -> Row:
    return Row(
        f"{what}, geometric mean",
        "",
        "",
        float(np.exp(np.mean(np.log([r.figure for r in rows])))),
        "x",
        target,
    )


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def race(*works: Callable[[], object], rounds: int = 5) -> list[float]:
    """The best time of each, taking turns so that a slowdown of the machine affects all alike."""
    return np.min([[seconds_of(work) for work in works] for _ in range(rounds)], axis=0).tolist()


def repeated(work: Callable[[object], object], items: object) -> Callable[[], None]:
    def run() -> None:
        for item in items:
            work(item)

    return run


@contextmanager
def one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        with threadpool_limits(1):
            yield
    finally:
        os.sched_setaffinity(0, cores)


def readings(count: int, dim: int, seed: int = 0) -> np.ndarray:
    """Correlated, noisy float32 samples: up to eight hidden causes of falling weight, and 30 % noise."""
    causes = min(8, (dim + 1) // 2 + 1, dim)
    mixing = np.random.default_rng(dim).normal(size=(causes, dim)) * 0.8 ** np.arange(causes)[:, None]
    mixing = (mixing / np.linalg.norm(mixing, axis=0)).astype(np.float32)
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((count, dim), np.float32)
    return rng.standard_normal((count, causes), np.float32) @ mixing + np.float32(0.3) * noise


def trained(shape: Shape, **options: object) -> somstream.SOM:
    """A map that has converged. The largest uses the textbook rule, which gets there sooner."""
    units, dim = shape[0] * shape[1], shape[2]
    quick = {"rule": "kohonen", "steps": 30_000} if units * dim > 100_000 else {}
    som = somstream.SOM(shape=shape[:2], **(quick | options))
    som.learn(readings(40_000, dim, seed=1))
    som.publish()
    return som
