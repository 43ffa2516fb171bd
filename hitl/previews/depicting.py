"""Puts together what can be shown of a call."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hitl.masks import MASK
from hitl.previews.differences import compare
from hitl.previews.mail import mail_in
from hitl.previews.model import Change, Depiction, Mail, Statement
from hitl.previews.names import words_of
from hitl.previews.sql.finding import statements_in
from hitl.text import brief, too_deep

_SIDES = {"old": "new", "before": "after", "previous": "new", "original": "new", "current": "new"}
_MOST_SUMMARISED = 3
_SUMMARY_CHARS = 200


def depict(params: dict[str, Any], preview: dict[str, Any] | None = None) -> Depiction:
    """Both are masked already. `preview` is what the tool's hook returned, if anything."""
    params = {name: value for name, value in params.items() if not _is_too_deep(value)}
    statements, mail = tuple(statements_in(params)), mail_in(params)
    if preview is None:
        changes = _doubting_masks(compare(*_pairs(params)))
        summary = " ".join(_summary(statements, mail, changes))
    else:
        changes = _doubting_masks(compare(preview.get("before"), preview.get("after")))
        summary = str(preview.get("summary") or "")
    return Depiction(summary, changes, statements, mail)


def _is_too_deep(value: Any) -> bool:
    return isinstance(value, dict | list) and too_deep(value)


def _pairs(params: dict[str, Any]) -> tuple[Any, Any]:
    """`old_text` and `new_text` are the two sides of `text`."""
    names = {words_of(name): name for name in params}
    before, after = {}, {}
    for words, name in names.items():
        for place in {0, len(words) - 1} if words else ():
            lead, trail = words[:place], words[place + 1 :]
            if other := names.get((*lead, _SIDES.get(words[place], ""), *trail)):
                field = "_".join(lead + trail) or "value"
                field = name if field in before else field
                before[field], after[field] = params[name], params[other]
    if list(before) == ["value"] and all(
        isinstance(each["value"], dict) for each in (before, after)
    ):
        return before["value"], after["value"]
    return before, after


def _doubting_masks(changes: tuple[Change, ...]) -> tuple[Change, ...]:
    """Two masks look alike whatever they hide."""
    return tuple(
        replace(each, after=f"{each.after} (masked, so it may differ)")
        if each.is_same and MASK in (each.after or "")
        else each
        for each in changes
    )


def _summary(
    statements: tuple[Statement, ...], mail: Mail | None, changes: tuple[Change, ...]
) -> Iterator[str]:
    if len(statements) > 1:
        yield f"{len(statements):,} SQL statements."
    if len(statements) <= _MOST_SUMMARISED:
        yield from (each.summary for each in statements)
    if mail:
        subject = brief(" ".join(mail.subject.split()), _SUMMARY_CHARS)
        yield f"A message to {mail.audience}: “{subject}”."
    if changed := [each.field or "the value" for each in changes if not each.is_same]:
        more = len(changed) - _MOST_SUMMARISED
        named = brief(", ".join(changed[:_MOST_SUMMARISED]), _SUMMARY_CHARS)
        yield f"Changes {named}{f' and {more:,} more' * (more > 0)}."
