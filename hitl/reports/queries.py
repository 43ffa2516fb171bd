"""The report's SQL. Each query starts from the period's calls, and finds the rest by key.

`OFFSET 0` keeps a lookup from being planned as a scan of all history.

JOINED: Reads one tenant's report for one period.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Any

import sqlalchemy as sa

from hitl.errors import InvalidInput
from hitl.masks import CARD_NUMBER_SQL_PATTERN, CARD_NUMBERS
from hitl.reports.model import Report
from hitl.store.transaction import Tx
from hitl.text import to_json

# Not what shadow mode let through: a policy put in shadow by mistake must look as quiet as it is.
FIRED = "verdict <> 'ALLOW'"
_SHADOWED = "(verdict = 'ALLOW' AND shadowed <> '{}')"

# An edit goes on with the request that it supersedes. After any other ending, as when a preview
# has changed, the call may be asked about anew.
_PERIOD = """
WITH made AS NOT MATERIALIZED (
    SELECT * FROM hitl.calls WHERE tenant = :tenant AND created_at >= :since AND created_at < :until
), asked AS (
    SELECT made.tool, made.rules, made.workflow_key, approval.*,
        count(*) FILTER (WHERE approval.status <> 'SUPERSEDED') OVER (
            PARTITION BY approval.call_id ORDER BY approval.seq
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS asked_before
    FROM made, LATERAL (
        SELECT call_id, review_id, seq, status, created_at
        FROM hitl.approvals WHERE call_id = made.call_id OFFSET 0
    ) approval
    WHERE made.approval_id IS NOT NULL
), requests AS (
    SELECT tool, rules, asked_before, count(*) > 1 AS edited,
        min(status) FILTER (WHERE status <> 'SUPERSEDED') AS ending,
        greatest(extract(epoch FROM max(
            (SELECT max(decided_at) FROM hitl.decisions WHERE approval_id = review_id)
        ) - min(created_at)), 0)::float AS seconds
    FROM asked GROUP BY call_id, asked_before, tool, rules
), votes AS (
    SELECT asked.workflow_key, vote.* FROM asked, LATERAL (
        SELECT approver, decision, reason FROM hitl.decisions WHERE approval_id = review_id OFFSET 0
    ) vote
)
"""


def _over_period(query: str) -> sa.TextClause:
    return sa.text(_PERIOD + query)


# The row with no tool has the totals, and comes first.
TALLIES = _over_period(f"""
, endings AS MATERIALIZED (
    SELECT tool, verdict, shadowed, reason_code, edits, CASE WHEN approval_id IS NOT NULL THEN
        (SELECT status FROM hitl.approvals WHERE review_id = made.approval_id) END AS ending
    FROM made
), counts AS (
    SELECT tool, count(*) AS calls, count(verdict) AS judged,
        count(*) FILTER (WHERE {FIRED}) AS fired,
        count(*) FILTER (WHERE reason_code = 'DENIED') AS denied,
        count(*) FILTER (WHERE {_SHADOWED}) AS shadowed,
        count(ending) AS asked,
        count(*) FILTER (WHERE ending = 'APPROVED') AS approved,
        count(*) FILTER (WHERE ending = 'REJECTED') AS rejected,
        count(*) FILTER (WHERE ending = 'EXPIRED') AS expired,
        count(*) FILTER (WHERE ending = 'CANCELLED') AS cancelled,
        count(*) FILTER (WHERE ending = 'PENDING') AS pending,
        count(*) FILTER (WHERE edits > 0) AS edited
    FROM endings GROUP BY ROLLUP (tool)
), waits AS (
    SELECT tool, percentile_cont(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY seconds) AS seconds
    FROM requests WHERE ending IN ('APPROVED', 'REJECTED') GROUP BY ROLLUP (tool)
)
SELECT counts.*, seconds[1] AS p50_seconds, seconds[2] AS p95_seconds,
    count(counts.tool) OVER () AS tools
FROM counts LEFT JOIN waits ON ARRAY[waits.tool] = ARRAY[counts.tool]
WHERE counts.tool IS NULL OR judged > 0
ORDER BY counts.tool IS NOT NULL, fired DESC, calls DESC, counts.tool LIMIT :most + 1
""")

DAYS = _over_period(f"""
SELECT width_bucket(created_at, :midnights) - 1 AS number, count(verdict) AS judged,
    count(*) FILTER (WHERE {FIRED}) AS fired, count(*) FILTER (WHERE {_SHADOWED}) AS shadowed
FROM made GROUP BY 1
""")

APPROVERS = _over_period("""
SELECT approver, count(*) AS votes, (count(*) / sum(count(*)) OVER ())::float AS share,
    count(*) FILTER (WHERE decision = 'APPROVED') AS approved,
    count(*) FILTER (WHERE decision = 'REJECTED') AS rejected,
    count(*) FILTER (WHERE decision = 'EDITED') AS edited
FROM votes GROUP BY approver ORDER BY votes DESC, approver
""")

# A mask would miss a short value, or one that was retyped. So where a workflow has any sensitive
# param, none of a reviewer's own words leave the database.
REASONS = _over_period(r"""
, guarded AS MATERIALIZED (
    SELECT workflow_key, workflow.*
    FROM (SELECT DISTINCT workflow_key FROM votes WHERE decision = 'REJECTED') rejecting, LATERAL (
        SELECT secrets::text = :only_cards AS masks_cards,
        secrets::text NOT IN ('[]', :only_cards) OR EXISTS (
            SELECT FROM hitl.calls
            WHERE calls.workflow_key = workflows.key AND sensitive <> '{}' OFFSET 0
        ) AS sensitive
        FROM hitl.workflows WHERE key = rejecting.workflow_key OFFSET 0
    ) workflow
), given AS (
    SELECT coalesce(picked, written) AS words, CASE
        WHEN written IS NULL THEN 'not_given'
        WHEN (sensitive OR masks_cards AND written ~ :card_number) AND picked IS NULL
        THEN 'sensitive' END AS missing
    FROM votes JOIN guarded USING (workflow_key),
        nullif(btrim(regexp_replace(reason, '\s+', ' ', 'g'), ' .'), '') AS written,
        LATERAL (SELECT (
            SELECT choice FROM unnest(CAST(:choices AS text[])) choice
            WHERE starts_with(lower(written) || '. ', lower(rtrim(choice, '.')) || '. ')
            ORDER BY length(choice) DESC LIMIT 1
        ) AS picked) listed
    WHERE decision = 'REJECTED'
), shown AS (SELECT CASE WHEN missing IS NULL THEN words END AS words, missing FROM given)
SELECT min(words COLLATE "C") AS reason, missing, count(*) AS count
FROM shown GROUP BY lower(words), missing ORDER BY count DESC, reason, missing LIMIT :most
""").bindparams(only_cards=to_json([CARD_NUMBERS]), card_number=CARD_NUMBER_SQL_PATTERN)

SHADOW_RULES = _over_period("""
SELECT rule, count(*) AS matched FROM made, unnest(shadowed) rule
WHERE shadowed <> '{}' GROUP BY rule ORDER BY matched DESC, rule
""")

RUBBER_STAMPS = _over_period("""
SELECT * FROM (
    SELECT rule, count(*) AS requests,
        count(*) FILTER (WHERE ending = 'APPROVED' AND NOT edited AND seconds <= :quick) AS stamped
    FROM requests, unnest(rules) rule
    WHERE asked_before = 0 AND ending IN ('APPROVED', 'REJECTED', 'EXPIRED') GROUP BY rule
) answered
WHERE requests >= :least AND 100 * stamped >= :percent * requests ORDER BY requests DESC, rule
""")

# It hops from one tenant to the next in the index, instead of reading their calls.
TENANTS = sa.text("""
WITH RECURSIVE known AS (
    SELECT min(tenant) AS tenant FROM hitl.calls
    UNION ALL
    SELECT (SELECT min(tenant) FROM hitl.calls WHERE tenant > known.tenant)
    FROM known WHERE tenant IS NOT NULL
)
SELECT tenant FROM known, LATERAL (
    SELECT FROM hitl.calls WHERE tenant = known.tenant AND created_at BETWEEN :since AND :until
    ORDER BY created_at OFFSET :least - 1 LIMIT 1
) enough ORDER BY tenant
""")


LONGEST_PERIOD = timedelta(days=366)
MOST_TOOLS = 100
MOST_REASONS = 10
# A rule is a rubber stamp if, of so many requests, this share was approved unedited so quickly.
STAMP_REQUESTS, STAMP_PERCENT, STAMP_SECONDS = 20, 95, 30


def build_report(
    tx: Tx,
    tenant: str,
    since: datetime,
    until: datetime,
    *,
    choices: Sequence[str],
    zone: tzinfo = UTC,
) -> Report:
    """`tx` should be a snapshot. `choices` are the policy's rejection reasons."""
    if since >= until:
        raise InvalidInput("The period must start before it ends.")
    if until - since > LONGEST_PERIOD:
        raise InvalidInput(f"A report covers at most {LONGEST_PERIOD.days} days. Ask for fewer.")
    period = {"tenant": tenant, "since": since, "until": until}

    def rows(query: sa.TextClause, **more: Any) -> list[dict[str, Any]]:
        return [dict(row) for row in tx.execute(query, period | more).mappings()]

    disable_jit(tx)
    totals, *tools = rows(TALLIES, most=MOST_TOOLS)
    first, last = (each.astimezone(zone).date() for each in (since, until - timedelta.resolution))
    dates = [first + timedelta(days=n) for n in range((last - first).days + 1)]
    midnights = [datetime.combine(each, time(), zone) for each in dates]
    counted = {row["number"]: row for row in rows(DAYS, midnights=midnights)}
    nothing = {"judged": 0, "fired": 0, "shadowed": 0}
    stamp = {"least": STAMP_REQUESTS, "percent": STAMP_PERCENT, "quick": STAMP_SECONDS}
    return Report.model_validate(
        period
        | {
            "timezone": str(zone),
            "totals": totals,
            "tools": tools,
            "tools_left_out": totals["tools"] - len(tools),
            "days": [{"day": day, **counted.get(n, nothing)} for n, day in enumerate(dates)],
            "approvers": rows(APPROVERS),
            "rejection_reasons": rows(REASONS, choices=list(choices), most=MOST_REASONS),
            "shadow_rules": rows(SHADOW_RULES),
            "rubber_stamps": rows(RUBBER_STAMPS, **stamp),
        }
    )


def active_tenants(tx: Tx, since: datetime, until: datetime, *, least: int = 1) -> list[str]:
    """Those that made at least so many calls."""
    bound = {"since": since, "until": until, "least": least}
    return list(tx.execute(TENANTS, bound).scalars())


def disable_jit(tx: Tx) -> None:
    """PostgreSQL would take longer to compile these queries than to run them."""
    tx.execute(sa.text("SET LOCAL jit = off"))
