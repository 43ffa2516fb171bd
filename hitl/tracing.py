"""OpenTelemetry spans. Without an exporter only the trace id is kept, and nothing is imported.

A request or a job learns its workflow only once it has read the row, so its span starts then, and
is dated back. Spans hold names and ids, never what a user, a model or a tool wrote.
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
from typing import TYPE_CHECKING, Any

from hitl.errors import ConfigError

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Span

Attributes = dict[str, Any]

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_FLUSH_SECONDS = 2


@dataclass
class ChildSpan:
    attributes: Attributes
    traceparent: str | None = None
    error: str | None = None


@dataclass
class _Work:
    """One request or job."""

    name: str
    incoming: str | None
    began: int = field(default_factory=time.time_ns)
    span: "Span | None" = None
    parent: str | None = None
    """The `traceparent` of the workflow that `span` is about."""


# Our own, not the global one, which is left to the application's tools.
_provider: "TracerProvider | None" = None
_work: ContextVar[_Work | None] = ContextVar("work", default=None)


def configure() -> None:
    """Exports over OTLP, if OpenTelemetry's own variables say where to."""
    global _provider
    if not (variable := next(filter(os.environ.get, _ENDPOINTS), None)):
        return
    if os.environ.get("OTEL_TRACES_EXPORTER", "").lower() == "none":
        return
    way_out = "or set OTEL_TRACES_EXPORTER=none"
    protocols = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    if (name := next(filter(os.environ.get, protocols), None)) and os.environ[name] == "grpc":
        raise ConfigError(f"hitl exports over HTTP. Set {name}=http/protobuf, {way_out}.")
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ModuleNotFoundError:
        raise ConfigError(f"{variable} is set. Install 'hitl-engine[otlp]', {way_out}.") from None
    service = os.environ.get("OTEL_SERVICE_NAME") or "hitl"
    about = {"service.name": service, "service.version": version("hitl-engine")}
    _provider = TracerProvider(resource=Resource.create(about), shutdown_on_exit=False)
    _provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))


def flush() -> None:
    if _provider:  # The SDK ignores its own timeout, and a stopping process has little time.
        flushing = threading.Thread(target=_provider.force_flush, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)


@contextmanager
def root_span(name: str, incoming: str | None = None) -> Iterator[None]:
    """`incoming` is the caller's `traceparent` header."""
    unit = _Work(name, incoming if _TRACEPARENT.fullmatch(incoming or "") else None)
    token = _work.set(unit)
    try:
        yield
    finally:
        _work.reset(token)
        if unit.span:
            unit.span.end()


def begin_trace() -> dict[str, str | None]:
    """The columns of a new workflow. It is part of its caller's trace, if there is one."""
    unit = _work.get()
    if not (_provider and unit):
        found = _TRACEPARENT.fullmatch((unit and unit.incoming) or "")
        return {"trace_id": found[1] if found else new_trace_id(), "traceparent": None}
    unit.parent = _traceparent_of(_turn_to(unit, unit.incoming))
    return {"trace_id": unit.parent.split("-")[1], "traceparent": unit.parent}


def join_trace(trace_id: str, traceparent: str | None, attributes: Attributes) -> None:
    """Makes the present work a part of this workflow's trace."""
    if _provider and (unit := _work.get()):
        parent = traceparent or f"00-{trace_id}-{trace_id[16:]}-01"
        span = unit.span if unit.span and unit.parent == parent else _turn_to(unit, parent)
        unit.parent = parent
        span.set_attributes(attributes)


def add_event(event: str, attributes: Attributes) -> None:
    if (unit := _work.get()) and unit.span:
        unit.span.add_event(event, attributes)


@contextmanager
def child_span(name: str, attributes: Attributes) -> Iterator[ChildSpan]:
    """A part of the present work."""
    taken, unit = ChildSpan(dict(attributes)), _work.get()
    if not (unit and unit.span):
        yield taken
        return
    from opentelemetry.trace import StatusCode

    span = _start(name, _traceparent_of(unit.span))
    taken.traceparent = _traceparent_of(span)
    try:
        yield taken
    except BaseException as error:
        taken.error = type(error).__name__
        raise
    finally:
        span.set_attributes(taken.attributes)
        if taken.error:
            span.set_attribute("error.type", taken.error)
            span.set_status(StatusCode.ERROR)
        span.end()


def record_past_span(name: str, began: datetime, ended: datetime, attributes: Attributes) -> None:
    """A wait that no process sat through, told once it is over."""
    if (unit := _work.get()) and unit.span:
        span = _start(name, unit.parent, int(began.timestamp() * 1e9))
        span.set_attributes(attributes)
        span.end(int(max(began, ended).timestamp() * 1e9))


@contextmanager
def continue_trace(traceparent: str | None) -> Iterator[None]:
    """In a tool's process: spans that the tool makes itself go under ours."""
    if traceparent is None:
        yield
        return
    from opentelemetry import context

    token = context.attach(_context_of(traceparent))
    try:
        yield
    finally:
        context.detach(token)


def _turn_to(unit: _Work, parent: str | None) -> "Span":
    if unit.span:  # One job may serve many workflows.
        unit.span.end()
        unit.began = time.time_ns()
    unit.span = _start(unit.name, parent, unit.began)
    return unit.span


def _start(name: str, parent: str | None, began: int | None = None) -> "Span":
    assert _provider
    return _provider.get_tracer("hitl").start_span(name, _context_of(parent), start_time=began)


def _context_of(traceparent: str | None) -> "Context":
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""})


def _traceparent_of(span: "Span") -> str:
    ids = span.get_span_context()
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"


def new_trace_id() -> str:
    """In the form of a W3C trace id."""
    return secrets.token_hex(16)
