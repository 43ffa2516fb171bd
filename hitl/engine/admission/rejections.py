"""Says how long a rejection blocks a repeat of the call, or with `do_not_retry`, of its tool."""

from datetime import timedelta

from hitl.records import calls, decisions
from hitl.store.tables import ApprovalRow, DecisionRow, WorkflowRow
from hitl.store.transaction import Tx

# A user's next message lifts a rejection, but hitl does not see an external workflow's messages.
_EXTERNAL_REJECTION_STANDS = timedelta(hours=1)
_EXTERNAL_BAN_HOURS = 24


def standing_vote(tx: Tx, workflow: WorkflowRow, rejected: ApprovalRow) -> DecisionRow | None:
    """Returns the vote that rejected an approval, or None if the rejection no longer applies.

    In a hosted workflow, a rejection applies until the next user message. In an external workflow,
    it applies for a fixed time.
    """
    call = calls.get(tx, rejected.call_id)
    # Only a message from after the rejected turn lifts it: an earlier one predates the answer.
    if call.checkpoint_id and call.checkpoint_id < workflow.input_checkpoint_id:
        return None
    vote = decisions.rejection_of(tx, rejected)
    ban_stands = timedelta(hours=_EXTERNAL_BAN_HOURS)
    stands = ban_stands if vote.do_not_retry else _EXTERNAL_REJECTION_STANDS
    return None if workflow.external and tx.now >= vote.decided_at + stands else vote


def standing_bans(tx: Tx, workflow: WorkflowRow) -> dict[str, DecisionRow]:
    """Returns, by tool, a workflow's latest rejection with `do_not_retry` that still applies."""
    bans: dict[str, DecisionRow] = {}
    for approval in decisions.banned_in(tx, workflow):
        if approval.tool not in bans and (vote := standing_vote(tx, workflow, approval)):
            bans[approval.tool] = vote
    return bans


def describe_ban(workflow: WorkflowRow) -> str:
    """Returns a sentence that says what rejecting with `do_not_retry` does in this workflow."""
    if workflow.external:
        return f"Refuses new calls of this tool in this workflow for {_EXTERNAL_BAN_HOURS} hours."
    return "Refuses this tool until the user's next message."
