"""Makes each request a piece of traced work.

JOINED: The Flask application.
"""

import json
import math
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from typing import Any

from apiflask import APIFlask
from flask import Flask, g, request
from flask.json.provider import DefaultJSONProvider
from structlog.contextvars import clear_contextvars
from werkzeug.routing import BaseConverter, IntegerConverter

from hitl import limits, tracing
from hitl.engine import Engine
from hitl.errors import InvalidInput
from hitl.settings import Settings

from . import api, inbox, monitoring, slack
from .error_handlers import register_error_handlers
from .openapi import complete_spec
from .request_limits import (
    RateLimiter,
    discard_refused_bodies,
    limit_database_waits,
    shed_excess_requests,
)
from .service import Service


def trace_requests(app: Flask) -> None:
    @app.before_request
    def begin() -> None:
        name = f"{request.method} {request.url_rule}"
        g.traced = ExitStack()
        g.traced.enter_context(tracing.root_span(name, request.headers.get("traceparent")))

    @app.teardown_request
    def end(error: BaseException | None) -> None:
        if traced := g.pop("traced", None):
            traced.close()


def create_app(settings: Settings, engine: Engine) -> APIFlask:
    app = APIFlask(
        __name__,
        title="hitl",
        version=version("hitl-engine"),
        docs_path=None,
        static_folder=None,  # type: ignore[arg-type]
        template_folder="inbox/templates",
    )
    app.config.update(
        MAX_CONTENT_LENGTH=limits.REQUEST_BYTES,
        OPENAPI_VERSION="3.1.0",
        AUTO_SERVERS=False,
        AUTO_OPERATION_ID=True,
        AUTO_404_RESPONSE=False,
        AUTO_VALIDATION_ERROR_RESPONSE=False,
    )
    app.url_map.merge_slashes = False
    app.url_map.converters |= {"default": _Id, "int": _Number}
    app.json = _StrictJson(app)
    app.extensions["hitl"] = Service(
        settings, engine, RateLimiter(settings.hitl_requests_per_minute)
    )
    app.before_request(clear_contextvars)
    trace_requests(app)
    shed_excess_requests(app)
    limit_database_waits(app)
    discard_refused_bodies(app)
    app.spec_processor(partial(complete_spec, app))
    register_error_handlers(app)
    for blueprint in (
        *api.BLUEPRINTS,
        monitoring.health_blueprint,
        monitoring.metrics_blueprint,
        slack.blueprint,
    ):
        app.register_blueprint(blueprint)
    inbox.install(app, settings)
    return app


class _Id(BaseConverter):
    regex = rf"[^/]{{1,{limits.ID_CHARS}}}"


class _Number(IntegerConverter):
    regex = r"[0-9]{1,9}"


class _StrictJson(DefaultJSONProvider):
    sort_keys = False

    def loads(self, s: str | bytes, **options: Any) -> Any:
        if not s:  # A claim has no field that must be sent.
            return {}
        try:
            return json.loads(
                s, parse_float=_finite, parse_constant=_finite, object_pairs_hook=_without_repeats
            )
        except RecursionError:
            raise InvalidInput(f"JSON may nest at most {limits.JSON_DEPTH} levels deep.") from None
        except ValueError as error:
            raise InvalidInput(f"The body is not JSON: {str(error).split(';')[0]}.") from None


def _finite(spelling: str) -> float:
    if not math.isfinite(number := float(spelling)):
        raise ValueError(f"{spelling[:40]} is not a finite number")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """With a key given twice, a proxy's log and we might read different decisions."""
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has the same key twice")
    return members
