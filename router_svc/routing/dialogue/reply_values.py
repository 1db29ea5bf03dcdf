"""Extracts the values in a reply to a question about arguments."""

import re
from datetime import datetime
from typing import Any

from router_svc.routing.arguments.conversion import convert_text
from router_svc.routing.arguments.extractor import Extraction
from router_svc.routing.arguments.parameters import Parameter
from router_svc.routing.arguments.signature import Signature
from router_svc.routing.dialogue.replies import is_affirmation
from router_svc.routing.dialogue.state import Question
from router_svc.routing.language import lexicon
from router_svc.routing.language.segments import Segment, split_segments
from skillway.manifest.names import split_name_words

MAX_NAME_SEGMENTS = 8
MAX_PROSE_SEGMENTS = 100
MAX_REPLY_PARTS = 20

_REQUEST_PREFIX = re.compile(r"(?i)(tell me|show|give me|please|(can|could) you)\b|请|帮我|给我")
_FILLER_PHRASE = re.compile(
    r"(?i)^(?:(?:it['’]s|it is|that['’]s|use) +|就?是(?=.))"
    r"|[\s,，]+(?:please|thanks|谢谢)$|(?<=.)吧$"
)
_SEPARATOR = re.compile(r"\s*(?:[,;，；、\n]\s*(?:and\b)?|\band\b)\s*")
_EXPLICIT_CONNECTOR = r"(?:\s*[=:：是为]\s*|\s+is\s+)"
_ANY_CONNECTOR = rf"(?:{_EXPLICIT_CONNECTOR}|\s+)"
_INNER_WORDS = ("of", "the", "and", "&")


def parse_reply(
    signature: Signature,
    question: Question,
    text: str,
    sentence_extraction: Extraction,
    *,
    now: datetime,
    is_request: bool,
) -> Extraction:
    """Return the argument values in the reply `text`, and its unread parts.

    `sentence_extraction` is the result of `extract_arguments` for `text`. `is_request` is true if
    retrieval confidently selects a skill from `text` alone.
    """
    parser = _ReplyParser(signature, question, text, now)
    if is_affirmation(text) and not any(
        parameter.is_flag for parameter in parser.missing_parameters[:1]
    ):
        return Extraction({}, [], [])
    values = parser.parse_named_values() or parser.parse_prose(
        sentence_extraction, is_request=is_request
    )
    is_fully_extracted = bool(sentence_extraction.values) and not sentence_extraction.unread
    # The sentence extractor uses roles and types, but ignores which argument was requested.
    is_single_text_value = len(sentence_extraction.values) == 1 and all(
        signature.parameters_by_name[name].is_text for name in sentence_extraction.values
    )
    if not values and (
        not is_fully_extracted or (is_single_text_value and parser.is_value_only(parser.text))
    ):
        values = parser.parse_positional_values() or parser.parse_single_value()
    return (
        Extraction(values, [], [])
        if values
        else parser.assign_to_missing_parameter(sentence_extraction)
    )


def is_value_only_reply(signature: Signature, question: Question, text: str, now: datetime) -> bool:
    """Return whether the reply `text` is only a name or a literal, and so is not a request."""
    parser = _ReplyParser(signature, question, text, now)
    return parser.is_value_only(parser.text)


def is_resolved_by(
    signature: Signature,
    unread_part: str,
    question: Question,
    values: dict[str, Any],
    now: datetime,
) -> bool:
    """Return whether the reply's `values` resolve `unread_part` from a previous turn."""
    unread_words = [segment.lower for segment in split_segments(unread_part)]
    for name, value in values.items():
        parameter = signature.parameters_by_name[name]
        for item in (value, question.arguments.get(name)):
            item_words = [segment.lower for segment in split_segments(str(item))] if item else []
            if item_words and set(item_words) <= set(unread_words):
                return True
        if not parameter.is_text and any(
            _is_value_of(signature, parameter, text=unread_part, segment=segment, now=now)
            for segment in split_segments(unread_part)
        ):
            return True
    return False


def _is_value_of(
    signature: Signature, parameter: Parameter, *, text: str, segment: Segment, now: datetime
) -> bool:
    if segment.kind == "date":
        return parameter.is_date
    if segment.kind == "word":
        return any(segment.lower in phrase for phrase in parameter.options)
    literal = text[segment.start : segment.end]
    value = convert_text(signature.version, parameter, literal, segment.kind, now)
    return segment.kind != "symbol" and value is not None


class _ReplyParser:
    def __init__(self, signature: Signature, question: Question, text: str, now: datetime) -> None:
        parameters_by_name = signature.parameters_by_name
        self.missing_parameters = [
            parameters_by_name[name] for name in question.missing if name in parameters_by_name
        ]
        self.text = _FILLER_PHRASE.sub("", text.strip().rstrip(".!。！"))
        self._signature = signature
        self._question = question
        self._now = now

    def is_value_only(self, text: str) -> bool:
        """Return whether `text` is a literal or a name, without surrounding function words."""
        segments = [
            segment for segment in split_segments(text) if segment.lower not in ("-", "'", ".")
        ]
        if len(segments) == 1:
            return segments[0].lower in ("a", *lexicon.BOOLEANS) or self._is_content_segment(
                segments[0], text
            )
        return 1 < len(segments) <= MAX_NAME_SEGMENTS and all(
            (self._is_content_segment(segment, text) and segment.kind != "date")
            or (segment.lower in _INNER_WORDS and 0 < index < len(segments) - 1)
            or (text.istitle() and segment.kind == "word")
            for index, segment in enumerate(segments)
        )

    def parse_named_values(self) -> dict[str, Any]:
        """Parse a reply such as "owner a, repo b". Every part must include a parameter name."""
        name_pattern = (
            "|".join(re.escape(parameter.name) for parameter in self.missing_parameters) or "(?!)"
        )
        name_boundary = re.compile(rf"(?i)(?<!\bthe)\s+(?=(?:{name_pattern}){_ANY_CONNECTOR}\S)")
        values: dict[str, Any] = {}
        for fragment in _SEPARATOR.split(self.text, MAX_REPLY_PARTS):
            for named_fragment in name_boundary.split(fragment, MAX_REPLY_PARTS):
                argument = self._parse_named_fragment(named_fragment)
                if not argument:
                    return {}
                values |= argument
        return values

    def parse_prose(self, sentence_extraction: Extraction, *, is_request: bool) -> dict[str, Any]:
        """Parse the entire reply as the only missing argument, if that is prose or a query."""
        parameter = self.missing_parameters[0] if len(self.missing_parameters) == 1 else None
        if not (parameter and parameter.is_text and (parameter.is_prose or parameter.search_rank)):
            return {}
        segments = split_segments(self.text)
        if not 0 < len(segments) <= MAX_PROSE_SEGMENTS or _REQUEST_PREFIX.match(self.text):
            return {}
        is_command = is_request and lexicon.get_verb_class(segments[0].stem)
        is_restated = (
            parameter.name in sentence_extraction.values and not sentence_extraction.unread
        )
        if is_command or (is_request and is_restated):
            return {}
        return self._convert_to_argument(parameter, self.text)

    def parse_positional_values(self) -> dict[str, Any]:
        """Parse "a/b" or "a, b" as the missing arguments, in the order of the question."""
        for fragments in (_SEPARATOR.split(self.text, MAX_REPLY_PARTS), self.text.split("/")):
            has_matching_count = 1 < len(fragments) == len(self.missing_parameters)
            if has_matching_count and all(
                self.is_value_only(fragment) and "/" not in fragment for fragment in fragments
            ):
                pairs = zip(self.missing_parameters, fragments, strict=True)
                values = [
                    self._convert_to_argument(parameter, fragment.strip())
                    for parameter, fragment in pairs
                ]
                if all(values):
                    return {name: item for value in values for name, item in value.items()}
        return {}

    def parse_single_value(self) -> dict[str, Any]:
        """Parse a value-only reply as the first requested argument that accepts it."""
        if not self.is_value_only(self.text):
            return {}
        kind = split_segments(self.text)[0].kind
        parameters = self.missing_parameters or self._find_optional_target()
        if kind in ("number", "date"):
            typed_parameters = [parameter for parameter in parameters if not parameter.is_text]
            parameters = (
                typed_parameters
                if typed_parameters or (kind == "date" and parameters[1:])
                else parameters
            )
            if kind == "date" and any(
                parameter.is_date for parameter in self._signature.parameters
            ):
                parameters = [parameter for parameter in parameters if parameter.is_date]
        return next(
            filter(
                None, (self._convert_to_argument(parameter, self.text) for parameter in parameters)
            ),
            {},
        )

    def assign_to_missing_parameter(self, extraction: Extraction) -> Extraction:
        """Move a text value that has no cue to the first missing text parameter.

        In "Paris tomorrow", "Paris" then fills the requested argument and does not overwrite a
        previous value.
        """
        parameters_by_name = self._signature.parameters_by_name
        text_names = [name for name in extraction.values if parameters_by_name[name].is_text]
        targets = [parameter for parameter in self.missing_parameters if parameter.is_text]
        has_cue = any(
            segment.lower in lexicon.PREPOSITIONS or segment.stem in self._signature.parameter_stems
            for segment in split_segments(self.text)
        )
        if (
            has_cue
            or not targets
            or len(text_names) != 1
            or parameters_by_name[text_names[0]] in targets
        ):
            return extraction
        values = dict(extraction.values)
        values |= self._convert_to_argument(targets[0], str(values.pop(text_names[0])))
        return extraction._replace(values=values)

    def _find_optional_target(self) -> list[Parameter]:
        """Return the text parameter that the question refers to, if there is exactly one.

        This applies to a question that has no missing arguments.
        """
        question = self._question
        parameters = [parameter for parameter in self._signature.parameters if parameter.is_text]
        unfilled = [
            parameter for parameter in parameters if parameter.name not in question.arguments
        ]
        uncertain = [
            parameter
            for parameter in parameters
            if parameter.name in question.arguments
            and any(
                str(question.arguments[parameter.name]) in fragment for fragment in question.unread
            )
        ]
        return next((group for group in (uncertain, unfilled, parameters) if len(group) == 1), [])

    def _parse_named_fragment(self, fragment: str) -> dict[str, Any]:
        for parameter in (*self.missing_parameters, *self._signature.parameters):
            spellings = {parameter.name, " ".join(split_name_words(parameter.name))}
            name_pattern = rf"(?:the\s+)?(?:{'|'.join(map(re.escape, spellings))})"
            patterns = [
                rf"{name_pattern}[a-z]*{_EXPLICIT_CONNECTOR}(.+)",
                rf"(.+?)\s+is\s+{name_pattern}",
            ]
            if parameter in self.missing_parameters:
                patterns.append(rf"{name_pattern}\s+(.+)")
            for pattern in patterns:
                match = re.fullmatch(pattern, fragment, re.IGNORECASE | re.DOTALL)
                is_value = match and (parameter.is_prose or self.is_value_only(match[1]))
                argument = (
                    self._convert_to_argument(parameter, match[1]) if match and is_value else {}
                )
                if argument:
                    return argument
        return {}

    def _convert_to_argument(self, parameter: Parameter, text: str) -> dict[str, Any]:
        """Return `text` converted to `{parameter.name: value}`, or `{}` if it is not valid."""
        segments = split_segments(text)
        kind = segments[0].kind if len(segments) == 1 else "word"
        is_plain_words = len(segments) != 1 or (text.isalpha() and text == text.lower())
        if is_plain_words and parameter.is_identifier and not parameter.is_text:
            return {}
        text = text[1:-1] if kind == "quoted" else text
        value = convert_text(self._signature.version, parameter, text, kind, self._now)
        if value is None:
            return {}
        is_item = parameter.is_list and not isinstance(value, list)
        return {parameter.name: [value] if is_item else value}

    def _is_content_segment(self, segment: Segment, text: str) -> bool:
        if segment.kind != "word":
            return segment.kind != "symbol"
        is_upper = text[segment.start : segment.end].isupper() and len(segment.lower) > 1
        if segment.is_proper_noun or is_upper:
            return True
        if text[segment.start].isupper() and text.istitle() and " " in text:
            return True
        is_verb = lexicon.get_verb_class(segment.stem) and not segment.lower.endswith("ing")
        return not (is_verb or lexicon.is_closed_class(segment.lower))
