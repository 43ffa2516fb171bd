import json
import sys

import zstandard

from benchmarks.compare.contender import PROCESSES, Contender
from benchmarks.compare.conversation import conversation
from hitl.embedded.servers import run_redis

_THREADS = 2


class Bare(Contender):
    title = "Bare limit"
    setup = (
        "no framework, HTTP, authentication, policy or audit. The sender commits the decision and "
        "pushes to Redis; a worker commits the start, runs the tool and commits the result. The "
        "conversation is one zstd blob, rewritten at each turn."
    )

    def __init__(self, stage):
        super().__init__(stage)
        stage.sql("CREATE TABLE calls (id text PRIMARY KEY, status text, result json)")
        stage.sql("CREATE TABLE conversations (id text PRIMARY KEY, packed bytea)")
        queue = stage.stack.enter_context(run_redis())
        urls = stage.database_url, queue.url
        workers = [
            stage.remote(sys.executable, "bare:Worker", *urls, _THREADS) for _ in range(PROCESSES)
        ]
        self.pids = [queue.pid, *(worker.pid for worker in workers)]
        self.sender = stage.remote(sys.executable, "bare:Decisions", *urls)

    def walk(self, seeds):
        tickets = self.tickets(seeds)
        for ticket in tickets:
            messages = conversation(ticket["seed"])
            for count in range(2, len(messages), 2):
                self._save(ticket, messages[:count])
        return self._wait(tickets)

    def pause(self, number):
        return self._wait(self.pool_tickets(number))

    def _wait(self, tickets):
        for ticket in tickets:
            self._save(ticket, conversation(ticket["seed"]))
        ids = [ticket["id"] for ticket in tickets]
        self.stage.sql("INSERT INTO calls SELECT unnest(%s), 'waiting'", ids)
        return tickets

    def _save(self, ticket, messages):
        self.stage.sql(
            "INSERT INTO conversations VALUES (%s, %s)"
            " ON CONFLICT (id) DO UPDATE SET packed = excluded.packed",
            *(ticket["id"], zstandard.compress(json.dumps(messages).encode())),
        )
