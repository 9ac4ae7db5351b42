"""From samples as a user gives them to the columns that a model measures."""

from collections.abc import Sequence
from typing import Any

from somstream.models.features.layout import Layout, LiveLayout
from somstream.protocol.inputs import as_samples
from somstream.protocol.samples import (
    Samples,
    arrange,
    require_in_range,
    require_numbers,
    require_suitable,
    within_range,
)


class SampleReader:
    """For a version, or the live model, that has this `layout`. `live` follows the model as it goes on."""

    def __init__(self, kind: str, layout: Layout, ordered: bool, live: LiveLayout) -> None:
        self.layout, self._kind, self._ordered, self._live = layout, kind, ordered, live
        self._is_plain, self._count = layout.is_plain, layout.count

    def read(self, x: Any = None, episodes: Any = None, features: Sequence[str] | None = None) -> Samples:
        return self.arranged(as_samples(x, features, episodes, None, self.layout.names))

    def arranged(self, samples: Samples) -> Samples:
        """Samples in the user's features, in the model's order. Their range is checked when they are used.

        They may have features that the model was given after this version, which then ignores them.
        """
        layout, live = self.layout, self._live.layout or self.layout
        if live.count > layout.count and (samples.features or samples.values.shape[1] != layout.count):
            layout = live
        samples = arrange(samples, layout.count, layout.names, self._ordered)
        if self.layout.has_huge_placeholders or live.has_huge_placeholders:
            # Such a number can be no reading, so an older version goes by the model's placeholders too.
            samples = within_range(samples, {**self.layout.missing, **live.missing})
        if samples.levels:
            samples = require_numbers(samples, {*self.layout.words, *live.words, *live.blank})
        if samples.offsets is not None or self._kind == "assom":
            require_suitable(samples, self._kind)
        return samples

    def to_columns(self, samples: Samples) -> Samples:
        """What `read` returned, in the codebook's columns."""
        if self._is_plain and not samples.levels and samples.values.shape[1] == self._count:
            return samples
        require_in_range(samples)  # now, while an error can name the user's feature
        return self.layout.to_columns(self.layout.without_placeholders(samples))
