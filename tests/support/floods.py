"""Makes requests as a named caller, and copies them by SQL to make a flood."""

from benchmarks.compare.pool import Pool
from hitl.audit import SYSTEM
from hitl.engine.admission.external import request_action
from hitl.identity.tokens import CallerScope
from hitl.schemas.requests import ActionRequest
from hitl.store.ids import new_id

_PLACE_COPIES = """
INSERT INTO hitl.placements
    (medium, address, tenant, caller, review_id, similarity_key, priority, due_at)
SELECT medium, address, tenant, caller, id, CASE WHEN :similar THEN similarity_key ELSE id END,
    priority, due_at
FROM hitl.placements, unnest(:ids) id WHERE review_id = :original
"""


def request(system, caller="default", tool="refund", risk_tier=None, **params):
    """Returns the id of a new workflow's approval. No job runs."""
    body = {"workflow_id": new_id("wf"), "tool": tool, "params": {"cents": 8000, **params}}
    asked = ActionRequest.parse(body | ({"risk_tier": risk_tier} if risk_tier else {}))
    scope = CallerScope(caller)
    return request_action(system.engine, "default", SYSTEM, asked, str, scope).approval_id


class Flood:
    """Copies of one request, queued in Slack as their card jobs would leave them."""

    def __init__(self, system, *, similar=True, **options):
        self._system, self._similar = system, similar
        self.original = request(system, "runaway", **options)
        self._pool = Pool(system.database, [system.approval_row(self.original).workflow_id])
        for job in system.jobs("card"):
            system.run_job(job)

    def add(self, number):
        ids = [copy.review_id for copy in self._pool.add(number)]
        self._system.sql(_PLACE_COPIES, ids=ids, original=self.original, similar=self._similar)
        # One copy keeps its card job, which wakes the channel's.
        self._system.sql("DELETE FROM hitl.jobs WHERE key = ANY(:ids)", ids=ids[1:])
        return ids
