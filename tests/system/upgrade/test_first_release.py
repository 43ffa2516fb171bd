"""A database that version 0.1.0 wrote is migrated, and the work that waits in it is finished."""

import json
import re
from pathlib import Path

from hitl.audit.keys import Signer
from hitl.audit.seals import Sealer
from hitl.testing import call
from tests.system.upgrade.shop import ANA, CARD, FAY, GUS, SECRET_KEY
from tests.system.upgrade.support import OLD, RELEASE, TOKENS, WAITING, api, approve, read


def test_the_waiting_work_is_finished_and_each_call_runs_once(system, slack, cli, database):
    system.work()
    assert system.ran == []

    card = next(each for each in slack.posted if each.ts == OLD["card_ts"])
    ana = slack.users[OLD["slack_users"][ANA]["id"]]
    for body, headers in [slack.click(card, "Approve", ana) for _ in range(2)]:
        assert system.web.post("/slack/interactions", data=body, headers=headers).status_code == 200
        system.work()
    assert "Approve" not in card.buttons

    page = system.web.get(OLD["link"]).text
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page))
    answers = [system.web.post(OLD["link"], data=form | {"answer": "approve"}) for _ in range(2)]
    assert [each.status_code for each in answers] == [303, 410]

    approve(system, "quorum", FAY)  # She voted before the upgrade, and counts once.
    assert read(system, "quorum")["status"] == "PAUSED_FOR_APPROVAL"
    for workflow_id, who in [("quorum", GUS), ("sensitive", ANA), (OLD["fork"], ANA)]:
        assert approve(system, workflow_id, who).status_code == 200

    (unknown,) = read(system, "unknown")["calls"]
    assert unknown["status"] == "UNKNOWN"
    found = {"attempt": 1, "outcome": "SUCCEEDED", "reason": "It is on the statement"}
    assert (
        api(system, TOKENS[ANA], f"calls/{unknown['call_id']}/resolution", found).status_code == 200
    )

    assert ("ship", "held") not in system.ran
    cli("release", "--tool", "ship")
    system.advance("1m")

    assert {each: read(system, each)["status"] for each in WAITING} == dict.fromkeys(
        WAITING, "COMPLETED"
    )
    assert system.ran == [
        ("refund", "by-card", 8000),
        ("refund", "by-link", 8000),
        ("refund", "quorum", 200000),
        ("charge", CARD, 900),
        ("refund", "fork", 100),
        ("ship", "held"),
    ]
    assert CARD not in json.dumps(read(system, "sensitive")) + cli("audit", "export")
    added = Sealer(database, Signer(SECRET_KEY)).seal()
    assert cli.json("audit", "verify")["sealed"] == OLD["sealed"] + added > OLD["sealed"]


def test_an_approved_external_call_is_claimed_once(system):
    again = api(system, TOKENS["agent"], "action-request", OLD["external_request"]).json
    assert again["status"] == "ALLOWED"
    path = f"calls/{again['call_id']}"

    first, second = (api(system, TOKENS["agent"], f"{path}/claim", {}) for _ in range(2))
    assert (first.status_code, second.status_code) == (200, 409)
    assert (first.json["params"], first.json["state"]) == (
        {"sql": "DROP TABLE drafts"},
        {"step": 7},
    )

    api(system, TOKENS["agent"], f"{path}/result", {"attempt": 1, "outcome": "SUCCEEDED"})
    assert read(system, "external")["status"] == "COMPLETED"


def test_a_total_counts_what_was_paid_before_the_upgrade(system):
    replies = [call("pay", vendor="acme", cents=cents) for cents in (1000, 1)]
    assert system.start("clerk", "Pay", replies=replies).status == "PAUSED_FOR_APPROVAL"
    assert system.ran == [("pay", "acme", 1000)]


def test_the_old_trail_and_its_export_verify(system, cli):
    assert cli.json("audit", "verify")["sealed"] == OLD["sealed"]
    assert cli.json("audit", "verify", RELEASE / "export.jsonl")["sealed"] == OLD["sealed"]
    events = api(system, TOKENS["admin"], "audit?workflow_id=sensitive")
    assert "call.requested" in events.text
    assert CARD not in events.text


def test_an_old_forks_input_becomes_its_admins(system):
    approval = system.approval(*read(system, OLD["fork"])["pending_approvals"])

    assert [(each.admin, each.input) for each in approval.forks] == [("test", "The last one")]
    assert approval.latest_message is None


def test_an_old_card_approves_nothing_once_the_user_has_written(system, slack):
    card = next(each for each in slack.posted if each.ts == OLD["card_ts"])
    body, headers = slack.click(card, "Approve", slack.users[OLD["slack_users"][ANA]["id"]])
    system.send("by-card", "STOP")

    system.web.post("/slack/interactions", data=body, headers=headers)
    system.work()

    assert system.ran == [] and "STOP" in card.shown


def test_a_purge_hides_a_reason_that_was_sealed_and_says_that_it_stays(system, cli, database):
    system.cancel("quorum")
    assert "Checked" in api(system, TOKENS["admin"], "audit?workflow_id=quorum").text

    said = cli("purge", "quorum", "--yes", HITL_POLICY=str(Path("policy.toml").absolute()))

    assert re.search(r"This must stay: a reason .* in 1 audit event that hitl 0.1 wrote", said)
    assert "Checked" not in api(system, TOKENS["admin"], "audit?workflow_id=quorum").text
    assert cli.json("audit", "verify")["sealed"] == OLD["sealed"]
    Path("trail.jsonl").write_text(cli("audit", "export"), "utf-8")
    lines = map(json.loads, Path("trail.jsonl").read_text("utf-8").splitlines())
    assert "Checked" not in str([each for each in lines if each["workflow_id"] == "quorum"])
    assert cli.json("audit", "verify", "trail.jsonl")["ok"]


def test_card_numbers_are_masked_in_a_workflow_that_began_before_the_upgrade(system):
    system.send("by-card", f"Use {CARD}")
    system.decide(
        *read(system, "by-card")["pending_approvals"], "REJECTED", approver=ANA, reason="No"
    )
    system.work()

    trail = api(system, TOKENS["admin"], "audit?workflow_id=by-card").text
    assert CARD not in trail and "Use " in trail
