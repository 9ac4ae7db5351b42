"""The self-organizing map."""

from collections.abc import Sequence
from typing import Literal, Never

from numpy.typing import ArrayLike

from somstream.models.features.layout import Layout
from somstream.models.learner import Learner, Sizes
from somstream.models.model import Model
from somstream.models.som.auto import AutoSomLearner
from somstream.models.som.kohonen import KohonenLearner
from somstream.models.som.learner import SomLearner
from somstream.protocol.incidents import DEFAULT_MARGIN
from somstream.protocol.labels import Label
from somstream.protocol.options import MissingOption, SomOptions, TypesOption
from somstream.protocol.samples import Samples

_MEMORY_PER_UNIT = 600.0


class SOM(Model):
    """A self-organizing map: a lattice of units that quantizes a stream, with similar samples on neighbors.

    Samples pull their nearest unit towards them, and that unit's neighbors on the lattice less so.
    The map learns for ever, and now and then is frozen into a version, from which `encode` answers.

    Args:
        shape: The units along each of 1, 2 or 3 axes.
        lattice: "hex" is for 2 axes, and shifts the odd rows by half a step.
        wrap: Whether the lattice is a ring or a torus.
        neighborhood: How the pull falls off along the lattice. A "bubble" is even out to its width.
        sigma: The neighborhood's final width in steps: 0.48, or 0 for a bubble, or 0.5 under "kohonen".
            Wider gives more order and more error.
        scale: "auto" (the default) divides each feature by its spread. Or "none", or a divisor for each.
        distance: "cosine" is 1 - cos, and is not scaled.
        weights, labels: A row, and perhaps a label, for each unit to start from.
        memory: The half-life of what is remembered, in samples: 600 for each unit, and at least 38,400.
        dim, features: The number of features, and their names. By default, those of the first sample.
        types: By feature, "angle" (degrees), "radians" or "category". One that begins with words is a
            category anyway.
        missing: By feature, the numbers that mean missing, such as `{"heat": [-9999]}`.
        seed: The same seed, options and samples give the same model, however they are cut into batches.
        publish: "auto" makes a version when the model has become clearly better. With "manual", only the
            first `learn` and `publish` do.
        rule: "auto" needs no run length, and takes samples in time order. "kohonen" is the textbook rule,
            and needs them shuffled.
        sigma_start, rate_start, rate, steps: Under "kohonen", the width falls from half the longest side,
            and the rate from 0.5 to 0.02, over 40 samples for each unit, and at least 1,000.
        monitor: Whether to follow the samples that are learned, and find `incidents` and `states`. By default
            it does under the "auto" rule with Euclidean distance. It takes up to 256 features.
        margin: The monitor's one dial, 1.5 by default. Higher gives fewer incidents.
        window, hop, sample_rate: The file commands then read a signal as `somstream.spectra` of it.

    None gives an option its default. One that is unknown or does not apply raises `BadRequest`.

    Example:
        >>> import numpy as np
        >>> import somstream
        >>> samples = np.random.default_rng(0).normal([20, 1000], [2, 40], (5000, 2))
        >>> som = somstream.SOM(shape=(8, 8), features=["heat", "pressure"])
        >>> som.learn(samples).seen
        5000
        >>> result = som.encode([[20, 1000], [35, 1000]])
        >>> (result.novelty > 1).tolist()
        [False, True]
        >>> som.decode(result.code, result.version).shape
        (2, 2)

    References:
        T. Kohonen (1982). Self-organized formation of topologically correct feature maps.
        Biological Cybernetics 43, 59-69.
    """

    kind = "som"
    options: SomOptions

    def __init__(
        self,
        *,
        shape: int | Sequence[int] = (16, 16),
        lattice: Literal["rect", "hex"] = "rect",
        wrap: bool = False,
        neighborhood: Literal["gaussian", "bubble"] = "gaussian",
        sigma: float | None = None,
        scale: Literal["auto", "none"] | ArrayLike | None = None,
        distance: Literal["euclidean", "cosine"] = "euclidean",
        weights: ArrayLike | None = None,
        labels: Sequence[Label | None] | ArrayLike | None = None,
        dim: int | None = None,
        features: Sequence[str] | None = None,
        types: TypesOption | None = None,
        missing: MissingOption | None = None,
        seed: int = 0,
        memory: float | None = None,
        publish: Literal["auto", "manual"] = "auto",
        rule: Literal["auto", "kohonen"] = "auto",
        sigma_start: float | None = None,
        rate_start: float | None = None,
        rate: float | None = None,
        steps: int | None = None,
        monitor: bool | None = None,
        margin: float | None = None,
        window: int | None = None,
        hop: int | None = None,
        sample_rate: float | None = None,
        **unknown: Never,
    ) -> None:
        self._init_from(locals())

    @staticmethod
    def _fill_defaults(options: SomOptions) -> None:
        units, side = options.unit_count, max(options.shape)
        options.fill(memory=_MEMORY_PER_UNIT * max(units, 64))
        options.fill(
            monitor=options.rule == "auto" and options.distance == "euclidean", margin=DEFAULT_MARGIN
        )
        options.fit_to_width()
        if options.rule == "auto":
            options.fill(sigma=0.48 if options.neighborhood == "gaussian" else 0.0)
        else:
            options.fill(sigma=0.5, rate=0.02, steps=max(1000, 40 * units))
            options.fill(sigma_start=max(side / 2, options.sigma or 0))
            options.fill(rate_start=max(0.5, options.rate or 0))

    def _new_learner(self, first: Samples | None, layout: Layout) -> Learner:
        return self._rule(self.options, layout)

    def _sizes(self, dim: int, first: Samples | None) -> Sizes:
        return self._rule.sizes(self.options, dim)

    @property
    def _rule(self) -> type[SomLearner]:
        return AutoSomLearner if self.options.rule == "auto" else KohonenLearner
