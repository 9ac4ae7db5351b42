"""Spreading a large batch over the cores that this process may use."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from somstream.machine import usable_cores

Part = TypeVar("Part")

MIN_WORK_PER_THREAD = 2**23
"""Multiply-adds that take long enough to repay handing them to another thread."""


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(usable_cores(), "somstream-search")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)


def in_parts(run: Callable[[int, int], Part], count: int, cost: int) -> list[Part]:
    """Call `run(start, stop)` over `count` items of `cost` multiply-adds each, at once where that pays."""
    parts = min(count * cost // MIN_WORK_PER_THREAD, count)
    parts = min(parts, usable_cores()) if parts > 1 else 1
    edges = [count * part // parts for part in range(parts + 1)]
    others = [_threads().submit(run, edges[part], edges[part + 1]) for part in range(1, parts)]
    return [run(0, edges[1]), *(other.result() for other in others)]
