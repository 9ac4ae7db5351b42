"""When a new version is worth publishing, and when the stream has drifted.

Both are decided in checks, at sample counts that do not depend on batches or on the clock.
"""

import math
from collections.abc import Callable
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, field

from somstream.models.answers.encoder import Encoder
from somstream.models.kept_samples import KeptSamples
from somstream.models.learner import Learner
from somstream.models.novelty import MIN_DISTANCES
from somstream.models.reservoir import spread_over
from somstream.protocol.arrays import Array, Floats

_CHECK_INTERVAL = 512  # samples; fewer while the model is young, and twice as many on a steady stream
_STEADY_INTERVAL, _MAX_INTERVAL = 4096, 65_536  # samples between comparisons with the latest version
_FULL_ALLOWANCE = 64.0  # versions
_SAMPLES_PER_UNIT_TO_EARN_A_VERSION = 50
_MIN_GAIN = 0.03  # that is worth a version while the allowance is full
_GAIN_FROM_HAVING_LEARNED = 0.2  # on recent samples, which the live model has learned and a version has not
_LAST_SCHEDULED_AGE = 200_000  # samples
_DRIFT_ROWS, _COMPARISON_ROWS, _MIN_COMPARISON_ROWS = 64, 768, 16
_DRIFT_BEGINS, _DRIFT_ENDS = 0.3, 0.1  # shares of novel samples

_Count = Annotated[int, Meta(ge=0, le=2**62)]


class Publisher(Struct, forbid_unknown_fields=True):
    """Publishes on a schedule while the model is young, and whenever it beats the latest version.

    Each version is paid from an allowance that grows back with the samples learned. The less is left, the
    larger the gain has to be, so that some remains for a large change. A field's `name` is its stored one.
    """

    next_check: _Count = field(default=1, name="next_tick")
    last_check: _Count = field(default=0, name="last_tick")
    next_comparison: _Count = field(default=0, name="next_review")
    last_comparison: _Count = field(default=0, name="last_review")
    comparison_interval: _Count = field(default=0, name="wait")
    next_scheduled: _Count = field(default=1, name="birthday")
    allowance: Annotated[float, Meta(ge=0, le=_FULL_ALLOWANCE)] = field(
        default=_FULL_ALLOWANCE, name="tokens"
    )
    drifting: bool = False

    def plan_next_check(self, seen: int, units: int, kept: KeptSamples) -> None:
        """Also adds to the allowance what the samples since the last check have earned."""
        earned = max(seen - self.last_check, 0) / (_SAMPLES_PER_UNIT_TO_EARN_A_VERSION * units)
        self.allowance, self.last_check = min(_FULL_ALLOWANCE, self.allowance + earned), seen
        is_steady = self.comparison_interval >= _STEADY_INTERVAL and not self.drifting
        regular = seen + min(_CHECK_INTERVAL * (2 if is_steady else 1), max(seen, 64))
        first_thresholds = seen + MIN_DISTANCES - kept.distance_count
        self.next_check = min(at for at in (regular, self.next_scheduled, first_thresholds) if at > seen)

    def restart(self, seen: int, codebook_age: int, units: int, kept: KeptSamples) -> None:
        """Go on after the model has been put back to a codebook, which counts as a scheduled version."""
        self.drifting = False
        if seen:
            self.next_scheduled = max(self.next_scheduled, 4 * codebook_age)
            self.plan_next_check(seen, units, kept)

    def look_for_drift(self, latest: Encoder, learner: Learner, kept: KeptSamples) -> float | None:
        """Return the share of recent samples that are novel, if drift has just begun."""
        if latest.codebook.thresholds is None or not len(rows := kept.recent(_DRIFT_ROWS)[0]):
            return None
        _, distances, novelty = latest.match_columns(learner.in_columns_of(latest, learner.as_samples(rows)))
        novel = np.count_nonzero(novelty > 1) / len(rows)
        # The stream can also move to where the version is merely coarse, which only the live model shows.
        if distances.sum() > (1 + 2 * _GAIN_FROM_HAVING_LEARNED) * kept.distances(len(rows))[:, 0].sum():
            self.next_comparison = min(self.next_comparison, self.last_comparison + 2 * _CHECK_INTERVAL)
        was_drifting = self.drifting
        limit = _DRIFT_ENDS if was_drifting else _DRIFT_BEGINS
        self.drifting = bool(novel > limit or learner.is_drifting())
        return novel if self.drifting and not was_drifting else None

    def approves(
        self,
        seen: int,
        latest: Encoder | None,
        draft: Callable[[], Encoder | None],
        learner: Learner,
        kept: KeptSamples,
        is_outdated: bool,
    ) -> bool:
        """Whether to publish now. If so, the version is paid for. `draft` is called only if it is needed.

        `is_outdated` says that the latest version lacks a word or a feature, which no gain might show.
        """
        has_thresholds = latest is not None and latest.codebook.thresholds is not None
        due = self._is_scheduled(seen, has_thresholds)
        due = due or (is_outdated and self.allowance > _FULL_ALLOWANCE / 2)
        if self.allowance < 1:
            return False
        if latest is None or not has_thresholds:
            due = due or latest is None or kept.distance_count >= MIN_DISTANCES
        elif not due and (self.drifting or seen >= self.next_comparison):
            needed = _MIN_GAIN * (_FULL_ALLOWANCE / self.allowance) ** 2
            due = (live := draft()) is not None and _gains(latest, live, learner, kept, needed)
            self._plan_next_comparison(seen, due)
        if not due or draft() is None:
            return False
        if has_thresholds:  # A scheduled version so soon after this one would add little.
            self.next_scheduled = max(self.next_scheduled, 2 * seen)
        self.allowance -= 1
        return True

    def _is_scheduled(self, seen: int, has_thresholds: bool) -> bool:
        """A young model publishes at each fourfold age, for better thresholds. Moves the schedule on."""
        if seen < self.next_scheduled:
            return False
        self.next_scheduled = 4 * seen
        return seen < _LAST_SCHEDULED_AGE and (self.allowance > _FULL_ALLOWANCE / 2 or not has_thresholds)

    def _plan_next_comparison(self, seen: int, gained: bool) -> None:
        """Comparing is costly, so it is done more often after a gain, and less often after none."""
        interval = self.comparison_interval
        interval = interval // 4 if gained else min(max(4 * interval, _CHECK_INTERVAL), _MAX_INTERVAL)
        self.comparison_interval, self.last_comparison = interval, seen
        self.next_comparison = seen + min(max(interval, min(seen // 3, _STEADY_INTERVAL)), seen // 2)


def _gains(latest: Encoder, live: Encoder, learner: Learner, kept: KeptSamples, needed: float) -> bool:
    """Whether the live model beats the latest version by this share, on recent or on held-out samples."""
    if _gain_on(*kept.recent(), latest, live, learner) - _GAIN_FROM_HAVING_LEARNED > needed:
        return True
    chosen = spread_over(len(rows := kept.held.values), _COMPARISON_ROWS)
    return _gain_on(rows.take(chosen, axis=0), kept.held.labels.take(chosen), latest, live, learner) > needed


def _gain_on(rows: Floats, classes: Array, old: Encoder, new: Encoder, learner: Learner) -> float:
    """The mean fall in loss, less its standard error, over the mean loss of `new`."""
    if len(rows) < _MIN_COMPARISON_ROWS:
        return 0.0
    samples = learner.as_samples(rows)
    losses = learner.loss(new, samples, classes)
    falls = learner.loss(old, samples, classes) - losses
    if math.isnan(fall := falls.sum()):
        losses, falls = losses[known := falls == falls], falls[known]
        fall = falls.sum()
    if len(falls) < _MIN_COMPARISON_ROWS:
        return 0.0
    error = math.sqrt(max(np.square(falls).sum() - fall * fall / len(falls), 0))
    return float((fall - error) / (losses.sum() + 1e-100))
