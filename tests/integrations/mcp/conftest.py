import json
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

SHOP = [sys.executable, str(Path(__file__).with_name("shop.py"))]
PROXY = [sys.executable, "-m", "hitl", "mcp"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def connect(gateway, tmp_path):
    """Makes the real client, which starts `hitl mcp` with these options."""

    def client(*options, server=("--", *SHOP), env=(), **settings):
        program, *args = *PROXY, *options, *server
        env = gateway.env | {"SHOP_KEY": "k-1"} | dict(env)
        started = StdioServerParameters(command=program, args=args, env=env, cwd=tmp_path)
        return Client(started, read_timeout_seconds=60, **settings)

    return client


@pytest.fixture
def runs(tmp_path):
    (tmp_path / "runs").touch()
    return lambda: [json.loads(line) for line in (tmp_path / "runs").read_text().splitlines()]
