"""The few blocks that we use, each within Slack's limits.

What anyone else wrote goes in as `plain` or as rich text, where Slack reads no mention, link or
formatting.
"""

import html
import unicodedata
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from slack_sdk.models.blocks import (
    Block,
    ContextBlock,
    InputBlock,
    MarkdownTextObject,
    Option,
    PlainTextInputElement,
    PlainTextObject,
    RichTextBlock,
    RichTextElementParts,
    RichTextPreformattedElement,
    RichTextQuoteElement,
    RichTextSectionElement,
    SectionBlock,
    StaticSelectElement,
)

from hitl.text import visible

TEXT_CHARS = 3000
INPUT = "value"
"""The action id of every input. The block's id tells them apart."""
REASON = "reason"


def plain(text: str) -> PlainTextObject:
    return PlainTextObject(text=visible(text), emoji=False)


def markup(text: str) -> MarkdownTextObject:
    """For our own words only."""
    return MarkdownTextObject(text=text, verbatim=True)


def escaped(text: str) -> str:
    return html.escape(visible(text), quote=False)


def label(words: str) -> Block:
    return ContextBlock(elements=[markup(f"*{words}*")])


def paragraphs(text: str) -> list[Block]:
    return [SectionBlock(text=plain(piece), expand=True) for piece in pieces(visible(text))]


def boxed(text: str) -> Block:
    """Like a code block in markup, except that nothing in the text can close it."""
    literal = RichTextElementParts.Text(text=visible(text))
    return RichTextBlock(elements=[RichTextPreformattedElement(elements=[literal])])


def quoted(text: str) -> Block:
    literal = RichTextElementParts.Text(text=visible(text))
    return RichTextBlock(elements=[RichTextQuoteElement(elements=[literal])])


def prose(text: str, *, bold: bool = False) -> Block:
    style = RichTextElementParts.TextStyle(bold=True) if bold else None
    literal = RichTextElementParts.Text(text=visible(text), style=style)
    return RichTextBlock(elements=[RichTextSectionElement(elements=[literal])])


def link(url: str, words: str) -> str:
    """Markup."""
    return f"<{escaped(url).replace('|', '%7C')}|{words}>"


def pieces(text: str, limit: int = TEXT_CHARS) -> Iterator[str]:
    """Each fits however Slack counts: escaped or not, in code points or UTF-16."""
    start = width = 0
    for position, char in enumerate(text):
        step = 5 if char in "<>&" else 2 if char > "\uffff" else 1
        # Cut from its neighbour, an emoji's joiner is spelled out.
        if char > "\x7f" and unicodedata.category(char) in ("Cf", "Mn"):
            step = max(step, len(visible(char)))
        if width + step > limit:
            yield text[start:position]
            start, width = position, 0
        width += step
    if start < len(text):
        yield text[start:]


def within(text: str, limit: int) -> str:
    """For titles and labels, which cannot go on in a second block."""
    first = next(pieces(text := visible(text), limit - 1), "")
    return text if first == text else f"{first}…"


def local_time(moment: datetime) -> str:
    """Markup that each reader sees in their own time zone."""
    fallback = f"{moment:%Y-%m-%d %H:%M} UTC"
    return f"<!date^{int(moment.timestamp())}^{{date_short_pretty}} at {{time}}|{fallback}>"


def reason_input(title: str, *, optional: bool, **element: Any) -> Block:
    return InputBlock(
        block_id=REASON,
        label=plain(title),
        optional=optional,
        element=PlainTextInputElement(action_id=INPUT, **element),
    )


def option(words: str, value: str) -> Option:
    words = within(words, 75) if len(visible(words)) > 75 else words
    return Option(text=plain(words), label=words, value=value)


def select(words_by_value: dict[str, str], chosen: str | None = None) -> StaticSelectElement:
    options = {value: option(words, value) for value, words in words_by_value.items()}
    return StaticSelectElement(
        action_id=INPUT, options=list(options.values()), initial_option=options.get(chosen or "")
    )
