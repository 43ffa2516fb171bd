import pytest

from hitl.cli.dev.fake_model import respond

SCHEMA = {
    "properties": {
        "order_id": {"type": "string", "examples": ["A-100"]},
        "cents": {"type": "integer", "examples": [8000]},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "tags": {"type": "array"},
    }
}
TOOLS = [{"name": "lookup", "input_schema": {}}, {"name": "refund", "input_schema": SCHEMA}]


def answer(*blocks):
    return respond({"tools": TOOLS, "messages": [{"role": "user", "content": blocks}]}).content


@pytest.mark.parametrize(
    ("message", "changed"),
    [
        ("Please REFUND, then lookup.", {}),
        ("refund order_id=007 cents=600", {"order_id": "007", "cents": 600}),
        ('refund note="too late" tags=[1,2]', {"note": "too late", "tags": [1, 2]}),
        ("refund note=12", {"note": "12"}),
        ("refund cents=NaN", {"cents": "NaN"}),
        ("refund cents=lots", {"cents": "lots"}),
    ],
)
def test_it_calls_the_first_tool_named_with_the_pairs_given_or_else_the_examples(message, changed):
    said, use = answer({"type": "text", "text": message})
    assert "Stand-in" in said["text"]
    assert use["name"] == "refund"
    assert use["input"] == {"order_id": "A-100", "cents": 8000} | changed


def test_a_message_that_names_no_tool_gets_their_names():
    (said,) = answer({"type": "text", "text": "Are refunds possible?"})
    assert "lookup, refund" in said["text"]


def test_it_ends_its_turn_by_repeating_the_result():
    (said,) = answer({"type": "tool_result", "content": "Rejected: refund less"})
    assert said["text"].endswith("Rejected: refund less")
