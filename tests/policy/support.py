from hitl.policy import ProposedCall, parse_policy
from hitl.schemas.enums import RiskTier
from tests.support import policies
from tests.support.people import ANA, BEN

GROUPS = """
[groups.support]
members = ["ana@example.com", "ben@example.com"]
[groups.finance]
members = ["fay@example.com", "gus@example.com"]
"""


def text(*rules, **parts):
    return policies.policy(*rules, **parts, support=[ANA, BEN], managers=None)


def policy(*rules, **parts):
    return parse_policy(text(*rules, **parts))


def refund(tier="medium", **params):
    return ProposedCall("refund", params, RiskTier(tier))


def names(matches):
    return [match.name for match in matches]
