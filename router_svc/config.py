"""The operator's router configuration: the settings that differ between environments."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from skillway import validation
from skillway.errors import Code, SkillwayError, join_problems
from skillway.manifest import loader
from skillway.manifest.model import PositiveInt, Section, Text
from skillway.manifest.routes import Condition
from skillway_common.outbound import EgressPolicy, OutboundPolicy

MIN_CONFIDENCE = 0.5
MAX_SCOPE_CHARACTERS = 100_000

Url = Annotated[str, Meta(pattern=r"^https?://[^/?#@\s]+(/[^?#\s]*)?$")]
# A key set or a secret that is fetched without TLS could be replaced or read in transit.
SecureUrl = Annotated[
    str, Meta(pattern=r"^(https://[^/@\s]+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?)(/\S*)?$")
]
HttpToken = Annotated[str, Meta(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]

_COOKIE_VALUE = re.compile(r"[ -:<-~]+")
_REQUIRED_CREDENTIAL_KEYS = {
    "header": "header",
    "query": "parameter",
    "cookie": "cookie",
    "oauth2": "token_url",
}


class Credential(Section, frozen=True):
    type: Literal["bearer", "header", "query", "cookie", "basic", "oauth2"]
    secret_env: Text | None = None
    secret_file: Text | None = None
    header: HttpToken | None = None
    parameter: Text | None = None
    user: Text | None = None
    """For basic and the password grant, the user; for client credentials, the client id."""
    token_url: SecureUrl | None = None
    scope: Annotated[str, Meta(min_length=1, max_length=MAX_SCOPE_CHARACTERS)] | None = None
    cookie: HttpToken | None = None
    scheme: HttpToken | None = None
    """For bearer, the authentication scheme that replaces `Bearer`."""
    user_env: Text | None = None
    audience: Text | None = None
    grant_type: Literal["client_credentials", "password"] = "client_credentials"
    client_authentication: Literal["basic", "body"] | None = None
    """By default `basic`, and `body` if the token endpoint rejects that."""
    token_parameters: dict[str, Text] = msgspec.field(default_factory=dict)
    """Additional fields of a token request, such as `resource`."""

    def __post_init__(self) -> None:
        required_key = _REQUIRED_CREDENTIAL_KEYS.get(self.type)
        if required_key and not getattr(self, required_key):
            raise ValueError(f"type {self.type} requires {required_key.replace('_url', 'Url')}")
        if self.type in ("basic", "oauth2") and bool(self.user) == bool(self.user_env):
            raise ValueError(f"type {self.type} requires either user or userEnv")
        if bool(self.secret_env) == bool(self.secret_file):
            raise ValueError("a credential requires either secretEnv or secretFile")
        for name in ("grant_type", "client_secret", "password"):
            if name in self.token_parameters:
                raise ValueError(f"tokenParameters must not set {name}")

    @property
    def target(self) -> tuple[str, str]:
        """The location in a request, which is `header`, `query` or `cookie`, and the name there."""
        names = {"header": self.header, "query": self.parameter, "cookie": self.cookie}
        name = names.get(self.type)
        return (self.type, name) if name else ("header", "Authorization")

    def read_user(self) -> str:
        if self.user_env:
            return _require_line(os.environ.get(self.user_env, ""), self.user_env, "a name")
        return self.user or ""

    def read_secret(self) -> str:
        source = self.secret_env or self.secret_file or ""
        try:
            text = os.environ[source] if self.secret_env else Path(source).read_text()
        except KeyError, OSError, ValueError:
            text = ""
        secret = _require_line(text, source, "a secret")
        if self.type == "cookie" and not _COOKIE_VALUE.fullmatch(secret):
            message = f"{source} must contain only the cookie's value, in ASCII and without `;`."
            raise SkillwayError(Code.INVALID_SETTING, message)
        return secret


def _require_line(text: str, source: str, description: str) -> str:
    line = text.strip()
    if not (line and line.isprintable()):
        message = f"{source} must contain {description} of one printable line."
        raise SkillwayError(Code.INVALID_SETTING, message)
    return line


class Upstream(Section, frozen=True):
    base_url: Url
    skills: tuple[str, ...] | None = None
    """Patterns for the skills that may use the upstream. Each may end in `*`. None allows all."""
    credential: Credential | None = None
    credentials: tuple[Credential, ...] = ()
    """Credentials that are sent together."""

    def __post_init__(self) -> None:
        if self.all_credentials and self.skills is None:
            raise ValueError("an upstream with a credential must list its skills")
        targets = [" ".join(credential.target).lower() for credential in self.all_credentials]
        for target in targets:
            if targets.count(target) > 1:
                raise ValueError(f"two credentials of an upstream set the {target}")

    @property
    def all_credentials(self) -> tuple[Credential, ...]:
        return (self.credential, *self.credentials) if self.credential else self.credentials


class ModelApi(Section, frozen=True):
    """An OpenAI-compatible API."""

    base_url: Url
    model: Text
    credential: Credential | None = None
    timeout_ms: Annotated[int, Meta(ge=1, le=30_000)] = 5000

    def __post_init__(self) -> None:
        if self.credential and self.credential.type == "query":
            raise ValueError("a model's credential cannot be of type query")


class ClaimNames(Section, frozen=True):
    """The names of a token's claims."""

    subject: Text = "sub"
    client: Text = "client_id"
    scopes: Text = "scope"
    tier: Text | None = None
    groups: Text | None = None


class Issuer(Section, frozen=True):
    issuer: Annotated[str, Meta(pattern=":")]
    """A URL, so that it cannot equal the issuer name of API keys."""
    audience: Text
    jwks_url: SecureUrl
    claims: ClaimNames = ClaimNames()


class Limits(Section, frozen=True):
    """The limits for each caller."""

    calls_per_second: Annotated[float, Meta(ge=0.001)] | None = None
    daily_tokens: PositiveInt | None = None
    conversation_tokens: PositiveInt | None = None


class JobLimits(Section, frozen=True):
    max_running: Annotated[int, Meta(ge=1, le=1000)] = 32
    max_daily: PositiveInt = 10_000
    """`max_running` and `max_daily` apply to each caller."""
    max_seconds: Annotated[int, Meta(ge=1, le=12 * 3600)] = 3600
    idle_seconds: Annotated[float, Meta(ge=0.1, le=12 * 3600)] = 300
    """A read job that is not polled for this long is canceled."""


class LogConfig(Section, frozen=True):
    text: bool = True
    """Whether sentences, arguments and messages are stored."""
    keep_days: Annotated[int, Meta(ge=1, le=3650)] = 14
    max_megabytes: PositiveInt = 2048
    """The size limit of the SQLite log."""


class Rule(Section, frozen=True):
    """A request can access `skills` only if it meets every condition that is set."""

    skills: tuple[str, ...]
    networks: tuple[str, ...] | None = None
    tls: bool = False
    methods: tuple[Literal["call", "route"], ...] | None = None
    zones: tuple[str, ...] | None = None
    scopes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _validate_networks(self.networks or ())


class Pin(Section, frozen=True):
    when: tuple[Condition, ...]
    to: Text
    """A skill's name, or `handoff`."""


def _validate_networks(networks: tuple[str, ...]) -> None:
    for network in networks:
        ipaddress.ip_network(network)


class Config(Section, frozen=True):
    upstreams: dict[str, Upstream] = msgspec.field(default_factory=dict)
    egress: tuple[Url, ...] | None = None
    issuers: tuple[Issuer, ...] = ()
    limits: Limits = Limits()
    tiers: dict[str, Limits] = msgspec.field(default_factory=dict)
    """Each value replaces `limits` for the callers of one tier."""
    jobs: JobLimits = JobLimits()
    log: LogConfig = LogConfig()
    trace_share: Annotated[float, Meta(ge=0, le=1)] = 1.0
    """The sampling ratio for requests that arrive without a trace context."""
    max_in_flight: Annotated[int, Meta(ge=2)] = 2048
    public_url: Url | None = None
    """The URL at which callers reach the router, for OAuth metadata."""
    origins: tuple[Url, ...] = ()
    """The browser origins that may use `/mcp`, in addition to loopback origins."""
    zone: Text | None = None
    trusted_proxies: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    pins: tuple[Pin, ...] = ()
    min_confidence: Annotated[float, Meta(ge=0, le=1)] = MIN_CONFIDENCE
    embeddings: Text | ModelApi | None = None
    """A model directory or an API that replaces the default models."""
    chat: ModelApi | None = None

    def __post_init__(self) -> None:
        _validate_networks(self.trusted_proxies)

    def build_outbound_policy(self, egress: EgressPolicy) -> OutboundPolicy:
        patterns = {
            name: None if upstream.skills is None else frozenset(upstream.skills)
            for name, upstream in self.upstreams.items()
        }
        return OutboundPolicy(patterns, egress)


def load_config(file: Path | None) -> Config:
    documents = loader.load_documents(file) if file else []
    if len(documents) > 1:
        raise SkillwayError(
            Code.INVALID_SETTING, f"{file} must contain one document, but has {len(documents)}."
        )
    try:
        return validation.convert_to_struct(documents[0].value if documents else {}, Config)
    except validation.FieldValidationError as error:
        messages = [
            f"{documents[0].format_location(problem.path)}: {problem}" for problem in error.problems
        ]
        raise SkillwayError(Code.INVALID_SETTING, join_problems(messages, "\n")) from None
