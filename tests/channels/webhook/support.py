"""The policy and the shortcuts of the webhook tests."""

from hitl.testing import say

POLICY = """
webhook = "URL/all"

[groups.support]
members = ["ana@example.com", "ben@example.com"]

[groups.managers]
members = ["mia@example.com"]

[groups.finance]
members = ["fay@example.com"]

[defaults]
reviewers = "support"
escalate_to = "managers"

[[rules]]
name = "large-refund"
tool = "refund"
when = "params.cents > 5000"
"""


def add_webhook(system, group, path):
    table = f"[groups.{group}]\n"
    system.edit_policy(table, f'{table}webhook = "{system.receiver.url}{path}"\n')


def chat(system):
    """Causes one event, `workflow.completed`."""
    return system.start("clerk", "Hello", replies=[say("Hello")])
