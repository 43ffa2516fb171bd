"""The fields of the edit form. One that nobody touched never changes its param.

JOINED: A review's page, as one person sees it in the inbox or through a mailed link.

JOINED: Turns a posted form into a decision or a resolution, and a refusal into words on the page.
"""

import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from flask import render_template, request

from hitl import limits
from hitl.audit import Actor
from hitl.channels.approval_routes import ApprovalRoutes
from hitl.channels.cards import Card, Choice, read_card
from hitl.channels.cards.edit_fields import EditField, build_edit_fields
from hitl.engine.reviews.decide import decide
from hitl.engine.reviews.resolve import resolve
from hitl.errors import Conflict, HitlError, InvalidInput, InvalidParams
from hitl.schemas.enums import Finding, Vote
from hitl.schemas.requests import DecisionRequest, ResolutionRequest
from hitl.store.transaction import Tx
from hitl.text import digest_of, escape_invisible
from hitl.views import inbox
from hitl.views.access import Viewer
from hitl.views.conversation import Dialogue, leading_to
from hitl.views.reviewer_rights import ReviewerRights, reviewer_rights

from ..service import service
from .template_filters import written

_NOT_ASCII = re.compile(r"[^\n -~]")


class WebField(EditField):
    @property
    def key(self) -> str:
        return f"param.{self.name}"

    @property
    def initial(self) -> str:
        if self.kind != "json" or self.value is None:
            return super().initial
        return _NOT_ASCII.sub(_escaped_if_frail, written(self.value))

    def is_changed_by(self, text: str) -> bool:
        return _composed(text) != _composed(self.initial)


class UnsavedEdit(InvalidInput):
    code = "unsaved_edit"

    def __init__(self, changed: list[WebField]) -> None:
        super().__init__(
            "Approve would run the call without your changes. Press “Save and approve” to keep "
            "them, or choose Approve and tick “Discard my changes”."
        )
        self.changed = changed


def _build_fields(schema: dict[str, Any], card: Card) -> list[WebField]:
    """Text that a browser would hide or damage is edited as JSON, where it has escapes."""
    found = (
        WebField(**vars(each)) for each in build_edit_fields(schema, card.params, card.sensitive)
    )
    return [each if each.is_legible else replace(each, kind="json") for each in found]


def _changed_fields(offered: list[WebField], form: Mapping[str, str]) -> list[WebField]:
    return [each for each in offered if each.key in form and each.is_changed_by(form[each.key])]


def _parse_edit(offered: list[WebField], form: Mapping[str, str]) -> dict[str, Any]:
    changed, problems = {}, {}
    for field in _changed_fields(offered, form):
        try:
            changed[field.name] = field.parse(form[field.key])
        except InvalidInput as error:
            problems[field.name] = str(error)
    if problems:
        raise InvalidParams(problems)
    if not changed:
        raise InvalidInput("Nothing was changed. Change a param, or approve it as it is.")
    return changed


def _errors_by_field(error: InvalidParams, offered: list[WebField]) -> dict[str, str]:
    """By each field's key, or else under the empty one."""
    keys = {field.name: field.key for field in offered}
    errors: dict[str, str] = {}
    for path, why in error.problems.items():
        key = keys.get(path.partition(".")[0], "")
        sentence = f"{'' if path in keys else f'{path}: '}{why.rstrip('.')}."
        errors[key] = f"{errors.get(key, '')} {sentence}".strip()
    return errors


def _escaped_if_frail(char: re.Match[str]) -> str:
    return char[0] if escape_invisible(char[0]) == char[0] else json.dumps(char[0])[1:-1]


def _composed(text: str) -> str:
    """Some browsers compose accents on the way."""
    return unicodedata.normalize("NFC", text)


@dataclass(frozen=True)
class ReviewPage:
    card: Card
    standing: ReviewerRights
    actor: Actor
    dialogue: Dialogue
    fields: list[WebField]
    templates: tuple[str, ...]
    """Reasons to reject."""
    linkable: set[str]
    """The related reviews that this person may open."""
    ways: ApprovalRoutes | None
    """Set if their sign-in will not do."""

    @property
    def choices(self) -> tuple[Choice, ...]:
        return () if self.standing.obstacle or self.card.previewing else self.card.choices

    @property
    def fingerprint(self) -> str:
        """Changes with whatever a person must have seen before they let the call run."""
        card = self.card
        siblings = [(each.call_id, each.params) for each in card.siblings]
        fields = [(each.kind, each.options, each.nullable) for each in self.fields]
        seen = [card.preview, card.preview_error, card.previewing, siblings, fields]
        return digest_of([*seen, *card.waiting_messages])[:16]


def read(tx: Tx, viewer: Viewer, actor: Actor, review_id: str) -> ReviewPage:
    engine = service().engine
    theirs = reviewer_rights(tx, viewer, actor, review_id)
    card = read_card(tx, engine, review_id)
    related = [
        theirs.sequel,
        *(each.approval_id for each in (card.earlier, *card.siblings) if each),
    ]
    return ReviewPage(
        card,
        theirs,
        actor,
        leading_to(tx, theirs.workflow, theirs.call, whole="whole" in request.args),
        _build_fields(card.schema, card) if card.schema and Choice.EDIT in card.choices else [],
        engine.policies.for_tenant(card.tenant).rejection_reasons if card.is_open else (),
        inbox.visible_among(tx, viewer, list(filter(None, related))),
        ApprovalRoutes.of(tx, engine, service().settings, card) if theirs.doubt else None,
    )


def messages_seen() -> int:
    """How many of the user's waiting messages were on the page that was posted."""
    return request.form.get("messages_seen", 0, type=int)


def render(sheet: ReviewPage, *, errors: dict[str, str] | None = None, **more: Any) -> str:
    """Whatever was posted is put back into the form."""
    asked = request.form.get("answer") or request.values.get("choice")
    if has_unsaved_edit := isinstance(more.get("refusal"), UnsavedEdit):
        asked = Choice.EDIT  # Or the fields at fault would be hidden.
    # Nothing is presumed about an unknown outcome.
    usual = Choice.APPROVE if Choice.APPROVE in sheet.choices else None
    return render_template(
        "review/page.html",
        sheet=sheet,
        card=sheet.card,
        standing=sheet.standing,
        chosen=asked if asked in sheet.choices else usual,
        typed=request.form,
        # A reveal scrolls past the messages, so it does not count as having shown new ones.
        messages_seen=messages_seen() if "revealed" in more else len(sheet.card.waiting_messages),
        has_unsaved_edit=has_unsaved_edit,
        errors=errors or {},
        **more,
    )


_FINDINGS = {
    Choice.IT_HAPPENED: Finding.SUCCEEDED,
    Choice.IT_DID_NOT_HAPPEN: Finding.FAILED,
    Choice.RUN_AGAIN: Finding.RETRY,
}


class BadReason(InvalidInput):
    code = "reason_required"


def submit(sheet: ReviewPage) -> str:
    """Returns the id of the review that the answer now stands on."""
    # Browsers send every line break as CRLF.
    form = {name: re.sub("\r\n?", "\n", text) for name, text in request.form.items()}
    card, engine = sheet.card, service().engine
    fitting = set(Choice) - set(_FINDINGS) if card.attempt is None else _FINDINGS
    if form.get("answer") not in fitting:
        raise InvalidInput("Choose an answer, and press its button.")
    choice = Choice(form["answer"])
    seen = {"messages_seen": messages_seen()}
    if card.attempt is None:
        decision = DecisionRequest.parse(_decision(sheet, choice, form) | seen)
        return decide(engine, card.tenant, card.review_id, sheet.actor, decision).approval_id
    resolution = ResolutionRequest.parse(_resolution(sheet, choice, form) | seen)
    resolve(engine, card.tenant, card.call_id, sheet.actor, resolution)
    return card.review_id


def form_errors(refusal: HitlError, sheet: ReviewPage) -> dict[str, str]:
    """By the name of the field that is at fault, or else under the empty one."""
    if isinstance(refusal, InvalidParams):
        return _errors_by_field(refusal, sheet.fields)
    if isinstance(refusal, UnsavedEdit):
        return {"": str(refusal)} | {each.key: "You changed this." for each in refusal.changed}
    return {"reason" if refusal.code == BadReason.code else "": str(refusal)}


def _decision(sheet: ReviewPage, choice: Choice, form: Mapping[str, str]) -> dict[str, Any]:
    if choice is Choice.REJECT:
        reason = _reason(form.get("template", ""), form.get("reason", ""))
        if not reason and sheet.card.is_open:
            raise BadReason("Pick a reason or write one. The agent is told it.")
        return {"decision": Vote.REJECTED, "reason": reason, "do_not_retry": "do_not_retry" in form}
    reason = _reason(form.get("reason", ""))
    if not sheet.card.is_open or messages_seen() < len(sheet.card.waiting_messages):
        # The engine refuses it, on the record, and says why.
        return {"decision": Vote.APPROVED, "reason": reason}
    if form.get("fingerprint") != sheet.fingerprint or sheet.card.previewing:
        raise Conflict("This changed after you opened it. Look again, then answer.")
    if choice is Choice.APPROVE:
        if "discard_edit" not in form and (changed := _changed_fields(sheet.fields, form)):
            raise UnsavedEdit(changed)
        return {"decision": Vote.APPROVED, "reason": reason}
    return {
        "decision": Vote.EDITED,
        "reason": reason,
        "params": _parse_edit(sheet.fields, form),
    }


def _resolution(sheet: ReviewPage, choice: Choice, form: Mapping[str, str]) -> dict[str, Any]:
    card = sheet.card
    if not card.is_open:
        raise Conflict(f"Attempt {card.attempt} has been settled already.")
    if not (reason := _reason(form.get("reason", ""))):
        raise BadReason("Say what you checked.")
    result = form.get("result", "").strip() if choice is Choice.IT_HAPPENED else ""
    return {
        "attempt": card.attempt,
        "outcome": _FINDINGS[choice],
        "reason": reason,
        "result": result or None,
    }


def _reason(*parts: str) -> str | None:
    *leading, last = [part.strip() for part in parts if part.strip()] or [""]
    reason = ". ".join([*(part.rstrip(".") for part in leading), last])
    if (excess := len(reason) - limits.REASON_CHARS) > 0:
        raise BadReason(f"This is too long by {excess:,} character{'s' * (excess > 1)}.")
    return reason or None
