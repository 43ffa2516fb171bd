from hitl import views
from tests.support.apps.engine_shop import refund
from tests.support.policies import LARGE
from tests.support.statements import overheard, statements


def test_a_longer_list_of_approvals_takes_no_more_queries(system_with):
    h = system_with(LARGE)

    def one_more():
        h.reject(h.ask(refund(900), [refund(1), refund(500)]))
        with overheard(h.engine.database) as trips, h.engine.database.snapshot() as tx:
            page = views.list_approvals(tx, h.engine.policies, "default", views.PageRequest())
        newest, rejected, *_ = page.items
        assert newest.history.approval_id == rejected.approval_id
        assert [each.params["cents"] for each in newest.siblings] == [1]
        assert (rejected.siblings, rejected.quorums) == ([], [])
        return len(statements(trips))

    assert one_more() == one_more() > 0
