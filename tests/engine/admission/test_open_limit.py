"""A caller may have only so many requests open."""

import pytest

from hitl.errors import HitlError
from hitl.store.tables import ApprovalRow
from tests.support.apps.engine_shop import lookup, refund
from tests.support.floods import request
from tests.support.policies import LARGE
from tests.support.system import refused, together


@pytest.fixture
def system(system_with):
    system = system_with(LARGE)
    object.__setattr__(system.engine, "max_open_requests", 2)
    return system


def test_requests_made_at_once_do_not_pass_the_limit_and_a_decision_makes_room(system):
    answers = together(*[lambda: request(system, "runaway")] * 6)

    opened = [each for each in answers if not isinstance(each, HitlError)]
    assert len(opened) == len(system.rows(ApprovalRow)) == 2
    with refused("too_many_open_requests", "`runaway` may have 2 requests waiting"):
        request(system, "runaway")
    assert request(system, "other")
    system.reject(opened[0])
    assert request(system, "runaway")


def test_a_hosted_call_past_the_limit_is_skipped_and_the_model_is_told_why(system):
    system.run([refund(900), refund(901)])

    workflow = system.run(refund(902), lookup())

    assert system.outcomes(workflow) == ["DENIED", "SUCCEEDED"]
    assert "may have 2 requests waiting" in system.tool_results(workflow)[0]["content"]
