import socket

import pytest

from hitl.client import _decorator, _transport
from tests.client.support import Awaited, Blocking, scripted_server


@pytest.fixture(autouse=True)
def nothing_is_inherited(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_decorator, "_reserved_names", {})
    for name in ("HITL_URL", "HITL_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def gate(gateway, monkeypatch):
    """The gateway, named in the environment."""
    for name, value in gateway.env.items():
        monkeypatch.setenv(name, value)
    return gateway


@pytest.fixture(params=[Blocking, Awaited], ids=["sync", "async"])
def style(request):
    with request.param() as chosen:
        yield chosen


@pytest.fixture
def server():
    with scripted_server() as running:
        yield running


@pytest.fixture
def closed_port():
    """The address of a port that is ours, and takes no connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def pauses(monkeypatch):
    """The client's, which are noted and not taken."""
    noted = []

    async def note(transport, seconds):
        noted.append(seconds)

    monkeypatch.setattr(_transport.ApiTransport, "pause", note)
    return noted
