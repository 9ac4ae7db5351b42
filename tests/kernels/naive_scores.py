"""A slow, obvious twin of an LVQ's curves and blend, in float64."""

from collections import defaultdict

import numpy as np

from tests.naive import uniform

KNOTS = np.linspace(-3, 3, 25)
SCORES = 64  # the purpose of random draws
LOWEST, HIGHEST = np.array([0.02, 0, -2]), np.array([20, 20, 2])


def terms_of(z, paired):
    """{name: factor}, for a sample in the curves' frame. NaN has none."""
    u = {column: 3 * value / (abs(value) + 2.5) for column, value in enumerate(z) if not np.isnan(value)}
    terms = {"bias": 1.0}
    for column, value in u.items():
        terms["slope", column] = value
        for knot, place in enumerate(KNOTS):
            if (share := 1 - abs(value - place) / 0.25) > 0:
                terms["knot", column, knot] = share
        for other in u.keys() & paired:
            if column in paired and other <= column:
                terms["product", column, other] = 1.5 * value * u[other]
    return terms


def rows_of(dim, paired):
    """The names of the terms, in the order of a version's table."""
    products = [("product", column, other) for column in paired for other in paired if other <= column]
    return ["bias", *products, *(("knot", column, knot) for column in range(dim) for knot in range(25))]


def opinions_of(shares, sums, counts):
    """[3, class]: those of the vote, the curves and the prior."""
    vote, logs = np.log(shares + 0.01), np.log(np.maximum(counts, 1))
    curves = np.maximum(sums + logs - np.max(sums + logs), -12)
    known = np.minimum(counts / 8, 1) ** 2
    return np.array([vote, known * curves + (1 - known) * vote, known * (logs - logs.max())])


def softmax(logs):
    odds = np.exp(logs - logs.max())
    return odds / odds.sum()


def chances_of(opinions, exponents, noise, counts):
    return (1 - noise) * softmax(exponents @ opinions) + noise * counts / counts.sum()


class Scores:
    def __init__(self, dim, classes, horizon, seed, events):
        self.paired = range(dim if dim <= 10 else 0)
        self.names, self.horizon, self.seed, self.events = rows_of(dim, self.paired), horizon, seed, events
        self.live, self.mean = (defaultdict(lambda: np.zeros(classes)) for _ in range(2))
        self.squares = defaultdict(lambda: np.ones(classes))
        self.exponents, self.noise, self.curvature = np.array([0.6, 0.5, 0]), 0.02, np.zeros((3, 3))
        self.counts, self.withheld = np.zeros(classes), []
        self.surprise, self.last_label, self.changed_at = 0, -1, 0

    def is_in_streak(self, label):
        share = (self.counts[label] + 1) / (self.counts.sum() + 1)
        self.surprise = min(self.surprise * (label == self.last_label) - np.log(share), 18)
        self.last_label = label
        return self.surprise > 9 or share == 1

    def withholds(self, row):
        """There is room for all that a test withholds."""
        if is_due := (self.counts[row.label] + 1) % 16 == 0:
            self.events["withheld"] += 1
            self.withheld.append(row)
        return is_due

    def tests(self, label, age):
        """The withheld rows to tune on for a sample of a streak, and their weights."""
        labels = [row.label for row in self.withheld]
        count = 0 if set(labels) <= {label} else 8 if self.counts[label] < 256 else 1
        for turn in range(count, 0, -1):
            self.events["tuned on a withheld row"] += 1
            row = self.withheld[int(uniform(self.seed, age, SCORES + turn) * len(labels))]
            share = self.counts[row.label] / self.counts.sum()
            yield row, min(share * len(labels) / labels.count(row.label), 16)

    def _sums(self, table, terms):
        return sum(factor * table[name] for name, factor in terms.items())

    def answer(self, z, shares, label, weight):
        """And then tune the blend on that answer."""
        counts = self.counts[: len(shares)]
        opinions = opinions_of(shares, self._sums(self.mean, terms_of(z, self.paired))[: len(shares)], counts)
        chances = chances_of(opinions, self.exponents, self.noise, counts)
        if weight and counts[label] >= 10:
            stray = self.noise * counts[label] / counts.sum() / chances[label]
            self.noise = np.clip(self.noise + weight * (stray - self.noise) / 500, 1e-3, 0.5)
            self._tune_exponents(opinions, label, weight * (1 - stray))
        return chances.argmax()

    def _tune_exponents(self, opinions, label, weight):
        chances = softmax(self.exponents @ opinions)
        centered = opinions - (opinions @ chances)[:, None]
        slopes, steps = centered[:, label], np.zeros(3)
        own = (centered * chances) @ centered.T + 0.1 * np.outer(slopes, slopes)
        self.curvature = self.curvature * (1 - weight / 2000) + weight * own
        firm = self.curvature + 10 * np.eye(3)
        for i in [0, 1, 2] * 4:
            wanted = self.exponents[i] + steps[i] + (weight * slopes[i] - firm[i] @ steps) / firm[i, i]
            steps[i] = np.clip(wanted, LOWEST[i], HIGHEST[i]) - self.exponents[i]
        self.exponents = self.exponents + steps

    def teach(self, z, label, streak_label, remembered_labels):
        prior, rate, terms = self.counts, 0.23, terms_of(z, self.paired)
        if streak_label is not None:
            prior, rate = (
                6 * np.bincount(remembered_labels, minlength=len(prior)) / len(remembered_labels),
                0.1,
            )
            prior[streak_label] += 1
        odds = softmax(self._sums(self.live, terms)) * prior
        error = odds / odds.sum() - (np.arange(len(prior)) == label)
        for name, factor in terms.items():
            self.squares[name] += np.square(error * factor)
            first = min(5 / len(self.paired), 1) ** 2 if self.paired else 0.05
            pace = (
                2 if name == "bias" or name[0] == "slope" else np.minimum(first + 5 * abs(self.live[name]), 2)
            )
            self.live[name] -= rate * pace * error * factor / np.sqrt(self.squares[name])

    def follow_change(self):
        self.events["handed to the vote"] += 1
        self.exponents = np.array([min(self.exponents[0] + self.exponents[1] / 2, 20), 0, 0])
        self.changed_at = self.counts.sum()

    def average(self, streak_label):
        samples = self.counts.sum() - self.changed_at + 1
        if streak_label is not None:
            samples = min(samples, self.counts[streak_label])
        period = 8 if samples < 1024 else 64
        if samples % period:
            return
        rate = min(period / min(samples / 4, 4000, self.horizon / 4), 1)
        kept = 0.1 if samples == period and streak_label is None else 1 - period / self.horizon
        for squares in self.squares.values():
            squares[:] = 1 + kept * (squares - 1)
        for name in self.names:
            slope = KNOTS[name[2]] * self.live["slope", name[1]] if name[0] == "knot" else 0
            self.mean[name] += rate * (self.live[name] + slope - self.mean[name])
