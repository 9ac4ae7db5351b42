"""How much memory the daemon may use, and how that is divided."""

import resource

import psutil
from msgspec.structs import replace

from somstream.machine import memory_limits
from somstream.protocol.limits import DEFAULT_LIMITS, Limits

_QUEUES_IN_MEMORY = 16  # Waiting requests, replies being made and replies being sent get this part each.
_MODELS_SHARE = 0.5  # of what is free at the start. The rest is for traffic, snapshots and working space.
_NEARLY_ALL = 0.9


def with_memory_settled(limits: Limits) -> Limits:
    """`limits` with `memory_bytes` filled in, and with queues that fit it unless they were set."""
    memory = limits.memory_bytes or min(psutil.virtual_memory().total, *memory_limits(), *_address_limit())
    queued = limits.queued_bytes
    if queued == DEFAULT_LIMITS.queued_bytes:
        queued = min(queued, max(memory // _QUEUES_IN_MEMORY, 1))
    return replace(limits, memory_bytes=memory, queued_bytes=queued)


def free_bytes(limits: Limits) -> int:
    """What the process can still take, short of a margin."""
    assert limits.memory_bytes is not None
    used = psutil.Process().memory_info()
    free = [
        _NEARLY_ALL * limits.memory_bytes - used.rss,
        *(_NEARLY_ALL * most - used.vms for most in _address_limit()),
    ]
    return max(int(min(free)), 0)


def room_for_models(limits: Limits) -> int:
    """Call it once the kernels are loaded, and before any model is."""
    return int(_MODELS_SHARE * free_bytes(limits))


def _address_limit() -> list[int]:
    """That of `ulimit -v`, if there is one."""
    most, _ = resource.getrlimit(resource.RLIMIT_AS)
    return [] if most == resource.RLIM_INFINITY else [most]
