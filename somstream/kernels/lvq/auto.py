"""The LVQ `auto` rule: GMLVQ with replay, on prototypes that come and go. `nearest_pair` defines mu.

Replay. Each new sample takes one GMLVQ step, and then some remembered ones take one each.

Credit. A new error or near miss adds a prototype in place of a step. A prototype gains credit when it alone
prevents an error. All credit decays in proportion to the error rate, and a prototype that has none left is
removed, so a noisy stream gets a small codebook.

Runs. A class that has not come lately is neither charged nor pushed back by new samples. In a run of one
class, the first replay adds prototypes as a new sample would, so that the other classes keep up.
"""

import numpy as np

from somstream.kernels.draws import FOR_RULE, uniform
from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lvq import blend, curves, drift, scoring, step
from somstream.kernels.lvq.drift import ALARM_RATE, CHANGE, ERROR_RATE, LEAD, RATE_WINDOW, Recent
from somstream.kernels.lvq.metric import Prototypes, Query, clear_lane, lanes_in_use, measure, set_sample
from somstream.kernels.lvq.scoring import Scoring
from somstream.kernels.lvq.step import AGE, CLASSES, PROTOTYPES, TESTED, Training
from somstream.kernels.lvq.vote import blend_one, vote, vote_range
from somstream.kernels.reservoir import HORIZON, SIZE, ClassRows, copy_row, count_labelled, offer_labelled
from somstream.kernels.vectors.lanes import bits, item, load, lowest_bit, maximum, prefetch, put, store
from somstream.kernels.vectors.rows import AnyFloats
from somstream.kernels.vectors.tiles import TILE, index_of, least_of, place_of

NOISY_POWER, CLEAN_POWER = 3, 11
"""The power of the vote on a noisy stream and on a clean one."""
CLEANNESS_EXPONENT = 18
"""A stream's cleanness is (1 - its error rate) to this power: 0.4 at 5 %, and 0.02 at 20 %."""

_REPLAYS = 6
OMEGA_STEPS = 2 * (1 + _REPLAYS)
"""The most that one sample brings."""
_RATE, _METRIC_RATE = 0.14, 0.012
_SLOPE = 10.0  # of the sigmoid in the cost
_MAX_MU = 0.53  # beyond it, a step would be under 2 % of the largest, and is skipped
_NEAR_MISS = 0.35  # times the cleanness: a new sample whose mu is above minus this adds a prototype
_REPLAY_ADDS = 0.15  # times the cleanness: the chance that a replayed error adds one
_MAX_CREDIT = 6.0
_DECAY = 4.0  # times the error rate: how many remembered rows must depend on a prototype for it to last
_MIN_ROWS = 300  # a smaller reservoir counts as this large, or a young model's credit would decay at once
_PRIOR_SAMPLES = 20  # with no error, from which the error rate starts
_SEEN_WINDOW = 8  # samples of a class, over which `mean_seen` is taken
_LARGE_LEAD = 0.3
_YOUNG, _YOUNG_PERIOD, _PERIOD = 1024, 8, 64  # samples between two uses of `apply_omega`, by the model's age


@inline
def _note_outlier(prototypes: Prototypes, recent: Recent, query: Query, radius: float) -> bool:
    """Remember a far sample, and tell if it is beside the last. A glitch comes alone; a state comes back."""
    squared, frame = 0.0, prototypes.frame
    for feature in range(len(recent.last_outlier)):
        value = item(query.sample, feature)
        apart = (value - item(recent.last_outlier, feature)) * item(frame, frame.shape[1] + feature)
        squared += apart * apart if apart == apart else 0.0
        put(recent.last_outlier, feature, value)
    return squared < radius * radius


@inline
def _free_unit(prototypes: Prototypes, training: Training) -> int:
    """The lane after the last prototype, or else the one with least credit that is not its class's last."""
    credit, size = prototypes.credit, training.tally[PROTOTYPES]
    while size == len(prototypes.weights):
        unit = index_of(credit, 0, len(credit), least_of(credit, len(credit)))
        if item(training.per_class, item(prototypes.labels, unit)) > 1:
            return unit
        put(credit, unit, item(credit, unit) + 1)
    return size  # type: ignore[no-any-return]


@inline
def _decay(prototypes: Prototypes, training: Training, recent: Recent, amount: float) -> None:
    """Lower every prototype's credit, and remove one that has run out, unless it is its class's last."""
    spent, last = -1, training.tally[PROTOTYPES] - 1
    tiles, labels, credit = prototypes.tiles, prototypes.labels, prototypes.credit
    for first in range(0, lanes_in_use(last + 1), TILE):
        left = load(credit, first, TILE) - np.float32(amount)
        store(credit, first, maximum(left, 0))
        mask = bits(left < 0)
        while mask:
            unit, mask = first + lowest_bit(mask), mask & (mask - 1)
            spent = unit if item(training.per_class, item(labels, unit)) > 1 else spent
    if spent < 0:
        return
    training.per_class[item(labels, spent)] -= 1
    training.tally[PROTOTYPES] = last
    copy_row(prototypes.weights, last, prototypes.weights, spent)
    put(labels, spent, item(labels, last))
    put(credit, spent, item(credit, last))
    put(recent.error_run, spent, item(recent.error_run, last))
    put(recent.error_class, spent, item(recent.error_class, last))
    for axis in range(tiles.shape[1]):
        put(tiles, place_of(tiles, spent) + axis * TILE, item(tiles, place_of(tiles, last) + axis * TILE))
    clear_lane(prototypes, last)


@inline
def _test(
    prototypes: Prototypes,
    training: Training,
    query: Query,
    scores: Scoring,
    power: int,
    x: Array,
    sample: int,
    in_streak: bool,
    seed: int,
) -> float:
    """Answer for a new sample, and tune the blend on it, or in a streak on withheld rows.

    The new one comes last, and stays measured. Return its least squared distance.
    """
    size, classes, age = training.tally[PROTOTYPES], training.tally[CLASSES], training.tally[AGE]
    own, reach, nearest = int(scores.streak[scoring.LAST_LABEL]), vote_range(power, True), 0.0
    for turn in range(scoring.count_tests(scores, own) if in_streak else 0, -1, -1):
        source, row, label, weight = x, sample, own, 1.0 - in_streak
        if turn:
            row, label, weight = scoring.draw_test(scores, seed, age, turn)
            source = scores.withheld.rows.values
        set_sample(query, source, row)
        nearest = measure(prototypes, query, size)
        if not size:
            continue
        answer = vote(prototypes, query, size, classes, nearest, power, reach)[0]
        if scores.blend.levels[blend.TOTAL]:
            answer = blend_one(scores.blend, scores.terms, scores.opinions, query, classes, x[:0], 0)[0]
            if weight and scoring.is_familiar(scores, label):
                blend.tune(scores.blend, scores.curvature, scores.opinions, classes, label, weight)
        if not turn:
            step.score_answer(training, answer == label)
    return nearest


@kernel
def learn_auto(
    prototypes: Prototypes,
    training: Training,
    reservoir: ClassRows,
    query: Query,
    recent: Recent,
    scores: Scoring,
    glitch_limit: float,
    seed: int,
    x: Array,
    labels: Array,
    distances: Array,
) -> None:
    """Learn the rows of x, and note each one's distance in the frame."""
    tally, levels, rows, credit = training.tally, recent.levels, reservoir.rows, prototypes.credit
    for sample in range(len(x)):
        age, label = tally[AGE], int(item(labels, sample))
        classes = max(tally[CLASSES], label + 1)
        tally[AGE], tally[CLASSES] = age + 1, classes
        in_streak = scoring.follow_streak(scores, label)
        streak_label, has_curves = label if in_streak else -1, classes <= scores.live.shape[1]
        if is_withheld := in_streak and scoring.withhold(scores, x, sample, label, classes, seed, age):
            count_labelled(reservoir, label)
        else:
            offer_labelled(reservoir, x, sample, label, classes, seed, age)
        count, mean_seen = item(reservoir.counts, label), item(recent.mean_seen, label)
        mean_seen += (age - mean_seen) / (_SEEN_WINDOW if count > 1 else 1)
        put(recent.mean_seen, label, mean_seen)
        put(recent.last_seen, label, age)
        cleanness, in_run, draw = (1 - levels[ERROR_RATE]) ** CLEANNESS_EXPONENT, False, 0.0
        power = int(NOISY_POWER + (CLEAN_POWER - NOISY_POWER) * cleanness + 0.5)
        nearest, waiting = _test(prototypes, training, query, scores, power, x, sample, in_streak, seed), 0
        scoring.count(scores, label)
        for replay in range(1 + _REPLAYS * (rows.tally[SIZE] > 0)):  # 0 is the new sample
            if replay:
                slot = int(draw * rows.tally[SIZE])
                label = int(item(rows.labels, slot))
                set_sample(query, rows.values, slot)
            # The next row is drawn early, so that it can be on its way from memory.
            draw = uniform(seed, age, FOR_RULE + replay)
            for at in range(0, min(x.shape[1], 512), 8):
                prefetch(rows.values, int(draw * rows.tally[SIZE]) * x.shape[1] + at)
            size = tally[PROTOTYPES]
            if replay:
                nearest = measure(prototypes, query, size)
            correct, wrong, decisive, mu = step.nearest_pair(prototypes.labels, query.squared, size, label)
            if not replay:
                in_run = wrong < 0 or item(recent.last_seen, item(prototypes.labels, wrong)) < mean_seen - 1
                drift.update_lead(recent, query, label, age, not in_run)
                put(distances, sample, np.sqrt(nearest) if size else np.nan)
                if size:
                    window = min(tally[TESTED] + _PRIOR_SAMPLES, RATE_WINDOW)
                    levels[ERROR_RATE] += ((mu > 0) - levels[ERROR_RATE]) / window
                if is_withheld:
                    continue
            if has_curves and classes > 1 and replay <= scoring.REPLAYS * in_streak:
                row = AnyFloats(query.others[:0], query.sample)
                curves.list_terms(scores.blend.curves, scores.terms, 0, row, 0)
                scoring.teach(scores, reservoir, label, classes, streak_label)

            is_new = item(training.per_class, label) == 0
            if is_new:
                adds = True
            elif nearest > glitch_limit * glitch_limit:
                adds = not replay and _note_outlier(prototypes, recent, query, glitch_limit)
                mu = np.inf  # so that it takes no step
            elif correct < 0 or wrong < 0:
                continue
            else:
                if decisive and mu < 0:
                    put(credit, correct, min(item(credit, correct) + 1, _MAX_CREDIT))
                elif decisive:
                    put(credit, wrong, max(item(credit, wrong) - 1, 0))
                if replay:
                    chance = 1.0 if in_run and replay == 1 else _REPLAY_ADDS * cleanness
                    adds = mu > 0 and uniform(seed, age, FOR_RULE + _REPLAYS + replay) < chance
                else:
                    adds = mu > -_NEAR_MISS * cleanness
                    if mu < 0:
                        put(recent.error_run, correct, 0)
                    elif not in_run:
                        has_changed = drift.note_error(prototypes, recent, reservoir, size, wrong, label, mu)
                        if has_changed:
                            scoring.follow_change(scores)

            if adds and (is_new or classes < len(prototypes.weights)):
                unit = _free_unit(prototypes, training)
                step.add_prototype(prototypes, training, query, unit, label, correct)
                put(recent.error_run, unit, 0)
                put(recent.error_class, unit, -1)
            elif abs(mu) < _MAX_MU and (replay or not in_run):
                gain = step.sigmoid_slope(_SLOPE * mu)
                rate, metric_rate = _RATE * gain, _METRIC_RATE * gain
                waiting = step.glvq_step(prototypes, query, correct, wrong, rate, metric_rate, waiting)

        step.step_omega(training, query, waiting)
        if has_curves:
            scoring.average(scores, classes, streak_label, rows.tally[HORIZON])
        levels[ALARM_RATE] *= 1 - 1 / RATE_WINDOW
        levels[CHANGE] = max(levels[CHANGE] * (1 - 1 / RATE_WINDOW), levels[LEAD] > _LARGE_LEAD)
        decay = _DECAY * levels[ERROR_RATE] * _REPLAYS / max(rows.tally[SIZE], _MIN_ROWS)
        _decay(prototypes, training, recent, decay)
        if len(prototypes.matrix) and age % (_YOUNG_PERIOD if age < _YOUNG else _PERIOD) == 0:
            step.apply_omega(prototypes, training, query)
