"""Mail in trouble."""

from concurrent.futures import ThreadPoolExecutor

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.audit import SYSTEM
from hitl.channels.email import outbox
from hitl.cli.doctor import database_checks
from hitl.runtime.lease_renewal import LeaseRenewer
from hitl.runtime.registry import job_kinds, retry_job
from hitl.runtime.worker import Worker
from hitl.store.tables import AlertRow, JobRow
from tests.support.apps.mail_shop import ANA, BEN, CAT, token_in
from tests.support.waiting import wait_until


def doctor(office):
    with office.database.snapshot() as tx:
        return " ".join(each.message for each in database_checks.check_cards(None, tx))


def test_a_bad_address_holds_up_nobody_and_shows_until_mail_gets_through(office, smtp):
    smtp.refusals[ANA] = "550 No such user"
    approval = office.ask()
    assert "Mail did not reach ana@example.com" in office.h.approval(approval).delivery_error
    assert "550 No such user" in doctor(office)
    for request, alert in map(smtp.to, (BEN, CAT)):
        assert request["Subject"].startswith("Approval needed")
        assert "Mail cannot be delivered" in alert.text
        assert "550 No such user" in alert.text
    assert [each.untold for each in office.rows(AlertRow)] == [0]  # Ana's copy raised no other.
    assert "mail" not in {job.kind for job in office.rows(JobRow)}

    smtp.refusals.clear()
    office.h.advance("16m")
    assert smtp.to(ANA)[0]["In-Reply-To"] is None
    assert office.h.approval(approval).delivery_error is None


def test_a_mail_sent_twice_is_one_message_with_one_live_link(office, smtp, caplog):
    smtp.replies = ["451 Lost, at http://hitl.test/m/quoted.token"]
    approval = office.ask()
    assert "451 Lost" in office.h.approval(approval).delivery_error
    office.h.advance("5s")
    first, second = smtp.to(ANA)
    assert first["Message-ID"] == second["Message-ID"]
    assert token_in(first) == token_in(second)
    assert office.link(token_in(first)).state == "live"
    assert office.h.approval(approval).delivery_error is None
    assert office.rows(AlertRow) == []
    assert "451 Lost" in str([vars(each) for each in caplog.records])
    assert "quoted.token" not in str([vars(each) for each in caplog.records])


def test_a_delay_that_lasts_is_alerted_and_a_mail_overtaken_by_the_decision_is_dropped(
    office, smtp
):
    smtp.refusals[ANA] = "450 Try later"
    approval = office.ask()
    office.h.advance("12s")
    assert "450 Try later" in smtp.to(BEN)[-1].text
    office.h.decide(approval, "REJECTED", approver=BEN)
    smtp.refusals.clear()
    office.h.advance("1m")
    assert [mail["Subject"][:5] for mail in smtp.to(ANA)] == ["Alert"]
    assert office.h.approval(approval).delivery_error is None


def test_email_with_no_server_shows_and_is_sent_once_there_is_one(office):
    office.restart(smtp_url=None, hitl_mail_from=None)
    approval = office.ask()
    assert "SMTP_URL is not set" in office.h.approval(approval).delivery_error
    assert "ana@example.com, ben@example.com, cat@example.com" in doctor(office)
    assert "SMTP_URL is not set" in office.rows(AlertRow)[0].detail
    office.restart()
    office.h.advance("5s")
    assert office.recipients() == [ANA, BEN, CAT]
    assert doctor(office) == "None is undelivered."


def test_slack_and_mail_each_keep_their_own_trouble(office, smtp, slack, monkeypatch):
    monkeypatch.setattr("hitl.channels.timer_thread.TimerThread.set", lambda *arguments: None)
    office.restart(**{name.lower(): value for name, value in slack.env.items()})
    assert office.h.approval(office.ask()).delivery_error is None  # Mail alone will do.

    office.rewrite_policy("[groups.support]", '[groups.support]\nslack_channel = "C0MISSING"')
    smtp.refusals[ANA] = "550 No such user"
    approval = office.ask()
    office.h.advance("5s")
    assert len([mail for mail in smtp.to(BEN) if "Approval needed" in mail["Subject"]]) == 2
    both = office.h.approval(approval).delivery_error
    assert "The card did not reach C0MISSING" in both
    assert "Mail did not reach ana@example.com" in both

    slack.add_channel("C0MISSING")
    office.h.advance("30s")
    assert office.h.approval(approval).delivery_error.startswith("Mail did not reach")


def test_a_server_that_hangs_takes_only_a_quarter_of_the_slots(office, smtp, monkeypatch):
    monkeypatch.setattr("hitl.channels.timer_thread.TimerThread.set", lambda *arguments: None)
    with office.database.transaction() as tx:
        outbox.add(tx, outbox.Purpose.SIGN_IN, [ANA, BEN, CAT], "default", destination="/")
    *held, last = (job.job_id for job in office.rows(JobRow))
    leases = LeaseRenewer(office.database, office.engine.lease)
    worker = Worker(office.engine, leases, channel=office.channel)
    smtp.answering.clear()
    with ThreadPoolExecutor() as threads:
        for job_id in held:
            threads.submit(worker.run, job_id, outbox.MAIL_JOB)
        wait_until(lambda: smtp.hanging == 2)
        worker.run(last, outbox.MAIL_JOB)
        assert smtp.hanging == 2
        smtp.answering.set()
    office.h.advance("6s")
    assert office.recipients() == [ANA, BEN, CAT]


def test_a_mail_job_gives_up_visibly_but_an_alerts_ends_quietly(office, smtp, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_DELAYS", 1)
    monkeypatch.setitem(vars(job_kinds()[outbox.MAIL_JOB]), "max_delays", 1)
    office.rewrite_policy(', "ben@example.com", "cat@example.com"', ', "ben@example.com"')
    smtp.refusals[ANA] = "450 Try later"
    with office.database.transaction() as tx:
        raise_alert(tx, "default", "Trouble\nBcc: eve@example.com", "It broke")
    office.ask()
    office.h.advance("1m")
    (failed,) = (job for job in office.rows(JobRow) if job.kind == "mail")
    assert failed.failed_at
    assert any("A mail job keeps failing" in mail.text for mail in smtp.to(BEN))
    assert not any("eve@" in str(mail.message.items()) for mail in smtp.mails)


def test_mail_that_was_refused_for_its_sender_is_sent_once_that_is_mended(office, smtp):
    smtp.refusals[ANA] = "553 5.7.1 <hitl@example.com>: Sender address rejected: not logged in"
    approval = office.ask()
    assert "HITL_MAIL_FROM" in office.h.approval(approval).delivery_error
    smtp.refusals.clear()
    office.h.advance("5s")
    assert any(mail["Subject"].startswith("Approval needed") for mail in smtp.to(ANA))
    assert office.h.approval(approval).delivery_error is None


def test_a_thread_holds_together_though_the_server_replaces_message_ids(office, smtp):
    smtp.replaces_message_id = True
    office.ask()
    office.ask()
    office.h.advance("16m")
    threads = {}
    for mail in smtp.to(ANA):  # As in RFC 5256, a thread is known by its first reference.
        root = (mail["References"] or mail["Message-ID"]).split()[0]
        threads.setdefault(root, []).append(mail["Subject"])
    assert [later for _, later in threads.values()] == [f"Re: {a}" for a, _ in threads.values()]
    assert len(threads) == 2


def test_a_failure_in_planning_mail_withholds_nothing_from_slack(office, smtp, slack, monkeypatch):
    monkeypatch.setattr("hitl.channels.timer_thread.TimerThread.set", lambda *arguments: None)
    office.restart(**{name.lower(): value for name, value in slack.env.items()})
    channel = slack.add_channel("C0SUPPORT")
    office.rewrite_policy("[groups.support]", f'[groups.support]\nslack_channel = "{channel}"')
    with monkeypatch.context() as patched:
        patched.setattr(outbox, "add", lambda *given, **more: 1 / 0)
        office.ask()
        (card,) = slack.messages(channel)
        assert "Approve" in card.buttons
        office.h.advance("1m")
    assert smtp.mails == []
    assert [each.text for each in slack.messages(channel)[1:]] == ["A plan_mail job keeps failing"]

    (failed,) = (job for job in office.rows(JobRow) if job.failed_at)
    retry_job(office.engine, failed.job_id, SYSTEM)
    office.h.advance("1s")
    assert office.recipients() == [ANA, BEN, CAT]
