"""Parses and formats network addresses."""

import ipaddress
import re
import secrets
import socket
from dataclasses import dataclass

import msgspec

from skillway.errors import Code, SkillwayError

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class ListenConfig:
    """The host and ports that a service binds. Port 0 selects any free port."""

    host: str = LOOPBACK
    port: int = 0
    admin_port: int = 0


class ServiceAddresses(msgspec.Struct, frozen=True):
    """The addresses of a service that is ready, which its command prints under `--json`."""

    address: str
    admin_url: str = msgspec.field(name="admin")


def generate_process_id(service: str) -> str:
    """Generate a unique id for one process of `service`, which includes the host name."""
    host = re.sub(r"[^A-Za-z0-9.-]", "", socket.gethostname())[:64]
    return f"{service}-{host}-{secrets.token_hex(4)}"


def format_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_host_port(address: str) -> tuple[str, int]:
    host, _, port = address.strip().rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise SkillwayError(Code.INVALID_SETTING, f'"{address}" is not of the form host:port.')
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def build_listen_error(address: str) -> SkillwayError:
    return SkillwayError(
        Code.INVALID_SETTING,
        f"Cannot listen on {address}: the port is in use, or the host is not local.",
        "Choose another port; 0 selects an unused port.",
    )
