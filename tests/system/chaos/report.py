"""A run in plain words."""

from collections import Counter

from tests.system.chaos import checks

_EXAMPLES = 10


def report(record, violations):
    votes = Counter(vote.via for vote in record.votes if vote.acknowledged)
    faults = Counter(fault.name for fault in record.faults)
    yield f"{len(record.faults):,} faults in {record.seconds:,.0f} s"
    yield from (f"{count:>8,}  {name}" for name, count in sorted(faults.items()))
    yield "\nWhat happened"
    yield f"{len(record.calls):>8,}  calls"
    yield f"{len(checks.effects(record)):>8,}  effects in the ledger"
    yield f"{votes['API']:>8,}  decisions acknowledged by the API"
    yield f"{votes['SLACK']:>8,}  Slack clicks acknowledged"
    covered = sum(map(len, checks.covered_effects(record).values()))
    yield f"{sum(bool(vote.budget_id) for vote in record.votes):>8,}  budgets granted"
    yield f"{sum(bool(vote.revoked_at) for vote in record.votes):>8,}  budgets revoked by reviewers"
    yield f"{covered:>8,}  effects that a budget covered"
    yield f"{len(record.lost_attempts):>8,}  attempts that left no result"
    yield f"{len(record.doubted):>8,}  calls that `hitl recover` sent to a person"
    yield f"{len(record.orphans):>8,}  other jobs whose lease lapsed"
    yield f"{record.slowest:>8.0f}  seconds for the slowest workflow"
    yield f"\nLongest waits, outages apart ({checks.TOLERANCE:g} s over is allowed for scheduling)"
    for what, (bound, seconds) in checks.waits(record).items():
        yield f"{max(seconds, default=0):>6.1f} s  {what} (bound: {bound:g} s)"
    yield "\nViolations"
    for name, found in violations.items():
        yield f"{len(found):>8,}  {name}"
        yield from (f"{'':12}{sentence}" for sentence in found[:_EXAMPLES])
