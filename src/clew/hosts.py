"""Tell a server on this machine from one elsewhere. What is meant for the first never goes to $HTTP_PROXY."""

import ipaddress
import socket
from contextlib import suppress


def is_this_machine(host: str) -> bool:
    """Whether a URL's host is loopback in any spelling, or 0.0.0.0, which servers print as their address."""
    host = host.lower().removesuffix(".")
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # such as 127.1
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
