"""The few blocks that we use, each within Slack's limits.

What anyone else wrote goes in as `plain` or as rich text, where Slack reads no mention, link or
formatting.

JOINED: Slack's limit on all of a message's blocks together, which is in bytes, not characters.

JOINED: What a call will change, as passages of text that the card cuts and "Show all" does not.

JOINED: A card as a Slack message.
"""

import html
import json
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

from slack_sdk.models.blocks import (
    ActionsBlock,
    Block,
    ButtonElement,
    ContextBlock,
    DividerBlock,
    HeaderBlock,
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

from hitl.channels.cards import Card, Choice
from hitl.channels.cards.params import clip, format_call, format_params, shorten_params
from hitl.previews import FieldChange, MailPreview
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.schemas.resources import Sibling
from hitl.text import escape_invisible, single_line, to_json

TEXT_CHARS = 3000
INPUT_ACTION_ID = "value"
"""The action id of every input. The block's id tells them apart."""
REASON_BLOCK_ID = "reason"


def plain_text(text: str) -> PlainTextObject:
    return PlainTextObject(text=escape_invisible(text), emoji=False)


def mrkdwn(text: str) -> MarkdownTextObject:
    """For our own words only."""
    return MarkdownTextObject(text=text, verbatim=True)


def escape_mrkdwn(text: str) -> str:
    return html.escape(escape_invisible(text), quote=False)


def label(words: str) -> Block:
    return ContextBlock(elements=[mrkdwn(f"*{words}*")])


def paragraphs(text: str) -> list[Block]:
    return [
        SectionBlock(text=plain_text(piece), expand=True)
        for piece in split_text(escape_invisible(text))
    ]


def code_block(text: str) -> Block:
    """Like a code block in markup, except that nothing in the text can close it."""
    literal = RichTextElementParts.Text(text=escape_invisible(text))
    return RichTextBlock(elements=[RichTextPreformattedElement(elements=[literal])])


def quote_block(text: str) -> Block:
    literal = RichTextElementParts.Text(text=escape_invisible(text))
    return RichTextBlock(elements=[RichTextQuoteElement(elements=[literal])])


def rich_text_block(text: str, *, bold: bool = False) -> Block:
    style = RichTextElementParts.TextStyle(bold=True) if bold else None
    literal = RichTextElementParts.Text(text=escape_invisible(text), style=style)
    return RichTextBlock(elements=[RichTextSectionElement(elements=[literal])])


def link(url: str, words: str) -> str:
    """Markup."""
    return f"<{escape_mrkdwn(url).replace('|', '%7C')}|{words}>"


def split_text(text: str, limit: int = TEXT_CHARS) -> Iterator[str]:
    """Each fits however Slack counts: escaped or not, in code points or UTF-16."""
    start = width = 0
    for position, char in enumerate(text):
        step = 5 if char in "<>&" else 2 if char > "\uffff" else 1
        # Cut from its neighbour, an emoji's joiner is spelled out.
        if char > "\x7f" and unicodedata.category(char) in ("Cf", "Mn"):
            step = max(step, len(escape_invisible(char)))
        if width + step > limit:
            yield text[start:position]
            start, width = position, 0
        width += step
    if start < len(text):
        yield text[start:]


def truncate(text: str, limit: int) -> str:
    """For titles and labels, which cannot go on in a second block."""
    first = next(split_text(text := escape_invisible(text), limit - 1), "")
    return text if first == text else f"{first}…"


def local_time(moment: datetime) -> str:
    """Markup that each reader sees in their own time zone."""
    fallback = f"{moment:%Y-%m-%d %H:%M} UTC"
    return f"<!date^{int(moment.timestamp())}^{{date_short_pretty}} at {{time}}|{fallback}>"


def reason_input(title: str, *, optional: bool, **element: Any) -> Block:
    return InputBlock(
        block_id=REASON_BLOCK_ID,
        label=plain_text(title),
        optional=optional,
        element=PlainTextInputElement(action_id=INPUT_ACTION_ID, **element),
    )


def option(words: str, value: str) -> Option:
    words = truncate(words, 75) if len(escape_invisible(words)) > 75 else words
    return Option(text=plain_text(words), label=words, value=value)


def select(words_by_value: dict[str, str], chosen: str | None = None) -> StaticSelectElement:
    options = {value: option(words, value) for value, words in words_by_value.items()}
    return StaticSelectElement(
        action_id=INPUT_ACTION_ID,
        options=list(options.values()),
        initial_option=options.get(chosen or ""),
    )


# Slack does not document it, and refuses from about 13,200. It adds an id to each block first.
_MOST_BYTES = 12_000
_SHORTEST_CUT_CHARS = 40


def fits_in_message(blocks: list[dict[str, Any]]) -> bool:
    compact = json.dumps(blocks, ensure_ascii=False, separators=(",", ":"))
    return len(compact.encode(errors="replace")) <= _MOST_BYTES


def cut_to_fit(blocks: list[dict[str, Any]]) -> None:
    """Shortens the longest texts in place, and marks each cut. Markup is never cut."""
    literals = [(each, each["text"]) for each in _literals(blocks)]
    limit = max((len(text) for _, text in literals), default=0)
    while not fits_in_message(blocks) and limit > _SHORTEST_CUT_CHARS:
        limit = limit * 4 // 5
        for literal, text in literals:
            literal["text"] = min(text, clip(text, limit), key=len)


def _literals(part: Any) -> Iterator[dict[str, Any]]:
    if isinstance(part, dict) and part.get("type") in ("plain_text", "text"):
        yield part
    elif isinstance(part, dict | list):
        for child in part.values() if isinstance(part, dict) else part:
            yield from _literals(child)


_LINE_CHARS = 240


@dataclass(frozen=True)
class PreviewSection:
    label: str | None
    """In our own words."""
    text: str
    style: Literal["plain", "bold", "box", "quote"]
    room: int
    most_lines: int = 12

    @property
    def brief(self) -> str:
        """One long line does not crowd out those after it."""
        lines, kept, room = escape_invisible(self.text).split("\n"), [], self.room
        share = max(min(_LINE_CHARS, self.room), self.room // len(lines))
        for line in lines[: self.most_lines]:
            if room > 0:
                kept.append(clip(line, share))
                room -= len(kept[-1])
        if left_out := len(lines) - len(kept):
            kept.append(f"[cut: {left_out:,} more line{'s' * (left_out > 1)}]")
        return "\n".join(kept)

    @property
    def is_cut(self) -> bool:
        return self.brief != escape_invisible(self.text)

    def on_the_card(self) -> Iterator[Block]:
        if self.label:
            yield label(self.label)
        if self.style in ("box", "quote"):
            yield code_block(self.brief) if self.style == "box" else quote_block(self.brief)
        elif self.text:
            yield rich_text_block(self.brief, bold=self.style == "bold")

    def in_full(self) -> Iterator[Block]:
        if self.label:
            yield label(self.label)
        if self.style in ("box", "quote"):
            yield from map(
                code_block if self.style == "box" else quote_block,
                split_text(escape_invisible(self.text)),
            )
        else:
            yield from paragraphs(self.text)


def preview_sections(card: Card) -> list[PreviewSection]:
    """The most alarming first."""
    return [
        each for each in _all_preview_sections(card) if each.text.strip() or each.style == "plain"
    ]


def _all_preview_sections(card: Card) -> Iterator[PreviewSection]:
    if earlier := card.earlier:
        yield PreviewSection(earlier.title, earlier.remark, "plain", 300)
        yield PreviewSection(None, "\n".join(_changes(earlier.changes)), "box", 500)
    depiction = card.depiction
    yield PreviewSection(
        None, "\n".join(f"⚠️ {each}" for each in depiction.warnings), "bold", 600, 5
    )
    if card.preview_error:
        failure = f"⚠️ The preview failed, so judge this by its params. {card.preview_error}"
        yield PreviewSection(None, single_line(failure), "bold", 300)
    if depiction.summary.strip():
        yield PreviewSection(None, single_line(depiction.summary), "plain", 700)
    yield _before_and_after(depiction.changes)
    if statements := depiction.statements:
        is_told = all(each.summary in depiction.summary for each in statements)
        told = (f"{place}. {each.summary}" for place, each in enumerate(statements, 1))
        yield PreviewSection("SQL", "" if is_told else "\n".join(told), "plain", 400, 6)
        yield PreviewSection(None, "\n".join(each.text for each in statements), "box", 600, 15)
    if mail := depiction.mail:
        yield PreviewSection(
            f"A message to {mail.audience}", "\n".join(_headers(mail)), "plain", 1000
        )
        yield PreviewSection(None, mail.body, "quote", 600)


def _before_and_after(changes: Sequence[FieldChange]) -> PreviewSection:
    """With only one side given, nothing is known to be added or removed."""
    if all(each.after is None for each in changes):
        return PreviewSection("Before", "\n".join(_values(changes)), "box", 600)
    if all(each.before is None for each in changes):
        return PreviewSection("After", "\n".join(_values(changes)), "box", 600)
    unchanged = [each for each in changes if each.is_same]
    lines = [*_changes([each for each in changes if not each.is_same])]
    lines += ["Unchanged:"] * bool(unchanged) + [f"  {each}" for each in _values(unchanged)]
    return PreviewSection("Before → after", "\n".join(lines), "box", 800, 16)


def _changes(changes: Sequence[FieldChange]) -> Iterator[str]:
    for each in changes:
        if each.lines:
            yield f"{each.field or 'text'}:"
            yield from (f"{line.mark} {line.text}" for line in each.lines)
        else:
            yield _named(each, f"{each.before or '(none)'} → {each.after or '(none)'}")


def _values(changes: Sequence[FieldChange]) -> Iterator[str]:
    for each in changes:
        if each.lines:
            yield f"{each.field or 'text'}:"
            yield from (f"│ {line.text}" for line in each.lines)
        else:
            yield _named(each, each.before or each.after or "")


def _named(change: FieldChange, text: str) -> str:
    return f"{change.field}: {text}" if change.field else text


def _headers(mail: MailPreview) -> Iterator[str]:
    if mail.sender:
        yield single_line(f"From: {mail.sender}")
    for header, addresses in mail.recipients:
        yield single_line(f"{header}: {', '.join(addresses)}")
    yield single_line(f"Subject: {mail.subject}")


SHOW_ALL = "show_all"
NEEDS_REASON = ":reasoned"
"""Ends a button's action id, so that the receiver knows without asking the database."""

# About two screens of a phone.
_PARAMS_CHARS = 1500
_REPEATED_PARAMS_CHARS = 700
_FACT_CHARS = 600
_NOTICE_CHARS = 2000
_STATUS_CHARS = 300
_STATUS_LINES = 10
_SIBLING_CHARS = 160
_SIBLING_LINES = 5
_STYLES = {Choice.APPROVE: "primary", Choice.REJECT: "danger"}
_DUPLICATE_POST_NOTE = (
    "Slack did not confirm an earlier post of this card. If you see two, this one is up to date. "
    "The other approves nothing while it differs."
)


class _TextBudget(NamedTuple):
    """The shares of their usual lengths that a card's texts may have."""

    call: float
    """What is being decided: notices, the preview, the params, the other calls and the votes."""
    background: float


# A character takes up to four bytes, so a card may need less room to fit. Background goes first.
_TEXT_BUDGETS = (
    *(_TextBudget(1, share) for share in (1, 0.5)),
    *(_TextBudget(share, share / 4) for share in (1, 0.7, 0.5, 0.3, 0.15)),
)


def card_message(
    card: Card,
    url: str | None,
    *,
    heading: str | None = None,
    buttons: bool = True,
    repeated: bool = False,
) -> dict[str, Any]:
    """`url` is its page in the inbox. `heading` is markup."""
    to_inbox = [mrkdwn(link(url, "Open in the inbox"))] if url else []
    for room in _TEXT_BUDGETS:
        blocks = [
            HeaderBlock(text=plain_text(truncate(card.title, 150))),
            *_notices(card, room),
            *([SectionBlock(text=mrkdwn(heading))] if heading else []),
            *_target(card),
            *_body(card, url, room),
            *(_controls(card, url) if buttons and card.is_open else []),
            ContextBlock(
                block_id=card.review_id,
                elements=[*to_inbox, *map(plain_text, _small_print(card, repeated))],
            ),
        ]
        if fits_in_message(drawn := [block.to_dict() for block in blocks]):
            break
    params = ", ".join(f"{name}: {to_json(value)}" for name, value in card.params.items())
    alarm = "⚠️ " * bool(card.is_open and card.depiction.warnings)
    gist = truncate(f"{alarm}{card.title} ({params[:300] or 'no params'})", 300)
    return _fitted_body(" ".join(filter(None, [heading, escape_mrkdwn(gist)])), drawn)


def is_card_for(message: dict[str, Any], review_id: str) -> bool:
    return any(block.get("block_id") == review_id for block in message.get("blocks", []))


def message_body(text: str, blocks: list[Block]) -> dict[str, Any]:
    return _fitted_body(text, [block.to_dict() for block in blocks])


def _fitted_body(text: str, blocks: list[dict[str, Any]]) -> dict[str, Any]:
    """`text` is for notifications. Left alone, an update would read names in it as mentions."""
    cut_to_fit(blocks)
    return {"text": text, "blocks": blocks, "parse": "none"}


def full_card_blocks(card: Card) -> list[Block]:
    blocks = []
    for notice in card.notices:
        blocks += [label(notice.label), *paragraphs("\n\n".join(notice.texts))]
    blocks += _target(card)
    blocks += [block for each in preview_sections(card) for block in each.in_full()]
    blocks += [label("Params"), *paragraphs(format_params(card.params))]
    if card.siblings:
        blocks += [_siblings_label(card), *paragraphs(_listed(card.siblings))]
    for fact in card.facts:
        blocks += [label(fact.label), *paragraphs(fact.text)]
    return [*blocks, label("Status"), *paragraphs("\n".join(card.status))]


def _notices(card: Card, room: _TextBudget) -> Iterator[Block]:
    for notice in card.notices:
        yield SectionBlock(text=mrkdwn(f"⚠️ *{notice.label}*"))
        yield quote_block("\n\n".join(notice.shortened(int(_NOTICE_CHARS * room.call))))


def _target(card: Card) -> list[Block]:
    return [label("Target"), *paragraphs(card.target)] if card.target else []


def _body(card: Card, url: str | None, room: _TextBudget) -> Iterator[Block]:
    preview = [replace(each, room=int(each.room * room.call)) for each in preview_sections(card)]
    is_repeat = card.depiction.statements or card.depiction.mail
    params_chars = _REPEATED_PARAMS_CHARS if is_repeat else _PARAMS_CHARS
    params = shorten_params(card.params, int(params_chars * room.call))
    facts = [
        clip(escape_invisible(fact.text), int(_FACT_CHARS * room.background)) for fact in card.facts
    ]
    status = [clip(escape_invisible(line), int(_STATUS_CHARS * room.call)) for line in card.status]
    if (surplus := len(status) - _STATUS_LINES) > 0:
        status[:surplus] = [f"[cut: {surplus} earlier votes]"]
    whole = format_params(card.params), *(fact.text for fact in card.facts), *card.status

    for passage in preview:
        yield from passage.on_the_card()
    if preview:
        yield label("Params")
    yield code_block(params)
    yield ContextBlock(elements=list(_summary(card)))
    if siblings := _listed_briefly(card.siblings, int(_SIBLING_CHARS * room.call)):
        yield _siblings_label(card)
        yield from paragraphs(siblings)
    for fact, text in zip(card.facts, facts, strict=True):
        yield label(fact.label)
        yield from paragraphs(text)
    is_cut = [params, *facts, *status] != [escape_invisible(text) for text in whole] or any(
        each.shortened(int(_NOTICE_CHARS * room.call)) != list(map(escape_invisible, each.texts))
        for each in card.notices
    )
    is_cut = is_cut or room == _TEXT_BUDGETS[-1]  # `cut_to_fit` may yet shorten it.
    if is_cut or siblings != _listed(card.siblings) or any(each.is_cut for each in preview):
        yield _show_all_block(card, url)
    yield DividerBlock()
    if card.warning:
        yield from paragraphs(f"⚠ {card.warning}")
    yield from paragraphs("\n".join(status + ["Processing a click…"] * card.processing))


def _siblings_label(card: Card) -> Block:
    count = len(card.siblings)
    return label("1 other call runs with it" if count == 1 else f"{count} other calls run with it")


def _listed(siblings: Sequence[Sibling], room: int | None = None) -> str:
    return "\n".join(
        f"• {each.status_label}: {format_call(each.tool, each.params, room)}" for each in siblings
    )


def _listed_briefly(siblings: Sequence[Sibling], room: int) -> str:
    """Those with no card of their own are the last to be cut."""
    by_need = sorted(siblings, key=lambda each: each.approval_id is not None)
    kept, rest = by_need[:_SIBLING_LINES], by_need[_SIBLING_LINES:]
    shown = _listed([each for each in siblings if each in kept], room)
    if not rest:
        return shown
    counts = Counter(each.status_label for each in rest)
    tally = " ".join(f"{standing}: {count}." for standing, count in counts.items())
    return f"{shown}\n[cut: {len(rest)} more. {tally}]"


def _show_all_block(card: Card, url: str | None) -> Block:
    words = "*Some of this is cut.*"
    if url:
        words += f" {link(url, 'Read it all in the inbox')}."
    elif not card.is_open:
        what = (
            f"approvals show {card.review_id}"
            if card.attempt is None
            else f"calls show {card.call_id}"
        )
        words += f" Read it with `hitl {what}`."
    if not card.is_open:
        return SectionBlock(text=mrkdwn(words))
    button = ButtonElement(text=plain_text("Show all"), action_id=SHOW_ALL, value=card.review_id)
    return SectionBlock(text=mrkdwn(words), accessory=button)


def _summary(card: Card) -> Iterator[Any]:
    yield mrkdwn(f"*{card.risk_tier.title()} risk*")
    if card.requested_by:
        yield plain_text(f"Asked by {card.requested_by}")
    if card.expires_at:
        yield mrkdwn(f"Expires {local_time(card.expires_at)}")


def _controls(card: Card, url: str | None) -> Iterator[Block]:
    choices = card.choices
    if card.sign_in_demand:
        choices = (Choice.REJECT,)
        way = f" *{link(url, 'Approve it there')}*." if url else ""
        yield SectionBlock(text=mrkdwn(escape_mrkdwn(card.sign_in_demand) + way))
    yield reason_input(reason_title(card), optional=not card.needs_reason)
    about = card.review_id if card.attempt is None else f"{card.review_id}:{card.attempt}"
    shown = f":{len(card.waiting_messages)}" if card.waiting_messages else ""
    yield ActionsBlock(
        block_id=f"choices:{card.edition}{shown}",
        elements=[
            ButtonElement(
                text=plain_text(choice.label),
                action_id=choice + NEEDS_REASON * card.needs_reason,
                value=about,
                style=_STYLES.get(choice),
            )
            for choice in choices
        ],
    )


def reason_title(card: Card) -> str:
    if card.attempt is not None:
        return "What did you check? (required)"
    return "Reason (required)" if card.needs_reason else "Comment"


def _small_print(card: Card, repeated: bool) -> Iterator[str]:
    tenant = "" if card.tenant == DEFAULT_TENANT else f" · tenant {card.tenant}"
    # `hitl approvals` takes an approval's id, but `hitl calls resolve` the call's.
    call = "" if card.attempt is None else f" · {card.call_id}"
    yield f"{card.review_id}{call} · workflow {card.workflow_id}{tenant}"
    if repeated:
        yield _DUPLICATE_POST_NOTE
