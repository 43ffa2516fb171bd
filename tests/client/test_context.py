"""Identical calls of a gated function that are made for different users."""

import pytest

from hitl.client import Pending, gated

ANA = {"agent": "vip", "metadata": {"customer": "ana"}, "request": "Refund my lamp"}


def pending(function):
    with pytest.raises(Pending) as raised:
        function(5)
    return raised.value


@gated(name="refund")
def refund(cents: int) -> int:
    return cents


@pytest.mark.parametrize("given", [ANA, *({name: ANA[name]} for name in ANA)])
def test_a_call_gets_neither_the_context_nor_the_approval_of_another(gate, given):
    gate.api_decide(pending(refund.using(**given)).approval_id)
    pending(refund)

    (approval,) = gate.pending()
    assert not any(approval[name] for name in (*ANA, "latest_message"))
    assert refund.using(**given)(5) == 5
    assert len({call["workflow_id"] for call in gate.calls()}) == 1


def test_changing_metadata_asks_again_with_one_warning_unless_the_call_has_an_id(gate, caplog):
    traced = [refund.using(name="traced", metadata={"trace": n}) for n in range(3)]
    assert len({pending(each).call_id for each in traced}) == 3
    assert caplog.text.count("because its `metadata` changed") == 1

    gate.api_decide(pending(traced[0].using(tool_use_id="x")).approval_id)
    assert traced[1].using(tool_use_id="x")(5) == 5
