"""How each column varies within and between a category's words, and the discriminant that follows.

Sums are taken with `einsum`, since the rounding of a matrix product depends on the number of threads.
"""

from typing import NamedTuple, Self

import numpy as np

from somstream.models.features.contexts import Discriminant
from somstream.models.scaling import robust_spread
from somstream.protocol.arrays import Array, Floats, Integers

_MIN_WORD_ROWS, _MAX_COLUMNS = 10, 16
_LEAST_VARIANCE = 1e-4  # within words, as a share of a column's own
_LAG = 16  # rows. What a column keeps for longer than this is its wandering.
_MAX_STEADY_SHARE = 0.25  # of the variance within words: so much may seem to be wandering by chance
_CLEAR_RATIO = 4.0  # of the variance between words to the wandering, at which few runs of a word are enough


class Columns(NamedTuple):
    """Rows as (value - low) / deviation, with their glitches held within bounds."""

    low: Floats
    high: Floats
    deviation: Floats
    values: Floats

    @classmethod
    def of(cls, rows: Floats) -> Self:
        spread = robust_spread(rows)
        room = np.where(spread.high > spread.low, spread.high - spread.low, 32 * spread.deviation)
        deviation = np.where(spread.deviation > 1e-60, spread.deviation, np.inf)
        columns = cls(spread.low - room, spread.high + room, deviation, rows)
        return columns._replace(values=columns.scaled(rows))

    def scaled(self, rows: Floats) -> Floats:
        return np.asarray((rows.clip(self.low, self.high) - self.low) / self.deviation)


class ByWord(NamedTuple):
    """The rows of one category's words, leaving out the words that are too rare to be judged."""

    words: Integers
    """[word]: its column."""
    counts: Integers
    center: Floats
    means: Floats
    """[word, column], less the center."""
    within: Floats
    """[row, column], less the mean of the row's word. A missing value is 0."""
    is_usable: Array
    """[column]: whether it may serve to tell the words apart."""
    independent_share: Floats
    """[column]: what a row counts for as a sign of where a word does not occur."""

    @classmethod
    def of(cls, rows: Floats, columns: Columns, own: Integers, recent: Floats, span: float) -> Self | None:
        """`own` are its columns. `recent` rows are in order, and `rows` stand for `span` samples."""
        members = rows[:, own] == 1
        if (is_judged := members.sum(0) >= _MIN_WORD_ROWS).sum() < 2:
            return None
        groups, order = np.nonzero(members[:, is_judged].T)
        counts, within = np.bincount(groups), columns.values[order]
        absent, starts = np.isnan(within), counts.cumsum() - counts
        within[absent] = 0
        known = counts[:, None] - np.add.reduceat(absent, starts, dtype=np.int64)
        means = np.add.reduceat(within, starts) / known.clip(1)
        within -= means[groups]
        within[absent] = 0
        center = np.einsum("w,wd->d", counts / len(order), means)
        means -= center
        # A sensor that wanders slowly lies apart under words that last long, by chance alone. What counts
        # then is the number of runs of a word, and not that of rows.
        runs = span * _change_rate(recent[:, own])
        variance = np.einsum("nd,nd->d", within, within) / known.sum(0).clip(1)
        wandering = variance - _brief_variance(columns.scaled(recent), recent[:, own])
        is_steady = ~(wandering > _MAX_STEADY_SHARE * variance)
        between = np.einsum("w,wd->d", counts / len(order), np.square(means))
        is_clear = between >= wandering * min(_CLEAR_RATIO, _chance_gain(len(counts)) / max(runs, 1))
        is_usable = (is_steady | is_clear) & (known.min(0) >= _MIN_WORD_ROWS // 2)
        is_usable[own] = False
        share = np.where(is_steady, 1, min(runs / len(order), 1))
        return cls(own[is_judged], counts, center, means, within, is_usable, share)


def _change_rate(words: Floats) -> float:
    """The share of rows, in order, that begin a run. It is about 1 for even words drawn afresh."""
    drawn = words[(words == 1).any(1)].argmax(1)
    changes = int(np.count_nonzero(np.diff(drawn)))
    by_chance = len(drawn) - int(np.square(np.bincount(drawn)).sum()) / max(len(drawn), 1)
    # One or two changes may have fallen among these few rows by luck.
    return max(changes - 2, 0) / max(by_chance, len(drawn) / 2, 1)


def _brief_variance(values: Floats, words: Floats) -> Floats:
    """[column]: its variance between rows that are close in time and have the same word. 0 if none are."""
    is_same = ((words[_LAG:] == 1) & (words[:-_LAG] == 1)).any(1)
    steps = (values[_LAG:] - values[:-_LAG])[is_same]
    return np.asarray(np.nansum(np.square(steps), 0) / (2 * (steps == steps).sum(0)).clip(1))


def _chance_gain(words: int) -> float:
    """More than chance gives a chi-squared value that has a degree of freedom for each word but one."""
    return 3 * words + 20


def discriminant_of(by_word: ByWord, columns: Columns) -> Discriminant | None:
    """None if no column tells the words apart. It has no limit yet."""
    if not len(chosen := _telling_columns(by_word)):
        return None
    within, means = by_word.within[:, chosen], by_word.means[:, chosen].T
    covariance = np.einsum("nc,nd->cd", within, within) / len(within) + _LEAST_VARIANCE * np.eye(len(chosen))
    weights = np.einsum("cd,dw->cw", np.linalg.inv(covariance), means)
    return Discriminant(
        words=by_word.words,
        log_shares=np.log(by_word.counts / len(within)),
        columns=chosen,
        low=columns.low[chosen],
        high=columns.high[chosen],
        weights=weights / columns.deviation[chosen, None],
        offsets=-np.einsum("cw,cw->w", weights, by_word.center[chosen, None] + means / 2),
        limit=np.inf,
    )


def _telling_columns(by_word: ByWord) -> Integers:
    """Add the column that parts the words best beside those chosen so far, while that is more than chance.

    The measure is Wilks' lambda: the share of a column's unexplained variance that lies within words.
    """
    within, between = by_word.within, by_word.means * np.sqrt(by_word.counts)[:, None]
    (count, width), chosen = within.shape, list[int]()
    floor = _LEAST_VARIANCE * count
    left = np.tile(np.einsum("nd,nd->d", within, within) + floor, (2, 1))  # within words, and over all rows
    left[1] += np.einsum("wd,wd->d", between, between)
    factors = np.zeros((_MAX_COLUMNS, 2, width))  # of a Cholesky decomposition of each of the two
    for step in range(_MAX_COLUMNS):
        gains = np.where(by_word.is_usable, count * np.log(left[1].clip(floor) / left[0].clip(floor)), 0)
        gains[chosen] = 0
        if gains[best := int(gains.argmax())] < _chance_gain(len(between)):
            break
        chosen.append(best)
        products = np.tile(np.einsum("n,nd->d", within[:, best], within), (2, 1))
        products[1] += np.einsum("w,wd->d", between[:, best], between)
        products -= np.einsum("sk,skd->kd", factors[:, :, best], factors)
        factors[step] = products / np.sqrt(left[:, best, None].clip(floor))
        left -= np.square(factors[step])
    return np.array(chosen, np.int64)
