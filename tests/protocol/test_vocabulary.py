import numpy as np
import pandas as pd
import pytest

import somstream
from somstream.protocol.arrays import pack, unpack
from somstream.protocol.inputs import as_samples
from somstream.protocol.labels import as_labels
from somstream.protocol.options import parse_options
from somstream.protocol.samples import require_numbers


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([[1, 2], [3]], "row 1, has 1 values; row 0 has 2"),
        ([[1, 2], 3], "row 1, is not a list"),
        ([[1], b"a"], "row 1, is not a list"),
        ([1, "2"], "feature 1, is '2', not a number"),
        ([[[1]]], "is a list, not a number"),
        ([1j], "is a complex"),
        ([10**400], "out of range"),
        ({"a": "high"}, "feature 'a', is 'high'"),
        ({1: 2}, "list of strings"),
        ([{"a": 1}, [1]], "row 1, is not a map"),
        (pd.DataFrame({"a": [1], "site": ["x"]}), "feature 'site', is 'x'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "'a' is named twice"),
        (np.zeros((1, 1, 1)), "3 axes"),
        ([[]], "no values"),
        ("text", "must be a sample"),
        ({"dtype": "<f4", "shape": [2], "data": b"abc"}, "has 3 bytes; shape .2. of <f4 needs 8"),
        ({"dtype": "|O", "shape": [1], "data": bytes(8)}, "dtype"),
        ({"dtype": "<f4", "shape": [-1], "data": b""}, "shape"),
    ],
)
def test_malformed_samples_are_refused_with_the_cause(x, message):
    with pytest.raises(somstream.BadRequest, match=message):
        require_numbers(as_samples(x))


def test_absent_names_and_gaps_are_missing():
    samples = as_samples([{"b": 1}, {"a": None, "b": 2.5}])
    assert samples.features == ("a", "b")
    np.testing.assert_equal(samples.values, [[np.nan, 1], [np.nan, 2.5]])
    frame = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [True, False]})
    np.testing.assert_equal(as_samples(frame).values, [[1, 1], [np.nan, 0]])


def test_features_may_be_called_dtype_shape_and_data():
    assert as_samples({"dtype": 1, "shape": 2, "data": 3}).features == ("data", "dtype", "shape")


def test_a_packed_array_comes_back():
    array = np.arange(6, dtype=">i2").reshape(2, 3).T
    assert unpack(pack(array)).tolist() == array.tolist()


def test_labels_from_a_column_with_gaps():
    assert as_labels(pd.Series([1, None, 3]), 3) == [1, None, 3]
    for label in (1.5, 2**63, b"x", "x" * 257, "\ud800"):
        with pytest.raises(somstream.BadRequest, match=r"y\[1\]"):
            as_labels([0, label], 2)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("tree", {}, "one of som, lvq, assom"),
        ("som", {"units": 4}, "'units' does not apply to som"),
        ("som", {"rate": 0.1}, "rate does not apply to the auto rule"),
        ("som", {"shape": [0, 4]}, "option shape"),
        ("som", {"sigma": float("nan")}, "option sigma"),
        ("som", {"shape": [4], "lattice": "hex"}, "2 axes"),
        ("som", {"distance": "cosine", "scale": "auto"}, "unscaled"),
        ("som", {"dim": 3, "scale": [1, 2]}, "scale has 2 features"),
        ("som", {"weights": [[1]]}, "has 256 units"),
        ("lvq", {"weights": [[1]]}, "needs option labels"),
    ],
)
def test_wrong_options_are_refused_with_the_cause(kind, options, message):
    with pytest.raises(somstream.BadRequest, match=message):
        parse_options(kind, options)


def test_a_model_past_the_limits_is_refused_before_it_is_built():
    with pytest.raises(somstream.TooLarge, match="units"):
        somstream.SOM(shape=(10**6, 10**6))


def test_an_unknown_error_code_is_kept():
    error = somstream.Error.from_wire({"code": "novel", "message": "so", "expected": 3})
    assert (error.code, str(error), error.details) == ("novel", "so", {"expected": 3})
