"""What came before an approval, in the words that every reviewer reads."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from hitl import masks
from hitl.engine.reviews.edit import param_changes
from hitl.previews import FieldChange, diff_values
from hitl.records import decisions, previews
from hitl.schemas.enums import ApprovalStatus, Vote
from hitl.store.tables import ApprovalRow, DecisionRow, ResolutionRow
from hitl.store.transaction import Tx
from hitl.text import shorten, single_line

_VALUE_CHARS = 120

_VOTES = {Vote.APPROVED: "Approved", Vote.REJECTED: "Rejected", Vote.EDITED: "Edited and approved"}


@dataclass(frozen=True)
class EarlierApproval:
    """The approval that another follows. All of it is masked."""

    approval_id: str
    title: str
    remark: str = ""
    changes: tuple[FieldChange, ...] = ()

    @property
    def text(self) -> str:
        lines = (
            f"{each.field or 'before'}: {_brief(each.before)} → {_brief(each.after)}"
            for each in self.changes
        )
        return "\n".join(filter(None, [self.remark, *lines]))


def of(
    tx: Tx, approvals: Collection[ApprovalRow], secrets: Mapping[int, list[str]]
) -> dict[str, EarlierApproval]:
    """By id, for those that follow another. `secrets` are by workflow. It takes four queries."""
    sequels = [(each, each.follows) for each in approvals if each.follows]
    if not sequels:
        return {}
    ids = {follows for _, follows in sequels}
    rows = tx.all(sa.select(ApprovalRow).where(ApprovalRow.review_id.in_(ids)))
    earlier = {each.review_id: each for each in rows}
    votes = {(each.approval_id, each.decision): each for each in decisions.of_approvals(tx, ids)}
    call_ids = {each.call_id for each, _ in sequels}
    lost = tx.all(sa.select(ResolutionRow).where(ResolutionRow.call_id.in_(call_ids)))
    outdated = {each.approval_id: each.at for each in decisions.outdated(tx, ids)}
    return {
        each.review_id: EarlierApproval(
            follows,
            *_told(earlier[follows], each, votes, lost, outdated, secrets[each.workflow_key]),
        )
        for each, follows in sequels
    }


def vote(decision: DecisionRow, secrets: Collection[str]) -> str:
    never = " and not to be retried" if decision.do_not_retry else ""
    reason = f": {single_line(masks.scrub(decision.reason, secrets))}" if decision.reason else "."
    return f"{_VOTES[decision.decision]} by {decision.approver}{never}{reason}"


def _told(
    earlier: ApprovalRow,
    approval: ApprovalRow,
    votes: Mapping[tuple[str, Vote], DecisionRow],
    lost: list[ResolutionRow],
    outdated: Mapping[str | None, datetime],
    secrets: list[str],
) -> tuple[str, str, tuple[FieldChange, ...]]:
    attempts = [
        each.attempt
        for each in lost
        if each.call_id == approval.call_id and each.created_at <= approval.created_at
    ]
    doubt = f"Attempt {max(attempts)} left no result, and may have run." if attempts else ""
    if approval.drift:
        edit = votes.get((earlier.review_id, Vote.EDITED))
        edited = f"{edit.approver} edited the params, which may be why." if edit else ""
        title, remark, moved = _drifted(approval, approval.drift["was"], secrets)
        return title, "\n".join(filter(None, [doubt, remark, edited])), moved
    changed = _differences(earlier, approval)
    if rejection := votes.get((earlier.review_id, Vote.REJECTED)):
        remark = vote(rejection, secrets) + "\nThe params have not changed." * (not changed)
        return "Rejected before, and what has changed", remark, changed
    if earlier.status is ApprovalStatus.SUPERSEDED:
        return "What the edit changed", "", changed
    if approval.invalid_votes:
        remark = "\n".join(filter(None, [doubt, approval.invalid_votes]))
        return "Approved before, but a vote no longer counts", remark, ()
    if doubt:
        return "This runs it again", doubt, ()
    if (at := outdated.get(earlier.review_id)) and at >= approval.created_at:
        return "Approved before", "The user sent a message before it had started.", ()
    return "Approved before", "The policy now asks for more than it did then.", ()


def _drifted(
    approval: ApprovalRow, was: Any, secrets: list[str]
) -> tuple[str, str, tuple[FieldChange, ...]]:
    if approval.preview is None:
        remark = "Its preview failed just before it was to run, so it may have changed unseen."
        return "Approved before, but it could not be checked again", remark, ()
    sides = (previews.masked(each, approval, secrets) for each in (was, approval.baseline))
    moved = _only_changed(diff_values(*sides))
    remark = "" if moved else "A masked value changed."
    return "Approved before, but this has changed since", remark, moved


def _differences(earlier: ApprovalRow, approval: ApprovalRow) -> tuple[FieldChange, ...]:
    sensitive = {*earlier.sensitive, *approval.sensitive}
    shown = diff_values(
        *(masks.mask_params(each.params, sensitive) for each in (earlier, approval))
    )
    hidden = sensitive & param_changes(earlier.params, approval.params, ()).keys()
    replaced = (
        FieldChange(name, masks.MASK, f"{masks.MASK} (a new value)") for name in sorted(hidden)
    )
    return (*_only_changed(shown), *replaced)


def _only_changed(fields: tuple[FieldChange, ...]) -> tuple[FieldChange, ...]:
    return tuple(each for each in fields if not each.is_same)


def _brief(value: str | None) -> str:
    return "none" if value is None else shorten(value.replace("\n", "\\n"), _VALUE_CHARS)
