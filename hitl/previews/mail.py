"""Finds a message among params."""

import re
from collections.abc import Iterator
from typing import Any

from hitl.previews.differences import as_json
from hitl.previews.model import Mail
from hitl.previews.names import words_of

_FILLERS = {"email", "emails", "mail", "address", "addresses", "addr", "addrs", "list"}
_HEADERS = {"to": "To", "recipient": "To", "recipients": "To", "": "To", "cc": "Cc", "bcc": "Bcc"}
_BODIES = {"body", "text", "plain", "html", "message", "content"}
# A comma inside a quoted name parts nobody. With an @ in the quotes, it is safer to count more.
_ADDRESS = re.compile(r'(?:"[^"@]{0,200}"|[^,;\n])+')


def mail_in(params: dict[str, Any]) -> Mail | None:
    recipients: dict[str, list[str]] = {"To": [], "Cc": [], "Bcc": []}
    bodies: dict[str, str] = {}
    subject = sender = None
    for name, value in params.items():
        words = [each for each in words_of(name) if each not in _FILLERS]
        role = " ".join(words).replace("cc recipients", "cc").replace("to recipients", "to")
        if role in _HEADERS and words_of(name):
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
    return Mail(headers, subject, _body(bodies), sender)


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
