"""The methods of `RemoteModel` and `AsyncRemoteModel`."""

import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from msgspec.structs import replace

from somstream.client.decoding import decode
from somstream.client.exchange import Plan, Reply, Request, call, call_all
from somstream.client.methods import Method, ask, with_table_methods
from somstream.client.parts import read_batch, require_fit, short_sample, split, to_wire
from somstream.client.pool import ConnectionPool
from somstream.client.route import Route
from somstream.client.session import PathLike, Producer
from somstream.client.transfers import download_bytes, download_file
from somstream.protocol import ops
from somstream.protocol.arrays import pack
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, Error, NotReady, OutcomeUnknown, TooLarge
from somstream.protocol.evaluation import (
    Evaluated,
    Evaluation,
    require_labels,
    rows_at_a_time,
    versions_to_ask,
)
from somstream.protocol.incidents import Incident, Scanned, id_of
from somstream.protocol.labels import Label, as_label, as_labels, distinct_labels
from somstream.protocol.options import ChangeableOptions, plain_option
from somstream.protocol.results import Classified, Description, Encoded, Learned, R, VersionInfo, join
from somstream.protocol.samples import Samples, is_in_range, require_numbers, require_suitable, within_range
from somstream.protocol.states import OperatingState, require_name, state_id_of
from somstream.protocol.times import NewRows, TimeMark, seconds_of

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
        time: Any = None,
        only_new: bool = False,
        encode: bool = False,
        token: str | None = None,
    ) -> Plan[Learned]:
        """Learn one sample or a batch, exactly once, and return when that is on the daemon's disk.

        The arguments are those of `SOM.learn`. If a large batch fails part of the way, the
        error's `details["learned"]` is how many of its rows were acknowledged.
        """
        flags: Request = {"only_new": True} if only_new else {}
        if token is not None:
            flags["token"] = token
        if encode:
            flags |= {"encode": True, "packed": True}
        is_plain = episodes is None and features is None and (time is None or type(time) is float)
        if is_plain and (sample := short_sample(x)) is not None:
            request = {"x": sample, **flags}
            if y is not None:
                request["y"] = as_labels(y, 1)[0]
            if time is not None:
                request["time"] = time
            return (yield from self._learn([request], [1]))
        batch = read_batch(x, y, episodes, features, time)
        parts = yield from self._parts(batch, to_learn=True)
        if len(parts) == 1:
            return (yield from self._learn([to_wire(batch) | flags], [batch.count]))
        return (yield from self._learn_parts(batch, parts, only_new, encode, token))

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
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        version: str | None = None,
        against: str | None = None,
        *,
        episodes: Any = None,
        features: Sequence[str] | None = None,
    ) -> Plan[Evaluated]:
        """How well a version classifies some rows, or the latest it never learned. See `LVQ.evaluate`."""
        require_labels(has_samples := x is not None or episodes is not None, y)
        request = {"op": "evaluate", "model": self.name, "version": version, "against": against}
        if not has_samples:
            return Evaluated.from_wire((yield from call(request)))
        batch = read_batch(x, y, episodes, features)
        if len((yield from self._parts(batch))) == 1:
            return Evaluated.from_wire((yield from call(request | to_wire(batch) | {"y": batch.labels})))
        # The figures of parts cannot be added up, so they are worked out here from the rows' scores.
        described, evaluation = (yield from ask(ops.Describe(self.name))), Evaluation()
        step = rows_at_a_time(len(described.stats["classes"]))
        for start in range(0, batch.count, step):
            part, answers = batch.part(start, min(start + step, batch.count)), []
            questions = list(map(to_wire, (yield from self._parts(Batch(part.samples)))))
            for each in versions_to_ask(version, against, described.version, described.pinned):
                asked = {
                    "op": "classify",
                    "model": self.name,
                    "version": each,
                    "with": ["scores"],
                    "packed": True,
                }
                answers.append((yield from self._answer_parts(asked, Classified, questions)))
            evaluation.add(part.labels or (), answers)
        return evaluation.result()

    @Method
    def scan(
        self,
        x: Any,
        time: Any = None,
        version: str | None = None,
        *,
        features: Sequence[str] | None = None,
        cursor: bytes | None = None,
    ) -> Plan[Scanned]:
        """Each row's score and state, the incidents and the spans, by a version. See `SOM.scan`."""
        batch = read_batch(x, None, None, features, time)
        parts, results = (yield from self._parts(batch, leaves_room=True)), []
        request = {"op": "scan", "model": self.name, "packed": True, "version": version}
        request["cursor"] = b"" if cursor is None and len(parts) > 1 else cursor
        for part in parts:
            results.append(Scanned.from_wire((yield from call(request | to_wire(part)))))
            request |= {"version": results[0].version, "cursor": results[-1].cursor}
        return results[0] if len(results) == 1 else Scanned.join(results, keeps_cursor=cursor is not None)

    @Method
    def incidents(self, since: Any = None) -> Plan[list[Incident]]:
        """The incidents among the samples learned, oldest first; or those that changed `since` a time."""
        return ask(ops.Incidents(self.name, None if since is None else seconds_of(since, "since")))

    @Method
    def accept(self, incident: int | Incident) -> Plan[None]:
        """Say that an incident, or the one with this id, was normal. It ends, and its like raises no more."""
        return ask(ops.Accept(self.name, id_of(incident)))

    @Method
    def states(self) -> Plan[list[OperatingState]]:
        """The operating states among the samples learned, by id."""
        return ask(ops.States(self.name))

    @Method
    def name_state(self, state: int | OperatingState, name: str | None) -> Plan[None]:
        """Name an operating state, or the one with this id, for good. None takes the name away."""
        return ask(ops.NameState(self.name, state_id_of(state), require_name(name)))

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
        """Change options of the running model, as `SOM.configure` does."""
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
        def mark(self) -> Plan[TimeMark]: ...
        @Method
        def rewind(self, time: float, latest: float) -> Plan[None]: ...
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

    def _parts(self, batch: Batch, leaves_room: bool = False, to_learn: bool = False) -> Plan[list[Batch]]:
        """With `leaves_room`, half of each message is left for other fields."""
        limits = yield from self._pool.session.limits()
        if leaves_room:
            limits = replace(limits, message_bytes=limits.message_bytes // 2)
        parts = [require_fit(part, limits) for part in split(batch, limits, to_learn)]
        if len(parts) > 1 and not is_in_range(batch.samples.values):
            # Now, so that no part is learned, and an error names the row within the whole.
            described = yield from ask(ops.Describe(self.name))
            within_range(batch.samples, _placeholders_of(batch.samples, described.options))
        return parts

    def _require_whole(self, batch: Batch) -> Plan[None]:
        """Refuse a batch of which the model would refuse a later part, after it took an earlier one."""
        limits, samples = (yield from self._pool.session.limits()), batch.samples
        if (classes := len(distinct_labels(batch.labels or ()))) > limits.labels:
            raise TooLarge(f"y has {classes} distinct labels; the daemon's limit is {limits.labels}")
        if samples.levels or np.isnan(samples.values).any():
            described = yield from ask(ops.Describe(self.name))
            require_suitable(samples, described.kind)
            require_numbers(samples, _categories_of(samples, described.options))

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

    def _learn_parts(
        self, batch: Batch, parts: list[Batch], only_new: bool, encode: bool, token: str | None
    ) -> Plan[Learned]:
        """The daemon would judge a later part by what an earlier one did, so that is done here."""
        yield from self._require_whole(batch)
        request = {"op": "encode", "model": self.name, "packed": True}
        questions, encoded, skipped = [to_wire(Batch(part.samples)) for part in parts if encode], None, None
        if encode:
            with suppress(NotReady):  # It is the model's first batch.
                encoded = yield from self._answer_parts(request, Encoded, questions)
        keys: list[Request] = [{}] * len(parts)
        if token is not None:
            # A retry that is cut elsewhere must be refused, or it would repeat some rows and skip others.
            firsts = [0, *accumulate(part.count for part in parts[:-1])]
            whole = zlib.crc32(batch.digest() + str(firsts).encode())
            keys = [{"token": token, "part": [first, whole]} for first in firsts]
        if only_new:  # The parts keep their bounds, which a retry with a token goes by.
            known = NewRows((yield from ask(ops.Mark(self.name))))
            parts = [part.newer_than(known) for part in parts]
            skipped = batch.count - sum(part.count for part in parts)
        sent = [at for at, part in enumerate(parts) if part.count or not at]
        requests = [to_wire(parts[at]) | keys[at] for at in sent]
        learned = yield from self._learn(requests, [parts[at].count for at in sent])
        learned.skipped = skipped
        if encode:
            return learned.with_codes(encoded or (yield from self._answer_parts(request, Encoded, questions)))
        return learned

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
        batch = Batch(read_batch(x, None, episodes, features).samples)
        parts = list(map(to_wire, (yield from self._parts(batch))))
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


def _categories_of(samples: Samples, options: dict[str, Any]) -> list[int]:
    """The columns that may have words: those that the model takes for categories, or that start with one."""
    names, types = samples.features or options.get("features") or (), options.get("types") or {}
    return [
        column
        for column in samples.levels or ()
        if "category" in (types.get(str(column)), column < len(names) and types.get(names[column]))
        or isinstance(next(cell for cell in (*samples.cells(column), "") if cell is not None), str)
    ]


def _placeholders_of(samples: Samples, options: dict[str, Any]) -> dict[int, list[float]]:
    """The model's, by the column of `samples`."""
    missing, places = options.get("missing") or {}, [str(at) for at in range(samples.values.shape[1])]
    # Columns go by position unless they have the names that the option knows.
    by_name = not missing.keys().isdisjoint(samples.features or ())
    names = (samples.features if by_name else options.get("features")) or places
    return {column: missing[name] for column, name in enumerate(names) if name in missing}


def _with_progress(error: Error, learned: int, total: int) -> Error:
    """`error`, saying how far a `learn` got."""
    error.details["learned"] = learned
    if learned:
        rest = "some of the rest may be" if isinstance(error, OutcomeUnknown) else "the rest were not"
        error.message += f" (the first {learned} of {total} rows were learned; {rest})"
        error.args = (error.message,)
    return error
