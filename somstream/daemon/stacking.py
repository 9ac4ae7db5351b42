"""Requests for one sample each, put together so that they are checked and computed in one go."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from somstream.daemon.calls import Call
from somstream.daemon.committed import Committed
from somstream.models import Encoder
from somstream.protocol.arrays import is_packed
from somstream.protocol.ops import Classify, Decode, Encode, Question, SampleRequest

R = TypeVar("R", bound=SampleRequest)

SMALL_REQUEST = 16_384  # bytes
FEWEST_STACKED = 5  # Fewer reads are quicker one by one.

_QUICK = 2**21  # multiply-adds
_ITEM_SIZES = {"<f4": 4, "<f8": 8}


def form_of(request: SampleRequest) -> Hashable:
    """Equal for requests whose samples can be stacked, and None for a request that stands alone."""
    x = request.x
    if (
        type(x) not in (list, dict)
        or not x
        or request.episodes is not None
        or request.levels
        or not request.ordered
    ):
        return None
    if type(x) is list:
        return None if type(x[0]) in (list, dict) else (len(x), request.features)
    if not is_packed(x):
        return frozenset(x), request.features
    size, data = _ITEM_SIZES.get(x["dtype"]), x["data"]
    if size and len(x) == 3 and type(data) is bytes and data and not len(data) % size:
        shape = x.get("shape")
        if shape == [len(data) // size] and type(shape[0]) is int:
            return x["dtype"], len(data), request.features
    return None


def stack(requests: Sequence[R]) -> R:
    """The first of some requests of one form, with the samples of all as its `x`."""
    first = requests[0]
    if not is_packed(first.x):
        return replace(first, x=[request.x for request in requests])
    data = b"".join([request.x["data"] for request in requests])
    return replace(first, x={**first.x, "shape": [len(requests), *first.x["shape"]], "data": data})


def is_quick(call: Call, encoder: Encoder) -> bool:
    """Whether answering takes so little that it is not worth handing the call to a reader thread."""
    request, codebook = call.request, encoder.codebook
    if call.size > SMALL_REQUEST:
        return False
    if isinstance(request, Question):
        rows = call.size // (4 * len(codebook.scale)) or 1
        return rows * codebook.weight_count <= _QUICK and not (rows > 8 and request.with_)
    return type(request) is Decode and type(request.code) is int


def answer_all(calls: Sequence[Call], committed: Committed, encoder: Encoder) -> None:
    """Give calls that one encoder answers their replies, stacking those that can be."""
    if len(calls) < FEWEST_STACKED:
        for call in calls:
            call.run(committed, encoder)
        return
    groups: defaultdict[Hashable, list[Call]] = defaultdict(list)
    for call in calls:
        request, kind = call.request, type(call.request)
        form = (kind is Encode or kind is Classify) and not request.with_ and form_of(request)
        groups[form and (call.op.name, form)].append(call)
    for form, group in groups.items():
        if not (form and len(group) >= FEWEST_STACKED and _answer_stacked(group, committed, encoder)):
            for call in group:
                call.run(committed, encoder)


def _answer_stacked(calls: list[Call], committed: Committed, encoder: Encoder) -> bool:
    """False if any of them is at fault. Answering them one by one then shows which."""
    try:
        result = calls[0].handler.run(committed, encoder, stack([call.request for call in calls]), calls[0])
    except Exception:
        return False
    for call, row in zip(calls, result.rows_to_wire(), strict=True):
        call.answer_with(row)
    return True
