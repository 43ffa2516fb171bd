"""Loads policies, and decides which calls need approval, from whom, and by when.

Nothing here uses the database or the network. Start reading at `policy.Policy.judge`.
"""

from hitl.policy.loader import load_policy, parse_policy
from hitl.policy.policy import Policy
from hitl.policy.quorum import (
    Roster,
    eligible_voters,
    requirements_cover,
    unreachable_requirements,
    votes_needed,
)
from hitl.policy.reloader import Policies
from hitl.policy.rotation import Shift, parse_shifts, people_on_call
from hitl.policy.schedule import Schedule
from hitl.policy.spec import Group
from hitl.policy.totals import Contribution, TotalRule
from hitl.policy.verdicts import Action, ProposedCall, Requirement, RuleMatch, Timers, Verdict

__all__ = [
    "Action",
    "Contribution",
    "Group",
    "Policies",
    "Policy",
    "ProposedCall",
    "Requirement",
    "Roster",
    "RuleMatch",
    "Schedule",
    "Shift",
    "Timers",
    "TotalRule",
    "Verdict",
    "eligible_voters",
    "load_policy",
    "parse_policy",
    "parse_shifts",
    "people_on_call",
    "requirements_cover",
    "unreachable_requirements",
    "votes_needed",
]
