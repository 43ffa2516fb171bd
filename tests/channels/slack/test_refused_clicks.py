import pytest

from hitl.engine.reviews import votes
from hitl.errors import Conflict
from tests.channels.slack.conftest import refund
from tests.support.apps import slack_shop


def assert_refused(office, user, code, words):
    (told,) = office.told(user)
    assert words in told
    (event,) = office.events("decision.refused")
    assert (event.data["code"], event.data["account"], event.via) == (code, user.id, "SLACK")
    assert office.effects == []


@pytest.mark.parametrize(
    ("profile", "code", "words"),
    [
        ({"email": "eve@example.com"}, "not_a_reviewer", "It is for support."),
        ({"email": "ana@example.com", "team_id": "T0OTHER"}, "other_workspace", "another Slack"),
        ({"email": None}, "unidentified", "Slack gave none"),
        ({"email": "ana@example.com", "deleted": True}, "unidentified", "Slack gave none"),
    ],
)
def test_a_click_by_anyone_but_a_reviewer_is_answered_privately(office, profile, code, words):
    office.ask()
    (card,) = office.cards()
    before = card.shown
    user = office.slack.add_user(**profile)

    office.press(card, "Approve", user)

    assert_refused(office, user, code, words)
    assert office.slack.messages("C0SUPPORT") == [card]
    assert card.shown == before


def test_an_address_matches_in_any_case(office):
    office.ask()
    office.press(office.cards()[0], "Approve", office.slack.add_user("Ana@Example.COM"))
    assert office.events("approval.approved")[0].actor == "ana@example.com"


def test_a_payload_that_names_the_outsiders_own_workspace_does_not_let_them_in(office):
    office.ask()
    user = office.slack.add_user("ana@example.com", team_id="T0OTHER")
    payload = office.slack.click_payload(office.cards()[0], "Approve", user)
    office.send(office.slack.sign(payload | {"team": {"id": "T0OTHER"}}))
    office.work()
    assert_refused(office, user, "other_workspace", "another Slack workspace")


@pytest.mark.parametrize("label", ["Reject", "Edit", "Show all"])
def test_no_dialog_opens_for_an_outsider(office, label):
    workflow = office.ask(refund(8000, note="x" * 5000))
    user = office.slack.add_user("ana@example.com", team_id="T0OTHER")

    assert office.press(office.cards()[0], label, user) is None

    assert_refused(office, user, "other_workspace", "another Slack workspace")
    assert office.h.approval(workflow.pending_approvals[0]).status == "PENDING"


def test_a_dialog_submitted_by_someone_who_is_no_reviewer_changes_nothing(office):
    office.ask()
    office.submit(office.press(office.cards()[0], "Edit", "eve"), {"cents": "200"})
    assert_refused(office, office.users.eve, "not_a_reviewer", "not a reviewer")


@pytest.mark.parametrize("label", ["Approve", "Reject", "Edit"])
def test_a_click_after_the_expiry_is_told_that_it_expired(office, label):
    office.ask()
    office.h.advance("4h")
    (card,) = office.cards()
    assert "This expired before it was decided." in card.shown
    assert card.buttons == {}

    assert office.press(card.earlier[0], label, "ana") is None

    assert_refused(office, office.users.ana, "expired", "This request expired")


def test_a_refusal_arrives_even_after_its_response_url_has_expired(office):
    office.ask()
    office.send(office.slack.click(office.cards()[0], "Approve", office.users.eve))
    for click in office.slack.clicks.values():
        click.made_at -= 3600
    office.work()
    assert_refused(office, office.users.eve, "not_a_reviewer", "not a reviewer")


def test_a_refusal_that_slack_fails_to_take_is_sent_again_and_audited_once(office):
    office.ask()
    office.slack.fail("response_url", 503)
    office.press(office.cards()[0], "Approve", "eve")
    assert_refused(office, office.users.eve, "not_a_reviewer", "not a reviewer")


def test_with_a_revoked_token_the_reviewer_is_told_why_their_click_did_not_count(office):
    office.ask()
    office.slack.token_revoked = True
    office.press(office.cards()[0], "Approve", "ana")
    assert_refused(office, office.users.ana, "unidentified", "`token_revoked`. Install the app")


@pytest.mark.parametrize("label", ["Approve", "Reject"])
def test_a_card_of_some_other_deployment_is_answered(office, label):
    office.ask()
    payload = office.slack.click_payload(office.cards()[0], label, office.users.ana)
    payload["actions"][0]["value"] = "apr_elsewhere"
    assert office.send(office.slack.sign(payload)).status_code == 200
    office.work()
    assert "not known here" in office.wait_to_be_told("ana")[0]


def test_a_tenants_card_goes_to_its_own_channel_and_only_its_own_people_decide(open_office):
    acme = slack_shop.POLICY.replace("C0SUPPORT", "C0ACME").replace("ana@", "eve@")
    office = open_office(acme=acme)
    office.slack.add_channel("C0ACME")
    office.ask(refund(700, "ACME-1"), tenant="acme")
    office.ask(refund(800, "A-1"))
    (our_card,), (their_card,) = office.cards(), office.cards("C0ACME")
    assert "ACME-1" not in our_card.shown
    assert "tenant acme" in their_card.shown

    office.press(their_card, "Approve", "ana")
    office.press(our_card, "Approve", "eve")

    assert office.effects == []
    assert [event.actor for event in office.events("decision.refused")] == ["eve@example.com"]
    office.press(their_card, "Approve", "eve")
    assert office.effects == [("ACME-1", 700)]


def test_on_enterprise_grid_a_colleague_decides_and_another_organisation_does_not(office):
    office.slack.enterprise_id = "E0EXAMPLE"
    office.ask(refund(8000, note="x" * 5000))
    (card,) = office.cards()
    for theirs in ("E0OTHER", None):
        guest = office.slack.add_user("ana@example.com", team_id="T0OTHER", enterprise_id=theirs)
        for label in ("Approve", "Edit", "Show all"):
            assert office.press(card, label, guest) is None
        assert ["another Slack workspace" in each for each in office.told(guest)] == [True] * 3
    assert office.effects == []

    ana = office.slack.add_user("ana@example.com", team_id="T0SISTER", enterprise_id="E0EXAMPLE")
    office.submit(office.press(card, "Edit", ana), {"cents": "200"})
    assert office.effects == [("A-100", 200)]


@pytest.mark.parametrize("way", ["slack", "api"])
def test_a_refusal_keeps_its_audit_event_and_nothing_else_that_was_written(
    office, monkeypatch, way
):
    def refuse(*given, record_vote=votes.record_vote):
        record_vote(*given)
        raise Conflict("Refused once the vote was written.", code="late")

    (approval_id,) = office.ask().pending_approvals
    with monkeypatch.context() as patched:
        patched.setattr(votes, "record_vote", refuse)
        if way == "slack":
            office.press(office.cards()[0], "Approve", "ana")
            assert_refused(office, office.users.ana, "late", "once the vote was written")
        else:
            with pytest.raises(Conflict, match="once the vote was written"):
                office.h.decide(approval_id, "APPROVED", approver="ana@example.com")

    assert len(office.events("decision.refused")) == 1
    assert office.events("decision.recorded") == []
    office.press(office.cards()[0], "Approve", "ana")
    assert office.effects == [("A-100", 8000)]
