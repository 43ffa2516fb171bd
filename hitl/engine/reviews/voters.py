"""Says who may answer a review. Every function here is pure, so views and channels use them too."""

from collections.abc import Collection, Iterable

from hitl.engine.admission.ask import deciders
from hitl.errors import Forbidden
from hitl.identity.roster import including_past_shifts
from hitl.people import is_among
from hitl.policy import Policy, Roster, eligible_voters
from hitl.records.reviews import Review, requirements_of
from hitl.store.tables import DecisionRow


def reviewers(review: Review, roster: Roster) -> frozenset[str]:
    """Returns the members of every group that may answer a review now, even its requester."""
    requirements = requirements_of(review)
    return eligible_voters(requirements, roster, requester=None, escalated=review.escalated)


def is_requester(person: str, requested_by: str | None, forkers: Collection[str]) -> bool:
    """Returns whether a person asked for a call or forked its workflow, and so cannot allow it."""
    return is_among(person, [requested_by, *forkers])


def vote_of(person: str, votes: Iterable[DecisionRow]) -> DecisionRow | None:
    """Returns the vote that a person has cast under any of their addresses."""
    return next((vote for vote in votes if is_among(person, [vote.approver])), None)


def require_reviewer(review: Review, roster: Roster, person: str) -> None:
    if person not in reviewers(review, roster):
        groups = " or ".join(deciders(requirements_of(review), escalated=review.escalated))
        raise Forbidden(
            f"{person} is not a reviewer of this request. It is for {groups}.",
            code="not_a_reviewer",
        )


def require_not_requester(person: str, requested_by: str | None, forkers: Collection[str]) -> None:
    if is_requester(person, requested_by, forkers):
        did = "asked" if is_among(person, [requested_by]) else "forked the workflow that asks"
        raise Forbidden(f"You {did} for this, so someone else must decide it.", code="own_request")


def roster_for_past_answers(review: Review, policy: Policy, roster: Roster) -> Roster:
    """Returns the groups' members, adding those who were on call when they answered this review."""
    return including_past_shifts(policy, roster, review.on_call or {})


def why_answer_is_void(review: Review, roster: Roster, person: str, *, revoked: bool) -> str | None:
    """Returns why a person's earlier answer no longer counts, or None if it still does."""
    if revoked:
        return f"The token that {person} used has been revoked."
    if person not in reviewers(review, roster):
        return f"{person} is no longer one of its reviewers."
    return None
