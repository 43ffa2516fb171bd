"""Who made a fork, and which words are theirs."""

from hitl.testing import say
from tests.support.apps.engine_shop import lookup, refund
from tests.support.policies import LARGE


def history(approval):
    return [(each.admin, each.input) for each in approval.forks]


def test_an_admins_input_is_never_the_users_latest_message(system_with):
    h = system_with(LARGE)
    parent = h.start("clerk", "Hi", replies=[say("Yes?")])
    h.send(parent.workflow_id, "A voucher, please", replies=[lookup(), say("Done")])

    first = h.fork(parent.workflow_id, 3, input="Refund it all", replies=[refund(500)])
    second = h.fork(first.workflow_id, first.checkpoint_id, replies=[refund(500)])
    earlier = h.fork(first.workflow_id, 3, input="Half", replies=[refund(250)])

    approvals = [h.approval(*each.pending_approvals) for each in (first, second, earlier)]
    assert {each.latest_message for each in approvals} == {"A voucher, please"}
    assert list(map(history, approvals)) == [
        [("test", "Refund it all")],
        [("test", "Refund it all"), ("test", None)],
        [("test", None), ("test", "Half")],
    ]


def test_what_the_user_sends_to_a_fork_is_the_users(system_with):
    h = system_with(LARGE)
    made = h.fork(h.run(lookup()).workflow_id, 2, input="Refund", replies=[refund(500)])
    (first,) = made.pending_approvals

    assert h.send(made.workflow_id, "Less", replies=[refund(200)]).waiting_messages == ["Less"]
    h.reject(first)

    assert h.approval(*h.workflow(made.workflow_id).pending_approvals).latest_message == "Less"
