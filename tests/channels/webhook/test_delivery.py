"""Receivers that are down, slow or moved."""

import logging
import ssl
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from hitl import jobs
from hitl.audit import SYSTEM
from hitl.channels.webhook import events, sender
from hitl.runtime.lease_renewal import LeaseRenewer
from hitl.runtime.registry import retry_job
from hitl.runtime.worker import Worker
from hitl.store.tables import AlertRow, JobRow, WebhookDeliveryRow
from tests.channels.webhook.support import add_webhook, chat
from tests.support.fakes.smtp import make_certificate
from tests.support.fakes.webhook_receiver import SECRET, Receiver, drip, endless_body, hang, status
from tests.support.waiting import wait_until

NEW_SECRET = "whsec_" + "eHl6" * 8


def trouble(system):
    (delivery,) = system.rows(WebhookDeliveryRow)
    return delivery.error


def test_a_refused_event_is_tried_again_with_the_same_id_and_body(system, receiver):
    receiver.answers["/all"] = status(500)
    approval_id = system.ask()
    system.advance("10s")
    assert len(receiver.tries) == 4
    assert [alert.title for alert in system.rows(AlertRow)] == ["Webhooks cannot be delivered"]

    system.cancel(system.approval(approval_id).workflow_id)
    receiver.answers.clear()
    system.advance("1m")

    tries = [post for post in receiver.tries if post.event["type"] == "approval.requested"]
    assert len({(post.headers["webhook-id"], post.body) for post in tries}) == 1
    assert [each["status"] for each in receiver.data("approval.requested")] == ["PENDING"]


def test_a_password_is_not_sent_unencrypted_to_another_machine(system, receiver, monkeypatch):
    monkeypatch.setattr("hitl.settings.is_localhost", lambda host: False)
    system.edit_policy("http://", "http://me:hunter2@")
    chat(system)
    assert receiver.tries == []
    assert "only over https://" in trouble(system)

    system.edit_policy("me:hunter2@", "")
    system.advance("1m")
    assert receiver.types() == ["workflow.completed"]


def test_it_gives_up_after_hours_and_can_be_retried_and_never_says_the_address(
    system, receiver, caplog
):
    caplog.set_level(logging.INFO)
    system.edit_policy("http://", "http://me:hunter2@")
    system.edit_policy("/all", "/hunter2")
    receiver.answers["/hunter2"] = status(503)
    chat(system)
    system.advance("4h")
    assert system.failed_jobs() == []
    system.advance("2h")

    (job,) = system.failed_jobs()
    assert (job.kind, job.error) == ("webhook", "The policy's `webhook` answered 503.")
    assert "A webhook job keeps failing" in caplog.text
    logged = [vars(record) for record in caplog.records]
    kept = [logged, system.audit(), system.rows(AlertRow), system.rows(WebhookDeliveryRow)]
    assert "hunter2" not in str(kept)

    receiver.answers.clear()
    retry_job(system.engine, job.job_id, SYSTEM)
    system.advance("1s")
    (post,) = receiver.taken
    assert post.headers["webhook-id"] == receiver.tries[0].headers["webhook-id"]
    assert post.headers["authorization"] == f"Basic {b64encode(b'me:hunter2').decode()}"


def test_a_redirect_is_not_followed(system, receiver):
    receiver.answers["/all"] = status(307, {"Location": f"{receiver.url}/elsewhere"})
    chat(system)

    assert [post.path for post in receiver.tries] == ["/all"]
    assert "answered 307, and redirects are not followed" in trouble(system)


@pytest.mark.parametrize(("asked", "minutes"), [("120", 2), ("9" * 400, 15), ("soon", 0)])
def test_retry_after_is_honoured_within_reason(system, receiver, asked, minutes):
    receiver.answers["/all"] = status(429, {"Retry-After": asked})
    chat(system)

    (job,) = system.rows(JobRow)
    assert (job.due_at - job.created_at) // timedelta(minutes=1) == minutes


def test_a_receiver_that_drips_is_cut_off_and_then_left_alone(system, receiver, monkeypatch):
    monkeypatch.setattr(sender, "TRY_SECONDS", 0.5)
    monkeypatch.setattr(sender, "_SLOW_SECONDS", 0.4)
    monkeypatch.setattr(sender, "_BACK_OFF_FACTOR", 100)
    receiver.answers["/all"] = drip
    chat(system)
    assert "did not answer within 0.5 seconds" in trouble(system)

    monkeypatch.undo()
    add_webhook(system, "support", "/support")
    system.ask()
    assert [post.path for post in receiver.tries if post.path != "/support"] in ([], ["/all"])
    assert receiver.types("/support") == ["approval.requested"]

    receiver.answers.clear()
    system.advance("5m")
    assert sorted(receiver.types()) == ["approval.requested", "workflow.completed"]


def test_an_endless_answer_is_not_read(system, receiver):
    receiver.answers["/all"] = endless_body
    chat(system)

    assert len(receiver.tries) == 1
    assert system.rows(WebhookDeliveryRow) == []


def test_a_receiver_that_hangs_holds_one_slot_and_no_connection(system, receiver, monkeypatch):
    monkeypatch.setattr("hitl.channels.timer_thread.TimerThread.set", lambda *arguments: None)
    receiver.answers["/all"] = status(500, {"Retry-After": "600"})
    chat(system)
    chat(system)
    with system.database.transaction() as tx:
        jobs.wake(tx)
    first, second = (job.job_id for job in system.rows(JobRow))
    worker = Worker(
        system.engine, LeaseRenewer(system.database, system.engine.lease), channel=system.channel
    )
    receiver.answers["/all"] = hang
    receiver.tries.clear()

    with ThreadPoolExecutor() as threads:
        threads.submit(worker.run, first, events.JOB_KIND)
        wait_until(lambda: receiver.tries)
        worker.run(second, events.JOB_KIND)
        held = len(receiver.tries), system.database.engine.pool.checkedout()
        receiver.released.set()

    assert held == (1, 0)
    system.advance("6s")
    assert len(receiver.taken) == 2


def test_what_waits_follows_a_corrected_address(system, receiver):
    with Receiver() as gone:
        system.edit_policy(receiver.url, gone.url)
    chat(system)
    assert trouble(system) == "The policy's `webhook` takes no connection."

    system.edit_policy(gone.url, receiver.url)
    system.advance("5s")

    assert receiver.types() == ["workflow.completed"]


def test_nothing_goes_to_an_address_that_has_left_the_policy(system, receiver):
    receiver.answers["/all"] = status(500, {"Retry-After": "60"})
    chat(system)
    system.edit_policy("webhook =", "# webhook =")
    system.advance("5m")
    assert len(system.rows(WebhookDeliveryRow)) == 1  # This worker's policy might be the older one.
    system.advance("20m")

    assert len(receiver.tries) == 1
    assert system.rows(WebhookDeliveryRow) == system.rows(JobRow) == []


def test_a_certificate_is_checked(system, receiver, monkeypatch, tmp_path):
    make_certificate(tmp_path / "ca.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem")
    with Receiver(tls) as secure:
        system.edit_policy(receiver.url, secure.url)
        chat(system)
        assert "certificate that cannot be trusted" in trouble(system)

        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        monkeypatch.setattr(sender, "_tls", sender._tls.__wrapped__)  # As after a restart.
        system.advance("1m")

    assert secure.types() == ["workflow.completed"]


def test_while_the_secret_is_rotated_either_one_verifies(system, receiver):
    system.restart(hitl_webhook_secret=f"{NEW_SECRET} {SECRET}")
    for receiver.secret in (SECRET, NEW_SECRET):
        chat(system)
    assert len(receiver.taken) == 2

    system.restart(hitl_webhook_secret=SECRET)
    chat(system)
    assert "answered 401" in trouble(system)


def test_a_webhook_added_to_workers_with_no_secret_waits_for_one(system, receiver):
    system.restart(hitl_webhook_secret=None)
    chat(system)
    assert receiver.tries == []
    assert "HITL_WEBHOOK_SECRET is not set" in trouble(system)

    system.restart()
    system.advance("5s")

    assert receiver.types() == ["workflow.completed"]
