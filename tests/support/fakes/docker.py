"""Enough of Docker's Engine API for the real client to send what it would. It runs nothing."""

import json
import re
import socketserver
import struct
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

_ID = "c" * 64


class FakeDocker:
    def __init__(self):
        self.info = {"MemoryLimit": True, "CpuCfsQuota": True, "PidsLimit": True}
        self.images = {"python:3.13-slim": {"Config": {}}}
        self.runtimes = {"", "runsc"}
        self.state = {"OOMKilled": False, "Running": False}
        self.created, self.name, self.stdin, self.removed = None, None, b"", []
        self.ended = threading.Event()

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        path = Path(self._folder.name, "engine")
        self.env = {"DOCKER_HOST": f"unix://{path}", "DOCKER_CONFIG": self._folder.name}
        self._server = socketserver.ThreadingUnixStreamServer(str(path), _Api)
        self._server.daemon_threads, self._server.fake = True, self
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.ended.set()
        self._server.shutdown()
        self._server.server_close()
        self._folder.cleanup()


class _Api(BaseHTTPRequestHandler):
    def route(self):
        fake, url = self.server.fake, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        match self.command, *re.sub(r"^/v[\d.]+", "", url.path).split("/")[1:]:
            case _, "_ping":
                self.answer(200)
            case "GET", "info":
                self.answer(200, fake.info)
            case "GET", "images", image, "json" if image in fake.images:
                self.answer(200, fake.images[image])
            case "POST", "containers", "create":
                self.create(fake, json.loads(body), parse_qs(url.query)["name"][0])
            case "GET", "containers", fake.name, "json":
                self.answer(
                    200, {"Id": _ID, "State": fake.state, **fake.created, "Config": fake.created}
                )
            case "POST", "containers", _, "attach":
                self.attach(fake)
            case "POST", "containers", _, "start":
                self.answer(204)
            case "POST", "containers", _, "wait":
                self.answer(200)
                fake.ended.wait()
                self.wfile.write(b'{"StatusCode": 3}')
            case "DELETE", "containers", name if parse_qs(url.query).get("force"):
                fake.removed.append(name)
                self.answer(204)
            case _:
                self.answer(404, {"message": f"No such thing: {url.path}"})

    do_GET = do_HEAD = do_POST = do_DELETE = route

    def create(self, fake, config, name):
        if (runtime := config["HostConfig"].get("Runtime", "")) not in fake.runtimes:
            self.answer(400, {"message": f"unknown or invalid runtime name: {runtime}"})
            return
        fake.created, fake.name = config, name
        self.answer(201, {"Id": _ID, "Warnings": []})

    def attach(self, fake):
        """Plays the part of the sandbox's first process."""
        self.wfile.write(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
        script = fake.created["Cmd"][1]
        mark = self.rfile.readline().strip()
        if size := re.search(r"head -c (\d+) \| tar", script):
            fake.stdin = self.rfile.read(int(size[1]))
        self.frame(2, mark)
        assert self.rfile.read(1) == b"\n"
        self.frame(1, b"42\n" + mark + mark)
        fake.ended.set()

    def frame(self, stream, content):
        self.wfile.write(struct.pack(">BxxxL", stream, len(content)) + content)

    def answer(self, status, body=None):
        self.send_response(status)
        self.send_header("Api-Version", "1.44")
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if body is not None:
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass
