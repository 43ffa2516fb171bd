import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hitl import App
from hitl.errors import DefinitionError
from hitl.masks import (
    CARD_NUMBERS,
    mask_result,
    scrub,
    scrub_preview,
    secrets_in,
    secrets_in_result,
)
from hitl.text import MASK, truncate


def test_nested_values_and_numbers_of_three_characters_or_more_are_secrets():
    card = {"number": 41111111, "cvc": "123", "month": 12, "names": ["Ana Example", None, True]}
    found = secrets_in({"card": card, "to": "someone"}, ["card", "absent"])
    assert found == ["41111111", "123", "Ana Example"]


@pytest.mark.parametrize(
    ("secret", "text", "masked"),
    [
        ("4111 1111 1111 1112", "Use 4111111111111112.", "Use #."),
        ("4111111111111112", "Use 4111-1111\n1111.1112, then", "Use #, then"),
        ("de89 3704 0044", "IBAN:DE8937040044", "IBAN:#"),
        ("José Straße", "To JOSE STRASSE!", "To #!"),
        ("123456", "\uff11\uff12\uff13\u200b456", "#"),
        ("ana@example.com", "/?to=ana%40example.com&x", "/?to=#&x"),
        ("!@$%^&*(", "It is !@$%^&*( now", "It is # now"),
        ("hunter2!!", "It is hunter2!!", "It is #"),
        (
            "737",
            "CVV 737. cvv=737, (7 3 7) cvv:737 '737' a\\n737",
            "CVV #. cvv=#, (#) cvv:# '#' a\\n#",
        ),
        ("737", "1111,737,12/26 安全码737", "1111,#,12/26 安全码#"),
        ("737", "A-737 737-B wf_737 17370 a737f $1,737 737,000 737.50 0.737 7.37", None),
        ("12/26", "Expires 12-26, in 2012/26", "Expires #, in 2012/26"),
        ("90000", "$90,000.00 or 90 000, not 190,000", "$#.00 or #, not 190,000"),
        ("8500.5", "$8,500.50", "$#"),
        ("90000.0", "$90,000 a year", "$# a year"),
        ("Ana", "ANA has a banana", "# has a banana"),
    ],
)
def test_an_echo_is_masked_however_it_is_written_and_a_short_one_only_as_a_word(
    secret, text, masked
):
    assert scrub(text, [secret]) == (masked or text).replace("#", MASK)


def test_a_short_value_is_masked_where_it_is_joined_to_a_long_one():
    assert scrub("4111111111111112-737", ["4111111111111112", "737"]) == f"{MASK}-{MASK}"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Use 4242424242424242.", "Use #."),
        ("card4242-4242-4242-4242", "card#"),
        ("Order 1042 3782 822463 10005 123", "Order 1042 # 123"),
        ("4111 1111 1111 1111 5555 5555 5555 4444", "# #"),
        (truncate("Use 4242 4242 4242 4242", 18), "Use #\n[cut: 5 of 23 characters left out]"),
        ("4242424242424241 1767225600006 0.4242424242424242 +44 20 7946 0958", None),
        ("wf_ab4242424242424242cd on 2026-12-30 02:13:00", None),
    ],
)
def test_card_numbers_are_masked_without_being_known(text, masked):
    assert scrub(text, [CARD_NUMBERS]) == (masked or text).replace("#", MASK)


@pytest.mark.parametrize("piece", ["1", "1 ", "4444 ", "111111\n[cut", "a"])
def test_a_large_repetitive_text_is_masked(piece):
    """Any quadratic step would keep this from finishing."""
    secrets = [CARD_NUMBERS, "1" * 50_000 + "2", "a" * 50_000 + "b", "111", "hunter2"]
    text = piece * (200_000 // len(piece))
    assert scrub(f"{text}\n[cut] hunter2", secrets).endswith(f"[cut] {MASK}")


@pytest.mark.parametrize(
    ("result", "keys", "shown", "learnt"),
    [
        ({"a": [{"card": "4111", "n": 1}]}, ["card"], {"a": [{"card": MASK, "n": 1}]}, ["4111"]),
        ({"card": "4111", "n": 1}, True, MASK, ["4111"]),
        ('{"card": "41', ["card"], MASK, ['{"card": "41']),
        ('{"a": "Zed", "card": "4111"}', ["card"], MASK, ["4111"]),
        ('{"a": "Zed", "card": "4111"}', True, MASK, ["Zed", "4111"]),
        ({"CARD": "4111"}, ["Card"], {"CARD": MASK}, ["4111"]),
        ([{"text": '{"card": 4111}'}, "[1]"], ["card"], [{"text": MASK}, "[1]"], ["4111"]),
        ("Card: 4111, Zed", ["card"], MASK, ["Card: 4111, Zed", "4111"]),
        (None, True, None, []),
        ("4111", False, "4111", []),
    ],
)
def test_a_result_is_hidden_by_key_or_whole(result, keys, shown, learnt):
    assert (mask_result(result, keys), secrets_in_result(result, keys)) == (shown, learnt)


def test_a_secret_cannot_hide_a_previews_own_spelling_of_another_param():
    params = {"cents": 200000, "pin": "2000-00"}
    assert scrub_preview("Pay $2,000.00", ["2000-00"], params, ["pin"]) == "Pay $2,000.00"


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
    assert scrub(truncate("Card 4111111111111111", 15), ["4111111111111111"]).startswith(
        f"Card {MASK}\n[cut"
    )


def test_a_preview_masks_a_short_value_under_the_params_name():
    before = {"card": {"cvc": "123", "brand": "Visa"}}
    masked = scrub_preview(before, [], {"cvc": "123"}, ["cvc"])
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
