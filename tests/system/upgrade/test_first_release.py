"""A database that version 0.1.0 wrote is migrated, and the work that waits in it is finished."""

import json
import re
from contextlib import closing
from datetime import datetime
from pathlib import Path

import psycopg2
import pytest

from hitl.audit.keys import Signer
from hitl.audit.seals import Sealer
from hitl.channels.slack import receiver
from hitl.channels.timer_thread import TimerThread
from hitl.store.database import Database
from hitl.testing import call, say
from tests.cli.conftest import Cli
from tests.support.fakes.slack_state import Message, User
from tests.support.fakes.smtp import SmtpServer
from tests.system.upgrade.shop import ANA, CARD, FAY, GUS, SECRET_KEY, Shop

RELEASE = Path(__file__).with_name("0.1.0")
OLD = json.loads((RELEASE / "outside.json").read_text())
TOKENS = OLD["tokens"]
WAITING = ["by-card", "by-link", "quorum", "unknown", "sensitive", "held", OLD["fork"]]


@pytest.fixture
def cli(_hitl_databases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with _hitl_databases.fresh(migrated=False) as url:
        with closing(psycopg2.connect(url)) as connection, connection:
            connection.cursor().execute((RELEASE / "database.sql").read_text())
        cli = Cli({"DATABASE_URL": url, "HITL_SECRET_KEY": SECRET_KEY})
        assert "Migrated the database." in cli("migrate")
        yield cli


@pytest.fixture
def database(cli):
    with closing(Database(cli.env["DATABASE_URL"])) as opened:
        yield opened


@pytest.fixture
def shop(database, slack, tmp_path, monkeypatch):
    monkeypatch.setattr(receiver, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(TimerThread, "set", lambda *_: None)
    slack.users |= {each["id"]: User(**each) for each in OLD["slack_users"].values()}
    slack.posted += [Message(**each) for each in OLD["slack_messages"]]
    with SmtpServer() as smtp:
        now = datetime.fromisoformat(OLD["now"])
        shop = Shop(database, slack, smtp, tmp_path / "policy.toml", now)
        for workflow_id in WAITING:
            shop.model.extend(workflow_id, [say("Done")])
        yield shop


def read(shop, workflow_id):
    answer = shop.api(TOKENS["agent"], f"workflows/{workflow_id}")
    assert answer.status_code == 200, answer.text
    return answer.json


def approve(shop, workflow_id, who):
    (approval_id,) = read(shop, workflow_id)["pending_approvals"]
    body = {"decision": "APPROVED", "reason": "Checked"}
    return shop.api(TOKENS[who], f"approvals/{approval_id}/decision", body)


def test_the_waiting_work_is_finished_and_each_call_runs_once(shop, slack, cli, database):
    shop.work()
    assert shop.effects == []

    card = next(each for each in slack.posted if each.ts == OLD["card_ts"])
    ana = slack.users[OLD["slack_users"][ANA]["id"]]
    for body, headers in [slack.click(card, "Approve", ana) for _ in range(2)]:
        assert shop.web.post("/slack/interactions", data=body, headers=headers).status_code == 200
        shop.work()
    assert "Approve" not in card.buttons

    page = shop.web.get(OLD["link"]).text
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page))
    answers = [shop.web.post(OLD["link"], data=form | {"answer": "approve"}) for _ in range(2)]
    assert [each.status_code for each in answers] == [303, 410]

    approve(shop, "quorum", FAY)  # She voted before the upgrade, and counts once.
    assert read(shop, "quorum")["status"] == "PAUSED_FOR_APPROVAL"
    for workflow_id, who in [("quorum", GUS), ("sensitive", ANA), (OLD["fork"], ANA)]:
        assert approve(shop, workflow_id, who).status_code == 200

    (unknown,) = read(shop, "unknown")["calls"]
    assert unknown["status"] == "UNKNOWN"
    found = {"attempt": 1, "outcome": "SUCCEEDED", "reason": "It is on the statement"}
    assert shop.api(TOKENS[ANA], f"calls/{unknown['call_id']}/resolution", found).status_code == 200

    assert ("ship", "held") not in shop.effects
    cli("release", "--tool", "ship")
    shop.h.advance("1m")

    assert {each: read(shop, each)["status"] for each in WAITING} == dict.fromkeys(
        WAITING, "COMPLETED"
    )
    assert shop.effects == [
        ("refund", "by-card", 8000),
        ("refund", "by-link", 8000),
        ("refund", "quorum", 200000),
        ("charge", CARD, 900),
        ("refund", "fork", 100),
        ("ship", "held"),
    ]
    assert CARD not in json.dumps(read(shop, "sensitive")) + cli("audit", "export")
    added = Sealer(database, Signer(SECRET_KEY)).seal()
    assert cli.json("audit", "verify")["sealed"] == OLD["sealed"] + added > OLD["sealed"]


def test_an_approved_external_call_is_claimed_once(shop):
    again = shop.api(TOKENS["agent"], "action-request", OLD["external_request"]).json
    assert again["status"] == "ALLOWED"
    path = f"calls/{again['call_id']}"

    first, second = (shop.api(TOKENS["agent"], f"{path}/claim", {}) for _ in range(2))
    assert (first.status_code, second.status_code) == (200, 409)
    assert (first.json["params"], first.json["state"]) == (
        {"sql": "DROP TABLE drafts"},
        {"step": 7},
    )

    shop.api(TOKENS["agent"], f"{path}/result", {"attempt": 1, "outcome": "SUCCEEDED"})
    assert read(shop, "external")["status"] == "COMPLETED"


def test_a_total_counts_what_was_paid_before_the_upgrade(shop):
    replies = [call("pay", vendor="acme", cents=cents) for cents in (1000, 1)]
    assert shop.h.start("clerk", "Pay", replies=replies).status == "PAUSED_FOR_APPROVAL"
    assert shop.effects == [("pay", "acme", 1000)]


def test_the_old_trail_and_its_export_verify(shop, cli):
    assert cli.json("audit", "verify")["sealed"] == OLD["sealed"]
    assert cli.json("audit", "verify", RELEASE / "export.jsonl")["sealed"] == OLD["sealed"]
    events = shop.api(TOKENS["admin"], "audit?workflow_id=sensitive")
    assert "call.requested" in events.text
    assert CARD not in events.text


def test_an_old_forks_input_becomes_its_admins(shop):
    approval = shop.h.approval(*read(shop, OLD["fork"])["pending_approvals"])

    assert [(each.admin, each.input) for each in approval.forks] == [("test", "The last one")]
    assert approval.latest_message is None


def test_an_old_card_approves_nothing_once_the_user_has_written(shop, slack):
    card = next(each for each in slack.posted if each.ts == OLD["card_ts"])
    body, headers = slack.click(card, "Approve", slack.users[OLD["slack_users"][ANA]["id"]])
    shop.h.send("by-card", "STOP")

    shop.web.post("/slack/interactions", data=body, headers=headers)
    shop.work()

    assert shop.effects == [] and "STOP" in card.shown


def test_a_purge_hides_a_reason_that_was_sealed_and_says_that_it_stays(shop, cli, database):
    shop.h.cancel("quorum")
    assert "Checked" in shop.api(TOKENS["admin"], "audit?workflow_id=quorum").text

    said = cli("purge", "quorum", "--yes", HITL_POLICY=str(Path("policy.toml").absolute()))

    assert re.search(r"This must stay: a reason .* in 1 audit event that hitl 0.1 wrote", said)
    assert "Checked" not in shop.api(TOKENS["admin"], "audit?workflow_id=quorum").text
    assert cli.json("audit", "verify")["sealed"] == OLD["sealed"]
    Path("trail.jsonl").write_text(cli("audit", "export"), "utf-8")
    lines = map(json.loads, Path("trail.jsonl").read_text("utf-8").splitlines())
    assert "Checked" not in str([each for each in lines if each["workflow_id"] == "quorum"])
    assert cli.json("audit", "verify", "trail.jsonl")["ok"]


def test_card_numbers_are_masked_in_a_workflow_that_began_before_the_upgrade(shop):
    shop.h.send("by-card", f"Use {CARD}")
    shop.h.decide(
        *read(shop, "by-card")["pending_approvals"], "REJECTED", approver=ANA, reason="No"
    )
    shop.work()

    trail = shop.api(TOKENS["admin"], "audit?workflow_id=by-card").text
    assert CARD not in trail and "Use " in trail
