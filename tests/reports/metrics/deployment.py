"""A long history and many paused workflows, made quickly."""

import sqlalchemy as sa

from hitl.reports.metrics.aggregator import count_new_events
from hitl.store.tables import ApprovalRow, AuditEventRow, CallRow, JobRow, WorkflowRow
from tests.reports.metrics.support import Reading
from tests.support.apps.api_shop import API_SHOP
from tests.support.system import System

EVENTS_PER_PAUSED = 10

_CHUNK = 5000
_IDS = ("workflow_id", "call_id", "approval_id", "review_id")


class Deployment:
    """Its workflows are copies, made by SQL, of two that the engine made."""

    def __init__(self, database, policies, paused):
        self.database, self.copies = database, 0
        self.system = System(database, policies, API_SHOP, hitl_requests_per_minute=100_000)
        self.system.api_start("Refund 8000 cents", workflow_id="paused")
        self.system.ana.decide(self.system.api_start("Refund 8000 cents", workflow_id="finished"))
        self.system.work()
        self.copy("paused", paused - 1)
        missing = paused * EVENTS_PER_PAUSED - self.events()
        self.copy("finished", -(-missing // self.events(workflow_id="finished")))
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as bare:
            bare.exec_driver_sql("VACUUM ANALYZE")  # As autovacuum would, over such a history.
        while self.count():
            pass
        assert Reading(self.scrape()).value("approvals_pending") == paused

    def events(self, **which):
        with self.database.snapshot() as tx:
            return tx.value(sa.select(sa.func.count(AuditEventRow.seq)).filter_by(**which))

    def copy(self, workflow_id, times):
        for done in range(0, times, _CHUNK):
            first, self.copies = self.copies + 1, self.copies + min(_CHUNK, times - done)
            with self.database.transaction() as tx:
                for table in (WorkflowRow, CallRow, ApprovalRow, JobRow, AuditEventRow):
                    tx.execute(_copying(table), {"id": workflow_id, "a": first, "z": self.copies})

    def scrape(self):
        headers = {"Authorization": f"Bearer {self.system.admin.token}"}
        answer = self.system.flask.test_client().get("/metrics", headers=headers)
        assert answer.status_code == 200, answer.text
        return answer.text

    def count(self):
        return count_new_events(self.system.engine)


def _copying(table):
    varied = {name: f"{name} || '_' || n" for name in _IDS}
    varied["workflow_key"] = (
        "(SELECT key FROM hitl.workflows w"
        " WHERE (w.tenant, w.workflow_id) = (t.tenant, t.workflow_id || '_' || n))"
    )
    which = "tenant = 'default' AND workflow_id = :id"
    if table is JobRow:  # A paused workflow's timer.
        varied["key"] = "key || '_' || n"
        which = (
            "key = (SELECT review_id FROM hitl.approvals WHERE workflow_key ="
            f" (SELECT key FROM hitl.workflows WHERE {which}))"
        )
    varied["due_at"] = "due_at + interval '1 day'"
    names = [column.name for column in table.__table__.columns if not column.identity]
    return sa.text(f"""
        INSERT INTO {table.__table__} ({", ".join(names)})
        SELECT {", ".join(varied.get(name, name) for name in names)}
        FROM (SELECT * FROM {table.__table__} WHERE {which} OFFSET 0) t, generate_series(:a, :z) n
    """)
