"""The guarantees. Each check yields a sentence for each violation."""

from collections import defaultdict

from tests.system.chaos.deployment import LEASE, SWEEP
from tests.system.chaos.plan import BUDGET
from tests.system.chaos.shop import TIMEOUT

# What a process on a saturated machine may lose to the scheduler.
TOLERANCE = 2.0
_STRIKES_A_WORKER = ("worker: kill", "worker: freeze")


def effects(record):
    """By order. The provider of `credit` acts once for each key; the others, whenever asked."""
    found = defaultdict(list)
    for entry in record.ledger:
        if entry["step"] == "effect":
            earlier = found[entry["order"]]
            is_replay = any(each["key"] == entry["key"] for each in earlier)
            if not (is_replay and record.orders[entry["order"]].tool == "credit"):
                earlier.append(entry)
    return dict(found)


def duplicate_effects(record):
    for name, entries in effects(record).items():
        if len(entries) > 1:
            yield f"{name} took effect {len(entries)} times."


def _with_approvers(record):
    """Yields each effect's order and ledger entry, and who had voted for the order by then."""
    approvals = defaultdict(list)
    for vote in record.votes:
        if vote.decision != "REJECTED":
            approvals[vote.order].append(vote)
    for name, entries in effects(record).items():
        order = record.orders[name]
        for entry in entries:
            voters = {vote.approver for vote in approvals[name] if vote.sent_at < entry["at"]}
            yield order, entry, voters


def effects_without_approval(record):
    for order, entry, approvers in _with_approvers(record):
        if len(approvers) < order.quorum and not _grants_that_cover(record, order, entry):
            yield f"{order.name} took effect with {len(approvers)} of {order.quorum} approvals."
        elif entry["cents"] != order.final_cents:
            yield f"{order.name} paid {entry['cents']}, but {order.final_cents} was approved."


def _grants_that_cover(record, order, entry):
    """Returns the votes whose budget may have let this effect happen.

    The database names the budget, and the reviewers' own record says whether it fits. If a restore
    has forgotten the call's start, any budget that fits will do.
    """
    if order.desk != "bulk" or entry["cents"] > BUDGET["each"]:
        return []
    starts = [at for at in record.starts.get(entry["call_id"], ()) if at < entry["at"]]
    if starts:
        started_at = max(starts)
    else:
        began = [loss.began for loss in record.losses if loss.began < entry["at"]]
        if not began:
            return []
        started_at = max(began)
    return [
        vote
        for vote in record.votes
        if vote.grants_budget and vote.sent_at < entry["at"]
        if record.orders[vote.order].tool == order.tool
        if vote.revoked_at is None or started_at < vote.revoked_at
        if not starts or record.draws.get(entry["call_id"]) == vote.approval_id
    ]


def covered_effects(record):
    """Returns the cents of the effects that nobody voted for, by the approval of their budget."""
    found = defaultdict(list)
    for order, entry, approvers in _with_approvers(record):
        grants = {vote.approval_id for vote in _grants_that_cover(record, order, entry)}
        if not approvers and len(grants) == 1:
            found[grants.pop()].append(entry["cents"])
    return found


def budgets_overdrawn(record):
    for approval_id, cents in covered_effects(record).items():
        if len(cents) > BUDGET["calls"] or sum(cents) > BUDGET["total"]:
            yield f"The budget of {approval_id} paid {sum(cents)} in {len(cents)} calls."
    for budget_id in record.miscounted:
        yield f"What {budget_id} has used is not the sum of its draws."


def decisions_lost(record):
    for vote in record.votes:
        stored = (vote.approval_id, vote.approver, vote.decision) in record.stored_votes
        if vote.acknowledged and not stored and not _went_with_a_restore(record, vote):
            yield f"{vote.approver}'s vote on {vote.order} by {vote.via} was not kept."
    happened = effects(record)
    cut_short = {each.call_id for each in record.lost_attempts} | record.doubted
    for name, (call_id, status, reason) in record.calls.items():
        excused = call_id in cut_short or "deadline passed" in (reason or "")
        is_over = status in ("SKIPPED", "FAILED")
        if record.orders[name].is_wanted and is_over and name not in happened and not excused:
            yield f"{name} was to run, but is {status}: {reason}"


def _went_with_a_restore(record, vote):
    """The vote or its approval came after a backup, or `hitl recover` cancelled that approval."""
    return bool(record.losses) and (
        any(loss.overlaps(vote.sent_at, vote.answered_at) for loss in record.losses)
        or vote.approval_id not in record.stored_approvals
        or record.calls[vote.order][0] in record.doubted
    )


def workflows_stuck(record):
    for workflow_id, state in record.stuck.items():
        yield f"{workflow_id} is {state}."


def untrue_outcomes(record):
    happened = effects(record)
    for name, result in record.told.items():
        call_id, status, _ = record.calls[name]
        # `hitl recover` may overtake the rejection of a repeat, and ask whether the order happened.
        was_confirmed = status == "SUCCEEDED" and call_id in record.doubted
        truth = name in happened and (name not in record.repeats or was_confirmed)
        if (status == "SUCCEEDED") != truth or result.get("is_error", False) == truth:
            did = "happened" if truth else "did not happen"
            yield f"{name} {did}, but is {status}, and the model was told: {result['content']}"


def unknowns_without_a_fault(record):
    """The very worker that ran it was struck, just then. An orderly stop excuses nothing."""
    for lost in record.lost_attempts:
        if any(loss.overlaps(lost.started_at, lost.noticed_at) for loss in record.losses):
            continue
        marks = [
            entry
            for entry in record.ledger
            if entry["call_id"] == lost.call_id and lost.started_at < entry["at"] < lost.noticed_at
        ]
        # A result waits in its worker for as long as the database is down.
        last_sign = marks[-1]["at"] if marks else lost.started_at
        until = last_sign + TOLERANCE + _downtime(record, last_sign, lost.noticed_at, "postgres")
        if not any(
            _could_lose(fault, marks) and fault.began <= until and fault.ended >= lost.started_at
            for fault in record.faults
        ):
            yield f"{lost.call_id} left no result, and no fault explains it."


def _could_lose(fault, marks):
    if marks:
        return fault.name.startswith(_STRIKES_A_WORKER) and fault.life == marks[0]["by"]
    # The tool never began: its worker died, or did not hear that STARTED was committed.
    return fault.name.startswith(_STRIKES_A_WORKER) or fault.target == "postgres"


def waits(record):
    """By bound: its seconds, and how long each piece of lost work waited, outages apart."""

    def waited(since, until):
        return max(until - since - _downtime(record, since, until, "postgres", "beat", "redis"), 0)

    spans = [(rings, span) for orphan in record.orphans for rings, span in orphan.seen.items()]
    return {
        "A dead worker's job is republished": (
            LEASE + SWEEP,
            [waited(*span) for rings, span in spans if not rings],
        ),
        "If that message is lost too, it is published again": (
            4 * LEASE,
            [waited(*span) for rings, span in spans if rings],
        ),
        "After its deadline, a call with no result is noticed": (
            LEASE + SWEEP,
            [waited(each.started_at + TIMEOUT, each.noticed_at) for each in record.lost_attempts],
        ),
    }


def late_pick_ups(record):
    for what, (bound, seconds) in waits(record).items():
        for each in seconds:
            if each > bound + TOLERANCE:
                yield f"{what} within {bound:g} s, but once that took {each:.1f} s."


def _downtime(record, since, until, *targets):
    total, counted_to = 0, since
    for fault in record.faults:  # In order of their beginning.
        begin, end = max(fault.began, counted_to), min(fault.ended, until)
        if fault.target in targets and end > begin:
            total, counted_to = total + end - begin, end
    return total


CHECKS = {
    "duplicate effects": duplicate_effects,
    "effects without approval": effects_without_approval,
    "budgets overdrawn": budgets_overdrawn,
    "acknowledged decisions lost": decisions_lost,
    "workflows stuck": workflows_stuck,
    "outcomes that the ledger contradicts": untrue_outcomes,
    "unknown outcomes with no fault behind them": unknowns_without_a_fault,
    "pick-ups later than promised": late_pick_ups,
    "unexpected answers, exits or errors": lambda record: record.surprises,
}


def violations(record):
    return {name: list(check(record)) for name, check in CHECKS.items()}
