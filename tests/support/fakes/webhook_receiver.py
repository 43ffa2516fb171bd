"""A webhook receiver, which verifies signatures with the real library."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

SECRET = "whsec_" + "YWJj" * 8


@dataclass
class Post:
    path: str
    headers: dict
    body: bytes

    @property
    def event(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """`answers` has, by path, a function that answers in place of the usual 204."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.secret = SECRET
        self.settings = {"hitl_webhook_secret": SECRET}
        self.answers = {}
        self.tries, self.taken = [], []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.released.set()
        self.shutdown()
        self.server_close()

    def types(self, path="/all"):
        return [post.event["type"] for post in self.taken if post.path == path]

    def data(self, type, path="/all"):
        events = (post.event for post in self.taken if post.path == path)
        return [event["data"] for event in events if event["type"] == type]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        post = Post(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        self.server.tries.append(post)
        with suppress(OSError):
            self.server.answers.get(self.path, _verify)(self, post)

    def answer(self, code, headers=()):
        self.send_response(code)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def _verify(handler, post):
    try:
        Webhook(handler.server.secret).verify(post.body, post.headers)
    except WebhookVerificationError:
        handler.answer(401)
    else:
        handler.server.taken.append(post)
        handler.answer(204)


def status(code, headers=()):
    return lambda handler, post: handler.answer(code, headers)


def hang(handler, post):
    handler.server.released.wait()
    _verify(handler, post)


def drip(handler, post):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
    while not handler.server.released.wait(0.02):
        handler.wfile.write(b".")


def endless_body(handler, post):
    handler.answer(200)
    while not handler.server.released.is_set():
        handler.wfile.write(b"." * 65536)
