"""Who may see the live page, which shows users' data."""

import re
from collections.abc import Collection
from ipaddress import IPv6Address, ip_address

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::\d*)?")


def host_name(header: str) -> str:
    """The name or address in a Host header, without its port. Empty if it is malformed."""
    match = _HOST.fullmatch(header.strip().lower())
    return (match[1] or match[2]) if match else ""


def may_see_page(peer: str, host: str, allowed_names: Collection[str]) -> bool:
    """Whether the page is asked for by a name that the operator allowed, or else wholly on loopback.

    The name matters because any web site can point its own at 127.0.0.1, and so read what is served there.
    """
    name = host_name(host)
    if name and name in allowed_names:
        return True
    return _is_loopback(peer) and (name == "localhost" or _is_loopback(name))


def _is_loopback(text: str) -> bool:
    try:
        address = ip_address(text)
    except ValueError:
        return False
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return (mapped or address).is_loopback
