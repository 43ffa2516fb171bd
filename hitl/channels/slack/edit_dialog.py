"""Edits a call in two views: a form, and on top of it a preview that the editor must confirm.

The preview's metadata holds only the id of a draft, which `hitl.views.edits` explains. Closing
the preview returns to the form, with all that was typed.
"""

import time
from functools import partial
from typing import Any

from slack_sdk.models.blocks import (
    Block,
    InputBlock,
    InputInteractiveElement,
    NumberInputElement,
    PlainTextInputElement,
)

from hitl.audit import Actor
from hitl.channels.cards.edit_fields import (
    EditField,
    build_edit_fields,
    errors_by_field,
    parse_edit,
)
from hitl.channels.slack import dialogs, render
from hitl.channels.slack.client import SlackClient, SlackRefused
from hitl.channels.slack.dialogs import Dialog
from hitl.channels.slack.interactions import Click, ClickOrigin, FormErrors, Interaction
from hitl.channels.slack.render import (
    INPUT_ACTION_ID,
    REASON_BLOCK_ID,
    ellipsize,
    paragraphs,
    plain_text,
)
from hitl.channels.timer_thread import TimerThread
from hitl.errors import Conflict, DatabaseUnavailable, InvalidParams
from hitl.jobs import RetryLater
from hitl.schemas.enums import Via
from hitl.text import clip
from hitl.views import Card, Choice
from hitl.views.edits import EditPreview, confirm_edit, preview_edit, read_edit_preview

CONFIRM_EDIT = "confirm_edit"

HOOK_WAIT_SECONDS = 1.0
"""How long a submitted form waits for the preview hook. A slower preview is shown when ready."""
_SECONDS_TO_ANSWER = 0.5
_POLL_SECONDS = 0.5
_UPDATE_RETRIES = 5

_FIELD_PREFIX = "field:"
# A dialog that 0.1.0 opened has one input for each param, with JSON for all but these kinds.
_OLD_FIELD_PREFIX = "param:"
_OLD_KINDS = ("choice", "string", "integer", "number")
_BLOCK_ID_BYTES = 255
_MAX_FIELDS = 90
_PENDING = (
    "The preview is being made, and will appear here. Nothing has changed yet. "
    "If it does not appear, go back and ask for it again."
)


class EditDialog:
    """Shows the form and the preview, and turns a confirmed preview into a click."""

    def __init__(self, slack: SlackClient) -> None:
        self._slack, self._engine = slack, slack.engine
        self._timer = TimerThread()

    def route(self, sent: Interaction, deadline: float) -> Click | Dialog:
        """Handles a step of an edit in Slack. Returns a click to store, or a dialog to show.

        `deadline` is the `time.monotonic` value by which Slack needs the answer.
        """
        if sent.action == CONFIRM_EDIT:
            review_id, draft_id = sent.origin.review_id, sent.origin.draft_id or ""
            edit = confirm_edit(self._engine, review_id, draft_id, self._editor(sent))
            return sent.to_click(Choice.EDIT, params=edit.params, reason=edit.reason)
        card = dialogs.pressed_card(self._engine, sent)
        if sent.is_submission:
            return self._preview(sent, card, deadline)
        return dialogs.click_to_refuse(sent, card, Choice.REJECT) or _form(sent, card)

    def _editor(self, sent: Interaction) -> Actor:
        return Actor(self._slack.users.email_of(sent), Via.SLACK, account=sent.user_id)

    def _preview(self, sent: Interaction, card: Card, deadline: float) -> Dialog:
        editor, blocks = self._editor(sent), _submitted_fields(card, sent)
        fields = list(blocks.values())
        typed = {
            field.name: _restore_whitespace(field.initial, sent.inputs[block_id])
            for block_id, field in blocks.items()
        }
        if not card.is_open:
            raise Conflict(f"This is already closed. {' '.join(card.status)}")
        try:
            changed = parse_edit(fields, card.params, typed)
            preview = preview_edit(self._engine, card.review_id, editor, changed, sent.reason)
        except InvalidParams as invalid:
            block_ids = {field.name: block_id for block_id, field in blocks.items()}
            errors = errors_by_field(fields, invalid.problems).items()
            raise FormErrors({block_ids.get(at, REASON_BLOCK_ID): e for at, e in errors}) from None
        origin = sent.origin.model_copy(update={"draft_id": preview.draft_id})
        if preview.is_pending:
            wait = min(HOOK_WAIT_SECONDS, deadline - _SECONDS_TO_ANSWER - time.monotonic())
            preview = self._read(origin, editor, wait)
        if preview.is_pending:
            self._update_later(origin, editor, _UPDATE_RETRIES)
        return preview_view(preview, origin)

    def _read(self, origin: ClickOrigin, editor: Actor, wait: float = 0) -> EditPreview:
        draft_id = str(origin.draft_id)
        return read_edit_preview(self._engine, origin.review_id, draft_id, editor, wait=wait)

    def _update_later(self, origin: ClickOrigin, editor: Actor, retries: int) -> None:
        self._timer.set(_POLL_SECONDS, partial(self._update, origin, editor, retries))

    def _update(self, origin: ClickOrigin, editor: Actor, retries: int) -> None:
        """Replaces the waiting dialog with the edit's preview, once the preview hook has ended."""
        try:
            if (preview := self._read(origin, editor)).is_pending:
                self._update_later(origin, editor, retries)
                return
            view = preview_view(preview, origin)
            self._slack.api.write("views.update", external_id=preview.draft_id, view=view)
        except Conflict:  # The editor went back, and a newer draft has replaced this one.
            return
        except (SlackRefused, RetryLater, DatabaseUnavailable):
            # Slack also refuses the update if it has not yet shown the pending view.
            if not retries:
                raise
            self._update_later(origin, editor, retries - 1)


def preview_view(preview: EditPreview, origin: ClickOrigin) -> Dialog:
    """Returns the view of an edit's preview. It can be submitted only once that is complete."""
    if preview.is_pending:
        blocks, submit = paragraphs(_PENDING), None
    else:
        blocks, submit = render.edit_preview_blocks(preview), "Confirm"
    view = dialogs.modal(CONFIRM_EDIT, "Check your edit", origin, blocks, submit, "Back")
    # Slack does not tell the id of a view that an answer pushes, so this names it for an update.
    return view | {"external_id": preview.draft_id}


def refusal_view(origin: ClickOrigin, text: str) -> Dialog:
    """Returns the view that replaces a preview whose confirmation failed."""
    blocks = paragraphs(clip(text, 1000))
    return dialogs.modal(CONFIRM_EDIT, "Edit not confirmed", origin, blocks, None, "Back")


def _form(sent: Interaction, card: Card) -> Dialog:
    fields = _edit_fields(card)
    offered = [field for field in fields if _is_editable_in_slack(field)][:_MAX_FIELDS]
    summary = ellipsize(card.rendered_preview.summary.strip() or card.title, 300)
    blocks = paragraphs(f"{summary}\nNothing changes until you have seen and confirmed a preview.")
    blocks += map(_field_block, offered)
    if kept := [field.label for field in fields if field not in offered]:
        names = clip(", ".join(kept), 2000)
        blocks += paragraphs(f"Kept as they are, since Slack cannot edit them: {names}.")
    blocks.append(dialogs.comment_input(card, sent))
    return dialogs.modal(Choice.EDIT, "Edit", sent.origin, blocks, "Preview")


def _edit_fields(card: Card) -> list[EditField]:
    return build_edit_fields(card.schema or {}, card.params, card.sensitive)


def _submitted_fields(card: Card, sent: Interaction) -> dict[str, EditField]:
    """Returns the fields of a submitted form by their block ids, in the form's order."""
    fields = {field.name: field for field in _edit_fields(card)}
    known = {_FIELD_PREFIX + name: field for name, field in fields.items()}
    for name in {str(field.path[0]) for field in fields.values()}:
        field = fields.get(name)
        if not field or field.removes or field.kind not in _OLD_KINDS:
            is_secret = name in card.sensitive
            value = None if is_secret else card.params.get(name)
            field = EditField((name,), value, "json", nullable=True, sensitive=is_secret)
        known[_OLD_FIELD_PREFIX + name] = field
    return {block_id: field for block_id, field in known.items() if block_id in sent.inputs}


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


def _is_editable_in_slack(field: EditField) -> bool:
    """Returns whether Slack can show the field's whole value and send it back unchanged."""
    has_label = bool(field.name) and len((_FIELD_PREFIX + field.name).encode()) <= _BLOCK_ID_BYTES
    return has_label and field.is_legible and len(list(render.split_text(field.initial))) <= 1


def _field_block(field: EditField) -> Block:
    return InputBlock(
        block_id=_FIELD_PREFIX + field.name,
        label=plain_text(ellipsize(field.label, 200)),
        hint=plain_text(ellipsize(field.hint, 500)) if field.hint else None,
        optional=field.is_optional,
        element=_field_element(field),
    )


def _field_element(field: EditField) -> InputInteractiveElement:
    if field.kind == "choice":
        return dialogs.select(field.choices, field.initial)
    shared: dict[str, Any] = {"action_id": INPUT_ACTION_ID, "initial_value": field.initial or None}
    if field.kind in ("integer", "number"):
        return NumberInputElement(is_decimal_allowed=field.kind == "number", **shared)
    multiline = field.is_multiline
    return PlainTextInputElement(max_length=render.TEXT_CHARS, multiline=multiline, **shared)
