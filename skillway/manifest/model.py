"""The manifest: the description of a skill that every service shares."""

import re
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from skillway.json_codec import compute_digest, encode_canonical

Effect = Literal["read", "write", "destructive"]
Method = Annotated[str, Meta(min_length=1, max_length=32)]
Style = Literal[
    "form",
    "simple",
    "label",
    "matrix",
    "spaceDelimited",
    "pipeDelimited",
    "tabDelimited",
    "deepObject",
    "cookie",
    "json",
]
Location = Literal[
    "path",
    "query",
    "querystring",
    "header",
    "cookie",
    "body",
    "wholeBody",
    "contentType",
    "filename",
    "partHeader",
]
Binding = Literal["caller.subject", "caller.client", "caller.issuer", "caller.tier"]
type Schema = dict[str, Any]

MAX_MANIFEST_BYTES = 1024 * 1024
MAX_TIMEOUT_MS = 300_000
MAX_CALL_DEPTH = 4
"""The maximum nesting of skill calls, through steps or code."""
EMBEDDING_MODELS = (
    "ibm-granite/granite-embedding-107m-multilingual",
    "sentence-transformers/all-MiniLM-L6-v2",
)
"""A router's default models: one for all texts, and an additional one for English."""
# Marks the documents of an export that are not manifests.
STATE_KEY = "registryState"
# Occurs in the version of a pre-release that `skillway up --reload` publishes.
DEVELOPMENT_MARKER = "-dev."
# The headers that the gateway sets, or that identify the caller or frame the message.
RESERVED_HEADER = re.compile(
    r"(?i)(proxy-)?authorization|host|cookie|accept(-encoding)?|te|trailer"
    r"|content-(type|length|encoding)|(content-)?transfer-encoding"
    r"|connection|upgrade|expect|idempotency-key|traceparent|skillway-.*|(x-)?forwarded.*|user-agent"
)
# Tool definitions of writes include this argument, because a model can send only arguments.
KEY_ARGUMENT = "idempotency_key"
# Holds a result's images and other MCP content blocks, which are forwarded unmodified.
CONTENT_KEY = "_content"
# The keys for an MCP result's text beside its structured content, and for that text's annotations.
TEXT_KEY = "_text"
ANNOTATIONS_KEY = "_annotations"
# An argument at one of these locations describes the body or one of its parts.
METADATA_LOCATIONS = ("contentType", "filename", "partHeader")
# The headers of a multipart part that the gateway sets.
RESERVED_PART_HEADER = re.compile(r"(?i)content-(type|disposition|length)")
HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")
URL_VARIABLE = re.compile(r"\{([^{}]+)\}")

Text = Annotated[str, Meta(min_length=1, max_length=1000)]
Texts = Annotated[tuple[Text, ...], Meta(max_length=200)]
PositiveInt = Annotated[int, Meta(ge=1)]

_EFFECTS = get_args(Effect)


def is_less_severe(effect: Effect, other: Effect) -> bool:
    """Return whether `effect` is less severe than `other`, from `read` to `destructive`."""
    return _EFFECTS.index(effect) < _EFFECTS.index(other)


class Section(
    msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True
):
    """A section of a user-written file, with camelCase keys. Unknown keys are rejected."""


class Example(Section, frozen=True):
    """An annotated example. Each value, or each item of a list, is a substring of `text`."""

    text: Text
    arguments: dict[str, Text | int | tuple[Text | int, ...]] = {}

    def locate_values(self) -> list[tuple[str, str, tuple[int, int] | None]]:
        """Return each argument name and value with the value's span, or None if it has none.

        Spans do not overlap. Longer values are located first, and a whole word is preferred.
        """
        pairs = [
            (name, str(item))
            for name, value in self.arguments.items()
            for item in (value if isinstance(value, tuple) else [value])
        ]
        located = []
        remaining = self.text
        for name, value in sorted(pairs, key=lambda pair: -len(pair[1])):
            pattern = re.escape(value)
            whole_word = re.search(rf"(?<!\w){pattern}(?!\w)", remaining, re.ASCII)
            match = whole_word or re.search(pattern, remaining)
            if match:
                remaining = (
                    remaining[: match.start()] + "\0" * len(value) + remaining[match.end() :]
                )
            located.append((name, value, match.span() if match else None))
        return located


class Intent(Section, frozen=True):
    keywords: Texts = ()
    examples: Annotated[tuple[Text | Example, ...], Meta(max_length=200)] = ()
    actions: Texts = ()
    counter_examples: Texts = ()
    embedding_model: Text | None = None
    extract: dict[str, Text] = {}

    @property
    def example_texts(self) -> list[str]:
        return [example if isinstance(example, str) else example.text for example in self.examples]

    @property
    def annotated_examples(self) -> list[Example]:
        return [example for example in self.examples if isinstance(example, Example)]


class XmlNode(Section, frozen=True):
    """The XML representation of a value."""

    field: Text | None = None
    """The field of the parent object that this node represents."""
    name: Text | None = None
    """The qualified name. By default, it is `field`, or the array's name for an item."""
    node_type: Literal["element", "attribute", "text", "none"] | None = None
    """By default, an array has no node of its own, and any other value is an element."""
    namespace: Text | None = None
    fields: tuple[XmlNode, ...] = ()
    """The fields of an object, in document order."""
    items: XmlNode | None = None


class Encoding(Section, frozen=True, kw_only=True):
    """The serialization of a value in an HTTP request, in OpenAPI's terms."""

    name: Text | None = None
    style: Style | None = None
    explode: bool | None = None
    file: bool = False
    """Whether the value is base64, and is decoded before it is sent."""
    or_text: bool = False
    """Whether a `file` value that is not base64, such as a URL, is sent as text."""
    allow_reserved: bool = False
    content_type: Annotated[str, Meta(pattern=r"^[ -~]{1,1000}$")] | None = None
    """The value's media type, or a comma-separated list of types and ranges to choose from."""
    filename: Text | None = None
    headers: dict[str, Text] = {}
    """The constant headers of a multipart part."""
    parts: tuple[Encoding, ...] = ()
    """The encodings of an object's fields by name, or of an array's items by index.

    The last encoding without a name also applies to all later items.
    """
    xml: XmlNode | None = None


class ParameterLocation(Encoding, frozen=True):
    """The location and serialization of an argument in an HTTP request."""

    location: Location = msgspec.field(name="in")
    multi_segment: bool = False
    """Whether a slash in a path argument is sent as a separator, instead of `%2F`."""
    part: Text | None = None
    """The body field that a location in `METADATA_LOCATIONS` describes; by default, the body."""


class Endpoint(Section, frozen=True):
    url: Annotated[str, Meta(min_length=1, max_length=2000)]
    method: Method = "POST"
    upstream: Text | None = None
    content_type: Annotated[str, Meta(pattern=r"^[ -~]{1,200}$")] | None = None
    """The content type of the request body, or `none`."""
    arguments: dict[str, ParameterLocation] = {}
    slashes_in: Texts = ()
    health_url: Text | None = None
    timeout_ms: Annotated[int, Meta(ge=1, le=MAX_TIMEOUT_MS)] | None = None
    xml: XmlNode | None = None
    """The root element of an XML body."""
    requires_body: bool = False
    """Whether a GET or DELETE has a body even if the caller provides none of its fields."""


def get_default_location(method: str) -> Literal["query", "body"]:
    """Return the default location of an endpoint's arguments for the HTTP `method`."""
    return "query" if method.upper() in ("GET", "DELETE", "HEAD") else "body"


class Mcp(Section, frozen=True):
    """An MCP tool. If `url` is absent, an executor hosts the MCP server."""

    tool: Annotated[str, Meta(min_length=1, max_length=4000)]
    url: Annotated[str, Meta(pattern=r"^[^{}]{1,2000}$")] | None = None
    upstream: Text | None = None
    timeout_ms: Annotated[int, Meta(ge=1, le=MAX_TIMEOUT_MS)] | None = None
    transport: Literal["sse"] | None = None
    """`sse` is the HTTP+SSE transport of revision 2024-11-05. The default is Streamable HTTP."""
    requires_task: bool = False
    """Whether a server on revision 2025-11-25 runs the tool only as a task."""


class Precondition(Section, frozen=True):
    skill: Text
    require: Text
    arguments: dict[str, Text] = {}
    hint: Text | None = None


class Step(Section, frozen=True):
    id: Text
    skill: Text
    arguments: dict[str, Any] = {}
    when: Text | None = None
    after: Texts = ()
    optional: bool = False


class Policy(Section, frozen=True):
    effect: Effect | None = None
    auth_scope: Text | None = None
    cost_level: Literal["low", "medium", "high"] | None = None
    rate_limit: Annotated[float, Meta(ge=0.001, le=10**9)] | None = None
    circuit_breaker_threshold: Annotated[float, Meta(gt=0, le=1)] | None = None
    precondition: Precondition | None = None
    cache_seconds: PositiveInt | None = None
    cache_after_tokens: PositiveInt | None = None
    asynchronous: bool = msgspec.field(default=False, name="async")
    sensitive: Texts = ()
    log_result: bool = False
    confirm: bool = True
    any_user: bool = False
    """Whether an argument such as `userId` may identify a user other than the caller."""


class Output(Section, frozen=True):
    success_when: Text | None = None
    select: Text | None = None
    fields: Texts = ()
    untrusted: Texts = ()
    max_output_characters: PositiveInt | None = None
    token_estimation: PositiveInt | None = None
    not_found_hint: Text | None = None
    enforce_schema: bool = True
    """If False, `outputSchema` is documentation, and no result is rejected for violating it."""
    headers: Annotated[tuple[Text, ...], Meta(max_length=20)] = ()
    """The response headers to report in `_gateway`."""


class Manifest(Section, frozen=True):
    skill_name: Annotated[str, Meta(min_length=1, max_length=128)]
    version: Annotated[str, Meta(min_length=1, max_length=64)]
    description: Annotated[str, Meta(min_length=1, max_length=20_000)]
    input_schema: Schema
    output_schema: Schema | None = None
    owner: Text | None = None
    intent: Intent = Intent()
    bindings: dict[str, Binding] = {}
    endpoint: Endpoint | None = None
    mcp: Mcp | None = None
    steps: Annotated[tuple[Step, ...], Meta(max_length=32)] = ()
    result: Any = None
    """A composite's result mapping. By default, the result maps each step id to its result."""
    policy: Policy = Policy()
    output: Output = Output()
    compatibility: Literal["breaking"] | None = None

    @property
    def ref(self) -> str:
        return f"{self.skill_name}@{self.version}"

    @property
    def http_endpoint(self) -> Endpoint | None:
        """The endpoint that a router calls directly, or None if the skill has none."""
        if self.mcp and self.mcp.url:
            return Endpoint(
                self.mcp.url, upstream=self.mcp.upstream, timeout_ms=self.mcp.timeout_ms
            )
        return self.endpoint

    @property
    def properties(self) -> dict[str, Any]:
        """The arguments that the input schema names at its root."""
        properties = self.input_schema.get("properties")
        return properties if isinstance(properties, dict) else {}

    @property
    def declares_arguments(self) -> bool:
        """Whether the input schema constrains the arguments. If not, none can be extracted."""
        keywords = ("properties", "additionalProperties", "$ref", "allOf", "anyOf", "oneOf")
        return not self.input_schema.keys().isdisjoint(keywords)

    @property
    def has_only_schema(self) -> bool:
        """Whether the manifest declares arguments but has no examples, as after an import."""
        return self.declares_arguments and not self.intent.examples

    @property
    def required(self) -> list[str]:
        names = self.input_schema.get("required")
        return [str(name) for name in names] if isinstance(names, list) else []

    @property
    def public_schema(self) -> Schema:
        """The input schema that agents receive, which omits the bound arguments."""
        if not self.bindings:
            return self.input_schema
        schema = self.input_schema | {
            "properties": {
                name: subschema
                for name, subschema in self.properties.items()
                if name not in self.bindings
            },
            "required": [name for name in self.required if name not in self.bindings],
        }
        if not schema["required"]:
            del schema["required"]
        return schema

    @property
    def schemas(self) -> dict[str, Schema | None]:
        return {"inputSchema": self.input_schema, "outputSchema": self.output_schema}

    @property
    def schemas_digest(self) -> str:
        """The digest that an executor's implementation must share with the published version."""
        return compute_digest(encode_canonical(self.schemas))

    @property
    def scope(self) -> str:
        return self.policy.auth_scope or self.skill_name

    @property
    def effect(self) -> Effect:
        """The declared effect, or `read` if the method or scope implies it, or `destructive`."""
        if self.policy.effect:
            return self.policy.effect
        method = self.endpoint and self.endpoint.method
        if method in ("GET", "HEAD") or (self.scope.endswith(".read") and method in (None, "POST")):
            return "read"
        return "destructive"

    def encode(self) -> bytes:
        """Return the JSON that is pushed and stored, without defaults and empty sections."""
        document = msgspec.to_builtins(self)
        for section in ("intent", "policy", "output"):
            if not document.get(section):
                document.pop(section, None)
        return msgspec.json.encode(document)
