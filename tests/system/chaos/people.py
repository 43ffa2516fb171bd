"""The callers and reviewers. Like real ones, they try again until they get an answer."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace

import httpx2

from hitl.errors import DatabaseUnavailable
from tests.system.chaos.plan import BUDGET, CHANNELS, REVIEWERS

_DIGESTED = """
SELECT review_id FROM hitl.placements p JOIN hitl.digests d ON d.seq = p.digest_seq
WHERE d.delivered
"""


@dataclass
class Vote:
    order: str
    approval_id: str
    approver: str
    decision: str
    via: str
    sent_at: float
    acknowledged: bool = False
    answered_at: float = 0
    grants_budget: bool = False
    budget_id: str | None = None
    revoked_at: float | None = None
    """When a revocation of the budget that this vote granted was acknowledged."""


class People:
    def __init__(self, world):
        self.votes: list[Vote] = []
        self.repeats = set()
        self.surprises = []
        self.going_home = threading.Event()
        self._world = world
        self._agent = world.cluster.api()
        self._reviewers = {email: world.cluster.api("reviewer", email) for email in REVIEWERS}
        self._cards, self._posts_read = defaultdict(list), 0
        self._digested, self._digested_at = set(), 0
        self._latest_grants = {}

    def start(self, workflow_id):
        body = {"agent": "clerk", "input": workflow_id, "workflow_id": workflow_id}
        self._post(self._agent, "/workflows", (200, 202), json=body)
        order = self._world.orders[workflow_id][0]
        if order.revokes_budget and (grant := self._latest_grants.pop(order.tool, None)):
            time.sleep(order.cents % 500 / 1000)  # It lands before, at or after the call's start.
            if self._post(
                self._reviewers[REVIEWERS[1]], f"/budgets/{grant.budget_id}/revoke", (200,)
            ):
                grant.revoked_at = time.time()

    def can_review(self, order, approval_id):
        """Those who use Slack need the card first, or a digest, which sends them to the API."""
        posted = self._world.slack.posted[self._posts_read :]
        self._posts_read += len(posted)
        for message in posted:
            # A copy, since an update changes the message in place and may take its buttons away.
            now = replace(message)
            first = (message.earlier or [now])[0]
            if "Approve" in first.buttons:
                self._cards[first.buttons["Approve"]["value"]].append(first)
        if order.desk in ("api", "bulk", "free") or approval_id in self._cards:
            return True
        return approval_id in self._read_digested()

    def _read_digested(self):
        """Returns the requests that a posted digest stands for. It looks once a second."""
        if time.monotonic() > self._digested_at + 1:
            self._digested_at = time.monotonic()
            with suppress(DatabaseUnavailable):
                self._digested = {id for (id,) in self._world.cluster.sql(_DIGESTED)}
        return self._digested

    def review(self, order, approval_id, is_rerun):
        """Whoever asks for a rerun has cast its first vote."""
        is_rerun &= order.desk != "bulk"  # A revoked budget also sends a started call to reviewers.
        for approver in REVIEWERS[is_rerun : max(order.quorum, 1)]:
            via = "SLACK" if order.desk in CHANNELS and approval_id in self._cards else "API"
            vote = Vote(order.name, approval_id, approver, order.verdict, via, time.time())
            self.votes.append(vote)
            vote.acknowledged = self._click(vote) if via == "SLACK" else self._decide(vote, order)
            vote.answered_at = time.time()

    def review_after_restore(self, order, approval_id):
        """The card says that the agent may have done this already, so they look at the ledger."""
        if self._has_happened(order):
            self.repeats.add(order.name)
            order = replace(order, desk="api", verdict="REJECTED")
        self.review(replace(order, verdict=order.verdict or "APPROVED"), approval_id, False)

    def resolve(self, order, call):
        """Looks at the ledger, and tells the truth. Only what is wanted is run again."""
        may_run = order.is_wanted and call.cents == order.final_cents and order.cents % 3
        outcome = "SUCCEEDED" if self._has_happened(order) else "RETRY" if may_run else "FAILED"
        if outcome == "RETRY" and (
            call.is_doubted or order.desk == "bulk"
        ):  # Maybe its first vote.
            self.votes.append(Vote(order.name, "", REVIEWERS[0], "APPROVED", "API", time.time()))
        body = {"attempt": call.attempt, "outcome": outcome, "reason": "As the ledger shows"}
        path = f"/calls/{call.call_id}/resolution"
        self._post(self._reviewers[REVIEWERS[0]], path, (200, 409), json=body)

    def _has_happened(self, order):
        return any(entry.get("order") == order.name for entry in self._world.cluster.ledger())

    def _decide(self, vote, order):
        body = {"decision": vote.decision, "reason": "Looked at it"}
        if vote.decision == "EDITED":
            body["params"] = {"cents": order.final_cents}
        if order.grants_budget:
            body["budget"], vote.grants_budget = BUDGET, True
        path = f"/approvals/{vote.approval_id}/decision"
        # A 409 follows a try that was committed, though its answer was lost.
        answer = self._post(self._reviewers[vote.approver], path, (200, 409), json=body)
        if not (answer and answer.status_code == 200):
            return False
        if budget_id := answer.json().get("budget_id"):
            vote.budget_id, self._latest_grants[order.tool] = budget_id, vote
        return True

    def _click(self, vote):
        world = self._world
        card, user = self._cards[vote.approval_id][-1], world.slack_users[vote.approver]
        # A copy again, since the answer to a click may replace the message that it was made on.
        body, headers = world.slack.click(replace(card, earlier=[]), "Approve", user)
        url = f"{world.cluster.url}/slack/interactions"
        return bool(self._post(self._agent, url, (200,), content=body, headers=headers))

    def _post(self, client, path, expected, **request):
        while not self.going_home.is_set():
            try:
                answer = client.post(path, **request)
            except httpx2.TransportError:
                pass
            else:
                if answer.status_code in expected:
                    return answer
                if answer.status_code == 404 and self._world.losses:
                    break  # A restored database has forgotten it.
                if answer.status_code != 503:
                    self.surprises.append(f"POST {path}: {answer.status_code} {answer.text}")
                    break
            time.sleep(0.2)
        return None
