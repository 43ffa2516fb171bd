"""Who is calling, and what they may do."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

from apiflask import APIBlueprint
from flask import g, request
from werkzeug.exceptions import RequestEntityTooLarge

from hitl import limits
from hitl.errors import InvalidInput, Unauthenticated
from hitl.identity import tokens
from hitl.schemas.enums import Role
from hitl.store.tx import Tx

from ..service import service

PREFIX = "/v1/agent"

View = Callable[..., Any]


def blueprint(name: str) -> APIBlueprint:
    """No route of it can be reached without a token."""
    routes = APIBlueprint(name, __name__, url_prefix=PREFIX)
    routes.before_request(authenticate)
    routes.before_request(_refuse_what_cannot_be_read)
    return routes


def caller() -> tokens.Caller:
    found: tokens.Caller = g.caller
    return found


def only(role: Role) -> Callable[[View], View]:
    def guard(view: View) -> View:
        @wraps(view)
        def guarded(**arguments: Any) -> Any:
            caller().require(role)
            return view(**arguments)

        vars(guarded)["roles"] = [role]  # For the OpenAPI document.
        return guarded

    return guard


def snapshot() -> AbstractContextManager[Tx]:
    return service().engine.database.snapshot()


def authenticate() -> None:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated
    g.caller = tokens.authenticate(service().engine.database, secret.strip())
    service().throttle.count(caller().token_id)


def _refuse_what_cannot_be_read() -> None:
    if not request.query_string.isascii():
        raise InvalidInput("The query has characters that are not percent-encoded.")
    if request.content_length is None:
        # Werkzeug cuts a chunked body at the limit, and says nothing.
        request.max_content_length = limits.REQUEST_BYTES + 1
        if len(request.get_data()) > limits.REQUEST_BYTES:
            raise RequestEntityTooLarge
