import re
import shlex

import pytest

from hitl.testing import call

pytestmark = pytest.mark.usefixtures("dev")


@pytest.fixture
def lost(system):
    """A call that ran, and left no result."""
    return system.run(call("refund", order_id="lost", cents=100)).calls[0]


def test_an_unknown_call_is_found_and_shown_with_what_is_known(cli, system, lost):
    system.run(call("lookup", order_id="A"))
    assert [each["call_id"] for each in cli.json("calls", "list", "--status", "unknown")] == [
        lost.call_id
    ]
    assert f"Next: hitl calls show {lost.call_id}" in cli("calls", "list")
    shown = cli("calls", "show", lost.call_id)
    for fact in [lost.idempotency_key, "The provider hung up", "cents = 100", 'shop.py", line']:
        assert fact in shown


def test_a_call_is_withdrawn_unless_it_has_started(cli, system, lost):
    call_id = system.approval(system.ask()).call_id
    assert "will not run" in cli("calls", "cancel", call_id)
    assert system.call(call_id).reason_code == "CANCELLED"
    assert "cannot be cancelled" in cli.refusal("calls", "cancel", lost.call_id)


def test_a_reviewer_who_cannot_see_the_workflow_is_told_of_the_call(cli, system):
    token = system.token("reviewer", "ben@example.com")
    assert "The call's status is SUCCEEDED." in cli(
        "approvals", "approve", system.ask(), HITL_TOKEN=token
    )


def test_it_happened_gives_the_agent_the_result_and_runs_nothing(cli, system, lost):
    options = "--reason", "On the statement", "--result", '{"refunded": 100}'
    assert "| Done" in cli("calls", "resolve", lost.call_id, "happened", *options)
    settled = system.call(lost.call_id)
    assert (settled.status, settled.result) == ("SUCCEEDED", {"refunded": 100})
    assert len(system.ran) == 1


def test_it_did_not_happen_says_when_it_takes_effect(cli, system, lost):
    shown = cli("calls", "resolve", lost.call_id, "did-not-happen", "--reason", "Not there")
    assert re.search(r"takes effect in \d+s", shown)
    assert "said it did not happen" in cli("calls", "show", lost.call_id)
    system.advance("2m")
    assert system.call(lost.call_id).status == "FAILED"


def test_an_answer_about_the_first_attempt_does_not_settle_the_second(cli, system, lost):
    run_again = "calls", "resolve", lost.call_id, "run-again", "--reason", "Not there"
    cli(*run_again)
    system.advance("2m")
    assert len(system.ran) == 2
    assert "about attempt 2, not 1" in cli.refusal(*run_again)

    suggested = re.findall(r"hitl (calls resolve .*)", cli("calls", "show", lost.call_id))
    cli(*shlex.split(suggested[0]))
    assert system.call(lost.call_id).status == "SUCCEEDED"
    assert len(system.ran) == 2


def test_under_dev_a_requester_who_may_not_rerun_is_passed_over(cli, system):
    replies = [call("refund", order_id="lost", cents=1)]
    (lost,) = system.start("support", "Hi", replies=replies, requested_by="ana@example.com").calls
    shown = cli("calls", "resolve", lost.call_id, "run-again", "--reason", "Not there")
    assert "Recorded as ben@example.com" in shown


def test_an_answer_that_cannot_count_is_refused(cli, system, lost):
    resolve = "calls", "resolve", lost.call_id
    assert "--reason" in cli.refusal(*resolve, "happened")
    assert "blank" in cli.refusal(*resolve, "happened", "--reason", " ")
    assert "`happened` only" in cli.refusal(*resolve, "run-again", "--reason", "x", "--result", "1")
    outsider = "--as", "fay@example.com"
    assert "not a reviewer" in cli.refusal(*resolve, "happened", "--reason", "x", *outsider)
    assert system.call(lost.call_id).resolution.outcome is None
