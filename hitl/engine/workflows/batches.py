"""The commits by which a turn joins a batch, and gets its outcome. Between them no worker waits."""

from datetime import timedelta

from hitl import jobs
from hitl.engine.core import Engine
from hitl.engine.workflows.model_turn import ModelRequest
from hitl.jobs.queue import FRESH
from hitl.records import batched_turns, workflows
from hitl.store.tables import JobRow
from hitl.store.transaction import Tx

# An outcome wakes the job. This is for a batch that nobody polls any more.
_LOOK_AGAIN = timedelta(hours=1)
_WAITING = "Its turn is in a batch, which may take up to 24 hours."


def queue(
    engine: Engine, question: ModelRequest, request: batched_turns.Json, setback: str = ""
) -> None:
    """`setback` is why the previous try gave no reply."""
    with engine.lock(workflows.by_key(question.workflow.key)) as locked:
        _park(locked.tx, question.job, _LOOK_AGAIN, f"{setback} {_WAITING}".strip())
        tries = question.batched.tries + 1 if question.batched else 1
        batched_turns.add(locked.tx, question.workflow.key, request, tries)


def keep_waiting(engine: Engine, question: ModelRequest) -> None:
    with engine.lock(workflows.by_key(question.workflow.key)) as locked:
        # An outcome that came while this worker held the job could not wake it.
        turn = batched_turns.of(locked.tx, question.workflow.key)
        delay = timedelta(0) if turn and turn.packed_outcome else _LOOK_AGAIN
        _park(locked.tx, question.job, delay, question.job.error)


def store_outcome(
    engine: Engine, workflow_key: int, custom_id: str, outcome: batched_turns.Json
) -> None:
    with engine.lock(workflows.by_key(workflow_key)) as locked:
        if batched_turns.store_outcome(locked.tx, custom_id, outcome):
            its_job = (JobRow.kind == jobs.Kind.ASK_MODEL) & (JobRow.key == str(workflow_key))
            jobs.wake(locked.tx, its_job)


def schedule(tx: Tx) -> None:
    """For the sweep, so that the turns of one period go together."""
    if batched_turns.any_unsent(tx):
        jobs.ensure(tx, jobs.Kind.SUBMIT_BATCH, "next")


def _park(tx: Tx, job: JobRow, delay: timedelta, why: str | None) -> None:
    jobs.release(tx, job, delay, **FRESH | {"error": why})
