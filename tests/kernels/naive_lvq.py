"""A slow, obvious twin of the LVQ `auto` rule within one round, in float64 and on scaled samples."""

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from tests.kernels.naive_scores import Scores
from tests.naive import uniform

MEMORY, RULE = 3, 4  # the purposes of random draws
REPLAYS = 6
CURVE_GAIN = 0.6


@dataclass(eq=False)
class Prototype:
    weights: np.ndarray
    label: int
    credit: float = 1
    error_run: float = 0
    error_class: int = -1


@dataclass
class Row:
    values: np.ndarray
    label: int
    time: int


class Reservoir:
    def __init__(self, slots, horizon, seed, events):
        self.slots, self.horizon, self.seed, self.events = slots, horizon, seed, events
        self.rows, self.counts, self.offered = [], Counter(), 0

    def is_protected(self, label):
        natural = self.slots * (self.counts[label] / self.counts.total())
        kept = sum(row.label == label for row in self.rows)
        return kept < min(max(0.8 * natural, 16), 0.5 * self.slots / len(self.counts))

    def offer(self, row):
        self.offered += 1
        if len(self.rows) < self.slots:
            self.rows.append(row)
            return
        chance = self.slots / min(self.offered, self.horizon)
        if uniform(self.seed, row.time, MEMORY) < chance or self.is_protected(row.label):
            for attempt in range(64):
                slot = int(uniform(self.seed, row.time, 255 - attempt) * self.slots)
                if not self.is_protected(self.rows[slot].label):
                    break
                self.events["row protected"] += 1
            self.rows[slot] = row

    def forget_older(self, label):
        times = [row.time for row in self.rows if row.label == label]
        mean = sum(times) / max(len(times), 1)
        for slot, row in reversed(list(enumerate(self.rows))):
            if row.label == label and row.time < mean:
                remove(self.rows, slot)


def remove(items, index):
    """The last item takes its place."""
    items[index] = items[-1]
    items.pop()


class Lvq:
    """Classes must first appear in the order 0, 1, 2... `events` counts the branches taken."""

    def __init__(self, dim, units, classes, slots, horizon, glitch_limit, seed):
        self.units, self.glitch_limit, self.seed, self.events = units, glitch_limit, seed, Counter()
        self.prototypes, self.reservoir = [], Reservoir(slots, horizon, seed, self.events)
        self.scores = Scores(dim, classes, horizon, seed, self.events)
        self.projection, self.omega = np.eye(dim), np.eye(dim)
        self.last_seen, self.mean_seen, self.last_outlier = {}, {}, np.full(dim, np.inf)
        self.latest, self.waiting, self.older = deque(maxlen=64), [], []
        self.age = self.tested = self.accuracy = 0
        self.error_rate = self.alarm_rate = self.lead = self.change = 0

    def learn(self, sample, label):
        """Return the sample's distance from just before."""
        scores, new = self.scores, Row(sample, label, self.age)
        in_streak = scores.is_in_streak(label)
        self.reservoir.counts[label] += 1
        if not (is_withheld := in_streak and scores.withholds(new)):
            self.reservoir.offer(new)
        mean = self.mean_seen.get(label, self.age)
        self.last_seen[label], self.mean_seen[label] = self.age, mean + (self.age - mean) / 8
        cleanness = (1 - self.error_rate) ** 18
        squared, _, wrong, mu = self.measure(sample, label)
        in_run = wrong is None or self.last_seen[wrong.label] < self.mean_seen[label] - 1
        self.lead += (self.lead_of_latest(sample, label) * (not in_run) - self.lead) / 50
        if self.prototypes:
            self.tested += 1
            for row, weight in [*(scores.tests(label, self.age) if in_streak else ()), (new, not in_streak)]:
                shares = self.vote(self.measure(row.values, row.label)[0], round(3 + 8 * cleanness))
                right = scores.answer(CURVE_GAIN * row.values, shares, row.label, weight) == label
            self.accuracy += (right - self.accuracy) / min(self.tested, 1000)
            self.error_rate += ((mu > 0) - self.error_rate) / min(self.tested + 20, 500)

        scores.counts[label] += 1
        streak_label = label if in_streak else None
        if not is_withheld:
            self.teach_curves(new, streak_label)
            self.learn_new(sample, label, cleanness, in_run)
        for replay in range(REPLAYS):
            rows = self.reservoir.rows
            row = rows[int(uniform(self.seed, self.age, RULE + replay) * len(rows))]
            if in_streak:
                self.teach_curves(row, streak_label)
            chance = 1 if in_run and replay == 0 else 0.15 * cleanness
            self.replay(row, uniform(self.seed, self.age, RULE + REPLAYS + 1 + replay) < chance)

        scores.average(streak_label)
        self.alarm_rate *= 1 - 1 / 500
        self.change = 1 if self.lead > 0.3 else self.change * (1 - 1 / 500)
        self.decay(4 * self.error_rate * REPLAYS / max(len(self.reservoir.rows), 300))
        if self.age % (8 if self.age < 1024 else 64) == 0:
            self.omega *= np.sqrt(len(self.omega)) / np.linalg.norm(self.omega)
            self.projection = self.omega.copy()
        self.age += 1
        return np.sqrt(min(squared.values(), default=np.nan))

    def teach_curves(self, row, streak_label):
        if len(self.reservoir.counts) > 1:
            labels = [each.label for each in self.reservoir.rows]
            self.scores.teach(CURVE_GAIN * row.values, row.label, streak_label, labels)

    def learn_new(self, sample, label, cleanness, in_run):
        squared, correct, wrong, mu = self.measure(sample, label)
        if correct is None:
            self.add(sample, label, None, "new class")
        elif min(squared.values()) > self.glitch_limit**2:
            self.events["far sample"] += 1
            if np.nansum((sample - self.last_outlier) ** 2) < self.glitch_limit**2:
                self.add(sample, label, correct, "add for a second outlier")
            self.last_outlier = sample
        elif wrong is not None:
            self.pay(squared, correct, wrong, mu)
            if mu < 0:
                correct.error_run = 0
            elif not in_run:
                self.note_error(wrong, label, mu)
            if mu > -0.35 * cleanness:
                self.add(sample, label, correct, "add for an error" if mu > 0 else "add for a near miss")
            elif in_run:
                self.events["no step in a run"] += 1
            else:
                self.step(sample, squared, correct, wrong, mu)

    def replay(self, row, may_add):
        squared, correct, wrong, mu = self.measure(row.values, row.label)
        if wrong is not None and min(squared.values()) <= self.glitch_limit**2:
            self.pay(squared, correct, wrong, mu)
            if mu > 0 and may_add:
                self.add(row.values, row.label, correct, "add for a replayed error")
            else:
                self.step(row.values, squared, correct, wrong, mu)

    def measure(self, sample, label):
        """Each prototype's squared distance, the nearest with and without the label, and GLVQ's mu."""
        offsets = np.nan_to_num(sample - np.reshape([p.weights for p in self.prototypes], (-1, len(sample))))
        squared = dict(zip(self.prototypes, np.square(offsets @ self.projection.T).sum(1), strict=True))
        correct = min((p for p in squared if p.label == label), key=squared.get, default=None)
        wrong = min((p for p in squared if p.label != label), key=squared.get, default=None)
        if correct is None or wrong is None:
            return squared, correct, wrong, 1 if correct is None else -1
        a, r = squared[correct], squared[wrong]
        return squared, correct, wrong, float((a - r) / (a + r))

    def vote(self, squared, power):
        votes, nearest = np.zeros(len(self.reservoir.counts)), min(squared.values())
        for prototype, own in squared.items():
            if (weight := (nearest / own) ** power) >= 0.01:
                votes[prototype.label] += weight * max(prototype.credit, 0.01)
        return votes / votes.sum()

    def step(self, sample, squared, correct, wrong, mu):
        """GMLVQ, on the cost sigmoid(10 mu)."""
        if abs(mu) >= 0.53:
            return
        self.events["step with a missing value" if np.isnan(sample).any() else "step"] += 1
        cost, both = 1 / (1 + np.exp(-10 * mu)), squared[correct] + squared[wrong]
        for prototype, other in ((correct, squared[wrong]), (wrong, -squared[correct])):
            pull, offset = 4 * cost * (1 - cost) * other / both, np.nan_to_num(sample - prototype.weights)
            self.omega -= 0.012 * pull / both * np.outer(self.projection @ offset, offset)
            prototype.weights = prototype.weights + 0.14 * pull * offset

    def pay(self, squared, correct, wrong, mu):
        """Only if the two are the nearest of all did one of them decide the answer alone."""
        if set(sorted(squared, key=squared.get)[:2]) == {correct, wrong}:
            if mu < 0:
                correct.credit = min(correct.credit + 1, 6)
            else:
                wrong.credit = max(wrong.credit - 1, 0)

    def is_last_of_class(self, prototype):
        return sum(other.label == prototype.label for other in self.prototypes) == 1

    def add(self, sample, label, correct, reason):
        self.events[reason] += 1
        new = Prototype(np.where(np.isnan(sample), correct.weights if correct else 0, sample), label)
        if len(self.prototypes) < self.units:
            self.prototypes.append(new)
            return
        while self.is_last_of_class(poorest := min(self.prototypes, key=lambda p: p.credit)):
            self.events["last of its class kept"] += 1
            poorest.credit += 1
        self.events["evict"] += 1
        self.prototypes[self.prototypes.index(poorest)] = new

    def decay(self, amount):
        spent = [p for p in self.prototypes if p.credit < amount and not self.is_last_of_class(p)]
        for prototype in self.prototypes:
            # Credits often tie but for rounding, so they are rounded as in the kernel.
            prototype.credit = max(np.float32(prototype.credit) - np.float32(amount), 0)
        if spent:
            self.events["out of credit"] += 1
            remove(self.prototypes, self.prototypes.index(spent[-1]))

    def note_error(self, wrong, label, mu):
        wrong.credit = max(wrong.credit - 2 * mu, 0)
        wrong.error_run, wrong.error_class = mu + wrong.error_run * (wrong.error_class == label), label
        if wrong.error_run > (3 / (1 + 300 * self.alarm_rate) if self.lead > 0.15 else 3):
            self.events["alarm" if wrong.error_run > 3 else "early alarm"] += 1
            wrong.error_run = 0
            self.alarm_rate += 1 / 500
            for prototype in self.prototypes:
                prototype.credit *= 0.3 if prototype.label == wrong.label else 1
            self.reservoir.forget_older(wrong.label)
            self.reservoir.forget_older(wrong.label)
            if self.lead > 0.15:
                self.scores.follow_change()

    def lead_of_latest(self, sample, label):
        """1 if only the latest samples give the label by 1-NN, -1 if only older ones do, and else 0."""
        image = self.projection @ np.nan_to_num(sample)

        def is_right(group):
            images, labels = zip(*group, strict=True)
            return int(labels[np.linalg.norm(images - image, axis=1).argmin()] == label)

        lead = is_right(self.latest) - is_right(self.older) if self.older else 0
        self.latest.append((image, label))
        if self.age % 256 == 255:
            self.older, self.waiting = self.waiting, list(self.latest)
        return lead
