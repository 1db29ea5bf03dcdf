"""Reads an OpenAPI document with third-party code, as OpenAPI 3."""

import json
import subprocess
from typing import NamedTuple

from jsonschema_path import SchemaPath
from jsonschema_path.readers import FilePathReader

from tests.support.binaries import provision_npm_package
from tests.support.processes import DEFAULT_TIMEOUT_SECONDS

UPGRADER_VERSION = "0.5.11"
UPGRADE_SCRIPT = """
import { json } from "node:stream/consumers";
import { upgrade } from "@scalar/openapi-upgrader";
console.log(JSON.stringify(upgrade(await json(process.stdin), "3.0")));
"""
DISCRIMINATOR_KEY = "x-discriminator"
METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")


class Operation(NamedTuple):
    method: str
    path: str
    definition: SchemaPath
    parameters: list[SchemaPath]

    @property
    def key(self):
        return f"{self.method} {self.path}"


def load_document(path):
    """Return the document at `path`. Swagger 2.0 is converted, because openapi-core rejects it."""
    if path.suffix == ".json":
        document = json.loads(path.read_bytes())
    else:
        document, _ = FilePathReader(str(path)).read()
    if "swagger" in document:
        node, modules = provision_npm_package("@scalar/openapi-upgrader", UPGRADER_VERSION)
        converted_json = subprocess.check_output(
            [node, "--input-type=module", "--eval", UPGRADE_SCRIPT],
            input=json.dumps(document).encode(),
            cwd=modules,
            timeout=DEFAULT_TIMEOUT_SECONDS,
        )
        document = json.loads(converted_json)
    return SchemaPath.from_dict(json.loads(json.dumps(document), object_hook=_rename_discriminator))


def _rename_discriminator(node):
    """Hide a discriminator from openapi-core, which lets it replace the validation of a union.

    The specification forbids that. `RequestValidator` checks the discriminator in addition.
    """
    if isinstance(node.get("discriminator"), dict) and "propertyName" in node["discriminator"]:
        node[DISCRIMINATOR_KEY] = node.pop("discriminator")
    return node


def list_operations(document):
    operations = []
    for path, path_item in (document / "paths").str_items():
        definitions = {name.upper(): path_item / name for name in METHODS if name in path_item}
        definitions |= get_children(path_item, "additionalOperations")
        for method, definition in definitions.items():
            parameters = {
                (parameter["in"], parameter["name"]): parameter
                for owner in (path_item, definition)
                for parameter in get_items(owner, "parameters")
            }
            operations.append(Operation(method, path, definition, list(parameters.values())))
    return operations


def get_children(node, key):
    """Return the entries of the optional object `key` of `node`."""
    return dict((node / key).str_items()) if key in node else {}


def get_items(node, key):
    """Return the items of the optional array `key` of `node`."""
    return list(node / key) if key in node else []


def read_keywords(node):
    """Return the object `node` as a dictionary, which is empty for None or a boolean schema."""
    value = None if node is None else node.read_value()
    return value if isinstance(value, dict) else {}


def list_subschemas(schema):
    """Return `schema` and, recursively, the members of its `allOf`, `anyOf` and `oneOf`."""
    if not read_keywords(schema):
        return []
    members = [item for key in ("allOf", "anyOf", "oneOf") for item in get_items(schema, key)]
    return [schema, *(nested for member in members for nested in list_subschemas(member))]


def get_properties(schema):
    """Return the schema of each property that any subschema of `schema` declares."""
    return {
        name: property_schema
        for subschema in reversed(list_subschemas(schema))
        for name, property_schema in get_children(subschema, "properties").items()
    }


def get_item_schema(schema):
    return next((item / "items" for item in list_subschemas(schema) if "items" in item), None)


def get_types(schema):
    """Return the names of the types that the subschemas of `schema` declare, except `null`."""
    type_names = set()
    for keywords in map(read_keywords, list_subschemas(schema)):
        declared = keywords.get("type", "object" if "properties" in keywords else [])
        type_names |= {declared} if isinstance(declared, str) else set(declared)
    return type_names - {"null"}
