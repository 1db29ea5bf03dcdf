"""Checks whether a new version is backward compatible: inputs may widen, outputs may narrow."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, get_args

import msgspec

from registry_svc.admission import containment, fields
from registry_svc.admission.containment import Gap
from registry_svc.admission.fields import Path, SchemaPair
from skillway.errors import format_value
from skillway.json_codec import encode_canonical
from skillway.manifest import paths
from skillway.manifest.model import Manifest, Schema, is_less_severe

Verdict = Literal["identical", "additive", "widening", "undecided", "breaking"]
BLOCKING_VERDICTS: tuple[Verdict, ...] = ("undecided", "breaking")

# Field annotations that declare changes which a schema comparison cannot detect.
RENAMED_FROM = "x-renamedFrom"
MEANING_CHANGED = "x-meaningChanged"


class Finding(msgspec.Struct, frozen=True):
    verdict: Verdict | Literal["notice"]
    """A notice is informational, and does not affect the overall verdict."""
    path: str
    message: str
    example: Any = msgspec.UNSET
    """A value at `path` that demonstrates the finding."""

    def __str__(self) -> str:
        return f"{self.verdict}: {self.path} {self.message}"


def get_overall_verdict(findings: Iterable[Finding]) -> Verdict:
    verdicts = {finding.verdict for finding in findings}
    most_severe: Verdict = next(
        (candidate for candidate in get_args(Verdict)[::-1] if candidate in verdicts), "identical"
    )
    return most_severe


def compare_manifests(old: Manifest, new: Manifest) -> list[Finding]:
    input_schemas = [old.public_schema, new.public_schema]
    if any(schema.get("type") == "object" for schema in input_schemas):
        # Arguments are always an object.
        input_schemas = [{"type": "object"} | schema for schema in input_schemas]
    return [
        *_compare_schemas("inputSchema", *input_schemas),
        *_compare_output_schemas(old, new),
        *_compare_views(old, new),
        *compare_safeguards(old, new),
        *_compare_endpoints(old, new),
    ]


def compare_safeguards(old: Manifest, new: Manifest) -> Iterator[Finding]:
    if new.policy.asynchronous and not old.policy.asynchronous:
        yield Finding("breaking", "policy.async", "is set, so a call returns a job")
    if is_less_severe(new.effect, old.effect):
        yield Finding("widening", "policy.effect", f"is loosened from {old.effect} to {new.effect}")
    elif new.effect != old.effect:
        yield Finding("notice", "policy.effect", f"is tightened from {old.effect} to {new.effect}")
    if new.scope != old.scope:
        change = f"was {old.scope}; keys with {new.scope} gain access, and other keys lose access"
        yield Finding("widening", "policy.authScope", change)
    if new.policy.any_user and not old.policy.any_user:
        yield Finding("widening", "policy.anyUser", "is set, so a caller may specify any user")
    elif old.policy.any_user and not new.policy.any_user:
        yield Finding(
            "notice", "policy.anyUser", "is removed, so a caller may specify only its own user ID"
        )
    if old.output_schema and old.output.enforce_schema and not new.output.enforce_schema:
        yield Finding("widening", "output.enforceSchema", "is false, so any result is accepted")
    untrusted_tree = paths.build_path_tree(new.output.untrusted)
    for path in old.output.untrusted:
        if untrusted_tree is None or not paths.has_path(untrusted_tree, path):
            yield Finding("widening", "output.untrusted", f"no longer marks {path} as untrusted")
    for name, source in old.bindings.items():
        is_accepted = (
            name in new.properties or new.input_schema.get("additionalProperties") is not False
        )
        if is_accepted and new.bindings.get(name) != source:
            new_source = new.bindings.get(name, "a caller-provided value")
            yield Finding(
                "widening", f"bindings.{name}", f"is loosened from {source} to {new_source}"
            )


def _compare_output_schemas(old: Manifest, new: Manifest) -> list[Finding]:
    """Compare the output schemas. One that is not enforced guarantees only its fields' names."""
    old_schema = old.output_schema or {}
    new_schema = new.output_schema or {}
    if old.output.enforce_schema and new.output.enforce_schema:
        return _compare_schemas("outputSchema", old_schema, new_schema)
    try:
        return [
            finding
            for pair in fields.iter_schema_pairs(old_schema, new_schema)
            # An importer omits the fields of the deepest objects, to bound the schema's size.
            if pair.new_fields or old.output.enforce_schema
            for finding in _compare_declarations("outputSchema", pair)
        ]
    except fields.UnsupportedSchemaError as error:
        return [Finding("notice", "outputSchema", str(error))]


def _compare_views(old: Manifest, new: Manifest) -> Iterator[Finding]:
    """Yield findings for changes to the default projection and to `output.select`.

    Removing a field from `output.fields` breaks callers that use the default projection.
    """
    projection = paths.build_path_tree(new.output.fields)
    for path in old.output.fields or ["@"]:
        if not paths.has_path(projection, path):
            removed_fields = path if old.output.fields else "the unlisted fields"
            yield Finding("breaking", "output.fields", f"no longer includes {removed_fields}")
    if old.output.select != new.output.select and not new.output_schema:
        yield Finding(
            "undecided",
            "output.select",
            "changes the result, and no outputSchema describes the change",
        )


def _compare_endpoints(old: Manifest, new: Manifest) -> Iterator[Finding]:
    """Yield findings for changes to the meaning of an argument that its schema does not show."""
    if not (old.endpoint and new.endpoint):
        return
    for name, location in new.endpoint.arguments.items():
        old_location = old.endpoint.arguments.get(name)
        if not (old_location and old_location.location == location.location):
            continue
        if location.file and not (old_location.file or location.or_text):
            change = "is now decoded from base64, so text is no longer sent as it is"
            yield Finding("breaking", f"endpoint.arguments.{name}", change)


def get_argument_renames(old: Manifest, new: Manifest) -> dict[str, str]:
    """Map the old name to the new name of each argument that `new` declares as renamed."""
    new_names = {
        schema.get(RENAMED_FROM): name
        for name, schema in new.properties.items()
        if isinstance(schema, dict) and isinstance(schema.get(RENAMED_FROM), str)
    }
    return {name: new_names[name] for name in old.properties if name in new_names}


def _compare_schemas(schema_key: str, old: Schema, new: Schema) -> list[Finding]:
    if encode_canonical(old) == encode_canonical(new):
        return []
    is_input = schema_key == "inputSchema"
    try:
        findings = [
            finding
            for pair in fields.iter_schema_pairs(old, new)
            for finding in _compare_declarations(schema_key, pair)
        ]
        trimmed_schema = fields.remove_added_fields(old, new, include_required=not is_input)
    except fields.UnsupportedSchemaError as error:
        return [Finding("undecided", schema_key, str(error))]
    # An added argument cannot break a caller that omits it, but an added result field can.
    gaps = (
        containment.find_gaps(trimmed_schema, old) if is_input else containment.find_gaps(old, new)
    )
    breaking_paths = {finding.path for finding in findings if finding.verdict == "breaking"}
    gap_findings = [
        finding
        for gap in gaps
        if (finding := _convert_gap(schema_key, gap)).path not in breaking_paths
    ]
    if gap_findings:
        gap_paths = {finding.path for finding in gap_findings}
        return [*gap_findings, *(finding for finding in findings if finding.path not in gap_paths)]
    if not (gaps or breaking_paths):
        widening_gaps = (
            containment.find_gaps(old, trimmed_schema)
            if is_input
            else containment.find_gaps(trimmed_schema, old)
        )
        change = "widens the input schema" if is_input else "narrows the output schema"
        findings += [
            Finding("widening", _format_path(schema_key, gap.path), change, gap.value)
            for gap in widening_gaps
        ]
    return findings


def _compare_declarations(schema_key: str, pair: SchemaPair) -> Iterator[Finding]:
    """Yield findings from the field names and annotations in `pair`, ignoring value constraints."""
    new_names = {
        old_name: name
        for name, group in pair.new_fields.items()
        for old_name in group.get_keyword_values(RENAMED_FROM)
        if isinstance(old_name, str)
    }
    for name in pair.old_fields:
        new_name = new_names.get(name, "")
        is_existing_rename = new_name in pair.old_fields and name in pair.old_fields[
            new_name
        ].get_keyword_values(RENAMED_FROM)
        if name not in pair.new_fields or (new_name in pair.old_fields and not is_existing_rename):
            message = f"is renamed {new_names[name]}" if name in new_names else "is removed"
            yield Finding("breaking", _format_path(schema_key, (*pair.path, name)), message)
    for name in pair.new_fields:
        if name not in pair.old_fields:
            yield Finding("additive", _format_path(schema_key, (*pair.path, name)), "is new")
    path = _format_path(schema_key, pair.path)
    for meaning in pair.new.get_keyword_values(MEANING_CHANGED):
        if meaning not in pair.old.get_keyword_values(MEANING_CHANGED):
            yield Finding("breaking", path, f"has a new meaning: {meaning}")
    old_defaults = pair.old.get_keyword_values("default")
    new_defaults = pair.new.get_keyword_values("default")
    if old_defaults and old_defaults != new_defaults:
        new_default = format_value(new_defaults[0]) if new_defaults else "no value"
        yield Finding(
            "notice", path, f"defaults to {new_default}, not {format_value(old_defaults[0])}"
        )


def _convert_gap(schema_key: str, gap: Gap) -> Finding:
    is_input = schema_key == "inputSchema"
    path = _format_path(schema_key, gap.path)
    if not gap.proven:
        claim = (
            "accept every previously valid input"
            if is_input
            else "return only previously valid output"
        )
        return Finding("undecided", path, f"cannot be proved to {claim}")
    if gap.required:
        return Finding("breaking", path, "is now required" if is_input else "may now be absent")
    if gap.value is msgspec.UNSET:
        return Finding(
            "breaking", path, "narrows the input schema" if is_input else "widens the output schema"
        )
    change = "no longer accepts" if is_input else "may now be"
    constraint = gap.validation_error.removeprefix(f"is {format_value(gap.value)}; ")
    return Finding(
        "breaking",
        path,
        f"{change} {format_value(gap.value)} ({'now' if is_input else 'before'}: {constraint})",
        gap.value,
    )


def _format_path(schema_key: str, path: Path) -> str:
    return schema_key + "".join(
        segment if segment.startswith("[") else f".{segment}" for segment in path
    )
