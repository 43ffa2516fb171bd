"""Requests to the Message Batches API. Like the others, they are retried by their jobs.

JOINED: The jobs that send waiting turns as one batch, and that collect its results.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from hitl import jobs
from hitl.engine import Engine
from hitl.engine.workflows import batches
from hitl.jobs.queue import FRESH
from hitl.logs import log
from hitl.loop.client import ClaudeClient, Json, fail_after_max_delays, reply_from_message
from hitl.loop.errors import PermanentModelError, RequestRefused, classify_error, parse_error_body
from hitl.records import batched_turns
from hitl.store.tables import BatchedTurnRow, JobRow

POLL_JOB = "poll_batch"
"""The kind of job that collects a batch's results. Its key is Anthropic's id for the batch."""


class BatchesClient:
    """Its methods raise `Postponed` or `Unanswerable`."""

    def __init__(self, claude: ClaudeClient) -> None:
        self._claude = claude

    def submit(self, requests: Mapping[str, Json]) -> str:
        items: Any = [{"custom_id": name, "params": body} for name, body in requests.items()]
        with self._claude.calling() as client:
            return client.messages.batches.create(requests=items).id

    def has_ended(self, batch_id: str) -> bool:
        with self._claude.calling() as client:
            return client.messages.batches.retrieve(batch_id).processing_status == "ended"

    def outcomes(self, batch_id: str) -> Iterator[tuple[str, Json]]:
        with self._claude.calling() as client:
            for line in client.messages.batches.results(batch_id):
                result: Any = line.to_dict(warnings=False)["result"]
                yield line.custom_id, _outcome_of(result, batch_id)


def retryable_outcome(why: str) -> Json:
    """The outcome of a turn that is worth another try."""
    return {"setback": why}


def failed_outcome(cause: str, detail: str) -> Json:
    return {"cause": cause, "detail": detail}


def _outcome_of(result: Json, batch_id: str) -> Json:
    match result:
        case {"type": "succeeded", "message": message} if reply := reply_from_message(message):
            return {"reply": vars(reply) | {"usage": asdict(reply.usage)}}
        case {"type": "errored", "error": {"error": {"type": _}} as body}:
            meaning = classify_error(parse_error_body(body), f"batch {batch_id}")
            if not isinstance(meaning, PermanentModelError):
                return retryable_outcome(f"{meaning}.")
            about_thinking = {"is_about_thinking": meaning.is_about_thinking}
            return failed_outcome(meaning.cause, meaning.detail) | about_thinking
        case {"type": "canceled"}:
            # Somebody meant that, so it is not undone unasked.
            return failed_outcome(
                "Its batch was cancelled", f"That was {batch_id}. A retry asks again."
            )
        case {"type": "expired"}:
            return retryable_outcome(f"Batch {batch_id} expired before it got to this turn.")
    return retryable_outcome(f"Batch {batch_id} gave a result that cannot be read.")


# The API takes 100,000 and 256 MB. These keep a worker's memory, and a repeat's cost, small.
MOST_TURNS = 1000
MOST_BYTES = 32 * 1024 * 1024
_SLOWEST_POLL = timedelta(minutes=1)


def submit(engine: Engine, api: BatchesClient, job: JobRow) -> None:
    """After a crash in between, the turns are sent again. Only the recorded batch is ever read."""
    with engine.database.transaction() as tx:
        turns = batched_turns.unsent(tx, MOST_TURNS, MOST_BYTES)
    if turns:
        _send(engine, api, job, turns)
    with engine.database.transaction() as tx:
        if len(turns) == MOST_TURNS or sum(turn.size for turn in turns) >= MOST_BYTES:
            jobs.release(tx, job, timedelta(0), **FRESH)
        else:
            jobs.finish(tx, job)


def _send(engine: Engine, api: BatchesClient, job: JobRow, turns: list[BatchedTurnRow]) -> None:
    """A batch that is refused for its content is halved, until the request at fault is alone.

    Not every refusal of the whole account says so. Unless the refusal names a field, three turns
    are first sent singly, and if each meets the same refusal, the rest are not sent.
    """

    def send(part: list[BatchedTurnRow]) -> PermanentModelError | None:
        error = _try_batch(engine, api, job, part)
        if error and (len(part) == 1 or not _may_be_about_content(error)):
            _fail(engine, part, error, is_shared=len(part) > 1)
        return error

    def halve(part: list[BatchedTurnRow]) -> None:
        for half in filter(None, (part[: len(part) // 2], part[len(part) // 2 :])):
            if _may_be_about_content(send(half)) and len(half) > 1:
                halve(half)

    refusal = send(turns)
    if not (_may_be_about_content(refusal) and len(turns) > 1):
        return
    assert isinstance(refusal, RequestRefused)
    if refusal.error.is_about_content:
        halve(turns)
        return
    samples = sorted({0, len(turns) // 2, len(turns) - 1})
    alone = [send([turns[index]]) for index in samples]
    rest = [turn for index, turn in enumerate(turns) if index not in samples]
    if all(isinstance(each, RequestRefused) and each.error == refusal.error for each in alone):
        _fail(engine, rest, refusal, is_shared=True)
    else:
        halve(rest)


def _may_be_about_content(error: PermanentModelError | None) -> bool:
    return isinstance(error, RequestRefused) and error.error.may_be_about_content


def _try_batch(
    engine: Engine, api: BatchesClient, job: JobRow, turns: list[BatchedTurnRow]
) -> PermanentModelError | None:
    """Returns why the turns were not accepted, or None once their batch is recorded."""
    try:
        with fail_after_max_delays(job):
            batch_id = api.submit(
                {t.custom_id: batched_turns.unpack(t.packed_request) for t in turns}
            )
    except PermanentModelError as error:
        return error
    log.info("batch.submitted", batch_id=batch_id, turns=len(turns))
    with engine.database.transaction() as tx:
        jobs.check(tx, job)
        batched_turns.mark_sent(tx, [turn.custom_id for turn in turns], batch_id)
        first_look = tx.now + min(engine.database.sweep, _SLOWEST_POLL)
        jobs.enqueue(tx, POLL_JOB, batch_id, due_at=first_look)
    return None


def _fail(
    engine: Engine, turns: list[BatchedTurnRow], error: PermanentModelError, *, is_shared: bool
) -> None:
    """The API's words about a batch that `is_shared` may quote another tenant's request."""
    detail = error.detail
    quotes_nobody = isinstance(error, RequestRefused) and error.error.is_spend_limit
    if is_shared and error.__cause__ and not quotes_nobody:
        log.warning("batch.refused", turns=len(turns), error=str(error))
        detail = "That was about a whole batch. The worker's log has more, as `batch.refused`."
    for turn in turns:
        batches.store_outcome(
            engine, turn.workflow_key, turn.custom_id, failed_outcome(error.cause, detail)
        )


def poll(engine: Engine, api: BatchesClient, job: JobRow) -> None:
    with engine.database.transaction() as tx:
        awaited = batched_turns.awaited_from(tx, job.key)
        age = batched_turns.age_of(tx, job.key)
    for_the_rest = retryable_outcome(f"Batch {job.key} had no result for this turn.")
    try:
        with fail_after_max_delays(job):
            if awaited and not api.has_ended(job.key):
                with engine.database.transaction() as tx:
                    delay = min(max(age, engine.database.sweep), _SLOWEST_POLL)
                    jobs.release(tx, job, delay, **FRESH)
                return
            for custom_id, outcome in api.outcomes(job.key) if awaited else ():
                if key := awaited.pop(custom_id, None):
                    batches.store_outcome(engine, key, custom_id, outcome)
    except PermanentModelError as error:
        for_the_rest = failed_outcome(
            error.cause, f"{error.detail} That was about batch {job.key}."
        )
    for custom_id, key in awaited.items():
        batches.store_outcome(engine, key, custom_id, for_the_rest)
    with engine.database.transaction() as tx:
        jobs.finish(tx, job)
