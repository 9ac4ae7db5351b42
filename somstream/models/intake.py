"""The one place where samples to learn are checked, for the daemon and in process."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from somstream.protocol.batch import Batch
from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.labels import Label
from somstream.protocol.limits import Limits
from somstream.protocol.options import AssomOptions, LvqOptions, Options
from somstream.protocol.samples import Samples, arrange, require_suitable


class Intake:
    """Checks batches in turn, each as if those before it had been learned. The model is not changed."""

    def __init__(self, options: Options, ordered: bool, classes: Sequence[Label], limits: Limits) -> None:
        self._options, self._limits, self._known = options, limits, classes
        self._dim, self._features, self._ordered = options.dim, options.features, ordered
        self._classes: set[Label | None] | None = None

    def check(self, batch: Batch) -> Batch:
        """A batch from `Batch.read`, with its columns in the model's order. Learning it then cannot fail.

        A batch that is refused leaves no trace, and the error names the cause.
        """
        samples, labels = batch.samples, batch.labels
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
        if self._dim is None:
            self._dim = samples.values.shape[1]
            self._features, self._ordered = samples.features, samples.ordered
        return batch if samples is batch.samples else replace(batch, samples=samples)

    def _admit(self, labels: list[Label | None]) -> None:
        if self._classes is None:
            self._classes = {None, *self._known}
        if not self._classes.issuperset(labels):
            classes = self._classes.union(labels)
            require_room_for(len(classes) - 1, self._options, self._limits)
            self._classes = classes


def require_room_for(classes: int, options: Options, limits: Limits) -> None:
    """Refuse more classes than the model can have."""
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
