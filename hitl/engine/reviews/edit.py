"""A reviewer changes the params: they are validated, judged afresh and asked about anew."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from typing import Any

from hitl import masks
from hitl.app import AnyTool, external_schema
from hitl.app.params import check_size
from hitl.audit import Actor
from hitl.engine import transitions
from hitl.engine.admission import ask
from hitl.engine.admission.judge import (
    add_earlier_requirements,
    denial_reason,
    judge,
    propose_again,
)
from hitl.engine.core import Engine, WorkflowTx
from hitl.engine.reviews import auth_level, votes
from hitl.errors import Conflict, InvalidInput, InvalidParams
from hitl.masks import MASK
from hitl.policy import Action, Verdict
from hitl.records import calls, external_calls, reviews
from hitl.schemas.enums import ApprovalStatus, Vote
from hitl.schemas.requests import DecisionRequest
from hitl.store.tables import ApprovalRow, CallRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import same_json, to_json


def edit(
    locked: WorkflowTx, old: ApprovalRow, editor: Actor, request: DecisionRequest, at: datetime
) -> ApprovalRow:
    tx = locked.tx
    votes.require_no_earlier_click(locked, old, before=at)
    call = calls.get(tx, old.call_id)
    if call.attempt:
        raise Conflict(
            "This runs an earlier attempt again under the same idempotency key, so its params "
            "cannot change. Approve it or reject it.",
            code="already_attempted",
        )
    params = edited_params(locked, old, request.params or {})
    require_change(old, params)
    proposal = propose_again(locked, call, params)
    verdict = judge(locked, proposal, CallRow.call_id != call.call_id)
    if verdict.action is Action.DENY:
        raise InvalidInput(denial_reason(verdict), code="denied")
    verdict = add_earlier_requirements(locked, old, _without_new_stand_ins(old, verdict))
    if any(each.require_reason for each in verdict.requirements) and not request.reason:
        raise InvalidInput("With this edit, it needs a written reason.", code="reason_required")
    auth_level.require(editor, proposal.risk_tier, verdict.requirements, at)

    locked.keep_secret(call.sensitive, params)
    transitions.close_approval(
        locked,
        old,
        ApprovalStatus.SUPERSEDED,
        actor=editor,
        reason=request.reason,
        changes=param_changes(old.params, params, old.sensitive),
    )
    new = ask.request_approval(
        locked,
        call,
        verdict,
        follows=old.review_id,
        replacing=old,
        params=params,
        risk_tier=proposal.risk_tier,
        edits=call.edits + 1,
        drifts=0,
    )
    return votes.cast_vote(locked, new, editor, Vote.EDITED, request.reason, at)


def edited_params(
    locked: WorkflowTx, approval: ApprovalRow, changed: dict[str, Any]
) -> dict[str, Any]:
    workflow = locked.workflow
    changed = _without_masks(changed, approval.sensitive)
    try:
        if workflow.external:
            check_size(approval.params | changed)
            schema = external_calls.schema_of(locked.tx, approval.call_id)
            return external_schema.apply_edit(schema, approval.params, changed, approval.sensitive)
        return _tool_of(locked, approval).params.normalise(approval.params | changed)
    except InvalidParams as error:  # A validator of the user's own may quote what it refused.
        secrets = [*workflow.secrets, *masks.secrets_in(changed, approval.sensitive)]
        problems = {path: masks.scrub(why, secrets) for path, why in error.problems.items()}
        raise InvalidParams(problems) from None


def schema_for_editing(
    tx: Tx, engine: Engine, workflow: WorkflowRow, call: CallRow
) -> dict[str, Any] | None:
    """None if the tool is gone."""
    if workflow.external:
        return external_schema.schema_for_editing(
            external_calls.schema_of(tx, call.call_id), call.params
        )
    tool = engine.tool(workflow, call.tool)
    return tool.params.schema if tool else None


def require_change(approval: ApprovalRow, params: dict[str, Any]) -> None:
    if same_json(params, approval.params):
        raise InvalidInput("This edit changes nothing. Approve it instead.", code="no_change")


def _tool_of(locked: WorkflowTx, approval: ApprovalRow) -> AnyTool:
    tool = locked.engine.tool(locked.workflow, approval.tool)
    if tool is None:
        raise Conflict(
            f"This process has no tool `{approval.tool}` to check the edit with. "
            "It was removed, or HITL_APP is not set here.",
            code="unknown_tool",
        )
    return tool


def _without_masks(changed: dict[str, Any], sensitive: list[str]) -> dict[str, Any]:
    """A mask that comes back as it went out means "unchanged". It is never a value."""
    kept = {name: new for name, new in changed.items() if not (name in sensitive and new == MASK)}
    if mixed := [name for name in sensitive if MASK[0] in to_json(kept.get(name))]:
        raise InvalidParams({mixed[0]: "Has part of the mask in it. Give the whole new value"})
    return kept


def _without_new_stand_ins(old: ApprovalRow, verdict: Verdict) -> Verdict:
    """After an escalation they would decide at once, for a group that has had no time to answer."""
    if not old.escalated:
        return verdict
    had = {(each.group, each.stand_in) for each in reviews.requirements_of(old)}
    requirements = (
        each
        if (each.group, each.stand_in) in had
        else each.model_copy(update={"escalation_decides": False})
        for each in verdict.requirements
    )
    return replace(verdict, requirements=tuple(requirements))


def param_changes(
    before: dict[str, Any], after: dict[str, Any], sensitive: Collection[str]
) -> dict[str, dict[str, Any]]:
    old, new = masks.mask_params(before, sensitive), masks.mask_params(after, sensitive)
    return {
        name: {"from": old.get(name), "to": new.get(name)}
        for name in before | after
        if not same_json(before.get(name), after.get(name))
    }
