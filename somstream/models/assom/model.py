"""The adaptive-subspace self-organizing map."""

from collections.abc import Sequence
from typing import Literal, Never

from somstream.models.assom.learner import AssomLearner
from somstream.models.features.layout import Layout
from somstream.models.learner import Learner, Sizes
from somstream.models.model import Model
from somstream.models.state import State, whole
from somstream.protocol.options import AssomOptions
from somstream.protocol.samples import Samples
from somstream.protocol.signal import default_cut

_MEMORY_PER_UNIT = 140.0
_RATES = {"sum": (0.5, 0.03), "product": (0.15, 0.008)}
_STEPS = 15_000


class ASSOM(Model):
    """An adaptive-subspace SOM: a lattice of subspaces, each of which holds a pattern in all its variants.

    It learns from episodes: a few samples that are shifts, turns or other transformations of one another.
    The module (subspace) that holds most of an episode's energy turns towards it, and its neighbors less so.
    The modules' energies are then features that the transformation does not change. No value may be missing.

    Args:
        shape, lattice, wrap, neighborhood: The lattice of modules, as for `SOM`.
        sigma: The neighborhood's final width in steps: 0.5, or 0 for a bubble under "auto".
        rank: The basis vectors of each module. A tone at any phase needs 2, and a richer signal 4 to 8.
        center: Whether each sample's own mean is subtracted.
        window, hop, episode: How the file commands cut a signal, as `cut_episodes` does: 64 values to a
            sample, about a fifth of that between samples, and 32 samples to an episode.
        sample_rate: A sound file at another rate is refused.
        memory: The half-life of what is remembered, in episodes: 140 for each module, and at least 2,240.
        dim, features: The number of features, and their names. By default, those of the first sample.
        seed: The same seed, options and samples give the same model, however they are cut into batches.
        publish: "auto" makes a version when the model has become clearly better. With "manual", only the
            first `learn` and `publish` do.
        rule: "auto" needs no run length. "sum" and "product" are the textbook rules.
        sigma_start, rate_start, rate, steps: Under those, the width falls from a quarter of the longest side,
            and the rate from 0.5 to 0.03 ("sum") or from 0.15 to 0.008 ("product"), over 15,000 episodes.

    None gives an option its default. One that is unknown or does not apply raises `BadRequest`.

    Example:
        >>> import numpy as np
        >>> import somstream
        >>> assom, time = somstream.ASSOM(shape=(4,)), np.arange(20_000)
        >>> for label, pitch in {"hum": 0.4, "whine": 1.7}.items():
        ...     episodes = somstream.cut_episodes(np.sin(pitch * time), window=32, hop=5, episode=8)
        ...     learned = assom.learn(episodes=episodes, y=[label] * len(episodes))
        >>> assom.classify(np.cos(0.4 * time[:32] + 1)).label  # at a new phase
        'hum'
        >>> assom.encode(episodes=episodes[:10], with_=["energy"]).energy.shape
        (10, 4)

    References:
        T. Kohonen, S. Kaski and H. Lappalainen (1997). Self-organized formation of various invariant-feature
        filters in the adaptive-subspace SOM. Neural Computation 9, 1321-1344.
    """

    kind = "assom"
    options: AssomOptions

    _episode_length = default_cut()["episode"]
    """The samples in the first episode. A model that goes on from a codebook alone has to assume a number."""

    def __init__(
        self,
        *,
        shape: int | Sequence[int] = (8, 8),
        lattice: Literal["rect", "hex"] = "rect",
        wrap: bool = False,
        neighborhood: Literal["gaussian", "bubble"] = "gaussian",
        sigma: float | None = None,
        rank: int = 2,
        center: bool = True,
        window: int | None = None,
        hop: int | None = None,
        episode: int | None = None,
        sample_rate: float | None = None,
        dim: int | None = None,
        features: Sequence[str] | None = None,
        seed: int = 0,
        memory: float | None = None,
        publish: Literal["auto", "manual"] = "auto",
        rule: Literal["auto", "sum", "product"] = "auto",
        sigma_start: float | None = None,
        rate_start: float | None = None,
        rate: float | None = None,
        steps: int | None = None,
        **unknown: Never,
    ) -> None:
        self._init_from(locals())

    @staticmethod
    def _fill_defaults(options: AssomOptions) -> None:
        options.fill(memory=_MEMORY_PER_UNIT * max(options.unit_count, 16))
        options.fill(sigma=0.5 if options.neighborhood == "gaussian" or options.rule != "auto" else 0.0)
        if options.rule != "auto":
            rate_start, rate = _RATES[options.rule]
            options.fill(rate=min(rate, options.rate_start or rate), steps=_STEPS)
            options.fill(sigma_start=max(max(options.shape) / 4, options.sigma or 0))
            options.fill(rate_start=max(rate_start, options.rate or 0))
        if options.signal:
            options.fill(**default_cut(options.dim))
            options.dim = options.window

    def _new_learner(self, first: Samples | None, layout: Layout) -> Learner:
        self._episode_length = self._usual_length(first)
        return AssomLearner(self.options, self._episode_length)

    def _sizes(self, dim: int, first: Samples | None) -> Sizes:
        return AssomLearner.sizes(self.options, dim, self._usual_length(first))

    def _usual_length(self, first: Samples | None) -> int:
        return self.options.episode or (
            self._episode_length if first is None else int(first.row_offsets()[1])
        )

    def _note_sizes(self, state: State) -> None:
        if state["live"] is not None:
            self._episode_length = whole(state["live"]["learner"]["kept"], "the length of an episode")
