"""What each thing costs with many paused and a long audit trail, against a tenth of both.

Two deployments take turns, so that they share any drift, and each figure is a median. Their
workflows are copies, made by SQL, of a few that the engine made. Nothing serves the `model` queue.
The sweep and the counting, which no request sets off, are called in this process.
"""

import time
from functools import partial
from statistics import median

from benchmarks.compare.pool import Pool
from benchmarks.growth.app import app
from benchmarks.growth.deployment import API, deployed
from benchmarks.growth.figures import Figure, ratio
from benchmarks.growth.script import ADMIN, BYSTANDER, REVIEWER
from hitl.reports.metrics import aggregator
from hitl.runtime.registry import lanes
from hitl.runtime.sweep import sweep
from hitl.runtime.wiring import build_engine
from hitl.store.database import DEFAULT_LEASE

MOST_TIMES = 1.5
EVENTS_PER_PAUSED = 10

_ORIGINALS = 10
_FILLED_AT_ONCE = 5000
_WARM_UP, _FEWEST_SAMPLES, _MOST_SAMPLES = 4, 10, 200
_SECONDS_A_FIGURE = 3
_NEW_WORKFLOWS = 20


class _Filled:
    """Each method that is timed returns its seconds."""

    def __init__(self, deployment, paused, show):
        self.deployment, cluster = deployment, deployment.cluster
        self._engine = build_engine(cluster.database, app, deployment.policies, DEFAULT_LEASE)
        originals = deployment.originals(_ORIGINALS)
        self._pool = Pool(cluster.database, originals, audited=True)
        events_of_paused = self._events() / _ORIGINALS
        for approval in deployment.approvals_of(originals):
            deployment.decide(approval)
        deployment.settle()
        finished = Pool(cluster.database, originals, audited=True)
        events_of_finished = self._events() / _ORIGINALS
        deployment.model.container.teardown()

        # At its usual pace, beat would take many minutes over a million events.
        self._replace_beat(HITL_SWEEP_SECONDS="0.05")
        history = int(paused * (EVENTS_PER_PAUSED - events_of_paused) / events_of_finished)
        _fill(finished, history, partial(show, "copying finished workflows"))
        self._waiting = _fill(self._pool, paused, partial(show, "copying paused workflows"))
        show("vacuuming, sealing and counting")
        deployment.stage.sql("VACUUM ANALYZE")  # As autovacuum would, over such a history.
        deployment.await_beat()
        self._replace_beat()
        deployment.stage.sql("CHECKPOINT")
        self.held = f"{len(self._waiting):,} and {self._events():,}"
        self._waiting.sort(key=lambda approval: approval.review_id)  # That is, at random.

    def page(self, path, email):
        return self._get(path, self.deployment.cookie(email))

    def api(self, path, role="admin", email=None):
        return self._get(path, self.deployment.bearer(role, email))

    def sweep(self):
        return _seconds(sweep, self._engine, dict.fromkeys(lanes(), 0))

    def count(self, new=0):
        self._pool.add(new)
        return _seconds(aggregator.count_new_events, self._engine)

    def resume(self):
        self._waiting += self._pool.add(1)
        approval = self._waiting.pop(0)
        seconds = self.deployment.seconds_to_tool(approval, self.deployment.decide(approval))
        time.sleep(0.02)  # For its result to be committed before the other's turn.
        return seconds

    def _get(self, path, headers):
        self._waiting.append(approval := self._waiting.pop(0))
        return _seconds(self.deployment.get, path.format(approval=approval), headers)

    def _events(self):
        return self.deployment.count("hitl.audit_events WHERE workflow_id IS NOT NULL")

    def _replace_beat(self, **settings):
        deployment, usual = self.deployment, self.deployment.cluster.env
        deployment.beat.container.teardown()
        deployment.cluster.env = usual | settings
        deployment.beat = deployment.cluster.beat()
        deployment.cluster.env = usual
        deployment.beat.container.ready()


_MINE = f"{API}/approvals?mine=true"
_WORK = {
    "Sweep": _Filled.sweep,
    "Inbox": lambda each: each.page("/approvals", REVIEWER),
    "Inbox, where none is theirs": lambda each: each.page("/approvals", BYSTANDER),
    "Inbox, one approval": lambda each: each.page("/approvals/{approval.review_id}", REVIEWER),
    "Inbox, history": lambda each: each.page("/history", REVIEWER),
    "Inbox, workflows": lambda each: each.page("/workflows", ADMIN),
    "API, pending approvals": lambda each: each.api(f"{API}/approvals?status=PENDING"),
    "API, my approvals": lambda each: each.api(_MINE, "reviewer", REVIEWER),
    "API, where none is theirs": lambda each: each.api(_MINE, "reviewer", BYSTANDER),
    "API, one approval": lambda each: each.api(API + "/approvals/{approval.review_id}"),
    "API, workflows": lambda each: each.api(f"{API}/workflows"),
    "API, calls": lambda each: each.api(f"{API}/calls"),
    "API, audit": lambda each: each.api(f"{API}/audit"),
    "API, a workflow's audit": lambda each: each.api(
        API + "/audit?workflow_id={approval.workflow_id}"
    ),
    "/metrics": lambda each: each.api("/metrics"),
}


def measure(paused, show):
    with deployed() as small, deployed() as large:
        both = _Filled(small, paused // 10, show), _Filled(large, paused, show)
        yield Figure("Paused, and audit events", " → ".join(each.held for each in both))

        def compare(name, work, most=MOST_TIMES, seconds=_SECONDS_A_FIGURE):
            show(name)
            return ratio(name, *_medians_ms(both, work, seconds), "ms", most)

        for name, work in _WORK.items():
            yield compare(name, work)
        search = "/approvals?q=zebra"  # It has no index, and no target.
        yield compare("Inbox, a search in vain", lambda each: each.page(search, REVIEWER), None)
        yield compare("Resume", _Filled.resume, seconds=5 * _SECONDS_A_FIGURE)
        for deployment in (small, large):
            deployment.beat.container.teardown()  # Or it would count them first.
        yield compare("Counting for /metrics, nothing new", _Filled.count)
        yield compare(f"Counting {_NEW_WORKFLOWS} new", lambda each: each.count(_NEW_WORKFLOWS))


def _fill(pool, number, show):
    copies = []
    for done in range(0, number, _FILLED_AT_ONCE):
        show(done, number)
        copies += pool.add(min(_FILLED_AT_ONCE, number - done))
    return copies


def _medians_ms(both, work, seconds):
    for each in both * _WARM_UP:
        work(each)
    times, until = {each: [] for each in both}, time.monotonic() + seconds
    for sample in range(_MOST_SAMPLES):
        if sample >= _FEWEST_SAMPLES and time.monotonic() > until:
            break
        for each in reversed(both) if sample % 2 else both:
            times[each].append(1000 * work(each))
    return map(median, times.values())


def _seconds(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began
