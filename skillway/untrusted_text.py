"""Fences text that neither the gateway nor a manifest's author wrote."""

import html
import re
from typing import Any

from skillway import json_codec
from skillway.errors import truncate_text

OPEN_MARKER = "⟦untrusted⟧"
CLOSE_MARKER = "⟦/untrusted⟧"
MAX_QUOTE_CHARACTERS = 400
REDACTED_PLACEHOLDER = "[redacted]"
MIN_REDACTED_CHARACTERS = 8
"""A shorter secret is not redacted from a result, because it could occur in legitimate data."""
MAX_SCANNED_CHARACTERS = 2000
MAX_PAGE_CHARACTERS = 64 * 1024
"""An HTML page is read further, because styles and scripts may precede its text."""

_MARKER_SUFFIX = "untrusted⟧".encode()
_BRACKETS = str.maketrans("⟦⟧〚〛", "()()")
_XML_DOCUMENT = re.compile(r"(?s)\s*<(\?xml|([\w:]+)[\s>].*</\2>|[\w:]+\s+xmlns)")
_HTML_PAGE = re.compile(r"(?i)(<(!doctype html|html)|\A\s*<(head|body))[\s>]")
_HIDDEN_ELEMENT = re.compile(
    r"(?is)<!--.*?(?:-->|\Z)|<(script|style|svg|template|noscript|nav|footer)[\s>].*?(?:</\1>|\Z)"
)
_HTML_PROSE = re.compile(r"(?is)<(title|h[1-3]|p|pre)(?:\s[^<>]*)?>(.*?)(?:</\1>|\Z)")
_LINE_BREAK = re.compile(r"(?i)<br\s*/?>")
_TAG = re.compile(r"<!\[CDATA\[|\]\]>|<[^<>]*(?:>|\Z)")
# The start of a stack trace in Python, Java, JavaScript, .NET, Go, PHP or Ruby.
_STACK_TRACE = re.compile(
    r"^\W*traceback\b|traceback \(most|stack ?trace:|File \"[^\"]*\", line \d|goroutine \d+ \["
    r"|\bat [\w$.<>/]+ ?\([^()]*\.\w+:\d|\bat /\S+:\d|\n\s+at \S"
    r"|(?<!\S)\S+\.(java|py|js|go|rb|cs|php):(line |\d+:in )",
    re.IGNORECASE,
)


def escape_markers(text: str) -> str:
    """Replace the markers' brackets and their homoglyphs, so that `text` cannot forge a marker."""
    return text if text.isascii() else text.translate(_BRACKETS)


def fence_text(text: str) -> str:
    return OPEN_MARKER + escape_markers(text) + CLOSE_MARKER


def has_markers(value: Any) -> bool:
    """Return whether any string in the JSON `value` may contain a marker."""
    return _MARKER_SUFFIX in json_codec.encode(value)


def remove_markers(value: Any) -> Any:
    encoded = json_codec.encode(value).replace(OPEN_MARKER.encode(), b"")
    return json_codec.decode_exact(encoded.replace(CLOSE_MARKER.encode(), b""))


def clean_upstream_text(text: str) -> str:
    """Return an upstream's error `text` on one bounded line, without markup or a stack trace."""
    if is_html_page(text):
        text = _extract_page_text(text[:MAX_PAGE_CHARACTERS])
    elif _XML_DOCUMENT.match(text, endpos=MAX_SCANNED_CHARACTERS):
        text = _remove_tags(text[:MAX_SCANNED_CHARACTERS], " ")
    words = _remove_stack_trace(text[:MAX_SCANNED_CHARACTERS]).split()
    return truncate_text(" ".join(words), MAX_QUOTE_CHARACTERS).encode(errors="replace").decode()


def quote_upstream_text(text: str) -> str:
    """Return an upstream's `text` bounded and fenced for an error message, or "" if it has none."""
    cleaned = clean_upstream_text(text)
    return cleaned and fence_text(cleaned)


def is_html_page(text: str) -> bool:
    return _HTML_PAGE.search(text, endpos=MAX_SCANNED_CHARACTERS) is not None


def _extract_page_text(page: str) -> str:
    """Return the headings and paragraphs of an HTML `page`, or only a stack trace's message."""
    paragraphs = []
    for match in _HTML_PROSE.finditer(_HIDDEN_ELEMENT.sub("", page)):
        markup = " ".join(match[2][:MAX_SCANNED_CHARACTERS].split())
        text = _remove_tags(_LINE_BREAK.sub("\n", markup), "")
        message = _remove_stack_trace(text)
        if message != text:
            return message
        paragraphs.append(text.strip().removesuffix("."))
    return ". ".join(dict.fromkeys(filter(None, paragraphs)))


def _remove_tags(markup: str, separator: str) -> str:
    return html.unescape(_TAG.sub(separator, markup))


def _remove_stack_trace(text: str) -> str:
    stack_trace = _STACK_TRACE.search(text)
    return text[: stack_trace.start()] if stack_trace else text
