"""How long a policy of 100 rules, ten of which name the tool, takes to judge one call.

Run it as `python benchmarks/policy.py`. It fails if the 99th percentile is a millisecond or more.
"""

import statistics
import sys
import time

from hitl.policy import Policy, ProposedCall, parse_policy
from hitl.schemas.enums import RiskTier

RULES = 100
RULES_FOR_THE_TOOL = 10
CALLS = 10_000
TARGET_MICROSECONDS = 1000


def large_policy() -> Policy:
    rules = (
        f"""
        [[rules]]
        name = "rule-{number}"
        tool = "{"refund" if number < RULES_FOR_THE_TOOL else f"other_{number}_*"}"
        when = "params.cents > {number * 1000} && params.order_id.startsWith('A-')"
        """
        for number in range(RULES)
    )
    return parse_policy('[groups.support]\nmembers = ["ana@example.com"]\n' + "".join(rules))


def judge(policy: Policy, cents: int) -> tuple[float, int]:
    """The microseconds that it took, and how many rules matched."""
    params = {"order_id": f"A-{cents}", "cents": cents, "note": "The parcel arrived damaged"}
    began = time.perf_counter()
    tier = policy.tier("refund", RiskTier.MEDIUM)
    verdict = policy.judge(ProposedCall("refund", params, tier, agent="support"))
    return (time.perf_counter() - began) * 1e6, len(verdict.matches)


def main() -> int:
    policy = large_policy()
    judge(policy, 0)  # The first call imports CEL's functions.
    times, matched = zip(*(judge(policy, cents) for cents in range(CALLS)), strict=True)
    percentiles = statistics.quantiles(times, n=100)
    median, p99 = percentiles[49], percentiles[98]
    print(
        f"{RULES} rules, {len(policy.rules_for('refund'))} naming the tool; "
        f"{CALLS:,} calls, each matching {min(matched)} to {max(matched)} of them\n"
        f"median {median:.0f} µs, p99 {p99:.0f} µs (target: under {TARGET_MICROSECONDS:,} µs)"
    )
    return 0 if p99 < TARGET_MICROSECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
