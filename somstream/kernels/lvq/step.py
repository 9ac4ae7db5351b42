"""What every LVQ rule does to its prototypes: find the contenders, move them, and keep the score."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.lvq.metric import (
    LIMIT,
    NARROW,
    NOBODY,
    Layout,
    Probe,
    add_outer,
    gaps_in,
    lanes_in_use,
    place,
    project,
)
from somstream.kernels.vectors.lanes import (
    WIDTH,
    bits,
    choose,
    convert,
    count_bits,
    fma,
    item,
    lane_numbers,
    least,
    load,
    maximum,
    minimum,
    put,
    splat,
    store,
    total,
    where,
)
from somstream.kernels.vectors.rows import STRIDE

BINS = 10
LARGEST = 1e30
"""No weight goes beyond this, however long it is repelled."""
_BIN_FADING = 0.999
_ACCURACY_WINDOW = 1000

SIZE, CLASSES, AGE, GRADED = range(4)
"""The places in `Book.tally`: prototypes, classes, samples learned, and those of them that were tested."""


class Book(NamedTuple):
    """What is known of the prototypes as a whole."""

    tally: Array
    owned: Array
    """[class]: how many prototypes it has."""
    omega: Array
    """The projection that takes the gradient steps. The layout's follows it at each `refresh`."""
    accuracy: Array
    """One value: the running test-then-train accuracy."""
    bins: Array
    """[bin, 2]: the fading counts of right answers and of all, by the winner's share of the vote."""


@inline
def grade(book: Book, right: bool, share: float, calibrates: bool) -> None:
    """Score the answer that a sample got before it was learned."""
    book.tally[GRADED] += 1
    book.accuracy[0] += (right - book.accuracy[0]) / min(book.tally[GRADED], _ACCURACY_WINDOW)
    if calibrates:
        at = 2 * min(int(BINS * np.sqrt(max(1 - share, 0))), BINS - 1)
        put(book.bins, at, _BIN_FADING * item(book.bins, at) + right)
        put(book.bins, at + 1, _BIN_FADING * item(book.bins, at + 1) + 1)


@inline
def contenders(labels: Array, squared: Array, size: int, label: int) -> tuple[int, int, bool, float]:
    """The nearest prototypes with and without a label, or -1, and whether they are the nearest two of all.

    Last comes the depth: (a - r) / (a + r), of their squared distances.
    """
    lanes = lanes_in_use(size)
    allies = rivals = splat(NOBODY, np.float32, WIDTH)
    for first in range(0, lanes, WIDTH):
        distances, same = load(squared, first, WIDTH), load(labels, first, WIDTH) == label
        allies = minimum(where(same, distances, NOBODY), allies)
        rivals = minimum(where(same, NOBODY, distances), rivals)
    to_ally, to_rival = least(allies), least(rivals)
    allies_at = rivals_at = splat(lanes, np.int32, WIDTH)
    numbering = lane_numbers(WIDTH)
    within, farther = 0, max(to_ally, to_rival)
    for first in range(0, lanes, WIDTH):
        distances = load(squared, first, WIDTH)
        near = bits(distances <= farther)
        if near:
            classes, numbers = load(labels, first, WIDTH), numbering + first
            within += count_bits(near)
            allies_at = minimum(where((distances == to_ally) & (classes == label), numbers, lanes), allies_at)
            rivals_at = minimum(
                where((distances == to_rival) & (classes != label), numbers, lanes), rivals_at
            )
    ally, rival = np.int64(least(allies_at)), np.int64(least(rivals_at))
    depth = (np.float64(to_ally) - to_rival) / (np.float64(to_ally) + to_rival + 1e-30)
    return choose(ally < size, ally, -1), choose(rival < size, rival, -1), within == 2, depth


@inline
def _normalize(weights: Array, unit: int) -> None:
    start, sums = unit * weights.shape[1], splat(0, np.float64, STRIDE)
    for at in range(start, start + weights.shape[1], STRIDE):
        sums = fma(load(weights, at, STRIDE), load(weights, at, STRIDE), sums)
    length = np.sqrt(total(sums))
    if length:
        for at in range(start, start + weights.shape[1], STRIDE):
            store(weights, at, load(weights, at, STRIDE) / length)


@inline
def _length_present(layout: Layout, probe: Probe, unit: int) -> float:
    """What the sample in hand is multiplied by to meet a prototype: 1, but for a direction with gaps."""
    squared = 1.0
    for gap in range(gaps_in(probe) if layout.cosine else 0):
        squared -= item(layout.weights, unit * layout.weights.shape[1] + item(probe.absent, gap)) ** 2
    return np.sqrt(squared) if squared > 1e-12 else 1.0


@inline
def move(layout: Layout, probe: Probe, unit: int, rate: float) -> None:
    """Move a prototype `rate` of the way to the sample in hand, over the features present."""
    weights, length = layout.weights, _length_present(layout, probe, unit)
    for at in range(0, weights.shape[1], STRIDE):
        old = load(weights, unit * weights.shape[1] + at, STRIDE)
        new = fma(rate, load(probe.sample, at, STRIDE) * length - old, old)
        store(
            weights,
            unit * weights.shape[1] + at,
            where(new == new, minimum(maximum(new, -LARGEST), LARGEST), old),
        )
    if layout.cosine:
        _normalize(weights, unit)
    place(layout, probe, unit)


@inline
def adopt(layout: Layout, book: Book, probe: Probe, unit: int, label: int, donor: int) -> None:
    """Make the sample in hand a prototype, in place of `unit` or after the last. A donor fills its gaps."""
    weights, width = layout.weights, layout.weights.shape[1]
    if unit < book.tally[SIZE]:
        book.owned[item(layout.labels, unit)] -= 1
    else:
        book.tally[SIZE] += 1
    book.owned[label] += 1
    length = _length_present(layout, probe, donor) if donor >= 0 else 1.0
    for at in range(0, width, STRIDE):
        values = load(probe.sample, at, STRIDE) * length
        usual = load(weights, donor * width + at, STRIDE) if donor >= 0 else load(layout.frame, at, STRIDE)
        store(weights, unit * width + at, where(values == values, values, usual))
    put(layout.labels, unit, label)
    put(layout.credit, unit, 1)
    place(layout, probe, unit)


@inline
def _stretch(layout: Layout, book: Book, probe: Probe, unit: int, rate: float) -> None:
    """Step the metric so as to shrink a prototype's distance from the sample in hand."""
    padded = layout.frame.shape[1]
    for at in range(0, padded, STRIDE):
        apart = load(probe.sample, at, STRIDE) - load(layout.weights, unit * padded + at, STRIDE)
        framed = convert(
            where(apart == apart, apart, 0) * load(layout.frame, padded + at, STRIDE), np.float32
        )
        store(probe.row, at, minimum(LIMIT, maximum(-LIMIT, framed)))
    project(layout.matrix, probe.row, probe.image)
    add_outer(book.omega, probe.row, probe.image, -rate)


@inline
def descend(
    layout: Layout, book: Book, probe: Probe, ally: int, rival: int, rate: float, metric_rate: float
) -> None:
    """One GMLVQ step down (a - r) / (a + r), of the squared distances to the ally and the rival."""
    to_ally, to_rival = np.float64(item(probe.squared, ally)), np.float64(item(probe.squared, rival))
    both = to_ally + to_rival
    for turn in range(2 if both > 1e-24 else 0):
        unit, pull = (rival, -to_ally / both) if turn else (ally, to_rival / both)
        if len(layout.matrix):
            _stretch(layout, book, probe, unit, metric_rate * pull / both)
        move(layout, probe, unit, rate * pull)


@inline
def sigmoid_slope(value: float) -> float:
    """Four times the logistic function's derivative, so that its peak is 1."""
    fading = np.exp(-abs(value))
    return 4 * fading / (1 + fading) ** 2  # type: ignore[no-any-return]


@inline
def refresh(layout: Layout, book: Book, probe: Probe) -> None:
    """Scale omega so that its squares add up to its rank, and measure by it from now on."""
    omega, sums = book.omega, splat(0, np.float64, NARROW)
    for at in range(0, omega.size, NARROW):
        values = convert(load(omega, at, NARROW), np.float64)
        sums = fma(values, values, sums)
    factor = np.sqrt(layout.tiles.shape[1] / total(sums))
    for at in range(0, omega.size, NARROW):
        # Steps that overflowed, or that left nothing, are undone.
        kept = load(omega, at, NARROW) * factor if 1e-30 < factor < 1e30 else load(layout.matrix, at, NARROW)
        store(omega, at, kept)
        store(layout.matrix, at, kept)
    for unit in range(book.tally[SIZE]):
        place(layout, probe, unit)
