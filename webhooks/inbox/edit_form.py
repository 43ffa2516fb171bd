"""The fields of a review's HTML edit form, and the preview of what was typed in them."""

import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace

from hitl.audit import Actor
from hitl.channels.cards.edit_fields import EditField, build_edit_fields, parse_edit
from hitl.errors import InvalidInput
from hitl.text import escape_invisible
from hitl.views import Card, Choice
from hitl.views.edits import EditPreview, preview_edit, read_edit_preview

from ..service import service
from .template_filters import format_json

PREVIEW_WAIT_SECONDS = 2
"""How long a request waits for the tool's preview hook, before the page says that it is pending."""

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
            "Approve would run the call without your changes. Press “Preview the edit” to keep "
            "them, or choose Decide and tick “Discard my changes”."
        )
        self.changed = changed


def build_fields(card: Card) -> list[WebField]:
    if not card.schema or Choice.EDIT not in card.choices:
        return []
    generic = build_edit_fields(card.schema, card.params, card.sensitive)
    fields = (WebField(**vars(field)) for field in generic)
    # Text that a browser would hide or damage is edited as JSON, which has escapes.
    return [field if field.is_legible else replace(field, kind="json") for field in fields]


def require_unchanged(fields: list[WebField], form: Mapping[str, str]) -> None:
    changed = [each for each in fields if each.key in form and each.is_changed_by(form[each.key])]
    if changed:
        raise UnsavedEdit(changed)


def start_preview(
    card: Card, fields: list[WebField], editor: Actor, form: Mapping[str, str], reason: str | None
) -> EditPreview:
    """Stores the typed edit as a draft, which counts for nothing until it is confirmed."""
    typed = {field.name: form[field.key] for field in fields if field.key in form}
    changed = parse_edit(fields, card.params, typed)
    preview = preview_edit(service().engine, card.review_id, editor, changed, reason)
    return await_preview(card, preview.draft_id, editor) if preview.is_pending else preview


def await_preview(card: Card, draft_id: str, editor: Actor) -> EditPreview:
    engine = service().engine
    return read_edit_preview(engine, card.review_id, draft_id, editor, wait=PREVIEW_WAIT_SECONDS)


def _json_escape_if_invisible(char: re.Match[str]) -> str:
    return char[0] if escape_invisible(char[0]) == char[0] else json.dumps(char[0])[1:-1]
