"""Reads the operations of Swagger 2.0 and OpenAPI 3.0 to 3.2, all in the form of OpenAPI 3."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from skillway.errors import Code, SkillwayError, format_suggestion, format_value
from skillway.manifest.media_types import FORM, MULTIPART_FORM, get_essence
from skillway_cli.importers.diagnostics import UnusableError
from skillway_cli.importers.keywords import find_unknown_keys, parse_boolean
from skillway_cli.importers.references import References

METHODS = ("get", "put", "post", "delete", "patch", "head", "options", "trace", "query")
EMPTY_PATH_ITEM = "A path has no operation"
PARAMETER_KEYS = {
    *("name", "in", "description", "required", "deprecated", "example", "examples"),
    *("schema", "content", "style", "explode", "collectionFormat"),
    *("allowEmptyValue", "allowReserved"),
}

_PATH_ITEM_KEYS = {"summary", "description", "servers", "parameters", "additionalOperations"}
_LOCATIONS = ("path", "query", "querystring", "header", "cookie", "body", "formData")
_COLLECTION_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}


@dataclass(frozen=True)
class Operation:
    references: References
    document: dict[str, Any]
    path: str
    method: str
    """The HTTP method as sent, such as `GET`."""
    path_item: dict[str, Any]
    definition: dict[str, Any]
    tags: list[str]
    operation_id: str

    @property
    def key(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def version(self) -> str:
        """The major and minor version of the specification, such as `3.1`."""
        return str(self.document.get("openapi") or "2.0")[:3]

    def get_server_url(self) -> str:
        """Return the operation's server URL, which may be empty or only a path."""
        resolve = self.references.resolve_node
        if "swagger" in self.document:
            schemes = resolve(self.document.get("schemes")) or ["https"]
            schemes = [schemes] if isinstance(schemes, str) else schemes
            host = resolve(self.document.get("host"))
            origin = f"{'https' if 'https' in schemes else schemes[0]}://{host}" if host else ""
            return f"{origin}{resolve(self.document.get('basePath')) or ''}".rstrip("/")
        for owner in (self.definition, self.path_item, self.document):
            servers = self.references.resolve_array(owner.get("servers"), "`servers`")
            if servers:
                return self._expand_server(servers[0])
        return ""

    def get_parameters(self) -> list[dict[str, Any]]:
        """Return the parameters outside the body. Each has `schema` or `content`."""
        return [
            _convert_swagger_parameter(parameter)
            for parameter in self._declared_parameters
            if parameter["in"] not in ("body", "formData")
        ]

    def get_request_body(self) -> dict[str, Any]:
        """Return a `requestBody`, or an empty object if the operation has none."""
        resolve_object = self.references.resolve_object
        request_body = resolve_object(self.definition.get("requestBody"), "`requestBody`")
        bodies = [parameter for parameter in self._declared_parameters if parameter["in"] == "body"]
        fields = {
            parameter["name"]: parameter
            for parameter in self._declared_parameters
            if parameter["in"] == "formData"
        }
        if bool(request_body) + len(bodies) + bool(fields) > 1:
            raise UnusableError("the operation declares more than one request body")
        if not (bodies or fields):
            return request_body
        consumes = self.references.resolve_node(
            self.definition.get("consumes") or self.document.get("consumes") or []
        )
        consumes = [consumes] if isinstance(consumes, str) else consumes
        if bodies:
            media = {"schema": _convert_swagger_parameter(bodies[0])["schema"]}
            return {
                "description": bodies[0].get("description"),
                "required": bodies[0].get("required"),
                "content": dict.fromkeys(consumes or ["application/json"], media),
            }
        encoding = {name: _convert_swagger_parameter(field) for name, field in fields.items()}
        properties = {name: field["schema"] for name, field in encoding.items()}
        required = [name for name, field in fields.items() if is_required(field, name)]
        has_file = any(
            isinstance(schema, dict) and schema.get("type") == "file"
            for field in fields.values()
            for schema in (field, field.get("items"))
        )
        media_types = [name for name in consumes if get_essence(name) in (FORM, MULTIPART_FORM)]
        form = {
            "schema": {"type": "object", "properties": properties, "required": required},
            "encoding": encoding,
        }
        content = dict.fromkeys([MULTIPART_FORM] if has_file else media_types or [FORM], form)
        return {"required": bool(required), "content": content}

    @cached_property
    def _declared_parameters(self) -> list[dict[str, Any]]:
        """The path item's parameters, overridden by those of the operation."""
        parameters: dict[tuple[str, str], dict[str, Any]] = {}
        for owner in (self.path_item, self.definition):
            owner_parameters: dict[tuple[str, str], dict[str, Any]] = {}
            for parameter in self.references.resolve_array(owner.get("parameters"), "`parameters`"):
                parameter = _validate_parameter(parameter)
                # There is one body and one query string, whatever the parameter is named.
                is_singleton = parameter["in"] in ("body", "querystring")
                key = (parameter["in"], "" if is_singleton else parameter["name"])
                first_declaration = owner_parameters.setdefault(key, parameter)
                if _get_constraints(first_declaration) != _get_constraints(parameter):
                    name = f"{parameter['in']} parameter {parameter['name']}"
                    raise UnusableError(f"the {name} conflicts with an earlier declaration")
            parameters |= owner_parameters
        return list(parameters.values())

    def _expand_server(self, server: Any) -> str:
        resolve_object = self.references.resolve_object
        server = resolve_object(server, "the server")
        url = self.references.resolve_node(server.get("url"))
        if not isinstance(url, str):
            raise UnusableError(f"the server {format_value(server)} has no `url`")
        for name, variable in resolve_object(server.get("variables"), "`variables`").items():
            default = resolve_object(variable, f"the server variable {name}").get("default")
            if default is not None:
                url = url.replace(f"{{{name}}}", str(default))
        return url.rstrip("/")


@dataclass(frozen=True)
class UnreadableEntry:
    """A path item or an operation that cannot be read."""

    path: str
    key: str
    reason: str
    may_hide_operations: bool = False
    """Whether the keys of some operations are unknown, so that none may be reported as removed."""


def read_operations(document: Any, references: References) -> Iterator[Operation | UnreadableEntry]:
    version = isinstance(document, dict) and (document.get("openapi") or document.get("swagger"))
    if not re.match(r"[23]", str(version)):
        message = "The source is not a Swagger 2 or OpenAPI 3 document."
        raise SkillwayError(
            Code.INVALID_REQUEST, message, "Specify the API document, not a web page."
        )
    try:
        paths = references.resolve_object(document.get("paths"), "`paths`")
    except UnusableError as error:
        message = f"The document's paths cannot be read: {error}."
        raise SkillwayError(Code.INVALID_REQUEST, message, "Correct the document.") from None
    if not find_unknown_keys(paths, ()):
        message = "The document has no paths."
        raise SkillwayError(Code.INVALID_REQUEST, message, "Webhooks cannot become skills.")
    for path in find_unknown_keys(paths, ()):
        try:
            yield from _read_path_item(document, references, path, paths[path])
        except UnusableError as error:
            yield UnreadableEntry(path, path, str(error), may_hide_operations=True)


def is_required(node: dict[str, Any], name: str) -> bool:
    """Read `required` of a parameter or request body. `name` identifies it in the error."""
    value = node.get("required")
    required = False if value is None else parse_boolean(value)
    if required is None:
        raise UnusableError(f"`required` of {name} is {format_value(value)}, not a boolean")
    return required


def _read_path_item(
    document: dict[str, Any], references: References, path: str, node: Any
) -> Iterator[Operation | UnreadableEntry]:
    path_item = references.resolve_object(node, "the path item")
    nodes = {method.upper(): path_item[method] for method in METHODS if method in path_item}
    problems = {
        key: f"`{key}` is not a field of a path item"
        f"{format_suggestion(key, [*METHODS, 'parameters'])}"
        for key in find_unknown_keys(path_item, {*METHODS, *_PATH_ITEM_KEYS})
    }
    try:
        additional_operations = references.resolve_object(
            path_item.get("additionalOperations"), "`additionalOperations`"
        )
    except UnusableError as error:
        additional_operations = {}
        problems["additionalOperations"] = str(error)
    for method in sorted(additional_operations.keys() & nodes.keys()):
        problems[f"additionalOperations.{method}"] = f"the path item defines {method} twice"
    nodes |= {
        method: additional_operations[method]
        for method in additional_operations
        if method not in nodes
    }
    if not (nodes or problems):
        yield UnreadableEntry(path, path, EMPTY_PATH_ITEM)
    for key, reason in problems.items():
        yield UnreadableEntry(path, f"{path} ({key})", reason, may_hide_operations=True)
    for method, operation_node in nodes.items():
        try:
            definition = references.resolve_node(operation_node)
            if not isinstance(definition, dict) or "$ref" in definition:
                raise UnusableError(
                    f"the operation is {format_value(definition)}, not an operation object"
                )
            if not definition.keys().isdisjoint(METHODS):
                raise UnusableError("the operation is a path item, not an operation object")
            tags = references.resolve_node(definition.get("tags")) or []
            yield Operation(
                references=references,
                document=document,
                path=path,
                method=method,
                path_item=path_item,
                definition=definition,
                tags=list(map(str, tags if isinstance(tags, list) else [tags])),
                operation_id=str(references.resolve_node(definition.get("operationId")) or ""),
            )
        except UnusableError as error:
            yield UnreadableEntry(path, f"{method} {path}", str(error))


def _validate_parameter(parameter: Any) -> dict[str, Any]:
    """Return `parameter` with a string `name` and the standard spelling of `in`."""
    if not (isinstance(parameter, dict) and type(parameter.get("name")) in (str, int)):
        raise UnusableError(f"the parameter {format_value(parameter)} has no `name`")
    name = str(parameter["name"])
    for location in _LOCATIONS:
        if location.lower() == str(parameter.get("in")).lower():
            return parameter | {"name": name, "in": location}
    problem = f"has the unknown location `in: {format_value(parameter.get('in'))}`"
    raise UnusableError(f"the parameter {name} {problem}")


def _get_constraints(parameter: dict[str, Any]) -> dict[str, Any]:
    documentation_keys = ("description", "example", "examples")
    return {key: value for key, value in parameter.items() if key not in documentation_keys}


def _convert_swagger_parameter(parameter: dict[str, Any]) -> dict[str, Any]:
    """Move Swagger's inline keywords into `schema`. Some OpenAPI 3 documents have them too."""
    if parameter.get("schema") is not None or parameter.get("content"):
        return parameter
    converted = {
        key: value
        for key, value in parameter.items()
        if key in PARAMETER_KEYS or key.startswith("x-")
    }
    converted["schema"] = {
        key: value
        for key, value in parameter.items()
        if key not in PARAMETER_KEYS or key == "description"
    }
    collection_format = parameter.get("collectionFormat") or "csv"
    if parameter.get("type") == "array" and collection_format != "multi":
        converted.setdefault("explode", False)
        if collection_format in _COLLECTION_STYLES:
            converted["style"] = _COLLECTION_STYLES[collection_format]
        elif collection_format != "csv":
            problem = f"has the unknown `collectionFormat` {format_value(collection_format)}"
            raise UnusableError(f"the parameter {parameter['name']} {problem}")
    return converted
