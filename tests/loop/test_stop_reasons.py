from hitl.loop.turn import MAX_CONTINUATIONS, MAX_DISCARDS
from tests.loop.support import costing, events, lookup, refund, start
from tests.support.fakes.anthropic import raw_tool_use, reply, text, truncated_tool_use


def test_a_stop_sequence_finishes_like_the_end_of_a_turn(system, claude):
    claude.script(reply("One.", "Two.", stop_reason="stop_sequence"))

    workflow = start(system)

    assert (workflow.status, workflow.output) == ("COMPLETED", "One.\n\nTwo.")


def test_a_paused_reply_is_sent_back_as_the_last_message(system, claude):
    for reason in ("pause_turn", "compaction"):
        claude.script(reply("Searching", stop_reason=reason), reply("Found"))

        workflow = start(system)

        paused = {"role": "assistant", "content": [text("Searching")]}
        assert claude.requests[-1]["messages"][-1] == paused
        assert (workflow.output, workflow.checkpoint_id) == ("Found", 2)


def test_endless_pauses_fail_the_workflow_and_a_retry_allows_more(system, claude):
    pause = reply("Searching", stop_reason="pause_turn")
    claude.script(*[pause] * (MAX_CONTINUATIONS + 2), reply("Found"))

    workflow = start(system)

    assert workflow.error == "The model keeps pausing. It paused 11 times in a row."
    assert system.retry(workflow.workflow_id).output == "Found"


def test_pauses_neither_raise_max_tokens_nor_use_up_the_tries_for_a_cut_reply(system, claude):
    pauses = [reply("Searching", stop_reason="pause_turn")] * MAX_DISCARDS
    claude.script(*pauses, reply("Fou", stop_reason="max_tokens"), reply("Found"))

    assert start(system).output == "Found"
    assert [each["max_tokens"] for each in claude.requests] == [16_000] * 4 + [32_000]


def test_a_reply_cut_in_the_middle_of_sql_asks_nobody_and_runs_nothing(system, shop, claude):
    cut = truncated_tool_use("run_sql", statement="DELETE FROM orders", where="id = 7" + " " * 20)
    claude.script(cut, reply(lookup()), reply("Done"))

    workflow = start(system)

    assert [call.tool for call in workflow.calls] == ["lookup"]
    assert events(system, workflow, "approval.requested") == []
    assert shop.ran == [("lookup", "A-100")]
    assert claude.requests[1]["messages"] == claude.requests[0]["messages"]
    assert [each["max_tokens"] for each in claude.requests] == [16_000, 32_000, 16_000]


def test_replies_that_are_always_cut_are_paid_for_and_then_fail_the_workflow(system, claude):
    claude.respond = lambda request: costing(100, lookup(), stop_reason="max_tokens")

    workflow = start(system)

    assert (workflow.status, workflow.calls, workflow.checkpoint_id) == ("FAILED", [], 0)
    assert "raise the agent's max_tokens" in workflow.error
    assert [each["max_tokens"] for each in claude.requests] == [16_000, 32_000, 64_000, 64_000]
    assert workflow.cumulative_tokens.model_dump() == {"input": 400, "output": 40}
    assert len(events(system, workflow, "reply.discarded")) == MAX_DISCARDS


def test_a_reply_that_cannot_be_used_is_discarded_and_asked_for_again(system, shop, claude):
    twice = refund()
    for unusable in [
        reply(refund(), stop_reason="schema_enforcement_failed"),
        reply(refund(), stop_reason="end_turn"),
        reply(refund(), stop_reason="pause_turn"),
        reply("No call here", stop_reason="tool_use"),
        reply(twice, twice),
        raw_tool_use("run_sql", '{"statement": "DELETE FROM orders", "where": "id ='),
        raw_tool_use("run_sql", "DELETE FROM orders"),
        raw_tool_use("note", "[1]"),
        raw_tool_use("note", '{"content": ' + "9" * 5000 + "}"),
        raw_tool_use("note", '{"content": ' + "[" * 300 + "]" * 300 + "}"),
        raw_tool_use("note", '{"content": ' + "[" * 5000 + "]" * 5000 + "}"),
    ]:
        claude.script(unusable, reply("Done"))

        workflow = start(system)

        assert (workflow.output, workflow.calls, shop.ran) == ("Done", [], []), unusable
        assert len(system.messages(workflow.workflow_id)) == 2


def test_a_call_id_that_was_already_answered_is_not_run_again(system, shop, claude):
    same = reply(lookup())
    claude.respond = lambda request: same

    workflow = start(system)

    assert "Its tool calls were malformed" in workflow.error
    assert shop.ran == [("lookup", "A-100")]


def test_a_final_stop_fails_the_workflow_with_its_cause_and_runs_nothing(system, shop, claude):
    for reason, cause in {
        "refusal": "The model refused",
        "model_context_window_exceeded": "outgrew the model's context window",
        "server_timeout": "a reason that hitl does not know",
        "invented_next_year": "a reason that hitl does not know",
    }.items():
        claude.script(costing(100, lookup(), stop_reason=reason))

        workflow = start(system)

        assert (workflow.status, workflow.calls, shop.ran) == ("FAILED", [], [])
        assert cause in workflow.error
        assert reason in workflow.error
        assert workflow.cumulative_tokens.input == 100


def test_a_refusals_details_are_recorded(system, claude):
    details = {"type": "refusal", "category": "cyber", "explanation": "Not this."}
    claude.script(reply(stop_reason="refusal", stop_details=details))

    workflow = start(system)

    assert '"explanation":"Not this."' in workflow.error
    assert events(system, workflow, "workflow.failed")[0].data["error"] == workflow.error
