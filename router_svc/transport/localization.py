"""Selects a caller's language, and renders errors in that language."""

import re

from msgspec.structs import replace

from router_svc.responses import prompt_injection
from skillway.errors import Failure, SkillwayError
from skillway.messages import DEFAULT_LANGUAGE, LANGUAGES, Message, Reword, translate_message

_LANGUAGE_RANGE = re.compile(
    rf"\b({'|'.join(LANGUAGES)})\b[^,;]*(?:;\s*q=([01](?:\.\d*)?))?", re.IGNORECASE
)


def select_language(accept_language: str) -> str:
    """Return the language with a catalog that the Accept-Language value weights highest."""
    preferences = [
        (float(weight or 1), language.lower())
        for language, weight in _LANGUAGE_RANGE.findall(accept_language)
    ]
    weight, language = max(preferences, key=lambda preference: preference[0], default=(0, ""))
    return language if weight > 0 else DEFAULT_LANGUAGE


def render_error(error: SkillwayError, language: str, reword: Reword | None = None) -> Failure:
    """Return `error` in `language`, without any instructions injected into the text it quotes."""
    message = error.message
    next_step = error.next_step
    if language != DEFAULT_LANGUAGE:
        message = _get_translatable_message(error)
        next_step = _get_translatable_next_step(error)
    failure = replace(
        error.failure,
        message=translate_message(message, language, reword),
        next_step=translate_message(next_step, language, reword),
    )
    return prompt_injection.sanitize_failure(failure)


def _get_translatable_message(error: SkillwayError) -> Message:
    """Prefix text that has no message id, such as a skill's own, with the summary of its code."""
    if isinstance(error.message, Message):
        return error.message
    summary = Message(f"summary.{error.code.name}")
    return Message("untranslated.message", summary=summary, text=error.message)


def _get_translatable_next_step(error: SkillwayError) -> Message:
    if isinstance(error.next_step, Message):
        return error.next_step
    return Message("untranslated.next_step", default=error.code.next_step, text=error.next_step)
