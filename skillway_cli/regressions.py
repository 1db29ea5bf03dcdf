"""Runs the regression cases on a router before a change is activated."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from skillway import Client
from skillway.errors import Code, SkillwayError, join_problems, truncate_text
from skillway_cli import output
from skillway_cli.options import RegistryOptions
from skillway_cli.parameters import Option

if TYPE_CHECKING:
    from skillway_cli.manifest_loader import LintResult
    from skillway_common.clients.registry import RegistryConnection

type Proposal = dict[str, list[Any]]


@dataclass(frozen=True)
class CaseOptions:
    router: Annotated[
        str | None, Option(help="The URL of the router that runs the regression cases.")
    ] = None
    skip_cases: Annotated[bool, Option("--skip-cases", help="Do not run the regression cases.")] = (
        False
    )

    def check_push(
        self,
        options: RegistryOptions,
        lint_result: LintResult,
        should_activate: bool,
        prune_prefix: str | None,
    ) -> None:
        import semver

        from skillway.manifest.cases import build_routing_manifest

        async def build_proposal(registry: RegistryConnection) -> Proposal | None:
            if not (lint_result.cases or await _has_cases(registry)):
                return None
            published_versions = await registry.list_skills()
            active_versions = {
                version.name: version for version in published_versions if version.percent == 100
            }
            new_manifests = [
                manifest
                for manifest in (
                    lint_result.manifests if should_activate or lint_result.cases else ()
                )
                if manifest.skill_name not in active_versions
                or semver.Version.parse(manifest.version)
                > active_versions[manifest.skill_name].version
            ]
            prunable_names = {
                version.name
                for version in published_versions
                if prune_prefix and version.name.startswith(prune_prefix)
            }
            pushed_names = {manifest.skill_name for manifest in lint_result.manifests}
            return {
                "manifests": list(map(build_routing_manifest, new_manifests)),
                "routes": lint_result.routes,
                "cases": lint_result.cases,
                "without": sorted(prunable_names - pushed_names),
            }

        if not self.skip_cases and (should_activate or lint_result.routes or lint_result.cases):
            self._evaluate_proposal(options, options.run_with_registry(build_proposal))

    def check_version(self, options: RegistryOptions, ref: str) -> None:
        from skillway.manifest.cases import build_routing_manifest
        from skillway.manifest.model import Manifest
        from skillway.registry.v1.registry_pb2 import GetManifestRequest

        async def build_proposal(registry: RegistryConnection) -> Proposal | None:
            if not await _has_cases(registry):
                return None
            name, _, version = ref.partition("@")
            response = await registry.send(GetManifestRequest(name=name, version=version))
            manifest = msgspec.json.decode(response.manifest_json, type=Manifest)
            return {"manifests": [build_routing_manifest(manifest)]}

        if not self.skip_cases:
            self._evaluate_proposal(options, options.run_with_registry(build_proposal))

    def _evaluate_proposal(self, options: RegistryOptions, proposal: Proposal | None) -> None:
        if not (proposal and any(proposal.values())):
            return
        try:
            with Client(*options.locate_router(self.router), retries=0) as client:
                report = client.request("POST", "/v1/evaluate", proposal)
        except SkillwayError as error:
            message = f"The regression cases could not be run. {error.message}"
            next_step = f"{error.next_step} Or specify --skip-cases. Nothing was changed."
            raise SkillwayError(error.code, message, next_step) from None
        if report["broken"]:
            heading = f"{report['broken']} of {report['cases']} regression cases would fail:\n"
            raise SkillwayError(
                Code.CONFLICT,
                heading + join_problems(list(map(_format_failure, report["failures"])), "\n"),
                "Change the examples or the cases, or specify --skip-cases. Nothing was changed.",
            )
        if report["cases"]:
            failed_count = report["failing_already"]
            passed_count = report["cases"] - failed_count
            output.print_text(
                f"Regression cases: {passed_count} pass, {failed_count} fail as before.",
                to_stderr=True,
            )


async def _has_cases(registry: RegistryConnection) -> bool:
    from skillway.registry.v1.registry_pb2 import GetStatusRequest

    return bool((await registry.send(GetStatusRequest())).cases)


def _format_failure(failure: dict[str, Any]) -> str:
    text = f'"{truncate_text(failure["text"])}"' if failure["text"] is not None else "A sentence"
    actual_result = (
        f"be routed to {failure['got']}" if failure["chosen"] else f"result in {failure['outcome']}"
    )
    nearest_note = (
        f", nearest to {failure['got']}" if failure["got"] and not failure["chosen"] else ""
    )
    expected_skill = failure["meant"] or "no skill"
    return f"{text} should match {expected_skill}, but would {actual_result}{nearest_note}."
