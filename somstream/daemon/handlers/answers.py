"""The ops that a version answers. They change no model, so any thread may run them."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from somstream.daemon.calls import Call, Place, unread_replies
from somstream.daemon.committed import Committed
from somstream.daemon.durable_model import DurableModel
from somstream.daemon.handlers.registry import handles
from somstream.daemon.stacking import is_quick
from somstream.models import Encoder
from somstream.protocol import ops
from somstream.protocol.arrays import is_packed, unpack
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import Busy, TooLarge
from somstream.protocol.evaluation import require_labels
from somstream.protocol.incidents import Scanned
from somstream.protocol.results import Classified, Encoded, R, join
from somstream.protocol.samples import Samples, require_in_range

Result = TypeVar("Result")

_PACKED_BYTES, _LISTED_BYTES = 8, 48  # of memory, for each value in a reply
_SMALL_REPLY = 2**20  # bytes, up to which a reply's memory is not worth counting
_PART_WORK = 2**30  # multiply-adds, which take some milliseconds
_REASONS_WORK = 512  # They take as long as so many multiply-adds, for each prototype and column.


@handles(ops.Encode, Place.VERSION)
def encode(committed: Committed, encoder: Encoder, request: ops.Encode, call: Call) -> Encoded | None:
    return _ask(encoder.encode_samples, committed, encoder, request, call)


@handles(ops.Classify, Place.VERSION)
def classify(committed: Committed, encoder: Encoder, request: ops.Classify, call: Call) -> Classified | None:
    return _ask(encoder.classify_samples, committed, encoder, request, call)


@handles(ops.Scan, Place.VERSION)
def scan(committed: Committed, encoder: Encoder, request: ops.Scan, call: Call) -> Scanned | None:
    batch = Batch.of(encoder.arranged(request.samples()), None, request.time)
    _reserve(2 * batch.count, call, committed)
    return _take_step(encoder.scan_in_steps(batch, request.cursor), call)


@handles(ops.Evaluate)
def evaluate(durable: DurableModel, request: ops.Evaluate, call: Call) -> None:
    """Its worker only chooses the versions and the rows, so that the model can go on learning."""
    require_labels(has_samples := request.x is not None or request.episodes is not None, request.y)
    batch = Batch.of(request.samples(), request.y, None) if has_samples else None
    steps = durable.model.evaluate_in_steps(batch, request.version, request.against)
    call.rest = partial(_take_step, steps, call)


def _take_step(steps: Iterator[Result | None], call: Call) -> Result | None:
    if (result := next(steps)) is None:
        call.rest = partial(_take_step, steps, call)
    return result


@handles(ops.Decode, Place.VERSION)
def decode(committed: Committed, encoder: Encoder, request: ops.Decode, call: Call) -> Any:
    vectors = max(_length(request.code, "code"), _length(request.coefficients, "coefficients") // 2)
    _reserve(vectors * encoder.codebook.dim, call, committed)
    return encoder.decode(request.code, request.coefficients)


@handles(ops.GetCodebook, Place.VERSION)
def codebook(committed: Committed, encoder: Encoder, request: ops.GetCodebook, call: Call) -> Codebook:
    _reserve(encoder.codebook.weight_count, call, committed, can_split=not request.packed)
    return encoder.codebook


def _ask(
    answer: Callable[[Samples, Sequence[str]], R],
    committed: Committed,
    encoder: Encoder,
    request: ops.Question,
    call: Call,
) -> R | None:
    book, extras = encoder.codebook, request.with_ or ()
    samples = encoder.arranged(request.samples())
    count = step = samples.count
    if extras or not samples.single:
        widths = {
            "residual": book.dim,
            "reasons": book.feature_count,
            "coefficients": book.dim,
            "energy": book.units,
            "scores": len(book.classes),
        }
        _reserve(count * (3 + sum(widths.get(extra, 1) for extra in set(extras))), call, committed)
        if not is_quick(call, encoder):
            work = book.weight_count + _REASONS_WORK * (book.units + book.dim) * ("reasons" in extras)
            step = math.ceil(count / max(len(samples.values) * work / _PART_WORK, 1))
    if step >= count:
        result = answer(samples, extras)
        committed.answered.note(samples, committed.seen)
        return result
    require_in_range(samples)  # Now, so that an error names the row within the whole.
    return _answer_next_part(lambda part: answer(part, extras), samples, step, [], committed, call)


def _answer_next_part(
    answer: Callable[[Samples], R],
    samples: Samples,
    step: int,
    results: list[R],
    committed: Committed,
    call: Call,
) -> R | None:
    """Each part takes its own turn, so others get the thread, and the work ends if the client leaves."""
    start = step * len(results)
    results.append(answer(samples.part(start, start + step)))
    if start + step < samples.count:
        call.rest = partial(_answer_next_part, answer, samples, step, results, committed, call)
        return None
    committed.answered.note(samples, committed.seen)
    return join(results)


def _reserve(values: int, call: Call, committed: Committed, can_split: bool = True) -> None:
    """Make sure of the memory for a reply, before it is made."""
    packed = call.request.packed
    size = values * (_PACKED_BYTES if packed else _LISTED_BYTES)
    if can_split and size > committed.most_reply_bytes:
        advice = "ask for less at a time" if packed else 'send "packed": true, or ask for less at a time'
        raise TooLarge(f"the reply would have {values} values; {advice}")
    if size > _SMALL_REPLY:
        if call.sender.is_behind:
            raise unread_replies()
        # No one could send an ingested request again, and their number at a time is small.
        if not committed.replies.take(call.sender, size, force=call.transport.one_way):
            raise Busy("too many large replies are being made; wait for some, then send this again")
        call.reserved = size


def _length(array: Any, field: str, depth: int = 0) -> int:
    """How many values an array holds, in any of its forms."""
    if is_packed(array):
        return unpack(array, field).size
    if type(array) is not list:
        return 1
    if array and depth < 2 and type(array[0]) in (list, dict):
        return sum(_length(item, field, depth + 1) for item in array)
    return len(array)
