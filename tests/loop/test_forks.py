"""What the model is sent for a fork. `deploy` fails the test if the strict fake refuses any."""

import pytest

from hitl.records import forks
from tests.loop.support import approve, lookup, refund, start, told
from tests.support.fakes.anthropic import redacted_thinking, reply, text, thinking
from tests.support.fakes.anthropic_rules import MODELS

OTHER_MODEL = next(each for each in MODELS if each != "claude-sonnet-5-6")


def thoughts(sent):
    blocks = (block for message in sent["messages"] for block in message["content"])
    return [block for block in blocks if block["type"] in forks.THINKING]


@pytest.fixture
def parent(system, claude):
    claude.script(
        reply(thinking("Look first"), redacted_thinking(), lookup()),
        reply(thinking(), "Refunding", refund()),
        reply(thinking("All done"), "Done"),
    )
    workflow_id = approve(system, start(system)).workflow_id
    claude.respond = lambda request: reply(thinking("Afresh"), "Forked")
    return workflow_id


def with_a_new_tool(shop):
    app = shop.app()

    @app.tool(risk_tier="low")
    def stock(item: str) -> int:
        """Count what is left."""

    del app.agents["support"]
    app.agent("support", system="Deployed since.", tools=app.tools.values())
    return app


def test_with_nothing_changed_the_request_is_the_parents_even_after_a_deploy(
    parent, deploy, shop, claude
):
    theirs = claude.requests[2]
    system = deploy(app=with_a_new_tool(shop))

    for number in (3, 4):
        assert system.fork(parent, number).output == "Forked"
        assert claude.requests[-1] == theirs and len(thoughts(theirs)) == 3


@pytest.mark.parametrize("change", ["system", "model", "tools"])
def test_a_change_drops_the_copied_thinking_and_keeps_the_forks_own(
    parent, deploy, shop, claude, change
):
    system, theirs = deploy(app=with_a_new_tool(shop)), claude.requests[0]
    options = {
        "system": {"system": "Be brief."},
        "model": {"model": OTHER_MODEL},
        "tools": {"current_tools": True},
    }[change]

    for number in range(1, 6):
        made = system.fork(parent, number, input="And now?", **options)

        sent = claude.requests[-1]
        assert (made.output, thoughts(sent)) == ("Forked", [])
        assert [key for key in ("system", "model", "tools") if sent[key] != theirs[key]] == [change]
    assert made.forked_from.changed == ["input", change]
    system.fork(made.workflow_id, made.checkpoint_id, input="More")
    assert [each["thinking"] for each in thoughts(claude.requests[-1])] == ["Afresh"]


def test_the_api_would_refuse_the_thinking_that_is_dropped(parent, system, claude, monkeypatch):
    monkeypatch.setattr(forks, "THINKING", ())

    made = system.fork(parent, 2, system="Be brief.")

    assert "thinking.dropped" in [each.event for each in system.audit(made.workflow_id)]
    assert "bound to a different conversation" in str(claude.refused.pop())


def test_giving_what_the_parent_has_already_changes_nothing(parent, system, claude):
    same = {"system": "You help customers.", "model": "claude-sonnet-5-6", "current_tools": True}

    made = system.fork(parent, 5, input="Thanks", **same)

    assert (made.forked_from.changed, len(thoughts(claude.requests[-1]))) == (["input"], 4)


def test_an_empty_prompt_means_none(parent, system, claude):
    system.fork(parent, 2, system=" ")

    assert "system" not in claude.requests[-1]


def test_a_reply_of_nothing_but_thinking_leaves_no_empty_message(system, claude):
    claude.script(reply(thinking("Hm")), reply("Fine"))

    assert (
        system.fork(start(system).workflow_id, 1, input="Well?", system="Be brief.").output
        == "Fine"
    )


def test_a_pending_call_gets_a_result_that_the_api_takes(system, claude):
    claude.script(reply(thinking("Both"), lookup(), refund()), reply("Fine"))

    assert system.fork(start(system).workflow_id, 1, input="Never mind").output == "Fine"
    assert (told(claude), len(thoughts(claude.requests[-1]))) == ([text("Never mind")], 1)


def test_a_paused_reply_is_finished_before_the_input(system, claude):
    claude.script(reply("Searching", stop_reason="pause_turn"), *map(reply, ("A", "B", "C")))

    made = system.fork(start(system).workflow_id, 1, input="Hurry")

    last = [each["messages"][-1]["content"] for each in claude.requests[2:]]
    assert (last, made.output) == ([[text("Searching")], [text("Hurry")]], "C")


def test_a_fork_with_a_model_that_does_not_exist_fails_and_names_it(parent, system, claude):
    made = system.fork(parent, 2, model="claude-nonesuch")

    assert made.status == "FAILED" and "claude-nonesuch" in made.error
    claude.refused.pop()
