import pytest

POLICY = """
[defaults]
reviewers = "support"
expire_after = "1h"

[groups.support]
members = ["ana@example.com"]

[tools]
lookup = "low"

[[rules]]
name = "huge-refund"
tool = "refund"
when = "params.cents > 100000"
action = "deny"
reason = "Too much for an agent"
"""


@pytest.fixture
def gate(gateway, monkeypatch):
    """A gate that lets `lookup` run, denies huge refunds, and asks about the rest."""
    gateway.write_policy(POLICY)
    for name, value in gateway.env.items():
        monkeypatch.setenv(name, value)
    return gateway
