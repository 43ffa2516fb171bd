"""The fields of the edit form. One that nobody touched never changes its param."""

import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hitl.channels.cards import Card
from hitl.channels.cards.fields import Field, fields_of
from hitl.errors import InvalidInput, InvalidParams
from hitl.text import visible

from .formats import written

_NOT_ASCII = re.compile(r"[^\n -~]")


class WebField(Field):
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


def fields(schema: dict[str, Any], card: Card) -> list[WebField]:
    """Text that a browser would hide or damage is edited as JSON, where it has escapes."""
    found = (WebField(**vars(each)) for each in fields_of(schema, card.params, card.sensitive))
    return [each if each.is_legible else replace(each, kind="json") for each in found]


def touched(offered: list[WebField], form: Mapping[str, str]) -> list[WebField]:
    return [each for each in offered if each.key in form and each.is_changed_by(form[each.key])]


def changes(offered: list[WebField], form: Mapping[str, str]) -> dict[str, Any]:
    changed, problems = {}, {}
    for field in touched(offered, form):
        try:
            changed[field.name] = field.parse(form[field.key])
        except InvalidInput as error:
            problems[field.name] = str(error)
    if problems:
        raise InvalidParams(problems)
    if not changed:
        raise InvalidInput("Nothing was changed. Change a param, or approve it as it is.")
    return changed


def beside_fields(error: InvalidParams, offered: list[WebField]) -> dict[str, str]:
    """By each field's key, or else under the empty one."""
    keys = {field.name: field.key for field in offered}
    errors: dict[str, str] = {}
    for path, why in error.problems.items():
        key = keys.get(path.partition(".")[0], "")
        sentence = f"{'' if path in keys else f'{path}: '}{why.rstrip('.')}."
        errors[key] = f"{errors.get(key, '')} {sentence}".strip()
    return errors


def _escaped_if_frail(char: re.Match[str]) -> str:
    return char[0] if visible(char[0]) == char[0] else json.dumps(char[0])[1:-1]


def _composed(text: str) -> str:
    """Some browsers compose accents on the way."""
    return unicodedata.normalize("NFC", text)
