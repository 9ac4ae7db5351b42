"""The options of each kind of model, their defaults, and the checks between them."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypedDict, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import ArrayLike

from somstream.protocol.arrays import is_packed, unpack
from somstream.protocol.errors import BadRequest
from somstream.protocol.incidents import MOST_FEATURES
from somstream.protocol.inputs import as_features
from somstream.protocol.labels import Label, as_label, as_labels, label_text
from somstream.protocol.limits import MAX_MAGNITUDE, Count
from somstream.protocol.samples import listed

Positive = Annotated[float, Meta(ge=1 / MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Reading = Annotated[float, Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Width = Annotated[float, Meta(ge=0, le=1e6)]
Rate = Annotated[float, Meta(ge=0, le=1)]
HalfLife = Annotated[float, Meta(ge=1, le=1e15)]
FeatureType = Literal["angle", "radians", "category"]
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Placeholders = Annotated[tuple[Finite, ...], Meta(max_length=16)]

T = TypeVar("T")


def by_index(
    option: Mapping[str, T] | None, name: str, features: tuple[str, ...] | None, dim: int
) -> dict[int, T]:
    """An option that is given by feature, with each feature's index as its key."""
    if not option:
        return {}
    index = {key: place for place, key in enumerate(features or map(str, range(dim)))}
    if unknown := [key for key in option if key not in index]:
        has = listed(features) if features else f"no option features, so give an index from 0 to {dim - 1}"
        raise BadRequest(f"option {name} has the unknown feature {unknown[0]!r:.40}; the model has {has}")
    return {index[key]: value for key, value in option.items()}


class Options(Struct, kw_only=True, forbid_unknown_fields=True):
    """What every kind takes. None stands for a default that depends on other options or on the data."""

    kind: ClassVar[str]

    dim: Count | None = None
    features: tuple[str, ...] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    memory: HalfLife | None = None
    publish: Literal["auto", "manual"] = "auto"
    rule: str = "auto"
    rate_start: Rate | None = None
    rate: Rate | None = None
    steps: Count | None = None

    @property
    def unit_count(self) -> int:
        """The most units that the model can have."""
        raise NotImplementedError

    @property
    def vector_count(self) -> int:
        """How many vectors of `dim` values a full codebook holds."""
        return self.unit_count

    @property
    def signal(self) -> dict[str, int | float] | None:
        """The options that say how a raw signal is cut, if any is set."""
        given = {name: getattr(self, name, None) for name in ("window", "hop", "episode", "sample_rate")}
        return {name: value for name, value in given.items() if value is not None} or None

    def settle(self) -> None:
        """Check the options against each other, and fill in what follows from them."""
        if self.features is not None:
            self._settle_dim(len(as_features(self.features)), "features")
        if self.rule == "auto":
            self._refuse(
                ("rate_start", "rate", "sigma_start", "steps"), "the auto rule, which has no schedule"
            )

    def fill(self, **defaults: Any) -> None:
        """Give these values to the options that have none."""
        for name, value in defaults.items():
            if getattr(self, name) is None:
                setattr(self, name, value)

    def _settle_dim(self, dim: int, source: str) -> None:
        if dim == 0:
            raise BadRequest(f"option {source} is empty")
        if self.dim not in (None, dim):
            raise BadRequest(f"option {source} has {dim} features, but the other options give {self.dim}")
        self.dim = dim

    def _refuse(self, names: tuple[str, ...], what: str) -> None:
        for name in names:
            if getattr(self, name, None) is not None:
                raise BadRequest(f"option {name} does not apply to {what}")


def _settle_lattice(options: "SomOptions | AssomOptions") -> None:
    if options.lattice == "hex":
        if len(options.shape) != 2:
            raise BadRequest(f"a hex lattice has 2 axes, but shape has {len(options.shape)}")
        if options.wrap and options.shape[0] % 2:
            raise BadRequest(f"a hex torus needs an even number of rows, but shape has {options.shape[0]}")


Shape = Annotated[tuple[Count, ...], Meta(min_length=1, max_length=3)]


class PointOptions(Options, kw_only=True):
    """What the kinds whose units are points have in common."""

    scale: Literal["auto", "none"] | tuple[Positive, ...] | None = None
    distance: Literal["euclidean", "cosine"] = "euclidean"
    weights: list[list[Reading]] | None = None
    labels: list[Label | None] | None = None
    types: dict[str, FeatureType] | None = None
    missing: dict[str, Placeholders] | None = None
    """Like `types`, it is by a feature's name, or where they have none, by its index as text."""
    window: Count | None = None
    hop: Count | None = None
    sample_rate: Positive | None = None
    """With `window`, the file commands read a signal as `somstream.spectra` of it."""

    def settle(self) -> None:
        super().settle()
        if self.window is None:
            self._refuse(("hop", "sample_rate"), "a model with no window")
        if self.distance == "cosine" and self.scale not in (None, "none"):
            raise BadRequest("option scale does not apply to cosine distance, which is unscaled")
        if self.scale is None:
            self.scale = "none" if self.distance == "cosine" else "auto"
        if isinstance(self.scale, tuple):
            self._settle_dim(len(self.scale), "scale")
        if self.weights is not None:
            if len(set(map(len, self.weights))) != 1:
                raise BadRequest("option weights must have a row for each unit, all of one length")
            self._settle_dim(len(self.weights[0]), "weights")
        if self.labels is not None:
            if self.weights is None:
                raise BadRequest("option labels names the rows of option weights, which is absent")
            self.labels = as_labels(self.labels, len(self.weights), "option labels")
        self._settle_by_feature()

    def _settle_by_feature(self) -> None:
        if self.dim is not None:
            by_index(self.types, "types", self.features, self.dim)
            by_index(self.missing, "missing", self.features, self.dim)
        self.types = self.types or None
        self.missing = {
            key: tuple(sorted(set(own))) for key, own in (self.missing or {}).items() if own
        } or None
        if self.distance == "cosine":
            self._refuse(("types",), "cosine distance, which takes only plain numbers")
        if self.weights is not None:
            self._refuse(("types",), "a model that starts from weights, which are plain numbers")

    def fit_to_width(self) -> None:
        """Turn off what the model has come to have too many features for."""

    def with_changes(self, given: Mapping[str, Any]) -> "PointOptions":
        """A copy with the `features` and `types` that are given added, and `missing` replaced."""
        asked = parse_options(self.kind, {name: given.get(name) for name in ("types", "missing")})
        assert isinstance(asked, PointOptions)
        changed = msgspec.structs.replace(self, types={**(self.types or {}), **(asked.types or {})})
        if "missing" in given:
            changed.missing = asked.missing
        names, known = parse_options(self.kind, {"features": given.get("features")}).features, self.features
        if added := tuple(name for name in names or () if name not in set(known or ())):
            obstacles = {
                "whose features have no names": self.dim is not None and known is None,
                "that started from weights": self.weights is not None,
                "with a list as its scale": isinstance(self.scale, tuple),
                "with cosine distance": self.distance == "cosine" and self.dim is not None,
            }
            if cause := next((cause for cause, applies in obstacles.items() if applies), None):
                raise BadRequest(f"features cannot be added to a model {cause}; make a new model")
            changed.features = (*(known or ()), *added)
            changed.dim = len(changed.features)
            changed.fit_to_width()
        changed.settle()
        return changed


class SomOptions(PointOptions, kw_only=True):
    kind = "som"

    rule: Literal["auto", "kohonen"] = "auto"
    shape: Shape = (16, 16)
    lattice: Literal["rect", "hex"] = "rect"
    wrap: bool = False
    neighborhood: Literal["gaussian", "bubble"] = "gaussian"
    sigma: Width | None = None
    sigma_start: Width | None = None
    monitor: bool | None = None
    margin: Annotated[float, Meta(ge=0.1, le=1000)] | None = None

    @property
    def unit_count(self) -> int:
        return math.prod(self.shape)

    def has_room_for_monitor(self, dim: int = 0) -> bool:
        """`dim` is the number of features that it is about to have."""
        return max(dim, self.dim or 0, len(self.features or ())) <= MOST_FEATURES

    def fit_to_width(self) -> None:
        self.monitor = self.monitor and self.has_room_for_monitor()

    def require_room_for_monitor(self) -> None:
        if not self.has_room_for_monitor():
            raise BadRequest(
                f"option monitor is for up to {MOST_FEATURES} features, and the model has {self.dim}"
            )

    def settle(self) -> None:
        super().settle()
        _settle_lattice(self)
        if self.monitor:
            self.require_room_for_monitor()
        if self.weights is not None and len(self.weights) != self.unit_count:
            raise BadRequest(
                f"option weights has {len(self.weights)} rows, but shape {list(self.shape)} "
                f"has {self.unit_count} units"
            )


class LvqOptions(PointOptions, kw_only=True):
    kind = "lvq"

    rule: Literal["auto", "lvq1", "olvq1", "lvq2.1", "lvq3", "glvq", "gmlvq"] = "auto"
    units: Count = 1024
    class_weight: Literal["balanced"] | dict[str, Positive] | None = None
    """By `label_text`."""

    @property
    def unit_count(self) -> int:
        return self.units

    def settle(self) -> None:
        super().settle()
        if self.class_weight is not None and self.rule != "auto":
            raise BadRequest(f"option class_weight does not apply to rule {self.rule}; only to auto")
        if self.weights is not None:
            if self.labels is None or all(label is None for label in self.labels):
                raise BadRequest("option weights needs option labels, to give each prototype its class")
            if len(self.weights) > self.units:
                raise BadRequest(f"option weights has {len(self.weights)} rows, but units is {self.units}")


class AssomOptions(Options, kw_only=True):
    kind = "assom"

    rule: Literal["auto", "sum", "product"] = "auto"
    shape: Shape = (8, 8)
    lattice: Literal["rect", "hex"] = "rect"
    wrap: bool = False
    neighborhood: Literal["gaussian", "bubble"] = "gaussian"
    sigma: Width | None = None
    sigma_start: Width | None = None
    rate_start: Annotated[float, Meta(ge=0, le=100)] | None = None
    rate: Annotated[float, Meta(ge=0, le=100)] | None = None
    rank: Count = 2
    center: bool = True
    window: Count | None = None
    hop: Count | None = None
    episode: Count | None = None
    sample_rate: Positive | None = None

    @property
    def unit_count(self) -> int:
        return math.prod(self.shape)

    @property
    def vector_count(self) -> int:
        return self.unit_count * self.rank

    def settle(self) -> None:
        super().settle()
        _settle_lattice(self)
        if self.window is not None:
            self._settle_dim(self.window, "window")


TypesOption = Mapping[Any, FeatureType]
ClassWeightOption = Literal["balanced"] | Mapping[Any, float]
MissingOption = Mapping[Any, Sequence[float] | float]
"""Both are by a feature's name, or by its index."""


class ChangeableOptions(TypedDict, total=False):
    """Those that `configure` can change on a running model."""

    memory: float | None
    publish: Literal["auto", "manual"] | None
    features: Sequence[str] | None
    types: TypesOption | None
    missing: MissingOption | None
    monitor: bool | None
    margin: float | None
    class_weight: ClassWeightOption | None


class AnyOptions(ChangeableOptions, total=False):
    """Those of all kinds, as users may give them, so that an editor can complete `Client.create`."""

    dim: int | None
    seed: int | None
    rule: str | None
    rate_start: float | None
    rate: float | None
    steps: int | None
    scale: ArrayLike | None
    distance: Literal["euclidean", "cosine"] | None
    weights: ArrayLike | None
    labels: Sequence[Label | None] | ArrayLike | None
    units: int | None
    shape: int | Sequence[int] | None
    lattice: Literal["rect", "hex"] | None
    wrap: bool | None
    neighborhood: Literal["gaussian", "bubble"] | None
    sigma: float | None
    sigma_start: float | None
    rank: int | None
    center: bool | None
    window: int | None
    hop: int | None
    episode: int | None
    sample_rate: float | None


CHANGEABLE = tuple(ChangeableOptions.__annotations__)
KINDS: dict[str, type[Options]] = {"som": SomOptions, "lvq": LvqOptions, "assom": AssomOptions}


def parse_options(kind: str, given: Mapping[str, Any]) -> Options:
    """Checked options from Python values or from the wire. None leaves an option at its default."""
    if kind not in KINDS:
        raise BadRequest(f"kind is {kind!r:.40}; it must be one of {', '.join(KINDS)}")
    known = KINDS[kind].__struct_fields__
    for name in given:
        if name not in known:
            raise BadRequest(f"option {name!r:.40} does not apply to {kind}, which has {', '.join(known)}")
    plain = {name: plain_option(value, name) for name, value in given.items() if value is not None}
    if type(plain.get("shape")) is int:
        plain["shape"] = [plain["shape"]]
    if isinstance(missing := plain.get("missing"), dict):
        plain["missing"] = {key: own if isinstance(own, list) else [own] for key, own in missing.items()}
    _check_class_weight(plain.get("class_weight"))
    try:
        options = msgspec.convert(plain, KINDS[kind])
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        raise BadRequest(f"option {place.rstrip('`')}: {problem:.200}") from None
    options.settle()
    return options


def _check_class_weight(option: object) -> None:
    """msgspec's message would not name the class."""
    if not (option is None or option == "balanced" or isinstance(option, dict)):
        raise BadRequest(
            f"option class_weight is {option!r:.40}; give 'balanced', or a weight for each label"
        )
    for label, weight in option.items() if isinstance(option, dict) else ():
        if type(weight) not in (int, float) or not 1 / MAX_MAGNITUDE <= weight <= MAX_MAGNITUDE:
            advice = "; to stop a class from being answered, retire it with relabel" if weight == 0 else ""
            raise BadRequest(
                f"option class_weight gives {label!r:.40} the weight {weight!r:.40}; a weight is a positive "
                f"number, from {1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}{advice}"
            )


def plain_option(value: Any, name: str, depth: int = 0) -> Any:
    """An option's value with NumPy's types and packed arrays turned into lists and numbers."""
    if is_packed(value):
        value = unpack(value, f"option {name}")
    if isinstance(value, np.ndarray):
        if not value.size:
            return []
        # A grid of weights, as other libraries keep it, is one row for each unit.
        value = value.reshape(-1, value.shape[-1]) if value.ndim > 2 else value
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping) and not depth:  # A reply cannot have an index as a key, unless it is text.
        as_key = _class_key if name == "class_weight" else str
        return {as_key(key): plain_option(item, name, 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth < 2:
        return [plain_option(item, name, depth + 1) for item in value]
    return value


def _class_key(key: object) -> str:
    return label_text(as_label(key, "a key of class_weight"))


def options_to_wire(options: Options) -> dict[str, Any]:
    """The options that are set, as plain values."""
    fields = msgspec.structs.asdict(options).items()
    wire = {
        name: list(value) if type(value) is tuple else value for name, value in fields if value is not None
    }
    by_feature = {name: wire[name] for name in ("types", "missing", "class_weight") if name in wire}
    return wire | {name: plain_option(value, name) for name, value in by_feature.items()}
