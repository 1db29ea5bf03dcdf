"""Plans an override: a timeout or limit that changes without a new version."""

from datetime import UTC, datetime

import msgspec

from registry_svc.catalog.state_machine import SkillEditor
from skillway.errors import Code, SkillwayError, truncate_text
from skillway.manifest.model import MAX_TIMEOUT_MS
from skillway_common.resources import Override

MAX_REASON_CHARACTERS = 300


def set_override(editor: SkillEditor, version: str, override: Override, reason: str) -> None:
    """Replace the override of `version`, or the override of all versions if `version` is empty."""
    if version:
        editor.get_release(version)
    if (override.timeout_ms or 0) > MAX_TIMEOUT_MS:
        raise SkillwayError(
            Code.INVALID_REQUEST,
            f"timeout_ms is {override.timeout_ms}; the maximum is {MAX_TIMEOUT_MS}",
        )
    if not 0.001 <= (override.rate_limit or 1) <= 10**9:
        raise SkillwayError(
            Code.INVALID_REQUEST, "rate_limit must be between 0.001 and 1,000,000,000"
        )
    values = msgspec.to_builtins(override)
    values.pop("expires", None)
    overrides = {
        other_version: other_override
        for other_version, other_override in editor.record.overrides.items()
        if other_version != version
    }
    if values:
        overrides[version] = override
    if overrides == editor.record.overrides:
        return
    editor.update_record(overrides=overrides)
    summary = ", ".join(f"{name} = {value:g}" for name, value in values.items()) or "nothing"
    if values and override.expires:
        summary += f" until {datetime.fromtimestamp(override.expires, UTC).isoformat()}"
    reason_suffix = f": {truncate_text(reason, MAX_REASON_CHARACTERS)}" if reason else ""
    editor.record_change(version, f"overrides {summary}{reason_suffix}")
