"""How much memory a model holds once it is full, which a daemon sets aside before the model takes it.

Each part gives its own figure, beside its allocations. What a call needs only while it runs is left out.
"""

from collections.abc import Callable

from somstream.models.answers.blend import lanes_for, table_bytes
from somstream.models.features.layout import Layout
from somstream.models.history import MOST_OPEN
from somstream.models.intake import most_classes
from somstream.models.kept_samples import RECENT_ROWS, KeptSamples
from somstream.models.learner import Sizes
from somstream.models.monitor.live import Monitor
from somstream.models.resent import ResentRows
from somstream.models.reservoir import rows_within
from somstream.protocol.limits import Limits
from somstream.protocol.options import AssomOptions, LvqOptions, Options, PointOptions, SomOptions

Reserve = Callable[[int], None]
"""Is told the bytes that a model will hold when full, in place of any earlier figure. Raises to refuse."""

BASE_BYTES = 2**16
"""For a model's Python objects, which is all that it has until the number of features is known."""
ANSWERED_VALUES = 2**17
"""The most that a daemon keeps of the samples that a model was asked about."""

_LIVE_ENCODERS = 2  # `Trainer.labelled` and `Trainer.complete`
_ENCODER_OBJECT_BYTES = 2**14
_NAME_BYTES = 96  # a label or a feature's name of usual length, and the references to it
_NAMES_PER_PART = 5  # as much as a column's name, its word and the tables that lead to it take
_LISTED_FLOAT_BYTES = 32
_CELL_OVER_FLOAT = 8  # Samples with words are kept as Python's objects.
_EPISODE_OBJECT_BYTES = 512
_BYTES_PER_VOTE = 40  # in a codebook, and in its classifier


def full_bytes(options: Options, sizes: Sizes, classes: int, limits: Limits, layout: Layout) -> int:
    """For a model that has met this many classes, and has this layout, so far."""
    dim, units, is_lvq = layout.count, options.unit_count, isinstance(options, LvqOptions)
    curves = _curve_bytes(classes, sizes.width) if is_lvq and options.rule == "auto" else 0
    # Most maps never get a label, and those would take as much again as all the rest.
    classes = most_classes(options, limits) if is_lvq else classes
    voters = KeptSamples.labelled_rows(sizes.width, units) if classes and not is_lvq else 0
    encoder = _ENCODER_OBJECT_BYTES + sizes.encoder + _BYTES_PER_VOTE * min(voters, units * classes)
    names = _NAME_BYTES * (classes + len(layout.names or ()) + _NAMES_PER_PART * len(layout.parts or ()))
    given = len(options.weights or ()) * dim if isinstance(options, PointOptions) else 0
    has_monitor = isinstance(options, SomOptions) and options.monitor and options.has_room_for_monitor(dim)
    size = (
        BASE_BYTES
        + sizes.rule
        + KeptSamples.full_bytes(sizes.width, voters, classes > 0)
        + ResentRows.full_bytes(units) * (classes > 0)
        + curves
        + encoder * (MOST_OPEN + _LIVE_ENCODERS)
        + names * (MOST_OPEN + 1)
        + _LISTED_FLOAT_BYTES * given
        + (Monitor.full_bytes(layout.width) if has_monitor else 0)
        + _answered_bytes(dim, isinstance(options, AssomOptions)) * (_CELL_OVER_FLOAT if layout.words else 1)
    )
    return size + size // 10  # for the scratch space of more threads, and what the allocator wastes


def _curve_bytes(classes: int, width: int) -> int:
    """The rule has three tables. An encoder that has curves has one in its codebook, and one laid out."""
    encoders = (MOST_OPEN + _LIVE_ENCODERS) * (classes <= lanes_for(classes, width))
    return (3 + 2 * encoders) * table_bytes(classes, width)


def _answered_bytes(dim: int, has_episodes: bool) -> int:
    rows = 8 * (dim + 1) * rows_within(RECENT_ROWS, dim, 8 * ANSWERED_VALUES, 16)
    return rows + has_episodes * (8 * ANSWERED_VALUES + _EPISODE_OBJECT_BYTES * RECENT_ROWS)
