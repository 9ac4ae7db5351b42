"""A slow, obvious twin of the SOM's `auto` rule within one round, in float64 and on scaled samples."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tests import naive

HOLDING, MEMORY = 0, 3  # the purposes of random draws


class Map:
    """Every sum fades a little at each step. `events` counts the branches taken."""

    def __init__(self, weights, gaps, error_limit, glitch_limit):
        self.weights, self.gaps = weights.copy(), gaps
        self.error_limit, self.glitch_limit = error_limit, glitch_limit
        self.error, self.utility, self.min_rate = np.zeros((3, len(weights)))
        self.total_error = self.steps = self.far_in_a_row = 0
        self.outliers = {}  # from a row's identity to its place and weight, oldest first
        self.events = Counter()

    def distances(self, row):
        return naive.distances(self.weights, 1, [row])[0]

    def pull(self, row, center, rate, center_rate, sigma):
        distances, gap = self.distances(row), self.gaps[center]
        neighborhood = np.exp(-(gap**2) / (2 * sigma**2)) * (gap <= 3.00015 * sigma)
        fading = np.minimum(min(distances.min(), self.glitch_limit) / (distances + 1e-30), 1) ** 2
        shares = np.where(gap == 0, center_rate, rate) * neighborhood * fading
        self.weights += shares[:, None] * np.nan_to_num(row - self.weights)

    def step(self, row, identity, rate, sigma):
        """Return the row's distance. A row that is held out has no identity."""
        distances, units = self.distances(row), len(self.weights)
        winner, (distance, runner_up) = distances.argmin(), np.sort(distances)[:2]
        if identity is None:
            self.events["held out"] += 1
            self.pull(row, winner, rate, rate, sigma)
            return distance
        self.pull(row, winner, rate, max(rate, self.min_rate[winner]), sigma)
        self.fade(1 / (1 + 1 / (32 * units)))
        is_far, whole_row = distance >= self.glitch_limit, np.where(np.isnan(row), self.weights[winner], row)
        self.far_in_a_row = self.far_in_a_row + 1 if is_far else 0
        if not is_far:
            self.error[winner] += distance
            self.utility[winner] += min(runner_up, self.glitch_limit) - distance
            self.min_rate[winner] /= 1 + self.min_rate[winner]
            self.total_error += distance
            self.steps += 1
            typical = self.total_error / self.steps
            reducible = min(self.error[winner], 2.5 * self.utility[winner])
            if reducible > self.error_limit * self.total_error / units + 6 * typical:
                self.jump(whole_row, winner, 0.2 * reducible, "jump to a large error")
                return distance
        if self.far_in_a_row >= 16:
            self.jump(whole_row, winner, np.inf, "jump to a run of far rows")
        elif is_far or distance > 4 * typical:
            beside = [
                weight
                for other, (place, weight) in self.outliers.items()
                if other != identity
                and naive.distances(place[None], 1, [row]) < min(distance / 3, self.glitch_limit)
            ]
            self.events["outlier again" if identity in self.outliers else "outlier"] += 1
            self.outliers[identity] = whole_row, 1
            self.outliers = dict(list(self.outliers.items())[-64:])
            if len(beside) >= 2:
                gain = min(distance, self.glitch_limit) * sum(beside)
                self.jump(whole_row, winner, gain, "jump to outliers")
        return distance

    def fade(self, factor):
        self.error *= factor
        self.utility *= factor
        self.total_error *= factor
        self.steps *= factor
        self.outliers = {key: (place, weight * factor) for key, (place, weight) in self.outliers.items()}

    def jump(self, row, winner, gain, reason):
        idle = self.utility.argmin()
        if self.utility[idle] >= gain:
            self.events["jump not worth it"] += 1
            return
        self.events[reason] += 1
        self.weights[idle], self.far_in_a_row = row, 0
        self.total_error -= self.error[idle]
        self.error[idle] = 0
        self.error[[idle, winner]] = self.error[winner] / 2
        self.utility[[idle, winner]] = max(self.utility[winner], self.utility.mean())
        self.min_rate[[idle, winner]] = 0.5, max(self.min_rate[winner], 0.1)


@dataclass
class Reservoir:
    rows: list
    real: int
    """How many rows are real. They come first, and the others are stand-ins."""
    offered: int
    slots: int
    horizon: int

    def entry_chance(self):
        return min(1, self.slots / min(self.offered + 1, self.horizon))

    def offer(self, row, draw):
        self.offered += 1
        slot = int(draw * min(self.offered, self.horizon))
        if slot < self.slots:
            if self.real < self.slots:
                slot, self.real = self.real, self.real + 1
            self.rows[slot : slot + 1] = [row]


def evenly(turn, count):
    """One of `count` places, by the golden ratio."""
    return int(turn * 0x61C88647 % 2**32 / 2**32 * count)


def learn_round(live, annealed, reservoir, x, *, length, first, stop, steps, sigma_start, sigma, seed, seen):
    """Learn the first samples of a round of `length`, and return their distances.

    Over the round, the annealed map takes steps `first` to `stop` of an annealing of `steps`.
    """
    distances, turn, salt = [], first, seed + seen - 1
    spacing = 8 if stop - first == steps else 4
    for elapsed, row in enumerate(x, 1):
        count = seen + elapsed - 1
        is_held = count >= 32 and naive.uniform(seed, count, HOLDING) < 0.1
        distances.append(live.step(row, None if is_held else count, 0.02 * reservoir.entry_chance(), sigma))
        if not is_held:
            reservoir.offer(row, naive.uniform(seed, count, MEMORY))
        while elapsed % 16 == 0 and turn < first + int(elapsed * ((stop - first) / length)):
            done, slot = turn / steps, evenly(salt + turn, len(reservoir.rows))
            rate = (1 - done) ** 1.5
            width = sigma_start * (max(sigma, 0.3) / sigma_start) ** (done / 0.85) if done < 0.85 else sigma
            annealed.step(reservoir.rows[slot], slot, rate, width)
            if turn % spacing == 0 and done < 0.75:
                unit = evenly(salt + turn // spacing, len(live.weights))
                annealed.events["anchor"] += 1
                annealed.pull(live.weights[unit], unit, rate, rate, width)
            turn += 1
    return np.array(distances)
