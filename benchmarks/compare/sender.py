"""Sends decisions and times them, in the same way for every contender.

A ticket is a paused workflow: its `id`, and whatever else its contender needs to decide it.
"""

import threading
import time
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

from benchmarks.compare import ledger

SENDERS = 8

_PATIENCE_SECONDS = 300
# Long enough for the last result to be committed, and for looking to take no core from the work.
_REST_SECONDS = 0.02


class Sender(ABC):
    def __init__(self):
        self._ledger = ledger.Reader()

    @abstractmethod
    def send(self, ticket):
        """Approves its refund. Several threads call it at once."""

    @abstractmethod
    def committed_at(self, tickets):
        """When the last of their results was committed, or None if one has yet to be."""

    def one_by_one(self, tickets):
        """The seconds from sending each decision to the first line of its tool."""
        with ThreadPoolExecutor(1) as thread:  # A new one, which has no stale connection.
            return list(thread.map(self._resume, tickets))

    def burst(self, tickets):
        """The seconds until every result is committed, and those that each answer took."""
        with ThreadPoolExecutor(SENDERS) as senders:
            began = time.time()
            answers = list(senders.map(self._answer_seconds, tickets))
        ids = {ticket["id"] for ticket in tickets}
        poll(lambda: ids <= self._ledger.began().keys(), "every tool to run")
        ended = poll(lambda: self.committed_at(tickets), "every result to be committed")
        return ended - began, answers

    def _resume(self, ticket):
        sent = time.time()
        self.send(ticket)
        began = poll(lambda: self._ledger.began().get(ticket["id"]), "the tool", _REST_SECONDS)
        time.sleep(_REST_SECONDS)
        return began - sent

    def _answer_seconds(self, ticket):
        sent = time.time()
        self.send(ticket)
        return time.time() - sent


class Http(threading.local):
    """A kept-alive connection for each thread. A richer client would be much of what is timed."""

    def __init__(self, port):
        self._connection = HTTPConnection("127.0.0.1", port, timeout=_PATIENCE_SECONDS)

    def post(self, path, body, headers):
        self._connection.request("POST", path, body.encode(), headers)
        answer = self._connection.getresponse()
        content = answer.read()
        if answer.status >= 300:
            raise RuntimeError(f"{path} answered {answer.status}: {content[:500]!r}")


def poll(condition, what, pause=0.005):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {_PATIENCE_SECONDS} s for {what}.")
        time.sleep(pause)
    return value
