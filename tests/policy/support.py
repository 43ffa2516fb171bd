from hitl.policy import ProposedCall, parse_policy
from hitl.schemas.enums import RiskTier

GROUPS = """
[groups.support]
members = ["ana@example.com", "ben@example.com"]
[groups.finance]
members = ["fay@example.com", "gus@example.com"]
"""


def text(*rules, top="", defaults=""):
    """A policy whose rules are for `refund` and are named r1, r2 and so on."""
    tables = [f'[[rules]]\nname = "r{n}"\ntool = "refund"\n{r}' for n, r in enumerate(rules, 1)]
    return "\n".join([top, GROUPS, '[defaults]\nreviewers = "support"', defaults, *tables])


def policy(*rules, **parts):
    return parse_policy(text(*rules, **parts))


def refund(tier="medium", **params):
    return ProposedCall("refund", params, RiskTier(tier))


def names(matches):
    return [match.name for match in matches]
