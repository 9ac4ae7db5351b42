"""The methods of `RemoteModel` and `AsyncRemoteModel`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from somstream.client.connection import Route
from somstream.client.decoding import decode
from somstream.client.exchange import Plan, Reply, Request, call, call_all
from somstream.client.methods import Method, ask, with_table_methods
from somstream.client.parts import read_batch, require_fit, short_sample, split, to_wire
from somstream.client.pool import ConnectionPool
from somstream.client.session import PathLike, Producer
from somstream.client.transfers import download_bytes, download_file
from somstream.protocol import ops
from somstream.protocol.arrays import pack
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, Error, NotReady, OutcomeUnknown, TooLarge
from somstream.protocol.labels import Label, as_label, as_labels
from somstream.protocol.options import ChangeableOptions, plain_option
from somstream.protocol.results import Classified, Description, Encoded, Learned, R, VersionInfo, join
from somstream.protocol.samples import require_suitable

if TYPE_CHECKING:
    from somstream.models import Model


class ModelMethods:
    def __init__(self, pool: ConnectionPool, name: str, created: bool = False) -> None:
        self._pool = pool
        self.name = name
        self.created = created
        """Whether the call that returned this handle made the model."""

    @property
    def route(self) -> Route:
        return self._pool.route

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} at {self.route.endpoint}>"

    @Method
    def learn(
        self,
        x: Any = None,
        y: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        encode: bool = False,
    ) -> Plan[Learned]:
        """Learn one sample or a batch, exactly once, and return when that is on the daemon's disk.

        With `encode`, the result also has the samples' codes from just before. If a large batch fails
        part of the way, the error's `details["learned"]` is how many of its rows were acknowledged.
        """
        if episodes is None and features is None and (sample := short_sample(x)) is not None:
            requests = [{"x": sample} if y is None else {"x": sample, "y": as_labels(y, 1)[0]}]
            counts = [1]
        else:
            parts = yield from self._checked_parts(read_batch(x, y, episodes, features))
            requests = [to_wire(part) for part in parts]
            counts = [part.count for part in parts]
        if encode:
            return (yield from self._learn_and_encode(requests, counts))
        return (yield from self._learn(requests, counts))

    @Method
    def encode(
        self,
        x: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        version: str | None = None,
        with_: Sequence[str] = (),
    ) -> Plan[Encoded]:
        """Each sample's code, distance and novelty, from `version`, or the pinned one, or the latest."""
        return self._answer("encode", Encoded, x, episodes, features, version, with_)

    @Method
    def classify(
        self,
        x: Any = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        version: str | None = None,
        with_: Sequence[str] = (),
    ) -> Plan[Classified]:
        """Each sample's label and confidence, from `version`, or the pinned one, or the live model."""
        return self._answer("classify", Classified, x, episodes, features, version, with_)

    @Method
    def decode(self, code: Any, version: str, coefficients: Any = None) -> Plan[Any]:
        """The samples that codes stand for, in their own units: an array, or a list of episodes."""
        request = {"op": "decode", "model": self.name, "version": version, "packed": True}
        return decode(self._pool.session, request, code, coefficients)

    @Method
    def relabel(self, old: Label, new: Label | None) -> Plan[bool]:
        """Rename a class, merge it into another, or with None retire it. Return whether anything changed."""
        return ask(ops.Relabel(self.name, as_label(old, "old"), as_label(new, "new")))

    @Method
    def configure(self, /, **options: Unpack[ChangeableOptions]) -> Plan[None]:
        """Change `memory` or `publish` on the running model."""
        return ask(ops.Configure(self.name, options_to_send(options)))

    @Method
    def drop(self) -> Plan[None]:
        """Delete the model and all its versions."""
        yield from ask(ops.Drop(self.name))
        self._pool.session.forget_producers(self.name)

    @Method
    def save(
        self, path: PathLike, *, resume: bool = False, move: bool = False, version: str | None = None
    ) -> Plan[None]:
        """Write the model and its versions to a private file, for `somstream.load` or `import_model`.

        The file leaves out the model's memory of samples. But a codebook's units are averages of samples, and
        those of early versions, and prototypes that stand for one sample, can equal raw samples exactly.

        `version` writes a model that has just that version, and goes on from it.
        `resume` includes the raw samples in its memory, so that it goes on exactly as it would have.
        `move` includes its producers too, and makes this daemon refuse the model's writes for good.
        """
        return download_file(self._export(resume, move, version), path)

    @Method
    def to_bytes(
        self, resume: bool = False, *, move: bool = False, version: str | None = None
    ) -> Plan[bytes]:
        """What `save` would write."""
        return download_bytes(self._export(resume, move, version))

    @Method
    def to_local(self, *, resume: bool = False, version: str | None = None) -> Plan["Model"]:
        """What `save` would write, as a model in this process. Unlike other methods, it loads Numba."""
        data = yield from download_bytes(self._export(resume, False, version))
        models: list[Model] = []
        yield lambda: models.append(import_module("somstream.models").from_bytes(data))
        return models[0]

    if TYPE_CHECKING:  # The other methods come from the table of ops. This only lets editors complete them.

        @Method
        def codebook(self, version: str | None = None) -> Plan[Codebook]: ...
        @Method
        def versions(self) -> Plan[list[VersionInfo]]: ...
        @Method
        def describe(self) -> Plan[Description]: ...
        @Method
        def publish(self) -> Plan[str]: ...
        @Method
        def pin(self, version: str | None) -> Plan[None]: ...
        @Method
        def rollback(self, version: str) -> Plan[None]: ...
        @Method
        def prune(self, before: str) -> Plan[int]: ...

    def _export(self, resume: bool, move: bool, version: str | None) -> Request:
        request = {"op": "export", "model": self.name, "resume": resume or move, "move": move}
        if version is None:
            return request
        if resume or move:
            raise BadRequest("version goes with neither resume nor move, which take the whole live model")
        return {**request, "version": version}

    def _checked_parts(self, batch: Batch) -> Plan[list[Batch]]:
        """Parts to learn, none of which the model would refuse after it took an earlier one."""
        limits = yield from self._pool.session.limits()
        parts = [require_fit(part, limits) for part in split(batch, limits)]
        if len(parts) > 1:
            if (classes := len(set(batch.labels or ()) - {None})) > limits.labels:
                raise TooLarge(f"y has {classes} distinct labels; the daemon's limit is {limits.labels}")
            if np.isnan(batch.samples.values).any():
                require_suitable(batch.samples, (yield from ask(ops.Describe(self.name))).kind)
        return parts

    def _learn(self, requests: list[Request], counts: list[int]) -> Plan[Learned]:
        # An interrupted call never gives its producer back, so its numbers are never used for other samples.
        session = self._pool.session
        producer = session.borrow_producer(self.name)
        if producer.stale:
            yield from session.discard(self.name, producer)
            producer = Producer()
        replies: list[Reply] = []
        try:
            yield from producer.deliver(self.name, requests, replies)
        except Error as error:
            if isinstance(error, BadRequest | TooLarge) and len(replies) + 1 == len(requests):
                session.give_back(self.name, producer)
            else:
                yield from session.discard(self.name, producer)
            raise _with_progress(error, sum(counts[: len(replies)]), sum(counts)) from None
        session.give_back(self.name, producer)
        return Learned.from_wire(replies[-1])

    def _learn_and_encode(self, requests: list[Request], counts: list[int]) -> Plan[Learned]:
        if len(requests) == 1:
            return (yield from self._learn([{**requests[0], "encode": True, "packed": True}], counts))
        # The daemon would judge a later part by a version that an earlier one caused, so encode first.
        request = {"op": "encode", "model": self.name, "packed": True}
        parts = [
            {name: value for name, value in part.items() if name not in ("y", "time")} for part in requests
        ]
        encoded = None
        with suppress(NotReady):  # It is the model's first batch.
            encoded = yield from self._answer_parts(request, Encoded, parts)
        learned = yield from self._learn(requests, counts)
        return learned.with_codes(encoded or (yield from self._answer_parts(request, Encoded, parts)))

    def _answer(
        self,
        op: str,
        result: type[R],
        x: Any,
        episodes: Any,
        features: Sequence[str] | None,
        version: str | None,
        with_: Sequence[str],
    ) -> Plan[R]:
        request: Request = {"op": op, "model": self.name}
        if version is not None:
            request["version"] = version
        if with_:
            request["with"] = [with_] if isinstance(with_, str) else list(with_)
            request["packed"] = True
        if episodes is None and features is None and (sample := short_sample(x)) is not None:
            request["x"] = sample
            return result.from_wire((yield from call(request)))
        batch = read_batch(x, None, episodes, features)
        limits = yield from self._pool.session.limits()
        parts = [to_wire(require_fit(part, limits)) for part in split(batch, limits)]
        return (yield from self._answer_parts({**request, "packed": True}, result, parts))

    def _answer_parts(self, request: Request, result: type[R], parts: list[Request]) -> Plan[R]:
        """The first part settles which version answers them all."""
        first = yield from call({**request, **parts[0]})
        if first["version"] is not None:
            request = {**request, "version": first["version"]}
        rest = yield from call_all([{**request, **part} for part in parts[1:]])
        return join([result.from_wire(reply) for reply in (first, *rest)])


with_table_methods(ModelMethods, of_models=True)


def options_to_send(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options as the wire takes them. A starting codebook can be large, so it is packed."""
    plain = {name: plain_option(value, name) for name, value in options.items()}
    try:
        weights = np.array(plain.get("weights"))
    except ValueError:
        return plain  # The daemon says what is wrong with it.
    return {**plain, "weights": pack(weights)} if weights.ndim == 2 and weights.dtype.kind in "if" else plain


def _with_progress(error: Error, learned: int, total: int) -> Error:
    """`error`, saying how far a `learn` got."""
    error.details["learned"] = learned
    if learned:
        rest = "some of the rest may be" if isinstance(error, OutcomeUnknown) else "the rest were not"
        error.message += f" (the first {learned} of {total} rows were learned; {rest})"
        error.args = (error.message,)
    return error
