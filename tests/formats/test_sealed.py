import msgpack
import numpy as np
import pytest

import somstream
from somstream.formats import model_file, versions
from somstream.formats.sealed import seal, unseal
from somstream.models import from_bytes
from somstream.protocol.arrays import pack


@pytest.fixture
def som():
    som = somstream.SOM(shape=2, missing={0: [-1]})
    som.learn(np.arange(20.0).reshape(10, 2))
    return som


def test_every_flipped_byte_of_stored_data_is_noticed():
    data = seal({"values": np.arange(3.0)}, 1)
    for place in range(len(data)):
        with pytest.raises(somstream.Damaged):
            unseal(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :], 1, "it")


@pytest.mark.parametrize("size", [10, 20_000, 100_000])
def test_stored_data_is_plain_msgpack_whether_or_not_it_is_written_in_pieces(size):
    document = {"nested": {"values": np.arange(float(size)), "more": np.zeros(size)}, "raw": bytes(3 * size)}
    assert seal(document, 1)[16:] == msgpack.packb(document, default=pack)


def test_an_older_format_is_read_and_a_newer_refused():
    assert unseal(seal("old", 1), 2, "it") == "old"
    with pytest.raises(somstream.Conflict, match=r"format 3.*up to 2; upgrade"):
        unseal(seal("new", 3), 2, "it")


def test_a_higher_format_renames_no_version(som, monkeypatch):
    codebook = som.codebook()
    before = versions.version_to_bytes(codebook)
    monkeypatch.setattr(versions, "VERSION_FORMAT", 7)
    after = versions.version_to_bytes(codebook)
    assert after != before
    assert {versions.version_from_bytes(data).version for data in (before, after)} == {codebook.version}


def test_one_format_can_rise_alone(som, monkeypatch):
    before = model_file.SavedModel.from_bytes(som.to_bytes())
    monkeypatch.setattr(model_file, "MODEL_FILE_FORMAT", 7)
    data = som.to_bytes()
    assert model_file.SavedModel.from_bytes(data) == before
    monkeypatch.undo()
    with pytest.raises(somstream.Conflict, match="format 7"):
        from_bytes(data)
