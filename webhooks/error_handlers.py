"""What a person sees where a program would get a problem document.

JOINED: Every error, as an RFC 9457 problem document, or as a page if a person is reading.
"""

from http import HTTPStatus
from typing import Any

from apiflask import APIFlask, HTTPError
from flask import Response, render_template, request
from gunicorn.http.errors import ParseException
from werkzeug.exceptions import BadRequest, HTTPException

from hitl import errors, limits
from hitl.logs import log
from hitl.schemas.resources import Problem
from hitl.text import replace_surrogates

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


def wants_html() -> bool:
    if request.path.startswith(_FOR_PROGRAMS):
        return False
    is_browser = "text/html" in request.accept_mimetypes.values()
    return is_browser or request.path.split("/")[1] in _FOR_PEOPLE


def error_page(status: int, detail: str, headers: Any = None) -> Response:
    """It asks nothing of the database, which may be what failed."""
    title, advice = _WORDS.get(status, ("That did not work", None))
    # Only a form that has been read already: reading it may be what failed.
    typed = vars(request._get_current_object()).get("form", {})  # type: ignore[attr-defined]
    html = render_template(
        "error.html", status=status, title=title, advice=advice or detail, typed=typed
    )
    return Response(html, status, headers)


MEDIA_TYPE = "application/problem+json"

STATUSES: dict[type[errors.HitlError], int] = {
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.PolicyError: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.InvalidInput: 422,
    errors.RateLimited: 429,
    errors.DatabaseUnavailable: 503,
}


def register_error_handlers(app: APIFlask) -> None:
    for kind in STATUSES:
        app.register_error_handler(kind, _from_hitl_error)
    app.register_error_handler(HTTPError, _invalid_request)
    app.register_error_handler(HTTPException, _from_werkzeug)
    app.register_error_handler(ParseException, _broken_chunks)
    app.register_error_handler(Exception, _unexpected)


def status_of(error: errors.HitlError) -> int:
    return next(status for kind, status in STATUSES.items() if isinstance(error, kind))


def error_response(status: int, code: str, detail: str, headers: Any = None) -> Response:
    if wants_html():
        return error_page(status, detail, headers)
    title = HTTPStatus(status).phrase
    body = Problem(title=title, status=status, detail=replace_surrogates(detail), code=code)
    return Response(body.model_dump_json(), status, headers, content_type=MEDIA_TYPE)


def _from_hitl_error(error: errors.HitlError) -> Response:
    status = status_of(error)
    match error:
        case errors.Unauthenticated():
            return error_response(status, error.code, str(error), {"WWW-Authenticate": "Bearer"})
        case errors.RateLimited():
            return error_response(
                status, error.code, str(error), {"Retry-After": error.retry_after}
            )
        case errors.DatabaseUnavailable():
            # The cause names hosts and users, and the caller may have no token.
            log.warning("database.unreachable", error=str(error))
            return error_response(status, error.code, str(type(error)()), {"Retry-After": 1})
        case errors.PolicyError():
            log.warning("policy.missing", error=str(error))
            advice = "This tenant has no usable policy. See `hitl policy check`."
            return error_response(status, "no_policy", advice)
    return error_response(status, error.code, str(error))


def _invalid_request(error: HTTPError) -> Response:
    places: Any = error.detail
    problems = [
        f"{'body' if path == '_schema' else path[:200]}: {whys[0]}."
        for fields in places.values()
        for path, whys in fields.items()
    ]
    return _from_hitl_error(errors.InvalidInput(" ".join(problems[:20])))


def _from_werkzeug(error: HTTPException) -> Response:
    status = HTTPStatus(error.code or 500)
    if status is HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        return _from_hitl_error(
            errors.TooLarge(f"A request may be at most {limits.REQUEST_BYTES:,} bytes.")
        )
    if status is HTTPStatus.NOT_FOUND and not request.url_rule and not wants_html():
        advice = "The API is under /v1/agent, which HITL_URL leaves out. See /openapi.json."
        return error_response(status, "not_found", f"There is no such route. {advice}")
    headers = [header for header in error.get_headers() if header[0] != "Content-Type"]
    return error_response(
        status, status.name.lower(), error.description or status.description, headers
    )


def _broken_chunks(error: ParseException) -> Response:
    return _from_werkzeug(BadRequest("The body's chunked encoding is broken."))


def _unexpected(error: Exception) -> Response:
    log.error("request.raised", exc_info=error)
    return error_response(
        500, "internal_error", "Something went wrong in hitl. Its log has the cause."
    )
