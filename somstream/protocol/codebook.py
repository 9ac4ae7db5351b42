"""A version: a frozen copy of all that a model needs to answer."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct

from somstream.protocol.arrays import Array, is_packed, unpack
from somstream.protocol.errors import BadRequest
from somstream.protocol.labels import Label, label_array, label_keys
from somstream.protocol.lattice import Lattice
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.options import FeatureType, Placeholders, Shape, by_index
from somstream.protocol.results import value_to_wire

_ARRAY_TYPES = {
    "scale": np.float64,
    "hits": np.int64,
    "weights": np.float64,
    "bases": np.float64,
    "projection": np.float64,
    "thresholds": np.float64,
    "votes": np.float64,
    "credit": np.float64,
    "calibration": np.float64,
    "blend": np.float64,
    "class_counts": np.int64,
    "class_weight": np.float64,
    "curve_frame": np.float64,
    "curves": np.float32,
    "contexts": np.uint8,
    "monitor": np.uint8,
}

Part = tuple[int, str | None]
"""What a column holds: a feature's index, and "cos" or "sin" of an angle, a category's word, or else None."""


def first_parts(count: int, types: Mapping[int, FeatureType]) -> tuple[Part, ...]:
    """The columns of features that have had no value yet."""
    return tuple(
        (feature, part)
        for feature in range(count)
        for part in ((None,) if types.get(feature, "category") == "category" else ("cos", "sin"))
    )


def parts_fit(parts: tuple[Part, ...], types: Mapping[int, FeatureType], count: int) -> bool:
    """Whether `count` features of these types can have become these columns."""
    by_feature: dict[int, list[str | None]] = {}
    for feature, part in parts:
        by_feature.setdefault(feature, []).append(part)

    def fits(kind: FeatureType | None, own: list[str | None]) -> bool:
        if kind == "category" and None not in own:
            return len(set(own)) == len(own)
        return own == ([None] if kind in (None, "category") else ["cos", "sin"])

    return bool(parts) and all(0 <= at < count and fits(types.get(at), own) for at, own in by_feature.items())


class Codebook(Struct, kw_only=True, omit_defaults=True):
    """Everything that it takes to encode, decode and classify, in the user's units.

    Its arrays have `dim` columns. Those are the user's features, unless `columns` names others.
    """

    version: str = ""
    """A hash of the other fields. Empty for a view of the live model."""
    kind: Literal["som", "lvq", "assom"]
    seen: Annotated[int, Meta(ge=0, le=2**62)]
    features: tuple[str, ...] | None = None
    ordered: bool = True
    """False if the features came from a map, so that unnamed columns are refused."""
    types: dict[str, FeatureType] | None = None
    missing: dict[str, Placeholders] | None = None
    """As the options of these names. `types` also has the categories that were not declared."""
    columns: tuple[str, ...] | None = None
    """[dim]: the columns that the features became, such as `heat`, `cos(wind)` and `mode=idle`."""
    parts: tuple[Part, ...] | None = None
    """[dim]: the same, for programs. A feature that was added, and has had no value, has no column."""
    distance: Literal["euclidean", "cosine", "subspace"] = "euclidean"
    scale: Any
    """[dim]: what each feature's difference is divided by."""
    weights: Any = None
    """[units, dim]"""
    projection: Any = None
    """[rank, dim]: a learned metric, applied after the scale."""
    bases: Any = None
    """[units, rank, dim], with orthonormal rows."""
    center: bool = False
    """Whether each sample's own mean is subtracted before it meets the bases."""
    signal: dict[str, int | float] | None = None
    """How a raw signal is cut into episodes or spectra: window, hop, episode and sample_rate."""
    shape: Shape | None = None
    lattice: Literal["rect", "hex"] | None = None
    wrap: bool | None = None
    hits: Any
    """[units]: how many of the remembered samples each unit wins."""
    thresholds: Any = None
    """[dim]: the distance at which novelty is 1, by the number of features that are missing."""
    contexts: Any = None
    """[bytes]: the values that rule out each word of a category, in a form that only an `Encoder` reads."""
    classes: tuple[Label, ...] = ()
    labels: Any = None
    """[units]: each unit's class, or None where it has none."""
    votes: Any = None
    """[entries, 3]: a unit, an index into `classes`, and how many of that class the unit wins."""
    credit: Any = None
    """[units]: the weight of each prototype in a vote."""
    power: Annotated[float, Meta(ge=0, le=1000)] | None = None
    """How fast a prototype's vote fades with its distance. None if the nearest decides alone."""
    calibration: Any = None
    """[points, 2]: the winning class's share of a vote, and the chance that it is then right."""
    blend: Any = None
    """[4]: how much the vote, the curves and the prior count in the scores, and the share of noise."""
    class_counts: Any = None
    class_weight: Any = None
    """[classes]: the samples of each that were learned, and what its score is multiplied by."""
    curve_frame: Any = None
    curves: Any = None
    """[3, dim] and [rows, classes]: a curve of each column, in a form that only an `Encoder` reads."""
    monitor: Any = None
    """[bytes]: what is normal, the margin and the acceptances, in a form that only `scan` reads."""

    @property
    def dim(self) -> int:
        return len(self.scale)

    @property
    def feature_count(self) -> int:
        """How many values one of the user's samples has."""
        if self.parts is None:
            return self.dim
        return len(self.features) if self.features else 1 + max(feature for feature, _ in self.parts)

    @property
    def units(self) -> int:
        return len(self.hits)

    @property
    def weight_count(self) -> int:
        return int((self.weights if self.bases is None else self.bases).size)

    @property
    def grid(self) -> Lattice | None:
        """The geometry of the lattice, for the kinds that have one."""
        return None if self.shape is None else Lattice(self.shape, self.lattice == "hex", bool(self.wrap))

    def to_wire(self, packed: bool = False) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self).items()
        return {
            name: value_to_wire(name, value, packed)
            for name, value in fields
            if value is not None or name in ("features", "labels", "thresholds")
        }

    @classmethod
    def from_wire(cls, reply: Mapping[str, Any]) -> Self:
        """The codebook in a reply, packed or not. Unknown fields are ignored."""
        try:
            codebook = msgspec.convert(reply, cls)
            for name, dtype in _ARRAY_TYPES.items():
                if (value := getattr(codebook, name)) is not None:
                    array = unpack(value, name) if is_packed(value) else value
                    setattr(codebook, name, np.array(array, dtype, order="C"))
            if codebook.labels is not None:
                codebook.labels = label_array(msgspec.convert(codebook.labels, list[Label | None]))
        except (msgspec.ValidationError, ValueError, TypeError, OverflowError) as error:
            raise BadRequest(f"not a codebook: {error}") from None
        codebook.check()
        return codebook

    def check(self) -> None:
        """Refuse arrays that do not fit together, which the kernels would read past."""
        _require_shape("scale", self.scale, (None,))
        _require_shape("hits", self.hits, (None,))
        units, dim, subspace = self.units, self.dim, self.distance == "subspace"
        classes = len(self.classes)
        _require_shape(
            *(
                ("bases", self.bases, (units, None, dim))
                if subspace
                else ("weights", self.weights, (units, dim))
            )
        )
        optional = {
            "projection": (None, dim),
            "thresholds": (dim,),
            "contexts": (None,),
            "labels": (units,),
            "votes": (None, 3),
            "credit": (units,),
            "calibration": (None, 2),
            "monitor": (None,),
            "blend": (4,),
            "class_weight": (classes,),
            "curves": (None, classes),
        }
        if self.blend is not None:
            _require_shape("class_counts", self.class_counts, (classes,))
            _require_shape("curve_frame", self.curve_frame, (3, dim))
        for name, shape in optional.items():
            if (array := getattr(self, name)) is not None:
                _require_shape(name, array, shape)
        self._check_columns()
        labels = set() if self.labels is None else set(label_keys(self.labels.tolist())) - {None}
        faults = {
            "kind does not fit distance": subspace != (self.kind == "assom"),
            "scale must be positive": (self.scale < 1e-100).any(),
            "hits must not be negative": (self.hits < 0).any(),
            "thresholds must be positive": self.thresholds is not None and (self.thresholds <= 0).any(),
            "features must name every column": self.features is not None
            and len(self.features) != self.feature_count,
            "shape must hold every unit": self.kind != "lvq"
            and (self.grid is None or self.grid.units != units),
            "a hex lattice has 2 axes": self.lattice == "hex" and len(self.shape or ()) != 2,
            "labels must be among classes": not labels <= set(label_keys(self.classes)),
            "a blend needs a power, and class_counts of some samples": self.blend is not None
            and (
                self.power is None
                or self.class_counts.min() < 0
                or not 0 < self.class_counts.sum(dtype=float) < 2**62
            ),
            "class_weight must be positive": self.class_weight is not None and (self.class_weight <= 0).any(),
            "votes must name units and classes": self.votes is not None
            and ((self.votes < 0).any() or (self.votes[:, :2] >= (units, classes)).any()),
        }
        for message, fault in faults.items():
            if fault:
                raise BadRequest(message)

    def _check_columns(self) -> None:
        if self.parts is None:
            if self.types or self.columns:
                raise BadRequest("types and columns need parts")
        elif not len(self.parts) == len(self.columns or ()) == self.dim or self.distance != "euclidean":
            raise BadRequest("columns and parts must name every column, under Euclidean distance")
        elif not self.features and self.feature_count > self.dim:
            raise BadRequest("a feature with no name must have a column")
        count = self.feature_count
        by_index(self.missing, "missing", self.features, count)
        if self.parts and not parts_fit(
            self.parts, by_index(self.types, "types", self.features, count), count
        ):
            raise BadRequest("parts must fit types")


def _require_shape(name: str, array: Array | None, shape: tuple[int | None, ...]) -> None:
    """None in `shape` stands for any length but zero."""
    if (
        array is None
        or array.ndim != len(shape)
        or not array.size
        or any(wanted not in (None, length) for wanted, length in zip(shape, array.shape, strict=True))
    ):
        raise BadRequest(f"{name} is absent or has the wrong shape")
    if array.dtype.kind == "f" and not (np.abs(array) < np.float64(MAX_MAGNITUDE**5)).all():
        raise BadRequest(f"{name} is not finite")
