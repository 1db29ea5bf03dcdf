"""The values that one turn of a dialogue passes to the next."""

from typing import Any

import msgspec

from router_svc.state import records


class DialogueState(records.Record, kw_only=True):
    version: str | None
    """The selected skill's version, or None while the user has yet to select a skill."""
    text: str
    """The text of this turn and the previous turns."""
    context: dict[str, Any]
    """The context of this turn, merged with that of the previous turns."""
    confidence: float
    arguments: dict[str, Any]
    missing: list[str]
    """The names of the arguments that were requested from the user."""
    unread: list[str] = msgspec.field(default_factory=list)
    is_inferred: bool = False
    fallback_skill: str | None = None
    """The skill whose route's fallback produced the question."""
    decision_id: str | None = msgspec.field(default=None, name="decision")
    is_secret: bool = False
    """Whether the sentence was redacted from the decision log."""

    def get_state_fields(self) -> dict[str, Any]:
        """Return the fields of `DialogueState`, without those of a subclass."""
        return {name: getattr(self, name) for name in DialogueState.__struct_fields__}


class Question(DialogueState, kw_only=True):
    """A pending question: a choice of skills, a request for arguments, or a fallback's message."""

    skills: list[str]
    """The selected skill, or else the options that were offered."""

    @property
    def is_about_arguments(self) -> bool:
        return bool(self.missing or self.unread)
