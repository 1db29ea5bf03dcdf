"""Flattens an operation's parameters and body into arguments, and records the location of each."""

import re
from collections.abc import Iterator
from typing import Any

from skillway.manifest import media_types
from skillway.manifest.model import (
    METADATA_LOCATIONS,
    RESERVED_HEADER,
    Schema,
    get_default_location,
)
from skillway.manifest.names import sanitize_argument_name
from skillway_cli.importers import keywords, path_templates
from skillway_cli.importers.definitions import (
    DEPENDENCY_KEYWORDS,
    append_description,
    get_fields,
    is_plain_object,
)
from skillway_cli.importers.diagnostics import UnusableError
from skillway_cli.importers.encodings import (
    SCALAR_TYPES,
    EncodingReader,
    MetadataArgument,
    assign_to_part,
)
from skillway_cli.importers.operations import PARAMETER_KEYS, Operation, is_required
from skillway_cli.importers.request_bodies import Body, BodyReader
from skillway_cli.importers.schemas import Converter

UNKNOWN_FIELD = "An unknown or unsupported OpenAPI field is ignored"
CREDENTIAL_PARAMETER = "A credential parameter is not an argument; the upstream must supply it"
RESERVED_PARAMETER = "A reserved header is not an argument"
UNUSED_PARAMETER = "A parameter that the path omits or fixes is not an argument"
EMPTY_BODY = "A request body without `content` is not sent"

_CREDENTIAL_NAME = re.compile(
    r"(x[-_])?(authorization|(api|access|auth|private|secret)[-_]?(key|token)|token)", re.IGNORECASE
)
# The reserved headers that the gateway, or an upstream's credential, supplies.
_SUPPLIED_HEADER = re.compile(
    r"(?i)accept(-encoding)?|content-(type|length)|host|user-agent|idempotency-key|traceparent"
    r"|skillway-.*|cookie|proxy-authorization"
)
_BODY_KEYS = ("description", "content", "required")
_MEDIA_TYPE_KEYS = (
    *("schema", "itemSchema", "encoding", "prefixEncoding", "itemEncoding"),
    *("description", "example", "examples"),
)


class Arguments:
    def __init__(
        self, operation: Operation, converter: Converter, credential_keys: set[tuple[str, str]]
    ) -> None:
        """Collect the arguments of `operation`.

        `credential_keys` has the locations and lowercase names of the document's credentials.
        """
        self.properties: dict[str, Schema] = {}
        self.required: list[str] = []
        self.locations: dict[str, dict[str, Any]] = {}
        self.credentials: list[dict[str, Any]] = []
        """The parameters that an upstream's credential replaces."""
        self.conditions: list[Schema] = []
        """The constraints that depend on the value of a discriminator, as `if` and `then`."""
        self.url = path_templates.QUERY_EXPRESSION.sub("", operation.path.partition("#")[0])
        self.content_type: str | None = None
        self.requires_body = False
        self.slashes_in: list[str] = []
        self.xml: dict[str, Any] | None = None
        self._operation = operation
        self._encodings = EncodingReader(operation, converter)
        self._key = operation.key
        self._converter = converter
        self._references = converter.references
        self._credential_keys = credential_keys
        self._default_location = get_default_location(operation.method)

        parameters = {
            (parameter["in"], parameter["name"]): parameter
            for parameter in operation.get_parameters()
        }
        self._add_url_variables(parameters)
        for (location, name), parameter in parameters.items():
            if location == "querystring":
                self._add_query_string(parameter)
            elif self._can_be_argument(parameter):
                schema, encoding = self._read_parameter(name, parameter)
                self._add_argument(name, schema, is_required(parameter, name), encoding)
        self._add_body(operation.get_request_body())

    def _add_warning(self, cause: str, detail: str) -> None:
        self._converter.warnings.add(cause, f"{self._key}: {detail}")

    def _add_url_variables(self, parameters: dict[tuple[str, str], dict[str, Any]]) -> None:
        """Add an argument for each variable in the URL, and remove it from `parameters`."""
        names = {}
        for match in path_templates.VARIABLE.finditer(self.url):
            expression = match[1]
            if expression in names:
                continue
            variable = path_templates.parse_variable(expression)
            keys = [("path", expression), ("path", variable.name)]
            if f"{expression}={match[0]}" in self.url:
                keys.append(("query", expression))
            declarations = [parameters.pop(key) for key in keys if key in parameters]
            parameter = declarations[0] if declarations else {"schema": {"type": "string"}}
            names[expression] = self._add_url_variable(
                variable, parameter | {"in": "path", "required": True}, self.url[: match.start()]
            )
        self.url = path_templates.VARIABLE.sub(lambda match: f"{{{names[match[1]]}}}", self.url)

    def _add_url_variable(
        self, variable: path_templates.Variable, parameter: dict[str, Any], prefix: str
    ) -> str:
        """Add the argument for `variable`, which follows `prefix` in the URL. Return its name."""
        schema, location = self._read_parameter(variable.name, parameter)
        if variable.pattern and keywords.is_supported_pattern(variable.pattern):
            schema = {"pattern": variable.pattern} | schema
        slash_mode = path_templates.get_slash_mode(
            variable,
            parameter,
            self._converter.expand_schema(schema),
            prefix=prefix,
            version=self._operation.version,
        )
        is_in_path = "?" not in prefix
        if variable.is_reserved:
            location["allowReserved"] = True
        if slash_mode == "separator" and is_in_path:
            location["multiSegment"] = True
        name = self._add_argument(variable.name, schema, True, location)
        if slash_mode != "rejected" and is_in_path:
            self.slashes_in.append(name)
        return name

    def _can_be_argument(self, parameter: dict[str, Any]) -> bool:
        """Return whether `parameter` can be an argument; otherwise report why not."""
        location = parameter["in"]
        name = parameter["name"]
        # A query parameter named "token" is often a pagination or invitation token.
        is_token = _CREDENTIAL_NAME.fullmatch(name) and (location, name.lower()) != (
            "query",
            "token",
        )
        if location == "path":
            if re.search(rf"/[:<]{re.escape(name)}\b", self.url):
                raise UnusableError(f"the path must contain the parameter {name} as {{{name}}}")
            self._add_warning(UNUSED_PARAMETER, name)
        elif is_token or (location, name.lower()) in self._credential_keys:
            self.credentials.append(parameter)
            self._converter.warnings.add(CREDENTIAL_PARAMETER, f"{name} ({location})")
        elif location == "query" and name in re.findall(r"[?&]([^=&]+)", self.url):
            self._add_warning(UNUSED_PARAMETER, name)
        elif location == "header" and RESERVED_HEADER.fullmatch(name):
            if is_required(parameter, name) and not _SUPPLIED_HEADER.fullmatch(name):
                raise UnusableError(f"the operation requires the reserved header {name}")
            self._add_warning(RESERVED_PARAMETER, name)
        else:
            return True
        return False

    def _read_parameter(
        self, name: str, parameter: dict[str, Any]
    ) -> tuple[Schema, dict[str, Any]]:
        """Return the schema and the location of `parameter`."""
        for key in keywords.find_unknown_keys(parameter, PARAMETER_KEYS):
            self._add_warning(UNKNOWN_FIELD, f"{name} ({key})")
        content = self._references.resolve_object(parameter.get("content"), f"`content` of {name}")
        if content:
            media_type = next(iter(content))
            media = self._read_media_type(content, media_type)
            schema = self._convert_schema(media, name)
            encoding = self._encodings.read_content(media_type, media, schema)
        else:
            schema = self._convert_schema(parameter, name)
            encoding = self._encodings.read_style(parameter, schema, parameter["in"])
        return schema | self._read_description(parameter, name), {"in": parameter["in"], **encoding}

    def _add_query_string(self, parameter: dict[str, Any]) -> None:
        """Add OpenAPI 3.2's `in: querystring`, whose media type describes the entire query."""
        name = parameter["name"]
        content = self._references.resolve_object(parameter.get("content"), f"`content` of {name}")
        if len(content) != 1:
            raise UnusableError(f"the querystring parameter {name} must have one media type")
        [media_type] = content
        media = self._read_media_type(content, media_type)
        schema = self._convert_schema(media, name)
        expanded = self._converter.expand_schema(schema)
        location: dict[str, Any] = {"in": "querystring"}
        kind = media_types.get_kind(media_type)
        if kind == "form":
            if is_plain_object(expanded) and expanded.get("properties"):
                for field_name, field, required in self._flatten_object(expanded, name):
                    if self._can_be_argument({"in": "query", "name": field_name}):
                        style = self._encodings.read_form_field(media, field_name, field)
                        self._add_argument(field_name, field, required, {"in": "query", **style})
                return
            if expanded.get("type", "object") != "object":
                raise UnusableError(
                    f"the querystring parameter {name} is a form, but not an object"
                )
            schema = {"type": "object"} | schema
            location = {"in": "query", "style": "form"}
        elif kind != "json" and self._converter.definitions.get_types(schema) <= SCALAR_TYPES:
            schema = {"type": "string"} | schema
        elif kind in ("text", "binary", "multipart"):
            problem = f"is {media_type}, in which the gateway cannot encode its schema"
            raise UnusableError(f"the querystring parameter {name} {problem}")
        else:
            location |= self._encodings.read_content(media_type, media, schema)
        schema = schema | self._read_description(parameter, name)
        self._add_argument(name, schema, is_required(parameter, name), location)

    def _add_body(self, request_body: dict[str, Any]) -> None:
        content = self._references.resolve_object(
            request_body.get("content"), "`requestBody.content`"
        )
        unknown_keys = keywords.find_unknown_keys(request_body, _BODY_KEYS)
        if not content:
            if unknown_keys or is_required(request_body, "the request body"):
                raise UnusableError("`requestBody` has no `content`")
            if request_body:
                self._converter.warnings.add(EMPTY_BODY, self._key)
            self.content_type = "none" if self._default_location == "body" else None
            return
        for key in unknown_keys:
            self._add_warning(UNKNOWN_FIELD, f"requestBody ({key})")
        # Some documents list several types in one key.
        media_by_type = {
            media_type: self._read_media_type(content, key)
            for key in content
            for media_type in media_types.split_ranges(key) or [media_types.JSON]
        }
        body = BodyReader(self._operation, self._converter, self._encodings).read_body(
            media_by_type
        )
        if body.content_type != media_types.JSON or self._default_location != "body":
            self.content_type = body.content_type
        self.xml = body.xml
        is_body_required = is_required(request_body, "the request body")
        if body.whole is None:
            self.requires_body = is_body_required and self._default_location != "body"
            self._add_body_fields(body)
            return
        schema = body.whole.schema
        description = self._read_description(request_body, "body")
        if description and "description" not in body.media.schema:
            schema = schema | append_description(description, schema.get("description", ""))
        location = {"in": "wholeBody", **body.whole.encoding}
        name = self._add_argument("body", schema, is_body_required, location)
        for argument in body.whole.metadata:
            prefix = "" if "part" in argument.location else f"{name}_"
            self._add_metadata(prefix, argument, is_body_required and bool(prefix))

    def _add_body_fields(self, body: Body) -> None:
        media = body.media
        names = {}
        metadata = []
        for wire_name, field, required in self._flatten_object(body.flat_schema, "body"):
            encoding = {}
            if media.kind == "multipart":
                source = self._encodings.find_source(media.source, wire_name)
                part = self._encodings.read_named_part(media.definition, wire_name, field, source)
                field = part.schema
                encoding = part.encoding
                metadata += [(assign_to_part(item, wire_name), required) for item in part.metadata]
            elif media.kind == "form":
                encoding = self._encodings.read_form_field(media.definition, wire_name, field)
            location = {"in": "body", **encoding}
            names[wire_name] = self._add_argument(wire_name, field, required, location)
        # These are added last, so that the body's own fields keep their names.
        for argument, is_part_required in metadata:
            self._add_metadata("", argument, is_part_required)
        self.conditions = [
            {keyword: _rename_fields(schema, names) for keyword, schema in condition.items()}
            for condition in body.conditions
        ]

    def _add_metadata(self, prefix: str, argument: MetadataArgument, has_part: bool) -> None:
        """Add `argument`. It can be required only if `has_part`, so that its part always exists."""
        required = argument.is_required and has_part
        self._add_argument(prefix + argument.suffix, argument.schema, required, argument.location)

    def _flatten_object(self, schema: Schema, name: str) -> Iterator[tuple[str, Schema, bool]]:
        """Yield the name and schema of each field of a plain object, and whether it is required."""
        for keyword in DEPENDENCY_KEYWORDS:
            if keyword in schema:
                self._add_warning(keywords.UNSUPPORTED_KEYWORD, f"{name} ({keyword})")
        required = schema.get("required", ())
        fields: dict[str, Schema] = {field_name: {} for field_name in required}
        fields |= get_fields(schema)
        for field_name, field in fields.items():
            yield field_name, field, field_name in required

    def _read_media_type(self, content: dict[str, Any], media_type: str) -> dict[str, Any]:
        media = self._references.resolve_object(content[media_type], f"the media type {media_type}")
        for key in keywords.find_unknown_keys(media, _MEDIA_TYPE_KEYS):
            self._add_warning(UNKNOWN_FIELD, f"{media_type} ({key})")
        return media

    def _convert_schema(self, owner: dict[str, Any], name: str) -> Schema:
        return self._converter.convert_schema(owner.get("schema", {}), f"{self._key}: {name}")

    def _read_description(self, owner: dict[str, Any], name: str) -> Schema:
        description = self._converter.read_text(owner.get("description"), f"{self._key}: {name}")
        return {"description": description} if description else {}

    def _add_argument(
        self, wire_name: str, schema: Schema, required: bool, location: dict[str, Any]
    ) -> str:
        """Add an argument for `wire_name`, and return its unique, sanitized name.

        Model providers accept only letters, digits, `_`, `-` and `.` in an argument name.
        """
        request_part = location["in"]
        name = sanitize_argument_name(wire_name)
        while name in self.properties:
            name += f"_{request_part.removeprefix('whole').lower()}"
        self.properties[name] = schema
        self.required += [name] if required else []
        if name != wire_name and request_part not in (
            "wholeBody",
            "querystring",
            *METADATA_LOCATIONS,
        ):
            location = location | {"name": wire_name}
        is_plain_path = location.keys() <= {"in", "name"} and request_part == "path"
        if not (is_plain_path or location == {"in": self._default_location}):
            self.locations[name] = location
        return name


def _rename_fields(schema: Schema, names: dict[str, str]) -> Schema:
    """Return the `required` and `properties` of `schema`, with the argument names in `names`."""
    renamed = {
        "required": [names[name] for name in schema.get("required", ())],
        "properties": {names[name]: field for name, field in schema.get("properties", {}).items()},
    }
    return {keyword: value for keyword, value in renamed.items() if value}
