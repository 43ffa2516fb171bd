"""Records OpenTelemetry spans. Without an exporter, only trace ids are kept.

A span belongs to a workflow's trace, which is known only once the workflow's row has been read. So
the span of a request or job is created then, with its earlier start time. Spans hold names and ids,
never what a user, a model or a tool wrote. OpenTelemetry is imported only for an exporter.
"""

import os
import re
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TypedDict

from hitl.errors import ConfigError

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Span

Attributes = dict[str, Any]

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_FLUSH_SECONDS = 2


class TraceColumns(TypedDict):
    trace_id: str
    traceparent: str | None


@dataclass
class ChildSpan:
    """The attributes and error of a span in progress, which the traced code may fill in."""

    attributes: Attributes
    traceparent: str | None = None
    error: str | None = None


@dataclass
class _RootSpan:
    """The tracing state of the current request or job."""

    name: str
    incoming: str | None
    began: int = field(default_factory=time.time_ns)
    span: "Span | None" = None
    parent: str | None = None
    """The W3C `traceparent` value of the workflow that this request or job is working on."""


# hitl has its own provider, and leaves the global one to the application's tools.
_provider: "TracerProvider | None" = None
_current_root: ContextVar[_RootSpan | None] = ContextVar("root_span", default=None)


def configure() -> None:
    """Starts exporting spans over OTLP, if the OpenTelemetry variables name an endpoint."""
    global _provider
    if not (variable := next(filter(os.environ.get, _ENDPOINTS), None)):
        return
    if os.environ.get("OTEL_TRACES_EXPORTER", "").lower() == "none":
        return
    alternative = "or set OTEL_TRACES_EXPORTER=none"
    protocols = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    if (name := next(filter(os.environ.get, protocols), None)) and os.environ[name] == "grpc":
        raise ConfigError(f"hitl exports over HTTP. Set {name}=http/protobuf, {alternative}.")
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ModuleNotFoundError:
        raise ConfigError(
            f"{variable} is set. Install 'hitl-engine[otlp]', {alternative}."
        ) from None
    service = os.environ.get("OTEL_SERVICE_NAME") or "hitl"
    attributes = {"service.name": service, "service.version": version("hitl-engine")}
    _provider = TracerProvider(resource=Resource.create(attributes), shutdown_on_exit=False)
    _provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))


def flush() -> None:
    if _provider:  # The SDK ignores its own timeout, and a stopping process has little time.
        flushing = threading.Thread(target=_provider.force_flush, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)


@contextmanager
def root_span(name: str, incoming: str | None = None) -> Iterator[None]:
    """Traces the block as one request or job. `incoming` is the caller's `traceparent` header."""
    root = _RootSpan(name, incoming if _TRACEPARENT.fullmatch(incoming or "") else None)
    token = _current_root.set(root)
    try:
        yield
    finally:
        _current_root.reset(token)
        if root.span:
            root.span.end()


def new_trace_id() -> str:
    return secrets.token_hex(16)


def begin_trace() -> TraceColumns:
    """Returns the `trace_id` and `traceparent` to store in a new workflow's row.

    If the HTTP request had a `traceparent` header, the workflow joins that trace.
    """
    root = _current_root.get()
    if not (_provider and root):
        found = _TRACEPARENT.fullmatch((root and root.incoming) or "")
        return {"trace_id": found[1] if found else new_trace_id(), "traceparent": None}
    root.parent = _traceparent_of(_restart_span(root, root.incoming))
    return {"trace_id": root.parent.split("-")[1], "traceparent": root.parent}


def join_trace(trace_id: str, traceparent: str | None, attributes: Attributes) -> None:
    """Puts the current request's or job's span into an existing workflow's trace."""
    if _provider and (root := _current_root.get()):
        parent = traceparent or f"00-{trace_id}-{trace_id[16:]}-01"
        span = root.span if root.span and root.parent == parent else _restart_span(root, parent)
        root.parent = parent
        span.set_attributes(attributes)


def add_event(event: str, attributes: Attributes) -> None:
    if (root := _current_root.get()) and root.span:
        root.span.add_event(event, attributes)


@contextmanager
def child_span(name: str, attributes: Attributes) -> Iterator[ChildSpan]:
    """Traces the block as a child of the current request's or job's span."""
    child, root = ChildSpan(dict(attributes)), _current_root.get()
    if not (root and root.span):
        yield child
        return
    from opentelemetry.trace import StatusCode

    span = _start_span(name, _traceparent_of(root.span))
    child.traceparent = _traceparent_of(span)
    try:
        yield child
    except BaseException as error:
        child.error = type(error).__name__
        raise
    finally:
        span.set_attributes(child.attributes)
        if child.error:
            span.set_attribute("error.type", child.error)
            span.set_status(StatusCode.ERROR)
        span.end()


def record_past_span(name: str, began: datetime, ended: datetime, attributes: Attributes) -> None:
    """Records a span for a wait that has already ended, such as the wait for an approval."""
    if (root := _current_root.get()) and root.span:
        span = _start_span(name, root.parent, int(began.timestamp() * 1e9))
        span.set_attributes(attributes)
        span.end(int(max(began, ended).timestamp() * 1e9))


@contextmanager
def continue_trace(traceparent: str | None) -> Iterator[None]:
    """Makes the spans that a tool creates in the block children of the `traceparent` span."""
    if traceparent is None:
        yield
        return
    from opentelemetry import context

    token = context.attach(_context_of(traceparent))
    try:
        yield
    finally:
        context.detach(token)


def _restart_span(root: _RootSpan, parent: str | None) -> "Span":
    """Ends the current request's or job's span, if any, and starts a new one under `parent`."""
    if root.span:  # One job may serve many workflows.
        root.span.end()
        root.began = time.time_ns()
    root.span = _start_span(root.name, parent, root.began)
    return root.span


def _start_span(name: str, parent: str | None, began: int | None = None) -> "Span":
    assert _provider
    return _provider.get_tracer("hitl").start_span(name, _context_of(parent), start_time=began)


def _context_of(traceparent: str | None) -> "Context":
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""})


def _traceparent_of(span: "Span") -> str:
    ids = span.get_span_context()
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"
