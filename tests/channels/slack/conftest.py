from copy import copy
from datetime import timedelta
from types import SimpleNamespace

import pytest

from hitl.channels.registry import ChannelDispatcher
from hitl.channels.slack import receiver
from hitl.channels.timer_thread import TimerThread
from hitl.policy import Policies
from hitl.runtime.wiring import build_engine
from hitl.settings import Settings
from hitl.store.database import DEFAULT_LEASE
from hitl.testing import call, say
from hitl.testing.harness import Harness
from hitl_webhooks.app import create_app
from tests.support.apps import slack_shop
from tests.support.waiting import wait_until

PEOPLE = ("ana", "ben", "mia", "fay", "gus", "hal", "eve")


def settings_for(slack, **changes):
    return Settings(**{name.lower(): value for name, value in slack.env.items()} | changes)


class Office:
    """The engine with its jobs inline, the real receiver, and a Slack workspace."""

    def __init__(self, database, slack, policy_path, alarms, **settings):
        self.slack, self.database, self.policy_path = slack, database, policy_path
        self.alarms, self.effects = alarms, []
        self.users = SimpleNamespace(**{n: slack.add_user(f"{n}@example.com") for n in PEOPLE})
        for channel in ("C0SUPPORT", "C0MANAGERS", "C0FINANCE"):
            slack.add_channel(channel)
        settings = settings_for(slack, **settings)
        self.engine = build_engine(
            database, slack_shop.build(self.effects), Policies(policy_path), DEFAULT_LEASE
        )
        self.channel = ChannelDispatcher(self.engine, settings)
        self.h = Harness(self.engine, channel=self.channel)
        self.web = create_app(settings, self.engine).test_client()

    def ask(self, *calls, request="Refund A-100", tenant="default", **options):
        """Starts a workflow whose model makes these calls, a turn each."""
        calls = calls or [refund(8000)]
        theirs = copy(self.h)  # With the same clock and the same script.
        theirs._tenant = tenant
        workflow = theirs.start("clerk", request, replies=[*calls, say("Done")], **options)
        self.work()
        return workflow

    def cards(self, channel="C0SUPPORT"):
        return [each for each in self.slack.messages(channel) if not each.thread_ts]

    def send(self, signed):
        """Only delivers it. No job runs."""
        body, headers = signed
        return self.web.post("/slack/interactions", data=body, headers=headers)

    def press(self, message, label, who, values=None):
        """Returns the dialog that it opened, if any."""
        opened = len(self.slack.views)
        user = getattr(self.users, who) if isinstance(who, str) else who
        assert self.send(self.slack.click(message, label, user, values)).status_code == 200
        self.work()
        return next(iter(self.slack.views[opened:]), None)

    def submit(self, view, values=None):
        """Returns the errors, by the label of the field that shows them."""
        answer = self.send(self.slack.submit(view, values))
        assert answer.status_code == 200
        self.work()
        labels = {block["block_id"]: label for label, block in view.inputs.items()}
        errors = answer.json["errors"] if answer.data else {}
        return {labels[block_id]: why for block_id, why in errors.items()}

    def work(self):
        """Runs the jobs that are due, and those that only wait for their turn to post."""
        self.h.advance(timedelta(seconds=3))

    def told(self, who):
        user = getattr(self.users, who) if isinstance(who, str) else who
        return [each.shown for each in self.slack.ephemerals if each.only_for == user.id]

    def events(self, name):
        return [event for event in self.h.audit() if event.event == name]

    def wait_to_be_told(self, who):
        return wait_until(lambda: self.told(who), what=f"a private message to {who}")


def refund(cents, order_id="A-100", **more):
    return call("refund", order_id=order_id, cents=cents, **more)


@pytest.fixture
def patience(monkeypatch):
    """So that a slow machine loses no click. Tests of the real limit override this."""
    monkeypatch.setattr(receiver, "PATIENCE_SECONDS", 60)


@pytest.fixture
def open_office(database, slack, tmp_path, monkeypatch, patience):
    """What would be done a moment later, on a thread, is left in `alarms` for the test to do."""
    alarms = []
    monkeypatch.setattr(TimerThread, "set", lambda self, seconds, action: alarms.append(action))

    def opened(policy=slack_shop.POLICY, hitl_public_url=None, **by_tenant):
        for tenant, text in ({"default": policy} | by_tenant).items():
            (tmp_path / f"{tenant}.toml").write_text(text)
        return Office(database, slack, tmp_path, alarms, hitl_public_url=hitl_public_url)

    yield opened
    malformed = ("invalid_blocks", "invalid_arguments", "msg_too_long", "no_text")
    malformed += ("msg_blocks_too_long",)
    assert [each for each in slack.refused if each.error in malformed] == []


@pytest.fixture
def office(open_office):
    return open_office()
