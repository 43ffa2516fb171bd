import pytest

from hitl.app import external_schema
from hitl.channels.cards.edit_fields import build_edit_fields
from hitl.errors import InvalidInput
from tests.support.api import refused

REFUND = {
    "type": "object",
    "properties": {
        "cents": {"type": "integer", "minimum": 1},
        "note": {"type": ["string", "null"]},
        "speed": {"$ref": "#/definitions/a~1b"},
        "anything": True,
    },
    "required": ["cents"],
    "definitions": {"a/b": {"enum": ["slow", "fast"]}},
}


def test_params_and_edits_must_fit_the_schema(outsider):
    assert "cents" in refused(outsider.ask(params={}, schema=REFUND), 422, "invalid_params")
    asked = outsider.suspended(params={"cents": 80}, schema=REFUND)
    for wrong in {"cents": 0}, {"cents": "5"}, {"speed": "warp"}, {"unheard_of": 1}:
        assert next(iter(wrong)) in refused(outsider.edit(asked, **wrong), 422, "invalid_params")
    assert outsider.edit(asked, cents=5, speed="fast").status_code == 200
    assert outsider.claim(asked).json["params"] == {"cents": 5, "speed": "fast"}


def test_with_no_schema_an_edit_keeps_each_type(outsider):
    params = {"n": 1, "s": "a", "b": True, "l": [1], "o": {}, "z": None}
    asked = outsider.suspended(params=params)
    for wrong in {"n": True}, {"n": "1"}, {"s": None}, {"b": 1}, {"l": {}}, {"z": 0}, {"new": 1}:
        refused(outsider.edit(asked, **wrong), 422, "invalid_params")
    assert "whole number" in refused(outsider.edit(asked, n=1.5), 422, "invalid_params")
    assert outsider.edit(asked, n=15, l=["x"]).status_code == 200
    assert outsider.claim(asked).json["params"] == params | {"n": 15, "l": ["x"]}


@pytest.mark.parametrize("about", [{"maxLength": 2}, {"additionalProperties": False}, False])
def test_no_error_quotes_a_sensitive_value(outsider, about):
    card = "4242" if about == {"maxLength": 2} else {"4242": 1}
    schema = {"properties": {"card": about}}
    answer = outsider.ask(params={"card": card}, sensitive=["card"], schema=schema)
    assert "4242" not in refused(answer, 422, "invalid_params")


def doubling(times):
    steps = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(times)}
    return {"$ref": "#/$defs/d0", "$defs": steps | {f"d{times}": {}}}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "thing"},
        {"properties": {"migration_sql": {"pattern": "("}}},
        {"$ref": "#/nowhere"},
        {"properties": []},
        doubling(60),
        {"$ref": "#/$defs/0", "$defs": {n: {"$ref": f"#/$defs/{n + 1}"} for n in range(1500)}},
    ],
    ids=range(6),
)
def test_a_schema_that_cannot_be_used_is_refused(outsider, schema):
    refused(outsider.ask(schema=schema), 422, "invalid_schema")


def test_a_reference_is_never_followed_out_of_the_schema(outsider, tmp_path):
    (tmp_path / "ours.json").write_text("{}")
    schema = {"$ref": (tmp_path / "ours.json").as_uri()}
    assert "#/$defs/Name" in refused(outsider.ask(schema=schema), 422, "invalid_schema")


def test_a_recursive_schema_serves_unless_it_doubles_at_each_level():
    deep = {}
    for _ in range(30):
        deep = {"child": deep}
    tree = {"properties": {"child": {"$ref": "#"}, "other": {"$ref": "#"}}}
    external_schema.validate_params(tree, deep, [])
    with pytest.raises(InvalidInput, match="multiply"):
        external_schema.validate_params({"allOf": [tree, tree]}, deep, [])


def test_edit_forms_are_typed_by_the_schema_or_else_by_the_value():
    params = {"cents": 5, "note": None, "speed": "slow", "anything": "a", "on": True, "l": []}
    fields = build_edit_fields(external_schema.schema_for_editing(REFUND, params), params)
    assert {each.name: (each.kind, each.nullable) for each in fields} == {
        "cents": ("integer", False),
        "note": ("string", True),
        "speed": ("choice", False),
        "anything": ("string", False),
        "on": ("choice", False),
        "l": ("json", False),
    }
