import sqlalchemy as sa

from hitl.engine import views
from tests.gate.desk import LARGE, refund


def test_a_longer_list_of_approvals_takes_no_more_queries(desk):
    h = desk(LARGE)

    def one_more():
        h.reject(h.asked(refund(900), [refund(1), refund(500)]))
        statements = []

        def note(*details):
            statements.append(details)

        with h.engine.database.snapshot() as tx:
            sa.event.listen(sa.Engine, "before_cursor_execute", note)
            try:
                page = views.approvals(tx, h.engine.policies, "default", views.Window())
            finally:
                sa.event.remove(sa.Engine, "before_cursor_execute", note)
        newest, rejected, *_ = page.items
        assert newest.history.approval_id == rejected.approval_id
        assert [each.params["cents"] for each in newest.siblings] == [1]
        assert (rejected.siblings, rejected.quorums) == ([], [])
        return len(statements)

    assert one_more() == one_more() > 0
