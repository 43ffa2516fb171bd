import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hitl import App
from hitl.errors import DefinitionError
from hitl.masks import MASK, scrub, scrub_beside, secrets_in
from hitl.text import cut


def test_nested_values_and_numbers_of_six_characters_or_more_are_secrets():
    params = {"card": {"number": 41111111, "cvc": "123", "names": ["Ana Example"]}, "to": "someone"}
    assert secrets_in(params, ["card", "absent"]) == ["41111111", "Ana Example"]


@pytest.mark.parametrize(
    ("value", "masked"),
    [
        ("a 123456 b 123456", f"a {MASK} b {MASK}"),
        ("0123456789", f"0{MASK}"),
        ({"123456": [123456, 12345, True]}, {MASK: [MASK, 12345, True]}),
        ({"123456": 1, "456789": 2}, {MASK: 1, f"{MASK}•": 2}),
        (None, None),
    ],
)
def test_echoes_are_masked_in_text_keys_and_numbers_even_where_they_overlap(value, masked):
    assert scrub(value, ["123456", "456789"]) == masked


def test_a_secret_that_a_cut_goes_through_is_masked():
    assert scrub(cut("Card 4111111111111111", 15), ["4111111111111111"]).startswith(
        f"Card {MASK}\n[cut"
    )


def test_a_preview_masks_a_short_value_under_the_params_name():
    before = {"card": {"cvc": "123", "brand": "Visa"}}
    masked = scrub_beside(before, [], {"cvc": "123"}, ["cvc"])
    assert masked == {"card": {"cvc": MASK, "brand": "Visa"}}


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("ab\"'\\\né", min_size=6).map(lambda text: f"a{text}b"))
def test_however_it_is_quoted_nothing_of_it_is_left(secret):
    for quoted in (
        secret,
        repr(secret),
        json.dumps(secret),
        json.dumps(secret, ensure_ascii=False),
    ):
        assert scrub(f"<{quoted}>", [secret]).strip("<>\"'") == MASK


@pytest.mark.parametrize(
    ("names", "problem"), [("card", "must be a list"), (["crad"], "its params are: card")]
)
def test_a_mistake_in_sensitive_fails_at_start_up(names, problem):
    with pytest.raises(DefinitionError, match=f"Tool `pay`.*{problem}"):

        @App().tool(risk_tier="high", sensitive=names)
        def pay(card: str):
            """Pay."""
