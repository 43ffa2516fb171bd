"""What every channel says of an open review: why, the votes, silence, notes and choices."""

from hitl.jobs import Kind
from hitl.views import Choice, read_card
from tests.support.apps.engine_shop import refund
from tests.support.people import FAY
from tests.support.policies import HUGE, LARGE

ESCALATES = 'escalate_to = "managers"\nescalation_decides = true'


def card_of(h, review_id):
    with h.database.snapshot() as tx:
        return read_card(tx, h.engine, review_id)


def silence(h, review_id):
    now = h.now
    card = card_of(h, review_id)
    return card.describe_silence(lambda at: f"+{round((at - now).total_seconds() / 3600)}h")


def test_a_card_says_why_it_asked_the_votes_and_what_silence_does(system_with):
    h = system_with(f'{HUGE}\nreason = "It is large."\n{ESCALATES}')
    asked = h.ask(refund(5000))
    card = card_of(h, asked)
    assert (card.why, card.votes) == (("r1: It is large.",), "Approvals: 0 of 2 from finance.")
    assert card.reject_hint == "Refuses this tool until the user's next message."
    assert silence(h, asked) == (
        "If nobody answers by +1h, managers may decide it too. "
        "If nobody answers by +4h, it does not run."
    )
    h.approve(asked, FAY)
    h.advance("1h")
    assert silence(h, asked) == "If nobody else answers by +3h, it does not run."
    h.advance("3h")
    assert (silence(h, asked), card_of(h, asked).votes) == ("", "")


def test_an_unknown_outcome_waits_and_is_not_offered_a_rerun_once_cancelled(system_with):
    h = system_with()
    unknown = h.unknown_outcome(refund(5, "flaky"))
    card = card_of(h, unknown)
    assert Choice.RUN_AGAIN in card.choices and "the workflow waits" in silence(h, unknown)
    h.posted.clear()
    h.cancel(card.workflow_id)
    assert card_of(h, unknown).choices == (Choice.IT_HAPPENED, Choice.IT_DID_NOT_HAPPEN)
    assert (Kind.CARD, unknown) in h.posted


def test_no_edit_or_rerun_is_offered_once_the_tool_is_gone(system_with):
    h = system_with(LARGE)
    asked, unknown = h.ask(refund(500)), h.unknown_outcome(refund(5, "flaky"))
    app = h.engine.app
    del app.agents["clerk"]
    app.agent("clerk", tools=[app.tools["lookup"]])
    offered = {*card_of(h, asked).choices, *card_of(h, unknown).choices}
    assert set(Choice) - offered == {Choice.EDIT, Choice.RUN_AGAIN}


def test_an_outside_card_has_metadata_defaults_and_a_true_hint(system_with):
    h = system_with(LARGE)
    schema = {"properties": {"cents": {"default": 1}, "notify": {"default": True}}}
    about = {"params": {"cents": 500}, "schema": schema, "metadata": {"plan": "free"}}
    card = card_of(h, h.ask_from_outside(tool="refund", **about))
    assert (card.metadata, card.defaults) == ({"plan": "free"}, {"notify": True})
    assert card.reject_hint.endswith("for 24 hours.")


def test_a_do_not_retry_shows_on_the_workflows_other_open_requests_while_it_stands(system_with):
    h = system_with(LARGE, defaults='expire_after = "48h"')
    first, second, third, elsewhere = (
        h.ask_from_outside(tool="refund", params={"cents": 500 + n}, workflow_id=workflow_id)
        for n, workflow_id in enumerate(["one", "one", "one", "two"])
    )
    h.reject(first)
    assert card_of(h, third).notes == ()
    h.reject(second, reason="Fraud", do_not_retry=True)
    (note,) = card_of(h, third).notes
    assert "another call of refund" in note and note.endswith("not be tried again: Fraud")
    assert card_of(h, elsewhere).notes == ()
    h.jump("25h")
    assert card_of(h, third).notes == ()
