"""What the ops return, in process and through a client, and the same on the wire."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from somstream.protocol.arrays import is_packed, pack, plain_scalar, to_list, unpack
from somstream.protocol.labels import distinct_labels, label_array, label_keys, places_of
from somstream.protocol.limits import Limits

_LABEL_FIELDS = {"label", "labels", "classes"}
_ARRAYS = (np.ndarray,)
_NEVER_CONVERTED = {int, str, bool}
_NAN_WHEN_MISSING = {"distance", "novelty", "confidence"}


def value_to_wire(name: str, value: Any, packed: bool) -> Any:
    """One field of a reply. Labels are always lists, and a missing number is nil."""
    if isinstance(value, np.ndarray):
        if value.dtype == object and name not in _LABEL_FIELDS:  # Decoded samples that have categories.
            return (value if packed else np.where(value == value, value, None)).tolist()  # type: ignore[call-overload]
        return pack(value) if packed and name not in _LABEL_FIELDS else to_list(value)
    if isinstance(value, list):
        return [value_to_wire(name, item, packed) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


class Result(Struct, omit_defaults=True):
    """A reply's fields. One sample gives scalars, and a batch gives arrays with a row for each."""

    def to_wire(self, packed: bool = False) -> dict[str, Any]:
        """The fields that are set. Every reply comes this way, so plain values take a shortcut."""
        fields: dict[str, Any] = msgspec.to_builtins(self, builtin_types=_ARRAYS, enc_hook=plain_scalar)
        for name, value in fields.items():
            kind = type(value)
            if kind not in _NEVER_CONVERTED and (kind is not float or value != value):
                fields[name] = value_to_wire(name, value, packed)
        return fields

    @classmethod
    def from_wire(cls, reply: Mapping[str, Any]) -> Self:
        """The result of a reply that was asked to be packed. Unknown fields are ignored."""
        return cls(**{name: _from_wire(name, reply[name]) for name in cls.__struct_fields__ if name in reply})

    def rows_to_wire(self) -> list[dict[str, Any]]:
        """The answer to a batch as the fields for each sample. Its arrays must have a value for each."""
        fields = self.to_wire()
        columns = [value if type(value) is list else repeat(value) for value in fields.values()]
        return list(map(dict, map(zip, repeat(fields), zip(*columns, strict=False))))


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
    state: Any = None


class Classified(Result):
    """The answer of `classify`. `version` is None when the live model answered."""

    label: Any
    confidence: Any
    version: str | None
    seen: int
    novelty: Any = None
    scores: Any = None
    classes: Any = None
    reasons: Any = None


class Learned(Result):
    """The answer of `learn`. With `encode=True` it also has the samples' codes from just before."""

    seen: int
    duplicate: bool
    version: str | None = None
    code: Any = None
    distance: Any = None
    novelty: Any = None
    skipped: int | None = None
    """With `only_new`, how many rows were left out because they had been learned before."""

    def to_wire(self, packed: bool = False) -> dict[str, Any]:
        if self.version is None and self.skipped is None:  # The usual reply, to each of very many requests.
            return {"seen": self.seen, "duplicate": self.duplicate}
        return super().to_wire(packed)

    def with_codes(self, codes: Encoded) -> "Learned":
        return replace(
            self, version=codes.version, code=codes.code, distance=codes.distance, novelty=codes.novelty
        )


class PlainResult(Struct):
    """A result that has no arrays."""

    def to_wire(self, packed: bool = False) -> dict[str, Any]:
        return msgspec.structs.asdict(self)

    @classmethod
    def from_wire(cls, reply: Mapping[str, Any]) -> Self:
        return msgspec.convert(reply, cls)


class VersionInfo(PlainResult):
    """A version, how many samples had been learned by then, and when that was, in Unix time."""

    version: str
    seen: int
    time: float


class Description(PlainResult):
    """The answer of `describe`. It holds plain values only, so it prints as JSON."""

    kind: str
    options: dict[str, Any]
    seen: int
    version: str | None
    pinned: str | None
    stats: dict[str, Any]


class Offer(PlainResult):
    """A file that the daemon has prepared for `download`."""

    transfer: str
    size: int


class Pong(PlainResult):
    """The answer of `ping`. `events` is where the daemon's event socket is bound, if it has one."""

    protocol: int
    release: str
    limits: Limits
    events: str | None = None
    state: str = "ready"
    state_id: str | None = None
    """The same for all daemons that name one database."""

    @classmethod
    def from_wire(cls, reply: Mapping[str, Any]) -> Self:
        """A later release may list limits that this one does not know."""
        known = {name: value for name, value in reply["limits"].items() if name in Limits.__struct_fields__}
        return super().from_wire({**reply, "limits": known})


R = TypeVar("R", bound=Result)


def join(results: Sequence[R]) -> R:
    """The answers to the parts of a batch as one. What is not given by row comes from the first."""
    first = results[0]
    if len(results) == 1:
        return first
    if isinstance(first, Classified) and first.scores is not None:
        _share_classes([result for result in results if isinstance(result, Classified)])
    for name in first.__struct_fields__:
        values = [getattr(result, name) for result in results]
        if isinstance(values[0], list):
            setattr(first, name, list(chain.from_iterable(values)))
        elif isinstance(values[0], np.ndarray) and name != "classes":
            # NumPy would turn one part's True into another's 1.
            is_mixed = name in _LABEL_FIELDS and len({value.dtype for value in values if len(value)}) > 1
            setattr(first, name, np.concatenate(values, dtype=object if is_mixed else None))
    return first


def _share_classes(results: Sequence[Classified]) -> None:
    """Give all scores the same columns, as a live model may gain or lose a class between parts."""
    classes = distinct_labels(chain.from_iterable(result.classes.tolist() for result in results))
    column = places_of(classes)
    for result in results:
        if (own := [column[key] for key in label_keys(result.classes.tolist())]) != list(range(len(classes))):
            scores = np.zeros((len(result.scores), len(classes)), result.scores.dtype)
            scores[:, own] = result.scores
            result.scores, result.classes = scores, label_array(classes)
