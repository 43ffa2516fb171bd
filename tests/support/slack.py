"""A system whose reviewers work in a fake Slack workspace."""

from types import SimpleNamespace

from hitl.settings import Settings
from tests.support.apps.slack_shop import SLACK_SHOP
from tests.support.system import System
from tests.support.waiting import wait_until

_PEOPLE = ("ana", "ben", "mia", "fay", "gus", "hal", "eve")


def settings_for(slack, **changes):
    return Settings(**slack.settings | changes)


class SlackSystem(System):
    """Adds channels to the workspace, and whichever people it lacks. Clicks as they would.

    Where a method takes `who`, that is a name like "ana" or a user of the workspace.
    """

    def __init__(self, database, policies, slack, example=SLACK_SHOP, **options):
        known = {user.email: user for user in slack.users.values()}
        emails = {name: f"{name}@example.com" for name in _PEOPLE}
        self.users = SimpleNamespace(
            **{name: known.get(email) or slack.add_user(email) for name, email in emails.items()}
        )
        for channel in ("C0SUPPORT", "C0MANAGERS", "C0FINANCE"):
            slack.add_channel(channel)
        super().__init__(database, policies, example, slack=slack, **options)

    def run(self, *replies, **options):
        workflow = super().run(*replies, **options)
        self.work()
        return workflow

    def work(self):
        """Also runs the jobs that only wait for their turn to post."""
        self.advance("3s")
        return self.ran

    def cards(self, channel="C0SUPPORT"):
        return [each for each in self.slack.messages(channel) if not each.thread_ts]

    def deliver(self, signed):
        """Posts one of Slack's signed requests to the receiver. No job runs."""
        body, headers = signed
        return self.web.post("/slack/interactions", data=body, headers=headers)

    def press(self, message, label, who, values=None):
        """Presses a button, and returns the dialog that it opened, if any."""
        opened = len(self.slack.views)
        signed = self.slack.click(message, label, self._user(who), values)
        assert self.deliver(signed).status_code == 200
        self.work()
        return next(iter(self.slack.views[opened:]), None)

    def submit(self, view, values=None):
        """Submits a dialog, and returns its errors by the label of the field that shows them."""
        answer = self.deliver(self.slack.submit(view, values))
        assert answer.status_code == 200
        self.work()
        labels = {block["block_id"]: label for label, block in view.inputs.items()}
        errors = answer.json["errors"] if answer.data else {}
        return {labels[block_id]: why for block_id, why in errors.items()}

    def preview(self, form, values=None):
        """Submits the edit form, and returns the view on top of it once that has its preview."""
        earlier_alarms = len(self.alarms)
        view = self.slack.turn(form, self.deliver(self.slack.submit(form, values)).json)
        if "submit" not in view.json:
            update_view = self.alarms.pop(earlier_alarms)
            self.work()
            update_view()
        return view

    def confirm(self, preview):
        """Confirms an edit's preview. Returns what the dialog then says, or None if it closed."""
        answer = self.deliver(self.slack.submit(preview)).json
        self.work()
        is_closed = answer == {"response_action": "clear"}
        return None if is_closed else self.slack.turn(preview, answer).shown

    def submit_edit(self, form, values):
        """Submits the edit form and confirms its preview."""
        assert self.confirm(self.preview(form, values)) is None

    def told(self, who):
        """Returns the messages that only this person can see."""
        return [each.shown for each in self.slack.ephemerals if each.only_for == self._user(who).id]

    def wait_to_be_told(self, who):
        return wait_until(lambda: self.told(who), what=f"a private message to {who}")

    def _user(self, who):
        return getattr(self.users, who) if isinstance(who, str) else who
