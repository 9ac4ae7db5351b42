"""The cores and the memory that this process may use, which in a container are not the machine's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_cpu_quotas()])


def memory_limits() -> list[int]:
    """In bytes, of the control groups that hold this process."""
    return [
        limit for (limit,) in (*_settings("", "memory.max"), *_settings("memory", "memory.limit_in_bytes"))
    ]


@cache
def _cpu_quotas() -> list[int]:
    """In cores, rounded up."""
    quotas = *_settings("", "cpu.max"), *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [math.ceil(time / period) for time, period in quotas if time > 0]


def _settings(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's group and each above it that sets them.

    `controller` is empty for version 2 of control groups, which has one tree for all.
    """
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (_GROUPS / controller / each for each in (group, *group.parents)):
                with suppress(OSError, ValueError):  # The file is absent, or says "max".
                    yield [int(word) for name in files for word in (folder / name).read_text().split()]
