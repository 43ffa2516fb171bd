import sys
import unicodedata

import pytest

from hitl.text import escape_invisible

# Formatting characters that have a glyph of their own.
SIGNS = "\u0600\u0601\u0602\u0603\u0604\u0605\u06dd\u070f\u0890\u0891\u08e2\U000110bd\U000110cd"
BLANKS = "\u034f\u115f\u1160\u3164\uffa0\u17b4\u2800\u200a\u2065\ufe00\ufe0f\U000e0100\U000e0fff"


def test_every_character_that_cannot_be_seen_is_spelled_out():
    every = map(chr, range(sys.maxunicode + 1))
    unseen = {
        each for each in every if unicodedata.category(each) in ("Cc", "Cf", "Cs", "Zl", "Zp")
    }
    for char in unseen - {"\n", "\t", *SIGNS} | {*BLANKS}:
        assert escape_invisible(f"a{char}1") == f"a\\u{{{ord(char):x}}}1"


@pytest.mark.parametrize(
    "text",
    [
        "❤\ufe0f 1\ufe0f\u20e3 👍🏽 👩\u200d👩\u200d👧 🏳\ufe0f\u200d🌈 🧑🏽\u200d⚕\ufe0f 🇫🇷",
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "می\u200cخواهم क्\u200dष שלום 한국어 葛\U000e0100城 e\u0301 10\u00a0€ 全\u3000角\n\t",  # noqa: RUF001
    ],
)
def test_ordinary_emoji_and_scripts_are_left_alone(text):
    assert escape_invisible(text) == text


def test_an_emoji_carries_no_hidden_message():
    assert escape_invisible("😀\ufe0f\ufe0f\U000e0100") == "😀\ufe0f\\u{fe0f}\\u{e0100}"
    assert escape_invisible("🏴\U000e0068\U000e007f") == "🏴\\u{e0068}\\u{e007f}"
    assert escape_invisible("😀\u200d\u200d😀") == "😀\\u{200d}\\u{200d}😀"
