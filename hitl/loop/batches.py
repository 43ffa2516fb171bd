"""The jobs that send waiting turns as one batch, and that collect its results."""

from datetime import timedelta

from hitl import jobs
from hitl.engine import Engine, batching
from hitl.jobs.queueing import FRESH
from hitl.loop.batches_api import Batches, failure, setback
from hitl.loop.model import Unanswerable, within_patience
from hitl.store.tables import BatchedTurnRow, JobRow
from hitl.telemetry import log
from hitl.workflows import batched

# The API takes 100,000 and 256 MB. These keep a worker's memory, and a repeat's cost, small.
MOST_TURNS = 1000
MOST_BYTES = 32 * 1024 * 1024
_SLOWEST_POLL = timedelta(minutes=1)
# One request can bring these on a whole submission.
_SPLIT_ON = {400, 413, 422}


def submit(engine: Engine, api: Batches, job: JobRow) -> None:
    """After a crash in between, the turns are sent again. Only the recorded batch is ever read."""
    with engine.database.transaction() as tx:
        turns = batched.unsent(tx, MOST_TURNS, MOST_BYTES)
    if turns:
        _send(engine, api, job, turns)
    with engine.database.transaction() as tx:
        if len(turns) == MOST_TURNS or sum(turn.size for turn in turns) >= MOST_BYTES:
            jobs.release(tx, job, timedelta(0), **FRESH)
        else:
            jobs.finish(tx, job)


def _send(engine: Engine, api: Batches, job: JobRow, turns: list[BatchedTurnRow]) -> None:
    """Halves a batch that is refused for its content, until the request at fault is alone."""
    try:
        with within_patience(job):
            batch_id = api.submit({t.custom_id: batched.unpack(t.packed_request) for t in turns})
    except Unanswerable as error:
        if len(turns) == 1 or getattr(error.__cause__, "status_code", None) not in _SPLIT_ON:
            _fail(engine, turns, error)
            return
    else:
        log.info("batch.submitted", batch_id=batch_id, turns=len(turns))
        with engine.database.transaction() as tx:
            jobs.check(tx, job)
            batched.mark_sent(tx, [turn.custom_id for turn in turns], batch_id)
            first_look = tx.now + min(engine.database.sweep, _SLOWEST_POLL)
            jobs.enqueue(tx, jobs.Kind.POLL_BATCH, batch_id, due_at=first_look)
        return
    half = len(turns) // 2
    _send(engine, api, job, turns[:half])
    _send(engine, api, job, turns[half:])


def _fail(engine: Engine, turns: list[BatchedTurnRow], error: Unanswerable) -> None:
    detail = error.detail
    if len(turns) > 1 and error.__cause__:  # The API's words may quote another tenant's request.
        log.warning("batch.refused", turns=len(turns), error=str(error))
        detail = "That was about a whole batch. The worker's log has more, as `batch.refused`."
    for turn in turns:
        batching.conclude(engine, turn.workflow_key, turn.custom_id, failure(error.cause, detail))


def poll(engine: Engine, api: Batches, job: JobRow) -> None:
    with engine.database.transaction() as tx:
        awaited = batched.awaited_from(tx, job.key)
        age = batched.age_of(tx, job.key)
    for_the_rest = setback(f"Batch {job.key} had no result for this turn.")
    try:
        with within_patience(job):
            if awaited and not api.has_ended(job.key):
                with engine.database.transaction() as tx:
                    delay = min(max(age, engine.database.sweep), _SLOWEST_POLL)
                    jobs.release(tx, job, delay, **FRESH)
                return
            for custom_id, outcome in api.outcomes(job.key) if awaited else ():
                if key := awaited.pop(custom_id, None):
                    batching.conclude(engine, key, custom_id, outcome)
    except Unanswerable as error:
        for_the_rest = failure(error.cause, f"{error.detail} That was about batch {job.key}.")
    for custom_id, key in awaited.items():
        batching.conclude(engine, key, custom_id, for_the_rest)
    with engine.database.transaction() as tx:
        jobs.finish(tx, job)
