"""A service with no tools of its own, which only gates the calls of agents that run elsewhere."""

from hitl import App
from tests.support.apps import Example

POLICY = """
[tools]
"lookup_*" = "low"

[groups.support]
members = ["ana@example.com", "ben@example.com"]

[defaults]
reviewers = "support"
"""

GATE_ONLY = Example(lambda ran: App(), POLICY, has_callers=True)
