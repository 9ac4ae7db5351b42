"""The sums from which a batch SOM takes its next step."""

from somstream.kernels.jit import Array, kernel


@kernel
def add_to_cells(
    x: Array, codes: Array, units: Array, gains: Array, limit: float, pull: Array, mass: Array, spread: Array
) -> None:
    """Add each row to the cell of the unit that won it, leaving out code -1 and missing values.

    With e = (x - unit) * gains and the weight a = min(1, limit^2 / |e|^2), by which a glitch moves nothing:
    pull[unit] += a e, mass[unit] += a, and spread[unit] += a |e|^2, each over the features present.
    """
    for row in range(len(x)):
        unit = codes[row]
        if unit < 0:
            continue
        squared = 0.0
        for feature in range(x.shape[1]):
            offset = (x[row, feature] - units[unit, feature]) * gains[feature]
            if offset == offset:
                squared += offset * offset
        weight = 1.0 if squared <= limit * limit else limit * limit / squared
        for feature in range(x.shape[1]):
            offset = (x[row, feature] - units[unit, feature]) * gains[feature]
            if offset == offset:
                pull[unit, feature] += weight * offset
                mass[unit, feature] += weight
        spread[unit] += weight * squared
