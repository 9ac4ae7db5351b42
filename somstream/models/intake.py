"""The one place where samples to learn are checked, for the daemon and in process."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from somstream.models.features.growth import Growth
from somstream.models.features.layout import Layout
from somstream.protocol.batch import Batch
from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.labels import Label, LabelKey, label_key, label_keys
from somstream.protocol.limits import Limits
from somstream.protocol.options import AssomOptions, LvqOptions, Options, PointOptions
from somstream.protocol.samples import Samples, arrange, require_numbers, require_suitable, within_range


class Intake:
    """Checks batches in turn, each as if those before it had been learned. The model is not changed.

    `reserve` is given the samples that make the model larger, with the number of classes and the layout. It
    may refuse them. They are the first, if `is_new`, and any that bring a new class or a new column.
    `layout` is None until the features are settled.
    """

    def __init__(
        self,
        options: Options,
        layout: Layout | None,
        ordered: bool,
        classes: Sequence[Label],
        limits: Limits,
        reserve: Callable[[Samples, int, Layout], None],
        is_new: bool,
    ) -> None:
        self._reserve, self._is_new = reserve, is_new
        self._options, self._limits, self._known = options, limits, classes
        self._dim, self._features, self._ordered = options.dim, options.features, ordered
        self.layout = layout
        self._classes: set[LabelKey] | None = None

    def check(self, batch: Batch) -> Batch:
        """A batch from `Batch.read`, with its columns in the model's order. Learning it then cannot fail.

        It keeps the user's features, with words and placeholders as they were given, but for those that are
        out of range, which become NaN.
        A batch that is refused leaves no trace, and the error names the cause.
        """
        samples, labels = batch.samples, batch.labels
        if self._dim is not None:
            samples = arrange(samples, self._dim, self._features, self._ordered)
        elif not samples.values.size:
            return Batch(Samples(np.empty((0, 0))))
        else:
            require_size(self._options, samples.values.shape[1], self._limits)
        before = self.layout or Layout.first(self._options, samples.values.shape[1], samples.features)
        layout, samples = before, within_range(samples, before.missing)
        if samples.levels or before.blank or before.parts:
            samples, layout = self._with_values(samples, before)
        require_suitable(samples, self._options.kind)
        if labels is None and samples.count and isinstance(self._options, LvqOptions):
            raise BadRequest("an lvq model learns from labels; give y")
        classes = self._classes if labels is None else self._with_labels(labels)
        count = len(classes) - 1 if classes else len(self._known)
        is_wider = layout is not before and layout.width > before.width
        if (self._is_new or count > len(self._known) or is_wider) and samples.count:
            require_size(self._options, layout.width, self._limits)
            self._reserve(samples, count, layout)
            self._is_new = False
        self._classes, self.layout = classes, layout
        if self._dim is None:
            self._dim = samples.values.shape[1]
            self._features, self._ordered = samples.features, samples.ordered
        return batch if samples is batch.samples else replace(batch, samples=samples)

    def _with_values(self, samples: Samples, layout: Layout) -> tuple[Samples, Layout]:
        if not isinstance(self._options, PointOptions) or self._options.distance == "cosine":
            try:
                samples = require_numbers(samples)
            except BadRequest as error:
                raise BadRequest(f"{error.message}; only Euclidean distance takes categories") from None
        growth = Growth(layout, layout.without_placeholders(samples))
        return require_numbers(samples, growth.categories), growth.result()

    def _with_labels(self, labels: list[Label | None]) -> set[LabelKey]:
        classes = self._classes or {None, *label_keys(self._known)}
        if len(labels) == 1 and label_key(labels[0]) in classes:
            return classes
        if not classes.issuperset(keys := label_keys(labels)):
            classes = classes.union(keys)
            require_room_for(len(classes) - 1, self._options, self._limits)
        return classes


def most_classes(options: Options, limits: Limits) -> int:
    return min(limits.labels, options.units) if isinstance(options, LvqOptions) else limits.labels


def require_room_for(classes: int, options: Options, limits: Limits) -> None:
    """Refuse more classes than the model can have."""
    most = most_classes(options, limits)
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
