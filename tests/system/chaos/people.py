"""The callers and reviewers. Like real ones, they try again until they get an answer."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, replace

import httpx2

from tests.system.chaos.plan import CHANNELS, REVIEWERS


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

    def start(self, workflow_id):
        body = {"agent": "clerk", "input": workflow_id, "workflow_id": workflow_id}
        self._post(self._agent, "/workflows", (200, 202), json=body)

    def can_review(self, order, approval_id):
        """Those who use Slack need the card first."""
        posted = self._world.slack.posted[self._posts_read :]
        self._posts_read += len(posted)
        for message in posted:
            # A copy, since an update changes the message in place and may take its buttons away.
            now = replace(message)
            first = (message.earlier or [now])[0]
            if "Approve" in first.buttons:
                self._cards[first.buttons["Approve"]["value"]].append(first)
        return order.desk in ("api", "free") or approval_id in self._cards

    def review(self, order, approval_id, is_rerun):
        """Whoever asks for a rerun has cast its first vote."""
        for approver in REVIEWERS[is_rerun : max(order.quorum, 1)]:
            via = "SLACK" if order.desk in CHANNELS else "API"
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
        if outcome == "RETRY" and call.is_doubted:  # This may be the call's first vote.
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
        path = f"/approvals/{vote.approval_id}/decision"
        # A 409 follows a try that was committed, though its answer was lost.
        return self._post(self._reviewers[vote.approver], path, (200, 409), json=body) == 200

    def _click(self, vote):
        world = self._world
        card, user = self._cards[vote.approval_id][-1], world.slack_users[vote.approver]
        # A copy again, since the answer to a click may replace the message that it was made on.
        body, headers = world.slack.click(replace(card, earlier=[]), "Approve", user)
        url = f"{world.cluster.url}/slack/interactions"
        return self._post(self._agent, url, (200,), content=body, headers=headers) == 200

    def _post(self, client, path, expected, **request):
        while not self.going_home.is_set():
            try:
                answer = client.post(path, **request)
            except httpx2.TransportError:
                pass
            else:
                if answer.status_code in expected:
                    return answer.status_code
                if answer.status_code == 404 and self._world.losses:
                    break  # A restored database has forgotten it.
                if answer.status_code != 503:
                    self.surprises.append(f"POST {path}: {answer.status_code} {answer.text}")
                    break
            time.sleep(0.2)
        return None
