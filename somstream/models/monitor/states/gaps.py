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
_SELDOM, _SELDOM_AT_SWITCHES = 0.25, 0.5  # of the share in the group that has most
_NEAR_SWITCH = 2  # slices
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
    return _are_read(own, own, shares, _SELDOM)


def read_at_switches(own: Floats, shares: Array) -> Array:
    """[group, other, column]: whether the sensor reads in it, next to the other. True if they never meet."""
    spans = np.lib.stride_tricks.sliding_window_view(
        np.pad(own, [(0, 0), (_NEAR_SWITCH, _NEAR_SWITCH)]), own.shape[1], 1
    )
    return _are_read(own[:, None] * spans.max(1), own, shares, _SELDOM_AT_SWITCHES)


def read_as_often(own: Floats, shares: Array) -> Array:
    """[group, group]: whether they have about as many readings, in the slices and columns that have any."""
    rates = own @ shares.sum(1) / np.maximum(own @ np.count_nonzero(shares, 1), 1)
    return np.asarray(np.minimum(rates, rates[:, None]) >= _AS_MANY * np.maximum(rates, rates[:, None]))


def _are_read(some: Floats, own: Floats, shares: Array, least: float) -> Array:
    """[..., column], for `some` slices, which are [..., slice]. Rows with no values count for nothing."""
    filled = shares.max(1, keepdims=True)
    most = (own @ shares / np.maximum(own @ filled, 1e-9)).max(0)
    return np.asarray(some @ shares >= least * most * (some @ filled))
