"""Limits each token's requests. It counts in this process, so it needs neither store."""

import threading
import time
from collections import Counter

from hitl.errors import RateLimited


class Throttle:
    def __init__(self, per_minute: int) -> None:
        self._limit = per_minute
        self._lock = threading.Lock()
        self._ends_at = 0.0
        self._counts: Counter[str] = Counter()

    def count(self, token_id: str) -> None:
        now = time.monotonic()
        with self._lock:
            if now >= self._ends_at:
                self._ends_at = now + 60
                self._counts.clear()
            self._counts[token_id] += 1
            if self._counts[token_id] > self._limit:
                raise RateLimited(self._limit, retry_after=int(self._ends_at - now) + 1)
