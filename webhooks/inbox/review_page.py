"""Reads, renders and submits a review's page, both in the inbox and through a mailed link."""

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
from hitl.channels.cards.edit_fields import EditField, build_edit_fields
from hitl.engine.reviews.decide import decide
from hitl.engine.reviews.resolve import resolve
from hitl.errors import Conflict, HitlError, InvalidInput, InvalidParams
from hitl.identity.review_links import ReviewLink
from hitl.records.reviews import ReviewKind
from hitl.schemas.requests import DecisionRequest, ResolutionRequest
from hitl.store.transaction import Tx
from hitl.text import digest_of, escape_invisible
from hitl.views import Card, Choice, inbox, read_card
from hitl.views.access import Viewer
from hitl.views.conversation import Dialogue, leading_to
from hitl.views.reviewer_rights import ReviewerRights, reviewer_rights

from ..service import service
from .request_context import normalize_newlines
from .template_filters import format_json

_NOT_ASCII = re.compile(r"[^\n -~]")


class WebField(EditField):
    """One param as a field of the HTML edit form."""

    @property
    def key(self) -> str:
        return f"param.{self.name}"

    @property
    def initial(self) -> str:
        if self.kind != "json" or self.value is None:
            return super().initial
        return _NOT_ASCII.sub(_json_escape_if_invisible, format_json(self.value))

    def is_changed_by(self, text: str) -> bool:
        # Some browsers compose accents when they post a form, which is not an edit.
        return unicodedata.normalize("NFC", text) != unicodedata.normalize("NFC", self.initial)


class UnsavedEdit(InvalidInput):
    code = "unsaved_edit"

    def __init__(self, changed: list[WebField]) -> None:
        super().__init__(
            "Approve would run the call without your changes. Press “Save and approve” to keep "
            "them, or choose Approve and tick “Discard my changes”."
        )
        self.changed = changed


class BadReason(InvalidInput):
    code = "reason_required"


@dataclass(frozen=True)
class ReviewPage:
    """Everything that one person is shown of one review."""

    card: Card
    rights: ReviewerRights
    actor: Actor
    dialogue: Dialogue
    fields: list[WebField]
    rejection_reasons: tuple[str, ...]
    visible_review_ids: set[str]
    """The related reviews that this person may open."""
    approval_routes: ApprovalRoutes | None
    """Where else this person can approve. It is set only if their sign-in is too weak here."""

    @property
    def choices(self) -> tuple[Choice, ...]:
        return () if self.rights.obstacle or self.card.previewing else self.card.choices

    @property
    def fingerprint(self) -> str:
        """A digest of what a reviewer must see before approving, used to detect a stale form."""
        card = self.card
        siblings = [(sibling.call_id, sibling.params) for sibling in card.siblings]
        fields = [(field.kind, field.options, field.nullable) for field in self.fields]
        seen = [card.preview, card.preview_error, card.previewing, siblings, fields]
        return digest_of([*seen, *card.waiting_messages])[:16]


def read(tx: Tx, viewer: Viewer, actor: Actor, review_id: str) -> ReviewPage:
    engine, settings = service().engine, service().settings
    rights = reviewer_rights(tx, viewer, actor, review_id)
    card = read_card(tx, engine, review_id)
    related = [other.approval_id for other in (card.earlier, *card.siblings) if other]
    reasons = engine.policies.for_tenant(card.tenant).rejection_reasons if card.is_open else ()
    routes = ApprovalRoutes.of(tx, engine, settings, card) if rights.sign_in_error else None
    related_ids = list(filter(None, [rights.newer_review_id, *related]))
    return ReviewPage(
        card=card,
        rights=rights,
        actor=actor,
        dialogue=leading_to(tx, card.call_id, whole="whole" in request.args),
        fields=_build_fields(card),
        rejection_reasons=reasons,
        visible_review_ids=inbox.visible_among(tx, viewer, related_ids),
        approval_routes=routes,
    )


def render(
    page: ReviewPage,
    *,
    link: ReviewLink | None = None,
    revealed: dict[str, Any] | None = None,
    refusal: HitlError | None = None,
    errors: dict[str, str] | None = None,
) -> str:
    """Renders the page, and refills its form with any values that were posted."""
    chosen = request.form.get("answer") or request.values.get("choice")
    if has_unsaved_edit := isinstance(refusal, UnsavedEdit):
        chosen = Choice.EDIT  # The changed fields are visible only under this choice.
    # An unknown outcome has no default answer.
    default = Choice.APPROVE if Choice.APPROVE in page.choices else None
    return render_template(
        "review/page.html",
        page=page,
        card=page.card,
        rights=page.rights,
        link=link,
        chosen=chosen if chosen in page.choices else default,
        typed=request.form,
        # Revealing a param scrolls past the messages, so new ones do not count as seen.
        messages_seen=_messages_seen() if revealed else len(page.card.waiting_messages),
        has_unsaved_edit=has_unsaved_edit,
        revealed=revealed or {},
        refusal=refusal,
        errors=errors or {},
    )


def submit(page: ReviewPage) -> str:
    """Records the posted answer. Returns the review's id, which is a new one after an edit."""
    form = {name: normalize_newlines(text) for name, text in request.form.items()}
    card, engine = page.card, service().engine
    if form.get("answer") not in {choice for choice in Choice if choice.kind is card.kind}:
        raise InvalidInput("Choose an answer, and press its button.")
    choice, seen = Choice(form["answer"]), {"messages_seen": _messages_seen()}
    if card.kind is ReviewKind.APPROVAL:
        decision = DecisionRequest.parse(_parse_decision(page, choice, form) | seen)
        return decide(engine, card.tenant, card.review_id, page.actor, decision).approval_id
    resolution = ResolutionRequest.parse(_parse_resolution(card, choice, form) | seen)
    resolve(engine, card.tenant, card.call_id, page.actor, resolution)
    return card.review_id


def form_errors(refusal: HitlError, page: ReviewPage) -> dict[str, str]:
    """Returns error messages by form field. The key "" holds those of the form as a whole."""
    if isinstance(refusal, UnsavedEdit):
        return {"": str(refusal)} | {field.key: "You changed this." for field in refusal.changed}
    if not isinstance(refusal, InvalidParams):
        return {"reason" if refusal.code == BadReason.code else "": str(refusal)}
    keys = {field.name: field.key for field in page.fields}
    errors: dict[str, str] = {}
    for path, problem in refusal.problems.items():
        key = keys.get(path.partition(".")[0], "")
        sentence = f"{'' if path in keys else f'{path}: '}{problem.rstrip('.')}."
        errors[key] = f"{errors.get(key, '')} {sentence}".strip()
    return errors


def _messages_seen() -> int:
    """Returns how many of the user's waiting messages the posted page had shown."""
    return request.form.get("messages_seen", 0, type=int)


def _parse_decision(page: ReviewPage, choice: Choice, form: Mapping[str, str]) -> dict[str, Any]:
    if choice is Choice.REJECT:
        reason = _join_reason(form.get("template", ""), form.get("reason", ""))
        if not reason and page.card.is_open:
            raise BadReason("Pick a reason or write one. The agent is told it.")
        return {"decision": choice.vote, "reason": reason, "do_not_retry": "do_not_retry" in form}
    approval = {"decision": Choice.APPROVE.vote, "reason": _join_reason(form.get("reason", ""))}
    if not page.card.is_open or _messages_seen() < len(page.card.waiting_messages):
        return approval  # The engine refuses this vote, and records why in the audit trail.
    if form.get("fingerprint") != page.fingerprint or page.card.previewing:
        raise Conflict("This changed after you opened it. Look again, then answer.")
    if choice is Choice.EDIT:
        return approval | {"decision": choice.vote, "params": _parse_edit(page.fields, form)}
    if "discard_edit" not in form and (changed := _changed_fields(page.fields, form)):
        raise UnsavedEdit(changed)
    return approval


def _parse_resolution(card: Card, choice: Choice, form: Mapping[str, str]) -> dict[str, Any]:
    if not card.is_open:
        raise Conflict(f"Attempt {card.attempt} has been settled already.")
    if not (reason := _join_reason(form.get("reason", ""))):
        raise BadReason("Say what you checked.")
    result = (form.get("result", "").strip() or None) if choice is Choice.IT_HAPPENED else None
    return {"attempt": card.attempt, "outcome": choice.finding, "reason": reason, "result": result}


def _join_reason(*parts: str) -> str | None:
    *leading, last = [part.strip() for part in parts if part.strip()] or [""]
    reason = ". ".join([*(part.rstrip(".") for part in leading), last])
    if (excess := len(reason) - limits.REASON_CHARS) > 0:
        raise BadReason(f"This is too long by {excess:,} character{'s' * (excess > 1)}.")
    return reason or None


def _parse_edit(fields: list[WebField], form: Mapping[str, str]) -> dict[str, Any]:
    """Returns only the params that the reviewer changed, so the others keep their exact values."""
    params, problems = {}, {}
    for field in _changed_fields(fields, form):
        try:
            params[field.name] = field.parse(form[field.key])
        except InvalidInput as error:
            problems[field.name] = str(error)
    if problems:
        raise InvalidParams(problems)
    if not params:
        raise InvalidInput("Nothing was changed. Change a param, or approve it as it is.")
    return params


def _changed_fields(fields: list[WebField], form: Mapping[str, str]) -> list[WebField]:
    return [field for field in fields if field.key in form and field.is_changed_by(form[field.key])]


def _build_fields(card: Card) -> list[WebField]:
    if not card.schema or Choice.EDIT not in card.choices:
        return []
    generic = build_edit_fields(card.schema, card.params, card.sensitive)
    fields = (WebField(**vars(field)) for field in generic)
    # Text that a browser would hide or damage is edited as JSON, which has escapes.
    return [field if field.is_legible else replace(field, kind="json") for field in fields]


def _json_escape_if_invisible(char: re.Match[str]) -> str:
    return char[0] if escape_invisible(char[0]) == char[0] else json.dumps(char[0])[1:-1]
