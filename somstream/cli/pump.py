"""The demo's simulated pump: sensors in different units, four operating states, and a bearing fault."""

import numpy as np

from somstream.protocol.arrays import Floats

SENSORS = (
    "speed_rpm",
    "flow_l_min",
    "pressure_pa",
    "current_a",
    "voltage_v",
    "motor_temp_c",
    "bearing_temp_c",
    "vibration_g",
)

_STATES = np.array([0.25, 0.5, 0.75, 1.0])  # shares of full speed
_STATE_LENGTH = 500
_NOISE = np.array([6, 1.5, 1500, 0.06, 0.1, 0.2, 0.15, 0.003])
_FAULT = np.array([0, 0, 0, 0.2, 0, 0, 1.5, 0.15])
_FAULT_GROWTH = 500  # readings until the fault is fully there


def simulate(count: int, seed: int, fault_at: int | None = None) -> Floats:
    """`count` readings. From `fault_at` on, a bearing wears."""
    random = np.random.default_rng(seed)
    time = np.arange(count)
    setpoint = random.choice(_STATES, count // _STATE_LENGTH + 1).repeat(_STATE_LENGTH)[:count]
    speed = _lagged(setpoint, 20) * (1 + 0.03 * np.sin(time / 37))
    valve = 1 + 0.1 * np.sin(time / 211)
    power = speed**3 * valve
    heat = _lagged(speed, 40)
    readings = np.column_stack(
        [
            2900 * speed,
            320 * speed * valve,
            101_325 + 380_000 * speed**2 / valve,
            2 + 12 * power,
            400 - 6 * power,
            30 + 35 * heat,
            28 + 20 * heat,
            0.02 + 0.11 * speed**2,
        ]
    )
    readings += random.normal(0, _NOISE, readings.shape)
    if fault_at is not None:
        readings += np.outer(np.clip((time - fault_at) / _FAULT_GROWTH, 0, 1), _FAULT)
    return readings


def _lagged(signal: Floats, lag: int) -> Floats:
    """`signal` as something with inertia follows it."""
    response = np.exp(-np.arange(5 * lag) / lag)
    padded = np.pad(signal, (len(response) - 1, 0), "edge")
    return np.convolve(padded, response / response.sum(), "valid").astype(np.float64)
