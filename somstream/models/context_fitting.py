"""Finding the values that rule out each word, from the rows that a model remembers.

A test is worth its false alarms if it would catch many times as many rows, were the words shuffled among
them. That ratio is raised until all the tests together catch few enough of the rows as they are.
"""

from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from somstream.models.answers.encoder import Encoder
from somstream.models.context_statistics import ByWord, Columns, discriminant_of
from somstream.models.features.contexts import Contexts, Discriminant, Exclusions
from somstream.models.features.layout import Layout
from somstream.models.kept_samples import KeptSamples
from somstream.models.learner import Learner
from somstream.models.reservoir import some_of
from somstream.protocol.arrays import Floats, Integers

_MAX_FALSE_ALARMS = 0.0045  # of the 1 % of normal rows that are novel
_OPTIMISM = 1.5  # Tests catch about this many times more of new rows than of those that they were chosen on.
_RATIOS = np.geomspace(8, 2048, 33)
_LIMITS = np.geomspace(np.log(_RATIOS[0]), 2e4, 128)  # that a discriminant may be given
_MIN_ROWS, _MAX_ROWS = 128, 4096
_MAX_VALUES = 2**20  # rows x columns, which bounds the memory that a version takes to make
_MAX_WORK = 2**22  # rows x columns x categories, which bounds the time
_BINS, _MAX_EXCLUSIONS = 16, 256
_STALE_SHARE = 0.02  # of the recent rows
_STALE_AGE = 0.125  # of the samples that are remembered


def are_contexts_stale(version: Encoder, kept: KeptSamples, seen: int, memory: float) -> bool:
    """Whether it rules out many recent words, and enough has been learned since for a new fit to differ.

    The map may fit those rows as well as ever, and then nothing else would call for a new version.
    """
    age = version.codebook.seen
    if not version.contexts or seen - age < _STALE_AGE * min(age, memory):
        return False
    return _misjudge_recent(version.contexts, kept)


def _misjudge_recent(contexts: Contexts, kept: KeptSamples) -> bool:
    rows = kept.recent()[0]
    return bool(contexts.rule_out(rows).sum() > _STALE_SHARE * len(rows))


def next_contexts(
    inherited: Contexts | None, learner: Learner, kept: KeptSamples, layout: Layout, seen: int, memory: float
) -> Contexts | None:
    """Those for a new version. `inherited` are of the codebook that the model went on from, if it did.

    The rows since then may show only a part of what each word goes with, and would rule out the rest. So
    none are fitted while those rows stand for fewer samples than the codebook did.
    """
    if (since := kept.distance_count) >= min(seen - since, memory):
        return _fit(learner, kept, layout, min(seen, memory))
    return None if inherited is None or _misjudge_recent(inherited, kept) else inherited


def _fit(learner: Learner, kept: KeptSamples, layout: Layout, span: float) -> Contexts | None:
    """None if no word can be told from the other values. The remembered rows stand for `span` samples."""
    categories = [np.array(list(words.values())) for words in layout.words.values() if len(words) > 1]
    categories = categories[: _MAX_WORK // (_MIN_ROWS * layout.width)]
    if not categories or (rows := learner.remembered_samples()) is None:
        return None
    most = min(min(_MAX_VALUES, _MAX_WORK // len(categories)) // layout.width, _MAX_ROWS)
    rows = some_of(np.concatenate([rows, kept.held.values]) if learner.holds_out else rows, most)
    words = rows[:, layout.word_columns]
    rows = rows[~((words != 0) & (words != 1) & (words == words)).any(1)]  # A rollback makes up blurred rows.
    if len(rows) < _MIN_ROWS:
        return None
    columns, recent = Columns.of(rows), kept.recent()[0]
    ranges, found, trials = _Ranges(rows, layout), [], []
    for own in categories:
        if by_word := ByWord.of(rows, columns, own, recent, span):
            found.append(ranges.rare_for(own, by_word))
            if discriminant := discriminant_of(by_word, columns):
                trials.append(_Trial.of(discriminant, rows))
    return _best_within_budget(rows, *ranges.best_of(found), trials) if found else None


class _Trial(NamedTuple):
    """What a discriminant would catch under each of `_LIMITS`."""

    discriminant: Discriminant
    steps: Integers
    """[row]: under how many of the limits it counts as caught."""
    false_alarms: Floats
    shuffled: Floats
    """[limit]: how many rows are caught, and how many would be, were the words shuffled."""

    @classmethod
    def of(cls, discriminant: Discriminant, rows: Floats) -> Self:
        steps = _LIMITS.searchsorted(np.fmax(discriminant.evidence(rows), 0))
        shares = np.broadcast_to(np.exp(discriminant.log_shares), steps.shape)
        own = (steps * (rows[:, discriminant.words] == 1)).max(1)
        # A limit that is chosen on these rows tends to lie just above some, where new ones will pass it.
        own += own > 0
        return cls(discriminant, own, _caught(own), _caught(steps.ravel(), shares.ravel()))

    def best_step(self, ratio: float) -> int | None:
        """The limit that gains most, where a false alarm costs `ratio` rows. None if all lose."""
        gains = self.shuffled - ratio * (self.false_alarms + 1)
        return int(gains.argmax()) if gains.max() > 0 else None


def _caught(steps: Integers, weights: Floats | None = None) -> Floats:
    return np.asarray(np.bincount(steps, weights, len(_LIMITS) + 2)[:0:-1].cumsum()[:0:-1])


def _best_within_budget(
    rows: Floats, exclusions: Exclusions, expected: Floats, counts: Floats, trials: list[_Trial]
) -> Contexts | None:
    # Each row is judged by the other rows alone, as a new one will be, so 1 is not added to its counts.
    row_ratios = (exclusions.cover(rows) * (expected / counts.clip(1))).max(1, initial=0)
    for ratio in _RATIOS:
        caught, discriminants = row_ratios >= ratio, []
        for trial in trials:
            if (step := trial.best_step(ratio)) is not None:
                caught |= trial.steps > step
                discriminants.append(replace(trial.discriminant, limit=float(_LIMITS[step])))
        if (share := _OPTIMISM * float(caught.mean())) <= _MAX_FALSE_ALARMS:
            kept = exclusions.take(expected >= ratio * (counts + 1))
            return Contexts(kept, discriminants, share) if discriminants or len(kept.words) else None
    return None


_Rare = tuple[Integers, Integers, Floats, Integers]
"""A word's column, a range, how many rows there would have the word by chance, and how many have it."""


class _Ranges:
    """Each column cut up: a word's in two, and a number's in ranges that hold about equally many rows."""

    def __init__(self, rows: Floats, layout: Layout) -> None:
        is_word = np.isin(np.arange(layout.width), layout.word_columns)
        cuts = [[0.5] if is_word[at] else _cuts(values[values == values]) for at, values in enumerate(rows.T)]
        self._columns = np.repeat(np.arange(layout.width), [len(own) + 1 for own in cuts])
        self._low = np.concatenate([[-np.inf, *own] for own in cuts])
        self._high = np.concatenate([[*own, np.inf] for own in cuts])
        self._rows, self._starts = rows, self._columns.searchsorted(np.arange(layout.width))
        # [row, column]: the range that a value is in, or one past the last if it is missing.
        self._places = np.column_stack(list(map(np.searchsorted, cuts, rows.T))) + self._starts
        self._places[np.isnan(rows)] = len(self._columns)

    def rare_for(self, own: Integers, by_word: ByWord) -> _Rare:
        """For the category that has these columns."""
        groups, order = np.nonzero(self._rows[:, by_word.words].T == 1)
        size = len(self._columns) + 1
        counts = np.bincount(
            (self._places[order] + size * groups[:, None]).ravel(), None, size * len(by_word.words)
        )
        counts = counts.reshape(-1, size)[:, :-1]
        totals = np.add.reduceat(counts, self._starts, axis=1)
        shares = totals / totals.sum(0).clip(1) * by_word.independent_share
        shares[:, own] = 0
        expected = counts.sum(0) * shares[:, self._columns]
        word, at = np.nonzero(expected >= _RATIOS[0] * counts.clip(1))
        return by_word.words[word], at, expected[word, at], counts[word, at]

    def best_of(self, found: list[_Rare]) -> tuple[Exclusions, Floats, Floats]:
        words, at, expected, counts = map(np.concatenate, zip(*found, strict=True))
        best = np.argsort(-expected / counts.clip(1), kind="stable")[:_MAX_EXCLUSIONS]
        exclusions = Exclusions(words, self._columns[at], self._low[at], self._high[at])
        return exclusions.take(best), expected[best], counts[best]


def _cuts(values: Floats) -> list[float]:
    """Each lies in the widest gap near its quantile, so that a cluster of values is seldom cut."""
    if (size := (len(values) - 1) // _BINS) < 1:
        return []
    starts, gaps = size // 2 + size * np.arange(_BINS - 1), np.diff(ordered := np.sort(values))
    at = starts + gaps[starts[:, None] + np.arange(size)].argmax(1)
    return list((ordered[at] + gaps[at] / 2)[gaps[at] > 0])
