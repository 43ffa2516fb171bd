"""However a run ends, nothing of it is left."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hitl import Sandbox
from tests.sandbox.conftest import ENGINES
from tests.sandbox.support import Run
from tests.support.programs import require
from tests.support.waiting import wait_until

LINGERING = """
import os, socket, time
if not os.fork():
    os.setsid()
    proxy = socket.create_connection(("127.0.0.1", 3128))
    proxy.sendall(b"GET http://localhost:{port}/begun HTTP/1.0\\r\\n\\r\\n")
time.sleep(600)
"""


@pytest.fixture
def server(runtime, serve):
    if runtime in ENGINES:
        pytest.skip("An engine's processes and cgroups are its own, perhaps on another machine.")
    require("squid"), require("socat")
    return serve()


def test_after_a_timeout(runtime, server):
    box = Sandbox(runtime, allow_hosts=[f"localhost:{server.port}"], timeout=4)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(box.run, ["python3", "-c", LINGERING.format(port=server.port)])
        wait_until(lambda: server.visits, 60)
        run = Run.made_by(os.getpid())
        assert future.result().timed_out
    assert run.files() == []
    wait_until(lambda: not run.alive())


def test_after_the_worker_is_killed(runtime, server):
    code = f"""
import hitl
box = hitl.Sandbox({runtime!r}, allow_hosts=["localhost:{server.port}"], timeout=600)
box.run(["python3", "-c", {LINGERING.format(port=server.port)!r}])
"""
    with subprocess.Popen([sys.executable, "-c", code]) as worker:
        try:
            wait_until(lambda: server.visits, 60)
            run = Run.made_by(worker.pid)
            assert run.files()
        finally:
            worker.kill()
    wait_until(lambda: not run.alive())
    assert run.files() == []
