"""Runs `skillway` with a defect injected for each guarantee, to prove that its checker can fail."""

import asyncio
import os

from executor_svc.runtime.dispatcher import Dispatcher
from registry_svc.api.dependencies import Dependencies
from registry_svc.catalog.snapshot import Edit
from router_svc.backends.executor.pool import ExecutorPool
from router_svc.catalog.snapshot import Catalog
from router_svc.pipeline import authorization
from router_svc.resilience.outlier_detection import OutlierDetector
from router_svc.state import cache
from router_svc.state.snapshot_backup import SnapshotBackup
from router_svc.transport.http.request_handler import RequestHandler
from skillway_cli.main import main
from skillway_common.fair_shares import FairShares


def patch_function(owner, original):
    """Return a decorator that replaces `original` in the class or module `owner`.

    The decorated function receives `original` as its first argument.
    """

    def install_mutant(mutant):
        setattr(owner, original.__name__, lambda *args, **kwargs: mutant(original, *args, **kwargs))

    return install_mutant


@patch_function(Dependencies, Dependencies.commit_change)
def drop_pushes_of_one_group(original, self, plan, key, *requests, **options):
    should_drop = "group0." in str(requests[-1])
    return original(self, (lambda _: Edit()) if should_drop else plan, key, *requests, **options)


@patch_function(Catalog, Catalog.apply_changes)
def drop_catalog_changes(original, self, changes):
    """Drop one skill of group1's pushes, and all skills of group2's."""
    dropped_prefixes = ("skill/group1.0", "skill/group2.")
    remaining_changes = {
        name: change for name, change in changes.items() if not name.startswith(dropped_prefixes)
    }
    return original(self, remaining_changes)


@patch_function(authorization, authorization.derive_private_id)
def ignore_idempotency_keys(*_):
    return os.urandom(16).hex()


@patch_function(ExecutorPool, ExecutorPool._get_streams)
def select_executors_of_any_version(original, self: ExecutorPool, version):
    for stream in self._streams.values():
        stream.outlier_detectors.setdefault(version.ref, OutlierDetector(0))
    if version.name.startswith("moving"):
        return list(self._streams.values())
    return original(self, version)


@patch_function(Dispatcher, Dispatcher.submit_call)
def serve_any_version(original, self: Dispatcher, call, *args):
    skill_name = call.skill.split("@")[0]
    call.skill = next(ref for ref in self._skills if ref.split("@")[0] == skill_name)
    return original(self, call, *args)


@patch_function(RequestHandler, RequestHandler.drain_connections)
def exit_without_draining(*_):
    os._exit(0)


@patch_function(SnapshotBackup, SnapshotBackup.load_record)
def skip_snapshot_backup(*_):
    return asyncio.sleep(0)


@patch_function(cache, cache._build_key)
def omit_caller_from_cache_key(_, caller, name):
    return name


@patch_function(FairShares, FairShares.try_acquire)
def admit_first_come_first_served(original, self: FairShares, caller, amount=1):
    return self.total_usage < self._limit // 2 and original(self, caller, amount)


main()
