"""Rejections stick."""

from hitl.testing import say
from tests.support.apps.engine_shop import lookup, pay, refund
from tests.support.people import ANA, BEN
from tests.support.policies import LARGE


def test_an_identical_repeat_gets_the_same_answer_and_pages_nobody(system_with):
    h = system_with(LARGE)
    asked = h.ask(refund(500), [lookup(), refund("500")])
    h.reject(asked, reason="Already refunded")
    workflow = h.workflow_of(asked)
    assert h.outcomes(workflow) == ["REJECTED", "SIBLING", "REJECTED"]
    first, _, again = h.tool_results(workflow)
    assert again["is_error"] and again["content"].startswith(first["content"])
    assert (h.cards_posted(), h.ran) == ([asked], [])


def test_a_model_that_never_stops_repeating_is_stopped_by_max_turns(system_with):
    h = system_with()
    asked = h.ask(*[pay(500)] * 20)
    h.reject(asked)
    workflow = h.workflow_of(asked)
    assert workflow.status == "FAILED" and "max_turns" in workflow.error
    assert h.outcomes(workflow) == ["REJECTED"] * 8

    assert h.outcomes(h.retry(workflow.workflow_id)) == ["REJECTED"] * 16
    assert h.cards_posted() == [asked]


def test_every_rejection_since_the_last_message_stands(system_with):
    h = system_with()
    asked = h.ask(pay(500), pay(400), pay(500))
    h.reject(asked, reason="First")
    h.reject(h.workflow_of(asked).pending_approvals[0], BEN, reason="Second")
    assert "First" in h.tool_results(h.workflow_of(asked))[2]["content"]


def test_a_call_that_was_edited_and_then_rejected_stands_rejected_in_both_forms(system_with):
    h = system_with("quorum = 2")
    asked = h.ask(refund(500), refund(500), refund(200))
    h.reject(h.edit(asked, ANA, cents=200).approval_id, BEN)
    assert h.outcomes(h.workflow_of(asked)) == ["REJECTED"] * 3


def test_other_params_ask_again_on_a_card_that_follows_the_rejection(system_with):
    h = system_with(LARGE)
    asked = h.ask(refund(500), [refund(400), pay(400)])
    h.reject(asked)
    assert [h.approval_row(each).follows for each in h.workflow_of(asked).pending_approvals] == [
        asked,
        None,
    ]


def test_a_call_that_succeeds_may_have_mended_the_cause(system_with):
    h = system_with()
    asked = h.ask(pay(500), lookup(), pay(500))
    h.reject(asked, reason="Check the order first")
    (again,) = h.workflow_of(asked).pending_approvals
    assert h.approval_row(again).follows == asked


def test_a_call_that_fails_or_came_before_mends_nothing(system_with):
    h = system_with()
    asked = h.ask(lookup(), pay(500), refund(1, "closed"), pay(500))
    h.reject(asked)
    assert h.outcomes(h.workflow_of(asked)) == ["SUCCEEDED", "REJECTED", "FAILED", "REJECTED"]


def test_after_a_new_message_it_asks_again_and_shows_the_rejection_of_those_params(system_with):
    h = system_with()
    asked = h.ask(pay(500), pay(400))
    h.reject(asked)
    h.reject(h.workflow_of(asked).pending_approvals[0])
    workflow = h.send(
        h.workflow_of(asked).workflow_id, "Try again", replies=[pay(500), say("Done")]
    )
    assert h.approval_row(workflow.pending_approvals[0]).follows == asked


def test_do_not_retry_refuses_the_tool_whatever_its_params_until_the_next_message(system_with):
    h = system_with(LARGE)
    asked = h.ask(refund(500), refund(5), lookup(), refund(6))
    h.reject(asked, do_not_retry=True)
    workflow = h.workflow_of(asked)
    assert h.outcomes(workflow) == ["REJECTED", "REJECTED", "SUCCEEDED", "REJECTED"]
    assert "not be tried again" in h.tool_results(workflow)[0]["content"]
    assert h.cards_posted() == [asked]

    h.send(workflow.workflow_id, "Just the postage", replies=[refund(5), say("Done")])
    assert h.ran == ["lookup", "refund 5"]


def test_a_message_sent_before_the_rejection_does_not_lift_it(system_with):
    h = system_with(LARGE)
    workflow = h.run(refund(500), refund(5))
    h.send(workflow.workflow_id, "Any news?")
    h.reject(workflow.pending_approvals[0], do_not_retry=True)
    assert (h.outcomes(workflow), h.ran) == (["REJECTED", "REJECTED"], [])


def test_a_rejection_binds_only_its_own_workflow(system_with):
    h = system_with()
    h.reject(h.ask(pay(500)), do_not_retry=True)
    assert h.approval_row(h.ask(pay(500))).follows is None


def test_an_expired_or_skipped_call_may_be_asked_for_again(system_with):
    h = system_with()
    workflow = h.run([pay(1), pay(2)], [pay(1), pay(2)])
    h.advance("241m")
    assert h.outcomes(workflow) == ["EXPIRED", "SIBLING", "WAITING", "WAITING"]
