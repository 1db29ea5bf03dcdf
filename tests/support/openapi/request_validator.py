"""Validates a recorded request against its operation, and against the arguments of its call."""

import base64
import json
import re
from urllib.parse import unquote

from jsonschema.exceptions import best_match
from openapi_core import V30RequestValidator, V31RequestValidator, V32RequestValidator
from openapi_core.templating.media_types.exceptions import MediaTypeNotFound
from openapi_core.templating.media_types.finders import MediaTypeFinder
from openapi_core.validation.schemas.exceptions import InvalidSchemaValue

from tests.support.openapi import decoding
from tests.support.openapi.decoding import (
    BinaryText,
    DecodingError,
    Fields,
    ReservedText,
    UntypedText,
)
from tests.support.openapi.documents import (
    DISCRIMINATOR_KEY,
    get_children,
    get_items,
    get_properties,
    list_subschemas,
    read_keywords,
)

VALIDATOR_BY_VERSION = {
    "3.0": V30RequestValidator,
    "3.1": V31RequestValidator,
    "3.2": V32RequestValidator,
}
# The specification says that a header parameter with one of these names is ignored.
IGNORED_HEADERS = {"accept", "content-type", "authorization"}
GATEWAY_HEADER = re.compile(
    r"accept(-encoding)?|content-(type|length)|cookie|host|user-agent|idempotency-key|traceparent"
    r"|skillway-.*"
)
URI_CHARACTERS = re.compile(r"([\w.~:/?\[\]@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*", re.ASCII)


class RequestValidator:
    def __init__(self, document):
        self._document = document
        validator_class = VALIDATOR_BY_VERSION[document["openapi"][:3]]
        self._schema_validators = validator_class.schema_validators_factory

    def find_violations(self, operation, request, arguments):
        """Return a message for each way in which `request` violates `operation`.

        Each of `arguments` must also be the decoded value of a parameter, a field or the body.
        """
        received = []
        violations = []
        if request.method != operation.method:
            violations.append(f"the method is {request.method}")
        if not URI_CHARACTERS.fullmatch(request.target):
            violations.append(f"the target {request.target} is not a valid URI")
        violations += self._check_parameters(operation, request, received)
        violations += self._check_body(operation, request, received)
        violations += _check_accept_header(operation, request)
        violations += _check_arguments(operation, arguments, received)
        return violations

    def _check_parameters(self, operation, request, received):
        """Yield violations, and append the name and value of each parameter to `received`."""
        locations = _parse_locations(operation, request)
        if not locations:
            yield f"the target {request.target} does not match the path"
            return
        for parameter in operation.parameters:
            locations[parameter["in"]].declared_names.add(parameter["name"])
        for parameter in operation.parameters:
            name = parameter["name"]
            location = parameter["in"]
            wire_name = name.lower() if location == "header" else name
            if location == "header" and wire_name in IGNORED_HEADERS:
                continue
            media_type, media = next(iter(get_children(parameter, "content").items()), (0, None))
            fields = locations[location]
            try:
                if location == "querystring":
                    value = _decode_query_string(request, locations["query"], media_type, media)
                elif media is None:
                    value = decoding.decode_style(
                        parameter, parameter / "schema", fields, wire_name
                    )
                else:
                    text = fields.unescape(fields.read_one(wire_name))
                    value = decoding.decode_content(text.encode(), media_type, media)
            except KeyError:
                if parameter.get("required"):
                    yield f"the {location} parameter {name} is missing"
            except (DecodingError, ValueError) as error:
                yield f"the {location} parameter {name} cannot be decoded: {error}"
            else:
                owner = parameter if media is None else media
                yield from self._check_value(owner, value, name)
                received.append((name, value))
                if location == "querystring" and isinstance(value, dict):
                    received += value.items()
        for location, fields in locations.items():
            for name in sorted(fields.unread_names):
                if not (location == "header" and GATEWAY_HEADER.fullmatch(name)):
                    yield f"the {location} parameter {name} is not declared"
                    received.append((name, UntypedText(fields.unescape(fields.values[name]))))

    def _check_body(self, operation, request, received):
        """Yield violations, and append the body and each of its fields to `received`."""
        request_body = operation.definition.get("requestBody")
        keywords = read_keywords(request_body)
        if not request.body:
            if keywords.get("required") and "Content-Type" not in request.headers:
                yield "the body is missing"
            if not keywords.get("required") or "Content-Type" not in request.headers:
                return
        if not keywords.get("content"):
            yield "the body is not declared"
            return
        content_type = request.headers.get("Content-Type", "")
        try:
            media = _find_media_type(request_body / "content", content_type)
            value = decoding.decode_content(request.body, content_type, media)
        except MediaTypeNotFound:
            yield f"the content type {content_type} is not declared"
            return
        except (DecodingError, ValueError) as error:
            yield f"the body cannot be decoded: {error}"
            return
        if decoding.get_essence(content_type) == "application/json-patch+json":
            yield from () if isinstance(value, list) else ["a JSON Patch must be an array"]
        yield from self._check_value(media, value, "body")
        received += [(None, value), (None, content_type)]
        if isinstance(value, dict):
            received += value.items()
            received += [(None, item) for field in value.values() for item in _get_metadata(field)]

    def _check_value(self, owner, value, name):
        """Yield the violations of `value` against the `schema` and `itemSchema` of `owner`."""
        if "itemSchema" in owner:
            for item in value:
                yield from self._check_schema(owner / "itemSchema", item, name)
        if "schema" not in owner:
            return
        schemas = [owner / "schema"]
        discriminator = read_keywords(owner / "schema").get(DISCRIMINATOR_KEY)
        if discriminator and isinstance(value, dict):
            subtype = self._find_subtype(discriminator, value)
            if subtype is not None:
                schemas.append(subtype)
            elif not _has_enumerated_values(owner / "schema", discriminator["propertyName"]):
                yield f"{name}: the discriminator {discriminator['propertyName']} selects no schema"
        for schema in schemas:
            yield from self._check_schema(schema, value, name)
        if isinstance(value, dict):
            schemas += self._list_subtypes(owner / "schema") if discriminator else []
            yield from (
                f"{name}: the field {field_name} is not declared"
                for field_name in _find_undeclared_fields(schemas, value)
            )

    def _check_schema(self, schema, value, name):
        try:
            self._schema_validators.create(self._document, schema).validate(value)
        except InvalidSchemaValue as invalid_value:
            for error in invalid_value.schema_errors:
                error = best_match([error])
                message = error.message.replace(repr(error.instance), "the value", 1)
                yield f"{name}{error.json_path.removeprefix('$')}: {message}"

    def _list_subtypes(self, parent):
        return [
            component
            for component in get_children(self._document / "components", "schemas").values()
            if read_keywords(parent) in map(read_keywords, get_items(component, "allOf"))
        ]

    def _find_subtype(self, discriminator, value):
        """Return the schema that `discriminator` selects for the object `value`, or None."""
        tag = value.get(discriminator["propertyName"])
        components = get_children(self._document / "components", "schemas")
        reference = discriminator.get("mapping", {}).get(tag, tag if tag in components else None)
        reference = reference or discriminator.get("defaultMapping", "")
        return components.get(reference.rpartition("/")[2])


def _has_enumerated_values(schema, property_name):
    """Return whether a subschema of `schema` restricts `property_name` to a list of values."""
    return any(
        read_keywords(get_children(subschema, "properties").get(property_name)).keys()
        & {"const", "enum"}
        for subschema in list_subschemas(schema)
    )


def _parse_locations(operation, request):
    """Return the fields of each parameter location, or None if the path does not match."""
    path, _, query_string = request.target.partition("?")
    template, _, fixed_query = operation.path.partition("#")[0].partition("?")
    segments = re.split(r"\{(.*?)\}", template)
    match = re.fullmatch("([^/]+)".join(map(re.escape, segments[::2])), path)
    query = Fields.parse(query_string)
    fixed_pairs = Fields.parse(fixed_query).values.items()
    if not (match and all(query.values.get(name) == value for name, value in fixed_pairs)):
        return None
    query.unread_names -= Fields.parse(fixed_query).unread_names
    return {
        "path": Fields(zip(segments[1::2], match.groups(), strict=True), unquote),
        "query": query,
        "querystring": Fields([]),
        "header": Fields((name.lower(), value) for name, value in request.headers.items()),
        "cookie": Fields.parse(request.headers.get("Cookie", ""), "; ", unquote),
    }


def _decode_query_string(request, query, media_type, media):
    query_string = request.target.partition("?")[2]
    if not query_string:
        raise KeyError(media_type)
    query.unread_names.clear()
    text = query_string if media_type == decoding.FORM else unquote(query_string)
    return decoding.decode_content(text.encode(), media_type, media)


def _find_media_type(content, content_type):
    if "*" in decoding.get_essence(content_type):
        raise DecodingError(f"the content type {content_type} is a range")
    return MediaTypeFinder(content).find(content_type).media_type


def _get_metadata(field):
    """Return the file name and media type of `field`, or lists of them for a list of files."""
    if isinstance(field, BinaryText):
        return [field.file_name, field.media_type]
    if isinstance(field, list) and all(isinstance(item, BinaryText) for item in field):
        return [[item.file_name for item in field], [item.media_type for item in field]]
    return []


def _find_undeclared_fields(schemas, value):
    """Return the keys of `value` that none of `schemas` declares, unless they allow any key."""
    names = {name for schema in schemas for name in get_properties(schema)}
    subschemas = [read_keywords(item) for schema in schemas for item in list_subschemas(schema)]
    if not names or any(keywords.get("additionalProperties") for keywords in subschemas):
        return []
    names.update(name for keywords in subschemas for name in keywords.get("required", ()))
    return sorted(value.keys() - names)


def _check_accept_header(operation, request):
    """Yield a violation if a server that negotiates content would respond with 406."""
    accept = request.headers.get("Accept", "*/*")
    media_types = [
        media_type
        for status, response in get_children(operation.definition, "responses").items()
        for media_type in get_children(response, "content")
        if status.startswith("2")
    ]
    if media_types and not any(
        "*" in media_type or decoding.matches_media_range(media_type, accept)
        for media_type in media_types
    ):
        yield f"Accept: {accept} excludes {', '.join(media_types)}"


def _check_arguments(operation, arguments, received):
    """Yield a violation for each of `arguments` that is not among the `received` pairs."""
    wire_names = {name for name, _ in received}
    wire_names |= {parameter["name"] for parameter in operation.parameters}
    for name, argument in arguments.items():
        # The importer renames an argument whose name is taken or unsafe.
        candidates = [pair for pair in received if pair[0] == name or name not in wire_names]
        pair = next((pair for pair in candidates if _is_equivalent(argument, pair[1])), None)
        if pair:
            received.remove(pair)
        else:
            values = [value for key, value in received if key == name]
            yield f"the argument {name} is not in the request: sent {argument!r}, decoded {values}"


def _is_equivalent(argument, value):
    if isinstance(value, BinaryText):
        return argument == base64.b64encode(value.encode("latin-1")).decode()
    if isinstance(value, ReservedText):
        return value == unquote(argument)
    if isinstance(value, UntypedText) and not isinstance(argument, str):
        return value == json.dumps(argument)
    if isinstance(argument, dict) and isinstance(value, dict):
        return argument.keys() == value.keys() and all(
            _is_equivalent(item, value[key]) for key, item in argument.items()
        )
    if isinstance(argument, list) and isinstance(value, list):
        return len(argument) == len(value) and all(
            map(_is_equivalent, argument, value, strict=True)
        )
    return argument == value and isinstance(argument, bool) == isinstance(value, bool)
