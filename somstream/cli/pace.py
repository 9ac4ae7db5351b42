"""How many rows `feed` sends at once: few enough to stop soon, and enough to keep a fast model busy."""

from somstream.cli.router import Target
from somstream.files.tables.rows import FileRows

_STEP_SECONDS = 0.5
_FIRST_ROWS, _FIRST_EPISODES = 64, 8
_GROWTH = 4
# A request takes some time however small it is. A step's requests each get that much more, within these.
_LEAST_OVERHEAD, _MOST_OVERHEAD = 0.01, 0.25


class Pace:
    """Each model's share of a step follows the time that its last one took."""

    def __init__(self) -> None:
        self._sizes: dict[Target, int] = {}
        self._overhead = _MOST_OVERHEAD

    def next_step(self, left: dict[Target, FileRows]) -> dict[Target, int]:
        """How many rows to send to each model. Together, they are all the rows above one line."""
        sizes = {target: self._size(target) for target in left}
        if any(target.cutter for target in left):  # Signals that are sampled together then stop together.
            sizes = dict.fromkeys(sizes, min(sizes.values()))
        stops = [rows.lines[sizes[target]] for target, rows in left.items() if sizes[target] < len(rows)]
        if not stops:
            return {target: len(rows) for target, rows in left.items()}
        stop = min(stops)
        counts = {target: int(rows.lines.searchsorted(stop)) for target, rows in left.items()}
        return {target: count for target, count in counts.items() if count}

    def note(self, target: Target, count: int, seconds: float, models_in_step: int) -> None:
        self._overhead = max(min(self._overhead, seconds), _LEAST_OVERHEAD)
        allowed = _STEP_SECONDS / models_in_step + 2 * self._overhead
        size, fitting = self._size(target), int(count * allowed / seconds)
        if seconds > allowed:  # At most by half, as the daemon may only have been busy with something else.
            self._sizes[target] = max(min(fitting, size), size // 2, _first_size(target) // 8)
        else:
            self._sizes[target] = max(min(fitting, count * _GROWTH), size)

    def _size(self, target: Target) -> int:
        return self._sizes.get(target) or _first_size(target)


def _first_size(target: Target) -> int:
    return _FIRST_EPISODES if target.cutter else _FIRST_ROWS
