"""The revisioned store on etcd, through its v3 gRPC API."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import grpc
from aetcd.rpc import kv_pb2, rpc_pb2, rpc_pb2_grpc

from registry_svc.store.port import Entry, Listing, Put, Store
from skillway.errors import Code, SkillwayError
from skillway_common.server import addresses
from skillway_common.server.channels import CLIENT_OPTIONS, Tls

RPC_TIMEOUT_SECONDS = 3.0
PAGE_KEYS = 1000


# etcd's messages are untyped here, since aetcd ships no stubs for them.
pb: Any = rpc_pb2
services: Any = rpc_pb2_grpc
_DELETE = kv_pb2.Event.DELETE

_CHANNEL_OPTIONS = [*CLIENT_OPTIONS, ("grpc.max_receive_message_length", -1)]


@dataclass(frozen=True)
class EtcdSettings:
    urls: str
    """The comma-separated URLs of the cluster's members."""
    prefix: str = "/skillway/"
    tls: Tls = field(default_factory=Tls)
    user: str | None = None
    password: str | None = field(default=None, repr=False)


class _Member:
    def __init__(self, url: str, channel: grpc.aio.Channel) -> None:
        self.url = url
        self.kv = services.KVStub(channel)
        self.watch = services.WatchStub(channel)
        self.lease = services.LeaseStub(channel)
        self.auth = services.AuthStub(channel)
        self.token: str | None = None


class EtcdStore:
    def __init__(self, members: list[_Member], settings: EtcdSettings) -> None:
        self._members = members
        self._settings = settings

    async def get_range(self, prefix: str, *, start: str = "", limit: int | None = None) -> Listing:
        request = pb.RangeRequest(
            key=self._encode_key(max(prefix, start)), range_end=self._encode_range_end(prefix)
        )
        entries: list[Entry] = []
        while True:
            request.limit = min(PAGE_KEYS, limit - len(entries)) if limit else PAGE_KEYS
            async with self._use_member() as (member, options):
                page = await member.kv.Range(request, **options)
            entries += (self._decode_entry(key_value, key_value.value) for key_value in page.kvs)
            request.revision = request.revision or page.header.revision
            if not page.more or len(entries) == limit:
                return Listing(request.revision, entries)
            request.key = page.kvs[-1].key + b"\0"

    async def commit(
        self,
        expected_revisions: Mapping[str, int],
        puts: Sequence[Put] = (),
        deletes: Sequence[str] = (),
    ) -> bool:
        request = pb.TxnRequest()
        for key, revision in expected_revisions.items():
            request.compare.add(
                key=self._encode_key(key), target=pb.Compare.MOD, mod_revision=revision
            )
        for key, value, lease in puts:
            request.success.add(
                request_put={"key": self._encode_key(key), "value": value, "lease": lease}
            )
        for key in deletes:
            request.success.add(request_delete_range={"key": self._encode_key(key)})
        async with self._use_member() as (member, options):
            return bool((await member.kv.Txn(request, **options)).succeeded)

    async def watch(self, prefix: str, after_revision: int) -> AsyncGenerator[list[Entry]]:
        create_request = pb.WatchCreateRequest(
            key=self._encode_key(prefix),
            range_end=self._encode_range_end(prefix),
            start_revision=after_revision + 1,
        )
        async with self._use_member() as (member, options):
            stream = member.watch.Watch(metadata=options["metadata"])
            try:
                await stream.write(pb.WatchRequest(create_request=create_request))
                async for response in stream:
                    if response.canceled:
                        member.token = None
                        break
                    if response.events:
                        yield [self._decode_event(event) for event in response.events]
            finally:
                stream.cancel()
        raise SkillwayError(Code.UNAVAILABLE, "etcd ended the watch, as it does after compaction.")

    async def grant_lease(self, ttl_seconds: int) -> int:
        async with self._use_member() as (member, options):
            request = pb.LeaseGrantRequest(TTL=ttl_seconds)
            return int((await member.lease.LeaseGrant(request, **options)).ID)

    async def renew_lease(self, lease: int) -> bool:
        async with self._use_member() as (member, options):
            requests = iter([pb.LeaseKeepAliveRequest(ID=lease)])
            # For an expired lease, etcd returns a TTL of 0 and no error.
            return any(
                [
                    response.TTL > 0
                    async for response in member.lease.LeaseKeepAlive(requests, **options)
                ]
            )

    async def revoke_lease(self, lease: int) -> None:
        async with self._use_member() as (member, options):
            try:
                await member.lease.LeaseRevoke(pb.LeaseRevokeRequest(ID=lease), **options)
            except grpc.aio.AioRpcError as error:
                if error.code() != grpc.StatusCode.NOT_FOUND:
                    raise

    @asynccontextmanager
    async def _use_member(self) -> AsyncIterator[tuple[_Member, dict[str, Any]]]:
        """Yield the current member and its RPC options.

        After an RPC failure, the next call fails over to the next member and authenticates there.
        """
        member = self._members[0]
        # Without `hasleader`, a watch on a partitioned member would hang without an error.
        metadata = [("hasleader", "true")]
        try:
            if self._settings.user:
                member.token = member.token or await self._fetch_auth_token(member)
                metadata.append(("token", member.token))
            yield member, {"metadata": metadata, "timeout": RPC_TIMEOUT_SECONDS}
        except grpc.aio.AioRpcError as error:
            member.token = None
            if self._members[0] is member:
                self._members.append(self._members.pop(0))
            raise SkillwayError(
                Code.UNAVAILABLE, f"etcd at {member.url} failed: {error.details()}"
            ) from None

    async def _fetch_auth_token(self, member: _Member) -> str:
        request = pb.AuthenticateRequest(name=self._settings.user, password=self._settings.password)
        return str((await member.auth.Authenticate(request, timeout=RPC_TIMEOUT_SECONDS)).token)

    def _encode_key(self, key: str) -> bytes:
        return (self._settings.prefix + key).encode()

    def _encode_range_end(self, prefix: str) -> bytes:
        return self._encode_key(prefix) + b"\xff"  # No UTF-8 text has this byte.

    def _decode_entry(self, key_value: Any, value: bytes | None) -> Entry:
        return Entry(
            key_value.key.decode().removeprefix(self._settings.prefix),
            value,
            key_value.mod_revision,
        )

    def _decode_event(self, event: Any) -> Entry:
        return self._decode_entry(event.kv, None if event.type == _DELETE else event.kv.value)


def _create_channel(url: str, tls: Tls) -> grpc.aio.Channel:
    parts = urlsplit(url if "://" in url else f"http://{url}")
    if parts.scheme not in ("http", "https") or parts.username:
        raise SkillwayError(
            Code.INVALID_SETTING,
            "An etcd URL is http://host:port or https://host:port.",
            "Specify a user and password with --etcd-user and SKILLWAY_ETCD_PASSWORD.",
        )
    host, _ = addresses.parse_host_port(parts.netloc)
    if parts.scheme == "https":
        return grpc.aio.secure_channel(
            f"dns:///{parts.netloc}", tls.build_client_credentials(), _CHANNEL_OPTIONS
        )
    if not (tls.mesh or addresses.is_loopback(host)):
        raise SkillwayError(
            Code.INVALID_SETTING,
            f"etcd at {url} would be accessed over the network in plaintext.",
            "Use https://, or --mesh if a service mesh encrypts the traffic.",
        )
    return grpc.aio.insecure_channel(f"dns:///{parts.netloc}", _CHANNEL_OPTIONS)


@asynccontextmanager
async def open_etcd_store(settings: EtcdSettings) -> AsyncIterator[Store]:
    async with AsyncExitStack() as stack:
        members = [
            _Member(url, await stack.enter_async_context(_create_channel(url, settings.tls)))
            for url in (raw_url.strip() for raw_url in settings.urls.split(","))
        ]
        yield EtcdStore(members, settings)
