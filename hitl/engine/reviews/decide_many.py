"""Gives one reviewer's answer to many approvals, each as a decision of its own."""

import time
from collections.abc import Mapping
from functools import partial

from hitl import limits
from hitl.audit import Actor
from hitl.engine.admission.judge import is_critical
from hitl.engine.core import REFUSALS, Engine
from hitl.engine.reviews.decide import decide
from hitl.errors import Conflict, DatabaseUnavailable, Forbidden, InvalidInput, NotFound
from hitl.logs import log
from hitl.schemas.enums import Vote
from hitl.schemas.requests import DecisionRequest, DecisionsRequest
from hitl.schemas.resources import CountedDecision, DecisionResults, RefusedDecision
from hitl.store.tables import ApprovalRow

_UNCONFIRMED = "The database did not answer in time. Read the approval to see whether this counted."


def decide_many(
    engine: Engine,
    tenant: str,
    voter: Actor,
    request: DecisionsRequest,
    shown: Mapping[str, int] | None = None,
) -> DecisionResults:
    """Decides each approval in its own transaction, so that a refusal does not affect the others.

    `shown` maps an approval's id to the number of waiting user messages that the reviewer saw. The
    inbox passes it, leaving out approvals that have changed since. Those are refused.
    """
    deadline, tried = time.monotonic() + limits.DECISIONS_SECONDS, set()

    def decide_one(approval_id: str) -> CountedDecision:
        if approval_id in tried:
            raise InvalidInput("This id is in the list already, and counts once.", code="duplicate")
        tried.add(approval_id)
        if time.monotonic() >= deadline:
            raise Conflict("The others took too long, so this was not tried.", code="busy")
        answer = DecisionRequest(
            decision=Vote(request.decision),
            reason=request.reason,
            messages_seen=shown.get(approval_id, 0) if shown else 0,
        )
        receipt = decide(engine, tenant, approval_id, voter, answer, partial(_check, engine, shown))
        return CountedDecision(approval_id=approval_id, status=receipt.status)

    items: list[CountedDecision | RefusedDecision] = []
    for each in request.approval_ids:
        try:
            items.append(decide_one(each))
        except (*REFUSALS, NotFound) as error:
            items.append(RefusedDecision(approval_id=each, code=error.code, detail=str(error)))
        except DatabaseUnavailable as error:  # Its own message names hosts and users.
            if not any(isinstance(item, CountedDecision) for item in items):
                raise  # There is no result to report, so the whole request can be sent again.
            log.warning("database.unreachable", error=str(error))
            items.append(RefusedDecision(approval_id=each, code=error.code, detail=_UNCONFIRMED))
    return DecisionResults(items=items)


def _check(engine: Engine, shown: Mapping[str, int] | None, approval: ApprovalRow) -> None:
    if is_critical(engine.policies.for_tenant(approval.tenant), approval):
        raise Forbidden("A critical call must be decided on its own.", code="critical_call")
    if shown is not None and approval.review_id not in shown:
        raise Conflict("This changed after you opened the table. Look again, then answer.")
