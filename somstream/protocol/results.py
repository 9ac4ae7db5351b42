"""What the ops return, in process and through a client, and the same on the wire."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from msgspec import Struct

from somstream.protocol.arrays import is_packed, pack, to_list, unpack
from somstream.protocol.labels import label_array

_LABEL_FIELDS = {"label", "labels", "classes"}
_NAN_WHEN_MISSING = {"distance", "novelty", "confidence"}


def value_to_wire(name: str, value: Any, packed: bool) -> Any:
    """One field of a reply. Labels are always lists, and a missing number is nil."""
    if isinstance(value, np.ndarray):
        return pack(value) if packed and name not in _LABEL_FIELDS else to_list(value)
    if isinstance(value, list):
        return [value_to_wire(name, item, packed) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


class Result(Struct):
    """A reply's fields. One sample gives scalars, and a batch gives arrays with a row for each."""

    def to_wire(self, packed: bool = False) -> dict[str, Any]:
        optional = self.__struct_fields__[len(self.__struct_fields__) - len(self.__struct_defaults__) :]
        return {
            name: value_to_wire(name, value, packed)
            for name in self.__struct_fields__
            if (value := getattr(self, name)) is not None or name not in optional
        }

    @classmethod
    def from_wire(cls, reply: Mapping[str, Any]) -> Self:
        """The result of a reply that was asked to be packed. Unknown fields are ignored."""
        return cls(**{name: _from_wire(name, reply[name]) for name in cls.__struct_fields__ if name in reply})


def _from_wire(name: str, value: Any) -> Any:
    if is_packed(value):
        return unpack(value, name).copy()
    if isinstance(value, list):
        return label_array(value) if name in _LABEL_FIELDS else [_from_wire(name, item) for item in value]
    return math.nan if value is None and name in _NAN_WHEN_MISSING else value


class Encoded(Result):
    """The answer of `encode`. The fields after `novelty` are there when `with_` asks for them."""

    version: str
    code: Any
    distance: Any
    novelty: Any
    residual: Any = None
    missing: Any = None
    label: Any = None
    position: Any = None
    second: Any = None
    energy: Any = None
    coefficients: Any = None


class Classified(Result):
    """The answer of `classify`. `version` is None when the live model answered."""

    label: Any
    confidence: Any
    version: str | None
    seen: int
    novelty: Any = None
    scores: Any = None
    classes: Any = None


class Learned(Result):
    """The answer of `learn`. With `encode=True` it also has the samples' codes from just before."""

    seen: int
    duplicate: bool
    version: str | None = None
    code: Any = None
    distance: Any = None
    novelty: Any = None


class VersionInfo(Result):
    """A version, how many samples had been learned by then, and when that was, in Unix time."""

    version: str
    seen: int
    time: float


class Description(Struct):
    """The answer of `describe`. It holds plain values only, so it prints as JSON."""

    kind: str
    options: dict[str, Any]
    seen: int
    version: str | None
    pinned: str | None
    stats: dict[str, Any]
