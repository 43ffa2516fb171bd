"""Adds each audit event to the totals, exactly once.

A slow transaction commits a lower `seq` after a higher one, so a cursor would pass over it. What is
kept instead is every span of `seq` that has not been counted, in the transaction of the totals.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl.engine import Engine
from hitl.reports.metrics import events, labels
from hitl.store.tables import AuditEventRow, TallyRow, UncountedRow
from hitl.store.tx import Tx

BATCH = 1000
BATCHES = 10
"""In one sweep. Timers wait behind them."""

# A gap this old was rolled back: our transactions time out within a minute.
_GAP_CLOSES_WITHIN = timedelta(days=1)

_IN_SPAN = (
    sa.select(AuditEventRow.seq, AuditEventRow.at)
    .where(AuditEventRow.seq.between(UncountedRow.first, UncountedRow.last))
    .order_by(AuditEventRow.seq)
    .limit(sa.bindparam("most"))
    .correlate(UncountedRow)
    .lateral()
)
_UNCOUNTED = (
    sa.select(_IN_SPAN)
    .select_from(UncountedRow)
    .join(_IN_SPAN, sa.true())
    .order_by(_IN_SPAN.c.seq)
    .limit(sa.bindparam("most"))
)
_NEW = insert(TallyRow)
_ADD = _NEW.on_conflict_do_update(
    index_elements=["name", "labels"], set_={"value": TallyRow.value + _NEW.excluded.value}
)
_IS_OUR_TURN = sa.select(sa.func.pg_try_advisory_xact_lock(sa.func.hashtext("hitl.metrics")))


def count(engine: Engine) -> int:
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
    known, policies = labels.Labels(engine, labels.totals(tx)), engine.policies.all()
    sums: labels.Totals = defaultdict(float)
    for facts in events.facts_of(tx, seqs):
        policy = policies.get(facts.tenant) or policies.get(None)
        for amount in events.amounts(facts, policy.rejection_reasons if policy else ()):
            sums[amount.name, known.bounded(amount)] += amount.value
    if sums:
        rows = [{"name": name, "labels": [*of], "value": sums[name, of]} for name, of in sums]
        tx.execute(_ADD.values(rows))
    _strike_out(tx, seqs)
    return len(seqs)


def _strike_out(tx: Tx, seqs: list[int]) -> None:
    changed: list[int] = []
    rest: list[dict[str, int]] = []
    for span in tx.all(sa.select(UncountedRow).where(UncountedRow.first <= seqs[-1])):
        inside = seqs[bisect_left(seqs, span.first) : bisect_right(seqs, span.last)]
        if inside or span.noticed_at < tx.now - _GAP_CLOSES_WITHIN:
            changed.append(span.first)
        if inside:
            rest += _around(span, inside)
    tx.execute(sa.delete(UncountedRow).where(UncountedRow.first.in_(changed)))
    if rest:
        tx.execute(sa.insert(UncountedRow).values(rest))


def _around(span: UncountedRow, seqs: list[int]) -> Iterator[dict[str, int]]:
    for before, after in pairwise([span.first - 1, *seqs, span.last + 1]):
        if after - before > 1:
            yield {"first": before + 1, "last": after - 1}
