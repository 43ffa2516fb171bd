"""Keeps threads free for Slack's clicks, however many other requests the database holds up."""

import threading

from flask import Flask, g, request

from hitl.errors import DatabaseUnavailable

THREADS = 256
"""Of each web process. They are started as they are needed."""

ADMITTED = THREADS // 2
WAITERS = 16
"""Of those admitted, how many may be in a `?wait=`."""

_ALWAYS_ADMITTED = ("slack.interactions", "health.check_alive")


def shed_excess_requests(app: Flask) -> None:
    places = threading.Semaphore(ADMITTED)

    @app.before_request
    def enter() -> None:
        if request.endpoint in _ALWAYS_ADMITTED:
            return
        g.admitted = places.acquire(blocking=False)
        if not g.admitted:
            raise DatabaseUnavailable("Too many requests already wait for the database. Try again.")

    @app.teardown_request
    def leave(error: BaseException | None) -> None:
        if g.pop("admitted", False):
            places.release()
