"""How long the inbox's pages take with many pending, from the request to the whole page.

It runs the application in this process, one request at a time, on a PostgreSQL of its own.
"""

import statistics
import sys
import time
from contextlib import closing, redirect_stderr
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import sqlalchemy as sa
from rich.console import Console
from rich.table import Table

from hitl.embedded.servers import run_postgres
from hitl.previews import short
from hitl.store import schema
from hitl.store.database import Database
from hitl.store.tables import ApprovalRow, CallRow, WorkflowRow
from tests.support.apps.inbox_shop import INBOX_SHOP, a_busy_morning
from tests.support.people import ANA, OLA
from tests.support.system import System

PENDING = CLOSED = 10_000
SAMPLES = 30
TARGET_MS = 100

_IS_CLOSED = f"n > {PENDING // 5}"
_WORKFLOW = {"workflow_id": "workflow_id || '_' || n"}
_CALL = _WORKFLOW | {
    "call_id": "call_id || '_' || n",
    "workflow_key": "(SELECT key FROM hitl.workflows w"
    " WHERE (w.tenant, w.workflow_id) = (t.tenant, t.workflow_id || '_' || n))",
    "params": "replace(replace(params::text, 'A-1', 'A-' || n), 'carts', 'carts_' || n)::json",
}
_APPROVAL = _CALL | {
    "review_id": "review_id || '_' || n",
    "expires_at": "expires_at + (hashtext(review_id || n) % 3000) * interval '1 second'",
    "status": f"CASE WHEN {_IS_CLOSED} THEN 'APPROVED' ELSE status END",
    "closed_at": f"CASE WHEN {_IS_CLOSED} THEN created_at - n * interval '1 minute' END",
}


def multiply(database):
    """Copies the five approvals that the engine made, with their calls and workflows."""
    copied = (
        (WorkflowRow, _WORKFLOW, "status = 'PAUSED_FOR_APPROVAL'"),
        (CallRow, _CALL, "approval_id IS NOT NULL"),
        (ApprovalRow, _APPROVAL, "true"),
    )
    for table, varied, which in copied:
        names = [column.name for column in table.__table__.columns if not column.identity]
        with database.transaction() as tx:
            tx.execute(
                sa.text(f"""
                    INSERT INTO {table.__table__} ({", ".join(names)})
                    SELECT {", ".join(varied.get(name, name) for name in names)}
                    FROM {table.__table__} t, generate_series(1, {(PENDING + CLOSED) // 5}) n
                    WHERE {which};
                    ANALYZE {table.__table__}
                """)
            )


def measure(person, path, backend):
    """Milliseconds: the median, the slowest, and the mean CPU time of Python and PostgreSQL."""

    def cpu():
        return time.process_time() + sum(backend.cpu_times()[:2])

    person.client.get(path)
    times, cpu_before = [], cpu()
    for _ in range(SAMPLES):
        short._render_cached.cache_clear()
        began = time.perf_counter()
        answer = person.client.get(path)
        times.append(1000 * (time.perf_counter() - began))
        assert answer.status_code == 200, (path, answer.status)
    return statistics.median(times), max(times), 1000 * (cpu() - cpu_before) / SAMPLES


def main():
    with (
        TemporaryDirectory() as folder,
        run_postgres(durable=False) as server,
        closing(Database(server.url)) as database,
    ):
        schema.migrate(database)
        system = System(database, Path(folder, "policy.toml"), INBOX_SHOP)
        with redirect_stderr(StringIO()):  # Two of its tools fail on purpose.
            approval_id = a_busy_morning(system)["refund"]
        multiply(database)
        ana, ola = system.person(ANA), system.person(OLA)
        assert "1,000+ waiting for you" in ana.get("/approvals")
        with database.transaction() as tx:  # The pool gives out its latest connection again.
            backend = psutil.Process(tx.value(sa.select(sa.func.pg_backend_pid())))
        pages = {
            "The inbox": (ana, "/approvals"),
            "Filtered to SQL": (ana, "/approvals?risk=critical"),
            "Filtered to SQL, page 78": (ana, "/approvals?risk=critical&page=78"),
            "Search, many found": (ana, "/approvals?q=refund+standard"),
            "Search, none found": (ana, "/approvals?q=zebra"),
            "History": (ana, "/history"),
            "History, search, none found": (ana, "/history?q=zebra"),
            "One approval": (ana, f"/approvals/{approval_id}"),
            "Workflows": (ola, "/workflows"),
            "Workflows, search, none found": (ola, "/workflows?q=zebra"),
        }
        figures = {name: measure(*page, backend) for name, page in pages.items()}

    table = Table(f"Milliseconds, {PENDING:,} pending", "Median", "Slowest", "CPU")
    for name, each in figures.items():
        table.add_row(name, *(f"{figure:.0f}" for figure in each))
    Console().print(table, f"Target: a median under {TARGET_MS} ms")
    return 0 if all(median < TARGET_MS for median, _, _ in figures.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
