"""Determines which of a skill's values are redacted from the decision log."""

from collections.abc import Iterable

from router_svc.catalog.snapshot import Catalog, Skill
from skillway.manifest.model import MAX_CALL_DEPTH
from skillway.manifest.paths import PathTree


def get_sensitive_paths(catalog: Catalog, skill: Skill, depth: int = 0) -> PathTree | None:
    """Return the sensitive paths of `skill`, or None if it has none.

    Return `{}`, which selects all paths, if `skill` depends on a skill with sensitive paths,
    because it may pass its arguments to that skill.
    """
    if (
        skill.dependencies
        and depth <= MAX_CALL_DEPTH
        and has_sensitive_skill(catalog, skill.dependencies, depth + 1)
    ):
        return {}
    return skill.sensitive_paths


def has_sensitive_skill(catalog: Catalog, names: Iterable[str | None], depth: int = 0) -> bool:
    """Return whether any skill in `names` has sensitive paths."""
    skills = (catalog.skills.get(name.partition("@")[0]) for name in names if name)
    return any(get_sensitive_paths(catalog, skill, depth) is not None for skill in skills if skill)
