"""A channel that is added as CONTRIBUTING.md says, with the very code of the recipe."""

import json
import re
from http.server import ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.channels import registry
from hitl.embedded.fake_anthropic import QuietHandler
from hitl.errors import Forbidden
from hitl.runtime.registry import retry_job
from hitl.runtime.sweep import delete_expired_rows
from hitl.schemas.requests import DecisionRequest
from hitl.store.tables import ChannelMessageRow, JobRow
from hitl.testing import call
from tests.channels.slack.conftest import Office, refund
from tests.docs.pages import ROOT, blocks
from tests.support.apps import slack_shop
from tests.support.purges import OPERATOR, holding, purge

ANA = "ana@example.com"
APPROVE, REJECT = (DecisionRequest(decision=d, reason="Checked") for d in ("APPROVED", "REJECTED"))
SHIP = call("ship", carrier="post", kilos=1, insured=False, items=["kettle"], label="A-100")


@pytest.fixture
def pager(monkeypatch):
    """The pager's service, with the recipe's channel registered. `status` is what it answers."""
    service = SimpleNamespace(received=[], status=200, code={})

    class Handler(QuietHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if service.status == 200:
                service.received.append(message)
            self.send_response(service.status)
            self.send_header("content-length", "0")
            self.end_headers()

    channel, registration, voting = blocks("CONTRIBUTING.md#add-a-channel", "python")
    exec(channel + voting, service.code)
    edited, before = vars(registry) | service.code, list(registry.CHANNELS)
    exec(registration, edited)
    assert edited["CHANNELS"] == [*before, service.code["PagerChannel"]]
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("PAGER_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        registry.CHANNELS[:] = edited["CHANNELS"]
        yield service
        registry.CHANNELS[:] = before
        server.shutdown()


@pytest.fixture
def office(pager, open_office):
    return open_office(acme=slack_shop.POLICY)


def events(pager):
    return [message["event"] for message in pager.received]


def ask(office, *calls, **options):
    (approval_id,) = office.ask(*calls, **options).pending_approvals
    return approval_id


def vote(pager, office, approval_id, answer):
    pager.code["vote"](office.engine, approval_id, "Ana@example.com", "U1", answer)
    office.work()


def alert(office):
    with office.database.transaction() as tx:
        raise_alert(tx, "default", "The shop is on fire", "Really.")
    office.work()


def rows(office, table):
    with office.database.snapshot() as tx:
        return tx.all(sa.select(table))


def failed(office):
    with office.database.snapshot() as tx:
        return jobs.failed(tx)


def test_it_is_told_of_a_request_its_reminder_its_escalation_its_closing_and_an_alert(
    office, pager
):
    approval_id = ask(office)
    office.h.advance("2d")
    alert(office)

    assert events(pager) == ["request", "reminder", "escalation", "closing", "alert"]
    assert {message["id"] for message in pager.received[:4]} == {approval_id}
    assert pager.received[-1]["text"] == "The shop is on fire"


def test_it_hears_of_a_closing_where_no_other_channel_shows_the_request(
    office, pager, slack, tmp_path
):
    without_slack = Office(office.database, slack, tmp_path, [], slack_bot_token=None)
    approval_id = ask(without_slack)
    vote(pager, without_slack, approval_id, REJECT)

    assert (events(pager), slack.posted) == (["request", "closing"], [])


def test_it_is_asked_again_when_the_user_has_written(office, pager):
    office.h.send(office.ask().workflow_id, "Make it quick")

    assert events(pager) == ["request", "request"]


def test_it_hears_nothing_of_a_tenant_that_it_does_not_serve(office, pager):
    ask(office, tenant="acme")

    assert (pager.received, rows(office, ChannelMessageRow), len(office.cards())) == ([], [], 1)


def test_a_vote_through_it_approves_a_high_call(office, pager):
    approval_id = ask(office, SHIP)
    vote(pager, office, approval_id, APPROVE)

    approval, (event,) = office.h.approval(approval_id), office.events("approval.approved")
    assert (approval.risk_tier, len(office.effects)) == ("HIGH", 1)
    assert (event.actor, event.via, event.data["account"]) == (ANA, "CHANNEL", "pager:U1")
    assert events(pager) == ["request", "closing"]


def test_a_vote_through_it_can_only_reject_a_critical_call(office, pager):
    approval_id = ask(office, call("close_shop"))
    with pytest.raises(Forbidden, match="This channel alone cannot approve a critical call"):
        vote(pager, office, approval_id, APPROVE)
    vote(pager, office, approval_id, REJECT)

    assert (office.h.approval(approval_id).status, office.effects) == ("REJECTED", [])


def test_a_vote_through_it_does_not_run_a_call_that_has_become_critical(pager, open_office):
    policy = slack_shop.POLICY.replace("[defaults]", "[defaults]\nrequire_reason = true")
    office = open_office(policy)
    approval_id = ask(office, SHIP)
    (office.policy_path / "default.toml").write_text(f'{policy}\n[tools]\nship = "critical"')
    office.engine.policies.refresh()

    vote(pager, office, approval_id, APPROVE)

    assert (office.effects, events(pager).count("request")) == ([], 2)


@pytest.mark.parametrize("fault", [{"status": 500}, {"status": 429, "retry_after": 20}])
def test_slacks_retries_neither_repeat_nor_delay_its_messages(office, pager, fault):
    office.slack.fail("chat.postMessage", **fault, times=1000)
    approval_id = ask(office)
    alert(office)
    assert events(pager) == ["request", "alert"]

    office.h.advance("1m")
    vote(pager, office, approval_id, REJECT)

    assert len(office.slack.calls_to("chat.postMessage")) > 2
    assert (events(pager), office.cards()) == (["request", "alert", "closing"], [])


def test_its_outage_does_not_hold_up_slack_and_loses_no_message(office, pager):
    pager.status = 503
    ask(office)
    assert (len(office.cards()), pager.received) == (1, [])

    office.h.advance("10s")
    pager.status = 200
    office.h.advance("1m")

    assert (len(office.cards()), events(pager)) == (1, ["request"])


@pytest.mark.parametrize("broken", ["serves", "send_card"])
def test_a_bug_in_it_fails_only_its_own_job_which_can_be_retried(
    office, pager, monkeypatch, broken
):
    with monkeypatch.context() as patch:
        patch.setattr(pager.code["PagerChannel"], broken, lambda *arguments: 1 / 0)
        ask(office)
        assert len(office.cards()) == 1
        office.h.advance("2m")
    assert [card.text for card in office.cards()[1:]] == ["A pager_card job keeps failing"]
    assert {job.kind for job in failed(office)} <= {"pager_card", "pager_alert"}

    retry_job(office.engine, failed(office)[0].job_id, OPERATOR)
    office.work()

    assert events(pager).count("request") == 1


def test_a_purge_erases_what_its_errors_quote(office, pager, monkeypatch):
    def quote(self, event, card):
        raise ValueError(card.params["order_id"])

    monkeypatch.setattr(pager.code["PagerChannel"], "send_card", quote)
    workflow = office.ask(refund(8000, "QUOTED-7"))
    office.h.cancel(workflow.workflow_id)
    office.h.advance("2m")
    assert any("QUOTED-7" in (job.error or "") for job in rows(office, JobRow))

    purge(office, workflow.workflow_id)

    assert holding(office.database, "QUOTED-7") == set()


def test_its_rows_are_deleted_a_week_after_they_are_needed(office, pager):
    vote(pager, office, ask(office), REJECT)
    delete_expired_rows(office.engine)
    assert len(rows(office, ChannelMessageRow)) == 2

    office.h.advance("8d")
    delete_expired_rows(office.engine)

    assert rows(office, ChannelMessageRow) == []


def test_the_engine_and_the_records_name_no_channel():
    files = [*ROOT.glob("hitl/engine/**/*.py"), *ROOT.glob("hitl/records/*.py")]
    names = re.compile(r"slack|webhook|(?<!e)mail|DeliveryRow|Via\.EMAIL", re.IGNORECASE)

    assert files
    assert [path.name for path in files if names.search(path.read_text(encoding="utf-8"))] == []
