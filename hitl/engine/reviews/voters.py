"""Checks, just before a call starts, that the people who let it run still may.

A vote stops counting when its token is revoked, or its voter is taken out of the group in the
policy. It outlasts the expiry of its token, and the end of the voter's on-call shift.
"""

from collections.abc import Collection

from hitl.audit import Event
from hitl.engine.core import WorkflowTx
from hitl.engine.reviews import votes as vote_reviews
from hitl.engine.transitions import mark_unknown
from hitl.identity import roster
from hitl.policy import Roster
from hitl.records import decisions, reviews
from hitl.schemas.enums import Vote
from hitl.store.tables import CallRow, ResolutionRow


def why_approval_is_invalid(locked: WorkflowTx, call: CallRow) -> str | None:
    """Returns None if the votes that still count meet every quorum, or if it needed none."""
    if call.approval_id is None:
        return None
    approval, votes, revoked = decisions.tally(locked.tx, call.approval_id)
    members = _members(locked, approval)
    if not vote_reviews.missing_votes(approval, members, votes):
        return None
    reviewers = vote_reviews.reviewers(approval, members)
    invalid = [*revoked, *(vote for vote in votes if vote.approver not in reviewers)]
    causes = (
        _cause(vote.approver, is_revoked=vote in revoked)
        + " They had also edited its params." * (vote.decision is Vote.EDITED)
        for vote in invalid
    )
    return " ".join([*causes, "The votes that still count are too few."])


def why_rerun_is_invalid(locked: WorkflowTx, resolution: ResolutionRow) -> str | None:
    """Returns None if the request to run the call again still counts. Otherwise it is audited."""
    resolver = resolution.resolver or ""
    is_revoked = decisions.is_revoked(locked.tx, resolution.token_id)
    if not is_revoked and resolver in vote_reviews.reviewers(
        resolution, _members(locked, resolution)
    ):
        return None
    why = f"{_cause(resolver, is_revoked=is_revoked)} Their request to run it again is dropped."
    code = "token_revoked" if is_revoked else "not_a_reviewer"
    locked.record(
        Event.DECISION_REFUSED, resolution, outcome=resolution.outcome, code=code, error=why
    )
    return why


def reopen_invalid_reruns(locked: WorkflowTx, ready: Collection[CallRow]) -> bool:
    """For calls that need no approval, and run again on one reviewer's word. True if one was."""
    for call in ready:
        if call.attempt and not call.approval_id:
            resolution = reviews.rerun_request(locked.tx, call)
            if resolution and (why := why_rerun_is_invalid(locked, resolution)):
                cause = f"{resolution.cause}\n{why}"
                mark_unknown(locked, call, cause, reconcile=False, start_by=None)
                return True
    return False


def _members(locked: WorkflowTx, review: reviews.Review) -> Roster:
    return roster.including_past_shifts(locked.policy, locked.roster, review.on_call or {})


def _cause(voter: str, *, is_revoked: bool) -> str:
    if is_revoked:
        return f"The token that {voter} used has been revoked."
    return f"{voter} is no longer one of its reviewers."
