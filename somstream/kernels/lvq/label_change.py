"""A sign that labels are changing their meaning, which no amount of noise or of a poor model can fake.

Each sample is classified by its nearest neighbor among the latest TILE samples, and among as many from
a while ago. On a steady stream neither is right more often than the other.
"""

from typing import NamedTuple

from somstream.kernels.jit import Array, inline
from somstream.kernels.lvq.metric import Probe
from somstream.kernels.vectors.lanes import item, load, put, store
from somstream.kernels.vectors.tiles import TILE, index_of, measure_tiles

SETS = 3
"""The latest samples, those that wait, and those from a while ago."""
_WAIT = 256  # samples


class Witnesses(NamedTuple):
    tiles: Array
    """[set, axis, sample]: images under the metric as it was."""
    labels: Array
    squared: Array


@inline
def _is_right(witnesses: Witnesses, probe: Probe, group: int, label: int) -> int:
    nearest = measure_tiles(witnesses.tiles[group : group + 1], probe.point, 0, witnesses.squared)
    return int(item(witnesses.labels, group * TILE + index_of(witnesses.squared, 0, TILE, nearest)) == label)


@inline
def testify(witnesses: Witnesses, probe: Probe, label: int, age: int) -> int:
    """For the sample just measured: 1 if only the latest know its label, -1 if only the old ones, or 0."""
    tiles, labels, rank = witnesses.tiles, witnesses.labels, witnesses.tiles.shape[1]
    lead = _is_right(witnesses, probe, 0, label) - _is_right(witnesses, probe, SETS - 1, label)
    if item(labels, (SETS - 1) * TILE) < 0:
        lead = 0
    for axis in range(rank):
        value = item(probe.point, axis)
        put(tiles, axis * TILE + age % TILE, value if value == value else 0)
    put(labels, age % TILE, label)
    if age % _WAIT == _WAIT - 1:
        for row in range((SETS - 1) * rank - 1, -1, -1):
            store(tiles, (row + rank) * TILE, load(tiles, row * TILE, TILE))
        for group in range(SETS - 2, -1, -1):
            store(labels, (group + 1) * TILE, load(labels, group * TILE, TILE))
    return lead
