"""Finds dates and periods in English and Chinese, and resolves them against the current time."""

import calendar
import functools
import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from router_svc.routing.language.numbers import CHINESE_NUMERAL, parse_number
from skillway.errors import Code, SkillwayError, format_value
from skillway.messages import Message

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?\b"
_COUNT = r"(?:\d{1,3}|a|one|two|three|four|five|six|seven|eight|nine|ten)"
_UNIT = r"(?:day|week|month|year)"
_NUMERAL = rf"(?:\d{{1,3}}|{CHINESE_NUMERAL}{{1,3}})"
_CLOCK = r"(?:\d\d?(?::\d\d){1,2}(?: ?[ap]m\b)?|\d\d? ?[ap]m\b)"
_DAY_PATTERNS = (
    r"\d{4}[-/]\d\d?[-/]\d\d?",
    rf"\b{_MONTH} {_DAY}(?:,? \d{{4}}\b)?|\b{_DAY} (?:of )?{_MONTH}(?:,? \d{{4}}\b)?",
    r"\b(?:(?:the )?day (?:before yesterday|after tomorrow)|yesterday|today|tomorrow)\b",
    rf"(?:\d{{4}} ?年 ?)?{_NUMERAL} ?月 ?{_NUMERAL} ?[日号]",
    r"大[前后]天|(?<![目当之以提然最])[前后]天(?!气)|[昨今明]天",
)
_PERIOD_PATTERNS = (
    rf"\b{_MONTH},? \d{{4}}\b|\b(?:last|this|next) (?:week|month|year)\b",
    rf"\b{_COUNT} {_UNIT}s? ago\b|\b(?:last|past) {_COUNT} days\b",
    r"\d{4} ?年 ?\d\d? ?月份?|[上下本这]个?(?:月|周|星期)(?![一二三四五六日天末])|[去今明]年",
    rf"{_NUMERAL}天[前后]|(?:最近|过去|近){_NUMERAL}天",
)
# These patterns match ambiguous times, which are detected but never resolved.
_VAGUE_PATTERNS = (
    r"\b(?:(?:last|this|next) )?(?:(?:mon|tues|wednes|thurs|fri|satur|sun)days?|weekend)\b",
    rf"\b{_COUNT} {_UNIT}s? (?:from|after|before) (?:now|today|tomorrow|yesterday)\b",
    rf"\btonight\b|\b\d\d?/\d\d?/\d{{2,4}}\b|\b{_CLOCK}",
    r"[上下本这]?个?(?:周|星期|礼拜)[一二三四五六日天末]|[今明昨][晚早]",
)
PATTERN = (
    rf"(?<![a-z\d_./-])(?:(?:{'|'.join(_DAY_PATTERNS)})"
    rf"(?:(?:t| | at ){_CLOCK}(?:\.\d+)?(?:z|[+-]\d\d:\d\d)?)?"
    rf"|{'|'.join(_PERIOD_PATTERNS + _VAGUE_PATTERNS)})(?:(?<![a-z\d])|(?![-_./]?[a-z\d]))"
)

_VAGUE = re.compile("|".join(_VAGUE_PATTERNS))
_NUMERIC_DATE = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)")
_TRAILING_DAYS = re.compile(r"(?:last|past|最近|过去|近) ?(\w+?) ?(?:days|天)")
_SINGLE_DAY = re.compile(r"ago$|天[前后]$")
_CHINESE_NUMBER = re.compile(f"{CHINESE_NUMERAL}+")
_CHINESE_VARIANTS = {
    "号": "日",
    "上月": "上个月",
    "下月": "下个月",
    "月份": "月",
    "这个": "本",
    "这": "本",
    "个星期": "周",
    "星期": "周",
}


class Period(NamedTuple):
    """A range of days, both inclusive."""

    first: date
    last: date
    instant: datetime | None = None
    """Set if the text has a time of day."""


def get_local_time(now: float, timezone: object) -> datetime:
    """Convert the timestamp `now` to `timezone` (from `context.timezone`), or to UTC if None."""
    try:
        zone: tzinfo = UTC if timezone is None else ZoneInfo(str(timezone))
    except KeyError, ValueError, OSError:
        message = Message("routing.invalid_timezone", value=format_value(timezone))
        raise SkillwayError(Code.INVALID_REQUEST, message) from None
    return datetime.fromtimestamp(now, zone)


@functools.lru_cache(4096)
def parse_period(text: str, today: date) -> Period | None:
    """Resolve `text`, a lower-case match of PATTERN. Return None if it is invalid or ambiguous."""
    try:
        # Validate a numeric date here, since dateparser swaps an out-of-range month and day.
        numeric_match = _NUMERIC_DATE.match(text)
        if numeric_match:
            day = date(*map(int, numeric_match.groups()))
            if numeric_match.end() == len(text):
                return Period(day, day)
        trailing_match = _TRAILING_DAYS.fullmatch(text)
        if trailing_match:
            day_count = int(parse_number(trailing_match[1]) or 1)
            return Period(today - timedelta(day_count), today)
        return None if _VAGUE.fullmatch(text) else _parse_with_library(text, today)
    except ValueError, OverflowError:
        return None


def _parse_with_library(text: str, today: date) -> Period | None:
    from dateparser.date import DateDataParser  # The import takes 0.2 s.

    language = "en" if text.isascii() else "zh"
    if language == "zh":
        text = _CHINESE_NUMBER.sub(lambda match: str(parse_number(match[0])), text)
        for variant, standard in _CHINESE_VARIANTS.items():
            text = text.replace(variant, standard)
        text = re.sub(r"^(?=\d\d? ?月)", f"{today.year}年", text)
    parser = DateDataParser(
        languages=[language],
        settings={
            "RELATIVE_BASE": datetime.combine(today, time()),
            "RETURN_TIME_AS_PERIOD": True,
            "DATE_ORDER": "YMD" if text[:4].isdigit() else "MDY",
        },
    )
    parsed = parser.get_date_data(text)
    if not parsed.date_obj:
        return None
    day = parsed.date_obj.date()
    period: str | None = None if _SINGLE_DAY.search(text) else parsed.period
    match period:
        case "week":
            monday = day - timedelta(day.weekday())
            return Period(monday, monday + timedelta(6))
        case "month":
            day_count = calendar.monthrange(day.year, day.month)[1]
            return Period(day.replace(day=1), day.replace(day=day_count))
        case "year":
            return Period(date(day.year, 1, 1), date(day.year, 12, 31))
    return Period(day, day, parsed.date_obj if period == "time" else None)
