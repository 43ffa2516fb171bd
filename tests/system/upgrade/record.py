"""Leaves work waiting in a new database, and saves it.

`regenerate` runs this file on version 0.1.0, so it imports that version's modules and fakes.
"""

import json
import re
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

import hitl
from hitl.audit import Actor
from hitl.audit.export import Filters, json_lines
from hitl.audit.keys import Signer
from hitl.audit.seals import Sealer
from hitl.channels import open_channel
from hitl.embedded.postgres import postgres
from hitl.engine import Engine
from hitl.engine.hold import hold
from hitl.identity import tokens
from hitl.policy import Policies
from hitl.schemas.enums import Role, Via
from hitl.settings import Settings
from hitl.store import schema
from hitl.store.database import DEFAULT_LEASE, Database
from hitl.testing import call, say
from hitl.testing.harness import Harness
from hitl_webhooks.app import create_app
from tests.fakes.slack import FakeSlack
from tests.fakes.smtp import SmtpServer
from tests.system.upgrade.shop import ANA, BEN, CARD, FAY, GUS, POLICY, SECRET_KEY, build

# It is in the past, so that the test behaves the same on the day of recording as on any later one.
START = datetime(2026, 3, 2, 9, tzinfo=UTC)
OPERATOR = Actor("operator", Via.CLI)


class Shop:
    """The engine with its jobs inline, and the web application, on fake Slack and mail servers."""

    def __init__(self, database, slack, smtp, policy_path, now):
        self.effects = []
        slack.add_channel("C0SUPPORT")
        settings = Settings(
            **{name.lower(): value for name, value in slack.env.items()},
            smtp_url=smtp.url,
            hitl_mail_from="hitl@example.com",
            hitl_public_url="http://hitl.test",
            hitl_secret_key=SECRET_KEY,
        )
        policy_path.write_text(POLICY)
        engine = Engine(database, build(self.effects), Policies(policy_path), DEFAULT_LEASE)
        self.h = Harness(engine, channel=open_channel(engine, settings))
        self.model = self.h._script
        self.h._clock.move_to(now)
        self.web = create_app(settings, engine).test_client()

    def work(self):
        self.h.advance("3s")

    def api(self, token, path, body=None):
        """Sends a GET, or a POST if there is a body, and then runs the jobs that are due."""
        answer = self.web.open(
            f"/v1/agent/{path}",
            method="GET" if body is None else "POST",
            json=body,
            headers={"Authorization": f"Bearer {token}"},
        )
        self.work()
        return answer


def leave_work_waiting(database, slack, smtp):
    """Returns what people and programs hold outside the database."""
    users = {each: asdict(slack.add_user(each)) for each in (ANA, BEN)}
    shop = Shop(database, slack, smtp, Path("policy.toml"), START)
    with database.transaction() as tx:
        secrets = {role: tokens.create(tx, OPERATOR, Role(role)) for role in ("agent", "admin")}
        secrets |= {e: tokens.create(tx, OPERATOR, Role.REVIEWER, email=e) for e in (ANA, FAY, GUS)}

    def start(workflow_id, *replies, text="Help me"):
        shop.model.extend(workflow_id, replies)
        body = {"agent": "clerk", "input": text, "workflow_id": workflow_id}
        assert shop.api(secrets["agent"], "workflows", body).status_code < 300
        return next(iter(shop.h.workflow(workflow_id).pending_approvals), None)

    def approve(approval_id, who):
        body = {"decision": "APPROVED", "reason": "Checked"}
        assert shop.api(secrets[who], f"approvals/{approval_id}/decision", body).status_code < 300

    start("by-card", call("refund", order_id="by-card", cents=8000))
    (card,) = slack.messages("C0SUPPORT")
    start("by-link", call("refund", order_id="by-link", cents=8000))
    link = re.search(r"/m/[\w.-]+", smtp.to(BEN)[-1].text)[0]
    approve(start("quorum", call("refund", order_id="quorum", cents=200000)), FAY)
    start("unknown", call("refund", order_id="flaky", cents=100))
    start("total", call("pay", vendor="acme", cents=9000), say("Done"))
    start("sensitive", call("charge", card=CARD, cents=900), text=f"Charge {CARD}")

    start("parent", say("Which order?"))
    replies = [call("refund", order_id="fork", cents=100)]
    fork = shop.h.fork("parent", 1, input="The last one", replies=replies).workflow_id

    hold(database, OPERATOR, tenant=None, tool="ship", reason="The depot is closed")
    approve(start("held", call("ship", order_id="held")), ANA)

    request = {"workflow_id": "external", "tool": "migrate", "tool_use_id": "step-7"}
    request |= {"params": {"sql": "DROP TABLE drafts"}, "state": {"step": 7}}
    approve(shop.api(secrets["agent"], "action-request", request).json["approval_id"], ANA)

    assert shop.effects == [("refund", "flaky", 100), ("pay", "acme", 9000)]
    return {
        "now": shop.h._clock.now().isoformat(),
        "tokens": secrets,
        "slack_users": users,
        "slack_messages": [asdict(each) | {"earlier": []} for each in slack.posted],
        "card_ts": card.ts,
        "link": link,
        "fork": fork,
        "external_request": request,
    }


def dump(server):
    """Returns plain statements, without the comments and settings that vary with pg_dump."""
    options = ["--rows-per-insert=1000", "--no-owner", "--no-privileges"]
    text = subprocess.check_output([server.bin / "pg_dump", *options, server.url], text=True)
    lines = [each for each in text.splitlines() if each and not re.match(r"--|\\|SET ", each)]
    return "\n".join(lines) + "\n"


def main(folder):
    assert Path(hitl.__file__).is_relative_to(Path.cwd()), "This is not the old code."
    with (
        postgres(durable=False) as server,
        closing(Database(server.url)) as database,
        FakeSlack() as slack,
        SmtpServer() as smtp,
    ):
        schema.migrate(database)
        with database.transaction() as tx:
            real_clock = tx.value(sa.text("SELECT pg_get_functiondef('hitl.now'::regproc)"))
        outside = leave_work_waiting(database, slack, smtp)
        with database.transaction() as tx:
            tx.execute(sa.text(real_clock))
        signer = Signer(SECRET_KEY)
        outside["sealed"] = Sealer(database, signer).seal()
        (folder / "export.jsonl").write_text("".join(json_lines(database, Filters(), signer)))
        (folder / "database.sql").write_text(dump(server))
        (folder / "outside.json").write_text(json.dumps(outside, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
