"""Logs: one JSON object a line, or a readable line on a terminal."""

import logging
import secrets
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from hitl.text import visible

log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("hitl"),
    wrapper_class=structlog.stdlib.BoundLogger,
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.render_to_log_kwargs,
    ],
).bind()


def new_trace_id() -> str:
    """In the form of a W3C trace id."""
    return secrets.token_hex(16)


def configure_logging(*, readable: bool | None = None) -> None:
    """Sends our logs and our libraries' to standard error."""
    if readable is None:
        readable = sys.stderr.isatty()
    render: list[Processor] = (
        [_make_visible, structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), pad_level=False)]
        if readable
        else [structlog.processors.JSONRenderer()]
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.ExtraAdder(),
                structlog.stdlib.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.processors.format_exc_info,
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                *render,
            ]
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("hitl").setLevel(logging.INFO)
    logging.captureWarnings(True)


def _make_visible(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    return {key: visible(text) if isinstance(text, str) else text for key, text in event.items()}
