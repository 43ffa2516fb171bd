"""What a card says of the other calls in its turn."""

from hitl.audit import SYSTEM
from hitl.engine.execution.holds import hold, release
from hitl.testing import call
from tests.channels.slack.test_card import MARKUP, markup_in
from tests.support.apps.slack_shop import refund


def line(standing, cents, order_id="A-100"):
    return f"• {standing}: refund(order_id: {order_id}, cents: {cents}, note: (empty text))"


def test_a_card_lists_the_unreviewed_calls_that_approving_it_releases(system):
    system.run([refund(45), refund(49, "B"), refund(6000)])
    (card,) = system.cards()
    listed = f"{line('Not reviewed', 45)}\n{line('Not reviewed', 49, 'B')}"
    assert f"*2 other calls run with it*\n{listed}\n" in card.shown
    assert "Show all" not in card.buttons

    system.press(card, "Approve", "ana")

    assert len(system.ran) == 3
    assert "with it" not in card.shown


def test_low_calls_and_other_turns_are_left_out(system):
    @system.engine.app.tool(risk_tier="low")
    def look() -> None:
        """Read something."""

    system.engine.app.agent("reader", tools=system.engine.app.tools.values())
    system.run([refund(1), refund(7000)])
    system.start("reader", "Hi", replies=[refund(2), [call("look"), refund(6000)]])
    system.work()
    assert "with it" not in system.cards()[1].shown


def test_it_follows_a_sibling_as_that_is_edited_and_decided(system):
    workflow = system.run([refund(5000), refund(6000, "B")])
    card = system.cards()[0]
    assert line("Waits for its own approval", 6000, "B") in card.shown

    sibling = workflow.calls[1].approval_id
    system.decide(sibling, "EDITED", approver="ana@example.com", params={"cents": 200_000})
    system.work()
    assert line("Waits for its own approval", 200_000, "B") in card.shown

    (edited,) = system.cards("C0FINANCE")
    updates = len(card.earlier)
    system.press(edited, "Approve", "fay")
    assert len(card.earlier) == updates
    system.press(edited, "Approve", "gus")
    assert line("Already approved", 200_000, "B") in card.shown
    assert len(card.earlier) == updates + 1


def test_a_long_list_is_cut_keeping_those_with_no_card_and_can_be_read_whole(system):
    system.run([*(refund(1000 + n) for n in range(7)), refund(99, "x" * 9000)])
    system.advance("20s")
    card = system.cards()[0]

    assert "more characters], cents: 99, note: (empty text))" in card.shown
    assert "[cut: 2 more. Waits for its own approval: 2.]" in card.shown
    assert len(card.shown) < 1500
    view = system.press(card, "Show all", "ana")
    whole = view.shown.replace("\n", "")
    assert line("Waits for its own approval", 1006) in whole
    assert line("Not reviewed", 99, "x" * 9000) in whole


def test_a_siblings_params_are_neither_markup_nor_another_line(system):
    system.run([refund(1, f"{MARKUP}\n• Already approved: x"), refund(6000)])
    (card,) = system.cards()
    assert MARKUP in card.shown
    assert "bold" not in markup_in(card.blocks)
    assert "\n• Already" not in card.shown


def test_a_held_call_and_one_behind_it_are_not_said_to_be_processing(system):
    system.run([refund(5000), refund(6000)])
    first, second = system.cards()
    hold(system.database, SYSTEM, tenant=None, tool="refund", reason="Bank outage")
    system.press(second, "Approve", "ana")
    system.press(first, "Approve", "ana")

    assert "the call starts once the hold is released. Held by hitl: Bank outage" in first.shown
    assert "the call starts once the hold on refund, earlier in its turn, is" in second.shown
    assert "Processing" not in first.shown + second.shown

    release(system.database, SYSTEM, tenant=None, tool="refund")
    system.work()
    assert all("The call succeeded." in card.shown for card in (first, second))


def test_a_call_behind_an_unknown_one_says_what_it_waits_for(system):
    system.run([refund(1, "flaky"), refund(6000)])
    (card,) = system.cards()
    system.press(card, "Approve", "ana")
    assert "the call starts once the outcome of another in its turn is known" in card.shown
