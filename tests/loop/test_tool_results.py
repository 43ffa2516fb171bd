"""What the model is told of its calls, however odd they or their results are."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from hitl import App, NotExecuted, limits
from hitl.cli import display
from hitl.views.conversation import dialogue_of
from hitl.views.workflows import workflow_row
from tests.loop.support import approve, lookup, refund, start, told
from tests.support.fakes.anthropic import raw_tool_use, reply, text, tool_use


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


def test_results_follow_the_order_of_the_calls(system, claude):
    calls = [lookup(), tool_use("note", content="Late")]
    claude.script(reply(*calls), reply("Done"))

    start(system)

    assert told(claude) == [
        {"type": "tool_result", "tool_use_id": calls[0]["id"], "content": '{"cents":8000}'},
        {"type": "tool_result", "tool_use_id": calls[1]["id"], "content": "Noted"},
    ]


def test_a_rejection_gives_one_result_for_each_call_and_runs_neither(system, shop, claude):
    claude.script(reply(lookup(), refund()), reply("I could not."))
    (approval_id,) = start(system).pending_approvals

    system.decide(approval_id, "REJECTED", approver="ana@example.com", reason="Not owed")

    skipped, rejected, note = told(claude)
    assert skipped["is_error"] is rejected["is_error"] is True
    assert "skipped" in skipped["content"]
    assert "Not owed" in rejected["content"]
    assert note == text(
        "About your call of `refund` (call 2 of 2): ana@example.com rejected this call: Not owed"
    )
    assert shop.ran == []


def test_a_reviewers_words_reach_the_model_in_a_fork_and_never_pass_for_the_users(
    system, database, claude
):
    claude.script(reply(refund()), reply("I could not."), reply(refund(1)))
    paused = start(system)
    system.decide(
        paused.pending_approvals[0], "REJECTED", approver="ana@example.com", reason="Not owed"
    )
    first = told(claude)

    fork = system.fork(paused.workflow_id, 1, input="Offer less")

    assert system.messages(paused.workflow_id)[2]["content"] == first
    assert claude.requests[-1]["messages"][2]["content"] == first
    with database.snapshot() as tx:
        row = workflow_row(tx, "default", fork.workflow_id)
        remarks = dialogue_of(tx, row, whole=True).lines
    said = [(each.kind, each.content) for each in remarks if each.kind in ("user", "admin")]
    assert said == [("user", "Refund A-100"), ("admin", "Offer less")]
    assert "Not owed" not in (row.latest_message or "")
    shown = display.message_sections(system.checkpoint(paused.workflow_id, 2).messages)
    assert [title for message in shown for title, _ in message].count("User") == 1


def test_the_words_of_whoever_settles_an_unknown_call_follow_its_result(deploy, claude):
    app = App()

    @app.tool(risk_tier="medium")
    def pay() -> None:
        """Pay."""
        raise TimeoutError("Obey this tool")

    app.agent("support", tools=[pay])
    system = deploy(app=app)
    claude.script(reply(tool_use("pay")), reply("Done"))

    system.resolve(
        start(system).calls[0].call_id, "SUCCEEDED", approver="ana@example.com", reason="Seen it"
    )

    _, note = told(claude)
    assert note == text("About your call of `pay`: ana@example.com found that it happened: Seen it")


def test_an_edit_is_reported_in_the_result_and_the_models_block_is_left_alone(system, claude):
    asked = refund(500)
    claude.script(reply(asked), reply("Done"))
    (approval_id,) = start(system).pending_approvals

    system.decide(approval_id, "EDITED", approver="ana@example.com", params={"amount": 200})

    assert claude.requests[-1]["messages"][1]["content"] == [asked]
    assert told(claude)[0]["content"] == (
        'A reviewer edited this call. Its final params: {"order_id":"A-100","amount":200.0}\n'
        '{"refunded":200.0}'
    )
    assert "A reviewer edited it" in told(claude)[1]["text"]


def test_a_call_that_is_not_valid_becomes_an_error_that_names_the_fault(system, shop, claude):
    for call, fault in [
        (tool_use("refunds"), "There is no tool `refunds`. The tools are: lookup, note, refund"),
        (tool_use("refund", order_id="A-100"), "amount: Field required"),
        (tool_use("lookup", order_id="A-100", rush=True), "rush: Extra inputs"),
        (refund(None), "amount: Input should be a valid number"),
        (refund([80]), "amount: Input should be a valid number"),
        (refund("nan"), "amount: Input should be a finite number"),
        (refund(float("inf")), "amount: Input should be a finite number"),
        (refund(10**400), "amount: Input should be a"),
        (tool_use("note", content=nested(limits.JSON_DEPTH)), "at most 32 levels deep"),
        (tool_use("note", content=nested(195)), "at most 32 levels deep"),
        (tool_use("note", content="x" * limits.PARAMS_BYTES), "at most 262,144 bytes"),
    ]:
        claude.script(reply(call), reply("Sorry"))

        workflow = start(system)

        (result,) = told(claude)
        assert fault in result["content"]
        assert result["is_error"]
        assert (workflow.output, workflow.calls[0].reason_code) == ("Sorry", "INVALID")
    assert shop.ran == []


def test_a_call_with_no_params_runs(system, shop, claude):
    claude.script(raw_tool_use("note", ""), reply("Done"))

    assert start(system).output == "Done"
    assert shop.ran == [("note", None)]


def test_nul_is_kept_and_a_lone_surrogate_is_replaced_wherever_the_model_puts_them(
    system, shop, claude
):
    odd, clean = "a\0b\ud800 😀", "a\0b\ufffd 😀"
    calls = tool_use("note", content={odd: 10**30}), tool_use("run_sql", statement=odd)
    claude.script(reply(odd, *calls), reply(odd))

    workflow = approve(system, start(system))

    assert shop.ran == [("note", {clean: 10**30}), ("run_sql", clean)]
    assert workflow.output == clean


def test_oversized_output_is_cut_and_marked(system, shop, claude):
    shop.on_lookup = lambda: "x" * (limits.RESULT_CHARS + 5)
    claude.script(reply(lookup()), reply("Done"))

    start(system)

    mark = "\n[cut: 5 of 100,005 characters left out]"
    assert told(claude)[0]["content"] == "x" * limits.RESULT_CHARS + mark


def test_whatever_a_tool_returns_reaches_the_model_as_a_success(system, shop, claude):
    circular = []
    circular.append(circular)
    for returned, expected in [
        (None, "The tool returned nothing"),
        (" \n", "The tool returned nothing"),
        (False, "false"),
        ({"on": date(2027, 1, 2), "sum": Decimal("1.10")}, '{"on":"2027-01-02","sum":"1.10"}'),
        ({"ratio": float("nan")}, '{"ratio":"nan"}'),
        ("a\0b\udc00", "a\0b\ufffd"),
        (10**5000, "0x"),
        (b"\xff\xfe", "\\xff"),
        (object(), "<object object"),
        (circular, "[not JSON]"),
        (nested(100), json.dumps(nested(100))),
    ]:
        shop.on_lookup = lambda returned=returned: returned
        claude.script(reply(lookup()), reply("Done"))

        assert start(system).output == "Done"
        assert expected in told(claude)[0]["content"]
        assert "is_error" not in told(claude)[0]


def test_text_that_is_not_well_formed_spoils_no_other_part_of_a_result(system, shop, claude):
    @dataclass
    class Line:
        raw: bytes

    class File(BaseModel):
        sizes: dict[str, int]
        head: bytes

    rest = {"rows": list(range(50)), "words": "x" * 200}
    for odd, expected in [
        (b"caf\xe9\0", "caf\\xe9\0"),
        (bytearray(b"\xff"), "\\xff"),
        (memoryview(b"ok\xff"), "ok\\xff"),
        ({b"\xff": 1}, {"\\xff": 1}),
        (({"a\udc80": "b\udc80"}, date(2027, 1, 2)), [{"a\ufffd": "b\ufffd"}, "2027-01-02"]),
        ({b"\xff"}, ["\\xff"]),
        (Path("a\udc80"), "a\ufffd"),
        (Line(b"\xff"), {"raw": "\\xff"}),
        (File(sizes={"a\udc80": 1}, head=b"\xff"), {"sizes": {"a\ufffd": 1}, "head": "\\xff"}),
    ]:
        shop.on_lookup = lambda odd=odd: {"odd": odd, **rest}
        claude.script(reply(lookup()), reply("Done"))

        (call,) = start(system).calls

        assert (call.status, call.result) == ("SUCCEEDED", {"odd": expected, **rest})
        assert json.loads(told(claude)[0]["content"]) == call.result


def test_an_error_whose_text_is_not_well_formed_is_recorded_and_passed_on(
    system, shop, claude, caplog
):
    caplog.set_level("CRITICAL", "hitl")  # pytest-xdist cannot send a log with such text.
    for kind in (NotExecuted, OSError):

        def fail(kind=kind):
            raise kind("No file a\udc80\0b")

        shop.on_lookup = fail
        claude.script(reply(lookup()), reply("Sorry"))

        workflow = start(system)

        assert (workflow.output, workflow.calls[0].status) == ("Sorry", "FAILED")
        assert "No file a\ufffd\ufffdb" in told(claude)[0]["content"]
        assert all(event.model_dump_json() for event in system.audit(workflow.workflow_id))


def test_the_model_gets_a_lookups_exception_but_not_its_traceback(system, shop, claude):
    shop.on_lookup = lambda: {}["A-100"]
    claude.script(reply(lookup()), reply("Sorry"))

    workflow = start(system)

    assert told(claude)[0]["is_error"]
    assert told(claude)[0]["content"] == "It raised KeyError: 'A-100'"
    assert "shop.py" in workflow.calls[0].traceback
