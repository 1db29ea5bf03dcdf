"""Soundness of the compatibility check on a public data set and on generated schema changes."""

import json

import jsonschema_rs
import msgspec
from hypothesis import event, given, seed, settings
from hypothesis import strategies as st

from registry_svc.admission.compatibility import (
    BLOCKING_VERDICTS,
    compare_manifests,
    get_overall_verdict,
)
from skillway.manifest.model import Manifest
from tests.support.stack import make_input_schema, make_manifest

STRING = {"type": "string"}
INTEGER = {"type": "integer"}
NUMBER = {"type": "number"}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
COMBINATORS = ("anyOf", "oneOf", "allOf")
PROPERTY_NAMES = st.sampled_from("abc")
SCALARS = [None, True, 0, 1, 2, 5, 1.5, "", "a", "abc"]
LEAF_SCHEMAS = [
    {},
    STRING,
    INTEGER,
    NUMBER,
    {"type": ["string", "null"]},
    {"enum": [1, "a"]},
    {"const": 1},
    INTEGER | {"minimum": 1},
    NUMBER | {"maximum": 2},
    STRING | {"maxLength": 1},
    {"$ref": "#/$defs/D"},
]


def classify_input_change(old_schema, new_schema):
    old_manifest = msgspec.convert(make_manifest(inputSchema=old_schema), Manifest)
    new_manifest = msgspec.convert(make_manifest(inputSchema=new_schema), Manifest)
    return get_overall_verdict(compare_manifests(old_manifest, new_manifest))


def test_breaking_changes_in_public_data_set_are_rejected(datasets_directory):
    def wrap_as_argument(schema):
        definitions = {"definitions": schema.pop("definitions", {})}
        return {"$schema": DRAFT_7, **make_input_schema(value=schema), **definitions}

    accepted_by_label = {"breaking": [], "compatible": [], "either": []}
    for case in map(
        json.loads, (datasets_directory / "schema-changes.jsonl").read_text().splitlines()
    ):
        result = classify_input_change(wrap_as_argument(case["old"]), wrap_as_argument(case["new"]))
        accepted_by_label[case["as_input"]].append(result not in BLOCKING_VERDICTS)
    assert accepted_by_label["breaking"]
    assert not any(accepted_by_label["breaking"])
    assert sum(accepted_by_label["compatible"]) >= 0.9 * len(accepted_by_label["compatible"])


def build_object_strategy(subschemas):
    optional_keywords = {
        "required": st.lists(PROPERTY_NAMES, unique=True, max_size=2),
        "additionalProperties": st.booleans() | subschemas,
    }
    return st.fixed_dictionaries(
        {"type": st.just("object"), "properties": st.dictionaries(PROPERTY_NAMES, subschemas)},
        optional=optional_keywords,
    )


def build_composite_strategy(subschemas):
    combinations = st.builds(
        lambda keyword, branches: {keyword: branches},
        st.sampled_from(COMBINATORS),
        st.lists(subschemas, min_size=2, max_size=2),
    )
    arrays = subschemas.map(lambda items: {"type": "array", "items": items})
    return build_object_strategy(subschemas) | combinations | arrays


SCHEMAS = st.recursive(st.sampled_from(LEAF_SCHEMAS), build_composite_strategy, max_leaves=5)


def mutate_schema(draw, schema):
    """Return a copy of `schema` with one random change at a random depth."""
    children = [
        (keyword, name) for keyword in ("properties", "$defs") for name in schema.get(keyword, {})
    ]
    children += [
        (keyword, index) for keyword in COMBINATORS for index in range(len(schema.get(keyword, ())))
    ]
    if children and draw(st.booleans()):
        keyword, child_key = draw(st.sampled_from(children))
        subschemas = schema[keyword].copy()
        subschemas[child_key] = mutate_schema(draw, subschemas[child_key])
        return schema | {keyword: subschemas}
    if "properties" not in schema:
        return draw(SCHEMAS | SCHEMAS.map(lambda branch: {"anyOf": [schema, branch]}))
    changes = [
        {"properties": schema["properties"] | {draw(PROPERTY_NAMES): draw(SCHEMAS)}},
        {"required": draw(st.lists(PROPERTY_NAMES, unique=True, max_size=1))},
        {"additionalProperties": draw(st.booleans())},
    ]
    return schema | draw(st.sampled_from(changes))


def generate_value(random, schema, root_schema, depth=0):
    """Return a random, possibly invalid value with only the fields that `schema` declares."""
    if "$ref" in schema:
        schema = root_schema["$defs"]["D"]
    branches = [branch for keyword in COMBINATORS for branch in schema.get(keyword, ())]
    if branches:
        return generate_value(random, random.choice(branches), root_schema, depth)
    if depth < 4 and "items" in schema:
        item = generate_value(random, schema["items"], root_schema, depth + 1)
        return [item] * random.randrange(2)
    if depth < 4 and "properties" in schema:
        properties = dict.fromkeys(schema.get("required", ()), STRING) | schema["properties"]
        return {
            name: generate_value(random, subschema, root_schema, depth + 1)
            for name, subschema in properties.items()
            if random.random() < 0.7
        }
    return random.choice(SCALARS)


@seed(2027)
@settings(max_examples=1500, deadline=None, database=None)
@given(
    build_object_strategy(SCHEMAS),
    build_object_strategy(st.sampled_from(LEAF_SCHEMAS)),
    st.data(),
    st.randoms(use_true_random=True),
)
def test_compatible_change_accepts_previously_valid_values(
    root_schema, definition, draw_source, random
):
    old_schema = root_schema | {"$defs": {"D": definition}}
    new_schema = mutate_schema(draw_source.draw, old_schema)
    result = classify_input_change(old_schema, new_schema)
    event(result)
    if result in BLOCKING_VERDICTS:
        return
    old_validator = jsonschema_rs.validator_for(old_schema)
    new_validator = jsonschema_rs.validator_for(new_schema)
    for _ in range(100):
        value = generate_value(random, old_schema, old_schema)
        if old_validator.is_valid(value):
            assert new_validator.is_valid(value), (value, new_schema)
