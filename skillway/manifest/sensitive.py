"""Finds the paths of a skill's sensitive values, which must not be stored."""

import re
from collections.abc import Iterator

import msgspec

from skillway import secret_detection
from skillway.manifest.model import Manifest, Schema

_SECRET = re.compile(rb'"format":"password"|"writeOnly":true')
_FIELD_ACCESS = re.compile(r"""(?:\.|\[\\?["'])([^\W\d][\w-]*)""")
_PATH_PREFIX = re.compile(r"^(arguments|result)(\.|$|(?=\[))")


def strip_path_prefix(path: str) -> str:
    """Remove the optional `arguments` or `result` prefix from `path`, which applies to both."""
    return _PATH_PREFIX.sub("", path) or "@"


def get_sensitive_paths(manifest: Manifest) -> list[str]:
    declared_paths = manifest.policy.sensitive
    # A required secret may occur in a sentence, in any format. The router detects an identifier
    # in a sentence by its digits, so an identifier does not make the entire skill sensitive.
    required_secrets = filter(secret_detection.is_secret_name, manifest.required)
    forwarded_names = filter(secret_detection.is_sensitive_name, _find_forwarded_names(manifest))
    schemas = (
        manifest.input_schema,
        manifest.output_schema if manifest.policy.log_result else None,
    )
    schema_paths = (path for schema in schemas if schema for path in _find_secret_paths(schema))
    return [
        *declared_paths,
        *map(strip_path_prefix, declared_paths),
        *map(_quote_field_name, (*required_secrets, *forwarded_names)),
        *schema_paths,
    ]


def _find_forwarded_names(manifest: Manifest) -> Iterator[str]:
    """Yield the fields that a step or a precondition forwards under a non-sensitive name."""
    precondition = manifest.policy.precondition
    if precondition:
        renamed = precondition.arguments.items()
        yield from (
            source for target, source in renamed if not secret_detection.is_sensitive_name(target)
        )
    for step in manifest.steps:
        for target, expression in step.arguments.items():
            if not secret_detection.is_sensitive_name(target):
                yield from _FIELD_ACCESS.findall(msgspec.json.encode(expression).decode())


def _find_secret_paths(schema: Schema) -> Iterator[str]:
    """Yield the path of each field of `schema` that contains a secret or may reference one."""
    if not _SECRET.search(msgspec.json.encode(schema)):
        return
    root_keywords = dict(schema)
    fields = root_keywords.pop("properties", {})
    definitions = [root_keywords.pop(key, {}) for key in ("$defs", "definitions")]
    root_json = msgspec.json.encode(root_keywords)
    if _SECRET.search(root_json) or b'"$ref"' in root_json:
        yield "@"
    json_by_field = {name: msgspec.json.encode(subschema) for name, subschema in fields.items()}
    has_secret_definition = _SECRET.search(msgspec.json.encode(definitions))
    may_reference_secret = has_secret_definition or b'"#/prop' in b"".join(json_by_field.values())
    for name, field_json in json_by_field.items():
        if _SECRET.search(field_json) or (may_reference_secret and b'"$ref"' in field_json):
            yield _quote_field_name(name)


def _quote_field_name(name: str) -> str:
    return f'"{name}"' if name and not {*name} & {*'"[@'} else "@"
