"""The one place where samples to learn are checked, for the daemon and in process."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from msgspec import Struct

from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.labels import Label, as_labels
from somstream.protocol.limits import Limits
from somstream.protocol.options import AssomOptions, LvqOptions, Options
from somstream.protocol.samples import Samples, arrange, as_samples, require_in_range, require_suitable
from somstream.protocol.sealed import seal, unseal


class Batch(Struct):
    """Samples that passed every check, with their columns in the model's order. Learning them cannot fail."""

    samples: Samples
    labels: list[Label | None] | None = None

    def to_bytes(self) -> bytes:
        samples = self.samples
        return seal([samples.values, samples.features, samples.ordered, samples.offsets, self.labels])

    @staticmethod
    def from_bytes(data: bytes, what: str = "a batch") -> "Batch":
        values, features, ordered, offsets, labels = unseal(data, what)
        return Batch(Samples(values, features and tuple(features), False, ordered, offsets), labels)

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        """Batches for one model as one, which teaches it exactly the same."""
        filled = [batch for batch in batches if batch.samples.count]
        if len(filled) < 2:
            return (filled or batches)[0]
        parts = [batch.samples for batch in filled]
        joined = Samples(
            np.concatenate([part.values for part in parts]), parts[0].features, False, parts[0].ordered
        )
        if any(part.offsets is not None for part in parts):
            joined.offsets = np.cumsum(
                np.concatenate([[0], *(np.diff(part.row_offsets()) for part in parts)])
            )
        if all(batch.labels is None for batch in filled):
            return Batch(joined)
        return Batch(joined, list(chain.from_iterable(b.labels or [None] * b.samples.count for b in filled)))


class Intake:
    """Checks batches in turn, each as if those before it had been learned. The model is not changed."""

    def __init__(self, options: Options, ordered: bool, classes: Sequence[Label], limits: Limits) -> None:
        self._options, self._limits, self._known = options, limits, classes
        self._dim, self._features, self._ordered = options.dim, options.features, ordered
        self._classes: set[Label | None] | None = None

    def check(
        self, x: Any = None, y: Any = None, *, episodes: Any = None, features: Sequence[str] | None = None
    ) -> Batch:
        """The batch, or an error that names the cause. A batch that is refused leaves no trace."""
        samples = as_samples(x, features, episodes)
        require_in_range(samples)
        labels = None if y is None else as_labels(y, samples.count)
        if self._dim is not None:
            samples = arrange(samples, self._dim, self._features, self._ordered)
        elif not samples.values.size:
            return Batch(Samples(np.empty((0, 0))))
        else:
            require_size(self._options, samples.values.shape[1], self._limits)
        require_suitable(samples, self._options.kind)
        if labels is None and samples.count and isinstance(self._options, LvqOptions):
            raise BadRequest("an lvq model learns from labels; give y")
        if labels is not None:
            self._admit(labels)
        self._dim, self._features, self._ordered = samples.values.shape[1], samples.features, samples.ordered
        return Batch(samples, labels)

    def _admit(self, labels: list[Label | None]) -> None:
        if self._classes is None:
            self._classes = {None, *self._known}
        if not self._classes.issuperset(labels):
            classes = self._classes.union(labels)
            require_room_for(len(classes) - 1, self._options, self._limits)
            self._classes = classes


def require_room_for(classes: int, options: Options, limits: Limits) -> None:
    most = min(limits.labels, options.units) if isinstance(options, LvqOptions) else limits.labels
    if classes > most:
        raise TooLarge(f"that makes {classes} different labels; the limit for this model is {most}")


def require_size(options: Options, dim: int | None, limits: Limits) -> None:
    """Refuse a model that is past the limits, or that cannot work with `dim` features."""
    sizes = {
        "units": (options.unit_count, limits.units),
        "features": (dim or 1, limits.features),
        "weights (units x features)": (options.vector_count * (dim or 1), limits.weights),
    }
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise TooLarge(f"the model would have {size} {what}; the limit is {limit}")
    if isinstance(options, AssomOptions) and dim is not None and options.rank > dim:
        raise BadRequest(f"option rank is {options.rank}, which is more than the {dim} features")
