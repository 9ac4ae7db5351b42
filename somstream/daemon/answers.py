"""The ops that an encoder answers: encode, classify, decode and codebook. Any thread may run them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from somstream.daemon.calls import Call, Fields
from somstream.daemon.stacking import form_of, stack
from somstream.daemon.view import View
from somstream.models import Encoder
from somstream.protocol.arrays import is_packed, to_list, unpack
from somstream.protocol.errors import TooLarge
from somstream.protocol.limits import Limits
from somstream.protocol.requests import Decode, Encode, GetCodebook, Question
from somstream.protocol.results import value_to_wire
from somstream.protocol.samples import Samples

_PACKED_BYTES, _LISTED_BYTES = 8, 48  # of memory, for each value in a reply


class Answers:
    def __init__(self, limits: Limits) -> None:
        self._room = max(limits.queued_bytes, limits.message_bytes)

    def answer_all(self, calls: Sequence[Call], encoder: Encoder, view: View) -> None:
        """Those that ask about one sample share a kernel call."""
        groups: defaultdict[Hashable, list[Call]] = defaultdict(list)
        for call in calls:
            request = call.request
            form = isinstance(request, Question) and not request.with_ and form_of(request)
            groups[form and (call.op, form)].append(call)
        for form, group in groups.items():
            if not (form and len(group) > 1 and self._answer_stacked(group, encoder, view)):
                for call in group:
                    self.answer(call, encoder, view)

    def answer(self, call: Call, encoder: Encoder, view: View) -> None:
        request = call.request
        try:
            if isinstance(request, Question):
                call.answer(self._question(request, encoder, view))
            elif isinstance(request, Decode):
                call.answer(self._decode(request, encoder))
            else:
                call.answer(self._codebook(request, encoder))
        except Exception as error:
            call.refuse(error)

    def _question(self, request: Question, encoder: Encoder, view: View) -> Fields:
        samples = _read(request, request.x, encoder)
        if type(request) is Encode and samples.single and not request.with_:
            codes, distances, novelties = encoder.space.match(samples)
            fields = _code(encoder.version, codes.item(), distances.item(), novelties.item())
        else:
            self._require_room(_reply_values(request, samples, encoder), request.packed)
            ask = encoder.encode_samples if type(request) is Encode else encoder.classify_samples
            answered = ask(samples, request.with_ or ()).to_wire(request.packed)
            fields = (
                dict.fromkeys(request.with_ or ()) | answered
            )  # What was asked for is there, if only as nil.
        view.answered.note(samples, view.seen)
        return fields

    def _answer_stacked(self, calls: list[Call], encoder: Encoder, view: View) -> bool:
        """False if any of them is at fault."""
        first, version = calls[0].request, encoder.version
        try:
            samples = _read(first, stack([call.request for call in calls]), encoder)
            if type(first) is Encode:
                rows = zip(*(column.tolist() for column in encoder.space.match(samples)), strict=True)
                replies = [_code(version, *row) for row in rows]
            else:
                found = encoder.classify_samples(samples)
                replies = [
                    {"label": label, "confidence": confidence, "version": found.version, "seen": found.seen}
                    for label, confidence in zip(found.label.tolist(), to_list(found.confidence), strict=True)
                ]
        except Exception:
            return False
        view.answered.note(samples, view.seen)
        for call, fields in zip(calls, replies, strict=True):
            call.answer(fields)
        return True

    def _decode(self, request: Decode, encoder: Encoder) -> Fields:
        vectors = max(_length(request.code, "code"), _length(request.coefficients, "coefficients") // 2)
        self._require_room(vectors * encoder.codebook.dim, request.packed)
        return {"x": value_to_wire("x", encoder.decode(request.code, request.coefficients), request.packed)}

    def _codebook(self, request: GetCodebook, encoder: Encoder) -> Fields:
        if not request.packed:
            self._require_room(weight_count(encoder), packed=False)
        return encoder.codebook.to_wire(request.packed)

    def _require_room(self, values: int, packed: bool) -> None:
        if values * (_PACKED_BYTES if packed else _LISTED_BYTES) > self._room:
            advice = "ask for less at a time" if packed else 'send "packed": true, or ask for less at a time'
            raise TooLarge(f"the reply would have {values} values; {advice}")


def weight_count(encoder: Encoder) -> int:
    book = encoder.codebook
    return int((book.weights if book.bases is None else book.bases).size)


def _read(request: Question, x: Any, encoder: Encoder) -> Samples:
    if not request.ordered:
        request.require_named(encoder.codebook.features)
    return encoder.read(x, request.episodes, request.features)


def _code(version: str, code: int, distance: float, novelty: float) -> Fields:
    """`Encoded.to_wire` for one sample, at a fraction of its cost. Only NaN differs from itself."""
    return {
        "version": version,
        "code": code,
        "distance": distance if distance == distance else None,
        "novelty": novelty if novelty == novelty else None,
    }


def _reply_values(request: Question, samples: Samples, encoder: Encoder) -> int:
    book = encoder.codebook
    widths = {
        "residual": book.dim,
        "coefficients": book.dim,
        "energy": book.units,
        "scores": len(book.classes),
    }
    return samples.count * (3 + sum(widths.get(extra, 1) for extra in set(request.with_ or ())))


def _length(array: Any, field: str, depth: int = 0) -> int:
    """How many values an array holds, in any of its forms."""
    if is_packed(array):
        return unpack(array, field).size
    if type(array) is not list:
        return 1
    if array and depth < 2 and type(array[0]) in (list, dict):
        return sum(_length(item, field, depth + 1) for item in array)
    return len(array)
