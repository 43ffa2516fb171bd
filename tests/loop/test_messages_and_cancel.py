"""What people do to a workflow, at each stage of it."""

import pytest

from hitl import limits
from hitl.audit import SYSTEM, Actor
from hitl.engine.reviews.decide import decide
from hitl.engine.workflows import lifecycle
from hitl.errors import Conflict
from hitl.schemas.enums import Via
from hitl.schemas.requests import DecisionRequest, StartRequest
from tests.loop.support import approve, events, lookup, next_try_in, refund, start, told
from tests.support.fakes.anthropic import reply, text
from tests.support.fakes.faults import HttpError


def meanwhile(claude, act, *replies):
    """Does `act` while the model writes the first of `replies`."""

    def respond(request):
        claude.script(*replies[1:])
        act()
        return replies[0]

    claude.respond = respond


@pytest.fixture
def send(engine):
    return lambda: lifecycle.send_message(engine, "default", "wf", SYSTEM, "And B-200")


@pytest.fixture
def cancel(engine):
    return lambda: lifecycle.cancel(engine, "default", "wf", SYSTEM)


def test_a_message_continues_a_completed_workflow(h, claude):
    claude.script(reply("Done"), reply("Welcome"))

    workflow = h.send(start(h).workflow_id, "Thanks")

    assert (workflow.status, workflow.output, workflow.checkpoint_id) == ("COMPLETED", "Welcome", 2)
    said = [message["content"] for message in claude.requests[-1]["messages"]]
    assert said == [[text("Refund A-100")], [text("Done")], [text("Thanks")]]


def test_messages_to_a_paused_workflow_follow_the_turns_results_in_order(h, claude):
    claude.script(reply(refund()), reply("Done"))
    paused = start(h)

    h.send(paused.workflow_id, "First")
    assert h.send(paused.workflow_id, "Second").status == "PAUSED_FOR_APPROVAL"
    approve(h, paused)

    result, *messages = told(claude)
    assert (result["type"], messages) == ("tool_result", [text("First"), text("Second")])


def test_a_message_sent_while_the_model_writes_its_last_reply_is_answered(h, send, claude):
    meanwhile(claude, send, reply("Done"), reply("B-200 too"))

    workflow = start(h, workflow_id="wf")

    assert (told(claude), workflow.output) == ([text("And B-200")], "B-200 too")
    assert len(events(h, workflow, "workflow.completed")) == 1


def test_a_message_waits_for_a_paused_reply_to_end(h, send, claude):
    meanwhile(claude, send, reply("Hm", stop_reason="pause_turn"), reply("Done"), reply("Too"))

    assert start(h, workflow_id="wf").output == "Too"
    last = [request["messages"][-1]["content"] for request in claude.requests]
    assert last == [[text("Refund A-100")], [text("Hm")], [text("And B-200")]]


def test_a_message_that_waited_survives_a_failure(h, send, claude):
    meanwhile(claude, send, HttpError(400), reply("Done"))
    assert start(h, workflow_id="wf").status == "FAILED"

    assert h.retry("wf").output == "Done"
    assert told(claude) == [text("And B-200")]


def test_only_so_many_messages_may_wait(h, claude):
    claude.script(reply(refund()), reply("Done"))
    paused = start(h)
    for number in range(limits.QUEUED_MESSAGES):
        h.send(paused.workflow_id, f"Message {number}")

    with pytest.raises(Conflict, match="20 messages already wait"):
        h.send(paused.workflow_id, "One more")
    approve(h, paused)

    assert len(told(claude)) == 1 + limits.QUEUED_MESSAGES


def test_cancelled_before_it_began_the_model_is_never_asked(h, engine, claude):
    request = StartRequest(agent="support", input="Hello", workflow_id="wf")
    lifecycle.start(engine, "default", SYSTEM, request)

    assert (h.cancel("wf").status, claude.requests) == ("CANCELLED", [])


def test_cancelled_while_the_model_writes_its_reply_is_dropped(h, cancel, shop, claude):
    meanwhile(claude, cancel, reply(lookup()))

    workflow = start(h, workflow_id="wf")

    assert (workflow.status, workflow.calls, shop.ran) == ("CANCELLED", [], [])


def test_cancelled_while_a_request_fails_it_stays_cancelled(h, cancel, database, claude):
    meanwhile(claude, cancel, HttpError(400))

    workflow = start(h, workflow_id="wf")

    assert (workflow.status, workflow.error, next_try_in(database)) == ("CANCELLED", None, None)


def test_cancelled_during_a_back_off_the_model_is_not_asked_again(h, claude):
    claude.script(HttpError(529, retry_after=60))

    workflow = h.cancel(start(h).workflow_id)
    h.advance("1h")

    assert (workflow.status, len(claude.requests)) == ("CANCELLED", 1)


def test_cancelled_while_paused_its_calls_are_skipped_and_its_approval_closed(h, shop, claude):
    claude.script(reply(lookup(), refund()))
    paused = start(h)

    workflow = h.cancel(paused.workflow_id)

    assert [call.reason_code for call in workflow.calls] == ["CANCELLED", "CANCELLED"]
    assert workflow.pending_approvals == []
    assert h.approval(paused.pending_approvals[0]).status == "CANCELLED"
    with pytest.raises(Conflict):
        approve(h, paused)
    assert shop.ran == []


def test_cancelled_between_approval_and_start_nothing_runs(h, engine, shop, claude):
    claude.script(reply(refund()))
    paused = start(h)
    ana, approval = Actor("ana@example.com", Via.API), DecisionRequest(decision="APPROVED")
    decide(engine, "default", paused.pending_approvals[0], ana, approval)

    workflow = h.cancel(paused.workflow_id)

    assert (workflow.calls[0].reason_code, shop.ran) == ("CANCELLED", [])


def test_cancelled_while_a_tool_runs_its_result_is_kept_and_the_rest_skipped(
    h, cancel, shop, claude
):
    shop.on_lookup = lambda: cancel() or "Found"
    claude.script(reply(lookup(), lookup()))

    workflow = start(h, workflow_id="wf")

    calls = [(call.status, call.result) for call in workflow.calls]
    assert calls == [("SUCCEEDED", "Found"), ("SKIPPED", None)]
    assert (workflow.status, len(claude.requests)) == ("CANCELLED", 1)


def test_a_failed_workflow_can_be_cancelled_and_that_is_final(h, claude):
    claude.script(HttpError(400))
    workflow = h.cancel(start(h).workflow_id)

    assert h.cancel(workflow.workflow_id).status == "CANCELLED"
    assert len(events(h, workflow, "workflow.cancelled")) == 1
    with pytest.raises(Conflict, match="This one is CANCELLED"):
        h.retry(workflow.workflow_id)
    with pytest.raises(Conflict, match="Start a new one"):
        h.send(workflow.workflow_id, "Hello?")
