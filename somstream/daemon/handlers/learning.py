"""The `learn` op. Its handler gets all the requests of a turn, since many small ones are learned as one."""

from collections.abc import Hashable, Iterator
from itertools import groupby

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from somstream.daemon.calls import Call
from somstream.daemon.durable_model import DurableModel
from somstream.daemon.handlers.registry import handles
from somstream.daemon.stacking import form_of, stack
from somstream.protocol.batch import Batch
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


class _Turn:
    """Checks requests in order, and teaches the model those that pass in as few batches as it can."""

    def __init__(self, durable: DurableModel) -> None:
        self._durable, self._model, self._producers = durable, durable.model, durable.producers
        self._intake = self._model.intake()
        self._accepted: list[_Accepted] = []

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
        # These replies depend on the model as it is just before the batch, so none may be joined to it.
        stands_apart = is_repeat or request.encode or request.only_new or not self._durable.can_join_batches
        if stands_apart:
            yield from self._learn_accepted()
        try:
            if (request.producer is None) != (request.seq is None):
                raise BadRequest("producer and seq go together; give both or neither")
            batch = self._check_repeat(request) if is_repeat else self._check(request)
            new, skipped = batch, None
            if request.only_new and not is_repeat:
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
            self._accepted.append(_Accepted([call], batch))
            return
        if not is_repeat:
            yield from self._durable.learn(new)
            self._intake = self._model.intake()
        result = finish()
        result.duplicate = is_repeat
        call.answer(result)

    def _check(self, request: Learn) -> Batch:
        self._durable.writable()
        if request.producer and request.seq:
            self._producers.require_next(request.producer, request.seq)
            self._producers.make_room(request.producer)
        return self._intake.check(request.batch())

    def _check_repeat(self, request: Learn) -> Batch:
        assert request.producer and request.seq
        batch = self._model.intake().check(request.batch())
        self._producers.require_same(request.producer, request.seq, _digests_it_may_have_had(batch))
        return batch

    def _learn_accepted(self) -> Iterator[None]:
        accepted, self._accepted = self._accepted, []
        if not accepted:
            return
        seen, joined = self._model.seen, Batch.join([each.batch for each in accepted])
        yield from self._durable.learn(joined)
        all_counted = self._model.seen - seen == joined.count
        for each in accepted:
            count = each.batch.count
            if len(each.calls) == 1:
                steps = [count if all_counted else int(self._model.have_values(each.batch.samples).sum())]
            else:
                steps = [1] * count if all_counted else self._model.have_values(each.batch.samples).tolist()
            for call, step in zip(each.calls, steps, strict=True):
                seen += step
                call.answer_with(Learned(seen, False).to_wire())


def _form(call: Call) -> Hashable:
    request = call.request
    if (
        request.encode
        or request.only_new
        or type(request.y) in (list, dict)
        or type(request.time) in (list, dict)
    ):
        return None
    return (form := form_of(request)) and (form, request.y is None, request.time is None)


def _digests_it_may_have_had(batch: Batch) -> Iterator[bytes]:
    """Features that were added since it first came are empty columns at its end."""
    yield batch.digest()
    samples = batch.samples
    while samples.values.shape[1] > 1 and np.isnan(samples.values[:, -1]).all():
        if samples.values.shape[1] - 1 in (samples.levels or ()):
            return
        samples = replace(samples, values=samples.values[:, :-1])
        yield replace(batch, samples=samples).digest()
