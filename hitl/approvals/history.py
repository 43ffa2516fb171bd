"""What came before an approval, in the words that every reviewer reads."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from hitl.approvals import decisions
from hitl.schemas.enums import ApprovalStatus, Vote
from hitl.schemas.resources import History
from hitl.store.database import Tx
from hitl.store.tables import ApprovalRow, DecisionRow, ResolutionRow
from hitl.text import brief, same_json, to_json

_VALUE_CHARS = 120

_VOTES = {Vote.APPROVED: "Approved", Vote.REJECTED: "Rejected", Vote.EDITED: "Edited and approved"}


def of(tx: Tx, approvals: Collection[ApprovalRow]) -> dict[str, History]:
    """By id, for those that follow another. It takes three queries, however many they are."""
    sequels = [(each, each.follows) for each in approvals if each.follows]
    if not sequels:
        return {}
    ids = {follows for _, follows in sequels}
    rows = tx.all(sa.select(ApprovalRow).where(ApprovalRow.review_id.in_(ids)))
    earlier = {each.review_id: each for each in rows}
    rejections = {
        each.approval_id: each for each in decisions.on(tx, ids) if each.decision is Vote.REJECTED
    }
    call_ids = {each.call_id for each, _ in sequels}
    lost = tx.all(sa.select(ResolutionRow).where(ResolutionRow.call_id.in_(call_ids)))
    return {
        each.review_id: _told(earlier[follows], each, rejections.get(follows), lost)
        for each, follows in sequels
    }


def changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        name: {"from": before.get(name), "to": after.get(name)}
        for name in before | after
        if not same_json(before.get(name), after.get(name))
    }


def vote(decision: DecisionRow) -> str:
    never = " and not to be retried" if decision.do_not_retry else ""
    reason = f": {one_line(decision.reason)}" if decision.reason else "."
    return f"{_VOTES[decision.decision]} by {decision.approver}{never}{reason}"


def one_line(text: str) -> str:
    """So that a comment cannot pass for the next line of the card."""
    return " ".join(text.split())


def _told(
    earlier: ApprovalRow,
    approval: ApprovalRow,
    rejection: DecisionRow | None,
    lost: list[ResolutionRow],
) -> History:
    changed = _differences(earlier.params, approval.params)
    attempts = [
        each.attempt
        for each in lost
        if each.call_id == approval.call_id
        and earlier.created_at <= each.created_at <= approval.created_at
    ]
    if rejection:
        title, text = "Rejected before, and what has changed", f"{vote(rejection)}\n{changed}"
    elif earlier.status is ApprovalStatus.SUPERSEDED:
        title, text = "What the edit changed", changed
    elif attempts:
        title = "This runs it again"
        text = f"Attempt {max(attempts)} left no result, and may have run."
    else:
        title, text = "Approved before", "The policy now asks for more than it did then."
    return History(approval_id=earlier.review_id, title=title, text=text)


def _differences(before: dict[str, Any], after: dict[str, Any]) -> str:
    lines = [
        f"{name}: {_brief(change['from'])} → {_brief(change['to'])}"
        for name, change in changes(before, after).items()
    ]
    return "\n".join(lines) or "The params have not changed."


def _brief(value: Any) -> str:
    return brief(to_json(value), _VALUE_CHARS)
