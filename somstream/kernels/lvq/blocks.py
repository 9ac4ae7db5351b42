"""The vote on a batch, with one sample in each lane.

Every sum is taken in the order that `classify_rows` takes it, so the two give the same bits. Here a
prototype is read once for a whole register of samples, and few branches depend on a sample.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lvq import shortlist
from somstream.kernels.lvq.blend import ODDS, TOTAL, Blend, ask_curves, decide
from somstream.kernels.lvq.curves import Terms, new_terms
from somstream.kernels.lvq.metric import CLAMP, SPAN, Prototypes, store_four
from somstream.kernels.lvq.vote import closeness, confidence_at, vote_limit, vote_range, with_vote
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import WIDTH, Vector, aligned, fma, item, load, put, round_up, store
from somstream.kernels.vectors.rows import STRIDE, AnyFloats, any_stride, in_frame

_STAGED = STRIDE * WIDTH
_FOUR = 4 * WIDTH
_TOGETHER = 8  # prototypes that are measured at a time, so that no sum has to wait for the one before it
_LONG_RUN = 32  # listed voters of a class, from which it pays to look for four in a row
_REST = 63  # registers of samples that go without a shortlist, after some too long to repay their cost

Four = tuple[Vector, Vector, Vector, Vector]


class Voters(NamedTuple):
    """The prototypes by class, and within a class in their own order."""

    images: Array
    """[voter, axis], with an axis of zeros if that makes their number even."""
    classes: int
    labels: Array
    credit: Array
    everyone: Array
    """0, 1, 2..., and then the last voter again, up to a whole number of _TOGETHER."""
    rounded: shortlist.Rounded
    frame: Array
    matrix: Array


class Block(NamedTuple):
    """Scratch space for SPAN samples."""

    staged: Array
    """[stride, sample x feature], on the way into `features`. Each row ends in room for reading past it."""
    features: Array
    """[feature, sample], in the frame."""
    images: Array
    """[axis, sample], under the metric. With no projection, it is `features`."""
    listed: Array
    """The voters that are measured for one register of the samples."""
    squared: Array
    """[entry of that list, lane]: the squared distances, and then the `closeness`."""
    nearest: Array
    """The register's least squared distances."""
    votes: Array
    """[class, lane]"""
    opinions: Array
    """For the blend. Its first plane is `votes`."""
    terms: Terms
    rough: shortlist.Scratch


def to_voters(prototypes: Prototypes, size: int, classes: int) -> Voters:
    labels, rank = prototypes.labels[:size], prototypes.tiles.shape[1]
    order = np.argsort(labels, kind="stable")
    images = aligned((size, round_up(rank, 2)), np.float32)
    images[:, :rank] = prototypes.tiles.transpose(0, 2, 1).reshape(-1, rank).take(order, axis=0)
    everyone = np.minimum(np.arange(size + _TOGETHER), size - 1)
    own = labels[order], prototypes.credit[order], everyone, shortlist.to_rounded(images)
    return Voters(images, classes, *own, prototypes.frame, prototypes.matrix)


def new_block(voters: Voters, blend: Blend) -> Block:
    features = aligned((voters.frame.shape[1], SPAN), np.float32)
    axes = round_up(voters.images.shape[1], 4)
    opinions = aligned((ODDS + 1, voters.classes, WIDTH), np.float32)
    return Block(
        staged=aligned((len(features) // STRIDE, (SPAN + 2) * STRIDE), np.float32),
        features=features,
        images=aligned((axes, SPAN), np.float32) if len(voters.matrix) else features,
        listed=np.empty_like(voters.everyone),
        squared=aligned((len(voters.everyone), WIDTH), np.float32),
        nearest=aligned(WIDTH, np.float32),
        votes=opinions[0],
        opinions=opinions,
        terms=new_terms(blend.curves, voters.classes, 4),
        rough=shortlist.new_scratch(voters.rounded),
    )


@inline
def _take_samples(frame: Array, block: Block, x: AnyFloats, start: int, count: int, largest: float) -> int:
    """Fill in `features`, with the last row repeated. Return a bit for each with a gap or a huge value."""
    unusual, spacing = 0, block.staged.shape[1]
    for lane in range(SPAN):
        usual, sample = 2**STRIDE - 1, min(start + lane, count - 1)
        for stride in range(len(block.staged)):
            values = any_stride(x, sample, stride * STRIDE)
            usual &= lanes.bits(lanes.absolute(values) <= largest)
            store(block.staged, stride * spacing + lane * STRIDE, in_frame(frame, values, stride * STRIDE))
        unusual |= (usual != 2**STRIDE - 1) << lane
    for stride in range(len(block.staged)):
        for first in range(0, SPAN, WIDTH):
            for feature in range(STRIDE):
                mixed = load(block.staged, stride * spacing + first * STRIDE + feature, _STAGED)
                column = lanes.every(mixed, STRIDE, 0)
                column = lanes.where(column == column, lanes.clamp(column, CLAMP), 0)
                store(block.features, (stride * STRIDE + feature) * SPAN + first, column)
    return unusual


@inline
def _project(matrix: Array, block: Block) -> None:
    dim, columns = matrix.shape
    for axis in range(0, len(block.images) if dim else 0, 4):
        a = b = c = d = lanes.splat(0, np.float32, SPAN)
        for feature in range(dim):
            values, at = load(block.features, feature * SPAN, SPAN), feature * columns + axis
            a, b = fma(values, item(matrix, at), a), fma(values, item(matrix, at + 1), b)
            c, d = fma(values, item(matrix, at + 2), c), fma(values, item(matrix, at + 3), d)
        store_four(block.images, axis, 0, (a, b, c, d))


@inline
def _add_squares(sums: Four, values: Vector, images: Array, listed: Array, entry: int, axis: int) -> Four:
    """One axis's part of the squared distances from four of the listed voters."""
    rank = images.shape[1]
    a = values - item(images, item(listed, entry) * rank + axis)
    b = values - item(images, item(listed, entry + 1) * rank + axis)
    c = values - item(images, item(listed, entry + 2) * rank + axis)
    d = values - item(images, item(listed, entry + 3) * rank + axis)
    return fma(a, a, sums[0]), fma(b, b, sums[1]), fma(c, c, sums[2]), fma(d, d, sums[3])


@inline
def _least(four: Four) -> Vector:
    return lanes.minimum(lanes.minimum(four[0], four[1]), lanes.minimum(four[2], four[3]))


@inline
def _measure(images: Array, block: Block, first: int, listed: Array, count: int) -> None:
    """Fill in `squared` and `nearest`, for the register of samples from `first`."""
    nearest, zero = lanes.splat(np.inf, np.float32, WIDTH), lanes.splat(0, np.float32, WIDTH)
    for entry in range(0, count, _TOGETHER):
        low = high = zero, zero, zero, zero
        for pair in range(0, images.shape[1], 2):
            for second in range(2):
                values = load(block.images, (pair + second) * SPAN + first, WIDTH)
                low = _add_squares(low, values, images, listed, entry, pair + second)
                high = _add_squares(high, values, images, listed, entry + 4, pair + second)
        store_four(block.squared, entry, 0, low)
        store_four(block.squared, entry + 4, 0, high)
        nearest = lanes.minimum(lanes.minimum(_least(low), _least(high)), nearest)
    store(block.nearest, 0, nearest)


@inline
def _with_entry(votes: Vector, voters: Voters, block: Block, listed: Array, entry: int, power: int) -> Vector:
    credit = item(voters.credit, item(listed, entry))
    return with_vote(votes, load(block.squared, entry * WIDTH, WIDTH), credit, power)


@inline
def _vote(voters: Voters, block: Block, listed: Array, count: int, power: int, reach: float) -> None:
    """Fill in `votes`, from four entries at a time."""
    nearest, votes = lanes.cycled(load(block.nearest, 0, WIDTH), _FOUR), lanes.splat(0, np.float32, WIDTH)
    limit, last = vote_limit(nearest, reach), -1
    for label in range(len(block.votes)):
        store(block.votes, label * WIDTH, votes)
    in_runs = count - 4 if count > _LONG_RUN * len(block.votes) else 0
    for first in range(0, count, 4):
        weights = closeness(load(block.squared, first * WIDTH, _FOUR), nearest, limit, power)
        store(block.squared, first * WIDTH, weights)
        if first < in_runs and item(voters.labels, item(listed, first + 3)) == last:
            for step in range(4):
                votes = _with_entry(votes, voters, block, listed, first + step, power)
            store(block.votes, last * WIDTH, votes)
            continue
        for step in range(4):
            if first + step < count:
                # A new class starts from 0. A branch for that would be mispredicted once for each.
                label = item(voters.labels, item(listed, first + step))
                kept = lanes.reinterpret(votes, np.int32) & -np.int32(label == last)
                votes = _with_entry(
                    lanes.reinterpret(kept, np.float32), voters, block, listed, first + step, power
                )
                store(block.votes, label * WIDTH, votes)
                last = label


@inline
def _count(votes: Array) -> tuple[Vector, Vector, int]:
    """The winners, their shares, and a bit for each sample whose vote was a tie."""
    most = second = all_votes = lanes.splat(0, np.float32, WIDTH)
    winners = lanes.splat(0, np.int32, WIDTH)
    for label in range(len(votes)):
        own = load(votes, label * WIDTH, WIDTH)
        winners = lanes.where(own > most, label, winners)
        second = lanes.maximum(lanes.minimum(own, most), second)
        most, all_votes = lanes.maximum(own, most), all_votes + own
    return lanes.convert(winners, np.int64), most / all_votes, lanes.bits(second == most)


@kernel
def classify_blocks(
    voters: Voters,
    block: Block,
    blend: Blend,
    power: int,
    calibration: Array,
    largest: float,
    x: AnyFloats,
    winners: Array,
    confidence: Array,
    votes: Array,
    left: Array,
) -> tuple[int, float]:
    """As `classify_rows`, but list in `left` the rows that it must answer instead, and also return how many.

    They have a gap, a magnitude over `largest` or a tied vote, or they are the last and fill no register.
    """
    size, classes, is_blended = len(voters.images), len(block.votes), blend.levels[TOTAL] > 0
    reach = vote_range(power, is_blended)
    least_shares, whole, left_count = lanes.splat(1, np.float32, WIDTH), len(left) & -WIDTH, 0
    resting = excess = 0
    for start in range(0, whole, SPAN):
        unusual = _take_samples(voters.frame, block, x, start, whole, largest)
        _project(voters.matrix, block)
        for first in range(0, min(SPAN, whole - start), WIDTH):
            listed, count, sample = block.listed, 0, start + first
            if resting:
                resting -= 1
            else:
                count = shortlist.list_voters(voters.rounded, block.rough, block.images, first, reach, listed)
                # A list of half the voters saves about what it costs. One long list is no sign of more.
                excess = max(excess + 2 * (count or size) - size, 0)
                if excess > size:
                    resting, excess = _REST, size // 2
            if count:
                store(listed, count, lanes.splat(item(listed, 0), np.int64, _TOGETHER))
            else:
                listed, count = voters.everyone, size
            _measure(voters.images, block, first, listed, count)
            _vote(voters, block, listed, count, power, reach)
            if is_blended:
                ask_curves(blend, block.terms, x, sample, classes, block.opinions)
                zero, tied = lanes.splat(0, np.float32, WIDTH), 0
                found, chances = decide(blend, block.opinions, classes, zero, votes, sample)
            else:
                found, shares, tied = _count(block.votes)
                chances = confidence_at(calibration, shares)
                least_shares = lanes.minimum(shares, least_shares)
                for lane in range(WIDTH if len(votes) else 0):
                    for label in range(classes):
                        put(votes, (sample + lane) * classes + label, item(block.votes, label * WIDTH + lane))
            store(winners, sample, found)
            store(confidence, sample, chances)
            mask = tied | (unusual >> first) & (2**WIDTH - 1)
            while mask:
                put(left, left_count, sample + lanes.lowest_bit(mask))
                left_count, mask = left_count + 1, mask & (mask - 1)
    for sample in range(whole, len(left)):
        put(left, left_count + sample - whole, sample)
    return left_count + len(left) - whole, lanes.least(least_shares)
