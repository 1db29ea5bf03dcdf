"""`LifecycleService`: shifts traffic between a skill's versions."""

from collections.abc import Callable
from functools import partial

from registry_svc.api.dependencies import Dependencies, compute_expiry_time
from registry_svc.catalog import lifecycle, overrides, routing
from registry_svc.catalog.snapshot import Edit, Snapshot
from registry_svc.catalog.state_machine import Event, SkillEditor
from skillway import validation
from skillway.errors import Code, SkillwayError, join_problems
from skillway.registry.v1 import lifecycle_pb2 as pb
from skillway.registry.v1.lifecycle_pb2_grpc import LifecycleServiceServicer
from skillway.registry.v1.registry_pb2 import Receipt
from skillway_common.api_keys import require_owner
from skillway_common.resources import Emergency, Override, Rollout
from skillway_common.server.rpc import RpcContext, report_rpc_errors

Request = (
    pb.ActivateRequest
    | pb.RetireRequest
    | pb.RolloutRequest
    | pb.RollbackRequest
    | pb.OverrideRequest
)

_RETIREMENT_EVENTS: dict[str, Event] = {
    "drain": "drain",
    "disable": "disable",
    "deprecate": "deprecate",
}


class LifecycleApi(LifecycleServiceServicer):
    def __init__(self, dependencies: Dependencies) -> None:
        self._dependencies = dependencies

    async def Activate(
        self, request: pb.ActivateRequest, context: RpcContext
    ) -> pb.ActivateResponse:
        def edit_skill(editor: SkillEditor) -> None:
            lifecycle.activate_version(editor, request.version)

        return pb.ActivateResponse(
            receipt=await self._commit_skill_edit(edit_skill, request, context)
        )

    async def Retire(self, request: pb.RetireRequest, context: RpcContext) -> pb.RetireResponse:
        def edit_skill(editor: SkillEditor) -> None:
            if request.event not in _RETIREMENT_EVENTS:
                raise SkillwayError(
                    Code.INVALID_REQUEST, f"event must be one of {', '.join(_RETIREMENT_EVENTS)}"
                )
            event = _RETIREMENT_EVENTS[request.event]
            lifecycle.retire_version(
                editor,
                request.version,
                event=event,
                successor=request.successor,
                renames=request.renames,
            )

        return pb.RetireResponse(
            receipt=await self._commit_skill_edit(edit_skill, request, context)
        )

    async def Rollout(self, request: pb.RolloutRequest, context: RpcContext) -> pb.RolloutResponse:
        def edit_skill(editor: SkillEditor) -> None:
            lifecycle.roll_out_version(
                editor, Rollout(request.version, request.percent, tuple(request.groups))
            )

        return pb.RolloutResponse(
            receipt=await self._commit_skill_edit(edit_skill, request, context)
        )

    async def Rollback(
        self, request: pb.RollbackRequest, context: RpcContext
    ) -> pb.RollbackResponse:
        def edit_skill(editor: SkillEditor) -> None:
            lifecycle.roll_back_version(editor, request.version)

        return pb.RollbackResponse(
            receipt=await self._commit_skill_edit(edit_skill, request, context)
        )

    async def Override(
        self, request: pb.OverrideRequest, context: RpcContext
    ) -> pb.OverrideResponse:
        override = Override(
            request.timeout_ms or None,
            request.rate_limit or None,
            request.max_output_characters or None,
            compute_expiry_time(request.expires_in_seconds),
        )

        def edit_skill(editor: SkillEditor) -> None:
            overrides.set_override(editor, request.version, override, request.reason)

        return pb.OverrideResponse(
            receipt=await self._commit_skill_edit(edit_skill, request, context)
        )

    async def MarkWrong(
        self, request: pb.MarkWrongRequest, context: RpcContext
    ) -> pb.MarkWrongResponse:
        async with report_rpc_errors(context):
            key, _ = await self._dependencies.authorize_request(context, "publisher", "operator")
            [[case]] = routing.parse_cases([request.case_json.encode()]).values()
            plan = partial(routing.plan_marked_case, key=key, case=case, undo=request.undo)
            return pb.MarkWrongResponse(
                receipt=await self._dependencies.commit_change(plan, key, request)
            )

    async def SetEmergency(
        self, request: pb.SetEmergencyRequest, context: RpcContext
    ) -> pb.SetEmergencyResponse:
        async with report_rpc_errors(context):
            key, _ = await self._dependencies.authorize_request(context, "operator")
            try:
                emergency = validation.convert_to_struct(
                    {"mode": request.mode, "skill": request.skill}, Emergency
                )
            except validation.FieldValidationError as error:
                raise SkillwayError(Code.INVALID_REQUEST, join_problems(error.problems)) from None
            plan = partial(routing.plan_emergency_switch, emergency=emergency)
            return pb.SetEmergencyResponse(
                receipt=await self._dependencies.commit_change(
                    plan, key, request, affects_catalog=False
                )
            )

    async def _commit_skill_edit(
        self, edit_skill: Callable[[SkillEditor], None], request: Request, context: RpcContext
    ) -> Receipt:
        def plan_edit(snapshot: Snapshot) -> Edit:
            editor = SkillEditor(snapshot, Edit(), snapshot.get_skill(request.name).name)
            edit_skill(editor)
            return editor.edit

        async with report_rpc_errors(context):
            key, _ = await self._dependencies.authorize_request(context, "publisher", "operator")
            require_owner(key, request.name)
            receipt = await self._dependencies.commit_change(plan_edit, key, request)
            if isinstance(request, pb.ActivateRequest | pb.RollbackRequest):
                await self._check_reachability(receipt, request, is_activation=True)
            elif isinstance(request, pb.RolloutRequest):
                has_traffic = bool(request.percent or request.groups)
                await self._check_reachability(receipt, request, is_activation=has_traffic)
            return receipt

    async def _check_reachability(
        self, receipt: Receipt, request: Request, *, is_activation: bool
    ) -> None:
        snapshot = self._dependencies.watch_cache.snapshot
        record = snapshot.get_skill(request.name)
        release = record.releases.get(request.version or record.stable_version or "")
        if release:
            await self._dependencies.check_reachability(
                receipt, [snapshot.get_manifest(release)], is_activation=is_activation
            )
