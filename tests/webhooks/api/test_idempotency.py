"""Requests that are repeated under one `Idempotency-Key`."""

from functools import partial

import pytest
import sqlalchemy as sa

from hitl.audit import SYSTEM
from hitl.runtime.wiring import build_purge
from hitl.store.tables import IdempotencyKeyRow
from tests.support.api import BODIES, refused
from tests.support.system import together

KEY = {"Idempotency-Key": "8e03978e"}


@pytest.fixture
def paused(system):
    return system.api_start("Refund 8000 cents", workflow_id="w")


def test_copies_of_a_message_that_arrive_at_once_are_delivered_once(system, paused):
    send = partial(system.agent.post, "/workflows/w/messages", headers=KEY)

    answers = together(*[partial(send, {"input": "Stop"})] * 3)

    assert sorted(each.status_code for each in answers) == [200, 200, 202]
    assert system.api_workflow(paused)["waiting_messages"] == ["Stop"]
    refused(send({"input": "Go on"}), 409, "id_in_use")
    system.admin.post("/workflows/w/cancel")
    assert send({"input": "Stop"}).status_code == 200


def test_copies_of_a_fork_that_arrive_at_once_make_one(system, paused):
    fork = partial(system.admin.post, "/workflows/w/fork", headers=KEY)
    system.agent.post("/workflows/w/messages", {"input": "Its keys are apart"}, headers=KEY)

    answers = together(*[partial(fork, {"checkpoint_id": 1})] * 3)

    assert sorted(each.status_code for each in answers) == [200, 200, 202]
    (made,) = system.admin.read("/workflows", forked_from="w")["items"]
    assert {each.json["workflow_id"] for each in answers} == {made["workflow_id"]}
    refused(fork({"checkpoint_id": 1, "input": "More"}), 409, "id_in_use")


def test_a_start_or_an_action_request_with_no_id_of_its_own_is_made_once(system):
    for path, name, made, other in [
        ("/workflows", "start_workflow", "workflow_id", {"input": "Other"}),
        ("/action-request", "request_action", "call_id", {"params": {"other": 1}}),
    ]:
        first, second = (system.agent.post(path, BODIES[name], headers=KEY) for _ in range(2))

        assert first.json[made] == second.json[made]
        refused(system.agent.post(path, BODIES[name] | other, headers=KEY), 409, "id_in_use")


@pytest.mark.parametrize("key", ["", "k" * 129, "é"])
def test_a_key_that_cannot_be_used_is_refused_and_nothing_is_sent(system, paused, key):
    answer = system.agent.post(
        "/workflows/w/messages", {"input": "Hi"}, headers={"Idempotency-Key": key}
    )

    assert "idempotency" in refused(answer, 422, "invalid").lower()
    assert system.api_workflow(paused)["waiting_messages"] == []


def test_a_purge_erases_the_digest_that_would_confirm_a_guess_at_a_message(
    system, paused, database
):
    def stored():
        with database.snapshot() as tx:
            return len(tx.all(sa.select(IdempotencyKeyRow)))

    system.agent.post("/workflows/w/messages", {"input": "Stop"}, headers=KEY)
    system.admin.post("/workflows/w/cancel")
    assert stored() == 1

    list(build_purge(database, system.engine.policies, SYSTEM).by_ids("default", ["w"]))

    assert stored() == 0 and system.agent.read("/workflows/w")["waiting_messages"] == []
    refused(
        system.agent.post("/workflows/w/messages", {"input": "Stop"}, headers=KEY), 409, "purged"
    )
