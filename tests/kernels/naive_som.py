"""A slow, obvious twin of one batch of the SOM's `auto` rule, in float64 and on scaled samples."""

from collections import Counter

import numpy as np

from tests import naive


class Map:
    """Units keep their numbers until the end of a batch. `place` says where each lies on the lattice."""

    def __init__(self, weights, gaps, adjacent, standing, utility, limit, pool_size):
        self.weights, self.standing, self.utility = weights.copy(), standing.copy(), utility.copy()
        self.gaps, self.adjacent, self.limit, self.pool_size = gaps, adjacent, limit, pool_size
        self.place, self.pairs = np.arange(len(weights)), np.zeros((len(weights),) * 2, int)
        self.cells, self.pool, self.credit, self.distances = [[] for _ in weights], [], 0.0, []
        self.events = Counter()

    def two_nearest(self, row):
        distances = naive.distances(self.weights, 1, [row])[0]
        winner, second = np.lexsort((self.place, distances))[:2]
        return winner, second, distances[winner], distances[second]

    def take(self, row, spacing):
        winner, _, distance, runner_up = self.two_nearest(row)
        self.distances.append(distance)
        self.utility[winner] += min(runner_up, self.limit) - min(distance, self.limit)
        share = min(min(distance, self.limit) ** 2 / spacing, 1)
        is_drawn, self.credit = divmod(self.credit + share, 1)
        if is_drawn and len(self.pool) < self.pool_size:
            whole = np.where(np.isnan(row), self.weights[winner], row)
            self.pool.append({"row": whole, "distance": distance, "weight": 1 / share, "winner": winner})
        else:
            self.add(row)

    def add(self, row):
        winner, second, distance, _ = self.two_nearest(row)
        self.pairs[[winner, second], [second, winner]] += 1
        self.cells[winner].append((row, distance))

    def gain(self, candidate):
        has_moved_away, savings = len(self.distances) >= 16 and min(self.distances[-16:]) > self.limit, [0]
        for other in self.pool:
            before, after = other["distance"], np.linalg.norm(other["row"] - candidate["row"])
            if other is not candidate and before:
                capped = min(before, self.limit)
                saving = capped * (1 - after / before) if has_moved_away else capped - after
                savings.append(other["weight"] * max(saving, 0))
        own = candidate["distance"] if candidate["distance"] < self.limit else 0
        return sum(savings) - 0.75 * max(savings) + 0.3 * own

    def jump(self, margin):
        while self.pool:
            best, idle = max(self.pool, key=self.gain), self.utility.argmin()
            if (gain := self.gain(best)) <= margin * self.utility[idle]:
                return
            self.events["jump"] += 1
            mean = self.utility.mean()
            if self.pairs[idle].any():
                self.utility[self.pairs[idle].argmax()] += self.utility[idle] + mean
            self.pairs[idle] = self.pairs[:, idle] = 0
            self.walk(idle, self.place[best["winner"]])
            self.weights[idle], self.cells[idle], self.standing[idle] = best["row"], [], 0
            self.utility[idle] = max(gain, mean)
            for other in self.pool:
                if (distance := np.linalg.norm(other["row"] - best["row"])) < other["distance"]:
                    other |= {"distance": distance, "winner": idle}
                    self.standing[idle] += other["weight"]

    def exchange(self, unit, place):
        other = np.argmax(self.place == place)
        self.place[[unit, other]] = self.place[[other, unit]]

    def walk(self, unit, goal):
        while (here := self.place[unit]) != goal and not self.adjacent[here, goal]:
            self.events["step"] += 1
            self.exchange(unit, np.where(self.adjacent[here], self.gaps[goal].round(4), np.inf).argmin())

    def score(self, unit):
        return self.pairs[unit] @ self.adjacent[self.place[unit], self.place]

    def improve_order(self, least_gain):
        for unit in range(len(self.weights)):
            here = self.place[unit]
            apart = self.pairs[unit] * ~self.adjacent[here, self.place]
            if apart.sum() <= max(least_gain / 2, 1):
                continue
            best, best_gain = here, least_gain
            for place in np.flatnonzero(self.adjacent[self.place[apart.argmax()]]):
                other = np.argmax(self.place == place)
                before = self.score(unit), self.score(other)
                self.exchange(unit, place)
                own, theirs = self.score(unit) - before[0], self.score(other) - before[1]
                self.exchange(unit, here)
                if own > 0 and own + theirs > best_gain:
                    best, best_gain = place, own + theirs
            self.events["exchange"] += best != here
            self.exchange(unit, best)

    def move(self, sigma, fading, overshoot):
        steps, pulled = np.zeros_like(self.weights), np.zeros(len(self.weights))
        for unit, cell in enumerate(self.cells):
            if not cell:
                continue
            rows, distances = map(np.array, zip(*cell, strict=True))
            masses = np.minimum(self.limit / np.maximum(distances, 1e-30), 1) ** 2
            present = masses @ ~np.isnan(rows)
            mean = np.divide(
                masses @ np.nan_to_num(rows), present, self.weights[unit].copy(), where=present > 0
            )
            gaps = self.gaps[self.place[unit], self.place]
            shares = masses.sum() * np.exp(-(gaps**2) / (2 * sigma**2)) * (gaps <= 3.00015 * sigma)
            if fading < np.inf:
                spread = fading * np.average(np.minimum(distances, self.limit) ** 2, weights=masses)
                apart = np.square(mean - self.weights).sum(1) + 1e-30
                shares *= np.where(gaps == 0, 1, np.minimum(spread / apart, 1))
            steps += shares[:, None] * (mean - self.weights)
            pulled += shares
        self.weights += (np.where(self.standing, 1, overshoot) / (self.standing + pulled + 1e-6))[
            :, None
        ] * steps
        self.standing += pulled

    def learn_batch(self, sigma, fading, overshoot, margin, least_gain, memory):
        """Return the weights, standing and utility, in the order of the places."""
        self.jump(margin)
        self.improve_order(least_gain)
        for pooled in self.pool:
            self.add(pooled["row"])
        self.move(sigma, fading, overshoot)
        order, kept = np.argsort(self.place), max(1 - len(self.distances) / memory, 0)
        return self.weights[order], self.standing[order] * kept, self.utility[order] * kept
