import random
from datetime import timedelta

import pytest

from hitl.reports.rate_alarm import FiringCount, RateChange, ToolHistory
from hitl.runtime.sweep import schedule_periodic_jobs
from tests.reports.support import POLICY, repeat, reporting_system
from tests.support.apps.inbox_shop import refund
from tests.support.people import ANA
from tests.support.system import together

TOLD = POLICY.replace(
    "[groups.support]", '[groups.support]\nslack_channel = "C0SUPPORT"\nemail = true'
)
DAY = timedelta(days=1)


def shift(today, days):
    days = [FiringCount(*each) for each in days]
    return ToolHistory(
        FiringCount(*today), FiringCount.sum(days), days, FiringCount(*today)
    ).shift()


@pytest.mark.parametrize(
    ("today", "days", "expected"),
    [
        ((100, 1000), [(200, 1000)] * 7, RateChange.HALVED),
        ((101, 1000), [(200, 1000)] * 7, None),
        ((400, 1000), [(200, 1000)] * 7, RateChange.DOUBLED),
        ((399, 1000), [(200, 1000)] * 7, None),
        ((0, 10), [(10, 10)] * 7, RateChange.SILENT),
        ((0, 9), [(10, 10)] * 7, None),
        ((20, 100), [(0, 100)] * 7, RateChange.DOUBLED),
        ((20, 2000), [(200, 20000)] * 7, None),  # Only the volume fell.
        ((1, 100), [(3, 100)] * 7, None),  # Chance does this.
        ((29, 29), [(10, 100)] * 7, None),
        ((100, 100), [(1, 29)], None),
        ((0, 0), [(20, 100)] * 7, None),
        ((0, 100), [(20, 100)] * 5 + [(0, 100)] * 2, None),  # As every weekend.
    ],
)
def test_a_shift_needs_the_factor_and_the_volume(today, days, expected):
    assert shift(today, days) is expected


def test_a_steady_rate_almost_never_alarms():
    chance, alarms = random.Random(7), 0
    for _ in range(2000):
        calls, rate = chance.choice([15, 40, 150]), chance.choice([0.02, 0.2, 0.6])
        today, *days = [
            (sum(chance.random() < rate for _ in range(calls)), calls) for _ in range(8)
        ]
        alarms += shift(today, days) is not None
    assert alarms <= 2


class Traffic:
    """Refunds, of which the gate has stopped 40 in 100 on each of the last eight days."""

    def __init__(self, system):
        self.system = system
        self.allowed, self.stopped = (system.run(refund(n)).calls[0] for n in (100, 2_000_000))
        system.jump(10 * DAY)
        for age in range(8):
            self.calls(40, ago=f"{age} days 1 hour")

    def calls(self, fired, ago="1 hour"):
        repeat(self.system, self.stopped, fired, ago=ago)
        repeat(self.system, self.allowed, 100 - fired, ago=ago)

    def day(self, fired):
        self.system.jump(DAY)
        self.calls(fired)
        self.system.beat()


@pytest.fixture
def system(database, tmp_path, slack, smtp):
    slack.add_channel("C0SUPPORT")
    return reporting_system(database, tmp_path, {"default": TOLD}, smtp=smtp, slack=slack)


@pytest.fixture
def told(slack):
    return lambda: [each.text for each in slack.messages("C0SUPPORT")]


@pytest.mark.parametrize(("fired", "word"), [(12, "halved"), (90, "doubled")])
def test_the_default_group_is_told_once_an_episode(system, slack, smtp, told, fired, word):
    traffic, title = Traffic(system), f"The gate's firing rate for refund has {word}"
    traffic.day(40)
    assert told() == []

    system.jump(DAY)
    traffic.calls(fired)
    together(*[lambda: schedule_periodic_jobs(system.engine)] * 3)
    system.beat()
    assert told() == [title]
    figures = (
        f"{fired} of 100 calls ({fired}%) in the last 24 hours, against 280 of 700 calls (40%)"
    )
    assert figures in slack.messages("C0SUPPORT")[0].shown
    assert figures in " ".join(smtp.to(ANA)[0].text.split())

    system.jump(timedelta(hours=1))
    system.beat()
    traffic.day(fired)
    assert told() == [title]

    for rate in [40] * 7 + [fired]:
        traffic.day(rate)
    assert told() == [title] * 2


def test_a_rate_that_hovers_on_the_line_or_settles_is_told_once(system, told):
    traffic = Traffic(system)
    for fired in (15, 22, 14, 21, 13, 15, 15, 15, 15, 15):
        traffic.day(fired)
    assert len(told()) == 1


def test_a_policy_put_in_shadow_is_noticed_within_a_few_calls(system, slack, told):
    Traffic(system).day(40)
    system.change_policy(f'mode = "shadow"\n{TOLD}')
    repeat(system, system.run(refund(2_000_000)).calls[0], 19)
    system.jump(timedelta(minutes=15))
    system.beat()
    assert told() == ["The gate has stopped firing for refund"]
    assert "0 of 20 calls (0%) since the policy changed" in slack.messages("C0SUPPORT")[0].shown


def test_one_tenants_shift_is_not_hidden_by_anothers(system):
    ours, theirs = Traffic(system), Traffic(system.for_tenant("acme"))
    for age in range(8):
        ours.calls(40, ago=f"{age} days 1 hour")
    system.jump(DAY)
    ours.calls(70)
    theirs.calls(10)
    system.beat()
    assert [(each.tenant, each.title[-6:]) for each in system.alerts()] == [("acme", "halved")]
