"""Keeps the number of series bounded, though callers and models choose names.

JOINED: What each audit event adds to the totals.

JOINED: Adds each audit event to the totals, exactly once.

A slow transaction commits a lower `seq` after a higher one, so a cursor would pass over it. What is
kept instead is every span of `seq` that has not been counted, in the transaction of the totals.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import aliased

from hitl.audit import Event
from hitl.engine import Engine
from hitl.records import decisions
from hitl.reports.metrics import series
from hitl.reports.metrics.series import BY_NAME, MOST_VALUES, OTHER, Increment
from hitl.schemas.enums import ReasonCode, Vote
from hitl.store.tables import (
    ApprovalRow,
    AuditEventRow,
    CallRow,
    DecisionRow,
    MetricTotalRow,
    UncountedRangeRow,
)
from hitl.store.transaction import Tx

Totals = dict[tuple[str, tuple[str, ...]], float]

_WILDCARDS = frozenset("*?[")


def read_totals(tx: Tx) -> Totals:
    return {(row.name, tuple(row.labels)): row.value for row in tx.all(sa.select(MetricTotalRow))}


class LabelLimiter:
    """The values that have series of their own. They keep them for good, so no total moves."""

    def __init__(self, engine: Engine, stored: Totals) -> None:
        self._declared = _declared(engine)
        self._seen: dict[str, set[str]] = defaultdict(set)
        for name, labels in stored:
            if tally := BY_NAME.get(name):  # During a deploy, a newer beat may know more of them.
                for label, value in zip(tally.labels, labels, strict=True):
                    self._seen[label].add(value)

    def values(self, label: str) -> list[str]:
        return sorted({*self._declared[label], *self._seen[label], OTHER})

    def bounded(self, amount: Increment) -> tuple[str, ...]:
        # A skipped call may never have been judged, and name a tool that the model made up.
        may_add = amount.name != series.SKIPPED.name
        labels = zip(BY_NAME[amount.name].labels, amount.labels, strict=True)
        return tuple(self._kept(label, value, may_add) for label, value in labels)

    def _kept(self, label: str, value: str, may_add: bool) -> str:
        if label not in MOST_VALUES or value in self._seen[label] or value in self._declared[label]:
            return value
        if (
            may_add
            and len(self._seen[label] - self._declared[label] - {OTHER}) < MOST_VALUES[label]
        ):
            self._seen[label].add(value)
            return value
        return OTHER


def _declared(engine: Engine) -> dict[str, set[str]]:
    """What the app and the policies name. No flood of other names can crowd these out."""
    specs = [policy.spec for policy in engine.policies.all().values()]
    patterns = {pattern for spec in specs for pattern in spec.tools}
    patterns |= {pattern for spec in specs for rule in spec.rules for pattern in rule.tool}
    return {
        "tool": {*engine.app.tools, *filter(_WILDCARDS.isdisjoint, patterns)},
        "model": {agent.model for agent in engine.app.agents.values()},
        "category": {reason for spec in specs for reason in spec.rejection_reasons},
    }


EventFacts = sa.Row[*tuple[Any, ...]]
"""An event, with what its call and its approval say of it."""

_DECIDED = (Event.APPROVAL_APPROVED, Event.APPROVAL_REJECTED, Event.APPROVAL_SUPERSEDED)
_CLOSED = (*_DECIDED, Event.APPROVAL_EXPIRED, Event.APPROVAL_CANCELLED)

_earlier = aliased(ApprovalRow)
_BEFORE = sa.exists().where(_earlier.seq < ApprovalRow.seq)
# A second approval of one call is an edit, or was asked for by us: the agent did not repeat itself.
_IS_REPEAT = sa.and_(
    AuditEventRow.event == Event.APPROVAL_REQUESTED,
    ~_BEFORE.where(_earlier.call_id == ApprovalRow.call_id),
    _BEFORE.where(
        _earlier.workflow_key == ApprovalRow.workflow_key, _earlier.tool == ApprovalRow.tool
    ),
)
_REJECTION = (
    sa.select(DecisionRow.reason)
    .filter_by(approval_id=AuditEventRow.approval_id, decision=Vote.REJECTED)
    .limit(1)
    .scalar_subquery()
)
# A purge leaves all that is counted from these as it was.
_FACTS = (
    sa.select(
        AuditEventRow.event,
        AuditEventRow.tenant,
        AuditEventRow.approval_id,
        AuditEventRow.model,
        sa.case((AuditEventRow.event == Event.APPROVAL_REJECTED, _REJECTION)).label("rejection"),
        AuditEventRow.data,  # Whole: PostgreSQL reads no field of JSON that has a NUL in it.
        CallRow.tool,
        CallRow.shadowed,
        (ApprovalRow.closed_at - ApprovalRow.created_at).label("waited"),
        _IS_REPEAT.label("is_repeat"),
    )
    .select_from(AuditEventRow)
    .outerjoin(CallRow, CallRow.call_id == AuditEventRow.call_id)
    .outerjoin(ApprovalRow, ApprovalRow.review_id == AuditEventRow.approval_id)
    .where(AuditEventRow.seq == sa.any_(sa.bindparam("seqs", type_=sa.ARRAY(sa.BigInteger))))
    .order_by(AuditEventRow.seq)
)


def read_event_facts(tx: Tx, seqs: list[int]) -> Sequence[EventFacts]:
    return tx.execute(_FACTS, {"seqs": seqs}).all()


def increments_for(facts: EventFacts, categories: Sequence[str]) -> Iterator[Increment]:
    """`categories` are the `rejection_reasons` of its tenant's policy."""
    event, tool, data = facts.event, facts.tool, facts.data
    outcome = event.partition(".")[2]
    match event:
        case Event.CALL_REQUESTED if verdict := data.get("verdict"):
            in_shadow = verdict == "ALLOW" and facts.shadowed
            yield series.JUDGED.add(tool, "shadow" if in_shadow else verdict)
        case Event.CALL_SUCCEEDED | Event.CALL_FAILED:
            yield series.CALL_OUTCOMES.add(tool, outcome)
        case Event.CALL_UNKNOWN:
            yield series.UNKNOWN.add(tool)
        case Event.CALL_SKIPPED:
            yield series.SKIPPED.add(tool, data["reason_code"])
            if data["reason_code"] == ReasonCode.REJECTED and facts.approval_id is None:
                yield series.REPEATS.add(tool, "blocked")
        case Event.APPROVAL_REQUESTED:
            yield series.REQUESTED.add(tool)
            if facts.is_repeat:
                kind = "after_rejection" if data.get("follows") else "after_request"
                yield series.REPEATS.add(tool, kind)
        case Event.APPROVAL_REJECTED:
            category = (
                decisions.picked_rejection_reason(facts.rejection or "", categories) or series.OTHER
            )
            yield series.REJECTIONS.add(category, bool(data.get("do_not_retry")))
        case Event.WORKFLOW_COMPLETED | Event.WORKFLOW_FAILED | Event.WORKFLOW_CANCELLED:
            yield series.WORKFLOW_OUTCOMES.add(outcome)
    if event in _CLOSED:
        yield series.APPROVAL_OUTCOMES.add(tool, outcome)
    # An edit that needs no other vote closes its new approval at once, and nobody waited for that.
    if event in _DECIDED and facts.waited:
        seconds = max(facts.waited.total_seconds(), 0)  # A failover can set the clock back.
        yield series.DECISION_TIME.add(outcome, min(le for le in series.BUCKETS if seconds <= le))
        yield series.DECISION_TIME_SUM.add(outcome, value=seconds)
    if tokens := data.get("tokens"):
        yield from _usage(facts.model, bool(data.get("batch")), tokens)


def _usage(model: str, batch: bool, tokens: dict[str, int]) -> Iterator[Increment]:
    cached = tokens["cache_read"]
    yield series.REPLIES.add(model, batch, "hit" if cached else "miss")
    yield series.TOKENS.add(model, batch, "input", value=tokens["input"] - cached)
    yield series.TOKENS.add(model, batch, "cache_read", value=cached)
    yield series.TOKENS.add(model, batch, "output", value=tokens["output"])


BATCH = 1000
BATCHES = 10
"""In one sweep. Timers wait behind them."""

# A gap this old was rolled back: our transactions time out within a minute.
_GAP_CLOSES_WITHIN = timedelta(days=1)

_IN_SPAN = (
    sa.select(AuditEventRow.seq, AuditEventRow.at)
    .where(AuditEventRow.seq.between(UncountedRangeRow.first, UncountedRangeRow.last))
    .order_by(AuditEventRow.seq)
    .limit(sa.bindparam("most"))
    .correlate(UncountedRangeRow)
    .lateral()
)
_UNCOUNTED = (
    sa.select(_IN_SPAN)
    .select_from(UncountedRangeRow)
    .join(_IN_SPAN, sa.true())
    .order_by(_IN_SPAN.c.seq)
    .limit(sa.bindparam("most"))
)
_NEW = insert(MetricTotalRow)
_ADD = _NEW.on_conflict_do_update(
    index_elements=["name", "labels"], set_={"value": MetricTotalRow.value + _NEW.excluded.value}
)
_IS_OUR_TURN = sa.select(sa.func.pg_try_advisory_xact_lock(sa.func.hashtext("hitl.metrics")))


def count_new_events(engine: Engine) -> int:
    """Returns how many events it counted. Any number may run at once."""
    counted = 0
    for _ in range(BATCHES):
        with engine.database.transaction() as tx:
            found = _count_batch(engine, tx) if tx.value(_IS_OUR_TURN) else 0
        counted += found
        if found < BATCH:
            break
    return counted


def uncounted_since(tx: Tx) -> datetime | None:
    oldest = tx.execute(_UNCOUNTED, {"most": 1}).first()
    return oldest.at if oldest else None


def _count_batch(engine: Engine, tx: Tx) -> int:
    seqs = list(tx.execute(_UNCOUNTED, {"most": BATCH}).scalars())
    if not seqs:
        return 0
    known, policies = LabelLimiter(engine, read_totals(tx)), engine.policies.all()
    sums: Totals = defaultdict(float)
    for facts in read_event_facts(tx, seqs):
        policy = policies.get(facts.tenant) or policies.get(None)
        for amount in increments_for(facts, policy.rejection_reasons if policy else ()):
            sums[amount.name, known.bounded(amount)] += amount.value
    if sums:
        rows = [{"name": name, "labels": [*of], "value": sums[name, of]} for name, of in sums]
        tx.execute(_ADD.values(rows))
    _strike_out(tx, seqs)
    return len(seqs)


def _strike_out(tx: Tx, seqs: list[int]) -> None:
    changed: list[int] = []
    rest: list[dict[str, int]] = []
    for span in tx.all(sa.select(UncountedRangeRow).where(UncountedRangeRow.first <= seqs[-1])):
        inside = seqs[bisect_left(seqs, span.first) : bisect_right(seqs, span.last)]
        if inside or span.noticed_at < tx.now - _GAP_CLOSES_WITHIN:
            changed.append(span.first)
        if inside:
            rest += _around(span, inside)
    tx.execute(sa.delete(UncountedRangeRow).where(UncountedRangeRow.first.in_(changed)))
    if rest:
        tx.execute(sa.insert(UncountedRangeRow).values(rest))


def _around(span: UncountedRangeRow, seqs: list[int]) -> Iterator[dict[str, int]]:
    for before, after in pairwise([span.first - 1, *seqs, span.last + 1]):
        if after - before > 1:
            yield {"first": before + 1, "last": after - 1}
