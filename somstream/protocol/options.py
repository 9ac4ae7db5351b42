"""The options of each kind of model, their defaults, and the checks between them."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypedDict

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import ArrayLike

from somstream.protocol.arrays import is_packed, unpack
from somstream.protocol.errors import BadRequest
from somstream.protocol.inputs import as_features
from somstream.protocol.labels import Label, as_labels
from somstream.protocol.limits import MAX_MAGNITUDE, Count

Positive = Annotated[float, Meta(ge=1 / MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Reading = Annotated[float, Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Width = Annotated[float, Meta(ge=0, le=1e6)]
Rate = Annotated[float, Meta(ge=0, le=1)]
HalfLife = Annotated[float, Meta(ge=1, le=1e15)]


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


class SomOptions(PointOptions, kw_only=True):
    kind = "som"

    rule: Literal["auto", "kohonen"] = "auto"
    shape: Shape = (16, 16)
    lattice: Literal["rect", "hex"] = "rect"
    wrap: bool = False
    neighborhood: Literal["gaussian", "bubble"] = "gaussian"
    sigma: Width | None = None
    sigma_start: Width | None = None

    @property
    def unit_count(self) -> int:
        return math.prod(self.shape)

    def settle(self) -> None:
        super().settle()
        _settle_lattice(self)
        if self.weights is not None and len(self.weights) != self.unit_count:
            raise BadRequest(
                f"option weights has {len(self.weights)} rows, but shape {list(self.shape)} "
                f"has {self.unit_count} units"
            )


class LvqOptions(PointOptions, kw_only=True):
    kind = "lvq"

    rule: Literal["auto", "lvq1", "olvq1", "lvq2.1", "lvq3", "glvq", "gmlvq"] = "auto"
    units: Count = 1024

    @property
    def unit_count(self) -> int:
        return self.units

    def settle(self) -> None:
        super().settle()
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


class ChangeableOptions(TypedDict, total=False):
    """Those that `configure` can change on a running model."""

    memory: float | None
    publish: Literal["auto", "manual"] | None


class AnyOptions(ChangeableOptions, total=False):
    """Those of all kinds, as users may give them, so that an editor can complete `Client.create`."""

    dim: int | None
    features: Sequence[str] | None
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
    try:
        options = msgspec.convert(plain, KINDS[kind])
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        raise BadRequest(f"option {place.rstrip('`')}: {problem:.200}") from None
    options.settle()
    return options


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
    if isinstance(value, list | tuple) and depth < 2:
        return [plain_option(item, name, depth + 1) for item in value]
    return value


def options_to_wire(options: Options) -> dict[str, Any]:
    """The options that are set, as plain values."""
    fields = msgspec.structs.asdict(options).items()
    return {
        name: list(value) if type(value) is tuple else value for name, value in fields if value is not None
    }
