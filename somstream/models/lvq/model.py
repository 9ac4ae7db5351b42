"""Learning vector quantization."""

from typing import Any, Self

from somstream.models.learner import Learner
from somstream.models.lvq.auto import AutoLearner
from somstream.models.lvq.textbook import TextbookLearner
from somstream.models.model import Model
from somstream.models.start import starting_codebook
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.limits import DEFAULT_LIMITS
from somstream.protocol.options import LvqOptions, parse_options
from somstream.protocol.samples import Samples

_MEMORY = 50_000.0
_FIRST_RATES = {"lvq1": 0.05, "olvq1": 0.3, "lvq2.1": 0.05, "lvq3": 0.05, "glvq": 0.3, "gmlvq": 0.3}
_COOLING = 10  # the first rate over the final one
_STEPS_PER_UNIT = 40


class LVQ(Model):
    """A classifier that learns labelled prototypes from a stream, and takes new classes at any time.

    >>> lvq = LVQ()
    >>> lvq.learn(samples, labels)
    >>> lvq.classify(samples).label
    """

    kind = "lvq"
    exercises = ({"units": 4}, 65), ({"units": 4, "rule": "lvq1"}, 2)
    options: LvqOptions

    @classmethod
    def from_som(cls, som: Model | Codebook, **options: Any) -> Self:
        """Start from the labelled units of a SOM or its codebook, with its features, distance and scale."""
        book = som if isinstance(som, Codebook) else som.live_encoder().codebook
        if book.weights is None or book.labels is None:
            raise BadRequest("an lvq model starts from a som with labels; give y when the som learns")
        taken = {
            "weights": book.weights,
            "labels": book.labels,
            "features": book.features,
            "distance": book.distance,
        }
        if options.get("distance", book.distance) == "euclidean":
            taken["scale"] = book.scale
        if book.units > LvqOptions().units:
            taken["units"] = book.units
        model = cls.__new__(cls)
        model._set_up(parse_options(cls.kind, taken | options), DEFAULT_LIMITS, {})
        start = starting_codebook(model.options)
        assert start is not None
        start.ordered = book.ordered
        model.start_from(start)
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
            options.fill(rate=(options.rate_start or 0) / _COOLING)
        if options.rule not in ("auto", "olvq1"):
            options.fill(steps=max(1000, _STEPS_PER_UNIT * len(options.weights or range(options.units))))

    def _new_learner(self, first: Samples | None) -> Learner:
        return AutoLearner(self.options) if self.options.rule == "auto" else TextbookLearner(self.options)
