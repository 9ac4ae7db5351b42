"""Learning vector quantization."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Never, Self

from numpy.typing import ArrayLike

from somstream.models.features.layout import Layout
from somstream.models.learner import Learner, Sizes
from somstream.models.lvq.auto import AutoLvqLearner
from somstream.models.lvq.learner import LvqLearner
from somstream.models.lvq.live import LiveVoter
from somstream.models.lvq.textbook import TextbookLearner
from somstream.models.model import Model
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.inputs import as_samples
from somstream.protocol.labels import Label
from somstream.protocol.limits import DEFAULT_LIMITS
from somstream.protocol.options import (
    ClassWeightOption,
    LvqOptions,
    MissingOption,
    TypesOption,
    parse_options,
)
from somstream.protocol.results import Classified, Learned
from somstream.protocol.samples import Samples

_MEMORY = 50_000.0
_FIRST_RATES = {"lvq1": 0.05, "olvq1": 0.3, "lvq2.1": 0.05, "lvq3": 0.05, "glvq": 0.3, "gmlvq": 0.3}
_FIRST_RATE_OVER_FINAL = 10
_STEPS_PER_UNIT = 40


class LVQ(Model):
    """Learning vector quantization: a classifier made of labelled prototypes, which learns from a stream.

    Each sample pulls a near prototype of its own class towards itself, and pushes one of another away.
    A new class may come at any time, and `classify` answers from all that has been learned so far.

    Args:
        units: The most prototypes, and so the most classes.
        scale: "auto" (the default) divides each feature by its spread. Or "none", or a divisor for each.
        distance: "cosine" is 1 - cos, is not scaled, and learns no metric.
        weights, labels: Prototypes to start from, and the class of each. See also `from_som`.
        memory: The half-life of what is remembered, in samples: 50,000.
        dim, features: The number of features, and their names. By default, those of the first sample.
        types: By feature, "angle" (degrees), "radians" or "category". One that begins with words is a
            category anyway.
        missing: By feature, the numbers that mean missing, such as `{"heat": [-9999]}`.
        seed: The same seed, options and samples give the same model, however they are cut into batches.
        publish: "auto" makes a version when the model has become clearly better. With "manual", only the
            first `learn` and `publish` do.
        rule: "auto" is GMLVQ that replays remembered samples, adds and removes prototypes, and follows a
            change of labels. The others are the textbook rules.
        class_weight: What each class's score is multiplied by before the label is chosen: a map from labels,
            or "balanced" for one over its count. It changes answers alone, so `configure` can change it.
        rate_start, rate, steps: Under a textbook rule, the rate falls from 0.3 (0.05 for "lvq1", "lvq2.1"
            and "lvq3") to a tenth of that, over 40 samples for each prototype, and at least 1,000.
            "olvq1" takes no `steps`.
        window, hop, sample_rate: The file commands then read a signal as `somstream.spectra` of it.

    None gives an option its default. One that is unknown or does not apply raises `BadRequest`.

    Example:
        >>> import numpy as np
        >>> import somstream
        >>> rng = np.random.default_rng(0)
        >>> lvq = somstream.LVQ()
        >>> for label, center in {"ash": [0, 0], "elm": [8, 0], "oak": [0, 8]}.items():
        ...     learned = lvq.learn(rng.normal(center, 1, (500, 2)), [label] * 500)
        >>> lvq.classify([[7.5, 0.3], [None, 8.2]]).label.tolist()
        ['elm', 'oak']

    References:
        T. Kohonen (1990). The self-organizing map. Proceedings of the IEEE 78, 1464-1480.
        A. Sato and K. Yamada (1996). Generalized learning vector quantization. NIPS, 423-429.
        P. Schneider, M. Biehl and B. Hammer (2009). Adaptive relevance matrices in learning vector
        quantization. Neural Computation 21, 3532-3561.
    """

    kind = "lvq"
    options: LvqOptions

    def __init__(
        self,
        *,
        units: int = 1024,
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
        rule: Literal["auto", "lvq1", "olvq1", "lvq2.1", "lvq3", "glvq", "gmlvq"] = "auto",
        class_weight: ClassWeightOption | None = None,
        rate_start: float | None = None,
        rate: float | None = None,
        steps: int | None = None,
        window: int | None = None,
        hop: int | None = None,
        sample_rate: float | None = None,
        **unknown: Never,
    ) -> None:
        self._init_from(locals())

    @classmethod
    def from_som(cls, som: Model | Codebook, **options: Any) -> Self:
        """Start from the labelled units of a SOM or its codebook, with its features, distance and scale."""
        book = som if isinstance(som, Codebook) else som.live_encoder().codebook
        if book.weights is None or book.labels is None:
            raise BadRequest("an lvq model starts from a som with labels; give y when the som learns")
        if book.parts is not None:
            raise BadRequest(
                "an lvq model cannot start from a som with angles, categories or added features; "
                "teach it the samples"
            )
        taken = {
            name: getattr(book, name) for name in ("weights", "labels", "features", "missing", "distance")
        }
        if options.get("distance", book.distance) == "euclidean":
            taken["scale"] = book.scale
        if book.units > LvqOptions().units:
            taken["units"] = book.units
        model = cls.__new__(cls)
        model._set_up(parse_options(cls.kind, taken | options), DEFAULT_LIMITS, {}, ordered=book.ordered)
        return model

    @staticmethod
    def _fill_defaults(options: LvqOptions) -> None:
        options.fill(memory=_MEMORY)
        if options.rule == "gmlvq" and options.distance == "cosine":
            raise BadRequest("rule gmlvq learns a metric, which cosine distance does not have; use glvq")
        if options.rule == "olvq1" and options.steps is not None:
            raise BadRequest("option steps does not apply to olvq1, in which each prototype has its own rate")
        if options.rule != "auto":
            options.fill(rate_start=max(_FIRST_RATES[options.rule], options.rate or 0))
            options.fill(rate=(options.rate_start or 0) / _FIRST_RATE_OVER_FINAL)
        if options.rule not in ("auto", "olvq1"):
            options.fill(steps=max(1000, _STEPS_PER_UNIT * len(options.weights or range(options.units))))

    def _classify_live(
        self, x: Any, episodes: Any, features: Sequence[str] | None, with_: Sequence[str]
    ) -> Classified:
        trainer = self._behind
        if trainer.classifier is None and trainer.learner and (not with_ or list(with_) == ["scores"]):
            given = x if features is None else None
            x, episodes, features = as_samples(x, features, episodes, None, self.options.features), None, None
            with self._lock:
                if result := self._voter.classify(self._caught_up(), x, bool(with_), given):
                    return result
        return Model._classify_live(self, x, episodes, features, with_)  # `super()` would cost more

    def _learn_classified(self, x: dict[Any, Any], y: Any) -> Learned | None:
        with self._lock:
            trainer = self._behind
            if (samples := self._voter.take_last(trainer, x)) is None or self._waiting.count:
                return None
            return Learned(trainer.seen, False) if trainer.learn_if_usual(samples, y) else None

    @cached_property
    def _voter(self) -> LiveVoter:
        return LiveVoter()

    def _new_learner(self, first: Samples | None, layout: Layout) -> Learner:
        return self._rule(self.options, layout)

    def _sizes(self, dim: int, first: Samples | None) -> Sizes:
        return self._rule.sizes(self.options, dim)

    @property
    def _rule(self) -> type[LvqLearner]:
        return AutoLvqLearner if self.options.rule == "auto" else TextbookLearner
