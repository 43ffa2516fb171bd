import os
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hitl import Sandbox
from tests.sandbox.support import confinement

# No engine is looked for: name one, like HITL_TEST_ENGINES=docker,podman.
ENGINES = [name for name in os.environ.get("HITL_TEST_ENGINES", "").split(",") if name]


@pytest.fixture(params=["bubblewrap", "runsc", *ENGINES])
def runtime(request):
    if request.param not in ENGINES:
        confinement(request.param)
    return request.param


@pytest.fixture
def box(runtime):
    """Makes sandboxes of each runtime in turn."""
    image = os.environ["HITL_TEST_IMAGE"] if runtime in ENGINES else None
    return partial(Sandbox, runtime, image=image)


class _Greeter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits.append(self.path)
        self.send_response(403 if self.path == "/private" else 200)
        self.end_headers()
        self.wfile.write(b"hello")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve():
    """Starts a web server on loopback, which notes its `visits`."""
    servers = []

    def start(address="127.0.0.1"):
        server = ThreadingHTTPServer((address, 0), _Greeter)
        server.visits, server.port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
