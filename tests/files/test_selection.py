"""Which columns are used, for a new model and for one that exists."""

import numpy as np
import pytest

from somstream import BadRequest
from somstream.files import text
from somstream.files.tables.choice.selection import ModelNeeds
from somstream.files.tables.source import ReadOptions
from somstream.files.tables.table import Table
from tests.files.examples import read

LOG = "n,timestamp,T,cycle_time,site,spare,state\n" + "".join(
    f"{row + 1},{45000 + row / 24},{20 + row % 7}.5,{row * 7 % 5},{'ab'[row % 2]},,{row % 2}\n"
    for row in range(30)
)


def first_samples(tmp_path, content, wanted, **flags):
    (tmp_path / "t").write_text(content)
    with text.Input(tmp_path / "t") as source:
        table = Table(source, ReadOptions(**flags), print)
        return next(table.batches(lambda _, rows: table.select(wanted, rows)))[None].batch.samples


def test_says_what_it_used_and_left_out(tmp_path):
    result = read(tmp_path, LOG)
    assert result.notes[:2] == [
        "Using 3 columns: 'T', 'cycle_time', 'state'.",
        "Left out: 'n' (row number), 'timestamp' (time), 'site' (text), 'spare' (empty).",
    ]
    assert [note.split()[1] for note in result.notes if "looks like labels" in note] == ["'site'", "'state'"]


@pytest.mark.parametrize(
    ("flags", "features"),
    [
        ({"columns": ("state,t",)}, ("state", "T")),
        ({"columns": ("n", "3-4")}, ("n", "T", "cycle_time")),
        ({"ignore": ("Cycle Time",)}, ("T", "state")),
        ({"label": "-1"}, ("T", "cycle_time")),
    ],
)
def test_flags_choose_by_name_or_number(tmp_path, flags, features):
    assert read(tmp_path, LOG, **flags).features == features


@pytest.mark.parametrize("flags", [{"columns": ("T,flow",)}, {"ignore": ("flow",)}, {"label": "flow"}])
def test_a_mistyped_column_is_named(tmp_path, flags):
    with pytest.raises(BadRequest, match="there is no column 'flow'; the columns are 'n', "):
        read(tmp_path, LOG, **flags)


def test_labels_keep_their_spelling(tmp_path):
    cells = ["8", "8.0", "008", "NA", "None", "", "-3", "1.5", "'=a", "9" * 19]
    result = read(tmp_path, "x,y\n" + "".join(f"1,{cell}\n" for cell in cells), label="y")
    assert result.labels == [8, 8, "008", "NA", "None", None, -3, "1.5", "=a", "9" * 19]


def test_a_sensor_that_starts_late_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    result = read(tmp_path, "a,b\n" + "1,\n" * 50 + "1,7\n")
    assert result.values[-1].tolist() == [1, 7]


def test_numbers_in_a_column_that_was_left_out_are_not_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    with pytest.raises(BadRequest, match="line 51: column 2 has a number, but was left out as empty"):
        read(tmp_path, "1,,3\n" * 50 + "1,2,3\n")


def test_features_are_matched_by_name(tmp_path):
    samples = first_samples(tmp_path, "B,extra,id\n2,9,1\n", ModelNeeds(["id", "b"], 2))
    assert (samples.features, samples.values.tolist()) == (("id", "b"), [[1, 2]])


def test_an_absent_feature_is_named_with_the_unknown_column(tmp_path):
    with pytest.raises(BadRequest, match=r"feature 'flow'; .* column 'flwo'"):
        first_samples(tmp_path, "a,flwo\n1,2\n", ModelNeeds(["a", "flow"], 2))
    assert first_samples(
        tmp_path, "a,flwo\n1,2\n", ModelNeeds(["a", "flow"], 2), columns=("a",)
    ).features == ("a",)


def test_unnamed_columns_go_by_position(tmp_path):
    samples = first_samples(tmp_path, "5,,7\n6,,9\n", ModelNeeds(["a", "b", "c"], 3))
    assert samples.features is None
    np.testing.assert_array_equal(samples.values, [[5, np.nan, 7], [6, np.nan, 9]])
    with pytest.raises(BadRequest, match=r"3 columns of numbers .* has 2 features"):
        first_samples(tmp_path, "5,1,7\n", ModelNeeds(None, 2, takes_names=False))
