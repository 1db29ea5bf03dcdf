"""Resolves a client's address and API key from its arguments or the files of `skillway up`."""

import os
import tempfile
from pathlib import Path
from typing import Literal

import msgspec
import platformdirs

from skillway.errors import Code, SkillwayError

ADMIN_KEY_FILE = "admin.key"


class ClientFile(msgspec.Struct):
    """The content of `client.json` in the data directory."""

    router: str
    registry: str
    api_key: str
    metrics: str
    console: str = ""
    format: int = 1


def get_default_data_dir() -> Path:
    return platformdirs.user_data_path("skillway")


def write_private_file(file: Path, content: bytes) -> None:
    """Write `content` to `file` atomically, with permissions for its owner only."""
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as temporary_file:
            temporary_file.write(content)
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
        Path(temporary_file.name).replace(file)
    except OSError as error:
        raise SkillwayError(
            Code.INVALID_SETTING, f"Cannot write {file}: {error.strerror}."
        ) from None


def resolve_address_and_key(
    service: Literal["router", "registry"],
    address: str | None,
    api_key: str | None,
    data_dir: Path | None = None,
) -> tuple[str, str]:
    """Return the address and API key of `service`, with defaults from `client.json`."""
    if address and api_key:
        return address, api_key.strip()
    file = (data_dir or get_default_data_dir()) / "client.json"
    try:
        client_file = msgspec.json.decode(file.read_bytes(), type=ClientFile)
    except OSError, msgspec.DecodeError:
        client_file = None
    # The local admin key must never be sent to a different Skillway deployment.
    if client_file and address in (None, getattr(client_file, service)):
        return getattr(client_file, service), (api_key or client_file.api_key).strip()
    if address:
        raise SkillwayError(
            Code.UNAUTHENTICATED, f"No API key is set for {address}.", "Set SKILLWAY_API_KEY."
        )
    raise SkillwayError(
        Code.INVALID_SETTING,
        f"No {service} is set, and {file} does not specify one.",
        f"Start one with `skillway up`, or set SKILLWAY_{service.upper()} and SKILLWAY_API_KEY.",
    )
