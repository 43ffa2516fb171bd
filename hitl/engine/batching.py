"""The commits by which a turn joins a batch, and gets its outcome. Between them no worker waits."""

from datetime import timedelta

from hitl import jobs
from hitl.engine.converse import Question
from hitl.engine.core import Engine
from hitl.jobs.queueing import FRESH
from hitl.store.tables import JobRow
from hitl.store.tx import Tx
from hitl.workflows import batched
from hitl.workflows import records as workflows

# An outcome wakes the job. This is for a batch that nobody polls any more.
_LOOK_AGAIN = timedelta(hours=1)
_WAITING = "Its turn is in a batch, which may take up to 24 hours."


def queue(engine: Engine, question: Question, request: batched.Json, setback: str = "") -> None:
    """`setback` is why the previous try gave no reply."""
    with engine.lock(workflows.keyed(question.workflow.key)) as locked:
        _park(locked.tx, question.job, _LOOK_AGAIN, f"{setback} {_WAITING}".strip())
        tries = question.batched.tries + 1 if question.batched else 1
        batched.add(locked.tx, question.workflow.key, request, tries)


def keep_waiting(engine: Engine, question: Question) -> None:
    with engine.lock(workflows.keyed(question.workflow.key)) as locked:
        # An outcome that came while this worker held the job could not wake it.
        turn = batched.of(locked.tx, question.workflow.key)
        delay = timedelta(0) if turn and turn.packed_outcome else _LOOK_AGAIN
        _park(locked.tx, question.job, delay, question.job.error)


def conclude(engine: Engine, workflow_key: int, custom_id: str, outcome: batched.Json) -> None:
    with engine.lock(workflows.keyed(workflow_key)) as locked:
        if batched.conclude(locked.tx, custom_id, outcome):
            its_job = (JobRow.kind == jobs.Kind.ASK_MODEL) & (JobRow.key == str(workflow_key))
            jobs.wake(locked.tx, its_job)


def schedule(tx: Tx) -> None:
    """For the sweep, so that the turns of one period go together."""
    if batched.any_unsent(tx):
        jobs.ensure(tx, jobs.Kind.SUBMIT_BATCH, "next")


def _park(tx: Tx, job: JobRow, delay: timedelta, why: str | None) -> None:
    jobs.release(tx, job, delay, **FRESH | {"error": why})
