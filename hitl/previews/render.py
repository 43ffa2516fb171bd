"""Finds a message among params.

JOINED: Tells the params that are SQL from those that only begin like it: "Drop me a line".

JOINED: Puts together what can be shown of a call.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hitl.masks import MASK
from hitl.previews.diff import as_json, diff_values
from hitl.previews.fallback import build_or_fall_back
from hitl.previews.model import FieldChange, MailPreview, RenderedPreview, StatementPreview
from hitl.previews.sql.statements import ParsedStatement, parse_statements
from hitl.previews.sql.tokenizer import ParseBudget, TokenCursor
from hitl.text import is_too_deep, shorten

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_LONGEST = 100


def split_name(name: str) -> tuple[str, ...]:
    """The same for `old_text`, `oldText` and `old-text`."""
    return tuple(each.lower() for each in _WORD.findall(name[:_LONGEST]))


_FILLERS = {"email", "emails", "mail", "address", "addresses", "addr", "addrs", "list"}
_HEADERS = {"to": "To", "recipient": "To", "recipients": "To", "": "To", "cc": "Cc", "bcc": "Bcc"}
_BODIES = {"body", "text", "plain", "html", "message", "content"}
# A comma inside a quoted name parts nobody. With an @ in the quotes, it is safer to count more.
_ADDRESS = re.compile(r'(?:"[^"@]{0,200}"|[^,;\n])+')


def find_mail(params: dict[str, Any]) -> MailPreview | None:
    recipients: dict[str, list[str]] = {"To": [], "Cc": [], "Bcc": []}
    bodies: dict[str, str] = {}
    subject = sender = None
    for name, value in params.items():
        words = [each for each in split_name(name) if each not in _FILLERS]
        role = " ".join(words).replace("cc recipients", "cc").replace("to recipients", "to")
        if role in _HEADERS and split_name(name):
            recipients[_HEADERS[role]] += _addresses(value)
        elif not isinstance(value, str):
            continue
        elif role == "subject":
            subject = value
        elif role in ("from", "sender"):
            sender = value
        elif words and _BODIES.issuperset(words):
            bodies[name] = value
    if subject is None or not bodies or not any(recipients.values()):
        return None
    headers = tuple((header, tuple(each)) for header, each in recipients.items() if each)
    return MailPreview(headers, subject, _body(bodies), sender)


def _addresses(value: Any) -> Iterator[str]:
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, str):
            for each in filter(None, map(str.strip, _ADDRESS.findall(item))):
                words = each.split()
                yield from words if all("@" in word for word in words) else [each]
        elif item is not None:
            yield as_json(item)


def _body(bodies: dict[str, str]) -> str:
    """A recipient may be shown either of a text and its HTML, so a reviewer is shown both."""
    filled = {name: text for name, text in bodies.items() if text}
    if len(filled) <= 1:
        return "".join(filled.values())
    return "\n\n".join(f"[{name}]\n{text}" for name, text in filled.items())


_SURELY = re.compile(r"(?:.* )?(?:sql|ddl|dml)(?: (?:query|statements?|text|script))?")
_LIKELY = re.compile(r"(?:.* )?(?:query|queries|statements?|stmt|migrations?|script|up|down)")
_OPENING = re.compile(
    r"""(?: [\s(;]++ | --[^\n\r]*+ | /\*.*?\*/ )*+
    ( select | with | insert | update | delete | merge | create | alter | drop | truncate | grant
    | revoke | begin | start | commit | set | do | explain | copy | call | lock | comment ) \b""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_SHAPE = re.compile(
    r"""(?: EXPLAIN \ (?: ANALYZE \ )? )? \(* (?:
      SELECT \b .* (?: \bFROM\b | \( | \d$ ) | WITH \b .* \bAS \b .* \(
    | (?: INSERT | MERGE ) \ INTO\b
    | UPDATE \b .* \bSET\b .* = | DELETE \ FROM\b | TRUNCATE\b | DO \ (?: \$ | ' | LANGUAGE )
    | (?: GRANT | REVOKE ) \b .* \bON\b | COPY \b .* \b (?: FROM | TO ) \b | CALL \ [\w.]+ \(
    | (?: CREATE | ALTER | DROP ) \ (?: \w+ \ ){0,3} (?: TABLE | INDEX | VIEW | SCHEMA | DATABASE
      | SEQUENCE | TYPE | FUNCTION | TRIGGER | EXTENSION | ROLE | USER | POLICY | OWNED ) \b )""",
    re.VERBOSE | re.DOTALL,
)
_PROSE = {"THE", "AN", "YOU", "YOUR", "MY", "ME", "OUR", "THIS", "THESE", "PLEASE", "IT", "THAT"}
_PUNCTUATION = re.compile(r"[;*=_]|\w\(")
_SHAPE_CHARS = 200


def find_statements(params: dict[str, Any]) -> Iterator[StatementPreview]:
    budget = ParseBudget()
    for name, value in params.items():
        words = " ".join(split_name(name))
        is_sure = _SURELY.fullmatch(words)
        for text in value if isinstance(value, list) else [value]:
            if not isinstance(text, str) or text == MASK:
                continue
            if is_sure or _OPENING.match(text):
                readings = list(parse_statements(text, budget))
                is_likely = bool(_LIKELY.fullmatch(words))
                if is_sure or any(_is_sql(each, is_likely) for each in readings):
                    yield from _statements(readings)


def _statements(readings: list[ParsedStatement]) -> list[StatementPreview]:
    """A last comment, or a stray semicolon, is shown with the statement before it."""
    found: list[StatementPreview] = []
    for each in readings:
        if found and not (each.steps or each.trouble):
            found[-1] = replace(found[-1], text=f"{found[-1].text}\n{each.statement.text}")
        else:
            found.append(each.statement)
    return found


def _is_sql(reading: ParsedStatement, is_likely: bool) -> bool:
    """Prose can parse, as "Select one from the list" does, so it takes two signs of four."""
    tokens, text = reading.written.tokens, reading.written.text
    bare = TokenCursor(tokens).rest() or text
    opening = bare[:_SHAPE_CHARS].upper()
    # A long list of columns may stand before the word that gives it its shape.
    if len(bare) > _SHAPE_CHARS and any(each.key == "FROM" for each in tokens):
        opening += " FROM"
    if not _SHAPE.match(opening):
        return False
    has_prose = any(each.key in _PROSE for each in tokens)
    is_punctuated = bool(_PUNCTUATION.search(text))
    if has_prose and not is_punctuated and not any(each.warning for each in reading.steps):
        return False
    is_terse = not (has_prose or bare.partition(" ")[0].istitle())
    return sum([is_likely, not reading.trouble, is_terse, is_punctuated]) >= 2


_SIDES = {"old": "new", "before": "after", "previous": "new", "original": "new", "current": "new"}
_MOST_SUMMARISED = 3
_SUMMARY_CHARS = 200
_NOT_SUMMARISED = RenderedPreview("Not summarised.", is_partial=True)


def render_preview(
    params: dict[str, Any], preview: dict[str, Any] | None = None
) -> RenderedPreview:
    """Both are masked already. `preview` is what the tool's hook returned, if anything.

    It never raises. A part that fails is left out, and a warning says so.
    """
    own = build_or_fall_back(
        lambda: _of_params(params, with_changes=preview is None), _NOT_SUMMARISED
    )
    if preview is None:
        return own
    without_hook = replace(own, summary=own.summary or _NOT_SUMMARISED.summary, is_partial=True)
    return build_or_fall_back(lambda: _with_hook(own, preview), without_hook)


def _of_params(params: dict[str, Any], *, with_changes: bool) -> RenderedPreview:
    params = {name: value for name, value in params.items() if not _is_deep_container(value)}
    statements = tuple(find_statements(params))
    # Each fails by itself, so that another param cannot take away a statement's warnings.
    mail = build_or_fall_back(lambda: RenderedPreview(mail=find_mail(params)), _NOT_SUMMARISED)
    pairs = RenderedPreview()
    if with_changes:
        pairs = build_or_fall_back(
            lambda: RenderedPreview(changes=_changes(*_pairs(params))), _NOT_SUMMARISED
        )
    is_partial = mail.is_partial or pairs.is_partial
    summary = " ".join(_summary(statements, mail.mail, pairs.changes))
    summary = summary or _NOT_SUMMARISED.summary * is_partial
    return RenderedPreview(summary, pairs.changes, statements, mail.mail, is_partial)


def _with_hook(own: RenderedPreview, preview: dict[str, Any]) -> RenderedPreview:
    changes = _changes(preview.get("before"), preview.get("after"))
    return replace(
        own, summary=str(preview.get("summary") or own.summary * own.is_partial), changes=changes
    )


def _is_deep_container(value: Any) -> bool:
    return isinstance(value, dict | list) and is_too_deep(value)


def _pairs(params: dict[str, Any]) -> tuple[Any, Any]:
    """`old_text` and `new_text` are the two sides of `text`."""
    names = {split_name(name): name for name in params}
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


def _changes(before: Any, after: Any) -> tuple[FieldChange, ...]:
    """Two masks look alike whatever they hide."""
    return tuple(
        replace(each, after=f"{each.after} (masked, so it may differ)")
        if each.is_same and MASK in (each.after or "")
        else each
        for each in diff_values(before, after)
    )


def _summary(
    statements: tuple[StatementPreview, ...],
    mail: MailPreview | None,
    changes: tuple[FieldChange, ...],
) -> Iterator[str]:
    if len(statements) > 1:
        yield f"{len(statements):,} SQL statements."
    if len(statements) <= _MOST_SUMMARISED:
        yield from (each.summary for each in statements)
    if mail:
        subject = shorten(" ".join(mail.subject.split()), _SUMMARY_CHARS)
        yield f"A message to {mail.audience}: “{subject}”."
    if changed := [each.field or "the value" for each in changes if not each.is_same]:
        more = len(changed) - _MOST_SUMMARISED
        named = shorten(", ".join(changed[:_MOST_SUMMARISED]), _SUMMARY_CHARS)
        yield f"Changes {named}{f' and {more:,} more' * (more > 0)}."
