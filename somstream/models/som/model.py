"""The self-organizing map."""

from somstream.models.learner import Learner
from somstream.models.model import Model
from somstream.models.som.auto import AutoLearner
from somstream.models.som.kohonen import KohonenLearner
from somstream.protocol.options import SomOptions
from somstream.protocol.samples import Samples

_MEMORY_PER_UNIT = 600.0


class SOM(Model):
    """A lattice of units that quantizes a stream, with similar samples on neighboring units.

    >>> som = SOM(shape=(16, 16))
    >>> som.learn(samples)
    >>> result = som.encode(samples)
    >>> approximate = som.decode(result.code, result.version)
    """

    kind = "som"
    exercises = ({"shape": 4}, 2), ({"shape": 4, "rule": "kohonen"}, 20)
    options: SomOptions

    @staticmethod
    def _fill_defaults(options: SomOptions) -> None:
        units, side = options.unit_count, max(options.shape)
        options.fill(memory=_MEMORY_PER_UNIT * max(units, 64))
        if options.rule == "auto":
            options.fill(sigma=0.48 if options.neighborhood == "gaussian" else 0.0)
        else:
            options.fill(sigma=0.5, rate=0.02, steps=max(1000, 40 * units))
            options.fill(
                sigma_start=max(side / 2, options.sigma or 0), rate_start=max(0.5, options.rate or 0)
            )

    def _new_learner(self, first: Samples | None) -> Learner:
        return AutoLearner(self.options) if self.options.rule == "auto" else KohonenLearner(self.options)
