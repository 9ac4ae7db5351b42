import numpy as np
import pandas as pd
import pytest

import somstream
from somstream.files.codebooks import codebook_finder, read_cod, write_codebook
from somstream.formats.versions import version_to_bytes
from tests.files.examples import small_map

LABELS = ["a", 3, None, "#", "a", "008"]
BOOK = small_map(
    features=tuple("abcdefgh"), lattice="hex", classes=("a", 3, "#", "008"), labels=np.array(LABELS, object)
)


def test_a_cod_file_gives_back_the_same_map(tmp_path):
    write_codebook(BOOK, tmp_path / "map.COD")
    assert (tmp_path / "map.COD").read_text().startswith("8 hexa 3 2 gaussian\n")
    kind, options = read_cod(tmp_path / "map.COD")
    copy = somstream.SOM(**options).codebook()
    assert (kind, copy.shape, copy.lattice, copy.features) == ("som", (2, 3), "hex", BOOK.features)
    assert copy.labels.tolist() == LABELS
    np.testing.assert_array_equal(copy.weights, BOOK.weights)
    np.testing.assert_array_equal(copy.scale, BOOK.scale)


def test_reads_the_codebooks_of_som_pak_and_lvq_pak(tmp_path):
    path = tmp_path / "a.cod"
    path.write_text("# trained\n1 rect 3 2 bubble \n" + "".join(f"{unit} \n" for unit in range(6)))
    kind, options = read_cod(path)
    assert (kind, options["shape"], options["neighborhood"], options["scale"]) == (
        "som",
        [2, 3],
        "bubble",
        "none",
    )
    path.write_text("2 lvq\r\n1 2 A\r\n3 4 7\r\n")
    kind, options = read_cod(path)
    assert (kind, options["weights"], options["labels"]) == ("lvq", [[1, 2], [3, 4]], ["A", 7])


@pytest.mark.parametrize(
    ("content", "message"),
    [("a,b\n", "must start with"), ("2 lvq\n1 x A\n", "line 2"), ("1 rect 2 2 bubble\n1\n", "header says 4")],
)
def test_a_faulty_cod_file_is_refused(tmp_path, content, message):
    (tmp_path / "a.cod").write_text(content)
    with pytest.raises(somstream.BadRequest, match=message):
        read_cod(tmp_path / "a.cod")


def test_what_cod_cannot_hold_is_refused_and_leaves_no_file(tmp_path):
    spaced = small_map((1,), classes=("inner race",), labels=np.array(["inner race"], object))
    for book, message in [(spaced, "inner race"), (small_map((2, 2, 2)), "1 or 2 axes")]:
        with pytest.raises(somstream.BadRequest, match=message):
            write_codebook(book, tmp_path / "a.cod")
    assert not list(tmp_path.iterdir())


def test_npz_needs_only_numpy_and_keeps_the_version(tmp_path):
    write_codebook(BOOK, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as arrays:
        assert arrays["version"] == BOOK.version
        assert arrays["labels"].tolist() == ["a", "3", "", "#", "a", "008"]
        np.testing.assert_array_equal(arrays["weights"], BOOK.weights)
    find = codebook_finder(tmp_path / "a.npz")
    assert version_to_bytes(find(BOOK.version)) == version_to_bytes(BOOK)
    with pytest.raises(somstream.UnknownVersion):
        find("k3f9c21e07b4")


def test_csv_has_a_row_for_each_code(tmp_path):
    write_codebook(BOOK, tmp_path / "a.csv")
    frame = pd.read_csv(tmp_path / "a.csv", index_col="code")
    np.testing.assert_array_equal(frame.loc[range(6), list(BOOK.features)], BOOK.weights)
    assert set(frame["version"]) == {BOOK.version}


def test_exports_name_the_columns_of_angles_and_categories(tmp_path):
    som = somstream.SOM(shape=2, features=["mode", "wind"], types={"wind": "angle"}, missing={"wind": [-1]})
    som.learn([["idle", 10], ["run", 20]] * 20)
    book = som.codebook(som.publish())
    for suffix in ("npz", "csv"):
        write_codebook(book, tmp_path / f"map.{suffix}")
    assert codebook_finder(tmp_path / "map.npz")(book.version).version == book.version
    assert list(pd.read_csv(tmp_path / "map.csv"))[2:] == ["mode=idle", "cos(wind)", "sin(wind)", "mode=run"]
    with pytest.raises(somstream.BadRequest, match=r"categories.*use \.npz"):
        write_codebook(book, tmp_path / "map.cod")


def test_a_cod_file_gives_back_boolean_labels(tmp_path):
    labels = [True, False, 1, 0, None, True]
    book = small_map(classes=(True, False, 1, 0), labels=np.array(labels, object))
    write_codebook(book, tmp_path / "map.cod")
    assert repr(read_cod(tmp_path / "map.cod")[1]["labels"]) == repr(labels)
