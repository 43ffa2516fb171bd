"""Reads budgets as the API's resources, and says what budget an open approval could grant."""

from collections.abc import Sequence

import sqlalchemy as sa

from hitl.engine.budgets import as_number, shown_amount
from hitl.engine.reviews import grant
from hitl.engine.reviews.votes import missing_votes
from hitl.policy import Policy, Roster
from hitl.policy.budgets import reads_sensitive
from hitl.policy.field_types import format_duration
from hitl.records import budgets
from hitl.schemas.enums import BudgetStatus
from hitl.schemas.resources import Budget, BudgetOffer, CoveredRule, GrantedTerms, Page
from hitl.store.tables import ApprovalRow, BudgetRow, CallRow, DecisionRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.views.masking import Masker
from hitl.views.paging import PageRequest, matching, require

_STATUS_SENTENCES = {
    BudgetStatus.ACTIVE: "It is active.",
    BudgetStatus.SPENT: "It is spent, so further calls ask.",
    BudgetStatus.EXPIRED: "It has expired, so further calls ask.",
    BudgetStatus.REVOKED: "It is revoked, so calls that had not started ask.",
}


def get_budget(tx: Tx, tenant: str, budget_id: str) -> Budget:
    row = require(tx, matching(BudgetRow, tenant, budget_id=budget_id), f"budget {budget_id}")
    return budgets_of(tx, [row])[0]


def list_budgets(
    tx: Tx, tenant: str, page: PageRequest, *, status: BudgetStatus | None = None
) -> Page[Budget]:
    query = matching(BudgetRow, tenant)
    if status:
        query = query.where(sa.literal(status.value) == budgets.STATUS)
    rows, cursor = page.read(tx, query, BudgetRow.seq, newest_first=True)
    return Page(items=budgets_of(tx, rows), next=cursor)


def budgets_of(tx: Tx, rows: Sequence[BudgetRow]) -> list[Budget]:
    """Converts budget rows to the API's `Budget` objects, with secrets masked, using one query."""
    owners = WorkflowRow.key.in_({row.workflow_key for row in rows})
    found = tx.execute(sa.select(WorkflowRow.key, WorkflowRow.secrets).where(owners))
    maskers = {key: Masker(secrets) for key, secrets in found}
    return [
        maskers[row.workflow_key].build(
            Budget,
            row,
            status=budgets.status_of(row, tx.now),
            group=row.requirements[0]["group"],
            total=as_number(row.total),
            total_used=shown_amount(row, row.total_used),
            each=shown_amount(row, row.each),
        )
        for row in rows
    ]


def describe(budget: Budget) -> list[str]:
    """Returns the sentences of a budget's card: what is used, what it covers, and its status.

    They leave out `expires_at`, which each channel shows in its reader's time zone.
    """
    used = f"Used: {budget.calls_used:,} of {budget.calls:,} calls"
    if budget.total is not None and budget.total_used is not None:
        used += f", and {budget.total_used:,} of {budget.total:,} in {budget.unit}"
    elif budget.total is not None:
        used += f", and a masked part of {budget.total:,} in {budget.unit}"
    target = f" on {budget.target}" if budget.target else ""
    each = "" if budget.each is None else f", each up to {budget.each:,}"
    return [
        f"{used}.",
        f"It covers {budget.tool} calls{target}{each}, {budget.scope}.",
        f"Granted by {' and '.join(budget.granted_by)}, under the rule {budget.rule}.",
        f"{_STATUS_SENTENCES[budget.status]} {budget.revoked_reason or ''}".strip(),
    ]


def describe_cover(approval: ApprovalRow) -> list[str]:
    """Returns a sentence for each rule of an approval that a budget covers."""
    return [
        f"Budget {budget_id} covers the rule {rule}, so nobody was asked about that."
        for rule, budget_id in (approval.covered or {}).items()
    ]


def covered_rules(approval: ApprovalRow) -> list[CoveredRule]:
    covered = approval.covered or {}
    return [CoveredRule(rule=rule, budget_id=budget_id) for rule, budget_id in covered.items()]


def granted_terms(vote: DecisionRow) -> GrantedTerms | None:
    terms = grant.terms_of(vote)
    return GrantedTerms.model_validate(terms) if terms else None


def offer_of(
    policy: Policy,
    roster: Roster,
    workflow: WorkflowRow,
    approval: ApprovalRow,
    call: CallRow,
    votes: Sequence[DecisionRow],
) -> BudgetOffer | None:
    """Returns the budget that the next voter could grant, or None if no budget can be granted."""
    if approval.closed_at:
        return None
    for rule, measure in grant.grantable_rules(policy, workflow, approval, call):
        granting = grant.granting_votes(rule, approval, roster, votes)
        missing = grant.missing_granters(rule, approval, roster, granting)
        if missing <= missing_votes(approval, roster, votes):
            is_masked = reads_sensitive(rule.spec.of, call.sensitive)
            return BudgetOffer(
                rule=rule.name,
                group=rule.requirement.group,
                calls=rule.spec.calls,
                total=as_number(rule.spec.total),
                within=format_duration(rule.spec.within),
                amount_name=rule.spec.of,
                amount=None if is_masked else as_number(measure.amount),
                per=rule.spec.per,
                proposed=granted_terms(granting[-1]) if granting else None,
            )
    return None
