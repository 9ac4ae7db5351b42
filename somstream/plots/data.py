"""What a plot is of: one version, and perhaps some data."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from somstream.models.answers.encoder import Encoder
from somstream.models.answers.space import Matches
from somstream.models.features.layout import LiveLayout
from somstream.models.model import Model
from somstream.models.views import CodebookViews
from somstream.protocol.arrays import Array
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.inputs import is_time_index
from somstream.protocol.samples import Samples
from somstream.protocol.times import as_times


class HasCodebook(Protocol):
    def codebook(self) -> Codebook: ...


class PlotData:
    """Shared by the panels of a figure, so that they show one version and encode the data once."""

    def __init__(self, codebook: Codebook, x: Any, live: LiveLayout | None = None) -> None:
        self.codebook, self.views, self._live = codebook, CodebookViews(codebook), live
        self.samples = None if x is None else self._read(x.samples if isinstance(x, Batch) else x)
        self.times = _times_of(x)

    @classmethod
    def of(cls, model: "Plottable", x: Any = None) -> "PlotData":
        if isinstance(model, PlotData):
            return model
        if isinstance(model, Encoder):
            return cls(model.codebook, x)
        if isinstance(model, Model):  # It knows of the features that came after its version.
            return cls(model.codebook(), x, model.history.live)
        return cls(model if isinstance(model, Codebook) else model.codebook(), x)

    def _read(self, x: Any) -> Samples:
        """In the codebook's columns."""
        if isinstance(x, Samples):
            return self._encoder.to_columns(x)
        in_episodes = isinstance(x, list | tuple | np.ndarray) and len(x) and np.ndim(x[0]) == 2
        samples = self._encoder.read(episodes=x) if in_episodes else self._encoder.read(x)
        return self._encoder.to_columns(samples)

    @cached_property
    def matches(self) -> Matches:
        if self.samples is None:
            raise BadRequest("this view needs samples")
        return self._encoder.match_columns(self.samples)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.codebook, self._live)

    def lacks(self, what: str) -> BadRequest:
        return BadRequest(f"this {self.codebook.kind} model has no {what}")


def _times_of(x: Any) -> Array | None:
    """Of a batch or a DataFrame, if every row has one and they are in order."""
    times = x.times if isinstance(x, Batch) else None
    if hasattr(x, "iloc") and is_time_index(x.index):
        times = as_times(x.index, len(x))
    if times is None or len(times) < 2 or not (np.diff(times) >= 0).all():
        return None
    return (1e6 * times).astype("datetime64[us]")


Plottable = HasCodebook | Encoder | Codebook | PlotData
