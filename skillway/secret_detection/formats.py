"""The formats that are distinctive enough to be redacted without a label."""

import importlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from skillway.secret_detection.budget import Budget
from skillway.secret_detection.cards import is_card_number
from skillway.secret_detection.patterns import Span, compile_pattern

MIN_IBAN_CHARACTERS = 15
MAX_INFLECTED_SEED_WORDS = 3
_IBAN_COUNTRIES = (
    "A[DELTZ]|B[AEGHIRY]|C[HRYZ]|D[EJKO]|E[EGS]|F[IKOR]|G[BEILRT]|H[NRU]|I[ELQST]|JO|K[WZ]"
    "|L[BCITUVY]|M[CDEKNRTU]|N[ILO]|OM|P[KLST]|QA|R[OSU]|S[ACDEIKMOTV]|T[LNR]|UA|V[AG]|XK|YE"
)
_MONTH_AND_DAY = "(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01])"
_FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        "the and for with are was were not from your how but has had does did who why which would"
        " could should its our their them been some these those than please",
    )
)


@dataclass(frozen=True)
class Format:
    pattern: str
    """An RE2 pattern. If it has a group, only the group is redacted."""
    is_valid: Callable[[str], bool] | None = None


def _create_validator(module_name: str) -> Callable[[str], bool]:
    """Return a validator that imports its stdnum module on first use, to keep start-up fast."""

    def is_valid(value: str) -> bool:
        return bool(importlib.import_module(f"stdnum.{module_name}").is_valid(value))

    return is_valid


def _add_boundaries(pattern: str) -> str:
    """Wrap `pattern` in word boundaries that also accept an underscore, as in `scan_NUMBER`."""
    return rf"(?:\b|_)({pattern})(?:\b|_)"


def _is_resident_id(value: str) -> bool:
    """Return whether `value` is a Chinese resident id, by its birth year or its check digit.

    A birth year before 2010 also identifies a mistyped number. A later year may be the date in an
    order number.
    """
    from stdnum.cn import ric

    number = re.sub("[ -]", "", value).upper()
    return "1920" <= number[6:10] < "2010" or ric.calc_check_digit(number) == number[-1]


def _is_delimited_card(value: str) -> bool:
    return is_card_number(re.sub(r"\D", "", value))


def _is_seed_phrase(value: str) -> bool:
    """Return whether `value` contains 12 consecutive words that resemble a wallet seed phrase.

    Wallet word lists have uninflected words of 3 to 8 letters, and few function words.
    """
    run_length = 0
    inflected_count = 0
    for word in value.split():
        inflected_count += word.endswith(("ed", "ing", "s")) and not word.endswith("ss")
        run_length += 1
        if word in _FUNCTION_WORDS or inflected_count > MAX_INFLECTED_SEED_WORDS:
            run_length = 0
            inflected_count = 0
        if run_length == 12:
            return True
    return False


def _has_digit_or_capital(value: str) -> bool:
    return re.search("[0-9A-Z]", value) is not None


def _is_not_port_and_path(value: str) -> bool:
    return re.match(r"\d{1,5}[/?#]", value) is None


_IBAN = (
    rf"(?:\b|_)((?i:{_IBAN_COUNTRIES})[0-9]{{2}}(?: ?[A-Za-z0-9]){{11,30}}"
    rf"|(?:{_IBAN_COUNTRIES})[0-9]{{2}}(?:-[A-Z0-9]{{1,4}}){{3,8}})"
)
_is_iban = _create_validator("iban")

_SECRET_FORMATS = (
    Format(r"\b(?:sw|gh[pousr]|github_pat|glpat|gldt|glrt|xox[a-z]|xapp)[_-][\w-]{16,}"),
    Format(r"\b[sr]k[_-][\w-]{16,}", _has_digit_or_capital),
    Format(
        r"\b(?:npm|hf|gsk|r8|whsec|shp(?:at|ss|ca|pa)|do[por]_v1|lin_api|ntn|dckr_pat|glsa|glc"
        r"|sntry[su]|sbp|sb_secret|pscale_(?:tkn|pw)|figd|nfp|rubygems|xai|pplx|tvly|key)"
        r"[_-][\w-]*[A-Za-z0-9]{20}[\w-]*"
    ),
    Format(r"\b(?:pypi-AgE|GOCSPX-|ya29\.|hv[sbr]\.|SG\.|sq0(?:atp|csp)-|PMAK-|ATATT)[\w.=-]{20,}"),
    Format(r"\b(?:AKIA|ASIA|AIza|LTAI|AKID|AGE-SECRET-KEY-)[\w-]{12,}"),
    Format(r"\b(?:dapi|SK)[0-9a-f]{32}\b|\b[0-9a-f]{32}-us[0-9]{1,2}\b"),
    Format(r"\beyJ[\w-]{8,}\.[\w.-]{8,}"),
    Format(r"[0-9]{8}:AA[\w-]{30,}"),  # A Telegram bot token.
    Format(r"\b[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,}"),  # A Discord bot token.
    Format(r"\b[xyz]prv[0-9A-Za-z]{100,}|\b(?:5[HJK]|[KL][1-5w-z])[1-9A-HJ-NP-Za-km-z]{49,50}\b"),
    Format(r"\$(?:2[abxy]|argon2(?:id|i|d)|scrypt|apr1|[156y])\$[\w$=,./+-]{20,}"),
    Format(r"(?i)\b(?:bearer|basic) +[\w.~+/-]*[0-9=][\w.~+/=-]{7,}|\bbearer +[\w.~+/=-]{20,}"),
    Format(r"\bBasic +[A-Za-z0-9+/]{6,}={1,2}"),
    Format(r"(?i)(?:-----BEGIN[A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File)(?s:.*)"),
    Format(r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks|/v2/hook)/([\w/-]+)"),
    Format(r"(?i)[?&](?:sig|signature|x-amz-signature|x-goog-signature|code)=([\w%+/=.~-]{16,})"),
    Format(r"""://[^/@\s:"]*:([^\s"/]+|[^\s"@]+)@""", _is_not_port_and_path),
    Format(r"://([\w-]{20,})@"),
    Format(r"""\w:([^\s:"]+)@(?:tcp|unix)\("""),
    Format(r"""(?:jdbc:oracle:\w+:|sqlplus +)\w+/([^\s@"]+)"""),
    Format(r"""\s(?:-u|--user|--proxy-user)[ =]?(?:\\?["'])?[\w.@-]+:([^\s"']+)"""),
    Format(r"\b(?:mysql\w*|mariadb) (?:[^\n]*? )??-p(\S+)"),
    Format(r"\b(?:sshpass|docker login|mongo(?:sh|dump|restore)?) (?:[^\n]*? )??-p +(\S+)"),
    Format(r"\b(?:redis|valkey)-cli (?:[^\n]*? )??-a +(\S+)"),
    Format(r"""(?i)\bidentified (?:with \w+ )?by +('[^']*'|\\?"[^"]*")"""),
    Format(r"(?i)\buser \S+ identified by +(\S+)"),
    Format(r"\bssh-keygen (?:[^\n]*? )??-[NP] +(\S+)"),
    Format(r"\b[a-z]{3,8}(?: [a-z]{3,8}){11,}\b", _is_seed_phrase),
)

_IDENTIFIER_FORMATS: tuple[tuple[str, Callable[[str], bool] | None], ...] = (
    (r"[2-6]\d{3}(?:[\s,/|]{1,2}\d{4}){3}", _is_delimited_card),
    (r"\d{3}-\d\d-\d{4}", None),  # An SSN or ITIN. stdnum rejects some that have been in use.
    (r"\d{3}[ ]\d\d[ ]\d{4}|\d{3}\.\d\d\.\d{4}", None),
    (
        rf"[1-8][0-7]\d{{4}}[ -]?(?:19|20)\d\d[ -]?{_MONTH_AND_DAY}[ -]?\d{{3}}[\dXx]",
        _is_resident_id,
    ),
    (r"[159Y][1239]\d{6}[0-9A-Z]{10}", _create_validator("cn.uscc")),
    (r"[A-Z]{1,2}\d{6}\([\dA]", None),  # A Hong Kong identity card.
    (r"[STFGM]\d{7}[A-Z]", None),  # A Singapore NRIC or FIN.
    (r"[A-CEGHJ-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]", None),  # A UK National Insurance number.
    (r"[A-Z9]{5}\d[0156]\d[0-3]\d\d[A-Z9]{2}\d[A-Z]{2}", None),  # A UK driving license.
    (r"784-\d{4}-\d{7}-\d", None),  # An Emirates ID.
    (r"P<[A-Z<]{20,}\s*[A-Z0-9<]*", None),  # A passport's machine-readable zone.
    (r"\d{3}\.\d{3}\.\d{3}-\d\d", None),  # A CPF.
    (r"\d\d\.\d{3}\.\d{3}/\d{4}-\d\d", None),  # A CNPJ.
    (r"\d{1,2}\.\d{3}\.\d{3}-[\dKk]", _create_validator("cl.rut")),
    (r"\d{8}-?[A-Z]", _create_validator("es.dni")),
    (r"[XYZ]-?\d{7}-?[A-Z]", _create_validator("es.nie")),
    (r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]", _create_validator("it.codicefiscale")),
    (r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z0-9]\d", _create_validator("mx.curp")),
    (r"[A-Z]{5}\d{4}[A-Z]", _create_validator("in_.pan")),
    (r"\d\d[A-Z]{5}\d{4}[A-Z][A-Z0-9]Z[A-Z0-9]", _create_validator("in_.gstin")),
    (r"[2-9]\d{3}(?: \d{4}){2,}", _create_validator("in_.aadhaar")),
    (rf"\d\d{_MONTH_AND_DAY}-\d{{7}}", _create_validator("kr.rrn")),
    (r"[12] ?\d\d ?[01]\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d", _create_validator("fr.nir")),
    (rf"(?:19\d|[3-9])\d{_MONTH_AND_DAY}-\d{{4}}", _create_validator("se.personnummer")),
    (r"[0-3]\d[01]\d{3}[A-]\d{3}[0-9A-Y]", _create_validator("fi.hetu")),
    (r"756\.?\d{4}\.?\d{4}\.?\d\d", _create_validator("ch.ssn")),
    (r"\d{5}-\d{7}-\d", _create_validator("pk.cnic")),
    (r"\d-\d{4}-\d{5}-\d\d-\d", _create_validator("th.pin")),
    (r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d", _create_validator("be.nn")),
)

FORMATS = (
    Format(_IBAN),
    Format(r"(?i)\baba\W{1,3}(\d{9})\b"),  # As a term, `aba` would match in hex strings.
    *_SECRET_FORMATS,
    *(Format(_add_boundaries(pattern), is_valid) for pattern, is_valid in _IDENTIFIER_FORMATS),
)


def find_format(text: str, budget: Budget, value_format: Format) -> Iterator[Span]:
    if value_format.pattern == _IBAN:
        yield from _find_ibans(text, budget)
        return
    pattern = compile_pattern(value_format.pattern)
    for match in pattern.finditer(text):
        budget.consume_checks()
        start, end = match.span(min(pattern.groups, 1))
        if value_format.is_valid is None or value_format.is_valid(text[start:end]):
            yield start, end


def _find_ibans(text: str, budget: Budget) -> Iterator[Span]:
    """Yield the span of each IBAN in `text`.

    A pattern match may extend into the next words or the next IBAN, so each prefix is validated.
    """
    pattern = compile_pattern(_IBAN)
    encoded = text.encode("ascii", errors="replace")  # One byte per character keeps indexes.
    position = 0
    while match := pattern.search(encoded, position):
        start, end = match.span(1)
        position = start + 1
        for word in re.finditer(r"\w+", text[start:end]):
            candidate = text[start : start + word.end()]
            budget.consume_checks()
            if len(candidate) >= MIN_IBAN_CHARACTERS and _is_iban(candidate):
                position = start + word.end()
                yield start, position
                break
