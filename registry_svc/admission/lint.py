"""Validates a single manifest, and reports the errors that reject a push."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

import jmespath
import re2
import semver
from jmespath.exceptions import JMESPathError
from jsonschema_rs import ValidationError, ValidationErrorKind

from registry_svc.admission.locations import check_locations
from registry_svc.admission.steps import check_steps
from skillway import json_codec, validation
from skillway.errors import Problem, format_suggestion, format_value, truncate_text
from skillway.manifest import conditions, paths, schemas, sensitive
from skillway.manifest.model import (
    MAX_MANIFEST_BYTES,
    URL_VARIABLE,
    Manifest,
)

NAME_PATTERN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_METHOD_PATTERN = re.compile(r"[A-Z][A-Z0-9_-]*")
_FORBIDDEN_METHODS = {
    "CONNECT": "would open a tunnel",
    "TRACE": "would echo the gateway's credential",
    "TRACK": "would echo the gateway's credential",
}
NAME_RULE = 'use letters, digits, "_", "-" and "." (not first), at most 128'


@dataclass(frozen=True)
class LintReport:
    manifest: Manifest | None
    """None when there are errors."""
    errors: list[Problem] = field(default_factory=list)


def lint_manifest(manifest_json: bytes) -> LintReport:
    """Validate `manifest_json`, and return the parsed manifest or its errors."""
    if len(manifest_json) > MAX_MANIFEST_BYTES:
        size_message = f"has {len(manifest_json)} bytes; the maximum is {MAX_MANIFEST_BYTES}"
        return LintReport(None, [Problem((), f"the manifest {size_message}")])
    try:
        document = json_codec.decode(manifest_json)
        manifest = validation.convert_to_struct(document, Manifest)
    except json_codec.InvalidJsonError as error:
        return LintReport(None, [Problem((), f"the manifest {error}")])
    except validation.FieldValidationError as error:
        return LintReport(None, [_reword_problem(problem, document) for problem in error.problems])
    checks = (
        _check_identity,
        _check_schemas,
        _check_argument_names,
        _check_extract_patterns,
        _check_examples,
        _check_endpoint,
        _check_method,
        check_locations,
        _check_policy,
        _check_precondition,
        _check_output,
        check_steps,
    )
    errors = [problem for check in checks for problem in check(manifest)]
    return LintReport(None, errors) if errors else LintReport(manifest)


def _reword_problem(problem: Problem, document: object) -> Problem:
    if not isinstance(document, dict):
        return Problem((), f"the manifest {problem.message}")
    if problem.path == ("version",) and isinstance(document.get("version"), int | float):
        # The message omits the value, because parsing has already turned 1.10 into 1.1.
        return Problem(
            problem.path, 'was read as a number; specify all three components, as in "1.10.0"'
        )
    return problem


def _check_identity(manifest: Manifest) -> Iterator[Problem]:
    if not NAME_PATTERN.fullmatch(manifest.skill_name):
        yield Problem(("skillName",), f"is {format_value(manifest.skill_name)}; {NAME_RULE}")
    if not semver.Version.is_valid(manifest.version):
        yield Problem(
            ("version",), f'is {format_value(manifest.version)}; use semver, such as "1.2.0"'
        )
    if not manifest.description.strip():
        yield Problem(("description",), "is empty")


def _check_schemas(manifest: Manifest) -> Iterator[Problem]:
    for key, schema in manifest.schemas.items():
        try:
            schemas.compile_schema(schema or {})
        except ValidationError as error:
            if isinstance(error.kind, ValidationErrorKind.Referencing):
                cause = truncate_text(error.message, 200)
                yield Problem(
                    (key,), f"has a reference that does not resolve within the schema: {cause}"
                )
            else:
                for problem in schemas.describe_validation_error(error, {}):
                    yield Problem((key, *problem.path), problem.message)
        except ValueError as error:
            yield Problem((key,), f"cannot be used: {truncate_text(str(error), 200)}")
    if manifest.input_schema.get("type", "object") != "object":
        yield Problem(("inputSchema", "type"), "must be object, since arguments have names")


def _check_argument_names(manifest: Manifest) -> Iterator[Problem]:
    binding_paths = [("bindings", name) for name in manifest.bindings]
    for path in (
        *binding_paths,
        *(("intent", "extract", name) for name in manifest.intent.extract),
    ):
        if path[-1] not in manifest.properties:
            hint = format_suggestion(path[-1], manifest.properties)
            yield Problem(path, f"is not among inputSchema's properties{hint}")


def _check_extract_patterns(manifest: Manifest) -> Iterator[Problem]:
    options = re2.Options()
    options.log_errors = False
    for name, pattern in manifest.intent.extract.items():
        try:
            re2.compile(pattern, options)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")
            yield Problem(("intent", "extract", name), f"is not an RE2 pattern: {cause}")


def _check_examples(manifest: Manifest) -> Iterator[Problem]:
    for index, example in enumerate(manifest.intent.examples):
        if isinstance(example, str):
            continue
        for name, value, _ in example.locate_values():
            path = ("intent", "examples", index, "arguments", name)
            if name not in manifest.properties:
                hint = format_suggestion(name, manifest.properties)
                yield Problem(path, f"is not among inputSchema's properties{hint}")
            elif name in manifest.bindings:
                yield Problem(path, "is bound to the caller, so a sentence cannot set it")
            elif value not in example.text:
                yield Problem(path, f"is {format_value(value)}, which is not a substring of text")


def _check_endpoint(manifest: Manifest) -> Iterator[Problem]:
    if manifest.mcp and (manifest.endpoint or manifest.steps):
        yield Problem(("mcp",), "cannot be combined with endpoint or steps")
    if manifest.mcp and manifest.mcp.upstream and not manifest.mcp.url:
        yield Problem(("mcp", "url"), "is required when upstream is set")
    endpoint = manifest.http_endpoint
    if endpoint:
        messages = list(_check_url(endpoint.url, endpoint.upstream))
        for name in URL_VARIABLE.findall(endpoint.url):
            if name not in manifest.required and name not in manifest.bindings:
                hint = format_suggestion(name, manifest.required)
                messages.append(f"uses {{{name}}}, which inputSchema does not require{hint}")
        yield from (
            Problem(("mcp" if manifest.mcp else "endpoint", "url"), message) for message in messages
        )
    if endpoint and endpoint.health_url:
        health_url = endpoint.health_url
        messages = list(_check_url(health_url, endpoint.upstream))
        if URL_VARIABLE.search(health_url):
            messages.append("must not use an argument")
        if not (
            messages
            or endpoint.upstream
            or health_url.split("/")[:3] == endpoint.url.split("/")[:3]
        ):
            messages.append("must be on the same host and port as url")
        yield from (Problem(("endpoint", "healthUrl"), message) for message in messages)


def _check_method(manifest: Manifest) -> Iterator[Problem]:
    if manifest.endpoint is None:
        return
    method = manifest.endpoint.method
    path = ("endpoint", "method")
    if not _METHOD_PATTERN.fullmatch(method):
        yield Problem(
            path, f"is {format_value(method)}; use an HTTP method in upper case, such as GET"
        )
    elif method in _FORBIDDEN_METHODS:
        yield Problem(path, f"is {method}, which {_FORBIDDEN_METHODS[method]}")


def _check_url(url_text: str, upstream: str | None) -> Iterator[str]:
    try:
        url = urlsplit(url_text)
        _ = URL_VARIABLE.search(url.netloc) or url.port
    except ValueError as error:
        yield f"is not a URL: {error}"
        return
    if upstream and (url.scheme or url.netloc):
        yield "must be a path, since the endpoint specifies an upstream"
    if not upstream and not (url.scheme in ("http", "https") and url.hostname):
        yield "must start with http:// or https://, or be a path when `upstream` is set"
    if "@" in url.netloc:
        yield "must not contain a credential, since manifests are not secret"
    if "{" in url.netloc:
        yield "must not take its host from an argument"
    if "#" in url_text or not url_text.isprintable():
        yield "must not contain # or a control character"
    if {".", ".."} & set(unquote(url.path).split("/")):
        yield "must not contain . or .. as a path segment"


def _check_policy(manifest: Manifest) -> Iterator[Problem]:
    if not manifest.policy.confirm and manifest.effect != "write":
        yield Problem(("policy", "confirm"), "can be false only where the effect is write")
    if manifest.policy.cache_seconds and manifest.effect != "read":
        yield Problem(("policy", "cacheSeconds"), "is allowed only where the effect is read")
    if manifest.policy.cache_after_tokens and not manifest.policy.cache_seconds:
        yield Problem(("policy", "cacheAfterTokens"), "requires cacheSeconds")


def _check_precondition(manifest: Manifest) -> Iterator[Problem]:
    precondition = manifest.policy.precondition
    if precondition:
        try:
            conditions.compile_condition("precondition", precondition.require)
        except ValueError as error:
            yield Problem(("policy", "precondition", "require"), str(error))
        for target_argument, source_argument in precondition.arguments.items():
            if source_argument not in manifest.properties:
                value = format_value(source_argument)
                message = f"is {value}, which is not among inputSchema's properties"
                yield Problem(("policy", "precondition", "arguments", target_argument), message)


def _check_output(manifest: Manifest) -> Iterator[Problem]:
    output = manifest.output
    for key, expression in (("successWhen", output.success_when), ("select", output.select)):
        try:
            jmespath.compile(expression or "@")
        except (JMESPathError, RecursionError) as error:
            yield Problem(("output", key), f"is not JMESPath: {str(error).splitlines()[0]}")
    for section, key in (("output", "fields"), ("output", "untrusted"), ("policy", "sensitive")):
        for index, path in enumerate(getattr(getattr(manifest, section), key)):
            if not paths.PATH.fullmatch(path) or path.startswith(("$.", "/")):
                yield Problem((section, key, index), "must be a path such as items[*].note")
    output_properties = (manifest.output_schema or {}).get("properties")
    field_names = [
        *manifest.properties,
        *(output_properties if isinstance(output_properties, dict) else ()),
        "*",
    ]
    for index, path in enumerate(manifest.policy.sensitive):
        root_names = {
            *paths.split_path(path)[:1],
            *paths.split_path(sensitive.strip_path_prefix(path))[:1],
        }
        is_unknown = root_names.isdisjoint(field_names) and not (
            path.startswith("result") and not output_properties
        )
        if not is_unknown:
            continue
        hint = format_suggestion(
            "".join(paths.split_path(sensitive.strip_path_prefix(path))[:1]), field_names
        )
        if hint:
            message = f"matches no field{hint}; specify a result-only field as result.NAME"
            yield Problem(("policy", "sensitive", index), message)
