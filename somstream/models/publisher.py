"""When a new version is worth publishing, and when the stream has drifted.

Both are decided at sample counts that do not depend on batches or on the clock.
"""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from somstream.models.answers.encoder import Encoder
from somstream.models.learner import Learner
from somstream.models.novelty import MEASURED_ENOUGH
from somstream.models.reservoir import spread_over
from somstream.models.watch import Watch
from somstream.protocol.arrays import Array, Floats

TICK = 512
"""The samples between two looks at the stream; twice as many once it has long been steady."""
_BUCKET = 64.0  # versions that may be published in a burst
_REFILL = 50  # samples for each unit that earn one more
_MARGIN = 0.03  # a lead that is not worth publishing, while the bucket is full
_FLATTERY = 0.2  # the lead that comes of merely having learned the recent samples
_ADULT = 200_000  # until then, each fourfold age brings a version with a better threshold
_PROBE, _JUDGES = 64, 768  # rows on which drift is looked for, and held rows on which a lead is
_DRIFTING, _SETTLED = 0.3, 0.1  # shares of novel samples
_STEADY_WAIT, _LONGEST_WAIT = 4096, 65_536  # samples between reviews

_Count = Annotated[int, Meta(ge=0, le=2**62)]


class Publisher(Struct, forbid_unknown_fields=True):
    """The schedule. Versions draw on a bucket of tokens, and the bar rises as it empties."""

    next_tick: _Count = 1
    last_tick: _Count = 0
    next_review: _Count = 0
    last_review: _Count = 0
    wait: _Count = 0
    birthday: _Count = 1
    tokens: Annotated[float, Meta(ge=0, le=_BUCKET)] = _BUCKET
    drifting: bool = False

    def advance(self, seen: int, units: int, watch: Watch) -> None:
        """Account for the samples since the last tick, and set the next."""
        self.tokens = min(_BUCKET, self.tokens + max(seen - self.last_tick, 0) / (_REFILL * units))
        self.last_tick = seen
        is_steady = self.wait >= _STEADY_WAIT and not self.drifting
        stops = [
            seen + min(TICK * (2 if is_steady else 1), max(seen // 2, 64)),
            self.birthday,
            seen + MEASURED_ENOUGH - watch.measured_count,
        ]
        self.next_tick = min(stop for stop in stops if stop > seen)

    def look_for_drift(self, latest: Encoder, learner: Learner, watch: Watch) -> float | None:
        """Return the share of recent samples that are novel, if drift has just begun."""
        if latest.codebook.thresholds is None or not len(rows := watch.recent(_PROBE)[0]):
            return None
        _, distances, novelty = latest.space.match(learner.as_samples(rows))
        novel = np.count_nonzero(novelty > 1) / len(rows)
        # The stream can also move to where the version is merely coarse, which only the live model shows.
        if distances.sum() > (1 + 2 * _FLATTERY) * watch.measured(len(rows))[0].sum():
            self.next_review = min(self.next_review, self.last_review + 2 * TICK)
        was_drifting = self.drifting
        self.drifting = bool(novel > (_SETTLED if was_drifting else _DRIFTING)) or learner.is_drifting()
        return novel if self.drifting and not was_drifting else None

    def is_due(
        self,
        seen: int,
        latest: Encoder | None,
        live: Callable[[], Encoder | None],
        learner: Learner,
        watch: Watch,
    ) -> bool:
        """Whether to publish now. If so, a token is taken."""
        calibrated = latest is not None and latest.codebook.thresholds is not None
        due = latest is None or (not calibrated and watch.measured_count >= MEASURED_ENOUGH)
        if self.birthday <= seen:
            due |= seen < _ADULT and (self.tokens > _BUCKET / 2 or not calibrated)
            self.birthday = 4 * seen
        if (
            not due
            and latest
            and calibrated
            and self.tokens >= 1
            and (self.drifting or seen >= self.next_review)
        ):
            draft = live()
            due = (
                draft is not None
                and _lead(latest, draft, learner, watch) > _MARGIN * (_BUCKET / self.tokens) ** 2
            )
            self.last_review = seen
            self.wait = self.wait // 4 if due else min(max(4 * self.wait, TICK), _LONGEST_WAIT)
            self.next_review = seen + min(max(self.wait, min(seen // 3, _STEADY_WAIT)), seen // 2)
        due = due and self.tokens >= 1 and live() is not None
        if due and calibrated:
            self.birthday = max(self.birthday, 2 * seen)
        self.tokens -= due
        return due


def _lead(latest: Encoder, live: Encoder, learner: Learner, watch: Watch) -> float:
    """By what share the live model is surely better than the latest version, lately or in the long run."""

    def lead_on(rows: Floats, classes: Array) -> float:
        samples = learner.as_samples(rows)
        old, new = learner.loss(latest, samples, classes), learner.loss(live, samples, classes)
        known = ~np.isnan(old + new)
        if np.count_nonzero(known) < 16:
            return 0.0
        gains = (old - new)[known]
        return float((gains.mean() - gains.std() / np.sqrt(len(gains))) / (new[known].mean() + 1e-100))

    judges = spread_over(len(watch.held.values), _JUDGES)
    held = watch.held.values[judges]
    leads = [lead_on(*watch.recent()) - _FLATTERY]
    if len(held):
        leads.append(lead_on(held, watch.held.labels[judges]))
    return max(leads)
