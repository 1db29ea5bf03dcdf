"""Loads a manifest file, and checks that a function's signature is compatible with it."""

from contextlib import suppress
from pathlib import Path

import jsonschema_rs
from jsonschema_rs import canonical

from skillway import validation
from skillway.errors import join_problems
from skillway.manifest import loader
from skillway.manifest.model import Manifest, Schema
from skillway.manifest.schemas import SAFE_OPTIONS, extract_definitions


def load_manifest(file: Path, name: str | None) -> Manifest:
    manifests = [
        validation.convert_to_struct(document.value, Manifest)
        for document in loader.load_documents(file)
    ]
    matches = [
        manifest for manifest in manifests if name in (None, manifest.skill_name, manifest.ref)
    ]
    if len(matches) != 1:
        refs = join_problems([manifest.ref for manifest in manifests], ", ")
        raise TypeError(f"`name` must specify one of the manifests in {file}: {refs}")
    if matches[0].http_endpoint or matches[0].steps:
        raise TypeError(
            f"{matches[0].ref} has an endpoint or steps, so no executor would be called"
        )
    return matches[0]


def check_signature(manifest: Manifest, parameter_schema: Schema) -> None:
    """Raise TypeError unless a function with `parameter_schema` can implement `manifest`."""
    parameters = parameter_schema.get("properties", {})
    guaranteed_names = {*manifest.required, *manifest.bindings}
    problems = [
        f"the function has no parameter {name}"
        for name in manifest.properties
        if name not in parameters
    ]
    problems += [
        f"the manifest has no argument {name}"
        for name in parameters
        if name not in manifest.properties
    ]
    for name in parameters.keys() & manifest.properties.keys():
        if name in parameter_schema.get("required", ()) and name not in guaranteed_names:
            problems.append(f"{name} is optional in the manifest, and requires a default")
        if _is_property_disjoint(parameter_schema, manifest.input_schema, name):
            problems.append(
                f"the type of {name} accepts none of the values that the manifest allows"
            )
    if problems:
        raise TypeError(join_problems(problems))


def _is_property_disjoint(first: Schema, second: Schema, name: str) -> bool:
    """Return whether no value of the property `name` is valid in both `first` and `second`."""

    def canonicalize_property(schema: Schema) -> jsonschema_rs.CanonicalSchema:
        property_schema = extract_definitions(schema)
        property_schema |= {
            "type": "object",
            "required": [name],
            "properties": {name: schema["properties"][name]},
        }
        return jsonschema_rs.canonicalize(property_schema, **SAFE_OPTIONS)

    with suppress(ValueError, canonical.CanonicalizationError):  # Lint reports invalid schemas.
        return (
            canonicalize_property(first).intersect(canonicalize_property(second)).satisfiability()
            == canonical.Satisfiability.NO
        )
    return False
