"""What a person sees where a program would get a problem document."""

from typing import Any

from flask import Response, render_template, request

_FOR_PROGRAMS = ("/v1/", "/slack/", "/healthz", "/readyz", "/metrics", "/openapi.json")
_FOR_PEOPLE = ("approvals", "history", "workflows", "m", "sign-in", "sign-out")

_WORDS: dict[int, tuple[str, str | None]] = {
    400: ("That request could not be read", None),
    403: ("You do not have access to this", None),
    404: (
        "There is nothing here for you",
        "Either this page does not exist, or it is for another group of reviewers. "
        "Check the address, and who you are signed in as.",
    ),
    405: ("That does not work here", "Open the page again, and use its own buttons."),
    413: ("That is too much to send", "Nothing was changed. Go back, and shorten what you typed."),
    500: (
        "Something went wrong on our side",
        "If you were answering, open the request again to see whether it counted. "
        "The server's log has the cause.",
    ),
    503: (
        "The inbox is unavailable for a moment",
        "It cannot reach its database. If you were answering, open the request again shortly "
        "to see whether it counted.",
    ),
}


def is_for_a_person() -> bool:
    if request.path.startswith(_FOR_PROGRAMS):
        return False
    is_browser = "text/html" in request.accept_mimetypes.values()
    return is_browser or request.path.split("/")[1] in _FOR_PEOPLE


def page(status: int, detail: str, headers: Any = None) -> Response:
    """It asks nothing of the database, which may be what failed."""
    title, advice = _WORDS.get(status, ("That did not work", None))
    # Only a form that has been read already: reading it may be what failed.
    typed = vars(request._get_current_object()).get("form", {})  # type: ignore[attr-defined]
    html = render_template(
        "error.html", status=status, title=title, advice=advice or detail, typed=typed
    )
    return Response(html, status, headers)
