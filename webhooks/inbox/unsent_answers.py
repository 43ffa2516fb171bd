"""Keeps an answer that was sent after the sign-in expired, until its author has signed in again.

The answer is kept in a signed cookie, so nobody who is signed out can write to the database.
"""

from flask import current_app, request
from flask import session as form_cookie
from flask.sessions import SecureCookieSessionInterface

_KEY = "unsent"
# A cookie holds 4,096 bytes, and this one also holds the CSRF token and the provider's state.
_MAX_BYTES = 2600
# These describe the page that was sent, and the new page has its own.
_NOT_TYPED = ("csrf_token", "fingerprint", "messages_seen", "draft_id", "person", "masked", "from")


def keep(subject: str) -> bool:
    """Saves a submitted form in a cookie, without masked params. Returns whether it all fit.

    `subject` says what was answered: a review's id, or the key of a table of similar reviews.
    """
    form = request.form
    choice = form.get("answer") or form.get("choice", "")
    left_out = {*_NOT_TYPED, *form.getlist("masked")}
    typed = {name: text for name, text in form.items() if name not in left_out}
    texts = {name: text for name, text in typed.items() if not name.startswith(("param.", "row"))}
    whole = typed if choice == "edit" else texts
    if rows := form.getlist("row"):
        whole = whole | {"rows": " ".join(rows)}
    serializer = SecureCookieSessionInterface().get_signing_serializer(current_app)
    assert serializer, "The CSRF check has made sure of a secret key."
    for fields in (whole, texts, {"choice": choice}):
        unsent = {"person": form.get("person"), "subject": subject, "fields": fields}
        if len(serializer.dumps(unsent)) <= _MAX_BYTES:
            form_cookie[_KEY] = unsent
            return fields == whole
    return False


def take(subject: str, person: str) -> dict[str, str] | None:
    """Removes and returns the form that was saved when this person's sign-in expired, if any.

    `subject` must be the one that was given to `keep`.
    """
    discard_unless_by(person)
    if form_cookie.get(_KEY, {}).get("subject") != subject:
        return None
    return dict(form_cookie.pop(_KEY)["fields"])


def discard_unless_by(person: str) -> None:
    if _KEY in form_cookie and form_cookie[_KEY]["person"] != person:
        del form_cookie[_KEY]
