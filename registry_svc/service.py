"""Assembles and runs the registry service."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import grpc

from registry_svc import gauges
from registry_svc.api.access import AccessApi
from registry_svc.api.dependencies import Dependencies
from registry_svc.api.lifecycle import LifecycleApi
from registry_svc.api.registration import PresenceApi
from registry_svc.api.registry import RegistryApi
from registry_svc.api.subscribe import SyncApi
from registry_svc.catalog import keys
from registry_svc.catalog.commits import Committer
from registry_svc.catalog.garbage_collector import GarbageCollector
from registry_svc.catalog.watch_cache import WatchCache
from registry_svc.store.etcd import EtcdSettings, open_etcd_store
from registry_svc.store.port import Store
from registry_svc.store.sqlite import open_sqlite_store
from registry_svc.sync.ack_tracker import AckTracker
from registry_svc.sync.delta_builder import DeltaBuilder
from registry_svc.sync.reconciler import Reconciler
from skillway.clients.settings import ADMIN_KEY_FILE, write_private_file
from skillway.registry.v1 import (
    access_pb2_grpc,
    lifecycle_pb2_grpc,
    presence_pb2_grpc,
    registry_pb2_grpc,
    sync_pb2_grpc,
)
from skillway_common.api_keys import Key, generate_api_key
from skillway_common.server.addresses import ListenConfig, ServiceAddresses
from skillway_common.server.channels import Tls
from skillway_common.server.http import serve_admin
from skillway_common.server.rpc import serve_rpc
from skillway_common.server.tasks import run_in_background

log = logging.getLogger(__name__)

_SERVICES = [
    f"skillway.registry.v1.{name}Service"
    for name in ("Registry", "Lifecycle", "Access", "Sync", "Presence")
]


@dataclass(frozen=True)
class Settings:
    data_dir: Path
    listen: ListenConfig = field(default_factory=ListenConfig)
    tls: Tls = field(default_factory=Tls)
    etcd: EtcdSettings | None = None
    admin_key: str | None = field(default=None, repr=False)
    keys: Sequence[Key] = ()
    """The keys to create at startup. If there are any, no admin key is generated."""


@asynccontextmanager
async def open_dependencies(store: Store) -> AsyncIterator[Dependencies]:
    watch_cache = WatchCache(store)
    delta_builder = DeltaBuilder()
    watch_cache.listeners.append(delta_builder.apply_snapshot)
    ack_tracker = AckTracker(store, watch_cache)
    committer = Committer(store, watch_cache)
    garbage_collector = GarbageCollector(store, watch_cache)
    reconciler = Reconciler(watch_cache, committer, ack_tracker)
    watch_cache.listeners.append(reconciler.apply_snapshot)
    async with run_in_background(
        watch_cache.watch_store(),
        delta_builder.monitor_partition(watch_cache),
        ack_tracker.run(),
        garbage_collector.run(),
        reconciler.run(),
    ):
        yield Dependencies(
            store=store,
            watch_cache=watch_cache,
            committer=committer,
            delta_builder=delta_builder,
            ack_tracker=ack_tracker,
        )
    await ack_tracker.release_lease()


@asynccontextmanager
async def serve_registry(settings: Settings) -> AsyncIterator[ServiceAddresses]:
    address = None
    async with AsyncExitStack() as stack:
        enter_context = stack.enter_async_context
        store = await enter_context(
            open_etcd_store(settings.etcd)
            if settings.etcd
            else open_sqlite_store(settings.data_dir / "registry.db")
        )
        dependencies = await enter_context(open_dependencies(store))
        admin_url = await enter_context(
            serve_admin(
                settings.listen,
                lambda: "" if address and dependencies.watch_cache.is_watching else "no store",
                partial(gauges.refresh_gauges, dependencies),
            )
        )
        await dependencies.committer.commit_plan(
            partial(keys.provision_keys, configured_keys=settings.keys), "registry"
        )
        if settings.admin_key or not settings.keys:
            secret = settings.admin_key or _load_or_create_admin_key(settings.data_dir)
            await dependencies.committer.commit_plan(
                partial(keys.bootstrap_admin_key, secret=secret), "registry"
            )
        await dependencies.committer.commit_plan(keys.migrate_admin_keys, "registry")
        address = await enter_context(
            serve_rpc(
                settings.listen, settings.tls, partial(_add_services, dependencies), _SERVICES
            )
        )
        yield ServiceAddresses(address, admin_url)


def _add_services(dependencies: Dependencies, server: grpc.aio.Server) -> None:
    registry_pb2_grpc.add_RegistryServiceServicer_to_server(RegistryApi(dependencies), server)
    access_pb2_grpc.add_AccessServiceServicer_to_server(AccessApi(dependencies), server)
    lifecycle_pb2_grpc.add_LifecycleServiceServicer_to_server(LifecycleApi(dependencies), server)
    sync_pb2_grpc.add_SyncServiceServicer_to_server(SyncApi(dependencies), server)
    presence_pb2_grpc.add_PresenceServiceServicer_to_server(PresenceApi(dependencies), server)


def _load_or_create_admin_key(data_dir: Path) -> str:
    key_path = data_dir / ADMIN_KEY_FILE
    if not key_path.exists():
        write_private_file(key_path, generate_api_key().encode())
        log.info("Generated an admin key in %s", key_path)
    return key_path.read_text().strip()
