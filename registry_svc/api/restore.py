"""Restores a pushed export: verifies it, imports its audit trail, and commits its records."""

import asyncio

from registry_svc.api.dependencies import Dependencies, build_receipt
from registry_svc.catalog import publish
from registry_svc.catalog.audit_import import AUDIT_SUBJECT, AuditImport
from registry_svc.catalog.backup import Backup, parse_backup
from registry_svc.catalog.commits import CommitResult, evaluate_plan
from registry_svc.catalog.restore import plan_restore
from registry_svc.catalog.snapshot import Change, Edit, Snapshot
from skillway.errors import Code, SkillwayError
from skillway.manifest.model import Manifest
from skillway.registry.v1 import registry_pb2 as pb
from skillway_common.api_keys import Key, require_role


async def restore_backup(
    dependencies: Dependencies, key: Key, requests: list[pb.PushRequest]
) -> pb.Receipt:
    require_role(key, "operator")
    backup, manifests = await asyncio.to_thread(_parse_requests, requests)
    audit_import = await asyncio.to_thread(
        AuditImport, dependencies.store, backup.audit_entries, key.name
    )
    # An export from an earlier release has no emergency state and no audit trail.
    if backup.emergency:
        await audit_import.scan_new_entries(await dependencies.watch_cache.get_current_snapshot())
    missing_count = audit_import.count_missing_entries()

    def plan_backup_restore(snapshot: Snapshot) -> Edit:
        edit = plan_restore(
            snapshot, backup, preserve_emergency=audit_import.should_preserve_emergency(snapshot)
        )
        if missing_count:
            edit.changes.append(Change(AUDIT_SUBJECT, f"restored {missing_count} entries"))
        return edit

    if requests[0].dry_run or missing_count:
        # A restore that will be rejected must not import any audit entry.
        snapshot = await dependencies.watch_cache.get_current_snapshot()
        edit = await asyncio.to_thread(evaluate_plan, plan_backup_restore, snapshot)
        if requests[0].dry_run:
            result = CommitResult(snapshot.root.position, edit.changes, edit.notes)
            receipt = build_receipt(result, [])
            await dependencies.check_reachability(
                receipt, manifests, is_activation=False, planned_records=edit.skills
            )
            return receipt
    await audit_import.run(dependencies.committer)
    receipt = await dependencies.commit_change(plan_backup_restore, key, *requests)
    await dependencies.check_reachability(receipt, manifests, is_activation=False)
    return receipt


def _parse_requests(requests: list[pb.PushRequest]) -> tuple[Backup, list[Manifest]]:
    first_request = requests[0]
    has_routes_or_cases = any(request.routes_json or request.cases_json for request in requests)
    if (
        has_routes_or_cases
        or first_request.prune_prefix
        or first_request.HasField("canary_percent")
    ):
        raise SkillwayError(
            Code.INVALID_REQUEST,
            "An export includes version states, so omit routes, cases, canary and prune.",
        )
    manifest_texts = [text.encode() for request in requests for text in request.manifests_json]
    state_texts = [text.encode() for request in requests for text in request.states_json]
    manifests = publish.parse_manifests(manifest_texts)
    return parse_backup(manifests, state_texts), manifests
