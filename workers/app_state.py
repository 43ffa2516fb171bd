"""Keeps the user's application and our Celery worker from changing each other's global state.

A tool's process is forked from a Celery worker of ours, and would inherit all that Celery changed:
a `@shared_task` would be sent to our app, where nothing runs it.
"""

import contextvars
import multiprocessing
import os
import signal
import warnings
from importlib import import_module
from typing import Any

from celery import signals
from celery.utils.dispatch import Signal
from kombu.transport.redis import Channel as RedisChannel
from structlog.contextvars import clear_contextvars

from hitl.logs import use_app_logging

# Celery has no public way to leave a worker's state. The tests of tools fail if this moves.
_state = import_module("celery._state")

# An orderly stop lets a running tool finish, and the alarm ends one at its deadline.
_OUR_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGALRM}
_UNCATCHABLE = {signal.SIGKILL, signal.SIGSTOP}


class AppState:
    """A snapshot of the process-wide state, taken just after the user's app has been imported."""

    def __init__(self) -> None:
        self._context = contextvars.copy_context()
        self._environment = dict(os.environ)
        self._handlers = {
            number: signal.getsignal(number)
            for number in signal.valid_signals() - _OUR_SIGNALS - _UNCATCHABLE
        }
        self._warning_filters = list(warnings.filters)
        self._start_method = multiprocessing.get_start_method(allow_none=True)
        self._current_app = _state.get_current_app()
        self._default_app = _state.default_app
        self._restores_unacknowledged = RedisChannel.do_restore
        self._receivers = {
            each: list(each.receivers)
            for each in vars(signals).values()
            if isinstance(each, Signal)
        }

    def set_aside(self) -> None:
        """Keeps the app's Celery signal receivers and log fields away from hitl's jobs."""
        for event in self._receivers:
            _set_receivers(event, [])
        clear_contextvars()

    def restore(self) -> contextvars.Context:
        """Restores the snapshot in a new tool process, and returns the context for its tools."""
        os.environ.clear()
        os.environ.update(self._environment)
        for number, handler in self._handlers.items():
            if handler is not None:  # Python cannot restore a handler that a C library set.
                signal.signal(number, handler)
        warnings.resetwarnings()
        warnings.filters.extend(self._warning_filters)  # type: ignore[attr-defined]
        multiprocessing.set_start_method(self._start_method, force=True)
        use_app_logging()
        self._restore_celery()
        return self._context

    def _restore_celery(self) -> None:
        self._current_app.set_current()
        _state.set_default_app(self._default_app)
        while _state.pop_current_task():  # hitl's job must not be the parent of the tool's tasks.
            pass
        _state._set_task_join_will_block(False)
        RedisChannel.do_restore = self._restores_unacknowledged
        for event, receivers in self._receivers.items():
            _set_receivers(event, receivers)


def _set_receivers(event: Any, receivers: list[Any]) -> None:
    event.receivers[:] = receivers  # Celery keeps references to these very lists.
    event.sender_receivers_cache.clear()
