import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hitl.previews import (
    DiffMark,
    FieldChange,
    MailPreview,
    RenderedPreview,
    diff_values,
    render_preview,
)
from hitl.text import MASK, same_json


def diff(before, after):
    (change,) = diff_values(before, after)
    return [f"{line.mark}{line.text}" for line in change.lines]


def test_nested_values_are_compared_by_path():
    before = {
        "payee": {"iban": "DE1", "name": "Ana"},
        "items": [{"n": 1}],
        "tags": ["a"],
        "x": None,
    }
    after = {"payee": {"iban": "DE2", "name": "Ana"}, "items": [{"n": 2}], "tags": [], "a.b": {}}
    assert diff_values(before, after) == (
        FieldChange("payee.iban", '"DE1"', '"DE2"'),
        FieldChange("payee.name", '"Ana"', '"Ana"'),
        FieldChange("items[0].n", "1", "2"),
        FieldChange("tags", '["a"]', "[]"),
        FieldChange("x", "null", None),
        FieldChange('"a.b"', None, "{}"),
    )
    assert diff_values(None, {"a": {"b": 1}}) == (FieldChange("a.b", None, "1"),)
    assert diff_values(5, None) == (FieldChange("", "5", None),)
    assert diff_values(None, None) == diff_values({}, {}) == ()


KEYS = st.sampled_from(["a", "b", "a.b", "", '"a"', "a[0]"])
VALUES = st.recursive(
    st.sampled_from([None, 1, 1.0, "1", True, "true", "", "a\n", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=200, deadline=None)
@given(VALUES, VALUES)
@example({"a.b": 1}, {"a": {"b": 1}})
@example({"a": {}}, {"a": []})
@example({"a": {}}, {})
@example({}, None)
@example([[{"a": 1, "b": 2}]], [[{"b": 2, "a": 1}]])
def test_values_read_the_same_only_if_they_are(before, after):
    changes = diff_values(before, after)
    assert all(each.is_same for each in changes) == same_json(before, after)
    assert len({each.field for each in changes}) == len(changes)


def test_text_that_only_looks_the_same_is_spelled_out():
    assert diff_values("é", "e\u0301") == (FieldChange("", '"\\u00e9"', '"e\\u0301"'),)
    assert diff("a\nb", "a \nb") == ["-a", "+a␣", " b"]


def test_long_text_is_a_diff_with_gaps():
    lines = [f"line {n}" for n in range(20)]
    assert diff("\n".join(lines), "\n".join([*lines[:9], "new", *lines[10:]])) == [
        "…7 unchanged lines",
        *(" line 7", " line 8", "-line 9", "+new", " line 10", " line 11"),
        "…8 unchanged lines",
    ]
    assert diff(None, "a\nb") == ["+a", "+b"]
    assert diff(lines, ["first", *lines]) == [
        '+"first"',
        ' "line 0"',
        ' "line 1"',
        "…18 unchanged lines",
    ]


def test_one_long_line_shows_each_change_among_its_words():
    filler = "and so it goes on " * 20
    text = f"{filler}pay {{}} now {filler}to {{}}."
    assert diff(text.format(500, "Ana"), text.format(900, "Eve")) == [
        "…339 unchanged characters",
        "-on and so it goes on pay 500 now and so it goes on and so",
        "+on and so it goes on pay 900 now and so it goes on and so",
        "…310 unchanged characters",
        "-goes on and so it goes on to Ana.",
        "+goes on and so it goes on to Eve.",
    ]


def test_a_diff_too_costly_to_be_exact_still_holds_every_change():
    chance = random.Random(1)
    old, new = ([str(chance.randrange(150)) for _ in range(40_000)] for _ in range(2))
    (change,) = diff_values("\n".join(old), "\n".join(new))
    rebuilt, place = [], 0
    for line in change.lines:
        count = int(line.text.split()[0].replace(",", "")) if line.mark is DiffMark.GAP else 1
        if line.mark is DiffMark.ADDED:
            rebuilt.append(line.text)
            continue
        rebuilt += old[place : place + count] * (line.mark is not DiffMark.REMOVED)
        place += count
    assert rebuilt == new


def test_no_depth_is_too_much():
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert not diff_values(deep, [deep])[0].is_same
    assert (
        render_preview({"to": deep, "subject": "Hi", "body": "Hi", "old": deep, "new": 1})
        == RenderedPreview()
    )


@pytest.mark.parametrize(
    ("params", "field"),
    [
        ({"old": 1, "new": 2}, "value"),
        ({"before": {"n": 1}, "after": {"n": 2}}, "n"),
        ({"path": "a.txt", "old_text": 1, "new_text": 2}, "text"),
        ({"unitPriceBefore": 1, "unitPriceAfter": 2}, "unit_price"),
    ],
)
def test_a_pair_of_params_is_a_change_unless_a_hook_says_what_changes(params, field):
    assert render_preview(params) == RenderedPreview(
        f"Changes {field}.", (FieldChange(field, "1", "2"),)
    )
    assert render_preview(
        params, {"summary": "Hi", "before": None, "after": None}
    ) == RenderedPreview("Hi")


def test_two_masks_are_not_said_to_be_the_same():
    (change,) = render_preview({"old_pin": MASK, "new_pin": MASK}).changes
    assert "may differ" in change.after


def test_a_message_is_a_mail_with_every_recipient_counted():
    depiction = render_preview(
        {
            "to": '"Doe, Jo" <jo@example.com>, ben@example.com',
            "cc": None,
            "bcc_emails": ["c@example.com; d@example.com e@example.com"],
            "from": "shop@example.com",
            "subject": "Your\norder",
            "body": "Hello",
        }
    )
    assert depiction.mail == MailPreview(
        (
            ("To", ('"Doe, Jo" <jo@example.com>', "ben@example.com")),
            ("Bcc", ("c@example.com", "d@example.com", "e@example.com")),
        ),
        "Your\norder",
        "Hello",
        "shop@example.com",
    )
    assert depiction.summary == "A message to 5 recipients: “Your order”."


def test_a_mail_hides_neither_a_second_body_nor_that_recipients_are_masked():
    message = {"recipients": ["a@example.com"], "subject": "Hi", "text": "One", "html": "<b>Two"}
    assert render_preview(message).mail.body == "[text]\nOne\n\n[html]\n<b>Two"
    assert render_preview(message | {"bcc": MASK}).mail.audience == "1 recipient, and masked ones"
    assert render_preview(message | {"recipients": MASK}).mail.audience == "masked recipients"
    assert render_preview({"to": "DE12", "message": "Rent"}).mail is None
