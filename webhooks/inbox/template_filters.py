"""How templates write text, values and times."""

import json
import re
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from flask import Flask, g
from markupsafe import Markup, escape

from hitl.masks import MASK
from hitl.previews import FieldChange, RenderedPreview, diff_values, render_preview
from hitl.text import escape_invisible, to_json

# `visible` reads a character at a time, which is too slow for a page of plain ASCII.
_UNUSUAL = re.compile(r"[^\t\n -~]+")
_LINE = re.compile(r"(?=[\s\S])([ \t]*)([^\n]*\n?)")
_MOST_NUMBERED = 5000
_SPANS = (("d", 86400), ("h", 3600), ("min", 60))
_GLIMPSE_CHARS = 48
_LINE_CHARS = 120


def install(app: Flask) -> None:
    app.jinja_env.finalize = _legible
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    of_text = (exact, numbered, verbatim, written, glimpse, words, edits, depicted)
    for each in (*of_text, moment, ago, time_left):
        app.add_template_filter(each)


def exact(text: str) -> Markup:
    """Marks what it spells out, so that text cannot pass for a hidden character, or the reverse."""
    return Markup(_UNUSUAL.sub(lambda run: "".join(map(_marked, run[0])), str(escape(text))))


def numbered(text: str) -> Markup:
    """Like `exact`, marked up so that a wrapped line cannot pass for two, nor lose its indent."""
    if text.count("\n") > _MOST_NUMBERED:
        return exact(text)
    return Markup().join(
        Markup("<span><span>{}</span><span>{}</span></span>").format(indent, exact(rest))
        for indent, rest in _LINE.findall(text)
    )


def verbatim(text: str) -> Markup:
    """For a form's field, which must send back what it was given."""
    return escape(text)


def written(value: Any) -> str:
    """As JSON, which tells 5 from "5"."""
    if isinstance(value, dict | list) and len(to_json(value)) > _GLIMPSE_CHARS:
        return json.dumps(value, ensure_ascii=False, indent=2)
    return json.dumps(value, ensure_ascii=False)


def glimpse(params: dict[str, Any]) -> str:
    """One line, for a list that leads to the whole."""
    room = max(_GLIMPSE_CHARS, _LINE_CHARS // (len(params) or 1))
    shown = (f"{name}: {_start(to_json(value), room)}" for name, value in params.items())
    return _start(", ".join(shown), 2 * _LINE_CHARS) or "No params"


def edits(changes: dict[str, dict[str, Any]]) -> tuple[FieldChange, ...]:
    """An event's `changes`. A masked value that changed is the same on both sides, and is kept."""
    before, after = ({name: it[side] for name, it in changes.items()} for side in ("from", "to"))
    return tuple(
        replace(each, after=f"{MASK} (a new value)") if each.is_same else each
        for each in diff_values(before, after)
        if not each.is_same or (each.after and MASK in each.after and each.field in changes)
    )


def depicted(preview: dict[str, Any]) -> RenderedPreview:
    return render_preview({}, preview)


def words(name: str) -> str:
    return re.sub("[._]", " ", name).capitalize()


def moment(at: datetime) -> Markup:
    """The script rewrites these three in local time, and keeps them current."""
    return _time(at, "moment", _in_utc(at))


def ago(at: datetime) -> Markup:
    seconds = (g.now - at).total_seconds()
    return _time(at, "ago", "just now" if seconds < 60 else f"{_span(seconds, 1)} ago")


def time_left(at: datetime) -> Markup:
    seconds = (at - g.now).total_seconds()
    text = f"{_span(seconds, 2) or 'under 1 min'} left" if seconds > 0 else "Time is up"
    return _time(at, "left", text)


def _legible(value: Any) -> Any:
    """Every `{{ }}` passes through here, so no template can forget it."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _UNUSUAL.sub(lambda run: escape_invisible(run[0]), value)
    return value


def _start(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def _marked(char: str) -> str:
    shown = escape_invisible(char)
    return char if shown == char else f"<mark>{shown}</mark>"


def _time(at: datetime, kind: str, text: str) -> Markup:
    tag = Markup('<time datetime="{}" title="{}" data-as="{}">{}</time>')
    return tag.format(at.isoformat(timespec="seconds"), _in_utc(at), kind, text)


def _in_utc(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _span(seconds: float, most: int) -> str:
    parts: list[str] = []
    for unit, size in _SPANS:
        count, seconds = divmod(seconds, size)
        if count or parts:
            parts.append(f"{count:.0f} {unit}" * bool(count))
    return " ".join(parts[:most]).strip()
