"""Three commits (decided, started, finished) and one hop through Redis."""

import json
import threading
import time

import psycopg2
import redis

from benchmarks.compare import ledger
from benchmarks.compare.sender import Sender

_ADVANCE = "UPDATE calls SET status = %s, result = %s WHERE id = %s AND status = %s RETURNING id"


class _Stores(threading.local):
    def __init__(self, database_url, redis_url):
        connection = psycopg2.connect(database_url)
        connection.autocommit = True
        self.cursor = connection.cursor()
        self.queue = redis.Redis.from_url(redis_url, decode_responses=True, socket_timeout=None)

    def advance(self, call_id, old, new, result=None):
        self.cursor.execute(_ADVANCE, [new, result, call_id, old])
        return self.cursor.fetchone()


class Worker:
    def __init__(self, database_url, redis_url, threads):
        self._stores = _Stores(database_url, redis_url)
        for _ in range(threads):
            threading.Thread(target=self._work).start()

    def _work(self):
        while True:
            _, call_id = self._stores.queue.brpop("calls")
            if self._stores.advance(call_id, "approved", "started"):
                result = json.dumps(ledger.refund(call_id))
                self._stores.advance(call_id, "started", "finished", result)


class Decisions(Sender):
    def __init__(self, database_url, redis_url):
        super().__init__()
        self._stores = _Stores(database_url, redis_url)

    def send(self, ticket):
        if self._stores.advance(ticket["id"], "waiting", "approved"):
            self._stores.queue.lpush("calls", ticket["id"])

    def committed_at(self, tickets):
        self._stores.cursor.execute(
            "SELECT count(*) FROM calls WHERE id = ANY(%s) AND status = 'finished'",
            [[ticket["id"] for ticket in tickets]],
        )
        return time.time() if self._stores.cursor.fetchone()[0] == len(tickets) else None
