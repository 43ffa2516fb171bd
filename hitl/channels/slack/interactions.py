"""Parses the button presses and dialogs that Slack sends, and builds the dialogs.

`route_interaction` turns each interaction into a `Click` to store or a `Dialog` to show.
"""

from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel
from slack_sdk.models.blocks import (
    Block,
    CheckboxesElement,
    InputBlock,
    InputInteractiveElement,
    NumberInputElement,
    Option,
    PlainTextInputElement,
    StaticSelectElement,
)
from slack_sdk.models.views import View

from hitl import limits
from hitl.channels.cards.edit_fields import EditField, build_edit_fields
from hitl.channels.cards.params import clip, shorten_params
from hitl.channels.slack import render
from hitl.channels.slack.render import (
    INPUT_ACTION_ID,
    REASON_BLOCK_ID,
    SHOW_ALL,
    ellipsize,
    paragraphs,
    plain_text,
    reason_input,
)
from hitl.engine import Engine
from hitl.engine.reviews.clicks import UNKNOWN_REVIEW, Answer
from hitl.engine.reviews.edit import validate_edit
from hitl.errors import InvalidInput, InvalidParams, NotFound
from hitl.records.reviews import ReviewKind
from hitl.schemas.requests import DecisionRequest, ResolutionRequest
from hitl.text import digest_of, escape_invisible, json_safe
from hitl.views import Card, Choice, read_card

Dialog = dict[str, Any]
"""The JSON of a modal view."""

ACTIONS = frozenset({*Choice, SHOW_ALL})

_TEMPLATE_BLOCK_ID = "template"
_NO_RETRY_BLOCK_ID = "do_not_retry"
_BLOCK_ID_BYTES = 255
_OPTION_CHARS = 75
# This leaves room for a template in front of the typed reason.
_TYPED_REASON_CHARS = limits.REASON_CHARS - 100
_BLOCKS_PER_PAGE = 16
_MAX_FIELDS = 90


class ClickOrigin(BaseModel, frozen=True):
    """Identifies the card that was pressed. A dialog carries it in its private metadata."""

    review_id: str
    attempt: int | None = None
    edition: str | None = None
    """The digest of what the card showed when it was pressed."""
    messages_seen: int = 0
    """The number of the user's waiting messages that the card showed."""
    channel: str | None = None
    ts: str | None = None
    response_url: str | None = None
    page: int = 0
    """The page that the "Show all" dialog shows next."""


class ClickSender(BaseModel, frozen=True, hide_input_in_errors=True):
    """The part of a stored click that is kept after the click has been handled."""

    origin: ClickOrigin
    user_id: str


class Click(ClickSender, frozen=True):
    """A reviewer's answer, as the receiver stores it for a worker."""

    occurrence: str
    """Slack's id for this one press or dialog."""
    is_outsider: bool
    """Whether the sender is known to belong to another workspace."""
    answer: Answer

    @property
    def click_id(self) -> str:
        """An id that stays the same however often Slack delivers this click."""
        answer = self.answer.model_dump(mode="json")
        return digest_of([self.occurrence, self.user_id, self.origin.review_id, answer])


class Interaction(BaseModel, frozen=True):
    """A button press or a submitted dialog, reduced to the parts that hitl uses."""

    action: str
    is_submission: bool
    occurrence: str
    user_id: str
    is_outsider: bool
    may_be_outsider: bool = False
    """Whether the sender is in another Enterprise Grid workspace, and so must be looked up."""
    origin: ClickOrigin
    inputs: dict[str, str]
    """The values that were typed, picked or ticked, by block id."""
    trigger_id: str | None = None
    needs_reason: bool = False

    @property
    def reason(self) -> str:
        return self.inputs.get(REASON_BLOCK_ID, "").strip()

    def to_click(self, choice: Choice, **fields: Any) -> Click:
        fields.setdefault("reason", self.reason or None)
        answer: Answer
        match choice.kind:
            case ReviewKind.APPROVAL:
                answer = DecisionRequest.parse({"decision": choice.vote, **fields})
            case ReviewKind.RESOLUTION:
                finding = {"attempt": self.origin.attempt, "outcome": choice.finding}
                answer = ResolutionRequest.parse(finding | fields)
        return Click(
            origin=self.origin,
            occurrence=self.occurrence,
            user_id=self.user_id,
            is_outsider=self.is_outsider,
            answer=answer,
        )


class FormErrors(InvalidInput):
    """Some of a dialog's fields are invalid. `errors` has a message for each, by block id."""

    def __init__(self, errors: dict[str, str]) -> None:
        super().__init__(" ".join(errors.values()))
        self.errors = errors


def parse_interaction(payload: Any) -> Interaction | None:
    """Returns a press or a submission, or None for another event. Raises if it is malformed."""
    try:
        # The card's message is most of the payload, and is not needed.
        payload = json_safe({name: part for name, part in payload.items() if name != "message"})
        parsers = {"block_actions": _parse_press, "view_submission": _parse_submission}
        parse = parsers.get(payload["type"])
        if parse is None or (parts := parse(payload)) is None:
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


def route_interaction(engine: Engine, sent: Interaction) -> Click | Dialog:
    """Returns the click to store or the dialog to show. A plain Approve needs no query."""
    if sent.action == SHOW_ALL:
        # An outsider's press is stored as a click, so that it is refused and audited.
        if sent.is_outsider:
            return sent.to_click(Choice.REJECT)
        return show_all_dialog(_read_card(engine, sent), sent.origin)
    choice = Choice(sent.action)
    if sent.is_submission:
        return _click_from_dialog(engine, sent, choice)
    if choice in (Choice.REJECT, Choice.EDIT) or (sent.needs_reason and not sent.reason):
        return _dialog_for_press(engine, sent, choice)
    return sent.to_click(choice)


def show_all_dialog(card: Card, origin: ClickOrigin) -> Dialog:
    """Returns page `origin.page` of the uncut card. Submitting the dialog turns the page."""
    blocks, size = render.full_card_blocks(card), _BLOCKS_PER_PAGE
    pages = [blocks[start : start + size] for start in range(0, len(blocks), size)]
    page = min(origin.page, len(pages) - 1)
    heading = [render.label(f"Page {page + 1} of {len(pages)}")] if len(pages) > 1 else []
    next_origin = origin.model_copy(update={"page": page + 1})
    submit = "Next page" if page + 1 < len(pages) else None
    return _modal(SHOW_ALL, "The whole request", next_origin, heading + pages[page], submit)


def _parse_press(payload: dict[str, Any]) -> dict[str, Any] | None:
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
        "action": action["action_id"].removesuffix(render.NEEDS_REASON),
        "needs_reason": action["action_id"].endswith(render.NEEDS_REASON),
        "is_submission": False,
        "occurrence": action["action_ts"],
        "origin": origin,
        "inputs": _parse_inputs(payload),
        "trigger_id": payload.get("trigger_id"),
    }


def _parse_submission(payload: dict[str, Any]) -> dict[str, Any]:
    view = payload["view"]
    return {
        "action": view["callback_id"],
        "is_submission": True,
        "occurrence": view["id"],
        "origin": ClickOrigin.model_validate_json(view["private_metadata"]),
        "inputs": _parse_inputs(view),
    }


def _parse_inputs(payload_or_view: dict[str, Any]) -> dict[str, str]:
    inputs = {}
    for block_id, actions in payload_or_view.get("state", {}).get("values", {}).items():
        entry = actions.get(INPUT_ACTION_ID, {})
        picked = entry.get("selected_option") or (entry.get("selected_options") or [entry])[0]
        inputs[block_id] = picked.get("value") or ""
    return inputs


def _read_card(engine: Engine, sent: Interaction) -> Card:
    try:
        with engine.database.snapshot() as tx:
            return read_card(tx, engine, sent.origin.review_id)
    except sa.exc.NoResultFound:
        raise NotFound(UNKNOWN_REVIEW) from None


def _click_from_dialog(engine: Engine, sent: Interaction, choice: Choice) -> Click:
    if choice is Choice.REJECT:
        no_retry = bool(sent.inputs.get(_NO_RETRY_BLOCK_ID))
        return sent.to_click(choice, reason=_rejection_reason(sent), do_not_retry=no_retry)
    if choice is Choice.EDIT:
        return sent.to_click(choice, params=_parse_edit(engine, sent))
    if not sent.reason:
        raise InvalidInput("This needs a written reason.")
    return sent.to_click(choice)


def _rejection_reason(sent: Interaction) -> str:
    template, typed = sent.inputs.get(_TEMPLATE_BLOCK_ID, "").strip(), sent.reason
    if not (template or typed):
        raise FormErrors({REASON_BLOCK_ID: "Pick a reason or write one. The agent is told it."})
    return f"{template.rstrip('.')}. {typed}" if template and typed else template or typed


def _parse_edit(engine: Engine, sent: Interaction) -> dict[str, Any]:
    """Returns the changed params. It validates them now, so errors show beside their fields."""
    fields = _edit_fields(_read_card(engine, sent))
    fields = [field for field in fields if _block_id(field) in sent.inputs]
    changed, errors = {}, {}
    for field in fields:
        text = _restore_whitespace(field.initial, sent.inputs[_block_id(field)])
        if field.is_changed_by(text):
            try:
                changed[field.name] = field.parse(text)
            except InvalidInput as error:
                errors[_block_id(field)] = str(error)
    try:
        validate_edit(engine, sent.origin.review_id, changed, sent.reason)
    except InvalidParams as invalid:
        block_ids = {field.name: _block_id(field) for field in fields}
        for path, problem in invalid.problems.items():
            block_id = block_ids.get(path.partition(".")[0], REASON_BLOCK_ID)
            text = problem if path in block_ids else f"{path}: {problem}"
            errors.setdefault(block_id, ellipsize(text, 300))
    except InvalidInput:
        if not errors:
            raise
    if errors:
        raise FormErrors(errors)
    return changed


def _restore_whitespace(initial: str, text: str) -> str:
    """Puts the initial value's outer whitespace back on a text, since Slack trims its inputs."""
    if text == initial.strip():
        return initial
    if not (text and initial.strip()):
        return text
    if leading := initial.removesuffix(initial.lstrip()):
        text = leading + text.lstrip()
    if trailing := initial.removeprefix(initial.rstrip()):
        text = text.rstrip() + trailing
    return text


def _dialog_for_press(engine: Engine, sent: Interaction, choice: Choice) -> Click | Dialog:
    card = _read_card(engine, sent)
    if sent.is_outsider or not card.is_open:
        # The engine is certain to refuse such a click, and its refusal tells the sender why.
        return sent.to_click(Choice.REJECT if choice is Choice.EDIT else choice, reason="Too late.")
    reason_title = render.KindTexts.of(card).reason_title
    if choice is Choice.EDIT:
        typed = sent.reason or None
        reason = reason_input(reason_title, optional=not card.needs_reason, initial_value=typed)
        return _modal(choice, "Edit", sent.origin, [*_edit_form(card), reason], "Save and approve")
    blocks = paragraphs(f"{card.title}\n{shorten_params(card.params, 500)}")
    if choice is Choice.REJECT:
        templates = engine.policies.for_tenant(card.tenant).rejection_reasons
        blocks += _rejection_form(templates, sent.reason)
    else:
        blocks.append(reason_input(reason_title, optional=False, multiline=True))
    return _modal(choice, choice.label, sent.origin, blocks, choice.label)


def _rejection_form(templates: tuple[str, ...], typed: str) -> list[Block]:
    no_retry = _option("Do not retry", "yes")
    return [
        InputBlock(
            block_id=_TEMPLATE_BLOCK_ID,
            label=plain_text("Reason"),
            optional=True,
            element=_select({template: template for template in templates}),
        ),
        reason_input(
            "In your own words",
            optional=True,
            multiline=True,
            max_length=_TYPED_REASON_CHARS,
            initial_value=typed[:_TYPED_REASON_CHARS] or None,
        ),
        InputBlock(
            block_id=_NO_RETRY_BLOCK_ID,
            label=plain_text("What next"),
            hint=plain_text("Refuses this tool until the user's next message."),
            optional=True,
            element=CheckboxesElement(action_id=INPUT_ACTION_ID, options=[no_retry]),
        ),
    ]


def _edit_form(card: Card) -> list[Block]:
    fields = _edit_fields(card)
    offered = [field for field in fields if _is_editable_in_slack(field)][:_MAX_FIELDS]
    blocks = paragraphs(f"This approves {card.tool} with your changes. Earlier votes are dropped.")
    blocks += map(_field_block, offered)
    if kept := [field.name for field in fields if field not in offered]:
        names = clip(", ".join(kept), 2000)
        blocks += paragraphs(f"Kept as they are, since Slack cannot edit them: {names}.")
    return blocks


def _edit_fields(card: Card) -> list[EditField]:
    return build_edit_fields(card.schema or {}, card.params, card.sensitive)


def _block_id(field: EditField) -> str:
    return f"param:{field.name}"


def _is_editable_in_slack(field: EditField) -> bool:
    """Returns whether Slack can show the field's whole value and send it back unchanged."""
    has_label = bool(field.name) and len(_block_id(field).encode()) <= _BLOCK_ID_BYTES
    return has_label and field.is_legible and len(list(render.split_text(field.initial))) <= 1


def _field_block(field: EditField) -> Block:
    return InputBlock(
        block_id=_block_id(field),
        label=plain_text(ellipsize(field.name, 200)),
        hint=plain_text(ellipsize(field.hint, 500)) if field.hint else None,
        optional=field.is_optional,
        element=_field_element(field),
    )


def _field_element(field: EditField) -> InputInteractiveElement:
    if field.kind == "choice":
        return _select(field.choices, field.initial)
    shared: dict[str, Any] = {"action_id": INPUT_ACTION_ID, "initial_value": field.initial or None}
    if field.kind in ("integer", "number"):
        return NumberInputElement(is_decimal_allowed=field.kind == "number", **shared)
    return PlainTextInputElement(max_length=render.TEXT_CHARS, multiline=field.is_long, **shared)


def _select(labels: dict[str, str], chosen: str = "") -> StaticSelectElement:
    options = {value: _option(label, value) for value, label in labels.items()}
    return StaticSelectElement(
        action_id=INPUT_ACTION_ID,
        options=list(options.values()),
        initial_option=options.get(chosen),
    )


def _option(label: str, value: str) -> Option:
    if len(escape_invisible(label)) > _OPTION_CHARS:
        label = ellipsize(label, _OPTION_CHARS)
    return Option(text=plain_text(label), label=label, value=value)


def _modal(
    action: str, title: str, origin: ClickOrigin, blocks: list[Block], submit: str | None
) -> Dialog:
    return View(
        type="modal",
        callback_id=action,
        title=plain_text(title),
        submit=plain_text(submit) if submit else None,
        close=plain_text("Close"),
        private_metadata=origin.model_dump_json(),
        blocks=blocks,
    ).to_dict()
