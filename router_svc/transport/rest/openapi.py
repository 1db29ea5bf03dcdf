"""Builds the REST API's OpenAPI document from its routes and their input types."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from router_svc.transport.http.routes import Route
from skillway.errors import Failure

_REFERENCE_PREFIX = "#/components/schemas/"
_PUBLIC_SCHEMA_NAMES = {
    "CatalogQuery": "Browsing",
    "DecisionFilter": "Selection",
    "ErrorResponse": "Refusal",
    "ParameterLocation": "Place",
    "PrefixQuery": "Prefix",
    "ReplayRequest": "Replay",
    "SkillQuery": "Listing",
}
"""By class name, where the two differ. Generated clients name their types after the schemas."""


class ErrorResponse(msgspec.Struct):
    success: bool
    error: Failure


def build_document(routes: Sequence[Route]) -> dict[str, Any]:
    types = [ErrorResponse, *(route.input_type for route in routes if route.input_type)]
    references, schemas = msgspec.json.schema_components(
        types, ref_template=_REFERENCE_PREFIX + "{name}"
    )
    references_by_type = dict(zip(types, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        operation = _build_operation(route, references_by_type, schemas)
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    public_schemas = {
        _get_public_name(name): schema | {"title": _get_public_name(name)}
        for name, schema in schemas.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Skillway", "version": version("skillway")},
        "security": [{"bearer": []}],
        "paths": _rename_references(paths),
        "components": {
            "schemas": _rename_references(public_schemas),
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_operation(
    route: Route, references_by_type: dict[type, dict[str, Any]], schemas: dict[str, Any]
) -> dict[str, Any]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    object_content = _build_json_content({"type": "object"})
    responses = {
        "200": {"description": "The result.", **object_content},
        "default": {
            "description": "A failure, with its next step.",
            **_build_json_content(references_by_type[ErrorResponse]),
        },
    }
    if route.decision_kind == "call":
        responses["202"] = {"description": "A job.", **object_content}
    operation = {"summary": route.summary, "parameters": parameters, "responses": responses}
    if route.input_type and route.method == "POST":
        operation["requestBody"] = _build_json_content(references_by_type[route.input_type])
    elif route.input_type:
        properties = schemas[route.input_type.__name__]["properties"]
        parameters += (
            {"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]}
            for name, schema in properties.items()
        )
    return operation


def _build_json_content(schema: object) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _get_public_name(class_name: str) -> str:
    return _PUBLIC_SCHEMA_NAMES.get(class_name, class_name)


def _rename_references(value: Any) -> Any:
    """Return a copy of `value` in which each `$ref` has the schema's public name."""
    if isinstance(value, dict):
        return {key: _rename_references(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rename_references(item) for item in value]
    if isinstance(value, str) and value.startswith(_REFERENCE_PREFIX):
        return _REFERENCE_PREFIX + _get_public_name(value.removeprefix(_REFERENCE_PREFIX))
    return value
