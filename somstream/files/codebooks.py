"""A version in the forms that other programs read: .cod, .npz and CSV."""

import io
import json
import math
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from somstream.files.pak import pak_header, pak_rows
from somstream.files.spelling import Notation, read_label
from somstream.files.text import Input, Lines, read_lines
from somstream.files.writer import Column, matrix_columns, write_csv
from somstream.formats.atomic import written_atomically
from somstream.formats.model_file import SavedModel
from somstream.formats.versions import version_from_bytes, version_to_bytes, with_name
from somstream.protocol.arrays import Array
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, Damaged, UnknownVersion
from somstream.protocol.labels import BOOLEANS
from somstream.protocol.options import LvqOptions

# A comment to other programs, which keeps the options that the format has no place for.
_OPTIONS_COMMENT = "# somstream options: "


def write_codebook(codebook: Codebook, path: str | os.PathLike[str]) -> None:
    """Write a version in the form that the suffix names, which is one of `CODEBOOK_SUFFIXES`."""
    with written_atomically(path) as file:
        file.write(_FORMS[Path(path).suffix.lower()](codebook))


def read_cod(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """The kind and options that create a model from a SOM_PAK or LVQ_PAK codebook."""
    with Input(path) as file:
        lines = Lines("".join(block.text for block in read_lines(file)), 1)
    header = pak_header(lines)
    if header is None:
        raise BadRequest(f"{file.name} must start with a line such as '5 hexa 12 8 bubble' or '20 lvq'")
    rows, notation, weights = pak_rows(lines, header), Notation(), []
    for row in rows:
        numbers = [notation.read(value) for value in row.values]
        if len(numbers) < header.dim or not all(n is not None and math.isfinite(n) for n in numbers):
            raise BadRequest(f"{file.name}, line {row.line}: a unit needs {header.dim} numbers")
        weights.append(numbers)
    if not rows:
        raise BadRequest(f"{file.name} has no units")
    options = {"scale": "none", **_commented_options(lines, file.name), "weights": weights}
    if any(row.label for row in rows):
        texts = [row.label or "" for row in rows]
        options["labels"] = [BOOLEANS.get(text.lower(), read_label(text)) for text in texts]
    if header.topology in (None, "lvq") or header.shape is None:
        return "lvq", {**options, "units": max(len(rows), LvqOptions().units)}
    if len(rows) != math.prod(header.shape):
        raise BadRequest(f"{file.name} has {len(rows)} units; its header says {math.prod(header.shape)}")
    return "som", {
        "shape": list(header.shape),
        "lattice": "hex" if header.topology == "hexa" else "rect",
        "neighborhood": header.neighborhood or "gaussian",
        **options,
    }


def codebook_finder(path: str | os.PathLike[str]) -> Callable[[str], Codebook]:
    """A function that gives the versions in an exported model or .npz file, by name."""
    if Path(path).suffix.lower() in (".cod", ".csv"):
        raise BadRequest(f"{path} names no version; use an exported model, or a version exported as .npz")
    data = Path(path).read_bytes()
    if data.startswith(b"PK"):
        codebook = _read_npz(data, str(path))
        versions = {with_name(codebook).version: version_to_bytes(codebook)}
    else:
        versions = SavedModel.from_bytes(data, str(path)).versions

    def find(version: str) -> Codebook:
        if version not in versions:
            raise UnknownVersion(f"{path} does not hold version {version!r:.40}")
        return version_from_bytes(versions[version], str(path))

    return find


def _commented_options(lines: Lines, name: str) -> dict[str, Any]:
    for number, line in lines.numbered():
        if line.startswith(_OPTIONS_COMMENT):
            try:
                return msgspec.json.decode(line.removeprefix(_OPTIONS_COMMENT), type=dict[str, Any])
            except msgspec.DecodeError as error:
                raise BadRequest(f"{name}, line {number}: {error}") from None
    return {}


def _cod(codebook: Codebook) -> bytes:
    shape = codebook.shape or ()
    if codebook.weights is None or len(shape) > 2:
        raise BadRequest("a .cod file holds an LVQ, or a SOM of 1 or 2 axes; use .npz")
    if codebook.parts is not None:
        raise BadRequest("a .cod file cannot hold angles, categories or added features; use .npz")
    layout = "lvq"
    if shape:
        rows, columns = (1, *shape)[-2:]
        layout = f"{'hexa' if codebook.lattice == 'hex' else 'rect'} {columns} {rows} gaussian"
    options = {
        "features": codebook.features,
        "missing": codebook.missing,
        "scale": codebook.scale.tolist() if (codebook.scale != 1).any() else None,
        "distance": codebook.distance,
        "shape": codebook.shape,
        "wrap": codebook.wrap,
    }
    lines = [
        f"{codebook.dim} {layout}",
        f"# somstream version: {codebook.version}",
        _OPTIONS_COMMENT + json.dumps({name: value for name, value in options.items() if value}),
    ]
    for weights, label in zip(codebook.weights.tolist(), _label_texts(codebook), strict=True):
        if label and label.split() != [label]:
            raise BadRequest(f"a .cod file cannot hold the label {label!r}; relabel it without spaces")
        lines.append(" ".join([*map(repr, weights), label]).rstrip())
    return "\n".join([*lines, ""]).encode()


def _label_texts(codebook: Codebook) -> list[str]:
    labels = [None] * codebook.units if codebook.labels is None else codebook.labels.tolist()
    return ["" if label is None else str(label) for label in labels]


def _npz(codebook: Codebook) -> bytes:
    fields = {name: value for name, value in msgspec.structs.asdict(codebook).items() if value is not None}
    if codebook.labels is not None:
        fields["labels"] = codebook.labels.tolist()
    arrays: dict[str, Any] = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    # JSON keeps the types of labels, which an array could do only by pickling them.
    arrays["json"] = json.dumps({name: value for name, value in fields.items() if name not in arrays})
    arrays |= {name: fields[name] for name in ("version", "features", "columns", "shape") if name in fields}
    if codebook.labels is not None:
        arrays["labels"] = _label_texts(codebook) if codebook.labels.dtype == object else codebook.labels
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def _read_npz(data: bytes, name: str) -> Codebook:
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            return Codebook.from_wire({**arrays, **json.loads(arrays["json"].item())})
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise Damaged(f"{name} is not a version that somstream exported: {error}") from None


def _csv(codebook: Codebook) -> bytes:
    rank = 1 if codebook.bases is None else codebook.bases.shape[1]
    vectors: Array = codebook.weights if codebook.bases is None else codebook.bases.reshape(-1, codebook.dim)
    codes = np.arange(codebook.units).repeat(rank)
    columns: list[Column] = [("version", codebook.version), ("code", codes)]
    if codebook.bases is not None:
        columns.append(("basis", np.tile(np.arange(rank), codebook.units)))
    if codebook.labels is not None:
        columns.append(("label", codebook.labels[codes]))
    file = io.BytesIO()
    names = codebook.columns or codebook.features
    write_csv(file, [columns + matrix_columns("" if names else "x", vectors, names)])
    return file.getvalue()


_FORMS = {".cod": _cod, ".npz": _npz, ".csv": _csv}
CODEBOOK_SUFFIXES = tuple(_FORMS)
