import json
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.compare.sender import SENDERS, Http, Sender

_JSON = {"Content-Type": "application/json"}


class Requests(Sender):
    def __init__(self, port):
        super().__init__()
        self._http = Http(port)
        self._answered_at = {}

    def start(self, tickets, messages):
        """Each is given that many `messages`, or with None, all."""

        def start(ticket):
            body = json.dumps({"seed": ticket["seed"], "messages": messages})
            self._http.post(f"/{ticket['graph']}/{ticket['id']}", body, _JSON)

        with ThreadPoolExecutor(SENDERS) as starters:
            list(starters.map(start, tickets))

    def send(self, ticket):
        path = f"/{ticket['graph']}/{ticket['id']}/decision"
        self._http.post(path, '{"decision": "approved"}', _JSON)
        self._answered_at[ticket["id"]] = time.time()

    def committed_at(self, tickets):
        """`invoke` returns once its last checkpoint is committed."""
        return max(self._answered_at[ticket["id"]] for ticket in tickets)
