"""Labels: strings, integers or booleans, which keep their type. None means that there is none."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from somstream.protocol.arrays import Array, is_packed, unpack
from somstream.protocol.errors import BadRequest
from somstream.protocol.limits import MAX_NAME_LENGTH

Label = str | int | bool
LabelKey = Hashable
"""A label as the key of a dict or a set, where Python would take True for 1."""
BOOLEANS = {"true": True, "false": False}


def label_key(label: Label | None) -> LabelKey:
    return (label,) if type(label) is bool else label


def label_keys(labels: Sequence[Label | None]) -> Sequence[LabelKey]:
    return list(map(label_key, labels)) if bool in set(map(type, labels)) else labels


def label_of(key: LabelKey) -> Any:
    return key[0] if type(key) is tuple else key


def distinct_labels(labels: Iterable[Label | None]) -> list[Label]:
    """In the order in which they first come, and without None."""
    return [label_of(key) for key in dict.fromkeys(label_keys(list(labels))) if key is not None]


def places_of(classes: Sequence[Label]) -> dict[LabelKey, int]:
    """Each class's index by its key, and -1 for None."""
    return {key: place for place, key in enumerate(label_keys([None, *classes]), -1)}


def as_name(text: str, where: str) -> str:
    """`text`, if it can be stored as a label or a feature's name."""
    if len(text) > MAX_NAME_LENGTH:
        raise BadRequest(f"{where} has {len(text)} characters; the most is {MAX_NAME_LENGTH}")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BadRequest(f"{where} is not valid Unicode") from None
    return str(text)


def as_label(value: object, where: str) -> Label | None:
    """One label. A whole float is an integer and NaN is none, as in a column of numbers with gaps."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return as_name(value, where)
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool):
        return value
    if type(value) is int and -(2**63) <= value < 2**63:
        return value
    raise BadRequest(f"{where} is {value!r:.40}; a label is a string, a 64-bit integer or a boolean")


def as_labels(y: Any, count: int, field: str = "y") -> list[Label | None]:
    """One label for each of `count` samples or episodes."""
    if count == 1 and (type(y) is bool or (type(y) is int and -(2**63) <= y < 2**63)):
        return [y]
    if count == 1 and isinstance(y, (str, int, np.generic)):
        return [as_label(y, field + "[0]")]
    if is_packed(y):
        y = unpack(y, field)
    elif hasattr(y, "to_numpy"):
        y = np.where(y.isna(), None, y.to_numpy(object))
    if isinstance(y, np.ndarray):
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
        if y.ndim > 1:
            raise BadRequest(f"{field} has shape {list(y.shape)}; give one label for each sample")
        y = y.tolist()
    values = y if isinstance(y, list | tuple | range) else [y]
    if len(values) != count:
        raise BadRequest(f"{field} has {len(values)} labels for {count} samples")
    if set(map(type, values)) <= {str, int, bool, type(None)}:
        distinct = dict.fromkeys(values)
        try:
            for value in distinct:
                as_label(value, field)
            return list(values)
        except BadRequest:
            pass  # The slow way names the row.
    return [as_label(value, f"{field}[{row}]") for row, value in enumerate(values)]


def label_text(label: object) -> str:
    """A label as the key of a map, which on the wire is text. Each language spells booleans its own way."""
    text = str(label)
    return text.lower() if text.lower() in BOOLEANS else text


def label_array(labels: Sequence[Label | None]) -> Array:
    """An array of integers or of booleans if all the labels are, and otherwise of objects."""
    types = set(map(type, labels))
    return np.array(labels, np.int64 if types == {int} else bool if types == {bool} else object)
