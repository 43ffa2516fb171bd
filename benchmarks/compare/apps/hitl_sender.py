import time

import psycopg2

from benchmarks.compare.sender import Http, Sender


class Requests(Sender):
    """A ticket has the whole `request`: a decision for the API, or a signed click."""

    def __init__(self, port, database_url):
        super().__init__()
        self._http = Http(port)
        connection = psycopg2.connect(database_url)
        connection.autocommit = True
        self._cursor = connection.cursor()

    def send(self, ticket):
        self._http.post(*ticket["request"])

    def committed_at(self, tickets):
        self._cursor.execute(
            "SELECT count(*) FROM hitl.calls WHERE call_id = ANY(%s) AND status = 'SUCCEEDED'",
            [[ticket["call_id"] for ticket in tickets]],
        )
        return time.time() if self._cursor.fetchone()[0] == len(tickets) else None
