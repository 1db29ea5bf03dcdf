"""A snapshot backup, from which a new router can start while the registry is unavailable.

The backup is encrypted and authenticated with the routers' API key, because it contains executor
tokens, and an attacker who could modify it could add an API key.
"""

import asyncio
import hmac
import logging
import os
import time
import zlib
from collections.abc import Callable
from contextlib import suppress

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from router_svc.state import records
from router_svc.state.port import State
from skillway.errors import SkillwayError
from skillway_common.resources import Emergency, Position

log = logging.getLogger(__name__)

BACKUP_TTL_SECONDS = 7 * 86_400
REFRESH_INTERVAL_SECONDS = 60.0
WRITE_LEASE_SECONDS = 5.0
"""The time for which one router has the exclusive right to write the backup."""
MAX_BACKUP_BYTES = 32 * 1024 * 1024
_NONCE_BYTES = 12
_WRITING = b"writing"
_WRITTEN = b"written"


class BackupRecord(records.Record):
    position: Position
    emergency: Emergency
    resources: dict[str, msgspec.Raw]


class _EncryptedBackup(msgspec.Struct, array_like=True):
    position: Position
    created_at: float
    ciphertext: bytes


class SnapshotBackup:
    def __init__(self, state: State, api_key: str) -> None:
        self._state = state
        self._cipher = AESGCM(hmac.digest(api_key.encode(), b"standby seal", "sha256"))
        self._key = f"standby:{hmac.digest(api_key.encode(), b'standby name', 'sha256').hex()[:32]}"
        self.encoding_cpu_seconds = 0.0
        """The CPU time that this router spent to encode and encrypt its last backup."""

    async def load_record(self) -> BackupRecord | None:
        """Return the stored backup, or None if it is missing, unreadable or not authentic."""
        with suppress(SkillwayError, InvalidTag, ValueError):
            [data] = await self._state.get_many([self._key])
            if data:
                return await asyncio.to_thread(self._decrypt_record, data)
        return None

    async def save_record(
        self, snapshot_id: str, build_record: Callable[[], BackupRecord], *, is_connected: bool
    ) -> bool:
        """Back up the snapshot, and return False if another router is still writing it.

        Among the routers with the same `snapshot_id`, one writes in each refresh interval.
        """
        lease_key = f"{self._key}:{snapshot_id}"
        lease_status = await self._state.set_if_absent(lease_key, _WRITING, WRITE_LEASE_SECONDS)
        if lease_status:
            return lease_status == _WRITTEN
        await self._write_record(build_record, is_connected=is_connected)
        await self._state.compare_and_set(
            lease_key, _WRITING, _WRITTEN, REFRESH_INTERVAL_SECONDS * 0.9
        )
        return True

    async def _write_record(
        self, build_record: Callable[[], BackupRecord], *, is_connected: bool
    ) -> None:
        backup = await asyncio.to_thread(self._encrypt_record, build_record)
        if len(backup.ciphertext) > MAX_BACKUP_BYTES:
            log.warning(
                "The snapshot backup was not stored: it has %d bytes, and the limit is %d",
                len(backup.ciphertext),
                MAX_BACKUP_BYTES,
            )
            return
        data = msgspec.msgpack.encode(backup)
        while stored_data := await self._state.set_if_absent(self._key, data, BACKUP_TTL_SECONDS):
            with suppress(ValueError):
                stored_backup = msgspec.msgpack.decode(stored_data, type=_EncryptedBackup)
                # A backup that is ahead of the registry, and that no router refreshes, predates a
                # restore of the registry.
                expired_before = time.time() - 3 * REFRESH_INTERVAL_SECONDS
                is_stale = is_connected and stored_backup.created_at < expired_before
                if stored_backup.position > backup.position and not is_stale:
                    return
            if await self._state.compare_and_set(self._key, stored_data, data, BACKUP_TTL_SECONDS):
                return

    def _encrypt_record(self, build_record: Callable[[], BackupRecord]) -> _EncryptedBackup:
        start_cpu_seconds = time.thread_time()
        record = build_record()
        nonce = os.urandom(_NONCE_BYTES)
        compressed = zlib.compress(msgspec.json.encode(record), 1)
        ciphertext = nonce + self._cipher.encrypt(nonce, compressed, None)
        self.encoding_cpu_seconds = time.thread_time() - start_cpu_seconds
        return _EncryptedBackup(record.position, time.time(), ciphertext)

    def _decrypt_record(self, data: bytes) -> BackupRecord:
        ciphertext = msgspec.msgpack.decode(data, type=_EncryptedBackup).ciphertext
        compressed = self._cipher.decrypt(
            ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], None
        )
        return records.decode_record(zlib.decompress(compressed), BackupRecord)
