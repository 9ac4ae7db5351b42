"""The logic of `decode`, whose replies are far larger than its requests."""

from typing import Any

import numpy as np

from somstream.client.batches import PART_BYTES
from somstream.client.exchange import Plan, Request, call, call_all
from somstream.client.session import Session
from somstream.protocol.arrays import Array, pack, unpack
from somstream.protocol.errors import BadRequest

_FIRST_PART = 64


def decode(session: Session, request: Request, code: Any, coefficients: Any) -> Plan[Array]:
    """The first few codes show how many more fit in a reply."""
    codes = _as_numbers(code, "code")
    if codes.ndim != 1:
        fields = {"code": pack(codes) if codes.ndim else codes.item()}
        if coefficients is not None:
            fields["coefficients"] = pack(_as_numbers(coefficients, "coefficients"))
        return unpack((yield from call({**request, **fields}))["x"]).copy()
    if coefficients is not None and len(coefficients) != len(codes):
        raise BadRequest(f"coefficients has {len(coefficients)} episodes for {len(codes)} codes")

    def part(start: int, stop: int) -> Request:
        fields = {**request, "code": pack(codes[start:stop]) if len(codes) else []}
        if coefficients is not None:
            fields["coefficients"] = [
                pack(_as_numbers(each, "coefficients")) for each in coefficients[start:stop]
            ]
        return fields

    room = min(PART_BYTES, (yield from session.limits()).message_bytes // 2)
    done = min(_FIRST_PART, max(room // 2**14, 1))
    first = unpack((yield from call(part(0, done)))["x"])
    step = max(room // (first.nbytes // done + 64), 1)
    rest = yield from call_all([part(start, start + step) for start in range(done, len(codes), step)])
    return np.concatenate([first, *(unpack(reply["x"]) for reply in rest)])


def _as_numbers(value: Any, field: str) -> Array:
    try:
        array = np.asarray(value)
        if array.dtype.kind in "iuf":
            return array
    except ValueError:
        pass
    raise BadRequest(f"{field} must be a number or an array of numbers")
