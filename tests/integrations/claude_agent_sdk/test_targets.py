"""A deferred call is found again in another pod, unless that points somewhere else."""

import pytest
from claude_agent_sdk import ClaudeAgentOptions

from hitl.integrations._adapter import AdapterConfig
from hitl.integrations.claude_agent_sdk._tools import AgentTools


def details(**options):
    tools = AgentTools(AdapterConfig(), {}, ClaudeAgentOptions(**options))
    return tools.target("mcp__shop__refund", "/srv").details


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *((name, False) for name in ("GITHUB_RUN_ID", "POD_NAME", "AWS_LAMBDA_LOG_STREAM_NAME")),
        *((name, False) for name in ("AWS_SESSION_TOKEN", "ANTHROPIC_API_KEY", "HOSTNAME")),
        *((name, True) for name in ("SSH_HOST", "DB_NAME", "PGHOST", "AWS_PROFILE")),
    ],
)
def test_an_inherited_variable_counts_only_if_it_names_a_place(monkeypatch, name, counts):
    monkeypatch.setenv(name, "a")
    first = details()
    monkeypatch.setenv(name, "b")

    assert (details() != first) == counts


def test_a_variable_that_the_application_sets_counts():
    def server(key):
        return {"shop": {"command": "shop", "env": {"KEY": key}}}

    assert details(env={"KEY": "a"}) != details(env={"KEY": "b"})
    assert details(mcp_servers=server("a")) != details(mcp_servers=server("b"))
