"""A clock for deadlines, which goes on while the machine sleeps, and which setting the date does not move."""

import time

# `time.monotonic` stops during sleep on Linux and macOS, where these clocks do not. On Windows it goes on.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", getattr(time, "CLOCK_MONOTONIC", None))


def uptime() -> float:
    """Seconds since some fixed moment."""
    return time.monotonic() if _CLOCK is None else time.clock_gettime(_CLOCK)
