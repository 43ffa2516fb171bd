"""Values read as people write them, and no two values read the same."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hitl.channels.cards.params import format_call, format_params
from hitl.channels.cards.reasons import BadReason, rejection_reason
from hitl.values import format_inline, format_side, format_value


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("A-100", "A-100"),
        ('Say "hi", Ana', 'Say "hi", Ana'),
        (42, "42"),
        ("42", "“42”"),
        ("007", "007"),
        ("", "(empty text)"),
        ("ana ", "“ana ”"),
        (None, "(none)"),
        ("(none)", "“(none)”"),
        (True, "yes"),
        ("yes", "“yes”"),
        ("a\u202e", "“a\\u{202e}”"),
        ("a\\u{202e}", "“a\\\\u{202e}”"),
        (["a", "b, c", 1], "[a, “b, c”, 1]"),
        ({"iban": "DE01", "tags": []}, "{iban: DE01, tags: (empty list)}"),
    ],
)
def test_a_value_has_quotes_only_where_it_could_be_misread(value, shown):
    assert format_value(value) == shown


PIECES = ["a", "1", " ", ", ", ": ", "“", "”", "\\", "n", "\n", "[", "]", "{", "}", "no", "(none)"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=3).map("".join)
VALUES = st.recursive(
    TEXTS | st.sampled_from([None, False, 1, 1.0]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(VALUES)
def test_no_text_can_pass_for_another_value(value):
    for format in (format_value, format_inline):
        assert format(format(value)) != format(value) or format(value) == value
    assert "\n" not in format_inline(value)


def test_no_name_or_value_can_pass_for_another_param():
    assert format_params({"a\ncents": 1, "b: 2, c": 3}) == "“a\\ncents”: 1\n“b: 2, c”: 3"
    assert format_call("pay", {"to": "x), wipe(", "n": 1}) == "pay(to: “x), wipe(”, n: 1)"


def test_the_sides_of_a_change_lose_their_quotes_unless_they_look_alike():
    sides = ['"paid"', '"a → b"', "90", None, json.dumps("é"), "•••••• (a new value)"]
    shown = ["paid", "“a → b”", "90", "(not set)", '"\\u00e9"', "•••••• (a new value)"]
    assert list(map(format_side, sides)) == shown


def test_a_preset_reason_and_typed_words_are_joined_as_sentences():
    assert rejection_reason("Too much.", " Try 20 ") == "Too much. Try 20"
    assert rejection_reason("Too much.", "") == "Too much."
    for preset, typed in (("", " "), ("Too much", "x" * 10_000)):
        with pytest.raises(BadReason):
            rejection_reason(preset, typed)
