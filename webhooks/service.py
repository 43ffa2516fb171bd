"""What every request handler can reach."""

import threading
from dataclasses import dataclass, field

from flask import current_app

from hitl.engine import Engine
from hitl.settings import Settings

from .request_limits import WAITERS, RateLimiter


@dataclass(frozen=True)
class Service:
    settings: Settings
    engine: Engine
    throttle: RateLimiter
    waiters: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(WAITERS))


def service() -> Service:
    found: Service = current_app.extensions["hitl"]
    return found
