"""The run itself: one loop starts workflows, sends reviewers, deals faults and keeps watch."""

import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from hitl.errors import DatabaseUnavailable
from tests.system.chaos.deployment import running_world
from tests.system.chaos.faults import DECK, Faults
from tests.system.chaos.people import People
from tests.system.chaos.plan import plan
from tests.system.chaos.record import Orphan, Record

STUCK_AFTER = 180
_IN_FLIGHT = 60
_LEAST_DONE_PER_FAULT = 10
_TICK = 0.2
# The libraries' own reports of the faults that we cause.
_EXPECTED_ERRORS = ("Cannot connect to redis", "Failed to send a request to Slack")

# Only to learn where people are needed, which would cost far more by polling the API.
_STATE = """
    SELECT w.workflow_id, w.status, w.error, c.params ->> 'order' AS "order", c.call_id, c.attempt,
           c.status AS call_status, c.approval_id, c.resolution_id,
           a.drift IS NOT NULL AS drifted, (c.params ->> 'cents')::int AS cents,
           w.distrust IS NOT NULL AS is_distrusted,
           c.reason LIKE 'The database was restored%' AS is_doubted
    FROM hitl.workflows w LEFT JOIN hitl.calls c
      ON c.workflow_key = w.key
     AND (c.status = 'UNKNOWN' OR c.status = 'WAITING' AND NOT c.previewing)
    LEFT JOIN hitl.approvals a ON a.review_id = c.approval_id
    WHERE w.tenant = 'default' AND w.workflow_id = ANY(:ids)
"""
# A tool's lease lasts as long as the tool may. Those are judged by when their calls are noticed.
_LEASES = """
    SELECT job_id, fence, leased_until, rings, leased_until <= hitl.now() AS lapsed FROM hitl.jobs
    WHERE leased_until IS NOT NULL AND kind NOT IN ('run_call', 'reconcile', 'preview')
"""


def run(folder, workflows, seed, fault_every, progress):
    orders = plan(workflows, seed)
    with running_world(folder, orders) as world, ThreadPoolExecutor(8) as hands:
        return _Run(world, hands, Faults(world, seed, fault_every)).to_its_end(progress)


class _Run:
    def __init__(self, world, hands, faults):
        self.world, self.hands, self.faults = world, hands, faults
        self.people = People(world)
        orders = {order.name: order for each in world.orders.values() for order in each}
        self.record = Record(orders, votes=self.people.votes, faults=faults.history)
        self.record.surprises, self.record.repeats = self.people.surprises, self.people.repeats
        self.closed_at, self.sending_again = {}, None
        self.waiting, self.open, self.seen, self.leases = deque(world.orders), {}, {}, {}
        self.answered, self.errands = set(), []
        self.began = time.monotonic()
        self.done = 0

    def to_its_end(self, progress):
        try:
            while self.waiting or self.open or self.faults.active or not self.faults.all_dealt:
                self._tick()
                progress(self.done, len(self.faults.history))
                time.sleep(_TICK)
        finally:
            self.people.going_home.set()
        failures = (errand.exception() for errand in self.errands)
        self.record.surprises += [f"A reviewer or caller raised {e!r}" for e in failures if e]
        self.record.seconds = time.monotonic() - self.began
        self.record.read(self.world)
        self.record.surprises += [*self.world.claude.refused, *self._errors_logged()]
        return self.record

    def _tick(self):
        # On a starved machine, restarts alone could otherwise use all the time that there is.
        earned = self.done // _LEAST_DONE_PER_FAULT if self.waiting else 0
        if len(self.faults.history) < len(DECK) + earned:
            self.faults.deal()
        self.faults.mend()
        self._revive_the_fallen()
        self._catch_up_with_a_restore()
        self._start_more()
        with suppress(DatabaseUnavailable):
            self._watch_leases()
            for row in self.world.cluster.sql(_STATE, ids=list(self.open)):
                self._attend_to(row)
        for workflow_id, since in list(self.open.items()):
            if time.monotonic() - since > STUCK_AFTER:
                self._close(workflow_id, f"{self.seen.get(workflow_id)} after {STUCK_AFTER} s")

    def _start_more(self):
        """A short run is spread out, so that it meets every kind of fault."""
        kept_back = max(
            len(self.world.orders) * (1 - (len(self.faults.history) + 1) / len(DECK)), 0
        )
        while len(self.waiting) > kept_back and len(self.open) < _IN_FLIGHT:
            workflow_id = self.waiting.popleft()
            self.open[workflow_id] = time.monotonic()
            self._send(self.people.start, workflow_id)

    def _catch_up_with_a_restore(self):
        """Callers send again what the database may have forgotten, and reviewers look again."""
        loss = self.world.losses[-1] if self.world.losses else None
        if not (loss and loss.ended) or loss.is_sent_again:
            return
        if self.sending_again is None:
            for workflow_id in [name for name, at in self.closed_at.items() if at >= loss.began]:
                del self.closed_at[workflow_id]
                self.open[workflow_id] = time.monotonic()
                self.done -= 1
            self.answered.clear()
            self.sending_again = [self.hands.submit(self.people.start, name) for name in self.open]
            self.errands += self.sending_again
        elif all(errand.done() for errand in self.sending_again):
            loss.is_sent_again, self.sending_again = True, None

    def _attend_to(self, row):
        self.seen[row.workflow_id] = row.status
        order, people = self.record.orders.get(row.order), self.people
        if row.status in ("COMPLETED", "FAILED"):
            self._close(row.workflow_id, row.error and f"FAILED: {row.error}")
        elif row.call_status == "UNKNOWN":
            if row.resolution_id and self._is_new(row.resolution_id):
                self._send(people.resolve, order, row)
        elif order and people.can_review(order, row.approval_id) and self._is_new(row.approval_id):
            if row.drifted:  # A fault broke the preview's second run, so everyone is asked again.
                order = replace(order, verdict="APPROVED")
            if row.is_distrusted and not row.attempt:
                self._send(people.review_after_restore, order, row.approval_id)
            else:
                is_rerun = row.attempt > 0 and not row.drifted
                self._send(people.review, order, row.approval_id, is_rerun)

    def _is_new(self, review_id):
        is_new = review_id not in self.answered
        self.answered.add(review_id)
        return is_new

    def _send(self, errand, *arguments):
        self.errands.append(self.hands.submit(errand, *arguments))

    def _close(self, workflow_id, trouble):
        took = time.monotonic() - self.open.pop(workflow_id)
        self.record.slowest = max(self.record.slowest, took)
        self.done += 1
        self.closed_at[workflow_id] = time.time()
        if trouble:
            self.record.stuck[workflow_id] = trouble

    def _watch_leases(self):
        """A lease that is no longer renewed keeps its `leased_until`, and so its key here."""
        before = time.time()
        rows = self.world.cluster.sql(_LEASES)
        after = time.time()
        earlier, self.leases = self.leases, {}
        for job_id, fence, leased_until, rings, lapsed in rows:
            key = job_id, fence, leased_until
            orphan = self.leases[key] = earlier.get(key) or Orphan()
            orphan.seen.setdefault(rings, [after, after])[1] = before
            if lapsed and not orphan.lapsed:
                orphan.lapsed = True
                self.record.orphans.append(orphan)

    def _revive_the_fallen(self):
        for role, process in list(self.world.processes.items()):
            if role not in self.faults.active and process.status == "exited":
                self.record.surprises.append(f"{process.name} exited by itself.")
                self.faults.revive(role)

    def _errors_logged(self):
        for node in self.world.cluster.nodes:
            for line in node.logs().splitlines():
                is_error = '"level": "error"' in line or line.startswith("Traceback")
                if is_error and not any(words in line for words in _EXPECTED_ERRORS):
                    yield f"{node.name()} logged {line[:300]}"
