import jsonschema
import pytest

from scheduler.engines.schemas.closing import closed

A, B = ({"type": "object", "properties": {name: {"type": "integer"}}} for name in "ab")
NAMED = {"$defs": {"A": A, "B": B}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (A, {"a": 1}),
        (A | {"required": ["a", "c"]}, {"a": 1, "c": 2}),
        ({"anyOf": [A, B]}, {"b": 1}),
        (NAMED | {"$ref": "#/$defs/A"}, {"a": 1}),
        (NAMED | {"allOf": [{"$ref": "#/$defs/A"}]}, {"a": 1}),
        (NAMED | {"allOf": [{"$ref": "#/$defs/A"}, B]}, {"a": 1, "b": 2}),
        (A | {"anyOf": [B, {"required": ["a"]}]}, {"a": 1, "b": 2}),
        ({"properties": {"properties": {"$ref": "#"}}}, {"properties": {}}),
    ],
)
def test_named_keys_stay_allowed_and_others_are_barred(schema, value):
    validator = jsonschema.Draft202012Validator(closed(schema))
    assert validator.is_valid(value) and not validator.is_valid(value | {"z": 1})


def test_an_object_in_a_list_is_closed_too():
    assert closed({"items": A}) == {"items": A | {"additionalProperties": False}}


@pytest.mark.parametrize("schema", [{"type": "object"}, A | {"additionalProperties": True}])
def test_an_object_that_is_meant_to_be_open_stays_so(schema):
    assert closed(schema) == schema
