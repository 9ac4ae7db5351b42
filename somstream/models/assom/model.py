"""The adaptive-subspace self-organizing map."""

from somstream.models.assom.learner import SIGNAL_OPTIONS, AssomLearner
from somstream.models.learner import Learner
from somstream.models.model import Model
from somstream.models.state import State, whole
from somstream.protocol.options import AssomOptions
from somstream.protocol.samples import Samples
from somstream.protocol.signal import default_cut

_MEMORY_PER_UNIT = 140.0
_RATES = {"sum": (0.5, 0.03), "product": (0.15, 0.008)}
_STEPS = 15_000


class ASSOM(Model):
    """A lattice of subspaces, each of which learns to hold a pattern however it is shifted, turned or scaled.

    It learns from episodes: a few samples that are transformations of one another.

    >>> assom = ASSOM(shape=(24,))
    >>> assom.learn(episodes=episodes)
    >>> features = assom.encode(episodes=episodes, with_=["energy"]).energy
    """

    kind = "assom"
    exercises = (({"shape": 4}, 4),)
    options: AssomOptions

    _usual_length = default_cut()["episode"]
    """Of an episode: that of the first. A model that goes on from a codebook alone has to assume one."""

    @staticmethod
    def _fill_defaults(options: AssomOptions) -> None:
        options.fill(memory=_MEMORY_PER_UNIT * max(options.unit_count, 16))
        options.fill(sigma=0.5 if options.neighborhood == "gaussian" or options.rule != "auto" else 0.0)
        if options.rule != "auto":
            rate_start, rate = _RATES[options.rule]
            options.fill(rate=min(rate, options.rate_start or rate), steps=_STEPS)
            options.fill(
                sigma_start=max(max(options.shape) / 4, options.sigma or 0),
                rate_start=max(rate_start, options.rate or 0),
            )
        if any(getattr(options, name) is not None for name in SIGNAL_OPTIONS):
            options.fill(**default_cut(options.dim))
            options.dim = options.window

    def _new_learner(self, first: Samples | None) -> Learner:
        if first is not None:
            self._usual_length = int(first.row_offsets()[1])
        return AssomLearner(self.options, self.options.episode or self._usual_length)

    def _restore(self, state: State) -> None:
        if state["live"] is not None:
            self._usual_length = whole(state["live"]["learner"]["kept"], "the length of an episode")
        super()._restore(state)
