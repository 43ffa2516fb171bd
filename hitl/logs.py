"""Configures logging: one JSON object per line, or readable lines on a terminal."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from hitl.text import escape_invisible

log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("hitl"),
    wrapper_class=structlog.stdlib.BoundLogger,
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.render_to_log_kwargs,
    ],
).bind()

_LOGGER_SETTINGS = ("level", "disabled", "propagate", "handlers", "filters")


class _LoggingConfig:
    """A snapshot of every logger's settings, which can be restored later."""

    def __init__(self) -> None:
        manager = logging.root.manager
        named = (item for item in manager.loggerDict.values() if isinstance(item, logging.Logger))
        self._disabled_up_to = manager.disable
        self._loggers: dict[logging.Logger, dict[str, Any]] = {
            logger: {name: copy(getattr(logger, name)) for name in _LOGGER_SETTINGS}
            for logger in (logging.root, *named)
        }

    def restore(self) -> None:
        for logger, settings in self._loggers.items():
            for name, value in settings.items():
                setattr(logger, name, copy(value))
        logging.disable(self._disabled_up_to)  # This also clears the loggers' cached levels.


_handler: logging.Handler | None = None
_app_config: _LoggingConfig | None = None


def configure_logging() -> None:
    """Sends the logs of hitl and of its libraries to standard error."""
    global _handler
    render: list[Processor] = [structlog.processors.JSONRenderer()]
    if sys.stderr.isatty():
        console = structlog.dev.ConsoleRenderer(colors=True, pad_level=False)
        render = [_escape_invisible_fields, console]
    _handler = handler = logging.StreamHandler()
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


@contextmanager
def preserve_logging() -> Iterator[None]:
    """Undoes any logging setup that the user's app does in the block, and saves it for later.

    The app's setup could silence hitl's logs, strip their fields, or make libraries log whole
    conversations. Handlers added to the `hitl` logger stay; `use_app_logging` applies the rest.
    """
    global _app_config
    if _handler is None or _handler not in logging.root.handlers:
        yield  # This is a command or the user's own program, not a hitl service.
        return
    hitl_config, last_resort = _LoggingConfig(), logging.lastResort
    logging.root.removeHandler(_handler)  # `basicConfig` does nothing if root has a handler.
    logging.lastResort = _handler
    try:
        yield
    finally:
        logging.lastResort = last_resort
        if not logging.root.handlers:
            logging.root.addHandler(_handler)
        _app_config = _LoggingConfig()
        hitl = logging.getLogger("hitl")
        added = hitl.handlers
        hitl_config.restore()
        hitl.handlers = added


def use_app_logging() -> None:
    """Applies the logging setup of the user's app, in a process that runs only the app's tools."""
    if _app_config:
        _app_config.restore()


def _escape_invisible_fields(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    return {
        key: escape_invisible(text) if isinstance(text, str) else text
        for key, text in event.items()
    }
