"""A TCP proxy for PostgreSQL that can lose the answer to a commit, or freeze."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from hitl.embedded.ports import LOOPBACK


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, database_url):
        super().__init__((LOOPBACK, 0), _Relay)
        self.target = sa.make_url(database_url)
        ours = self.target.set(host=LOOPBACK, port=self.server_address[1])
        self.url = ours.update_query_dict({"sslmode": "disable"}).render_as_string(False)
        self.marker = None
        self.running = threading.Event()
        self.running.set()

    def freeze(self):
        """Connections are accepted and packets acknowledged, but nothing is passed on."""
        self.running.clear()

    def fail_over(self):
        """New connections work. Those that were frozen stay so."""
        self.running = threading.Event()
        self.running.set()

    def hang_up_after_the_commit_of(self, text):
        """The next transaction to mention `text` commits, but its client never hears so."""
        self.marker = text.encode()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, client, is_marked = self.server, self.request, False
        running = proxy.running
        address = proxy.target.host, proxy.target.port or 5432
        with suppress(ConnectionError), socket.create_connection(address) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if not running.is_set():
                    while client.recv(1 << 20):
                        pass
                    return
                (server if source is client else client).sendall(data)
                if source is client and proxy.marker and proxy.marker in data:
                    is_marked, proxy.marker = True, None
                if source is client and is_marked and b"COMMIT" in data:
                    server.recv(1 << 20)
                    return


@contextmanager
def proxy_for(database_url):
    with Proxy(database_url) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
