"""Simulated machines whose operating states are known, and streams that have no distinct states."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ROWS = 20_000


class Machine(NamedTuple):
    """Sizes are in units of the spread of the states' levels, which lie at least 1.5 apart."""

    states: int
    sensors: int
    stay: int = 300
    """The typical one, in rows. Each state has its own mean stay, within a factor of 2.5."""
    ramp: int = 10
    """The rows that a switch takes."""
    noise: float = 0.15
    noise_memory: float = 3
    """The rows after which the noise has changed."""
    drift: float = 0
    """How far the sensors creep over the whole stream."""
    idle_sensors: int = 0
    """Further ones, of pure noise."""
    weather: int = 0
    """Further sensors, which wander, and one that follows the first with a long delay."""
    levels: str = "scattered"
    """Or `gears`, which lie in a line, `off`, with one far from the rest, or `same`, with other noise."""
    last_state: str = "usual"
    """Or `rare`, or `late`, which does not come in the first 70 % of the rows."""


MACHINES = {
    "two states": Machine(2, 3, ramp=0),
    "long ramps": Machine(3, 4, ramp=40),
    "five states": Machine(5, 6),
    "eight states": Machine(8, 8),
    "drifting": Machine(4, 5, drift=1),
    "a late state": Machine(5, 5, last_state="late"),
    "short stays": Machine(4, 4, stay=50, ramp=0),
    "noisy": Machine(4, 6, ramp=0, noise=0.6, noise_memory=1),
    "slow": Machine(4, 4, stay=1200, ramp=100, noise_memory=30),
    "gears": Machine(5, 3, noise=0.08, levels="gears"),
    "idle sensors": Machine(3, 3, idle_sensors=2),
    "weather": Machine(3, 3, weather=1),
}
HARD_MACHINES = {
    "one state far off": Machine(4, 4, levels="off"),
    "a rare state": Machine(4, 4, stay=700, last_state="rare"),
    "only the noise differs": Machine(2, 3, ramp=0, noise_memory=1, levels="same"),
    "24 sensors": Machine(6, 24, noise=0.5),
}


def _lagged(x: np.ndarray, rows: float) -> np.ndarray:
    """An exponential average, which starts as if the stream had just run once before."""
    response = np.exp(-np.arange(len(x)) / rows)
    return np.fft.irfft(np.fft.rfft(x, axis=0) * np.fft.rfft(response / response.sum())[:, None], len(x), 0)


def _noise(random: np.random.Generator, rows: int, sensors: int, memory: float) -> np.ndarray:
    noise = _lagged(random.normal(size=(rows, sensors)), memory)
    return noise / noise.std(0)


def _levels(machine: Machine, random: np.random.Generator) -> np.ndarray:
    shape = machine.states, machine.sensors
    if machine.levels == "gears":
        return np.outer(np.linspace(-1.5, 1.5, machine.states), random.uniform(0.7, 1.3, machine.sensors))
    levels = np.zeros(shape)
    while machine.levels != "same" and _closest(levels) < 1.5:
        levels = random.normal(size=shape)
    levels[0] -= 6 * (machine.levels == "off")
    return levels


def _closest(levels: np.ndarray) -> float:
    first, second = np.triu_indices(len(levels), 1)
    return float(np.linalg.norm(levels[first] - levels[second], axis=1).min())


def _schedule(machine: Machine, random: np.random.Generator, rows: int) -> np.ndarray:
    stays = machine.stay * 2.5 ** random.uniform(-1, 1, machine.states)
    if machine.last_state == "rare":
        stays[:-1], stays[-1] = machine.stay, 60
    states, start, state = np.empty(rows, np.int64), 0, 0
    while start < rows:
        stop = start + machine.ramp + 5 + int(random.gamma(3, stays[state] / 3))
        states[start:stop], start = state, stop
        choices = machine.states - (machine.last_state == "late" and start < 0.7 * rows)
        state = (state + random.integers(1, choices)) % choices
    return states


def run(machine: Machine, seed: int, rows: int = ROWS) -> tuple[np.ndarray, np.ndarray]:
    """Its readings, each sensor in a unit of its own, and the state of each row."""
    random = np.random.default_rng([seed, machine.states, machine.sensors, machine.stay])
    levels, states = _levels(machine, random), _schedule(machine, random, rows)
    around = np.arange(rows)[:, None] + np.arange(machine.ramp + 1) - machine.ramp // 2
    ideal = levels[states[around.clip(0, rows - 1)]].mean(1)
    loudness = machine.noise * 1.6 ** random.uniform(-1, 1, levels.shape)
    if machine.levels == "same":
        loudness = np.ones_like(levels) * 4.0 ** np.arange(machine.states)[:, None]
    x = ideal + loudness[states] * _noise(random, rows, machine.sensors, machine.noise_memory)
    x += machine.drift * np.outer(np.linspace(0, 1, rows), random.normal(size=machine.sensors))
    others = [random.normal(size=(rows, machine.idle_sensors))]
    if machine.weather:
        others += [_lagged(ideal[:, :1], 200), random.normal(size=(rows, machine.weather)).cumsum(0)]
    x = np.hstack([x, *others])
    return x * 10 ** random.uniform(-1, 2, x.shape[1]) + random.uniform(-200, 200, x.shape[1]), states


def _turbine(random: np.random.Generator, rows: int) -> np.ndarray:
    """Ten-minute means of the wind, the power, the rotor's speed, the pitch and the air's temperature."""
    wind = 6 * np.hypot(*_noise(random, rows, 2, 100).T)
    power, rotor = np.clip((wind**3 - 27) / 1700, 0, 1), np.clip(wind / 10, 0.3, 1)
    curves = np.column_stack([wind / 10, power, rotor, np.maximum(wind - 12, 0) / 10])
    air = _noise(random, rows, 1, 1000)
    return np.hstack([curves + 0.02 * random.normal(size=curves.shape), air])


def _waves(period: float) -> Callable[[np.random.Generator, int], np.ndarray]:
    def waves(random: np.random.Generator, rows: int) -> np.ndarray:
        phases = 2 * np.pi * np.arange(rows)[:, None] / period + random.uniform(0, 3, 3)
        return np.sin(phases) + 0.1 * random.normal(size=(rows, 3))

    return waves


def _trend(random: np.random.Generator, rows: int) -> np.ndarray:
    return np.outer(np.linspace(0, 3, rows), random.normal(size=4)) + 0.2 * random.normal(size=(rows, 4))


def _swelling(random: np.random.Generator, rows: int) -> np.ndarray:
    return random.normal(size=(rows, 3)) * (2 + 1.5 * np.sin(2 * np.pi * np.arange(rows) / 1440))[:, None]


NO_STATES: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "white noise": lambda random, rows: random.normal(size=(rows, 4)),
    "slow noise": lambda random, rows: _noise(random, rows, 3, 100),
    "skewed noise": lambda random, rows: np.exp(_noise(random, rows, 3, 5)),
    "swelling noise": _swelling,
    "a random walk": lambda random, rows: random.normal(size=(rows, 3)).cumsum(0),
    "a trend": _trend,
    "a quick cycle": _waves(50),
    "a daily cycle": _waves(1440),
    "a wind turbine": _turbine,
}


def switched_off(x: np.ndarray, random: np.random.Generator, rows: int, period: int) -> np.ndarray:
    """For the last `rows` of each period, it is quiet and far under its range. It moves on meanwhile."""
    off = x.min(0) - x.std(0) * random.normal(2, 0.02, x.shape)
    return np.where(np.arange(len(x))[:, None] % period < period - rows, x, off)


def _long_silence(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    x[3000:7000, 0] = np.nan
    return x


def _bursts(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    x[np.repeat(random.random((len(x) // 100, x.shape[1])) < 0.15, 100, 0)] = np.nan
    return x


def _silent_between(low: float, high: float) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
    """The second sensor is silent while the first lies between these quantiles."""

    def silence(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
        least, most = np.quantile(x[:, 0], [low, high])
        x[(x[:, 0] >= least) & (x[:, 0] < most), 1] = np.nan
        return x

    return silence


SILENCES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "long": _long_silence,
    "bursts": _bursts,
    "low": _silent_between(0, 0.3),
    "middle": _silent_between(0.3, 0.7),
}
"""Each takes readings out of a stream, in place."""
