"""Host names, and which of them mean this machine."""

import re
from ipaddress import IPv6Address, ip_address

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::\d*)?")


def host_name(header: str) -> str:
    """The name or address in a Host header, without its port. Empty if it is malformed."""
    match = _HOST.fullmatch(header.strip().lower())
    return (match[1] or match[2]) if match else ""


def is_loopback(host: str) -> bool:
    """No name but `localhost` counts, since any web site can point its own at 127.0.0.1."""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return (mapped or address).is_loopback
