"""The `learn` op. Its handler gets all the requests of a turn, since many small ones are learned as one."""

from collections.abc import Hashable, Iterator
from itertools import groupby

from msgspec import Struct

from somstream.daemon.calls import Call
from somstream.daemon.durable_model import DurableModel
from somstream.daemon.handlers.registry import handles
from somstream.daemon.stacking import form_of, stack
from somstream.models.tokens import Token
from somstream.protocol.batch import DIGEST_BYTES, Batch
from somstream.protocol.errors import BadRequest, Error
from somstream.protocol.ops import Learn
from somstream.protocol.results import Learned
from somstream.protocol.times import NewRows


@handles(Learn)
def learn(durable: DurableModel, calls: list[Call]) -> Iterator[None]:
    """Give each call its reply, pausing during long batches."""
    template = None if durable.exists else durable.services.config.template_for(durable.name)
    try:
        if template is not None:
            durable.create(*template)
        turn = _Turn(durable)
    except Error as error:
        for call in calls:
            call.refuse(error)
        return
    yield from turn.run(calls)
    if template is not None and all(call.status != "ok" for call in calls):
        durable.clear()  # A pattern makes its model only for samples that are accepted.


class _Accepted(Struct):
    """One request with its batch, or several with a sample each."""

    calls: list[Call]
    batch: Batch
    token: Token | None = None


class _Turn:
    """Checks requests in order, and teaches the model those that pass in as few batches as it can."""

    def __init__(self, durable: DurableModel) -> None:
        self._durable, self._model, self._producers = durable, durable.model, durable.producers
        self._intake = self._model.intake()
        self._accepted: list[_Accepted] = []
        self._tokens: set[str] = set()
        """Of the requests so far, which the model may not have learned yet."""

    def run(self, calls: list[Call]) -> Iterator[None]:
        for form, group in groupby(calls, _form):
            alike = list(group)
            if not (form and len(alike) > 1 and self._accept_stacked(alike)):
                for call in alike:
                    yield from self._accept_alone(call)
        yield from self._learn_accepted()

    def _accept_stacked(self, calls: list[Call]) -> bool:
        """False, with nothing changed, if any request is out of the ordinary."""
        requests, durable = [call.request for call in calls], self._durable
        if durable.moved or not (durable.can_join_batches and self._producers.all_follow(requests)):
            return False
        stacked = stack(requests)
        stacked.y = None if stacked.y is None else [request.y for request in requests]
        stacked.time = None if stacked.time is None else [request.time for request in requests]
        try:
            given = stacked.batch()
            if given.samples.levels:
                return False
            batch = self._intake.check(given)
        except Error:
            return False
        if any(request.producer for request in requests):
            digests: dict[str, list[bytes]] = {}
            for request, digest in zip(requests, batch.row_digests(), strict=True):
                if request.producer:
                    digests.setdefault(request.producer, []).append(digest)
            for producer, own in digests.items():
                self._producers.advance(producer, b"".join(own))
        self._accepted.append(_Accepted(calls, batch))
        return True

    def _accept_alone(self, call: Call) -> Iterator[None]:
        request: Learn = call.request
        is_repeat = self._producers.is_repeat(request)
        token = Token(request.token, request.part[0] if request.part else 0) if request.token else None
        may_be_known = token is not None and (token.text in self._tokens or token in self._model.tokens)
        # These replies depend on the model as it is just before the batch, so none may be joined to it.
        stands_apart = is_repeat or may_be_known or request.encode or request.only_new
        stands_apart = stands_apart or not self._durable.can_join_batches
        if stands_apart:
            yield from self._learn_accepted()
        try:
            if (request.producer is None) != (request.seq is None):
                raise BadRequest("producer and seq go together; give both or neither")
            batch = self._check_repeat(request) if is_repeat else self._check(request)
            new, skipped, is_known = batch, None, is_repeat
            if token and may_be_known and not is_repeat:
                is_known = self._model.tokens.has_learned(token, _token_digests(request, batch))
            if request.only_new and not is_known:
                new = batch.newer_than(NewRows(self._model.mark()))
                skipped = batch.count - new.count
            finish = self._model.prepare_result(batch, request.encode, skipped)
        except Error as error:
            self._intake = self._model.intake() if stands_apart else self._intake
            call.refuse(error)
            return
        if not is_repeat and request.producer:
            self._producers.advance(request.producer, batch.digest())
        if not stands_apart:
            self._tokens.update([token.text] if token else ())
            self._accepted.append(_Accepted([call], batch, token))
            return
        if not is_known:
            seen = self._model.seen
            yield from self._durable.learn(new)
            self._note_token(_Accepted([call], batch, token), seen)
        self._intake = self._model.intake()
        result = finish()
        result.duplicate = is_known
        call.answer(result)

    def _check(self, request: Learn) -> Batch:
        self._durable.writable()
        if request.producer and request.seq:
            self._producers.require_next(request.producer, request.seq)
            self._producers.make_room(request.producer)
        if request.token:
            self._model.reserve_for_tokens()
        return self._intake.check(request.batch())

    def _check_repeat(self, request: Learn) -> Batch:
        assert request.producer and request.seq
        batch = self._model.intake().check(request.batch())
        self._producers.require_same(request.producer, request.seq, batch.possible_digests())
        return batch

    def _note_token(self, accepted: _Accepted, seen: int) -> None:
        if accepted.token:
            digest = next(_token_digests(accepted.calls[0].request, accepted.batch))
            self._durable.note_tokens(accepted.token.entry(digest, seen))

    def _learn_accepted(self) -> Iterator[None]:
        accepted, self._accepted = self._accepted, []
        if not accepted:
            return
        seen, joined = self._model.seen, Batch.join([each.batch for each in accepted])
        yield from self._durable.learn(joined)
        all_counted = self._model.seen - seen == joined.count
        for each in accepted:
            count = each.batch.count
            self._note_token(each, seen)
            if len(each.calls) == 1:
                steps = [count if all_counted else int(self._model.have_values(each.batch.samples).sum())]
            else:
                steps = [1] * count if all_counted else self._model.have_values(each.batch.samples).tolist()
            for call, step in zip(each.calls, steps, strict=True):
                seen += step
                call.answer_with(Learned(seen, False).to_wire())


def _token_digests(request: Learn, batch: Batch) -> Iterator[bytes]:
    """A part goes by the whole, so that the token's first part already shows whether any other differs."""
    return (
        iter([request.part[1].to_bytes(DIGEST_BYTES, "little")]) if request.part else batch.possible_digests()
    )


def _form(call: Call) -> Hashable:
    request = call.request
    if (
        request.encode
        or request.only_new
        or request.token
        or type(request.y) in (list, dict)
        or type(request.time) in (list, dict)
    ):
        return None
    return (form := form_of(request)) and (form, request.y is None, request.time is None)
