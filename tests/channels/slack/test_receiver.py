import gc
import time
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from hitl.store.tables import ClickRow
from hitl_webhooks.app import create_app
from tests.channels.slack.conftest import settings_for
from tests.support.waiting import wait_until


@pytest.fixture
def patience():
    """The receiver's own."""


def recorded(office):
    with office.database.transaction() as tx:
        return tx.all(sa.select(ClickRow))


@contextmanager
def within_slacks_limit():
    gc.collect()  # Now, so that the garbage of earlier tests is not on the clock.
    began = time.monotonic()
    yield
    assert time.monotonic() - began < 3


@contextmanager
def clicks_table_stuck(office):
    with office.database.transaction() as tx:
        tx.execute(sa.text("LOCK TABLE hitl.clicks IN EXCLUSIVE MODE"))
        yield


def test_whatever_slack_did_not_sign_just_now_is_401(office):
    office.ask()
    payload = office.slack.click_payload(office.cards()[0], "Approve", office.users.ana)
    body, headers = office.slack.sign(payload)
    for signed in (
        office.slack.sign(payload, secret="another"),
        office.slack.sign(payload, timestamp=time.time() - 600),
        (body + b"&more=1", headers),
        (body + b"\xff", headers),
        (body, headers | {"X-Slack-Request-Timestamp": "soon"}),
        (body, headers | {"X-Slack-Request-Timestamp": "9" * 400}),
        (body, headers | {"X-Slack-Signature": "v0=é"}),
        (body, {"Content-Type": headers["Content-Type"]}),
    ):
        assert office.send(signed).status_code == 401
    assert recorded(office) == []


def test_with_no_signing_secret_every_click_is_401(office):
    office.ask()
    settings = settings_for(office.slack, slack_signing_secret=None)
    office.web = create_app(settings, office.engine).test_client()
    signed = office.slack.click(office.cards()[0], "Approve", office.users.ana)
    assert office.send(signed).status_code == 401


def test_slacks_certificate_check_gets_an_empty_200(office):
    answer = office.web.post("/slack/interactions", data={"ssl_check": "1", "token": "x"})
    assert (answer.status_code, answer.data) == (200, b"")


def test_a_signed_payload_of_another_shape_is_422_and_of_another_kind_is_ignored(office):
    office.ask()
    good = office.slack.click_payload(office.cards()[0], "Approve", office.users.ana)
    broken = [[], None, {}, good | {"actions": []}, good | {"user": 7}, good | {"state": [1]}]
    broken += [good | {"state": {"values": 7}}, {"type": "view_submission", "view": {}}]
    for payload in broken:
        assert office.send(office.slack.sign(payload)).status_code == 422, payload
    unknown_button = good | {"actions": [good["actions"][0] | {"action_id": "other"}]}
    for payload in ({"type": "shortcut"}, unknown_button):
        assert office.send(office.slack.sign(payload)).status_code == 200
    assert recorded(office) == []


def test_a_comment_with_a_nul_or_half_a_character_counts(office):
    office.ask()
    office.press(office.cards()[0], "Approve", "ana", "Fine\0 \ud83d")
    assert len(office.effects) == 1


def test_when_the_database_hangs_the_reviewer_is_told_and_the_click_never_counts(office):
    office.ask()
    signed = office.slack.click(office.cards()[0], "Approve", office.users.ana)

    with clicks_table_stuck(office), within_slacks_limit():
        assert office.send(signed).status_code == 503

    assert "That was not recorded" in office.wait_to_be_told("ana")[0]
    wait_until(lambda: office.database.engine.pool.checkedout() == 0)
    assert recorded(office) == []


def test_when_the_database_hangs_a_dialog_stays_open_and_can_be_sent_again(office):
    office.ask()
    dialog = office.press(office.cards()[0], "Reject", "ana")

    with clicks_table_stuck(office), within_slacks_limit():
        answer = office.send(office.slack.submit(dialog, {"Reason": "Wrong amount"}))

    assert "That was not recorded" in answer.json["errors"]["reason"]
    assert office.submit(dialog, {"Reason": "Wrong amount"}) == {}
    assert len(office.events("approval.rejected")) == 1


@pytest.mark.parametrize("fault", ["hold", "fail"])
def test_when_slack_does_not_open_a_dialog_the_press_is_answered_in_time(office, fault):
    office.ask()
    getattr(office.slack, fault)("views.open")

    with within_slacks_limit():
        office.send(office.slack.click(office.cards()[0], "Reject", office.users.ana))

    assert "did not open the dialog" in office.wait_to_be_told("ana")[0]
