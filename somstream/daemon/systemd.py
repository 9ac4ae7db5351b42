"""Telling systemd how the daemon is, if systemd started it."""

import os
import socket
from contextlib import suppress


def notify(*fields: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            target = "\0" + address[1:] if address.startswith("@") else address
            channel.sendto("\n".join(fields).encode(), socket.MSG_DONTWAIT, target)


def watchdog_seconds() -> float | None:
    """How long systemd waits for a sign of life, if it waits for one."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    return int(microseconds) / 1e6 if microseconds.isdecimal() and int(microseconds) else None
