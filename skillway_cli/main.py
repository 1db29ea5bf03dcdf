"""Defines the command table, and converts a `SkillwayError` to exit status 1."""

import os
import sys

import click

from skillway.errors import SkillwayError
from skillway_cli import output
from skillway_cli.commands import (
    access,
    calls,
    catalog,
    decisions,
    demo,
    deploy,
    emergency,
    evaluate,
    imports,
    keys,
    lifecycle,
    publish,
    replay,
    services,
    up,
)
from skillway_cli.parameters import Command, build_command

type Commands = dict[str, Command]

COMMANDS: Commands = {
    "demo": demo.run_demo,
    "up": up.run_local_stack,
    "lint": publish.lint_sources,
    "diff": publish.diff_manifests,
    "eval": evaluate.evaluate_routing,
    "push": publish.push_sources,
    "activate": lifecycle.activate_version,
    "rollout": lifecycle.roll_out_version,
    "rollback": lifecycle.roll_back_version,
    "drain": lifecycle.build_retirement_command(
        "drain", "Stop new calls to a version; in-flight calls finish."
    ),
    "disable": lifecycle.build_retirement_command(
        "disable", "Reject calls to a version, and report its successor."
    ),
    "deprecate": lifecycle.build_retirement_command(
        "deprecate", "Unlist a version; it still serves calls."
    ),
    "override": lifecycle.override_limits,
    "list": catalog.list_skills,
    "show": catalog.show_skill,
    "emergency": emergency.set_emergency_mode,
    "status": catalog.show_status,
    "audit": keys.show_audit_log,
    "export": catalog.export_registry,
    "call": calls.call_skill,
    "route": calls.route_text,
    "job": calls.manage_job,
    "log": decisions.show_log,
    "trace": decisions.show_trace,
    "wrong": decisions.mark_wrong,
    "replay": replay.run_replay,
    "registry": services.run_registry,
    "router": services.run_router,
    "executor": services.run_executor,
    "console": services.run_console,
    "secrets": deploy.generate_secrets,
    "models": deploy.download_models,
}
IMPORT_COMMANDS: Commands = {
    "openapi": imports.import_openapi,
    "functions": imports.import_functions,
    "mcp": imports.import_mcp,
}
ACCESS_COMMANDS: Commands = {
    "request": access.request_access,
    "list": access.list_requests,
    "approve": access.build_decision_command(True, "Grant a key the scope that it requested."),
    "refuse": access.build_decision_command(False, "Reject a request, or revoke a grant."),
}
KEY_COMMANDS: Commands = {
    "create": keys.create_key,
    "revoke": keys.revoke_key,
    "list": keys.list_keys,
}


class _Group(click.Group):
    def __init__(self, name: str, summary: str, commands: Commands) -> None:
        super().__init__(name, [build_command(*entry) for entry in commands.items()], help=summary)

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the names in table order, which starts with the commands for new users."""
        return list(self.commands)


def main() -> None:
    # gRPC reads these variables at import. The CLI reports gRPC errors itself, and forks only to
    # exec.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # Routing matrices are small, so more BLAS threads would only compete with calls for CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    root_group = _Group(
        "skillway", "A gateway between AI agents and a company's services.", COMMANDS
    )
    root_group.add_command(
        _Group("import", "Generate manifests from existing APIs.", IMPORT_COMMANDS)
    )
    root_group.add_command(_Group("keys", "Create, revoke and list API keys.", KEY_COMMANDS))
    root_group.add_command(
        _Group("access", "Request, grant or deny a skill's scope.", ACCESS_COMMANDS)
    )
    # Click reads the package's metadata only when the option is given.
    click.version_option(package_name="skillway", message="%(prog)s %(version)s")(root_group)
    try:
        root_group.main(prog_name="skillway", terminal_width=100)
    except SkillwayError as error:
        output.print_error(error)
        sys.exit(1)
