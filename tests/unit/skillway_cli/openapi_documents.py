"""Builders and readers of small OpenAPI documents for the importer tests."""

import json

import yaml

from skillway_cli.importers import loader, openapi

STRING = {"type": "string"}
TAG_PARAMETER = {"name": "tag", "in": "query", "required": True, "schema": STRING}


def make_document(path_items, version="3.1.0", **fields):
    return {"openapi": version, "info": {"title": "Pets"}, "paths": path_items, **fields}


def make_reference(uri):
    return {"$ref": uri}


def make_parameter(name, location, **fields):
    return {"name": name, "in": location, "schema": STRING, **fields}


def make_json_operation(schema):
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}


def make_post_item(schema):
    return {"post": make_json_operation(schema)}


def encode_yaml(value):
    return yaml.safe_dump(value, sort_keys=False)


def write_files(directory, contents):
    """Write `contents` by file name, encoding non-string values as JSON or YAML by suffix."""
    for name, value in contents.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        encode = json.dumps if name.endswith(".json") else encode_yaml
        path.write_text(value if isinstance(value, str) else encode(value))


def read_source(source, base_url="http://pets.test", **selection):
    """Return the listing of the OpenAPI document at `source`, which is a path or a URL."""
    source_loader = loader.Loader(str(source))
    [document] = source_loader.root.documents
    return openapi.read_document(
        document, openapi.Selection(**selection), base_url, None, loader=source_loader
    )


def read_files(directory, contents, **options):
    """Write `contents` to `directory`, and return the listing of its `api.yaml`."""
    write_files(directory, contents)
    return read_source(directory / "api.yaml", **options)
