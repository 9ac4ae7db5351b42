"""What the ASSOM's `auto` rule adds to the rule `sum`, so that it needs no schedule and suits streams.

Own rate. A module's share of the way to an episode falls with its experience, to a floor. The rate is
that share over the energy that one of its basis vectors usually captures, which makes it mean the same
for any number of features and any noise.

Jump. When the winner carries far more than its share of the error, a module beside it that seldom wins
and would not be missed becomes its copy, and the two divide the work.

Dwelling. While a stream stays on one pattern, as a recording or a stuck sensor does, keeping the other
patterns matters more than order. The neighborhood then has its final width, a neighbor that fits much
worse than the winner hardly moves, and a module may jump from anywhere.
"""

from somstream.kernels.assom.products import dot
from somstream.kernels.jit import Array, inline
from somstream.kernels.neighborhood import Grid, gaps_from
from somstream.kernels.vectors.lanes import WIDTH, bits, item, lowest_bit, put

EXPERIENCE, ENERGY, EVIDENCE, WINS, BLAME, USE = range(6)
"""The rows of the tallies: the sum of a module's neighborhood weights; its energy, as a fading sum and
count; and its wins, their error, and the error that they saved, which all fade. The last column holds the
totals of wins and blame."""
TALLIES = USE + 1
PREVIOUS, DWELL = range(2)
"""The places in a streak: the last winner, and how well last winners have lately fitted the next episode."""

_YOUTH = 7.0  # the experience at which a module's share has halved
_DWELL_SPAN, _DWELLING = 16, 0.5  # episodes, and a fit between the mean module's 0 and the winner's 1
_ALIKE = 0.02  # modules whose energies differ by a smaller share fit equally well
_BESIDE, _ANYWHERE = 2.01, 1e15  # squared lattice distances
_FADING = 8  # the power of the ratio of squared errors
_PERFECT = 1e-4  # a squared error as good as none
_CROWDED, _IDLE = 1.5, 0.5  # times the mean blame, and the mean wins
_FEWEST_WINS = 16.0
_SPLIT_GAIN = 0.1  # the share of a module's blame that a second one is expected to save
_AFTER_JUMP = 20.0  # the most experience that either module keeps
_TRACE = 1e-100  # keeps what fades away from the slow arithmetic of subnormal numbers


@inline
def follow_streak(streak: Array, scores: Array, units: int, winner: int) -> bool:
    """Whether the stream dwells on one pattern. `scores` are minus the modules' energies for its latest."""
    mean = 0.0
    for unit in range(units):
        mean += item(scores, unit)
    mean /= units
    best = item(scores, winner)
    lead = mean - best - _ALIKE * best
    fit = 1 - (item(scores, int(streak[PREVIOUS])) - best) / lead if lead > 0 else 0.0
    streak[PREVIOUS] = winner
    streak[DWELL] += (max(fit, -1.0) - streak[DWELL]) / _DWELL_SPAN
    return streak[DWELL] > _DWELLING  # type: ignore[no-any-return]


@inline
def faded(weight: float, error: float, least_error: float) -> float:
    """A module's neighborhood weight while the stream dwells, given its squared error and the winner's."""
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
def _least_useful(tallies: Array, grid: Grid, winner: int, reach: float, worth: float) -> int:
    """Among the modules within reach that seldom win and whose use is under `worth`; or else -1."""
    idle, units = -1, grid.units
    for group in range(0, units, WIDTH):
        near = bits(gaps_from(grid, winner, group) <= reach)
        while near:
            unit, near = group + lowest_bit(near), near & (near - 1)
            if unit >= units or unit == winner or tallies[WINS, unit] * units >= _IDLE * tallies[WINS, units]:
                continue
            if tallies[USE, unit] < worth:
                idle, worth = unit, tallies[USE, unit]
    return idle


@inline
def _most_alike(bases: Array, unit: int) -> tuple[int, float]:
    """Another module, and the share of this one's subspace that it holds."""
    units, rank, size = bases.shape
    closest, most = 0, -1.0
    for other in range(units):
        overlap = 0.0
        for ours in range(unit * rank, (unit + 1) * rank):
            for theirs in range(other * rank, (other + 1) * rank):
                overlap += dot(bases, ours * size, bases, theirs * size, size) ** 2
        if other != unit and overlap > most:
            closest, most = other, overlap
    return closest, most / rank


@inline
def recruit(tallies: Array, bases: Array, grid: Grid, winner: int, dwells: bool) -> int:
    """The module that should become a copy of the winner, and that now shares its tallies; or else -1."""
    wins, blame = tallies[WINS, winner], tallies[BLAME, winner]
    if wins <= _FEWEST_WINS or blame <= max(_CROWDED * tallies[BLAME, -1] / grid.units, _PERFECT * wins):
        return -1
    idle = _least_useful(tallies, grid, winner, _ANYWHERE if dwells else _BESIDE, _SPLIT_GAIN * blame)
    if idle < 0:
        return -1
    # Its use was counted beside modules that may since have left, so it may be the last of its kind.
    heir, overlap = _most_alike(bases, idle)
    loss = (tallies[WINS, idle] - tallies[BLAME, idle]) * (1 - overlap)
    if loss >= _SPLIT_GAIN * blame:
        tallies[USE, idle] = loss
        return -1
    for row in range(WINS, USE):
        tallies[row, heir] += tallies[row, idle]
    tallies[EXPERIENCE, winner] = min(tallies[EXPERIENCE, winner], _AFTER_JUMP)
    for row in range(TALLIES):
        tallies[row, idle] = tallies[row, winner] = tallies[row, winner] / (2 if row >= WINS else 1)
    return idle
