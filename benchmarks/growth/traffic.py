"""Steady load: workflows start by the clock, and a reviewer deals with each as its fate says."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle

from benchmarks.growth.figures import none_of
from benchmarks.growth.script import Fate
from tests.support.waiting import wait_until

_TURNS = 2
_REVIEW_SECONDS = 0.5
# A job whose message a stopped worker took with it waits a lease or so for the sweep.
_FINISH_SECONDS = 120
_OPEN = "hitl.workflows WHERE status NOT IN ('COMPLETED', 'FAILED', 'CANCELLED')"


class Traffic:
    def __init__(self, deployment, per_second, fates):
        self._deployment, self._pause, self._fates = deployment, 1 / per_second, cycle(fates)
        self.started, self._answered = {}, set()

    @contextmanager
    def flowing(self):
        """On leaving, gives the workflows time to finish."""
        with every(_REVIEW_SECONDS, self._review):
            with every(self._pause, self._start):
                yield
            with suppress(AssertionError):  # `losses` counts them.
                wait_until(lambda: not self._deployment.count(_OPEN), _FINISH_SECONDS)

    def losses(self):
        """By the ledger that the tool itself keeps, and by the database."""
        deployment = self._deployment
        ran = (deployment.stage.folder / "ledger").read_text().split()[::2]
        due = {each for each, fate in self.started.items() if fate in (Fate.APPROVED, Fate.CLICKED)}
        completed = deployment.count("hitl.workflows WHERE status = 'COMPLETED'")
        yield none_of(f"Not completed, of {len(self.started):,}", len(self.started) - completed)
        yield none_of(f"Never run, of {len(due):,} approved", len(due - set(ran)))
        yield none_of("Run twice", len(ran) - len(set(ran)))
        yield none_of("Run without approval", len(set(ran) - due))
        yield none_of("Unknown outcomes", deployment.count("hitl.resolutions"))
        yield none_of("Failed jobs", deployment.count("hitl.jobs WHERE failed_at IS NOT NULL"))

    def _start(self):
        fate = next(self._fates)
        self.started[self._deployment.start(_TURNS, fate)] = fate

    def _review(self):
        deployment = self._deployment
        pending = deployment.cluster.sql("""
            SELECT workflow_id, review_id, ts, digest_seq FROM hitl.approvals
            LEFT JOIN (SELECT review_id, digest_seq FROM hitl.placements) placed USING (review_id)
            LEFT JOIN (SELECT review_id, ts FROM hitl.slack_posts) posts USING (review_id)
            WHERE tenant = 'default' AND status = 'PENDING'
        """)
        for approval in pending:
            if approval.review_id in self._answered:
                continue
            match fate := self.started.get(approval.workflow_id):
                case Fate.APPROVED | Fate.REJECTED:
                    deployment.decide(approval, fate.name)
                case Fate.CLICKED if approval.ts:
                    posted = reversed(deployment.slack.posted)
                    deployment.click(next(card for card in posted if card.ts == approval.ts))
                case Fate.CLICKED if approval.digest_seq:  # It has no card to click.
                    deployment.decide(approval, "APPROVED")
                case _:
                    continue
            self._answered.add(approval.review_id)


@contextmanager
def every(seconds, action):
    """Does it meanwhile, in a thread. What it raised is raised on leaving."""
    over = threading.Event()

    def repeat():
        due = time.monotonic()
        while not over.wait(max(due - time.monotonic(), 0)):
            action()
            due += seconds

    with ThreadPoolExecutor(1) as thread:
        repeating = thread.submit(repeat)
        try:
            yield
        finally:
            over.set()
        repeating.result()
