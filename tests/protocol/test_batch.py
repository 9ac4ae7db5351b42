"""A row keeps its label and its time wherever its batch goes."""

import numpy as np
import pytest

from somstream.client.parts import split
from somstream.client.rows import Form, batches_of
from somstream.formats.log import LogRecord
from somstream.models import create_model
from somstream.protocol.batch import Batch
from somstream.protocol.limits import Limits


def timed(numbers, features=("a", "b"), **form):
    """Row n has the values n, the label "n" and the time n."""
    rows = np.repeat(np.array(numbers, float)[:, None], 2, axis=1)
    given = {"episodes": [[row] * (1 + int(row[0]) % 3) for row in rows]} if form else {"x": rows}
    batch = Batch.read(y=list(map(str, numbers)), features=features, **given)
    batch.times = np.array(numbers, float)
    return batch


def numbers_of(batch):
    numbers = batch.samples.values[batch.samples.row_offsets()[:-1], 0].astype(int).tolist()
    assert batch.labels == list(map(str, numbers))
    assert batch.times.tolist() == numbers
    return numbers


@pytest.mark.parametrize("form", [{}, {"episodes": True}])
def test_rows_stay_whole_from_a_stream_to_the_log(form):
    copies = [timed(numbers, **form).copy() for numbers in (range(70), range(70, 100))]
    (streamed,) = batches_of((Form.of(copy.samples), copy, None, None) for copy in copies)
    parts = split(streamed, Limits(message_bytes=1000))
    assert len(parts) > 2
    intake = create_model("assom" if form else "som", {"features": ["b", "a"]}).intake()
    record = LogRecord([intake.check(part) for part in parts], [], [], None)
    logged = Batch.join(LogRecord.from_bytes(record.to_bytes(), "it").batches)
    assert (numbers_of(logged), logged.samples.features) == (list(range(100)), ("b", "a"))


def test_rows_can_be_picked():
    assert numbers_of(timed(range(9)).take(np.array([7, 2]))) == [7, 2]


def test_joining_fills_in_absent_labels_and_times():
    joined = Batch.join([Batch.read([0.0, 0.0], features=("a", "b")), Batch.read([]), timed([5])])
    assert joined.labels == [None, "5"]
    np.testing.assert_array_equal(joined.times, [np.nan, 5])


def test_a_digest_covers_times_and_is_the_same_for_a_row_alone():
    batch = timed(range(4))
    untimed = Batch(batch.samples, batch.labels)
    assert batch.digest() != untimed.digest()
    for each in (batch, untimed, Batch(batch.samples)):
        assert each.row_digests() == [each.part(row, row + 1).digest() for row in range(4)]
