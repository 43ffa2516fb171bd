"""A click, as the receiver stores it for a worker.

JOINED: Reads the presses and submitted dialogs that Slack sends.

JOINED: A param's field, as the Edit dialog shows it.

JOINED: The modals that a card's buttons open.

JOINED: What each press and each submitted dialog leads to: a click to record, or a dialog to show.
"""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel
from slack_sdk.models.blocks import (
    Block,
    CheckboxesElement,
    InputBlock,
    InputInteractiveElement,
    NumberInputElement,
    PlainTextInputElement,
)
from slack_sdk.models.views import View

from hitl import limits
from hitl.channels.cards import Card, Choice, read_card
from hitl.channels.cards.edit_fields import EditField, build_edit_fields
from hitl.channels.cards.params import clip, shorten_params
from hitl.channels.slack import render
from hitl.channels.slack.render import (
    INPUT_ACTION_ID,
    NEEDS_REASON,
    REASON_BLOCK_ID,
    SHOW_ALL,
    TEXT_CHARS,
    label,
    option,
    paragraphs,
    plain_text,
    reason_input,
    select,
    split_text,
    truncate,
)
from hitl.engine import Engine
from hitl.engine.reviews.clicks import UNKNOWN_REVIEW, Answer, validate_edit
from hitl.errors import InvalidInput, InvalidParams, NotFound
from hitl.schemas.enums import Finding, Vote
from hitl.schemas.requests import DecisionRequest, ResolutionRequest
from hitl.text import digest_of, json_safe


class ClickOrigin(BaseModel, frozen=True):
    """The card that was pressed. A dialog carries this along, since Slack does not."""

    review_id: str
    attempt: int | None = None
    edition: str | None = None
    """What the card said when it was pressed."""
    messages_seen: int = 0
    """How many of the user's waiting messages it showed."""
    channel: str | None = None
    ts: str | None = None
    response_url: str | None = None
    page: int = 0
    """Of the whole request: the next to be shown."""


class ClickSender(BaseModel, frozen=True, hide_input_in_errors=True):
    """What can still be read of a click once it has been handled."""

    origin: ClickOrigin
    user_id: str


class Click(ClickSender, frozen=True):
    occurrence: str
    """Slack's name for this one press or dialog."""
    is_outsider: bool
    """The payload itself says that they are of another workspace."""
    answer: Answer

    @property
    def click_id(self) -> str:
        """The same for every copy."""
        what = self.origin.review_id, self.answer.model_dump(mode="json")
        return digest_of([self.occurrence, self.user_id, *what])


_VOTES = {Choice.APPROVE: Vote.APPROVED, Choice.REJECT: Vote.REJECTED, Choice.EDIT: Vote.EDITED}
_FINDINGS = {
    Choice.IT_HAPPENED: Finding.SUCCEEDED,
    Choice.IT_DID_NOT_HAPPEN: Finding.FAILED,
    Choice.RUN_AGAIN: Finding.RETRY,
}


class Interaction(BaseModel, frozen=True):
    """The parts of Slack's payload that we use."""

    action: str
    is_submission: bool
    occurrence: str
    user_id: str
    is_outsider: bool
    may_be_outsider: bool = False
    """On Enterprise Grid, only `users.info` tells a colleague of another workspace from one."""
    origin: ClickOrigin
    entered: dict[str, str]
    """What was typed, picked or ticked, by block id."""
    trigger_id: str | None = None
    needs_reason: bool = False

    @property
    def typed(self) -> str:
        return self.entered.get(REASON_BLOCK_ID, "").strip()

    def click(self, choice: Choice, **fields: Any) -> Click:
        return Click(
            origin=self.origin,
            occurrence=self.occurrence,
            user_id=self.user_id,
            is_outsider=self.is_outsider,
            answer=self._answer(choice, {"reason": self.typed or None} | fields),
        )

    def _answer(self, choice: Choice, fields: dict[str, Any]) -> Answer:
        if choice in _VOTES:
            return DecisionRequest.parse({"decision": _VOTES[choice], **fields})
        return ResolutionRequest.parse(
            {"attempt": self.origin.attempt, "outcome": _FINDINGS[choice], **fields}
        )


def parse_interaction(payload: Any) -> Interaction | None:
    """None if it is not a press or a submission. Raises `InvalidInput` if it is not Slack's."""
    try:
        # The card itself is most of it, and is not read.
        payload = json_safe({name: part for name, part in payload.items() if name != "message"})
        reader = {"block_actions": _press, "view_submission": _submission}.get(payload["type"])
        if reader is None or (parts := reader(payload)) is None:
            return None
        user, team = payload["user"], (payload.get("team") or {}).get("id")
        is_elsewhere, on_grid = user.get("team_id", team) != team, bool(payload.get("enterprise"))
        return Interaction(
            user_id=user["id"],
            is_outsider=is_elsewhere and not on_grid,
            may_be_outsider=is_elsewhere and on_grid,
            **parts,
        )
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise InvalidInput("This is not an interaction payload as Slack sends them.") from None


def _press(payload: dict[str, Any]) -> dict[str, Any] | None:
    action, container = payload["actions"][0], payload.get("container", {})
    if action.get("type", "button") != "button":
        return None
    review_id, _, attempt = action["value"].partition(":")
    edition, _, messages_seen = action.get("block_id", "").partition(":")[2].partition(":")
    origin = ClickOrigin(
        review_id=review_id,
        attempt=attempt or None,
        edition=edition or None,
        messages_seen=messages_seen or 0,
        channel=container.get("channel_id") or payload.get("channel", {}).get("id"),
        ts=container.get("message_ts"),
        response_url=payload.get("response_url"),
    )
    return {
        "action": action["action_id"].removesuffix(NEEDS_REASON),
        "needs_reason": action["action_id"].endswith(NEEDS_REASON),
        "is_submission": False,
        "occurrence": action["action_ts"],
        "origin": origin,
        "entered": _entered(payload),
        "trigger_id": payload.get("trigger_id"),
    }


def _submission(payload: dict[str, Any]) -> dict[str, Any]:
    view = payload["view"]
    return {
        "action": view["callback_id"],
        "is_submission": True,
        "occurrence": view["id"],
        "origin": ClickOrigin.model_validate_json(view["private_metadata"]),
        "entered": _entered(view),
    }


def _entered(surface: dict[str, Any]) -> dict[str, str]:
    entered = {}
    for block_id, inputs in surface.get("state", {}).get("values", {}).items():
        entry = inputs.get(INPUT_ACTION_ID, {})
        picked = entry.get("selected_option") or (entry.get("selected_options") or [entry])[0]
        entered[block_id] = picked.get("value") or ""
    return entered


_BLOCK_ID_BYTES = 255


def field_block_id(field: EditField) -> str:
    return f"param:{field.name}"


def is_editable_in_slack(field: EditField) -> bool:
    """Whether Slack can show all of it, and send it back unharmed."""
    has_label = bool(field.name) and len(field_block_id(field).encode()) <= _BLOCK_ID_BYTES
    return has_label and field.is_legible and len(list(split_text(field.initial))) <= 1


def restore_whitespace(field: EditField, text: str) -> str:
    """Slack trims what a dialog sends, so this gives back the value's outer white space."""
    initial = field.initial
    if text == initial.strip():
        return initial
    if not (text and initial.strip()):
        return text
    if leading := initial.removesuffix(initial.lstrip()):
        text = leading + text.lstrip()
    if trailing := initial.removeprefix(initial.rstrip()):
        text = text.rstrip() + trailing
    return text


def field_block(field: EditField) -> Block:
    return InputBlock(
        block_id=field_block_id(field),
        label=plain_text(truncate(field.name, 200)),
        hint=plain_text(truncate(field.hint, 500)) if field.hint else None,
        optional=field.is_optional,
        element=_element(field),
    )


def _element(field: EditField) -> InputInteractiveElement:
    initial = field.initial or None
    if field.kind == "choice":
        return select(field.choices, initial)
    if field.kind in ("integer", "number"):
        return NumberInputElement(
            action_id=INPUT_ACTION_ID,
            is_decimal_allowed=field.kind == "number",
            initial_value=initial,
        )
    return PlainTextInputElement(
        action_id=INPUT_ACTION_ID,
        initial_value=initial,
        max_length=TEXT_CHARS,
        multiline=field.is_long,
    )


_TEMPLATE = "template"
_NO_RETRY = "do_not_retry"
# What is left of a reason once a template has gone before it.
_OWN_WORDS_CHARS = limits.REASON_CHARS - 100
_PAGE_BLOCKS = 16
_MOST_FIELDS = 90


class FormErrors(InvalidInput):
    """What is wrong with a dialog's fields, by their block ids."""

    def __init__(self, errors: dict[str, str]) -> None:
        super().__init__(" ".join(errors.values()))
        self.errors = errors


def reason_dialog(choice: Choice, card: Card, origin: ClickOrigin) -> dict[str, Any]:
    why = reason_input(render.reason_title(card), optional=False, multiline=True)
    return _modal(choice, choice.label, origin, [*_call_summary_blocks(card), why], choice.label)


def reject_dialog(
    card: Card, origin: ClickOrigin, templates: tuple[str, ...], typed: str
) -> dict[str, Any]:
    never = option("Do not retry", "yes")
    blocks = [
        *_call_summary_blocks(card),
        InputBlock(
            block_id=_TEMPLATE,
            label=plain_text("Reason"),
            optional=True,
            element=select({each: each for each in templates}),
        ),
        reason_input(
            "In your own words",
            optional=True,
            multiline=True,
            max_length=_OWN_WORDS_CHARS,
            initial_value=typed[:_OWN_WORDS_CHARS] or None,
        ),
        InputBlock(
            block_id=_NO_RETRY,
            label=plain_text("What next"),
            hint=plain_text("Refuses this tool until the user's next message."),
            optional=True,
            element=CheckboxesElement(action_id=INPUT_ACTION_ID, options=[never]),
        ),
    ]
    return _modal(Choice.REJECT, "Reject", origin, blocks, "Reject")


def parse_rejection(entered: dict[str, str]) -> dict[str, Any]:
    parts = entered.get(_TEMPLATE, "").strip(), entered.get(REASON_BLOCK_ID, "").strip()
    if not any(parts):
        raise FormErrors({REASON_BLOCK_ID: "Pick a reason or write one. The agent is told it."})
    reason = f"{parts[0].rstrip('.')}. {parts[1]}" if all(parts) else "".join(parts)
    return {"reason": reason, "do_not_retry": bool(entered.get(_NO_RETRY))}


def edit_dialog(
    card: Card, origin: ClickOrigin, fields: list[EditField], typed: str
) -> dict[str, Any]:
    offered = editable_fields(fields)
    blocks = [
        *paragraphs(f"This approves {card.tool} with your changes. Earlier votes are dropped."),
        *map(field_block, offered),
    ]
    if kept := [field.name for field in fields if field not in offered]:
        names = clip(", ".join(kept), 2000)
        blocks += paragraphs(f"Kept as they are, since Slack cannot edit them: {names}.")
    why = reason_input(
        render.reason_title(card), optional=not card.needs_reason, initial_value=typed or None
    )
    return _modal(Choice.EDIT, "Edit", origin, [*blocks, why], "Save and approve")


def editable_fields(fields: list[EditField]) -> list[EditField]:
    return [field for field in fields if is_editable_in_slack(field)][:_MOST_FIELDS]


def show_all_dialog(card: Card, origin: ClickOrigin) -> dict[str, Any]:
    """Page `origin.page`. Submitting it turns the page, which takes no call to Slack."""
    blocks = render.full_card_blocks(card)
    pages = [blocks[start : start + _PAGE_BLOCKS] for start in range(0, len(blocks), _PAGE_BLOCKS)]
    page = min(origin.page, len(pages) - 1)
    heading = [label(f"Page {page + 1} of {len(pages)}")] if len(pages) > 1 else []
    following = origin.model_copy(update={"page": page + 1})
    submit = "Next page" if page + 1 < len(pages) else None
    return _modal(render.SHOW_ALL, "The whole request", following, heading + pages[page], submit)


def _call_summary_blocks(card: Card) -> list[Block]:
    return paragraphs(f"{card.title}\n{shorten_params(card.params, 500)}")


def _modal(
    name: str, title: str, origin: ClickOrigin, blocks: list[Block], submit: str | None
) -> dict[str, Any]:
    return View(
        type="modal",
        callback_id=name,
        title=plain_text(title),
        submit=plain_text(submit) if submit else None,
        close=plain_text("Close"),
        private_metadata=origin.model_dump_json(),
        blocks=blocks,
    ).to_dict()


ACTIONS = frozenset({*Choice, SHOW_ALL})


@dataclass(frozen=True)
class Dialog:
    view: dict[str, Any]


def route_interaction(engine: Engine, sent: Interaction) -> Click | Dialog:
    """A plain Approve touches neither the database nor Slack."""
    if sent.action == SHOW_ALL:
        # An outsider's press is recorded, to be refused and audited like any other of theirs.
        if sent.is_outsider:
            return sent.click(Choice.REJECT)
        return Dialog(show_all_dialog(_card(engine, sent), sent.origin))
    choice = Choice(sent.action)
    if sent.is_submission:
        return _click_from_dialog(engine, sent, choice)
    if choice in (Choice.REJECT, Choice.EDIT) or (sent.needs_reason and not sent.typed):
        return _open_dialog(engine, sent, choice)
    return sent.click(choice)


def _open_dialog(engine: Engine, sent: Interaction, choice: Choice) -> Click | Dialog:
    card = _card(engine, sent)
    if sent.is_outsider or not card.is_open:
        # Neither can change, so the engine is sure to refuse this, and it will say why.
        return sent.click(Choice.REJECT if choice is Choice.EDIT else choice, reason="Too late.")
    if choice is Choice.REJECT:
        templates = engine.policies.for_tenant(card.tenant).rejection_reasons
        return Dialog(reject_dialog(card, sent.origin, templates, sent.typed))
    if choice is Choice.EDIT:
        return Dialog(edit_dialog(card, sent.origin, _fields(card), sent.typed))
    return Dialog(reason_dialog(choice, card, sent.origin))


def _click_from_dialog(engine: Engine, sent: Interaction, choice: Choice) -> Click:
    if choice is Choice.REJECT:
        return sent.click(choice, **parse_rejection(sent.entered))
    if choice is Choice.EDIT:
        return sent.click(choice, params=_parse_edit(engine, sent))
    if not sent.typed:
        raise InvalidInput("This needs a written reason.")
    return sent.click(choice)


def _parse_edit(engine: Engine, sent: Interaction) -> dict[str, Any]:
    """The changed params, checked now so that the errors can stand beside their fields."""
    fields = [each for each in _fields(_card(engine, sent)) if field_block_id(each) in sent.entered]
    changed, errors = {}, {}
    for field in fields:
        if field.is_changed_by(
            text := restore_whitespace(field, sent.entered[field_block_id(field)])
        ):
            try:
                changed[field.name] = field.parse(text)
            except InvalidInput as error:
                errors[field_block_id(field)] = str(error)
    try:
        validate_edit(engine, sent.origin.review_id, changed, sent.typed)
    except InvalidParams as invalid:
        blocks = {field.name: field_block_id(field) for field in fields}
        for path, why in invalid.problems.items():
            name = path.partition(".")[0]
            words = why if path in blocks else f"{path}: {why}"
            errors.setdefault(blocks.get(name, REASON_BLOCK_ID), truncate(words, 300))
    except InvalidInput:
        if not errors:
            raise
    if errors:
        raise FormErrors(errors)
    return changed


def _card(engine: Engine, sent: Interaction) -> Card:
    try:
        with engine.database.snapshot() as tx:
            return read_card(tx, engine, sent.origin.review_id)
    except sa.exc.NoResultFound:
        raise NotFound(UNKNOWN_REVIEW) from None


def _fields(card: Card) -> list[EditField]:
    return build_edit_fields(card.schema or {}, card.params, card.sensitive)
