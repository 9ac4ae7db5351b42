"""What the ASSOM's `auto` rule adds to the rule `sum`, so that it needs no schedule and suits streams.

Own rate. A module's share of the way to an episode falls with its experience, to a floor. The rate is
that share over the energy that one of its basis vectors usually captures, which makes it mean the same
for any number of features and any noise.

Fading pull. A neighbor that fits an episode much worse than the winner hardly moves, so a long stretch
of one pattern, or a stuck sensor, does not wipe out the others.

Jump. When the winner carries far more than its share of the error, a module that seldom wins and would
not be missed becomes its copy, and the two divide the work.
"""

from somstream.kernels.jit import Array, inline
from somstream.kernels.lanes import item, put

EXPERIENCE, ENERGY, EVIDENCE, WINS, BLAME, USE = range(6)
"""The rows of the tallies: the sum of a module's neighborhood weights; its energy, as a fading sum and
count; and its wins, their error, and the error that they saved, which all fade. The last column holds the
totals of wins and blame."""
TALLIES = USE + 1

_YOUTH = 7.0  # the experience at which a module's share has halved
_FADING = 8  # the power of the ratio of squared errors
_PERFECT = 1e-4  # a squared error as good as none
_CROWDED, _IDLE = 1.5, 0.5  # times the mean blame, and the mean wins
_FEWEST_WINS = 16.0
_SPLIT_GAIN = 0.1  # the share of a module's blame that a second one is expected to save
_AFTER_JUMP = 20.0  # the most experience that either module keeps
_TRACE = 1e-100  # keeps what fades away from the slow arithmetic of subnormal numbers


@inline
def faded(weight: float, error: float, least_error: float) -> float:
    """A module's neighborhood weight, given its squared error and the winner's."""
    return weight * min((least_error + _PERFECT) / (max(error, 0.0) + _PERFECT), 1.0) ** _FADING


@inline
def own_rate(tallies: Array, unit: int, weight: float, energy: float, floor: float, dim: int) -> float:
    """Count an episode in which a basis vector captured `energy` of a sample, and return the rate."""
    tallies[EXPERIENCE, unit] += weight
    share = weight * max(_YOUTH / (tallies[EXPERIENCE, unit] + _YOUTH), floor)
    tallies[ENERGY, unit] += share * (energy - tallies[ENERGY, unit])
    tallies[EVIDENCE, unit] += share * (1 - tallies[EVIDENCE, unit])
    usual: float = tallies[ENERGY, unit] / tallies[EVIDENCE, unit]
    return share / max(usual, 1 / dim)


@inline
def count_win(tallies: Array, winner: int, error: float, saved: float, floor: float) -> None:
    units = tallies.shape[1] - 1
    for unit in (winner, units):
        tallies[WINS, unit] += 1
        tallies[BLAME, unit] += error
    tallies[USE, winner] += saved
    kept = 1 - floor / units
    for at in range(WINS * (units + 1), tallies.size):
        put(tallies, at, item(tallies, at) * kept + _TRACE)


@inline
def recruit(tallies: Array, winner: int) -> int:
    """The module that should become a copy of the winner, and that now shares its tallies; or else -1."""
    units = tallies.shape[1] - 1
    blame = tallies[BLAME, winner]
    is_crowded = blame * units > _CROWDED * tallies[BLAME, units] and blame > _PERFECT * tallies[WINS, winner]
    if tallies[WINS, winner] <= _FEWEST_WINS or not is_crowded:
        return -1
    idle, least_use = -1, _SPLIT_GAIN * blame
    for unit in range(units):
        is_idle = tallies[WINS, unit] * units < _IDLE * tallies[WINS, units]
        if is_idle and unit != winner and tallies[USE, unit] < least_use:
            idle, least_use = unit, tallies[USE, unit]
    if idle >= 0:
        tallies[EXPERIENCE, winner] = min(tallies[EXPERIENCE, winner], _AFTER_JUMP)
        for row in range(WINS, USE):
            tallies[row, units] = max(tallies[row, units] - tallies[row, idle], 0.0)
        for row in range(TALLIES):
            tallies[row, idle] = tallies[row, winner] = tallies[row, winner] / (2 if row >= WINS else 1)
    return idle
