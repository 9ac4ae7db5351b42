"""The ops that a version answers. They change no model, so any thread may run them."""

from typing import Any

from somstream.daemon.calls import Place
from somstream.daemon.committed import Committed
from somstream.daemon.handlers.registry import handles
from somstream.models import Encoder
from somstream.protocol import ops
from somstream.protocol.arrays import is_packed, unpack
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.limits import Limits
from somstream.protocol.results import Classified, Encoded
from somstream.protocol.samples import Samples

_PACKED_BYTES, _LISTED_BYTES = 8, 48  # of memory, for each value in a reply


@handles(ops.Encode, Place.VERSION)
def encode(committed: Committed, encoder: Encoder, request: ops.Encode) -> Encoded:
    samples = _samples_of(request, encoder, committed.limits)
    result = encoder.encode_samples(samples, request.with_ or ())
    committed.answered.note(samples, committed.seen)
    return result


@handles(ops.Classify, Place.VERSION)
def classify(committed: Committed, encoder: Encoder, request: ops.Classify) -> Classified:
    samples = _samples_of(request, encoder, committed.limits)
    result = encoder.classify_samples(samples, request.with_ or ())
    committed.answered.note(samples, committed.seen)
    return result


@handles(ops.Decode, Place.VERSION)
def decode(committed: Committed, encoder: Encoder, request: ops.Decode) -> Any:
    vectors = max(_length(request.code, "code"), _length(request.coefficients, "coefficients") // 2)
    _require_room(vectors * encoder.codebook.dim, request.packed, committed.limits)
    return encoder.decode(request.code, request.coefficients)


@handles(ops.GetCodebook, Place.VERSION)
def codebook(committed: Committed, encoder: Encoder, request: ops.GetCodebook) -> Codebook:
    if not request.packed:
        _require_room(encoder.codebook.weight_count, False, committed.limits)
    return encoder.codebook


def _samples_of(request: ops.Question, encoder: Encoder, limits: Limits) -> Samples:
    """A request's samples in the version's columns, if there is room for the reply."""
    book = encoder.codebook
    if not request.ordered and request.features and book.features is None:
        raise BadRequest("x is a map, but the model's features have no names; send a list")
    samples = encoder.read(request.x, request.episodes, request.features)
    if request.with_ or not samples.single:
        widths = {
            "residual": book.dim,
            "coefficients": book.dim,
            "energy": book.units,
            "scores": len(book.classes),
        }
        width = 3 + sum(widths.get(extra, 1) for extra in set(request.with_ or ()))
        _require_room(samples.count * width, request.packed, limits)
    return samples


def _require_room(values: int, packed: bool, limits: Limits) -> None:
    if values * (_PACKED_BYTES if packed else _LISTED_BYTES) > max(limits.queued_bytes, limits.message_bytes):
        advice = "ask for less at a time" if packed else 'send "packed": true, or ask for less at a time'
        raise TooLarge(f"the reply would have {values} values; {advice}")


def _length(array: Any, field: str, depth: int = 0) -> int:
    """How many values an array holds, in any of its forms."""
    if is_packed(array):
        return unpack(array, field).size
    if type(array) is not list:
        return 1
    if array and depth < 2 and type(array[0]) in (list, dict):
        return sum(_length(item, field, depth + 1) for item in array)
    return len(array)
