"""Makes each request a piece of traced work."""

from contextlib import ExitStack

from flask import Flask, g, request

from hitl import tracing


def trace_requests(app: Flask) -> None:
    @app.before_request
    def begin() -> None:
        name = f"{request.method} {request.url_rule}"
        g.traced = ExitStack()
        g.traced.enter_context(tracing.work(name, request.headers.get("traceparent")))

    @app.teardown_request
    def end(error: BaseException | None) -> None:
        if traced := g.pop("traced", None):
            traced.close()
