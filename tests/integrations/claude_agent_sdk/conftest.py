"""The Claude Code that the SDK bundles, offline, with a home of its own and a scripted model."""

import json
import os
from collections import deque

import anyio
import pytest
from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

from hitl.embedded.fake_anthropic import messages_server
from tests.support.fakes.anthropic import reply
from tests.support.waiting import wait_until


class Agent:
    def __init__(self, folder):
        self.folder, self.replies, self.requests = folder, deque(), []

    def respond(self, request):
        self.requests.append(request)
        step = self.replies.popleft() if self.replies else reply("Done")
        return step() if callable(step) else step

    def options(self, **given):
        usual = {"cwd": self.folder, "allowed_tools": ["Bash"], "permission_mode": "default"}
        return ClaudeAgentOptions(**usual | given)

    def run(self, gate, *replies, meanwhile=None, prompt="Go", **options):
        """The run's last message. `meanwhile` is called in a thread."""
        self.replies.extend(replies)

        async def converse():
            async with anyio.create_task_group() as tasks:
                if meanwhile:
                    tasks.start_soon(anyio.to_thread.run_sync, meanwhile)
                with anyio.fail_after(60):
                    talk = query(prompt=prompt, options=gate.apply(self.options(**options)))
                    return [each async for each in talk if isinstance(each, ResultMessage)][-1]

        return anyio.run(converse)

    def resume(self, gate, paused):
        async def nothing():
            return
            yield

        return self.run(gate, prompt=nothing(), resume=paused.session_id)

    @property
    def heard(self):
        """All that the model was last sent, but for its own words."""
        messages = self.requests[-1]["messages"]
        return json.dumps([each for each in messages if each["role"] != "assistant"])

    @property
    def files(self):
        return sorted(path.name for path in self.folder.iterdir())


@pytest.fixture
def agent(gateway, tmp_path, monkeypatch):
    for name in ("home", "work", "tmp"):
        (tmp_path / name).mkdir()
    agent = Agent(tmp_path / "work")
    with messages_server(agent.respond) as url:
        # Claude Code inherits our environment, which may hold somebody's real settings.
        for name in os.environ.keys() - {"PATH", "PYTEST_CURRENT_TEST"}:
            monkeypatch.delenv(name)
        for name, value in {
            "HOME": tmp_path / "home",
            "TMPDIR": tmp_path / "tmp",
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "sk-ant-fake",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
            "HTTPS_PROXY": url,  # Which refuses, should it try to leave the machine.
            "NO_PROXY": "127.0.0.1",
            **gateway.env,
        }.items():
            monkeypatch.setenv(name, str(value))
        yield agent


@pytest.fixture
def reviewer(gateway):
    """Makes a function that answers the next request for approval."""

    def answering(decision="APPROVED", **more):
        def answer():
            gateway.api_decide(wait_until(gateway.pending)[0]["approval_id"], decision, **more)

        return answer

    return answering
