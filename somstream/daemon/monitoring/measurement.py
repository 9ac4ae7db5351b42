"""One look at a model: what it says of itself, and how its latest samples fare."""

from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from somstream.daemon.monitoring.monitored import ModelStatus
from somstream.models import Encoder, Model, quality
from somstream.protocol.incidents import Incident
from somstream.protocol.results import Description
from somstream.protocol.samples import Samples

_MIN_SAMPLES_TO_BE_STUCK = 64
_OF_SAMPLES = ("quantization_error", "topographic_error", "novel_ratio", "missing_ratio")


class OfModel(NamedTuple):
    """The part that only the model knows."""

    description: Description
    served: Encoder | None
    learned: Samples | None
    """The latest samples that it learned."""
    incidents: list[Incident]
    """Those that are open, and the last that ended."""

    @classmethod
    def of(cls, model: Model) -> Self:
        description = model.describe()
        incidents = model.latest_incidents() if "normal" in description.stats else []
        return cls(description, model.encoder() if model.history.latest else None, model.recent(), incidents)


class Measurement(NamedTuple):
    description: Description
    """Its statistics are those of `samples`."""
    served: Encoder | None
    samples: Samples | None
    """The latest that the model learned or answered."""
    fresh: Samples | None
    """Those of them that came since it was loaded, if any did. It may have answered many after the others."""
    fresh_stats: dict[str, Any]
    incidents: list[Incident]
    is_watched: bool
    """Whether a monitor has seen any of the fresh samples."""
    unwatched_novel_ratio: float
    """How far their novel share exceeds that of the samples that a monitor saw and judged."""

    @classmethod
    def of(cls, own: OfModel, status: ModelStatus) -> Self:
        (description, served, learned, incidents), answered = own, status.answered
        seen, stats = description.seen, description.stats
        # `describe` knows only the samples that were learned, but many models are mostly asked.
        samples = fresh = answered.among(learned, seen)
        if served is not None and samples is not None and samples is not learned:
            stats = stats | quality.stats_on(served, samples)
        if "normal" in stats:  # A monitor does not see the samples that are only asked about.
            stats = stats | {"monitored": not answered.are_all_of_the_latest(seen)}
        fresh_stats, count = stats, seen - status.seen_at_start + answered.count
        if samples is not None and count < samples.count:
            fresh = samples.part(samples.count - count, samples.count) if count > 0 else None
            fresh_stats = {key: value for key, value in stats.items() if not _is_of_samples(key)}
            fresh_stats |= quality.stats_on(served, fresh) if served and fresh else {}
        fresh = fresh if fresh and fresh.count else None
        is_watched = bool(stats.get("monitored")) and seen != status.seen_at_start
        unwatched = fresh_stats.get("novel_ratio", 0)
        if is_watched:
            unwatched = unwatched - description.stats.get("novel_ratio", 0) if answered.count else 0
        description = replace(description, stats=stats)
        return cls(description, served, samples, fresh, fresh_stats, incidents, is_watched, unwatched)

    @property
    def stuck(self) -> list[int] | None:
        return stuck_features(self.description.stats, self.samples)


def stuck_features(stats: dict[str, Any], samples: Samples | None) -> list[int] | None:
    """Those that have had one value throughout. None if there are too few samples to tell."""
    if samples is None or samples.count < _MIN_SAMPLES_TO_BE_STUCK:
        return None
    return [feature for feature, is_stuck in enumerate(stats.get("stuck_by_feature", ())) if is_stuck]


def _is_of_samples(statistic: str) -> bool:
    return statistic in _OF_SAMPLES or statistic.endswith("_by_feature")
