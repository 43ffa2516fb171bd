"""Today's policy has the last word, and each tenant has its own."""

import pytest

from tests.support.apps.engine_shop import ENGINE_SHOP, pay, refund
from tests.support.people import ANA, BEN, FAY, GUS, ZED
from tests.support.policies import DENY, HUGE, LARGE, policy
from tests.support.system import System, refused
from tests.support.waiting import wait_until


def test_a_denial_added_for_a_later_call_stops_the_turn_whole(system_with):
    h = system_with()
    asked = h.ask([pay(1), refund(500)])
    h.change_policy(policy(f"{LARGE}\n{DENY}"))
    h.approve(asked)
    assert (h.outcomes(h.workflow_of(asked)), h.ran) == (["SIBLING", "DENIED"], [])


def test_a_denial_added_during_the_pause_skips_the_approved_call(system_with):
    h = system_with(LARGE)
    asked = h.ask([refund(500), refund(1)])
    h.change_policy(policy(f'{LARGE}\n{DENY}\nreason = "Refunds are frozen"'))
    h.approve(asked)
    assert (h.outcomes(h.workflow_of(asked)), h.ran) == (["DENIED", "SIBLING"], [])
    assert "Refunds are frozen" in h.tool_results(h.workflow_of(asked))[0]["content"]


@pytest.mark.parametrize(
    ("rules", "top", "voters"),
    [
        ([LARGE, HUGE], "", [ANA, FAY, GUS]),
        ([f"{LARGE}\nquorum = 2"], "", [ANA, BEN]),
        ([LARGE], '[tools]\nrefund = "critical"', [ANA]),
    ],
    ids=["another group", "a larger quorum", "a higher tier"],
)
def test_a_new_requirement_asks_again(system_with, rules, top, voters):
    h = system_with(LARGE)
    asked = h.ask(refund(5000))
    h.change_policy(policy(*rules, top=top))
    h.approve(asked)
    (again,) = h.workflow_of(asked).pending_approvals
    assert h.approval_row(again).follows == asked
    assert h.approval(again).policy_digest == h.engine.policies.digest
    assert h.approval(asked).policy_digest != h.engine.policies.digest
    for by in voters:
        assert h.ran == []
        h.approve(again, by, reason="Checked")
    assert h.ran == ["refund 5000"]


def test_asking_again_does_not_wait_for_a_group_that_is_gone(system_with):
    h = system_with(HUGE)
    asked = h.ask(refund(5000))
    h.vote(asked, FAY)
    h.vote(asked, GUS)
    h.change_policy(policy('reviewers = "treasury"', finance=None, treasury=[ZED]))
    h.work()
    h.approve(h.workflow_of(asked).pending_approvals[0], ZED)
    assert h.ran == ["refund 5000"]


def test_a_change_that_asks_for_nothing_new_asks_nobody_again(system_with):
    h = system_with(LARGE)
    asked = h.ask(refund(500))
    h.change_policy(policy('when = "params.cents > 200"', HUGE))
    h.approve(asked)
    assert (h.ran, h.cards_posted()) == (["refund 500"], [asked])


def test_an_allowed_call_that_waited_for_a_sibling_meets_todays_rules(system_with):
    h = system_with()
    asked = h.ask([refund(500), pay(1)])
    h.change_policy(policy(LARGE))
    h.approve(asked)
    assert (h.outcomes(h.workflow_of(asked)), h.ran) == (["WAITING", "READY"], [])


def test_a_looser_policy_releases_no_call_that_is_waiting(system_with):
    h = system_with(LARGE)
    asked = h.ask(refund(500))
    h.change_policy(policy(top='mode = "shadow"'))
    h.advance("1h")
    assert (h.approval(asked).status, h.ran) == ("PENDING", [])


@pytest.mark.parametrize("way", [System.vote, System.click])
@pytest.mark.parametrize(("outage", "fate"), [("25m", "SUCCEEDED"), ("31m", "REVOKED")])
def test_start_within_runs_from_the_last_vote(system_with, way, outage, fate):
    h = system_with('start_within = "30m"')
    asked = h.ask(refund(1))
    h.advance("2h")
    way(h, asked)
    h.jump(outage)
    h.work()
    assert h.outcomes(h.workflow_of(asked)) == [fate]
    assert ("revoked" in h.tool_results(h.workflow_of(asked))[0]["content"]) == (not h.ran)


def test_an_approval_that_went_stale_waiting_for_its_sibling_ends_the_turn(system_with):
    h = system_with('start_within = "30m"')
    workflow = h.run([refund(1), pay(2)])
    first, second = workflow.pending_approvals
    h.approve(first)
    h.advance("31m")
    h.approve(second)
    assert (h.outcomes(workflow), h.ran) == (["REVOKED", "SIBLING"], [])


def test_a_changed_file_is_picked_up_unasked_and_a_bad_one_leaves_the_last_good_in_force(
    system_with,
):
    h = system_with()
    policies, first = h.engine.policies, h.engine.policies.digest
    h.policy_path.write_text(policy(LARGE))
    wait_until(lambda: policies.digest != first)
    good = h.approval(h.ask(refund(500))).policy_digest

    h.policy_path.write_text(policy(LARGE.replace("when", "wen")))
    assert "did you mean 'when'" in wait_until(policies.problems)[0]
    asked = h.ask(refund(500))
    assert h.approval(asked).policy_digest == good

    h.policy_path.unlink()
    policies.refresh()
    h.approve(asked)
    assert h.ran == ["refund 500"]


@pytest.fixture
def tenants(database, tmp_path):
    total = 'total = { of = "params.cents", within = "1h", over = 1000 }'
    (tmp_path / "north.toml").write_text(policy(total, LARGE))
    (tmp_path / "south.toml").write_text(policy(total, support=[ZED]))
    return System(database, tmp_path, ENGINE_SHOP, "north"), System(
        database, tmp_path, ENGINE_SHOP, "south"
    )


def test_each_tenant_has_its_own_rules_reviewers_totals_and_digest(tenants):
    north, south = tenants
    in_north = north.ask(refund(1000), workflow_id="same")
    in_south = south.ask(refund(1000), pay(1), workflow_id="same")
    assert (north.ran, south.ran) == ([], ["refund 1000"])
    assert north.approval(in_north).policy_digest != south.approval(in_south).policy_digest
    with refused("not_a_reviewer"):
        south.approve(in_south, ANA)


def test_no_tenant_can_see_or_decide_anothers_approval(tenants):
    north, south = tenants
    asked = north.ask(pay(1))
    for by in (ANA, ZED):
        with refused("not_found"):
            south.approve(asked, by)
    with refused("not_found"):
        south.approval(asked)
    assert (south.audit(), north.approval(asked).status) == ([], "PENDING")


def test_a_tenant_with_no_policy_starts_nothing(tenants, database, tmp_path):
    with refused("no_policy"):
        System(database, tmp_path, ENGINE_SHOP, "east").run(refund(1))
