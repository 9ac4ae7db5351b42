"""Filling the gaps in slices, which are [slice, row, column], and telling what was read from what was not.

`shares` is [slice, column]: the part of its rows that have a reading.
"""

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.monitor.clumps import walk_nearest
from somstream.models.monitor.columns import picks
from somstream.protocol.arrays import Array, Floats, Integers

_COMPARED = 128  # slices of any kind, and as many that lack a column, with which all are compared
_EDGE, _WHOLE = 0.5, 0.9  # of a column's usual share
_SELDOM = 0.25  # of the share in the group that has most
_AS_MANY = 0.6  # of the readings


def without_edges(shares: Array) -> Array:
    """With 0 for a slice that is mostly in a silence, since its few readings may be of another state."""
    is_silent = np.pad(shares == 0, [(1, 1), (0, 0)])
    return np.where((is_silent[:-2] | is_silent[2:]) & (shares <= _EDGE * _usual(shares)), 0, shares)


def _usual(shares: Array) -> Array:
    """[column]: the mean share of the slices that have any."""
    return np.asarray(shares.sum(0) / np.maximum(np.count_nonzero(shares, 0), 1))


def fill_in_turn(slices: Array, shares: Array) -> None:
    """Give the slices that lack a column those of the others, so that it is spread as its readings are."""
    for column in _lacking(shares):
        takers, givers = np.flatnonzero(shares[:, column] == 0), np.flatnonzero(shares[:, column])
        turns = np.arange(len(takers)) * len(givers) // len(takers)
        slices[takers, :, column] = slices[givers[turns], :, column]


def fill_from_alike(slices: Array, shares: Array, points: Floats) -> None:
    """Give a slice that lacks a column that of one which is like it in `points`, which are [slice, column].

    Any fixed value would make a state of the time for which the sensor was silent.
    """
    if not len(lacking := _lacking(shares)):
        return
    has = shares > 0
    gappy = np.flatnonzero(~has[:, lacking].all(1))
    chosen = [picks(len(has), _COMPARED), gappy[picks(len(gappy), _COMPARED)], shares[:, lacking].argmax(0)]
    others = np.unique(np.concatenate(chosen))
    apart, usual = _squared_distances(points, has, others), _usual(shares)
    for column in lacking:
        own, takers = shares[others, column], np.flatnonzero(~has[:, column])
        givers = np.flatnonzero(own >= _WHOLE * usual[column])  # One that is partly silent may span a switch.
        links = np.flatnonzero(own == 0)
        both = np.append(givers, links)
        sources = others[givers[_sources(apart[others[links]][:, both], len(givers))]]
        slices[takers, :, column] = slices[sources[apart[takers][:, both].argmin(1)], :, column]


def _lacking(shares: Array) -> Integers:
    """The columns that some slices have, and others lack."""
    return np.flatnonzero(shares.any(0) & ~shares.all(0))


def _squared_distances(points: Floats, has: Array, others: Integers) -> Array:
    """[slice, other], in the columns that the slice has. Where the other has none, it may be anywhere."""
    read = ((points - points.mean(0)) * has).astype(np.float32)
    squares = np.where(has[others], np.square(read[others]), points.var(0).astype(np.float32))
    return np.asarray(np.square(read).sum(1, keepdims=True) + has @ squares.T - 2 * read @ read[others].T)


def _sources(apart: Array, givers: int) -> Integers:
    """[givers + link]: the giver whose value it gets. `apart` is [link, givers + link].

    Values are handed on from link to link by the shortest steps, so a clump that has no giver gets one value.
    If each took its nearest giver's, a state that lies between two others would be cut in half.
    """
    count, direct, between = len(apart) + 1, apart[:, :givers], apart[:, givers:]
    lengths = np.zeros((count, count), np.float32)  # Point 0 stands for all the givers.
    lengths[1:, 1:] = np.maximum(between, between.T)
    lengths[0, 1:] = lengths[1:, 0] = direct.min(1)
    order = np.arange(count)
    run(walk_nearest, lengths, order, np.full(count, np.inf, np.float32))
    turns = order.argsort()
    parents = np.where(turns < turns[:, None], lengths, np.inf).argmin(1).tolist()
    sources = [0, *direct.argmin(1).tolist()]
    for link in order.tolist():
        sources[link] = sources[parents[link] or link]
    return np.array([*range(givers), *sources[1:]])


def read_within(own: Floats, shares: Array) -> Array:
    """[group, column]: whether the sensor reads in it. `own` is [group, slice]."""
    filled = own @ shares.max(1, keepdims=True)  # Rows with no values count for nothing.
    readings = own @ shares
    return np.asarray(readings >= _SELDOM * (readings / np.maximum(filled, 1e-9)).max(0) * filled)


def read_at_switches(own: Floats, shares: Array) -> Floats:
    """[group, other, column]: how fully the sensor reads through their switches. 1 if they never meet."""
    at = np.flatnonzero(np.diff(own.argmax(0)))
    around = shares.take(at[:, None] + np.arange(-1, 3), 0, mode="clip")
    fullness = around[:, 1:3].mean(1) / np.maximum(_usual(shares), 1e-9)
    missed = np.maximum((around == 0).any(1), 1 - fullness)
    ways = own[:, None, at] * own[:, at + 1]
    ways = ways + ways.swapaxes(0, 1)
    return np.asarray(1 - ways @ missed / np.maximum(ways.sum(2, keepdims=True), 1))


def seen_switching(both: Floats, kept: Integers, readings: Floats) -> tuple[int, float]:
    """The switches between two groups, and the readings at them over those that are usual.

    `both` is [2, kept slice], and `readings` is [slice]. A switch across slices that were not kept has none.
    """
    at = np.flatnonzero((both[:, 1:] * both[::-1, :-1]).any(0))
    before, after = kept[at], kept[at + 1]
    usual = (both @ readings[kept] / both.sum(1)).max()
    return len(at), (after - before == 1) @ (readings[before] + readings[after]) / (
        2 * usual * max(len(at), 1)
    )


def read_as_often(own: Floats, shares: Array) -> Array:
    """[group, group]: whether they have about as many readings, in the slices and columns that have any."""
    rates = own @ shares.sum(1) / np.maximum(own @ np.count_nonzero(shares, 1), 1)
    return np.asarray(np.minimum(rates, rates[:, None]) >= _AS_MANY * np.maximum(rates, rates[:, None]))
