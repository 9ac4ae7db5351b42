import io
import math
import wave
from types import SimpleNamespace

import numpy as np

from somstream import Codebook
from somstream.files.tables.source import ReadOptions
from somstream.files.tables.table import read_table
from somstream.formats.versions import with_name


def read(folder, content, **flags):
    """The table in a file with this text or these bytes."""
    path = folder / "table"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    notes = []
    rows = read_table(path, ReadOptions(**flags), notes.append, max_rows=10**6)
    samples, labels = rows.batch.samples, rows.batch.labels
    return SimpleNamespace(
        values=samples.values, features=samples.features, labels=labels, times=rows.time_columns, notes=notes
    )


def wav_bytes(signal, rate=8000, width=2):
    """A PCM recording of values from -1 to 1, written by the standard library."""
    levels = (np.reshape(signal, (len(signal), -1)) * 2**31).astype("<i4")
    samples = levels.view(np.uint8).reshape(-1, 4)[:, -width:] ^ (128 if width == 1 else 0)
    file = io.BytesIO()
    with wave.open(file, "wb") as recording:
        recording.setparams((levels.shape[1], width, rate, 0, "NONE", ""))
        recording.writeframes(samples.tobytes())
    return file.getvalue()


def small_map(shape=(2, 3), **fields):
    """A named codebook of random weights."""
    units = math.prod(shape)
    weights = np.random.default_rng(0).normal(size=(units, 8))
    usual = {"scale": np.arange(1.0, 9), "hits": np.ones(units, np.int64), "lattice": "rect", "wrap": False}
    return with_name(Codebook(kind="som", seen=5, shape=shape, weights=weights, **usual | fields))
