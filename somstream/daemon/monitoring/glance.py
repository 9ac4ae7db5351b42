"""One look at a model: what it says of itself, and how it does on its latest samples."""

from typing import Any, NamedTuple, Self

from somstream.daemon.monitoring.answered import AnsweredSamples
from somstream.models import Encoder, Model, quality
from somstream.protocol.results import Description
from somstream.protocol.samples import Samples

_ENOUGH_TO_BE_STUCK = 64  # samples


class Glance(NamedTuple):
    description: Description
    served: Encoder | None
    samples: Samples | None

    @classmethod
    def at(cls, model: Model) -> Self:
        """The part that needs the model, and so holds up its learning."""
        return cls(model.describe(), model.encoder() if model.history.latest else None, model.recent())

    def with_answered(self, answered: AnsweredSamples) -> Self:
        """Judged on the latest samples of any op, where `describe` knows only those that were learned."""
        samples = answered.among(self.samples, self.description.seen)
        if self.served is not None and samples is not None and samples is not self.samples:
            self.stats.update(quality.stats_on(self.served, samples))
        return self._replace(samples=samples)

    @property
    def stats(self) -> dict[str, Any]:
        return self.description.stats

    @property
    def stuck(self) -> list[int] | None:
        """The features that have had one value throughout. None if there are too few samples to tell."""
        if self.samples is None or self.samples.count < _ENOUGH_TO_BE_STUCK:
            return None
        return [feature for feature, stuck in enumerate(self.stats.get("stuck_by_feature", ())) if stuck]

    def feature_name(self, feature: int) -> str:
        names = self.description.options.get("features")
        return str(names[feature] if names else feature)
