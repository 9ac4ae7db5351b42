"""The logic of the ops on one model."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

import msgspec

from somstream.client.batches import Batch, R, has_missing, join, parts_of, short_sample
from somstream.client.daemon_ops import options_to_send
from somstream.client.decoding import decode
from somstream.client.exchange import Plan, Reply, Request, call, call_all
from somstream.client.session import PathLike, Session, new_token
from somstream.client.transfers import download, download_file
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, Error, NotReady, OutcomeUnknown, TooLarge
from somstream.protocol.labels import Label, as_label, as_labels
from somstream.protocol.results import Classified, Description, Encoded, Learned, VersionInfo
from somstream.protocol.samples import require_suitable

if TYPE_CHECKING:
    from somstream.models import Model


class ModelOps:
    """Each method is the plan behind the method of that name on `RemoteModel` and `AsyncRemoteModel`."""

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self._name = name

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
            parts = yield from self._checked_parts(Batch.read(x, y, episodes, features))
            requests = [part.to_wire() for part in parts]
            counts = [part.samples.count for part in parts]
        if encode:
            return (yield from self._learn_and_encode(requests, counts))
        return (yield from self._learn(requests, counts))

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

    def decode(self, code: Any, version: str, coefficients: Any = None) -> Plan[Any]:
        """The samples that codes stand for, in their own units: an array, or a list of episodes."""
        return decode(
            self._session, self._request("decode", version=version, packed=True), code, coefficients
        )

    def codebook(self, version: str | None = None) -> Plan[Codebook]:
        """All of `version`, or of the pinned one, or of the latest."""
        return Codebook.from_wire((yield from call(self._request("codebook", version=version, packed=True))))

    def publish(self) -> Plan[str]:
        """Freeze the live model as a version, and return its name."""
        version: str = (yield from call(self._request("publish")))["version"]
        return version

    def versions(self) -> Plan[list[VersionInfo]]:
        """The model's versions, oldest first."""
        reply = yield from call(self._request("versions"))
        return [VersionInfo.from_wire(version) for version in reply["versions"]]

    def describe(self) -> Plan[Description]:
        """The model's kind, options, progress and statistics."""
        return msgspec.convert((yield from call(self._request("describe"))), Description)

    def pin(self, version: str | None) -> Plan[None]:
        """Answer from `version` while learning goes on. None lifts the pin."""
        yield from self._control("pin", version=version)

    def rollback(self, version: str) -> Plan[None]:
        """Forget all that was learned after `version`. Later versions still decode."""
        yield from self._control("rollback", version=version)

    def relabel(self, old: Label, new: Label | None) -> Plan[bool]:
        """Rename a class, merge it into another, or with None retire it. Says whether anything changed."""
        reply = yield from self._control("relabel", old=as_label(old, "old"), new=as_label(new, "new"))
        return bool(reply["changed"])

    def prune(self, before: str) -> Plan[int]:
        """Delete the versions older than `before`, but for the pinned one, and return how many."""
        return int((yield from self._control("prune", before=before))["removed"])

    def configure(self, /, **options: Any) -> Plan[None]:
        """Change `memory` or `publish` on the running model."""
        yield from self._control("configure", options=options_to_send(options))

    def drop(self) -> Plan[None]:
        """Delete the model and all its versions."""
        yield from self._control("drop")
        self._session.forget_producers(self._name)

    def save(self, path: PathLike, *, resume: bool = False, move: bool = False) -> Plan[None]:
        """Write the model and its versions to a private file, for `somstream.load` or `import_model`.

        `resume` includes the raw samples in its memory, so that it goes on exactly as it would have.
        `move` includes its producers too, and makes this daemon refuse the model's writes for good.
        """
        return download_file(self._request("export", resume=resume or move, move=move), path)

    def to_bytes(self, resume: bool = False, *, move: bool = False) -> Plan[bytes]:
        """What `save` would write."""
        chunks: list[bytes] = []
        yield from download(self._request("export", resume=resume or move, move=move), chunks.append)
        return b"".join(chunks)

    def to_local(self, *, resume: bool = False) -> Plan["Model"]:
        """A copy of the model in this process. Unlike the rest of the client, this loads Numba."""
        data = yield from self.to_bytes(resume)
        models: list[Model] = []
        yield lambda: models.append(import_module("somstream.models").from_bytes(data))
        return models[0]

    def _request(self, op: str, **fields: Any) -> Request:
        given = {name: value for name, value in fields.items() if value is not None}
        return {"op": op, "model": self._name, **given}

    def _control(self, op: str, **fields: Any) -> Plan[Reply]:
        """A change with a token, by which the daemon knows a repeat."""
        return call({"op": op, "model": self._name, "token": new_token(), **fields})

    def _checked_parts(self, batch: Batch) -> Plan[list[Batch]]:
        """Parts to learn, none of which the model would refuse after it took an earlier one."""
        limits = yield from self._session.limits()
        parts = parts_of(batch, limits)
        if len(parts) > 1:
            if (classes := len(set(batch.labels or ()) - {None})) > limits.labels:
                raise TooLarge(f"y has {classes} distinct labels; the daemon's limit is {limits.labels}")
            if has_missing(batch.samples):
                require_suitable(batch.samples, (yield from self.describe()).kind)
        return parts

    def _learn(self, requests: list[Request], counts: list[int]) -> Plan[Learned]:
        # An interrupted call never gives its producer back, so its numbers are never used for other samples.
        producer = self._session.borrow_producer(self._name)
        replies: list[Reply] = []
        try:
            yield from producer.deliver(self._name, requests, replies)
        except Error as error:
            if isinstance(error, BadRequest | TooLarge) and len(replies) + 1 == len(requests):
                self._session.give_back(self._name, producer)
            raise _with_progress(error, sum(counts[: len(replies)]), sum(counts)) from None
        self._session.give_back(self._name, producer)
        return Learned.from_wire(replies[-1])

    def _learn_and_encode(self, requests: list[Request], counts: list[int]) -> Plan[Learned]:
        unlabelled = [{name: value for name, value in part.items() if name != "y"} for part in requests]
        encoded = None
        if len(requests) == 1:
            learned = yield from self._learn([{**requests[0], "encode": True, "packed": True}], counts)
            if learned.version is not None or not learned.duplicate:
                return learned
        else:
            # All parts are encoded first, so that none is judged by a version that an earlier one caused.
            with suppress(NotReady):
                encoded = yield from self._answer_parts(
                    self._request("encode", packed=True), Encoded, unlabelled
                )
            learned = yield from self._learn(requests, counts)
        # It was the model's first batch, or the reply that had the codes was lost.
        encoded = encoded or (
            yield from self._answer_parts(self._request("encode", packed=True), Encoded, unlabelled)
        )
        return Learned(
            learned.seen, learned.duplicate, encoded.version, encoded.code, encoded.distance, encoded.novelty
        )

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
        request: Request = {"op": op, "model": self._name}
        if version is not None:
            request["version"] = version
        if with_:
            request["with"] = [with_] if isinstance(with_, str) else list(with_)
            request["packed"] = True
        if episodes is None and features is None and (sample := short_sample(x)) is not None:
            request["x"] = sample
            return result.from_wire((yield from call(request)))
        batch = Batch.read(x, None, episodes, features)
        parts = [part.to_wire() for part in parts_of(batch, (yield from self._session.limits()))]
        return (yield from self._answer_parts({**request, "packed": True}, result, parts))

    def _answer_parts(self, request: Request, result: type[R], parts: list[Request]) -> Plan[R]:
        """The first part settles which version answers them all."""
        first = yield from call({**request, **parts[0]})
        if first["version"] is not None:
            request = {**request, "version": first["version"]}
        rest = yield from call_all([{**request, **part} for part in parts[1:]])
        return join([result.from_wire(reply) for reply in (first, *rest)])


def _with_progress(error: Error, learned: int, total: int) -> Error:
    """`error`, saying how far a `learn` got."""
    error.details["learned"] = learned
    if learned:
        rest = "some of the rest may be" if isinstance(error, OutcomeUnknown) else "the rest were not"
        error.message += f" (the first {learned} of {total} rows were learned; {rest})"
        error.args = (error.message,)
    return error
