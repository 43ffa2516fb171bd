"""Turns that go through the Message Batches API."""

from dataclasses import replace
from datetime import timedelta

import anthropic
import pytest
import sqlalchemy as sa

from hitl.embedded.fake_anthropic import messages_server
from hitl.loop import BatchesClient, ClaudeClient, batches
from hitl.loop.turn import MAX_BATCH_TRIES
from hitl.runtime.sweep import sweep
from hitl.store.tables import BatchedTurnRow, JobRow
from hitl.testing.harness import InlineJobs
from tests.docs import pages
from tests.loop.support import approve, costing, events, lookup, refund, start
from tests.support.fakes.anthropic import SPEND_LIMITS, ApiError, Dropped, reply, thinking
from tests.support.fakes.anthropic_batches import Batch, Unanswered
from tests.support.fakes.anthropic_rules import require
from tests.support.fakes.faults import HttpError


@pytest.fixture
def deploy_batching(deploy, claude):
    def deployed(client=None, **options):
        h = deploy(batch=True, **options)
        worker = replace(h._worker, batches=BatchesClient(ClaudeClient(client or claude.client())))
        h._jobs = InlineJobs(worker, h._clock)
        return h

    return deployed


@pytest.fixture
def h(deploy_batching):
    return deploy_batching()


def submit(h):
    sweep(h._engine, {})
    h.advance("0s")


def answer(h, claude, *steps):
    """Sends what waits, and has the batch end with these."""
    submit(h)
    claude.script(*steps)
    claude.end(claude.batches[-1])
    h.advance("1m")


def now(h, workflow):
    return h.workflow(workflow.workflow_id)


def rows(database, table):
    with database.transaction() as tx:
        return tx.all(sa.select(table))


def test_many_workflows_share_a_batch_and_each_gets_its_own_reply(h, claude, database):
    claude.respond = lambda request: costing(100, request["messages"][0]["content"][0]["text"])
    workflows = [h.start("support", f"Order {number}") for number in range(3)]

    answer(h, claude)

    assert [len(batch.items) for batch in claude.batches] == [3]
    assert [now(h, each).output for each in workflows] == ["Order 0", "Order 1", "Order 2"]
    assert now(h, workflows[0]).cumulative_tokens.input == 100
    assert rows(database, JobRow) == rows(database, BatchedTurnRow) == []


def test_nothing_is_held_while_a_batch_is_open_and_polls_slow_to_a_minute(h, claude, database):
    workflow = start(h)
    submit(h)
    (batch,) = claude.batches
    h.advance("4s")
    assert batch.looks == 0
    h.advance("2s")
    assert batch.looks == 1

    h.advance("5m")
    before = batch.looks
    h.advance("10m")

    assert batch.looks - before == 10
    assert [job.leased_until for job in rows(database, JobRow)] == [None, None]
    assert now(h, workflow).status == "RUNNING"
    assert "in a batch" in now(h, workflow).delay_reason


def test_the_gate_is_the_same(h, claude, shop):
    workflow = start(h)
    answer(h, claude, reply(lookup(), refund()))
    assert (now(h, workflow).status, shop.ran) == ("PAUSED_FOR_APPROVAL", [])

    approve(h, now(h, workflow))
    answer(h, claude, reply("Done"))

    assert shop.ran == [("lookup", "A-100"), ("refund", 80)]
    assert (now(h, workflow).output, len(claude.batches)) == ("Done", 2)


def test_a_message_sent_meanwhile_follows_the_reply(h, claude):
    workflow = start(h)
    submit(h)
    h.send(workflow.workflow_id, "And A-200")
    h.advance("2h")
    answer(h, claude, reply("First"))
    answer(h, claude, reply("Second"))

    said = [message["content"][0]["text"] for message in h.messages(workflow.workflow_id)]
    assert said == ["Refund A-100", "First", "And A-200", "Second"]
    assert len(claude.batches) == 2


def test_a_cancelled_workflow_is_not_sent_or_its_reply_is_dropped(h, claude, shop, database):
    sent, kept = start(h), start(h)
    submit(h)
    unsent = start(h)
    for each in (sent, unsent):
        h.cancel(each.workflow_id)

    answer(h, claude, reply(lookup()), reply("Done"))

    assert (len(claude.batches), shop.ran, now(h, kept).output) == (1, [], "Done")
    assert rows(database, JobRow) == rows(database, BatchedTurnRow) == []


@pytest.mark.parametrize("setback", [Unanswered("expired"), Unanswered(None), HttpError(529)])
def test_an_item_that_may_do_better_is_tried_again_and_then_fails(h, claude, setback):
    lucky, unlucky = start(h), start(h)
    claude.respond = lambda request: setback
    answer(h, claude)
    answer(h, claude, reply("Done"))
    for _ in range(MAX_BATCH_TRIES - 2):
        answer(h, claude)

    assert now(h, lucky).output == "Done"
    assert now(h, unlucky).status == "FAILED"
    assert claude.batches[-1].id in now(h, unlucky).error
    assert len(claude.batches) == MAX_BATCH_TRIES


@pytest.mark.parametrize(
    ("step", "cause"),
    [(Unanswered("canceled"), "was cancelled"), (HttpError(400), "invalid_request_error")],
)
def test_a_cancelled_or_invalid_item_fails_alone_and_can_be_retried(h, claude, step, cause):
    workflow, other = start(h), start(h)
    answer(h, claude, step, reply("Done"))
    assert cause in now(h, workflow).error
    assert now(h, other).output == "Done"

    h.retry(workflow.workflow_id)
    answer(h, claude, reply("Now done"))

    assert now(h, workflow).output == "Now done"


def test_a_busy_api_is_waited_for_and_a_refusal_fails_the_turns(h, claude):
    workflow = start(h)
    claude.batch_faults.extend([HttpError(429, retry_after=30), HttpError(401)])
    submit(h)
    h.advance("29s")
    assert now(h, workflow).status == "RUNNING"

    h.advance("2s")

    assert "authentication_error" in now(h, workflow).error


@pytest.fixture
def refusing(monkeypatch):
    """Has the API refuse any batch with a certain text in it, and quote that."""

    def refuse(text, status):
        def of(body, accept=Batch.of):
            require(text not in repr(body), f"cannot take {text}", status)
            return accept(body)

        monkeypatch.setattr(Batch, "of", of)

    return refuse


@pytest.mark.parametrize(("status", "spoilt"), [(400, 3), (413, 3), (400, 0)])
def test_a_request_that_spoils_a_submission_fails_alone(h, claude, refusing, status, spoilt):
    refusing(f"Order {spoilt}", status)
    claude.respond = lambda request: reply("Done")
    workflows = [h.start("support", f"Order {number}") for number in range(5)]

    submit(h)
    for batch in claude.batches:
        claude.end(batch)
    h.advance("1m")

    assert f"cannot take Order {spoilt}" in now(h, workflows.pop(spoilt)).error
    assert [now(h, each).output for each in workflows] == ["Done"] * 4
    assert sum(len(batch.items) for batch in claude.batches) == 4
    claude.refused.clear()


def test_several_requests_with_the_same_fault_fail_no_others(h, claude, monkeypatch):
    def of(body, accept=Batch.of):
        require("Spoilt" not in repr(body), "requests.0.params.messages.0: not allowed")
        return accept(body)

    monkeypatch.setattr(Batch, "of", of)
    for text in ("Spoilt", "Fine", "Spoilt", "Fine", "Spoilt"):
        h.start("support", text)

    submit(h)

    assert sum(len(batch.items) for batch in claude.batches) == 2
    claude.refused.clear()


@pytest.mark.parametrize(
    ("fault", "requests", "cause"),
    [
        (SPEND_LIMITS[0], 1, "spend limit"),
        (SPEND_LIMITS[-1], 1, "credit balance is too low"),
        (ApiError(400, code="organization_on_hold"), 1, "organization_on_hold"),
        (ApiError(400, message="Words never seen before"), 4, "invalid_request_error"),
    ],
)
def test_a_refusal_of_the_whole_account_does_not_split_a_batch(h, claude, fault, requests, cause):
    workflows = [start(h) for _ in range(6)]
    claude.batch_faults.extend([fault] * 20)

    submit(h)

    assert 20 - len(claude.batch_faults) == requests
    assert all(cause in now(h, each).error for each in workflows)


def test_an_item_over_the_spend_limit_is_not_tried_again(h, claude):
    workflow = start(h)

    answer(h, claude, SPEND_LIMITS[0])

    assert "has reached its spend limit" in now(h, workflow).error


def test_an_item_whose_thinking_is_refused_goes_in_the_next_batch_without_it(h, claude):
    workflow = start(h)
    answer(h, claude, reply(thinking("One."), lookup()))
    answer(h, claude, ApiError(400, message="Invalid signature in thinking block"))

    answer(h, claude, reply("Done"))

    assert now(h, workflow).output == "Done"
    assert [each["type"] for each in claude.requests[-1]["messages"][1]["content"]] == ["tool_use"]


def test_a_refusal_of_many_turns_quotes_none_of_them(h, claude, refusing):
    refusing("Order 0", 403)
    workflows = [h.start("support", f"Order {number}") for number in range(2)]

    submit(h)

    for error in (now(h, each).error for each in workflows):
        assert "permission_error" in error and "Order 0" not in error
    assert len(claude.refused) == 1
    claude.refused.clear()


def test_a_batch_whose_answer_was_lost_is_sent_again_and_only_one_counts(h, claude, shop):
    workflow = start(h)
    claude.batch_faults.append(Dropped())
    claude.respond = lambda request: reply(lookup())
    submit(h)
    h.advance("3s")
    for batch in claude.batches:
        claude.end(batch)

    h.advance("1m")

    assert [batch.looks > 0 for batch in claude.batches] == [False, True]
    assert (len(now(h, workflow).calls), shop.ran) == (1, [("lookup", "A-100")])


def test_results_that_break_off_are_read_again_and_none_is_applied_twice(h, claude):
    workflows = [start(h), start(h)]
    claude.respond = lambda request: reply("Done")
    submit(h)
    claude.batch_faults.extend([None, None, Dropped()])

    answer(h, claude)

    assert not claude.batch_faults
    assert [len(events(h, each, "checkpoint.saved")) for each in workflows] == [1, 1]
    assert len(claude.batches) == 1


def test_a_batch_that_never_ends_is_given_up(h, claude, database):
    workflow = start(h)
    submit(h)
    h._clock.move_to(h._clock.now() + timedelta(hours=33))
    h.advance("1m")

    answer(h, claude, reply("Done"))

    assert (now(h, workflow).output, len(claude.batches)) == ("Done", 2)
    assert rows(database, JobRow) == []


@pytest.mark.parametrize(("limit", "value", "sizes"), [("TURNS", 2, [2, 1]), ("BYTES", 1, [1] * 3)])
def test_what_does_not_fit_goes_in_the_next_batch(h, claude, monkeypatch, limit, value, sizes):
    monkeypatch.setattr(batches, f"MOST_{limit}", value)
    for _ in range(3):
        start(h)

    submit(h)

    assert [len(batch.items) for batch in claude.batches] == sizes


def test_the_stand_in_model_answers_batches(deploy_batching):
    with messages_server(lambda request: reply("Done")) as url:
        h = deploy_batching(anthropic.Anthropic(base_url=url, api_key="none", max_retries=0))
        workflow = start(h)
        submit(h)
        h.advance("1m")

    assert now(h, workflow).output == "Done"


def test_the_harness_answers_a_batch_agent_at_once(deploy, claude):
    claude.script(reply("Done"))

    assert start(deploy(batch=True)).output == "Done"


def test_the_pages_example_is_batched_and_its_figures_are_those_in_force(deploy_batching, claude):
    section = "docs/guides/agents.md#message-batches"
    (example,) = pages.blocks(section, "python")
    names = {}
    exec(example, names)
    h = deploy_batching(app=names["app"])
    workflow = h.start("auditor", "Check invoice 7")

    answer(h, claude, reply("In order"))

    assert now(h, workflow).output == "In order"
    page = " ".join(pages.read(section).split())
    assert f"{batches.MOST_TURNS:,} turns or {batches.MOST_BYTES >> 20} MB" in page
    assert f"{MAX_BATCH_TRIES} batches in all" in page


def test_a_fork_asks_the_model_directly(h, claude, database):
    parent = start(h)
    answer(h, claude, reply("Batched"))
    claude.script(reply("At once"))

    assert h.fork(parent.workflow_id, 1, input="Again").output == "At once"
    assert (len(claude.batches), rows(database, BatchedTurnRow)) == (1, [])
