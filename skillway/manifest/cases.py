"""Routing test cases: each is a sentence and its expected skill."""

from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

from skillway.manifest.model import Manifest, Policy, Text

MAX_TEXT_CHARACTERS = 20_000


class Case(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A routing test case. Unknown keys are ignored, so that a data set can be used unmodified."""

    text: Annotated[str, Meta(max_length=MAX_TEXT_CHARACTERS)]
    skill: Text | None
    """The expected skill, or None if the sentence should match no skill."""
    arguments: dict[str, Any] | UnsetType | None = UNSET
    """The expected arguments. None means that the sentence must not run without clarification."""
    context: dict[str, Any] = {}
    tier: str = ""
    kept_with: Text | None = None
    """For a case without `skill`, the skill whose owner maintains the case."""
    decision: Text | None = None
    """The id of the logged decision that was marked wrong, if the case came from the log."""

    @property
    def owning_skill(self) -> str:
        return self.skill or self.kept_with or ""

    def should_retain(self, pushed_cases: Iterable[Case]) -> bool:
        """Return whether this case is retained when `pushed_cases` replace the stored cases.

        A case from a marked decision is in no CI pipeline's files, so only a pushed case with the
        same text replaces it.
        """
        return bool(self.decision) and all(case.text != self.text for case in pushed_cases)


def is_case(document: object) -> bool:
    return isinstance(document, dict) and "text" in document and "skillName" not in document


def build_routing_manifest(manifest: Manifest) -> Manifest:
    """Return a copy of `manifest` with only the fields that affect routing and arguments."""
    return Manifest(
        skill_name=manifest.skill_name,
        version=manifest.version,
        description=manifest.description,
        input_schema=manifest.input_schema,
        intent=manifest.intent,
        bindings=manifest.bindings,
        endpoint=manifest.endpoint,
        policy=Policy(manifest.effect, manifest.policy.auth_scope),
    )
