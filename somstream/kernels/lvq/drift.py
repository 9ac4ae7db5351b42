"""How the LVQ `auto` rule notices that labels are changing their meaning.

Alarm. When one class keeps landing deep inside a prototype of another, that other forgets its older rows.

Lead. Each sample is classified by its nearest neighbor among the latest TILE samples, and among as many
from a while ago. The lead is how much more often the latest are right. On a steady stream it stays near
zero, however noisy the labels or poor the model. While it is high, alarms come sooner.
"""

from typing import NamedTuple

from somstream.kernels.jit import Array, inline
from somstream.kernels.lvq.metric import Prototypes, Query
from somstream.kernels.reservoir import ClassRows, forget_older
from somstream.kernels.vectors.lanes import item, load, put, store
from somstream.kernels.vectors.tiles import TILE, index_of, measure_tiles

GROUPS = 3
"""Of samples: the latest, those that are waiting to grow old, and the old ones."""
RATE_WINDOW = 500
"""The samples over which the rates of errors and of alarms are taken."""
_GROUP_PERIOD = 256  # samples, after which each group is copied over the next
_LEAD_WINDOW = 50  # samples
_CHANGING_LEAD = 0.15  # above it, alarms come sooner
_ERROR_COST = 2.0  # credit lost by a new sample's error, for each unit of its mu
_ALARM_LIMIT = 3.0  # the `error_run` that raises an alarm
_ALARM_SPEEDUP = 300.0  # during a change, that limit is divided by 1 + this times the rate of alarms
_CREDIT_KEPT, _HALVINGS = 0.3, 2  # at an alarm: the share of a class's credit that stays; cuts to its rows

ERROR_RATE, ALARM_RATE, CHANGE, LEAD = range(4)
"""The places in `Recent.levels`. CHANGE is 1 while the lead is large, and fades afterwards."""


class Recent(NamedTuple):
    """What the rule knows of the recent stream."""

    levels: Array
    error_run: Array
    """[unit]: the summed mu of the errors that it has made in a row, all on one class."""
    error_class: Array
    """[unit]: that class."""
    last_seen: Array
    """[class]: the model's age at its last sample."""
    mean_seen: Array
    """[class]: the model's mean age at its last few samples."""
    last_outlier: Array
    """The last sample that was beyond the glitch limit."""
    images: Array
    """[group, axis, sample]: samples under the metric as it was when they came."""
    labels: Array
    squared: Array
    """Scratch space for the distances to one group."""


@inline
def _is_right(recent: Recent, query: Query, group: int, label: int) -> int:
    nearest = measure_tiles(recent.images[group : group + 1], query.image, 0, recent.squared)
    return int(item(recent.labels, group * TILE + index_of(recent.squared, 0, TILE, nearest)) == label)


@inline
def update_lead(recent: Recent, query: Query, label: int, age: int, counts: bool) -> None:
    """Add the sample just measured to the latest. If it `counts`, first test both groups on it."""
    images, labels, rank = recent.images, recent.labels, recent.images.shape[1]
    lead = 0
    if counts and item(labels, (GROUPS - 1) * TILE) >= 0:
        lead = _is_right(recent, query, 0, label) - _is_right(recent, query, GROUPS - 1, label)
    recent.levels[LEAD] += (lead - recent.levels[LEAD]) / _LEAD_WINDOW
    for axis in range(rank):
        value = item(query.image, axis)
        put(images, axis * TILE + age % TILE, value if value == value else 0)
    put(labels, age % TILE, label)
    if age % _GROUP_PERIOD == _GROUP_PERIOD - 1:
        for row in range((GROUPS - 1) * rank - 1, -1, -1):
            store(images, (row + rank) * TILE, load(images, row * TILE, TILE))
        for group in range(GROUPS - 2, -1, -1):
            store(labels, (group + 1) * TILE, load(labels, group * TILE, TILE))


@inline
def note_error(
    prototypes: Prototypes, recent: Recent, reservoir: ClassRows, size: int, unit: int, label: int, mu: float
) -> bool:
    """Charge a prototype for its error on a new sample, and perhaps raise an alarm against its class.

    Return whether it did so while the lead is high, which noise alone seldom causes.
    """
    credit, labels, levels = prototypes.credit, prototypes.labels, recent.levels
    put(credit, unit, max(item(credit, unit) - _ERROR_COST * mu, 0))
    error_run = mu + (item(recent.error_run, unit) if item(recent.error_class, unit) == label else 0)
    # Forgetting causes errors, so alarms alone must not hasten more alarms.
    is_changing = levels[LEAD] > _CHANGING_LEAD
    limit = _ALARM_LIMIT / (1 + _ALARM_SPEEDUP * levels[ALARM_RATE] * is_changing)
    is_alarm = error_run > limit
    if is_alarm:
        error_run, outdated = 0.0, item(labels, unit)
        levels[ALARM_RATE] += 1 / RATE_WINDOW
        for other in range(size):
            put(credit, other, item(credit, other) * (_CREDIT_KEPT if item(labels, other) == outdated else 1))
        for _ in range(_HALVINGS):
            forget_older(reservoir, outdated)
    put(recent.error_run, unit, error_run)
    put(recent.error_class, unit, label)
    return is_alarm & is_changing  # type: ignore[no-any-return]
