"""The web process's side of Slack. It answers within Slack's three seconds, whatever hangs."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from hitl.channels.slack import interactions, post_card
from hitl.channels.slack.client import SlackClient, SlackRefused
from hitl.channels.slack.interactions import (
    ACTIONS,
    Click,
    Dialog,
    FormErrors,
    Interaction,
    route_interaction,
)
from hitl.channels.slack.render import REASON_BLOCK_ID, SHOW_ALL, truncate
from hitl.channels.timer_thread import TimerThread
from hitl.engine import Engine
from hitl.errors import Conflict, HitlError, InvalidInput, NotFound
from hitl.jobs import RetryLater
from hitl.logs import log
from hitl.records import clicks
from hitl.settings import Settings

T = TypeVar("T")

PATIENCE_SECONDS = 2.0
"""The rest of the three is for the network."""

# A worker has usually shown the decision itself by then, and nothing more is needed.
_SHOW_PROCESSING_AFTER_SECONDS = 0.3
# In a burst, drawing every card would take the time in which clicks must be acknowledged.
_MOST_TO_SHOW = 3
THREADS = 32

_NOT_RECORDED = "That was not recorded, because of trouble on hitl's side. Try again."
_IN_DOUBT = (
    "That may not have been recorded, because hitl's database was too slow. "
    "If the card does not change, try again: it cannot count twice."
)
_NOT_OPENED = "Slack did not open the dialog, and nothing was recorded. Try again."


@dataclass(frozen=True)
class SlackReply:
    status: HTTPStatus = HTTPStatus.OK
    body: dict[str, Any] | None = None


@dataclass
class _Attempt:
    """How far the work has come, for the thread that may stop waiting for it."""

    deadline: float
    if_unfinished: str = _NOT_RECORDED


class SlackReceiver:
    """It starts no thread before its first click, so the caller may fork."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._slack = SlackClient.open(engine, settings)
        self._database = engine.database
        self._alarm = TimerThread()
        # Apart, so that what is stuck on one service never waits behind another's.
        self._work = ThreadPoolExecutor(THREADS, "slack-work")
        self._dialogs = ThreadPoolExecutor(THREADS, "slack-dialog")
        self._whispers = ThreadPoolExecutor(THREADS, "slack-whisper")

    def receive(self, payload: Any) -> SlackReply:
        """`payload` must be known to be Slack's."""
        sent = interactions.parse_interaction(payload)
        if sent is None or sent.action not in ACTIONS:
            return SlackReply()
        attempt = _Attempt(time.monotonic() + PATIENCE_SECONDS)
        try:
            dialog = _run_before_deadline(attempt, self._work, partial(self._take, sent, attempt))
            if dialog and sent.is_submission:
                return SlackReply(body={"response_action": "update", "view": dialog.view})
            if dialog:
                attempt.if_unfinished = _NOT_OPENED
                _run_before_deadline(attempt, self._dialogs, partial(self._open, sent, dialog))
        except (InvalidInput, Conflict, NotFound) as error:
            return self._turn_down(sent, error, HTTPStatus.OK)
        except (TimeoutError, HitlError) as error:
            log.warning("slack.click_lost", error=str(error) or "Timed out.", user=sent.user_id)
            trouble = HitlError(attempt.if_unfinished)
            return self._turn_down(sent, trouble, HTTPStatus.SERVICE_UNAVAILABLE)
        return SlackReply()

    def _take(self, sent: Interaction, attempt: _Attempt) -> Dialog | None:
        engine, people = self._slack.engine, self._slack.people
        result = route_interaction(engine, sent)
        # A click's sender is looked up by a worker, but a dialog would be open by then.
        needs_look_up = isinstance(result, Dialog) and sent.may_be_outsider
        if needs_look_up and not people.is_colleague(sent.user_id):
            result = route_interaction(engine, sent.model_copy(update={"is_outsider": True}))
        if isinstance(result, Dialog):
            return result
        self._record(result, attempt)
        return None

    def _record(self, click: Click, attempt: _Attempt) -> None:
        stored = click.model_dump(mode="json")
        with self._database.transaction() as tx:
            is_new = clicks.receive(tx, click.click_id, click.origin.review_id, stored)
            # In this order: whoever has been told "not recorded" must not see it count.
            attempt.if_unfinished = _IN_DOUBT
            if time.monotonic() >= attempt.deadline:
                raise TimeoutError
            # The commit is all that Slack's answer waits for. Redis comes after.
            messages, tx.to_publish = tx.to_publish, []
        if is_new:
            self._work.submit(self._database.publish, messages)
        if is_new and self._alarm.pending < _MOST_TO_SHOW:
            show = partial(post_card.show_processing, self._slack, click.origin)
            self._alarm.set(_SHOW_PROCESSING_AFTER_SECONDS, show)

    def _open(self, sent: Interaction, dialog: Dialog) -> None:
        self._slack.api.write("views.open", trigger_id=sent.trigger_id, view=dialog.view)

    def _turn_down(self, sent: Interaction, why: HitlError, status: HTTPStatus) -> SlackReply:
        """A dialog stays open, with all that was typed. For a press, Slack shows a 503 itself."""
        if sent.is_submission and sent.action != SHOW_ALL:
            errors = (
                why.errors
                if isinstance(why, FormErrors)
                else {REASON_BLOCK_ID: truncate(str(why), 300)}
            )
            return SlackReply(body={"response_action": "errors", "errors": errors})
        self._whispers.submit(self._whisper, sent, str(why))
        return SlackReply(status)

    def _whisper(self, sent: Interaction, words: str) -> None:
        try:
            self._slack.whisper(sent.origin, sent.user_id, words)
        except (SlackRefused, RetryLater) as error:
            log.warning("slack.refused", user=sent.user_id, error=str(error))


def _run_before_deadline(
    attempt: _Attempt, threads: ThreadPoolExecutor, work: Callable[[], T]
) -> T:
    """A frozen server answers no timeout of its own, so the waiting is done from outside."""
    future = threads.submit(work)
    try:
        return future.result(max(attempt.deadline - time.monotonic(), 0))
    finally:
        future.cancel()
