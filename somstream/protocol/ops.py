"""Every op: its request, and its row in the table `OPS`.

The daemon's decoder, the roles, the clients' methods and their retries all follow from the table. So a new op
needs a request and a row here, a handler in `daemon/handlers`, and a line in docs/protocol.md.
"""

import re
from enum import IntEnum
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.evaluation import Evaluated
from somstream.protocol.incidents import Incident, Scanned
from somstream.protocol.inputs import as_samples
from somstream.protocol.limits import MAX_TOKEN_LENGTH, Count
from somstream.protocol.results import (
    Classified,
    Description,
    Encoded,
    Learned,
    Offer,
    Pong,
    VersionInfo,
    value_to_wire,
)
from somstream.protocol.samples import Samples
from somstream.protocol.states import OperatingState
from somstream.protocol.times import TimeMark

Name = Annotated[str, Meta(min_length=1, max_length=MAX_TOKEN_LENGTH)]
Offset = Annotated[int, Meta(ge=0, le=2**53)]

NO_ID = Raw()

_MODEL_NAME = re.compile(r"[A-Za-z0-9._:-]{1,128}")


def is_model_name(name: str) -> bool:
    return _MODEL_NAME.fullmatch(name) is not None


def require_model_name(name: str) -> None:
    if not is_model_name(name):
        raise BadRequest(f"model is {name!r:.40}; a name is 1 to 128 letters, digits and ._:-")


class Request(Struct, tag_field="op", tag=str.lower, kw_only=True, forbid_unknown_fields=True, gc=False):
    """Each subclass is named after its op, and its docstring is that of the clients' method."""

    id: Raw = NO_ID
    """It stays encoded, so that it goes back exactly as it came."""
    packed: bool = False


class Ping(Request):
    """The daemon's protocol, release and limits."""


class Models(Request):
    """The names of the daemon's models."""


class Snapshot(Request):
    """Return once every model's state is on the daemon's disk, which shortens its next start."""


class Backup(Request):
    """Prepare a copy of all of the daemon's state, to download."""


class Release(Request):
    """Forget producers that have ended, by model, so that they no longer count against the limit."""

    producers: dict[str, list[Name]]


class Download(Request):
    transfer: Name
    offset: Offset


class Upload(Request):
    transfer: Name
    offset: Offset
    data: bytes


class ModelRequest(Request):
    model: str


class Create(ModelRequest):
    kind: str
    options: dict[str, Any] | None = None


class SampleRequest(ModelRequest):
    x: Any = None
    episodes: Any = None
    features: tuple[str, ...] | None = None
    ordered: bool = True
    """False if the columns came from maps, so that only their names count."""
    levels: dict[str, list[str | float]] | None = None
    """For a packed `x`: the words that the values of a column stand for, by its number."""

    def samples(self) -> Samples:
        samples = as_samples(self.x, self.features, self.episodes, self.levels)
        if not self.ordered and samples.features:
            samples.ordered = False
        return samples


class Learn(SampleRequest):
    y: Any = None
    time: Any = None
    only_new: bool = False
    producer: Name | None = None
    seq: Count | None = None
    encode: bool = False
    token: Name | None = None
    """The caller's own key for a retry."""
    part: tuple[Offset, Annotated[int, Meta(ge=0, lt=2**32)]] | None = None
    """If a batch with a token was cut up: this part's first row, and a checksum of the whole."""

    def batch(self) -> Batch:
        return Batch.of(self.samples(), self.y, self.time)


class Question(SampleRequest):
    version: str | None = None
    with_: tuple[str, ...] | None = field(default=None, name="with")


class Encode(Question):
    pass


class Classify(Question):
    pass


class Evaluate(SampleRequest):
    y: Any = None
    version: str | None = None
    against: str | None = None


class Scan(SampleRequest):
    time: Any = None
    version: str | None = None
    cursor: bytes | None = None


class Incidents(ModelRequest):
    since: Any = None


class States(ModelRequest):
    pass


class Decode(ModelRequest):
    code: Any
    version: str
    coefficients: Any = None


class GetCodebook(ModelRequest, tag="codebook"):
    """All of `version`, or of the pinned one, or of the latest."""

    version: str | None = None


class Versions(ModelRequest):
    """The model's versions, oldest first."""


class Describe(ModelRequest):
    """The model's kind, options, progress and statistics."""


class Mark(ModelRequest):
    """The latest time that the model was given, with the rows that had it: what `only_new` goes by."""


class Publish(ModelRequest):
    """Freeze the live model as a version, and return its name."""


class Export(ModelRequest):
    """Prepare a model file, to download."""

    resume: bool = False
    move: bool = False
    version: str | None = None


class Control(ModelRequest, kw_only=True):
    """A change that a repeat must not make again. The daemon knows a repeat by its `token`."""

    token: Name | None = None


class Pin(Control):
    """Answer from `version` while learning goes on. None lifts the pin."""

    version: str | None


class Rollback(Control):
    """Forget all that was learned after `version`. Later versions still decode."""

    version: str


class Rewind(Control):
    """Put the mark back to `time`, if it is still at `latest`. Rows from `time` on are then new again."""

    time: float
    latest: float


class Relabel(Control):
    old: Any
    new: Any


class Prune(Control):
    """Delete the versions older than `before`, but not the latest or the pinned. Return how many."""

    before: str


class Configure(Control):
    options: dict[str, Any]


class Accept(Control):
    incident: int


class NameState(Control, tag="name_state"):
    """None takes the name away."""

    state: int
    name: str | None


class Drop(Control):
    pass


class Import(Control):
    transfer: Name


class Role(IntEnum):
    """What a key may do. Each role includes those before it."""

    READ = 0
    WRITE = 1
    ADMIN = 2

    def __str__(self) -> str:
        return self.name.lower()


class Op(Struct):
    """One row of the table."""

    request: type[Request]
    role: Role
    result: Any = None
    """The type of what its handler returns."""
    result_field: str | None = None
    """The field of the reply that holds the result. With None, the result's own fields are the reply's."""
    read_only: bool = False
    """It leaves nothing behind, so a lost reply puts nothing in doubt, and it can simply be asked again."""
    slow: bool = False
    """A repeat would double its work, so silence alone is no reason for a client to send it again."""
    ingest: bool = False
    """It may also be sent one way, with its reply going to the subscribers."""
    name: str = ""

    def __post_init__(self) -> None:
        self.name = str(self.request.__struct_config__.tag)

    def role_for(self, request: Request) -> Role:
        has_raw_samples = type(request) is Export and (request.resume or request.move)
        return Role.ADMIN if has_raw_samples else self.role

    def to_wire(self, result: Any, request: Request) -> dict[str, Any]:
        """The fields of the reply that carries a result."""
        if self.result_field is not None:
            return {self.result_field: value_to_wire(self.result_field, result, request.packed)}
        fields: dict[str, Any] = {} if result is None else result.to_wire(request.packed)
        if isinstance(request, Question) and request.with_:
            return dict.fromkeys(request.with_) | fields  # What was asked for is there, if only as nil.
        return fields

    def from_wire(self, reply: dict[str, Any]) -> Any:
        """The result that a reply carries."""
        if self.result_field is not None:
            return msgspec.convert(reply[self.result_field], self.result)
        return None if self.result is None else self.result.from_wire(reply)


OPS = {
    op.name: op
    for op in (
        Op(Ping, Role.READ, Pong, read_only=True),
        Op(Models, Role.READ, list[str], "models", read_only=True),
        Op(Snapshot, Role.ADMIN, slow=True),
        Op(Backup, Role.ADMIN, Offer, slow=True),
        Op(Release, Role.WRITE),
        Op(Create, Role.WRITE, bool, "created"),
        Op(Learn, Role.WRITE, Learned, ingest=True),
        Op(Encode, Role.READ, Encoded, read_only=True, ingest=True),
        Op(Classify, Role.READ, Classified, read_only=True, ingest=True),
        Op(Evaluate, Role.READ, Evaluated, read_only=True),
        Op(Scan, Role.READ, Scanned, read_only=True),
        Op(Incidents, Role.READ, list[Incident], "incidents", read_only=True),
        Op(States, Role.READ, list[OperatingState], "states", read_only=True),
        Op(Decode, Role.READ, Any, "x", read_only=True),
        Op(GetCodebook, Role.READ, Codebook, read_only=True),
        Op(Versions, Role.READ, list[VersionInfo], "versions", read_only=True),
        Op(Describe, Role.READ, Description, read_only=True),
        Op(Mark, Role.READ, TimeMark, "mark", read_only=True),
        Op(Rewind, Role.WRITE),
        Op(Publish, Role.WRITE, str, "version"),
        Op(Pin, Role.ADMIN),
        Op(Rollback, Role.ADMIN),
        Op(Relabel, Role.ADMIN, bool, "changed"),
        Op(Prune, Role.ADMIN, int, "removed"),
        Op(Configure, Role.ADMIN),
        Op(Accept, Role.ADMIN),
        Op(NameState, Role.ADMIN),
        Op(Drop, Role.ADMIN),
        Op(Export, Role.READ, Offer, slow=True),
        Op(Import, Role.ADMIN, slow=True),
        Op(Download, Role.READ, bytes, "data", read_only=True),
        Op(Upload, Role.ADMIN),
    )
}
OP_OF = {op.request: op for op in OPS.values()}
