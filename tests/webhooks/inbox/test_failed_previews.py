import pytest
import sqlalchemy as sa

from hitl.previews.fallback import PREVIEW_FAILED
from hitl.store.tables import ApprovalRow
from hitl.testing import call
from tests.support.apps.inbox_shop import refund
from tests.support.people import ANA


def assert_is_shown_everywhere(system, approval_id, param):
    ana = system.person(ANA)
    assert approval_id in ana.listed()
    for page in (ana.open(approval_id), system.stranger().get(system.link(ANA))):
        assert PREVIEW_FAILED in page and param in page
    assert PREVIEW_FAILED in str(system.approval(approval_id).preview)


def test_a_request_whose_preview_fails_is_mailed_listed_and_shown(mailing, monkeypatch):
    monkeypatch.setattr("hitl.previews.render.find_statements", lambda params: 1 / 0)
    approval_id = mailing.ask(call("run_sql", query="drop table spoilt"))
    assert_is_shown_everywhere(mailing, approval_id, "drop table spoilt")


@pytest.mark.parametrize("stored", [{"after": 1}, ["no", "object"]])
def test_a_stored_preview_that_cannot_be_read_spoils_no_page(mailing, database, stored):
    approval_id = mailing.ask(refund())
    with database.transaction() as tx:
        tx.execute(sa.update(ApprovalRow).values(preview=stored))
    assert_is_shown_everywhere(mailing, approval_id, "A-100")
