"""One tenant floods with new workflows, and then with approved calls, while another works on.

The model takes two seconds and the tool a fifth of one, so each flood outruns its queue's slots.
The other tenant sends by the clock, whether or not it has been served, until the flood is over.
It may have to wait for a slot to come free, but not for the flood.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.compare.pool import Pool
from benchmarks.growth.deployment import PATIENCE_SECONDS, deployed
from benchmarks.growth.figures import Figure, delay
from benchmarks.growth.traffic import every
from tests.support.waiting import wait_until

MOST_DELAY_SECONDS = 1
"""Beyond the time for which one of the flood's jobs holds a slot."""

_MODEL_SECONDS, _REFUND_SECONDS = 2, 0.2
_LOUD = "loud"
_SENDERS = 8
_PAUSE_SECONDS = 0.5


def measure(size, show):
    with deployed(refund_seconds=_REFUND_SECONDS) as deployment:
        pool = Pool(deployment.cluster.database, deployment.originals(10))
        deployment.model_seconds = _MODEL_SECONDS
        contrast = partial(_contrast, show, min(max(size // 50, 5), 20))
        loud = []

        def start():
            return time.time(), deployment.start()

        def to_approval(sent_at, workflow_id):
            return deployment.approvals_of([workflow_id])[0].created_at.timestamp() - sent_at

        def start_many():
            workflow_ids = _at_once(lambda _: deployment.start(tenant=_LOUD), range(size))
            _await_none(deployment, "workflows", "status <> 'PAUSED_FOR_APPROVAL'")
            loud.extend(deployment.approvals_of(workflow_ids))

        yield from contrast("Start to approval", start, to_approval, start_many, _MODEL_SECONDS)
        deployment.model.container.teardown()

        def decide():
            (approval,) = pool.add(1)
            return approval, deployment.decide(approval)

        def decide_many():
            _at_once(partial(deployment.decide, tenant=_LOUD), loud)
            _await_none(deployment, "calls", "status <> 'SUCCEEDED'")

        to_tool = deployment.seconds_to_tool
        yield from contrast("Decision to tool", decide, to_tool, decide_many, _REFUND_SECONDS)


def _contrast(show, quiet_seconds, name, send, seconds_of, flood, job_seconds):
    def meanwhile(work):
        sent, began = [], time.monotonic()
        with every(_PAUSE_SECONDS, lambda: sent.append(send())):
            work()
            lasted = time.monotonic() - began
            wait_until(lambda: len(sent) > 1, what="enough samples for a percentile")
        return [seconds_of(*each) for each in sent], lasted

    show(f"{name}, in quiet")
    seconds_of(*send())  # To warm up.
    quiet, _ = meanwhile(lambda: time.sleep(quiet_seconds))
    show(f"{name}, in the flood")
    flooded, lasted = meanwhile(flood)
    yield from delay(name, quiet, flooded, 1000 * (job_seconds + MOST_DELAY_SECONDS))
    yield Figure("That flood lasted", f"{lasted:.1f} s")


def _at_once(send, items):
    with ThreadPoolExecutor(_SENDERS) as senders:
        return list(senders.map(send, items))


def _await_none(deployment, table, condition):
    rows = f"hitl.{table} WHERE tenant = '{_LOUD}' AND {condition}"
    wait_until(lambda: not deployment.count(rows), PATIENCE_SECONDS, "the flood to be over")
