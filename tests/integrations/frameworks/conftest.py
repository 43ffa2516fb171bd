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
def gate(gate):
    """A gate that lets `lookup` run, denies huge refunds, and asks about the rest."""
    gate.change_policy(POLICY)
    return gate
