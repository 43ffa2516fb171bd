"""What a card says of the other calls in its turn."""

from hitl.audit import SYSTEM
from hitl.engine.execution.holds import hold, release
from hitl.testing import call
from tests.channels.slack.conftest import refund
from tests.channels.slack.test_card import MARKUP, markup_in


def line(standing, cents, order_id="A-100"):
    return f'• {standing}: refund(order_id: "{order_id}", cents: {cents}, note: "")'


def test_a_card_lists_the_unreviewed_calls_that_approving_it_releases(office):
    office.ask([refund(45), refund(49, "B"), refund(6000)])
    (card,) = office.cards()
    listed = f"{line('Not reviewed', 45)}\n{line('Not reviewed', 49, 'B')}"
    assert f"*2 other calls run with it*\n{listed}\n" in card.shown
    assert "Show all" not in card.buttons

    office.press(card, "Approve", "ana")

    assert len(office.effects) == 3
    assert "with it" not in card.shown


def test_low_calls_and_other_turns_are_left_out(office):
    @office.engine.app.tool(risk_tier="low")
    def look() -> None:
        """Read something."""

    office.engine.app.agent("reader", tools=office.engine.app.tools.values())
    office.ask([refund(1), refund(7000)])
    office.h.start("reader", "Hi", replies=[refund(2), [call("look"), refund(6000)]])
    office.work()
    assert "with it" not in office.cards()[1].shown


def test_it_follows_a_sibling_as_that_is_edited_and_decided(office):
    workflow = office.ask([refund(5000), refund(6000, "B")])
    card = office.cards()[0]
    assert line("Waits for its own approval", 6000, "B") in card.shown

    sibling = workflow.calls[1].approval_id
    office.h.decide(sibling, "EDITED", approver="ana@example.com", params={"cents": 200_000})
    office.work()
    assert line("Waits for its own approval", 200_000, "B") in card.shown

    (edited,) = office.cards("C0FINANCE")
    updates = len(card.earlier)
    office.press(edited, "Approve", "fay")
    assert len(card.earlier) == updates
    office.press(edited, "Approve", "gus")
    assert line("Already approved", 200_000, "B") in card.shown
    assert len(card.earlier) == updates + 1


def test_a_long_list_is_cut_keeping_those_with_no_card_and_can_be_read_whole(office):
    office.ask([*(refund(1000 + n) for n in range(7)), refund(99, "x" * 9000)])
    office.h.advance("20s")
    card = office.cards()[0]

    assert 'more characters], cents: 99, note: "")' in card.shown
    assert "[cut: 2 more. Waits for its own approval: 2.]" in card.shown
    assert len(card.shown) < 1500
    view = office.press(card, "Show all", "ana")
    whole = view.shown.replace("\n", "")
    assert line("Waits for its own approval", 1006) in whole
    assert line("Not reviewed", 99, "x" * 9000) in whole


def test_a_siblings_params_are_neither_markup_nor_another_line(office):
    office.ask([refund(1, f"{MARKUP}\n• Already approved: x"), refund(6000)])
    (card,) = office.cards()
    assert MARKUP in card.shown
    assert "bold" not in markup_in(card.blocks)
    assert "\n• Already" not in card.shown


def test_a_held_call_and_one_behind_it_are_not_said_to_be_processing(office):
    office.ask([refund(5000), refund(6000)])
    first, second = office.cards()
    hold(office.database, SYSTEM, tenant=None, tool="refund", reason="Bank outage")
    office.press(second, "Approve", "ana")
    office.press(first, "Approve", "ana")

    assert "the call starts once the hold is released. Held by hitl: Bank outage" in first.shown
    assert "the call starts once the hold on refund, earlier in its turn, is" in second.shown
    assert "Processing" not in first.shown + second.shown

    release(office.database, SYSTEM, tenant=None, tool="refund")
    office.work()
    assert all("The call succeeded." in card.shown for card in (first, second))


def test_a_call_behind_an_unknown_one_says_what_it_waits_for(office):
    office.ask([refund(1, "flaky"), refund(6000)])
    (card,) = office.cards()
    office.press(card, "Approve", "ana")
    assert "the call starts once the outcome of another in its turn is known" in card.shown
