"""Restricts the addresses to which the router may connect."""

import ipaddress
import socket

import aiohttp

from router_svc.dispatch import NotStartedError
from skillway.errors import Code
from skillway.messages import Message

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Cloud metadata services that are not on a link-local address.
_METADATA_ADDRESSES = {
    ipaddress.ip_address(address) for address in ("fd00:ec2::254", "100.100.100.200")
}


class ForbiddenAddressError(OSError):
    pass


def is_forbidden_address(host: str) -> bool:
    """Return whether the IP address `host`, in any notation, is link-local or a metadata service.

    Cloud providers serve credentials at these addresses.
    """
    address = ipaddress.ip_address(host.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = ipaddress.IPv4Address(address.packed[-4:])
    return address.is_link_local or address in _METADATA_ADDRESSES


def create_checked_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    """Create a socket for `address_info`, unless its address is forbidden.

    This runs for every connection after DNS resolution, so a host name cannot bypass the check.
    """
    family, socket_type, protocol, _, address = address_info
    try:
        is_blocked = is_forbidden_address(str(address[0]))
    except ValueError:  # For example a single-integer address, which the kernel may accept.
        is_blocked = True
    if is_blocked:
        raise ForbiddenAddressError(0, "a link-local address")
    return socket.socket(family, socket_type, protocol)


def make_not_allowed_error(message: str) -> NotStartedError:
    next_step = Message("egress.not_allowed_next_step")
    return NotStartedError(Code.SKILL_FAILED, message, next_step)
