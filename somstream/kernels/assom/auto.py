"""What the ASSOM's `auto` rule adds to the rule `sum`, so that it needs no schedule and suits streams.

Own rate. The share of the way that a module moves to an episode falls with its experience, to a floor. The
rate is that share over the energy that one of its basis vectors usually captures, which makes it mean the
same for any number of features and any noise.

Jump. When the winner carries far more than its share of the error, a module beside it that seldom wins
and would not be missed becomes its copy, and the two divide the work.

Dwelling. While a stream stays on one pattern, as a recording or a stuck sensor does, keeping the other
patterns matters more than order. The neighborhood then has its final width, a neighbor that fits much
worse than the winner hardly moves, and a module may jump from anywhere.
"""

from somstream.kernels.assom.products import dot
from somstream.kernels.jit import Array, inline
from somstream.kernels.neighborhood import Grid, squared_distances_from
from somstream.kernels.vectors.lanes import WIDTH, bits, item, lowest_bit, put

# The rows of the tallies. Each module has a column, and a last one holds the totals of WINS and ERROR.
EXPERIENCE = 0  # the sum of its neighborhood weights
ENERGY, ENERGY_WEIGHT = 1, 2  # their ratio is a running mean of the energy that a basis vector captures
WINS, ERROR, SAVING = 3, 4, 5  # decaying sums over its wins: 1, its error, and its lead over the runner-up
TALLIES = SAVING + 1
LAST_WINNER, LAST_WINNER_FIT = range(2)
"""The places in `dwelling`. The fit is a running mean of how well each winner fitted the next episode."""

_HALVING_EXPERIENCE = 7.0  # at which a module's share has halved
_FIT_EPISODES, _DWELLING_FIT = 16, 0.5  # the mean module's fit is 0, and the winner's is 1
_SAME_ENERGY = 0.02  # modules whose energies differ by a smaller share fit equally well
_BESIDE, _ANYWHERE = 2.01, 1e15  # squared lattice distances
_FADING_POWER = 8
_NEGLIGIBLE_ERROR = 1e-4  # squared
_OVERWORKED, _IDLE = 1.5, 0.5  # times the mean error, and the mean wins
_MIN_WINS_TO_SPLIT = 16.0
_SPLIT_GAIN = 0.1  # the share of a module's error that a copy is expected to save
_MAX_EXPERIENCE_AFTER_JUMP = 20.0
_ABOVE_SUBNORMAL = 1e-100  # keeps decaying sums out of the range in which arithmetic is slow


@inline
def update_dwelling(dwelling: Array, scores: Array, units: int, winner: int) -> bool:
    """Whether the stream dwells on one pattern. `scores` are minus the modules' energies for its latest."""
    mean = 0.0
    for unit in range(units):
        mean += item(scores, unit)
    mean /= units
    best = item(scores, winner)
    lead = mean - best - _SAME_ENERGY * best
    fit = 1 - (item(scores, int(dwelling[LAST_WINNER])) - best) / lead if lead > 0 else 0.0
    dwelling[LAST_WINNER] = winner
    dwelling[LAST_WINNER_FIT] += (max(fit, -1.0) - dwelling[LAST_WINNER_FIT]) / _FIT_EPISODES
    return dwelling[LAST_WINNER_FIT] > _DWELLING_FIT  # type: ignore[no-any-return]


@inline
def faded(weight: float, error: float, least_error: float) -> float:
    """A module's neighborhood weight while the stream dwells, given its squared error and the winner's."""
    ratio = (least_error + _NEGLIGIBLE_ERROR) / (max(error, 0.0) + _NEGLIGIBLE_ERROR)
    return weight * min(ratio, 1.0) ** _FADING_POWER


@inline
def own_rate(tallies: Array, unit: int, weight: float, energy: float, floor: float, dim: int) -> float:
    """Count an episode in which a basis vector captured `energy` of a sample, and return the rate."""
    tallies[EXPERIENCE, unit] += weight
    share = weight * max(_HALVING_EXPERIENCE / (tallies[EXPERIENCE, unit] + _HALVING_EXPERIENCE), floor)
    tallies[ENERGY, unit] += share * (energy - tallies[ENERGY, unit])
    tallies[ENERGY_WEIGHT, unit] += share * (1 - tallies[ENERGY_WEIGHT, unit])
    usual: float = tallies[ENERGY, unit] / tallies[ENERGY_WEIGHT, unit]
    return share / max(usual, 1 / dim)


@inline
def count_win(tallies: Array, winner: int, error: float, saved: float, floor: float) -> None:
    units = tallies.shape[1] - 1
    for unit in (winner, units):
        tallies[WINS, unit] += 1
        tallies[ERROR, unit] += error
    tallies[SAVING, winner] += saved
    kept = 1 - floor / units
    for at in range(WINS * (units + 1), tallies.size):
        put(tallies, at, item(tallies, at) * kept + _ABOVE_SUBNORMAL)


@inline
def _least_useful(tallies: Array, grid: Grid, winner: int, reach: float, limit: float) -> int:
    """Among the modules within reach that seldom win and that save less than `limit`; or else -1."""
    idle, units = -1, grid.units
    for group in range(0, units, WIDTH):
        near = bits(squared_distances_from(grid, winner, group) <= reach)
        while near:
            unit, near = group + lowest_bit(near), near & (near - 1)
            if unit >= units or unit == winner or tallies[WINS, unit] * units >= _IDLE * tallies[WINS, units]:
                continue
            if tallies[SAVING, unit] < limit:
                idle, limit = unit, tallies[SAVING, unit]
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
def choose_copy(tallies: Array, bases: Array, grid: Grid, winner: int, dwells: bool) -> int:
    """The module that should become a copy of the winner, and that now shares its tallies; or else -1."""
    wins, error = tallies[WINS, winner], tallies[ERROR, winner]
    overworked = max(_OVERWORKED * tallies[ERROR, -1] / grid.units, _NEGLIGIBLE_ERROR * wins)
    if wins <= _MIN_WINS_TO_SPLIT or error <= overworked:
        return -1
    idle = _least_useful(tallies, grid, winner, _ANYWHERE if dwells else _BESIDE, _SPLIT_GAIN * error)
    if idle < 0:
        return -1
    # Its saving was measured against runners-up that may since have jumped, so check what is like it now.
    similar, overlap = _most_alike(bases, idle)
    loss = (tallies[WINS, idle] - tallies[ERROR, idle]) * (1 - overlap)
    if loss >= _SPLIT_GAIN * error:
        tallies[SAVING, idle] = loss
        return -1
    for row in range(WINS, SAVING):
        tallies[row, similar] += tallies[row, idle]
    tallies[EXPERIENCE, winner] = min(tallies[EXPERIENCE, winner], _MAX_EXPERIENCE_AFTER_JUMP)
    for row in range(TALLIES):
        tallies[row, idle] = tallies[row, winner] = tallies[row, winner] / (2 if row >= WINS else 1)
    return idle
