"""Separates a result's content blocks into media that a model can view, and short summaries."""

import base64
from typing import Any, NamedTuple

from skillway.errors import truncate_text
from skillway.manifest.model import CONTENT_KEY
from skillway.untrusted_text import CLOSE_MARKER, OPEN_MARKER

PDF_TYPE = "application/pdf"
MAX_BLOCKS = 50
MAX_ATTACHMENTS = 20
MAX_TEXT_CHARACTERS = 20_000
"""The limit for the text of all blocks together. It equals the default size of a response."""
MAX_METADATA_CHARACTERS = 300

_METADATA_KEYS = ("type", "mimeType", "uri", "name", "title", "description")


class MediaLimits(NamedTuple):
    media_types: frozenset[str]
    max_base64_characters: int


class Attachment(NamedTuple):
    media_type: str
    data: str
    """In base64."""

    @property
    def is_image(self) -> bool:
        return self.media_type != PDF_TYPE

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


def extract_attachments(
    result: dict[str, Any], limits: MediaLimits
) -> tuple[dict[str, Any], list[Attachment]]:
    """Return `result` with a summary of each content block, and the media within `limits`."""
    if CONTENT_KEY not in result:
        return result, []
    from skillway.manifest.contract import split_content  # It imports the schema validator.

    content, blocks = split_content(result)
    if not blocks:
        return result, []
    extractor = _Extractor(limits)
    summaries = [extractor.summarize_block(block) for block in blocks[:MAX_BLOCKS]]
    if len(blocks) > MAX_BLOCKS:
        summaries.append({"omitted": f"{len(blocks) - MAX_BLOCKS} more blocks"})
    return content | {CONTENT_KEY: summaries}, extractor.attachments


class _Extractor:
    def __init__(self, limits: MediaLimits) -> None:
        self.attachments: list[Attachment] = []
        self._limits = limits
        self._remaining_characters = MAX_TEXT_CHARACTERS

    def summarize_block(self, block: dict[str, Any]) -> dict[str, Any]:
        resource = block.get("resource")
        fields = resource | block if isinstance(resource, dict) else block
        summary: dict[str, Any] = {
            key: _close_fence(truncate_text(fields[key], MAX_METADATA_CHARACTERS))
            for key in _METADATA_KEYS
            if isinstance(fields.get(key), str)
        }
        match fields:
            case {"text": str(text)}:
                return summary | self._summarize_text(text)
            case {"data": str(data)} | {"blob": str(data)}:
                return summary | self._summarize_data(summary.get("mimeType", ""), data)
        return summary

    def _summarize_text(self, text: str) -> dict[str, Any]:
        head = text[: self._remaining_characters]
        self._remaining_characters -= len(head)
        if len(head) == len(text):
            return {"text": text}
        return {"text": _close_fence(head), "omitted": f"{len(text) - len(head)} more characters"}

    def _summarize_data(self, declared_type: str, data: str) -> dict[str, Any]:
        """Attach `data`, unless the provider would reject the request because of it."""
        media_type = declared_type.partition(";")[0].strip().lower().replace("/jpg", "/jpeg")
        compact_data = "".join(data.split())
        try:
            size_bytes = len(base64.b64decode(compact_data, validate=True))
        except ValueError:
            return {"omitted": "The data is not valid base64."}
        if media_type not in self._limits.media_types:
            reason = "The provider does not support this media type."
        elif not 0 < len(compact_data) <= self._limits.max_base64_characters:
            reason = "The data is empty, or exceeds the provider's size limit."
        elif len(self.attachments) == MAX_ATTACHMENTS:
            reason = f"A reply has at most {MAX_ATTACHMENTS} attachments."
        else:
            self.attachments.append(Attachment(media_type, compact_data))
            return {"size": size_bytes, "attachment": len(self.attachments)}
        return {"size": size_bytes, "omitted": reason}


def _close_fence(text: str) -> str:
    """Restore the closing marker of untrusted text, if truncation removed it."""
    return text + CLOSE_MARKER if text.rfind(OPEN_MARKER) > text.rfind(CLOSE_MARKER) else text
