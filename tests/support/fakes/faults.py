"""What both fakes can do wrong."""

import threading
from dataclasses import dataclass, field

from tests.support.waiting import wait_until


@dataclass
class HttpError:
    """Answer with this status and do nothing else."""

    status: int
    retry_after: float | None = None

    @property
    def headers(self):
        return {} if self.retry_after is None else {"Retry-After": str(self.retry_after)}


@dataclass
class Hold:
    """Keep a request waiting until `release()`, or until the fake is closed."""

    arrived: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def wait_for_request(self):
        wait_until(self.arrived.is_set, what="the request that is to be held")

    def release(self):
        self.released.set()

    def block(self):
        self.arrived.set()
        self.released.wait()
