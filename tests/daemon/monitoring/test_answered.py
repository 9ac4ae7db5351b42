import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.daemon.monitoring.answered import AnsweredSamples
from somstream.models.kept_samples import RECENT_ROWS
from somstream.protocol import inputs
from somstream.protocol.samples import Samples


def as_samples(items, in_episodes):
    if not in_episodes:
        return Samples(np.array(items, float).reshape(-1, 1))
    offsets = np.cumsum([0, *map(len, items)])
    return Samples(
        np.array([value for item in items for value in item], float).reshape(-1, 1), offsets=offsets
    )


def as_lists(samples):
    return [samples.part(i, i + 1).values[:, 0].tolist() for i in range(samples.count)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from([0, 1, 1, 7, 300, 511, 512, 700])), max_size=8),
    st.booleans(),
)
def test_the_window_is_the_end_of_all_traffic_in_order(batches, in_episodes):
    answered, everything, learned = AnsweredSamples(), [], []
    for is_learned, count in batches:
        numbers = range(len(everything), len(everything) + count)
        items = [[float(number)] * (1 + number % 3 * in_episodes) for number in numbers]
        everything += items
        if is_learned:
            learned += items
        else:
            answered.note(as_samples(items, in_episodes), len(learned))
    window = answered.among(as_samples(learned[-RECENT_ROWS:], in_episodes), len(learned))
    assert as_lists(window) == everything[-RECENT_ROWS:]
    assert answered.count == len(everything) - len(learned)


def test_rows_and_episodes_can_be_mixed():
    answered = AnsweredSamples()
    answered.note(as_samples([[3.0]], False), 1)
    assert as_lists(answered.among(as_samples([[1.0, 2.0], [4.0, 5.0]], True), 2)) == [[1, 2], [3], [4, 5]]


def test_the_callers_array_is_not_kept():
    for in_episodes in (False, True):
        answered, samples = AnsweredSamples(), as_samples([[1.0], [2.0]], in_episodes)
        answered.note(samples, 0)
        samples.values[:] = 0
        assert as_lists(answered.among(None, 0)) == [[1], [2]]


def test_wide_samples_are_kept_in_bounded_memory_and_older_ones_do_not_fill_in():
    learned, wide = Samples(np.zeros((64, 4096))), np.ones((600, 4096))
    for offsets in (None, np.array([0, 600]), np.arange(0, 601, 4)):
        answered = AnsweredSamples()
        for _ in range(3):
            answered.note(Samples(wide, offsets=offsets), 64)
        window = answered.among(learned, 64).values
        assert 0 < window.nbytes <= 2**20
        assert window.all()


def test_words_and_added_features_are_kept():
    answered = AnsweredSamples()
    for x in ([1.0], [2.0, "on"], [3.0], [[4.0, "off", 5.0]]):
        answered.note(inputs.as_samples(x), 1)
    kept = answered.among(inputs.as_samples([[0.0, "off", None, None]]), 1)
    assert kept.values.shape == (5, 4)
    assert [kept.cells(feature) for feature in range(3)] == [
        [0, 1, 2, 3, 4],
        ["off", None, "on", None, "off"],
        [None, None, None, None, 5],
    ]
