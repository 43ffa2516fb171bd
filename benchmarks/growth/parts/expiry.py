"""Approvals expire at 10,000 a minute, while reviewers go on deciding others.

Clicks and API decisions alternate, one at a time, before the first expiry and then until the last
is recorded. Those that expire are copies, made by SQL, and have no card in Slack. Nothing serves
the `model` queue.
"""

import time
from collections import defaultdict
from datetime import timedelta

from benchmarks.compare.pool import Pool
from benchmarks.growth.deployment import CardedPool, deployed
from benchmarks.growth.figures import Figure, delay, none_of

MOST_DELAY_MS = 100

_APART = timedelta(minutes=1) / 10_000
_PAUSE_SECONDS = 0.1
_WARM_UP = 5
_GIVE_UP_SECONDS = 600
_THEIRS = "hitl.approvals WHERE workflow_key BETWEEN :first AND :last"
_BRING_FORWARD = """
    WITH moved AS (
        UPDATE hitl.approvals SET remind_at = NULL, escalate_at = NULL,
            expires_at = hitl.now() + :lead + (workflow_key - :first) * :apart
        WHERE workflow_key BETWEEN :first AND :last RETURNING review_id, expires_at
    ), timers AS (
        UPDATE hitl.jobs SET due_at = expires_at, ring_at = expires_at
        FROM moved WHERE kind = 'timer' AND key = review_id
    )
    SELECT min(expires_at), max(expires_at) FROM moved
"""


def measure(expiring, show):
    with deployed() as deployment:
        carded = CardedPool(deployment)
        pool = Pool(deployment.cluster.database, deployment.originals(10))
        deployment.model.container.teardown()
        show("copying paused workflows")
        copies = pool.add(expiring)
        span = {"first": copies[0].workflow_key, "last": copies[-1].workflow_key}
        deployment.stage.sql("VACUUM ANALYZE")

        def probe(series):
            approval, card = carded.add()
            sent_at = deployment.click(card)
            series["Slack acknowledgement"].append(time.time() - sent_at)
            series["Slack click to tool"].append(deployment.seconds_to_tool(approval, sent_at))
            time.sleep(_PAUSE_SECONDS)
            (approval,) = pool.add(1)
            sent_at = deployment.decide(approval)
            series["API decision to tool"].append(deployment.seconds_to_tool(approval, sent_at))
            time.sleep(_PAUSE_SECONDS)

        show("deciding, before any expires")
        before, during = defaultdict(list), defaultdict(list)
        for _ in range(_WARM_UP):
            probe(defaultdict(list))
        for _ in range(min(max(expiring // 100, 10), 100)):
            probe(before)

        lead = timedelta(seconds=3)  # For this statement itself.
        ((first, last),) = deployment.cluster.sql(_BRING_FORWARD, lead=lead, apart=_APART, **span)
        time.sleep(max(first.timestamp() - time.time(), 0))
        left = expiring
        while left and time.time() < last.timestamp() + _GIVE_UP_SECONDS:
            if len(during["Slack click to tool"]) % 20 == 0:
                show("expiring", expiring - left, expiring)
            for _ in range(2):  # The fewest that have a percentile.
                probe(during)
            left = deployment.count(f"{_THEIRS} AND status <> 'EXPIRED'", **span)

        yield none_of("Left unexpired", left)
        if not left:
            ends = f"SELECT max(closed_at), max(closed_at - expires_at) FROM {_THEIRS}"
            ((drained, latest),) = deployment.cluster.sql(ends, **span)
            yield Figure("They fell due within", f"{(last - first).total_seconds():.1f} s")
            yield Figure("They had drained within", f"{(drained - first).total_seconds():.1f} s")
            yield Figure("The latest was late by", f"{latest.total_seconds():.1f} s")
        for name in before:
            yield from delay(name, before[name], during[name], MOST_DELAY_MS)
