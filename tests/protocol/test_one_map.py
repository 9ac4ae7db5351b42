"""One map is read as it would be in a batch, whatever the model expects."""

from decimal import Decimal

import numpy as np
import pytest

from somstream import SOM, BadRequest
from somstream.protocol.inputs import as_samples

EXPECTED = [None, ("b", "a"), ("a", "c"), ("a", "b", "c")]


@pytest.mark.parametrize("expected", EXPECTED)
@pytest.mark.parametrize("first", [1.5, 1, np.float32(1.5)])
@pytest.mark.parametrize("value", [2.5, 2**70, True, None, "1", np.str_("1"), np.int8(3), Decimal("0.1")])
def test_one_map_has_the_cells_that_it_has_in_a_batch(expected, first, value):
    sample = {"a": first, "b": value}
    one, batch = as_samples(sample, expected=expected), as_samples([sample])
    assert one.single and not one.ordered and sorted(one.features) == ["a", "b"]
    assert [one.cells(one.features.index(name)) for name in "ab"] == [batch.cells(0), batch.cells(1)]


@pytest.mark.parametrize("expected", EXPECTED)
@pytest.mark.parametrize("value", [10**400, 1j, b"1", [1.0], np.ones(1), np.timedelta64(1, "s").item()])
def test_one_map_is_refused_as_it_is_in_a_batch(expected, value):
    sample = {"a": 1.0, "b": value}
    with pytest.raises(BadRequest) as in_batch:
        as_samples([sample])
    with pytest.raises(BadRequest) as alone:
        as_samples(sample, expected=expected)
    assert alone.value.message == in_batch.value.message


def test_a_model_takes_a_map_by_its_names():
    x, names = np.random.default_rng(0).normal(size=(50, 3)), ["c", "a", "b"]
    by_row, by_map = SOM(shape=3, features=names), SOM(shape=3, features=names)
    for row in x:
        by_row.learn(row)
        by_map.learn(dict(sorted(zip(names, row.tolist(), strict=True), reverse=True)))
    assert by_row.publish() == by_map.publish()
    assert by_map.encode({"a": 1.0, "b": 2.0, "c": 3.0}).distance == by_row.encode([3, 1, 2]).distance
    with pytest.raises(BadRequest, match="unknown feature 'd'"):
        by_map.encode({"a": 1.0, "b": 2.0, "d": 3.0})
