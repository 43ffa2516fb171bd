from tests.channels.slack.conftest import refund
from tests.support.apps import slack_shop

OWN_WORDS = "In your own words"


def test_a_template_and_own_words_reach_the_model_the_audit_and_the_card(office):
    workflow = office.ask()
    (card,) = office.cards()

    dialog = office.press(card, "Reject", "ana", "It was $8")
    options = dialog.inputs["Reason"]["element"]["options"]
    assert [each["text"]["text"] for each in options] == ["Wrong amount", "Wrong customer"]
    assert office.submit(dialog, {"Reason": "Wrong amount"}) == {}

    reason = "Wrong amount. It was $8"
    assert reason in office.h.messages(workflow.workflow_id)[2]["content"][0]["content"]
    (event,) = office.events("approval.rejected")
    assert (event.data["reason"], event.data["do_not_retry"]) == (reason, False)
    assert f"Rejected by ana@example.com: {reason}\nThe call was not run." in card.shown
    assert (card.buttons, office.effects) == ({}, [])


def test_a_rejection_needs_some_reason(office):
    workflow = office.ask()
    dialog = office.press(office.cards()[0], "Reject", "ana")
    assert list(office.submit(dialog)) == [OWN_WORDS]
    assert office.h.approval(workflow.pending_approvals[0]).status == "PENDING"


def test_after_do_not_retry_nobody_is_asked_about_that_tool_again(office):
    workflow = office.ask(refund(8000), refund(7000))
    dialog = office.press(office.cards()[0], "Reject", "ana")
    office.submit(dialog, {OWN_WORDS: "No refunds", "What next": ["yes"]})

    assert office.h.workflow(workflow.workflow_id).status == "COMPLETED"
    assert len(office.cards()) == 1


def test_an_identical_repeat_pages_nobody_and_a_changed_one_shows_the_rejection(office):
    office.ask(refund(8000), refund(8000), refund(800))
    office.submit(office.press(office.cards()[0], "Reject", "ana"), {"Reason": "Wrong amount"})

    _, second = office.cards()

    assert "Rejected by ana@example.com: Wrong amount\ncents: 8000 → 800" in second.shown


def test_the_most_and_longest_templates_that_a_policy_may_have_fit(open_office):
    templates = [f"{n:02} {'&' * 72}" for n in range(99)]
    office = open_office(
        slack_shop.POLICY.replace('["Wrong amount", "Wrong customer"]', str(templates))
    )
    office.ask()
    dialog = office.press(office.cards()[0], "Reject", "ana", "x" * 3000)
    assert office.submit(dialog, {"Reason": templates[-1]}) == {}
    assert office.events("approval.rejected")[0].data["reason"].startswith(templates[-1])


def approve_behind_a_rejection(office, *, slack_is_down_for):
    """Ben rejects in Slack, which cannot say who he is, and Ana then approves by API."""
    (approval_id,) = office.ask().pending_approvals
    dialog = office.press(office.cards()[0], "Reject", "ben", "Fraud")
    office.slack.fail("users.info", 429, retry_after=slack_is_down_for)
    office.submit(dialog)
    office.h.decide(approval_id, "APPROVED", approver="ana@example.com")
    office.h.advance("20m")
    return approval_id


def test_an_approval_does_not_overtake_a_rejection_while_slack_is_down(office):
    approval_id = approve_behind_a_rejection(office, slack_is_down_for=1800)
    assert office.effects == []

    office.h.advance("20m")

    assert (office.h.approval(approval_id).status, office.effects) == ("REJECTED", [])


def test_a_rejection_that_can_never_be_judged_lets_the_request_expire(office):
    approval_id = approve_behind_a_rejection(office, slack_is_down_for=86400)

    office.h.advance("4h")

    assert (office.h.approval(approval_id).status, office.effects) == ("EXPIRED", [])
