"""What every LVQ rule does to its prototypes: find the nearest two, move them, and keep the score."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lvq import metric
from somstream.kernels.lvq.metric import CLAMP, EMPTY_LANE, NARROW, Prototypes, Query
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import WIDTH, item, load, put, store
from somstream.kernels.vectors.rows import STRIDE

BINS = 10
_MAX_WEIGHT = 1e30  # however long a prototype is repelled
_BIN_FADING = 0.999
_ACCURACY_WINDOW = 1000

PROTOTYPES, CLASSES, AGE, TESTED = range(4)
"""The places in `Training.tally`: prototypes, classes, samples learned, and how many were tested first."""


class Training(NamedTuple):
    """What a model that is learning has besides its prototypes."""

    tally: Array
    per_class: Array
    """[class]: how many prototypes it has."""
    omega: Array
    """The projection that takes the gradient steps. Distances use a copy, which `apply_omega` renews."""
    accuracy: Array
    """One value: the running test-then-train accuracy."""
    bins: Array
    """[bin, 2]: the fading counts of right answers and of all, by the winner's share of the vote."""
    calibration: Array
    """[point, 2]: from the last bin to the first, its share of the vote and how often it was right."""


@inline
def _calibrate(training: Training, place: int) -> None:
    right, answers = item(training.bins, 2 * place), item(training.bins, 2 * place + 1)
    put(training.calibration, 2 * (BINS - place) - 1, min(right / max(answers, 1.0), 1.0))


@inline
def score_answer(training: Training, right: bool) -> None:
    """Score the answer that a sample got before it was learned."""
    training.tally[TESTED] += 1
    training.accuracy[0] += (right - training.accuracy[0]) / min(training.tally[TESTED], _ACCURACY_WINDOW)


@inline
def score_share(training: Training, right: bool, share: float) -> None:
    """Note whether an answer with this share of the vote was right."""
    place = min(int(BINS * np.sqrt(max(1 - share, 0))), BINS - 1)
    put(training.bins, 2 * place, _BIN_FADING * item(training.bins, 2 * place) + right)
    put(training.bins, 2 * place + 1, _BIN_FADING * item(training.bins, 2 * place + 1) + 1)
    _calibrate(training, place)


@kernel
def fill_calibration(training: Training) -> None:
    """After the bins have been set from outside."""
    for place in range(BINS):
        _calibrate(training, place)


@inline
def nearest_pair(labels: Array, squared: Array, size: int, label: int) -> tuple[int, int, bool, float]:
    """The nearest prototypes with and without a label, or -1, and whether they are the nearest two of all.

    Last comes GLVQ's mu = (c - w) / (c + w), of the squared distances to the correct one and the wrong one.
    It runs from -1, for a sample that is surely classified rightly, to 1, for one that surely is not.
    """
    used = metric.lanes_in_use(size)
    least_correct = least_wrong = lanes.splat(EMPTY_LANE, np.float32, WIDTH)
    for first in range(0, used, WIDTH):
        distances, same = load(squared, first, WIDTH), load(labels, first, WIDTH) == label
        least_correct = lanes.minimum(lanes.where(same, distances, EMPTY_LANE), least_correct)
        least_wrong = lanes.minimum(lanes.where(same, EMPTY_LANE, distances), least_wrong)
    to_correct, to_wrong = lanes.least(least_correct), lanes.least(least_wrong)
    correct_at = wrong_at = lanes.splat(used, np.int32, WIDTH)
    numbering = lanes.lane_numbers(WIDTH)
    within, farther = 0, max(to_correct, to_wrong)
    for first in range(0, used, WIDTH):
        distances = load(squared, first, WIDTH)
        near = lanes.bits(distances <= farther)
        if near:
            classes, numbers = load(labels, first, WIDTH), numbering + first
            within += lanes.count_bits(near)
            is_correct = (distances == to_correct) & (classes == label)
            is_wrong = (distances == to_wrong) & (classes != label)
            correct_at = lanes.minimum(lanes.where(is_correct, numbers, used), correct_at)
            wrong_at = lanes.minimum(lanes.where(is_wrong, numbers, used), wrong_at)
    correct, wrong = np.int64(lanes.least(correct_at)), np.int64(lanes.least(wrong_at))
    mu = (np.float64(to_correct) - to_wrong) / (np.float64(to_correct) + to_wrong + 1e-30)
    return lanes.choose(correct < size, correct, -1), lanes.choose(wrong < size, wrong, -1), within == 2, mu


@inline
def _normalize(weights: Array, unit: int) -> None:
    start, sums = unit * weights.shape[1], lanes.splat(0, np.float64, STRIDE)
    for at in range(start, start + weights.shape[1], STRIDE):
        sums = lanes.fma(load(weights, at, STRIDE), load(weights, at, STRIDE), sums)
    length = np.sqrt(lanes.total(sums))
    if length:
        for at in range(start, start + weights.shape[1], STRIDE):
            store(weights, at, load(weights, at, STRIDE) / length)


@inline
def _length_present(prototypes: Prototypes, query: Query, unit: int) -> float:
    """Under cosine distance, a prototype's length over the current sample's features. Otherwise 1."""
    weights, squared = prototypes.weights, 1.0
    for entry in range(metric.count_missing(query) if prototypes.cosine else 0):
        squared -= item(weights, unit * weights.shape[1] + item(query.missing, entry)) ** 2
    return np.sqrt(squared) if squared > 1e-12 else 1.0


@inline
def _move_weights(prototypes: Prototypes, query: Query, unit: int, rate: float) -> None:
    weights, length = prototypes.weights, _length_present(prototypes, query, unit)
    for at in range(0, weights.shape[1], STRIDE):
        old = load(weights, unit * weights.shape[1] + at, STRIDE)
        new = lanes.fma(rate, load(query.sample, at, STRIDE) * length - old, old)
        new = lanes.where(new == new, lanes.minimum(lanes.maximum(new, -_MAX_WEIGHT), _MAX_WEIGHT), old)
        store(weights, unit * weights.shape[1] + at, new)
    if prototypes.cosine:
        _normalize(weights, unit)


@inline
def move(prototypes: Prototypes, query: Query, unit: int, rate: float) -> None:
    """Move a prototype `rate` of the way to the current sample, over the features present."""
    _move_weights(prototypes, query, unit, rate)
    metric.update_images(prototypes, query, unit, unit + 1)


@inline
def add_prototype(
    prototypes: Prototypes, training: Training, query: Query, unit: int, label: int, donor: int
) -> None:
    """Make the current sample the prototype `unit`. Its missing values are the donor's, or the origin's."""
    weights, frame, width = prototypes.weights, prototypes.frame, prototypes.weights.shape[1]
    if unit < training.tally[PROTOTYPES]:
        training.per_class[item(prototypes.labels, unit)] -= 1
    else:
        training.tally[PROTOTYPES] += 1
    training.per_class[label] += 1
    length = _length_present(prototypes, query, donor) if donor >= 0 else 1.0
    for at in range(0, width, STRIDE):
        values = load(query.sample, at, STRIDE) * length
        usual = load(weights, donor * width + at, STRIDE) if donor >= 0 else load(frame, at, STRIDE)
        store(weights, unit * width + at, lanes.where(values == values, values, usual))
    put(prototypes.labels, unit, label)
    put(prototypes.credit, unit, 1)
    metric.update_images(prototypes, query, unit, unit + 1)


@inline
def _frame_offset(prototypes: Prototypes, query: Query, unit: int, index: int) -> None:
    """Put the current sample's offset from a prototype in `others[index]`."""
    padded, start = prototypes.frame.shape[1], index * query.others.shape[1]
    for at in range(0, padded, STRIDE):
        apart = load(query.sample, at, STRIDE) - load(prototypes.weights, unit * padded + at, STRIDE)
        framed = lanes.where(apart == apart, apart, 0) * load(prototypes.frame, padded + at, STRIDE)
        store(query.others, start + at, lanes.clamp(lanes.convert(framed, np.float32), CLAMP))


@inline
def glvq_step(
    prototypes: Prototypes,
    query: Query,
    correct: int,
    wrong: int,
    rate: float,
    metric_rate: float,
    waiting: int,
) -> int:
    """One GMLVQ step down mu: pull the correct prototype, and push the wrong one.

    Omega's two steps are put after those that are `waiting` for `step_omega`. Return how many wait now.
    """
    to_correct, to_wrong = np.float64(item(query.squared, correct)), np.float64(item(query.squared, wrong))
    both = to_correct + to_wrong
    if not both > 1e-24:
        return waiting
    pull, push = to_wrong / both, -to_correct / both
    # The two offsets and the two moved prototypes are projected together.
    for turn in range(2):
        unit = wrong if turn else correct
        if len(prototypes.matrix):
            _frame_offset(prototypes, query, unit, turn)
        _move_weights(prototypes, query, unit, rate * (push if turn else pull))
        metric.frame_prototype(prototypes, query, unit, 2 + turn)
    metric.project_four(prototypes.matrix, query.others, query.other_images)
    for turn in range(2):
        metric.set_image(prototypes, query, wrong if turn else correct, 2 + turn)
        if len(prototypes.matrix):
            factor = -metric_rate * (push if turn else pull) / both
            metric.scale_row(query.others, turn, factor, query.steps, waiting + turn)
            metric.scale_row(query.other_images, turn, 1.0, query.step_images, waiting + turn)
    return waiting + 2


@inline
def step_omega(training: Training, query: Query, waiting: int) -> None:
    """Take the steps that `glvq_step` has left. A large omega is then read and written once for them all."""
    metric.add_outers(training.omega, query.steps, query.step_images, waiting)


@inline
def sigmoid_slope(value: float) -> float:
    """Four times the logistic function's derivative, so that its peak is 1."""
    fading = np.exp(-abs(value))
    return 4 * fading / (1 + fading) ** 2  # type: ignore[no-any-return]


@inline
def apply_omega(prototypes: Prototypes, training: Training, query: Query) -> None:
    """Scale omega so that its squares add up to its rank, and measure by it from now on."""
    omega, matrix, sums = training.omega, prototypes.matrix, lanes.splat(0, np.float64, NARROW)
    for at in range(0, omega.size, NARROW):
        values = lanes.convert(load(omega, at, NARROW), np.float64)
        sums = lanes.fma(values, values, sums)
    factor = np.sqrt(prototypes.tiles.shape[1] / lanes.total(sums))
    for at in range(0, omega.size, NARROW):
        # If the steps overflowed, or left omega all zeros, they are undone.
        kept = load(omega, at, NARROW) * factor if 1e-30 < factor < 1e30 else load(matrix, at, NARROW)
        store(omega, at, kept)
        store(matrix, at, kept)
    metric.update_images(prototypes, query, 0, training.tally[PROTOTYPES])
