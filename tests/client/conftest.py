import pytest

from hitl.client import _decorator, _transport
from tests.client.support import Awaited, Blocking, scripted_server
from tests.support.apps.api_shop import API_SHOP
from tests.support.system import System


@pytest.fixture(autouse=True)
def nothing_is_inherited(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_decorator, "_reserved_names", {})
    for name in ("HITL_URL", "HITL_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def hosted(database, tmp_path):
    """A served `System` that hosts the API tests' agent, and runs jobs after each request."""
    with System(database, tmp_path / "hosted.toml", API_SHOP).served(run_jobs=True) as system:
        yield system


@pytest.fixture(params=[Blocking, Awaited], ids=["sync", "async"])
def style(request):
    with request.param() as chosen:
        yield chosen


@pytest.fixture
def server():
    with scripted_server() as running:
        yield running


@pytest.fixture
def closed_port(dead):
    return f"http://{dead}"


@pytest.fixture
def pauses(monkeypatch):
    """The client's, which are noted and not taken."""
    noted = []

    async def note(transport, seconds):
        noted.append(seconds)

    monkeypatch.setattr(_transport.ApiTransport, "pause", note)
    return noted
