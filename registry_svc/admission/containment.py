"""Proves that one schema accepts every value that another accepts, or locates the violations."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import jsonschema_rs
from jsonschema_rs import CanonicalSchema
from jsonschema_rs import canonical as views
from msgspec import UNSET

from registry_svc.admission.fields import ITEM, Path
from registry_svc.admission.samples import generate_samples
from skillway.manifest import schemas
from skillway.manifest.model import Schema

MAX_SAMPLES = 100
MAX_GAPS = 20
MAX_DEPTH = 32

type AncestorPaths = dict[tuple[CanonicalSchema, CanonicalSchema], Path]

_UNSUPPORTED_SCHEMA_ERRORS = (views.CanonicalizationError, ValueError)


class Gap(NamedTuple):
    """A path at which the narrow schema may accept values that the wide schema rejects."""

    path: Path
    proven: bool
    required: bool = False
    """The wide schema requires this field, and the narrow one does not."""
    value: Any = UNSET
    validation_error: str = ""
    """The wide schema's validation error for `value`."""
    cyclic: bool = False


def is_superset(wide: Schema, narrow: Schema) -> bool:
    """Return True only if `wide` provably accepts every value that `narrow` accepts."""
    with suppress(*_UNSUPPORTED_SCHEMA_ERRORS):
        return (
            wide == narrow
            or _canonicalize_schema(wide).covers(_canonicalize_schema(narrow))
            == views.Containment.YES
        )
    return False


def find_gaps(wide: Schema, narrow: Schema) -> list[Gap]:
    """Return the gaps between `wide` and `narrow`, or an empty list if containment is proved."""
    if is_superset(wide, narrow):
        return []
    located_gaps: list[Gap] = []
    with suppress(*_UNSUPPORTED_SCHEMA_ERRORS):
        located_gaps += _find_gaps_at_path(
            _canonicalize_schema(wide), _canonicalize_schema(narrow), (), {}
        )
    return located_gaps or [Gap((), proven=False)]


def _canonicalize_schema(schema: Schema) -> CanonicalSchema:
    return jsonschema_rs.canonicalize(schema, **schemas.SAFE_OPTIONS)


def _find_gaps_at_path(
    wide: CanonicalSchema, narrow: CanonicalSchema, path: Path, ancestors: AncestorPaths
) -> list[Gap]:
    """Return the gaps at the deepest identifiable fields, or otherwise one gap at `path`."""
    wide = _resolve_reference(wide)
    narrow = _resolve_reference(narrow)
    if (wide, narrow) in ancestors:
        return [Gap(ancestors[wide, narrow], proven=False, cyclic=True)]
    containment = wide.covers(narrow)
    if containment == views.Containment.YES:
        return []
    child_gaps: list[Gap] = []
    if len(path) < MAX_DEPTH:
        all_child_gaps = _find_child_gaps(wide, narrow, path, ancestors | {(wide, narrow): path})
        child_gaps += itertools.islice(all_child_gaps, MAX_GAPS)
    # A gap that is caused only by a recursive reference is reported at the referenced ancestor.
    reported_gaps = [gap for gap in child_gaps if not gap.cyclic] or [
        gap for gap in child_gaps if gap.path != path
    ]
    if reported_gaps:
        return reported_gaps
    value, validation_error = _find_counterexample(wide, narrow)
    return [
        Gap(
            path,
            containment == views.Containment.NO or value is not UNSET,
            value=value,
            validation_error=validation_error,
        )
    ]


def _find_child_gaps(
    wide: CanonicalSchema, narrow: CanonicalSchema, path: Path, ancestors: AncestorPaths
) -> Iterator[Gap]:
    for wide_branch, narrow_branch in itertools.product(_split_union(wide), _split_union(narrow)):
        if isinstance(wide_branch, views.ObjectView) and isinstance(
            narrow_branch, views.ObjectView
        ):
            for name in sorted(set(wide_branch.required) - set(narrow_branch.required)):
                yield Gap((*path, name), proven=True, required=True)
            for name, schema in narrow_branch.properties.items():
                if name in wide_branch.properties:
                    yield from _find_gaps_at_path(
                        wide_branch.properties[name], schema, (*path, name), ancestors
                    )
        else:
            wide_items = _get_item_schema(wide_branch)
            narrow_items = _get_item_schema(narrow_branch)
            if wide_items and narrow_items:
                yield from _find_gaps_at_path(wide_items, narrow_items, (*path, ITEM), ancestors)


def _get_item_schema(schema_view: object) -> CanonicalSchema | None:
    return schema_view.items if isinstance(schema_view, views.ArrayView) else None


def _split_union(schema: CanonicalSchema) -> list[object]:
    """Return the branches of `schema` that have a unique type.

    Only a split by type guarantees that each value matches at most one branch.
    """
    schema_view = schema.view()
    if not isinstance(schema_view, views.AnyOfView):
        return [schema_view]
    branch_views: list[object] = [
        _resolve_reference(branch).view() for branch in schema_view.branches
    ]
    view_types = [type(branch_view) for branch_view in branch_views]
    if {views.AnyOfView, views.OneOfView, views.AllOfView, views.RawView} & set(view_types):
        return []
    return [branch_view for branch_view in branch_views if view_types.count(type(branch_view)) == 1]


def _resolve_reference(schema: CanonicalSchema) -> CanonicalSchema:
    schema_view = schema.view()
    return (
        isinstance(schema_view, views.ReferenceView) and schema.definition(schema_view.uri)
    ) or schema


def _find_counterexample(wide: CanonicalSchema, narrow: CanonicalSchema) -> tuple[Any, str]:
    generators = [generate_samples(narrow)]
    with suppress(*_UNSUPPORTED_SCHEMA_ERRORS):
        generators.insert(0, generate_samples(narrow.subtract(wide)))
    wide_validator, narrow_validator = (
        jsonschema_rs.validator_for(schema.to_json_schema(), **schemas.SAFE_OPTIONS)  # type: ignore[arg-type]
        for schema in (wide, narrow)
    )
    for generator in generators:
        for value in itertools.islice(generator, MAX_SAMPLES):
            if not narrow_validator.is_valid(value):
                continue
            problems = schemas.find_problems(wide_validator, value, {})
            if problems:
                return value, str(problems[0])
    return UNSET, ""
