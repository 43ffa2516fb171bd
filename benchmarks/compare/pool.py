"""Any number of paused hitl workflows, quickly: copies, by SQL, of a few that the engine made."""

import secrets

import sqlalchemy as sa

from hitl.store.tables import AuditEventRow, JobRow, Row, SlackPostRow, WorkflowRow

_AT_ONCE = 250  # Well within the statement timeout.
_IDS = ("workflow_id", "call_id", "review_id", "approval_id", "idempotency_key")
_OF_APPROVAL = "JOIN hitl.approvals o ON o.review_id = t.{}"
# How the tables that have no `workflow_key` find theirs.
_OWNERS = {
    WorkflowRow.__table__: ("t.key", ""),
    JobRow.__table__: ("o.workflow_key", _OF_APPROVAL.format("key")),
    SlackPostRow.__table__: ("o.workflow_key", _OF_APPROVAL.format("review_id")),
    AuditEventRow.__table__: ("o.key", "JOIN hitl.workflows o USING (tenant, workflow_id)"),
}


class Pool:
    """Remembers the paused workflows as they are now, so they may then be decided like any other.

    Copies have their originals' times. They have audit events only if `audited`, since beat then
    takes minutes to seal and count them; those events share their originals' values.
    """

    def __init__(self, database, workflow_ids, audited=False):
        self._database = database
        self._schema = f"originals_{secrets.token_hex(4)}"
        self._tables = [
            table
            for table in Row.metadata.sorted_tables
            if ("workflow_key" in table.c or table in _OWNERS)
            and (audited or table is not AuditEventRow.__table__)
        ]
        with database.transaction() as tx:
            named = WorkflowRow.workflow_id.in_(workflow_ids)
            self._keys = list(tx.execute(sa.select(WorkflowRow.key).where(named)).scalars())
            tx.execute(sa.text(f"CREATE SCHEMA {self._schema}"))
            for table in self._tables:
                owner, join = _OWNERS.get(table, ("t.workflow_key", ""))
                remember = f"""
                    CREATE TABLE {self._schema}.{table.name} AS
                    SELECT t.*, {owner} AS original FROM {table} t {join} WHERE {owner} = ANY(:keys)
                """
                tx.execute(sa.text(remember), {"keys": self._keys})

    def add(self, number):
        """Returns each copy's `workflow_key`, `workflow_id`, `call_id` and `review_id`."""
        originals = [self._keys[each % len(self._keys)] for each in range(number)]
        batches = (originals[at : at + _AT_ONCE] for at in range(0, number, _AT_ONCE))
        return [copy for batch in batches for copy in self._copy(batch)]

    def _copy(self, originals):
        with self._database.transaction() as tx:
            new_keys = """
                SELECT nextval(pg_get_serial_sequence('hitl.workflows', 'key'))
                FROM generate_series(1, :number)
            """
            keys = list(tx.execute(sa.text(new_keys), {"number": len(originals)}).scalars())
            for table in self._tables:
                tx.execute(self._copying(table), {"originals": originals, "keys": keys})
            pending = """
                SELECT workflow_key, workflow_id, call_id, review_id FROM hitl.approvals
                WHERE workflow_key = ANY(:keys) AND status = 'PENDING' ORDER BY workflow_key
            """
            return tx.execute(sa.text(pending), {"keys": keys}).all()

    def _copying(self, table):
        varied = {name: _renamed(name) for name in _IDS} | {"workflow_key": "copy.key"}
        varied |= {
            WorkflowRow.__table__: {"key": "copy.key"},
            JobRow.__table__: {"key": _renamed("key")},
            SlackPostRow.__table__: {"ts": "t.ts || copy.key"},
        }.get(table, {})
        names = [c.name for c in table.c if c.name in varied or not (c.identity or c.computed)]
        return sa.text(f"""
            INSERT INTO {table} ({", ".join(f'"{name}"' for name in names)}) OVERRIDING SYSTEM VALUE
            SELECT {", ".join(varied.get(name, f't."{name}"') for name in names)}
            FROM unnest(:originals, :keys) copy (original, key)
            JOIN {self._schema}.{table.name} t USING (original)
            ORDER BY copy.key, {", ".join(f't."{c.name}"' for c in table.primary_key)}
        """)


def outcome(database, workflow_id):
    """What a decision made of a workflow, less ids and times, to hold a copy to its original."""
    queries = (
        "SELECT status, awaits, checkpoint_id, turns FROM w",
        "SELECT position, md5(packed) FROM hitl.messages, w WHERE workflow_key = key ORDER BY 1",
        """SELECT c.checkpoint_id, c.status, c.attempt, c.params::text, c.result::text
           FROM hitl.calls c, w WHERE workflow_key = key ORDER BY 1""",
        "SELECT kind FROM hitl.jobs j, w WHERE j.key = w.key::text",
        """SELECT event, actor FROM hitl.audit_events e JOIN w USING (tenant, workflow_id)
           JOIN hitl.approvals a ON a.workflow_key = w.key
           WHERE e.at >= a.closed_at ORDER BY e.seq""",
    )
    own = "WITH w AS (SELECT * FROM hitl.workflows WHERE workflow_id = :id) "
    with database.snapshot() as tx:
        return [tx.execute(sa.text(own + query), {"id": workflow_id}).all() for query in queries]


def _renamed(column):
    """As long and as random as the id that it replaces, so that indexes grow as they would."""
    return f"left(t.{column}, -20) || left(md5(t.{column} || copy.key), 20)"
