"""The logic of `decode`, whose replies are far larger than its requests."""

from itertools import pairwise
from typing import Any

import numpy as np

from somstream.client.exchange import Exchange, Plan, Request, call
from somstream.client.parts import EPISODE_BYTES, PART_BYTES, cuts
from somstream.client.session import Session
from somstream.protocol.arrays import Array, pack, unpack
from somstream.protocol.errors import BadRequest

_WIDE_ROW_BYTES = 4096  # assumed until the first reply shows the true width


def decode(session: Session, request: Request, code: Any, coefficients: Any) -> Plan[Any]:
    """An array, or with `coefficients` a list with one for each episode."""
    codes = _as_numbers(code, "code")
    if codes.ndim != 1:
        request["code"] = pack(codes) if codes.ndim else codes.item()
        if coefficients is not None:
            request["coefficients"] = pack(_as_numbers(coefficients, "coefficients"))
        return _arrays((yield from call(request))["x"])[0].copy()
    episodes = None if coefficients is None else _as_episodes(coefficients, len(codes))
    rows = np.ones(len(codes), int) if episodes is None else np.array(list(map(len, episodes)), int)
    room = min(PART_BYTES, (yield from session.limits()).message_bytes // 2)

    def part(start: int, stop: int) -> Request:
        fields = {**request, "code": pack(codes[start:stop])}
        return (
            fields if episodes is None else {**fields, "coefficients": list(map(pack, episodes[start:stop]))}
        )

    done = cuts(rows[: room // _WIDE_ROW_BYTES + 1] * _WIDE_ROW_BYTES, room)[:2][-1]
    arrays = _arrays((yield from call(part(0, done)))["x"])
    if done < len(codes):
        sizes = rows[done:] * arrays[0][0].nbytes + (codes.itemsize if episodes is None else EPISODE_BYTES)
        bounds = [done + cut for cut in cuts(sizes, room)]
        exchange = Exchange([part(start, stop) for start, stop in pairwise(bounds)])
        try:
            yield exchange
        except BadRequest as error:
            raise BadRequest(f"{error.message} (rows count from {bounds[len(exchange.replies)]})") from None
        arrays += [array for reply in exchange.replies for array in _arrays(reply["x"])]
    return (
        np.concatenate(arrays or [np.empty((0, 0))])
        if episodes is None
        else [array.copy() for array in arrays]
    )


def _arrays(x: Any) -> list[Array]:
    if not isinstance(x, list):
        return [unpack(x)]
    is_episodes = not x or isinstance(x[0], dict)
    return list(map(unpack, x)) if is_episodes else [np.array(x, object)]  # Words cannot be packed.


def _as_episodes(coefficients: Any, count: int) -> list[Array]:
    if np.iterable(coefficients):
        episodes = [_as_numbers(episode, "coefficients") for episode in coefficients]
        if len(episodes) == count and all(episode.ndim == 2 for episode in episodes):
            return episodes
    raise BadRequest(f"coefficients must have a 2-D array for each of the {count} codes")


def _as_numbers(value: Any, field: str) -> Array:
    try:
        array = np.asarray(value)
        if array.dtype.kind in "iuf":
            return array
    except ValueError:
        pass
    raise BadRequest(f"{field} must be a number or an array of numbers")
