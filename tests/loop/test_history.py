"""Checkpoints, and the transcript that they point into."""

import hashlib

import sqlalchemy as sa

from hitl import views
from hitl.store.tables import MessageRow, PinnedAgentRow
from tests.loop.support import approve, costing, events, lookup, refund, start
from tests.support.fakes.anthropic import raw_tool_use, reply


def stored(database):
    with database.transaction() as tx:
        rows = tx.all(sa.select(MessageRow).order_by(MessageRow.position))
    return [bytes(row.packed) for row in rows]


def test_there_is_a_checkpoint_after_every_reply_and_every_tool_turn(deploy, database, claude):
    claude.script(costing(100, lookup()), costing(200, refund()), costing(300, "Done"))
    system = deploy(tenant="acme")

    workflow = approve(system, start(system))

    with database.snapshot() as tx:
        saved = [views.get_checkpoint(tx, "acme", workflow.workflow_id, n) for n in range(1, 6)]
    assert [
        (
            each.status,
            each.cumulative_tokens.input,
            each.cumulative_tokens.output,
            [call.tool for call in each.pending_tool_calls],
        )
        for each in saved
    ] == [
        ("RUNNING", 100, 10, ["lookup"]),
        ("RUNNING", 100, 10, []),
        ("PAUSED_FOR_APPROVAL", 300, 30, ["refund"]),
        ("RUNNING", 300, 30, []),
        ("COMPLETED", 600, 60, []),
    ]
    everything = system.messages(workflow.workflow_id)
    assert [each.messages for each in saved] == [everything[:count] for count in range(2, 7)]
    assert {each.tenant for each in saved} == {"acme"}
    audited = [each.data["checkpoint_id"] for each in events(system, workflow, "checkpoint.saved")]
    assert (audited, workflow.checkpoint_id) == ([1, 2, 3, 4, 5], 5)


def test_cached_tokens_count_as_input(system, claude):
    cached = {"cache_read_input_tokens": 900, "cache_creation_input_tokens": 90}
    claude.script(reply("Done", usage={"input_tokens": 10, "output_tokens": 7} | cached))

    workflow = start(system)

    assert workflow.cumulative_tokens.model_dump() == {"input": 1000, "output": 7}
    (saved,) = events(system, workflow, "checkpoint.saved")
    assert saved.data["tokens"] == {"input": 1000, "output": 7, "cache_read": 900}
    assert saved.model == "claude-sonnet-5-6"


def test_each_message_is_stored_once_and_never_rewritten(system, database, claude):
    claude.script(reply(refund()), reply("Done"), reply("Welcome"))
    paused = start(system)
    before = stored(database)

    system.decide(
        paused.pending_approvals[0], "EDITED", approver="ana@example.com", params={"amount": 1}
    )
    system.send(paused.workflow_id, "Thanks")

    after = stored(database)
    assert (after[:2], len(after)) == (before, 6)


def test_a_message_is_compressed_against_those_before_it(system, database, shop, claude):
    order = "".join(hashlib.sha256(bytes([n])).hexdigest() for n in range(200))
    shop.on_lookup = lambda: order
    claude.script(reply(lookup()), reply(lookup()), reply("Done"))

    start(system)

    sizes = [len(packed) for packed in stored(database)]
    assert sizes[2] < len(order) * 0.6
    assert sizes[4] < 200
    assert claude.requests[-1]["messages"][4]["content"][0]["content"] == order


def test_a_block_and_a_field_that_the_sdk_does_not_know_are_kept_verbatim(system, claude):
    blocks = [{"type": "hologram", "frames": [1, None]}, {"type": "text", "text": "Hi", "mood": 3}]
    claude.script(reply(*blocks))

    workflow = start(system)

    assert system.messages(workflow.workflow_id)[1]["content"] == blocks
    assert workflow.output == "Hi"


def test_the_deepest_params_that_are_kept_can_be_read_and_sent_back(system, database, claude):
    claude.script(raw_tool_use("note", '{"content": ' + "[" * 197 + "]" * 197 + "}"), reply("Done"))

    workflow = start(system)

    with database.snapshot() as tx:
        saved = views.get_checkpoint(tx, "default", workflow.workflow_id, 1).model_dump(mode="json")
    assert workflow.calls[0].reason_code == "INVALID"
    assert saved["messages"] == claude.requests[-1]["messages"][:2]


def test_an_agents_definition_is_stored_once_for_all_its_workflows(deploy, database, claude):
    claude.respond = lambda request: reply("Done")
    for system in (deploy(), deploy(), deploy(system="Be brief.")):
        start(system)

    with database.transaction() as tx:
        assert len(tx.all(sa.select(PinnedAgentRow))) == 2
