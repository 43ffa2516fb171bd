"""What one person may see in the inbox, by today's policies.

JOINED: Which workflows, calls and approvals of its tenant an API token may see.

An admin token sees all of them, and an agent token those of its caller. A reviewer token sees what
its owner sees in the inbox.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB, array

from hitl import people
from hitl.engine.core import Engine
from hitl.errors import NotFound
from hitl.identity import roster
from hitl.identity.tokens import ApiToken
from hitl.policy import Policies, Policy
from hitl.records import workflows
from hitl.records.workflows import by_call, by_review
from hitl.schemas.enums import Finding, Role
from hitl.schemas.resources import Call
from hitl.store.tables import (
    ApprovalRow,
    AuditEventRow,
    CallRow,
    DecisionRow,
    ResolutionRow,
    WorkflowRow,
)
from hitl.store.transaction import Tx

Condition = sa.ColumnElement[bool]
ReviewTable = type[ApprovalRow] | type[ResolutionRow]


@dataclass(frozen=True)
class Membership:
    """A person's place in one policy."""

    policy: Policy
    groups: tuple[str, ...]
    is_admin: bool


@dataclass(frozen=True)
class Viewer:
    email: str
    seats: Mapping[str | None, Membership]
    """By tenant, or under None for all of them. Only those in which they have a place."""

    @property
    def is_admin(self) -> bool:
        return any(seat.is_admin for seat in self.seats.values())

    @property
    def is_reviewer(self) -> bool:
        return any(seat.groups for seat in self.seats.values())

    def is_admin_of(self, tenant: str) -> bool:
        seat = self.seats.get(None) or self.seats.get(tenant)
        return seat is not None and seat.is_admin

    def administers(self, table: ReviewTable | type[WorkflowRow]) -> Condition:
        theirs = (_of(table, tenant) for tenant, seat in self.seats.items() if seat.is_admin)
        return sa.or_(sa.false(), *theirs)

    def reviews(self, table: ReviewTable) -> Condition:
        """Those that one of their groups may decide."""
        return sa.or_(
            sa.false(),
            *(_of(table, tenant) & _decides(table, seat) for tenant, seat in self._in_groups()),
        )

    def answered(self, table: ReviewTable) -> Condition:
        """Only in the tenants where they still have a place."""
        seated = sa.or_(sa.false(), *(_of(table, tenant) for tenant in self.seats))
        if table is ResolutionRow:
            return seated & ResolutionRow.resolver.is_not_distinct_from(self.email)
        return seated & sa.exists().where(
            DecisionRow.approval_id == ApprovalRow.review_id, DecisionRow.approver == self.email
        )

    def sees(self, table: ReviewTable) -> Condition:
        told = (
            _of(table, tenant) & table.escalated & _requires(table, "escalate_to", seat.groups)
            for tenant, seat in self._in_groups()
        )
        return sa.or_(self.administers(table), self.reviews(table), *told, self.answered(table))

    def _in_groups(self) -> list[tuple[str | None, Membership]]:
        return [(tenant, seat) for tenant, seat in self.seats.items() if seat.groups]


def viewer(tx: Tx, policies: Policies, email: str) -> Viewer:
    seats = {}
    for tenant, policy in policies.all().items():
        groups = tuple(name for name, each in roster.read(tx, policy).items() if email in each)
        if groups or email in policy.admins:
            seats[tenant] = Membership(policy, groups, email in policy.admins)
    return Viewer(email, seats)


def asked_by(email: str) -> Condition:
    """Matches the approvals that this person requested or forked, as `people.is_among` would."""
    key = people.person_key(email)
    name = key.partition("@")[0]

    def names_them(column: Any) -> Condition:
        text = sa.func.coalesce(column, "", type_=sa.Text)
        untagged = sa.func.regexp_replace(text, people.PLUS_TAG_PATTERN, "", "g")
        words = sa.func.regexp_split_to_array(untagged, people.SEPARATOR_PATTERN)
        wanted = sa.case((text.contains("@"), key), else_=name)
        # The first test spares most rows the regular expressions.
        return (sa.func.strpos(text, name) > 0) & (wanted == sa.any_(words))

    forkers = sa.func.array_to_string(ApprovalRow.forkers, " ")
    return names_them(ApprovalRow.requested_by) | names_them(forkers)


def _of(table: ReviewTable | type[WorkflowRow], tenant: str | None) -> Condition:
    return sa.true() if tenant is None else table.tenant == tenant


def _decides(table: ReviewTable, seat: Membership) -> Condition:
    if table is ApprovalRow:
        return ApprovalRow.deciders.bool_op("&&")(array(seat.groups, type_=sa.Text))
    stands_in = _requires(table, "escalate_to", seat.groups, escalation_decides=True)
    decides = _requires(table, "group", seat.groups) | (table.escalated & stands_in)
    if seat.policy.default_requirement.group in seat.groups:  # As in `keep_answerable`.
        return decides | ~_requires(table, "group", seat.policy.groups.keys())
    return decides


def _requires(table: ReviewTable, key: str, groups: Collection[str], **more: bool) -> Condition:
    wanted = array([sa.cast([{key: group, **more}], JSONB) for group in groups])
    return sa.cast(table.requirements, JSONB).bool_op("@>")(sa.any_(wanted))


_ID_COLUMNS = {
    "workflow": WorkflowRow.workflow_id,
    "call": CallRow.call_id,
    "approval": ApprovalRow.review_id,
}
_WORKFLOW_OF = {
    "workflow": lambda workflow_id, tenant: workflows.by_id(tenant, workflow_id),
    "call": by_call,
    "approval": by_review,
}


def visible(policies: Policies, token: ApiToken, tx: Tx, table: Any) -> Condition:
    """Returns a condition for the rows of `table` that the token may see."""
    if token.role is Role.ADMIN:
        return sa.true()
    if token.role is Role.AGENT:
        owned = (WorkflowRow.tenant == token.tenant) & (WorkflowRow.caller == token.scope.name)
        return _in_workflows(table, owned)
    return _in_inbox(viewer(tx, policies, token.actor.name), table)


def require_visible(engine: Engine, token: ApiToken, kind: str, its_id: str) -> None:
    """Raises unless the token may see the "workflow", "call" or "approval" that has this id."""
    if token.role is Role.AGENT:
        _require_owned(engine, token, kind, its_id)
    elif token.role is not Role.ADMIN:
        _require_in_inbox(engine, token, kind, its_id)


def redact_calls(policies: Policies, token: ApiToken, tx: Tx, calls: list[Call]) -> list[Call]:
    """As in the inbox, a reviewer sees a tool's output only if they are the policy's admin."""
    if token.role in (Role.ADMIN, Role.AGENT):
        return calls
    if viewer(tx, policies, token.actor.name).is_admin_of(token.tenant):
        return calls
    return [_without_output(call, token.actor.name) for call in calls]


def _without_output(call: Call, reviewer: str) -> Call:
    answer = call.resolution
    wrote_result = answer and (answer.resolver, answer.outcome) == (reviewer, Finding.SUCCEEDED)
    result = call.result if wrote_result else None
    return call.model_copy(update={"result": result, "traceback": None})


def _require_owned(engine: Engine, token: ApiToken, kind: str, its_id: str) -> None:
    """A workflow never changes its caller, so this needs no lock."""
    which = _WORKFLOW_OF[kind](its_id, token.tenant)
    found = engine.database.fetch_first(_caller_of(which.condition), id=its_id, tenant=token.tenant)
    if found is None:
        raise NotFound(f"There is no {kind} {its_id}.")
    token.scope.require_owner(found.caller, f"{kind} {its_id}")


def _require_in_inbox(engine: Engine, token: ApiToken, kind: str, its_id: str) -> None:
    """As in the inbox, what they may not see is no different from what does not exist."""
    column = _ID_COLUMNS[kind]
    table: Any = column.class_
    with engine.database.snapshot() as tx:
        seen = visible(engine.policies, token, tx, table)
        found = tx.value(
            sa.select(column).where(column == its_id, table.tenant == token.tenant, seen)
        )
    if found is None:
        raise NotFound(
            f"There is no {kind} {its_id} that {token.email} can see. A reviewer sees the requests "
            "that were put to their groups. Only the policy's `admins` see whole workflows."
        )


def _in_inbox(person: Viewer, table: Any) -> Condition:
    if table is ApprovalRow:
        return person.sees(ApprovalRow)
    administered = _in_workflows(table, person.administers(WorkflowRow))
    if table is not CallRow:
        return administered
    return sa.or_(
        administered,
        sa.exists().where(ApprovalRow.call_id == CallRow.call_id, person.sees(ApprovalRow)),
        sa.exists().where(ResolutionRow.call_id == CallRow.call_id, person.sees(ResolutionRow)),
    )


def _in_workflows(table: Any, chosen: Condition) -> Condition:
    if table is WorkflowRow:
        return chosen
    if table is AuditEventRow:
        same = WorkflowRow.tenant == table.tenant, WorkflowRow.workflow_id == table.workflow_id
        return sa.exists().where(*same, chosen)
    return sa.exists().where(WorkflowRow.key == table.workflow_key, chosen)


@cache
def _caller_of(workflow: Condition) -> sa.Select[str]:
    return sa.select(WorkflowRow.caller).where(workflow)
