import pytest
import sqlalchemy as sa

from hitl import audit
from hitl.store.tables import AuditEventRow, AuditValuesRow, WorkflowRow


@pytest.fixture(autouse=True)
def one_event(database):
    workflow = WorkflowRow(tenant="default", workflow_id="w", trace_id="0" * 32, secrets=[])
    with database.transaction() as tx:
        event = audit.Event.CALL_REQUESTED
        audit.record(tx, event, audit.SYSTEM, workflow, tool="pay", params={"card": "4242"})


def events(database):
    with database.transaction() as tx:
        return audit.load_values(tx, tx.all(sa.select(AuditEventRow)))


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE hitl.audit_events SET actor = 'someone else'",
        "DELETE FROM hitl.audit_events",
        "TRUNCATE hitl.audit_events",
    ],
)
def test_the_trail_refuses_changes_from_its_owner_too(database, statement):
    with pytest.raises(sa.exc.DBAPIError, match="append-only"), database.transaction() as tx:
        tx.execute(sa.text(statement))

    assert [event.actor for event in events(database)] == ["hitl"]


def test_values_can_be_erased_while_their_event_stays(database):
    assert events(database)[0].data == {"tool": "pay", "params": {"card": "4242"}}

    with database.transaction() as tx:
        tx.execute(sa.delete(AuditValuesRow))

    assert events(database)[0].data == {"tool": "pay"}


def test_an_event_goes_with_its_transaction(database):
    with pytest.raises(ZeroDivisionError), database.transaction() as tx:
        audit.record(tx, audit.Event.HOLD_PLACED, audit.SYSTEM, "default")
        tx.flush()
        raise ZeroDivisionError

    assert [event.event for event in events(database)] == ["call.requested"]
