"""Runs the Flask application under gunicorn, for `hitl web`."""

import gc
from contextlib import ExitStack
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication

from hitl.channels.slack.socket_mode import SocketMode
from hitl.maintenance.heartbeats import WEB, Heartbeat
from hitl.runtime.broker import Broker
from hitl.runtime.startup import open_engine
from hitl.settings import Settings

from .app import create_app
from .request_limits import THREADS

_CONNECTIONS = 10


def serve(settings: Settings, host: str) -> None:
    broker = Broker(settings.require_redis_url())
    engine = open_engine(settings, broker=broker, connections=_CONNECTIONS)
    engine.policies.share_with_forks()
    app = create_app(settings, engine)
    receiver = app.extensions["hitl"].slack_receiver
    socket_mode = SocketMode(settings, receiver) if settings.slack_app_token else None
    background = ExitStack()

    def start_background(worker: object) -> None:
        broker.warm_up()
        gc.freeze()  # Otherwise a full collection scans every library, and delays a Slack click.
        background.enter_context(Heartbeat(engine, WEB).in_background())
        if socket_mode:
            background.enter_context(socket_mode.serving())

    _Gunicorn(
        app,
        bind=f"[{host}]:{settings.port}" if ":" in host else f"{host}:{settings.port}",
        workers=settings.web_concurrency,
        worker_class="gthread",
        threads=THREADS,
        keepalive=75,  # This must outlast a load balancer's idle timeout.
        control_socket_disable=True,
        loglevel="warning",
        post_worker_init=start_background,
        worker_exit=lambda server, worker: background.close(),
    ).run()


class _Gunicorn(BaseApplication):  # type: ignore[misc]
    def __init__(self, app: Flask, **options: Any) -> None:
        self._app, self._options = app, options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return self._app
