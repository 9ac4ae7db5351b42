"""The `learn` op, for all the requests of one turn."""

import time
from collections.abc import Hashable, Iterator
from itertools import groupby

import numpy as np
from msgspec import Struct

from somstream.daemon.calls import Call, Fields
from somstream.daemon.resident import Resident
from somstream.daemon.stacking import form_of, stack
from somstream.models import Encoder, Event
from somstream.models.intake import Intake
from somstream.protocol.batch import Batch
from somstream.protocol.errors import BadRequest, Error
from somstream.protocol.requests import Learn


class _Accepted(Struct):
    """One request with its batch, or several with a sample each."""

    calls: list[Call]
    batch: Batch


class Lesson:
    """Checks requests in order, and teaches the model those that pass in as few calls as it can."""

    def __init__(self, resident: Resident, events: list[Event]) -> None:
        self._resident, self._model, self._producers = resident, resident.model, resident.producers
        self._events = events
        self._intake = self._model.intake()
        self._accepted: list[_Accepted] = []
        self._now = time.time()

    def run(self, calls: list[Call]) -> Iterator[None]:
        """Give each call its reply. It pauses during long batches."""
        for form, group in groupby(calls, _form):
            run = list(group)
            if not (form and len(run) > 1 and self._accept_stacked(run)):
                for call in run:
                    yield from self._learn_alone(call)
        yield from self._teach()

    def _accept_stacked(self, calls: list[Call]) -> bool:
        """False, with nothing changed, if any request is out of the ordinary."""
        requests, resident = [call.request for call in calls], self._resident
        if resident.moved or not (resident.takes_joined and self._producers.all_follow(requests)):
            return False
        labels = None if requests[0].y is None else [request.y for request in requests]
        try:
            batch = self._intake.check(Batch.read(stack(requests), labels, None, requests[0].features))
        except Error:
            return False
        if any(request.producer for request in requests):
            digests: dict[str, list[bytes]] = {}
            for request, digest in zip(requests, batch.row_digests(), strict=True):
                if request.producer:
                    digests.setdefault(request.producer, []).append(digest)
            for producer, own in digests.items():
                self._producers.advance(producer, b"".join(own), self._now)
        self._accepted.append(_Accepted(calls, batch))
        return True

    def _learn_alone(self, call: Call) -> Iterator[None]:
        request: Learn = call.request
        producer, seq = request.producer, request.seq
        if (producer is None) != (seq is None):
            call.refuse(BadRequest("producer and seq go together; give both or neither"))
            return
        is_repeat = producer and seq and self._producers.is_repeat(producer, seq)
        stands_apart = is_repeat or request.encode or not self._resident.takes_joined
        if stands_apart:
            yield from self._teach()
        try:
            served = self._served() if request.encode else None
            batch = self._check_repeat(request) if is_repeat else self._check(request)
        except Error as error:
            call.refuse(error)
            return
        if not stands_apart:
            self._accepted.append(_Accepted([call], batch))
            return
        if not is_repeat:
            yield from self._resident.learn(batch, self._events)
            self._intake = self._model.intake()
        fields: Fields = {"seen": self._model.seen, "duplicate": bool(is_repeat)}
        if request.encode and (served := served or self._served()):
            fields |= served.encode_samples(batch.samples).to_wire(request.packed)
        call.answer(fields)

    def _check(self, request: Learn) -> Batch:
        self._resident.require_writable()
        if request.producer is None or request.seq is None:
            return self._checked(request, self._intake)
        self._producers.require_next(request.producer, request.seq)
        self._producers.make_room(request.producer)
        batch = self._checked(request, self._intake)
        self._producers.advance(request.producer, batch.digest(), self._now)
        return batch

    def _check_repeat(self, request: Learn) -> Batch:
        assert request.producer and request.seq
        batch = self._checked(request, self._model.intake())
        self._producers.require_same(request.producer, request.seq, batch.digest())
        return batch

    def _checked(self, request: Learn, intake: Intake) -> Batch:
        batch = Batch.read(request.x, request.y, request.episodes, request.features)
        if not request.ordered and batch.samples.features:
            batch.samples.ordered = False
        return intake.check(batch)

    def _served(self) -> Encoder | None:
        return self._model.encoder() if self._model.history.latest else None

    def _teach(self) -> Iterator[None]:
        accepted, self._accepted = self._accepted, []
        if not accepted:
            return
        seen, joined = self._model.seen, Batch.join([each.batch for each in accepted])
        yield from self._resident.learn(joined, self._events)
        all_count = self._model.seen - seen == joined.samples.count
        for each in accepted:
            samples = each.batch.samples
            if len(each.calls) == 1:
                steps = [samples.count if all_count else int(_have_values(each.batch).sum())]
            else:
                steps = [1] * samples.count if all_count else _have_values(each.batch).tolist()
            for call, step in zip(each.calls, steps, strict=True):
                seen += step
                call.answer({"seen": seen, "duplicate": False})


def _form(call: Call) -> Hashable:
    request = call.request
    if request.encode or type(request.y) in (list, dict):
        return None
    return (form := form_of(request)) and (form, request.y is None)


def _have_values(batch: Batch) -> np.ndarray:
    """A sample with no value at all is not learned, and so not counted."""
    return np.asarray(~np.isnan(batch.samples.values).all(1))
