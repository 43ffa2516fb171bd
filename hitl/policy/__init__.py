"""What needs approval, from whom, and by when. Pure: no database, no network, no clock."""

from hitl.policy.loading import load_policy, parse_policy
from hitl.policy.policies import Policies
from hitl.policy.policy import Policy
from hitl.policy.quorum import covers, eligible, unreachable, votes_needed
from hitl.policy.rotation import Shift, on_call, read_shifts
from hitl.policy.schedule import Schedule
from hitl.policy.spec import Group
from hitl.policy.totals import Share, Total
from hitl.policy.verdicts import Action, Match, Proposal, Requirement, Timers, Verdict

__all__ = [
    "Action",
    "Group",
    "Match",
    "Policies",
    "Policy",
    "Proposal",
    "Requirement",
    "Schedule",
    "Share",
    "Shift",
    "Timers",
    "Total",
    "Verdict",
    "covers",
    "eligible",
    "load_policy",
    "on_call",
    "parse_policy",
    "read_shifts",
    "unreachable",
    "votes_needed",
]
