"""Workers are added, stopped and replaced under steady load.

The model and the tool take long enough for a SIGTERM to find them at work. In each round a worker
is added and the older stopped, as in a rolling update. Then the only one is stopped as its
replacement starts, so that for a while there is none.
"""

import time

from benchmarks.growth.deployment import deployed
from benchmarks.growth.figures import Figure, none_of
from benchmarks.growth.script import Fate
from benchmarks.growth.traffic import Traffic

_PER_SECOND = 4
_FATES = (*[Fate.APPROVED] * 6, Fate.CLICKED, Fate.REJECTED)
_MODEL_SECONDS, _REFUND_SECONDS = 1, 0.5
_STEADY_SECONDS = 4
_LONGEST = """
    SELECT max(took) FROM (
        SELECT max(at) - min(at) AS took FROM hitl.audit_events
        WHERE workflow_id IS NOT NULL GROUP BY workflow_id
    ) workflows
"""


def measure(rounds, show):
    with deployed(refund_seconds=_REFUND_SECONDS) as deployment:
        deployment.model_seconds = _MODEL_SECONDS
        traffic = Traffic(deployment, _PER_SECOND, _FATES)
        serving, stopped, running = [deployment.quick, deployment.model], [], []

        def add():
            serving.append(node := deployment.cluster.worker(concurrency=None))
            node.container.ready()
            time.sleep(_STEADY_SECONDS)

        def stop(nodes):
            running.append(deployment.count("hitl.calls WHERE status = 'STARTED'"))
            for node in nodes:
                node.container.kill("SIGTERM")
                serving.remove(node)
                stopped.append(node)

        with traffic.flowing():
            for done in range(rounds):
                show("adding, stopping and replacing workers", done, rounds)
                add()
                stop(serving[:-1])
                time.sleep(_STEADY_SECONDS)
                stop(serving[:])
                add()
            show("letting the last workflows finish")

        unclean = sum(node.container.wait() != 0 for node in stopped)
        yield Figure("Tools running at the stops", str(sum(running)), "some", any(running))
        yield none_of(f"Unclean exits, of {len(stopped)}", unclean)
        yield from traffic.losses()
        yield Figure("The slowest workflow", f"{deployment.value(_LONGEST).total_seconds():.1f} s")
