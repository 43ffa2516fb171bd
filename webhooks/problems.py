"""Every error, as an RFC 9457 problem document, or as a page if a person is reading."""

from http import HTTPStatus
from typing import Any

from apiflask import APIFlask, HTTPError
from flask import Response, request
from gunicorn.http.errors import ParseException
from werkzeug.exceptions import BadRequest, HTTPException

from hitl import errors, limits
from hitl.schemas.resources import Problem
from hitl.telemetry import log
from hitl.text import sendable

from .inbox import errors as pages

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


def answer_errors_as_problems(app: APIFlask) -> None:
    for kind in STATUSES:
        app.register_error_handler(kind, _ours)
    app.register_error_handler(HTTPError, _invalid_request)
    app.register_error_handler(HTTPException, _from_werkzeug)
    app.register_error_handler(ParseException, _broken_chunks)
    app.register_error_handler(Exception, _unexpected)


def status_of(error: errors.HitlError) -> int:
    return next(status for kind, status in STATUSES.items() if isinstance(error, kind))


def problem(status: int, code: str, detail: str, headers: Any = None) -> Response:
    if pages.is_for_a_person():
        return pages.page(status, detail, headers)
    title = HTTPStatus(status).phrase
    body = Problem(title=title, status=status, detail=sendable(detail), code=code)
    return Response(body.model_dump_json(), status, headers, content_type=MEDIA_TYPE)


def _ours(error: errors.HitlError) -> Response:
    status = status_of(error)
    match error:
        case errors.Unauthenticated():
            return problem(status, error.code, str(error), {"WWW-Authenticate": "Bearer"})
        case errors.RateLimited():
            return problem(status, error.code, str(error), {"Retry-After": error.retry_after})
        case errors.DatabaseUnavailable():
            # The cause names hosts and users, and the caller may have no token.
            log.warning("database.unreachable", error=str(error))
            return problem(status, error.code, str(type(error)()), {"Retry-After": 1})
        case errors.PolicyError():
            log.warning("policy.missing", error=str(error))
            advice = "This tenant has no usable policy. See `hitl policy check`."
            return problem(status, "no_policy", advice)
    return problem(status, error.code, str(error))


def _invalid_request(error: HTTPError) -> Response:
    places: Any = error.detail
    problems = [
        f"{'body' if path == '_schema' else path[:200]}: {whys[0]}."
        for fields in places.values()
        for path, whys in fields.items()
    ]
    return _ours(errors.InvalidInput(" ".join(problems[:20])))


def _from_werkzeug(error: HTTPException) -> Response:
    status = HTTPStatus(error.code or 500)
    if status is HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        return _ours(errors.TooLarge(f"A request may be at most {limits.REQUEST_BYTES:,} bytes."))
    if status is HTTPStatus.NOT_FOUND and not request.url_rule and not pages.is_for_a_person():
        advice = "The API is under /v1/agent, which HITL_URL leaves out. See /openapi.json."
        return problem(status, "not_found", f"There is no such route. {advice}")
    headers = [header for header in error.get_headers() if header[0] != "Content-Type"]
    return problem(status, status.name.lower(), error.description or status.description, headers)


def _broken_chunks(error: ParseException) -> Response:
    return _from_werkzeug(BadRequest("The body's chunked encoding is broken."))


def _unexpected(error: Exception) -> Response:
    log.error("request.raised", exc_info=error)
    return problem(500, "internal_error", "Something went wrong in hitl. Its log has the cause.")
