"""One streamed request to the Messages API. It is never retried here: jobs do that, durably."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hitl.errors import HitlError
from hitl.jobs import MAX_DELAYS, Postponed
from hitl.loop.reply import Json, Reply, reply_from
from hitl.store.tables import JobRow
from hitl.text import cut

if TYPE_CHECKING:
    import anthropic

_PASSING_STATUSES = {408, 409, 429}
# An error in the middle of a stream has the status 200, so only its type tells.
PASSING_TYPES = {"overloaded_error", "rate_limit_error", "api_error", "timeout_error"}
_LONGEST_RETRY_AFTER = 3600


class Unanswerable(HitlError):
    """Asking again would not help."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(f"{cause}. {detail}")
        self.cause, self.detail = cause, detail


Model = Callable[[Json], Reply]
"""Answers a request body, or raises `Postponed` or `Unanswerable`."""


class Claude:
    def __init__(self, client: "anthropic.Anthropic | None" = None) -> None:
        import anthropic

        self._client = client or anthropic.Anthropic(max_retries=0)

    def __call__(self, request: Json) -> Reply:
        with self.calling() as client, client.messages.create(**request, stream=True) as stream:
            reply = reply_from(event.to_dict(warnings=False) for event in stream)
        if reply is None:
            raise Postponed("The Messages API ended its stream before the reply was whole.")
        return reply

    @contextmanager
    def calling(self) -> Iterator["anthropic.Anthropic"]:
        """Turns the SDK's errors into `Postponed` or `Unanswerable`."""
        import anthropic
        import httpx2

        self._require_key()
        try:
            yield self._client
        except httpx2.TransportError as error:  # The SDK does not wrap a download that breaks off.
            raise Postponed(f"The Messages API broke off its answer: {error}") from error
        except anthropic.APIConnectionError as error:
            raise Postponed(f"The Messages API cannot be reached: {error.message}") from error
        except anthropic.APIStatusError as error:
            raise _meaning_of(error) from error
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise Postponed("The Messages API sent an event that is not JSON.") from error

    def _require_key(self) -> None:
        key = self._client.api_key or self._client.auth_token
        remedy = "Set ANTHROPIC_API_KEY, restart the workers, then retry."
        if not (key or self._client.credentials):
            raise Unanswerable("There is no API key", remedy)
        # It would fail like a lost connection, and be tried for hours.
        if key and not (key.isascii() and key.isprintable() and key == key.strip()):
            raise Unanswerable("The API key has a stray space or other character", remedy)


@contextmanager
def within_patience(job: JobRow) -> Iterator[None]:
    """Once a job has been postponed for hours, it is time to say so."""
    try:
        yield
    except Postponed as why:
        if job.delays < MAX_DELAYS:
            raise
        raise Unanswerable("The Messages API has not answered for hours", str(why)) from why


def _meaning_of(error: "anthropic.APIStatusError") -> Postponed | Unanswerable:
    status = error.status_code
    match error.body:
        case {"error": {"message": str(message)}}:
            said = cut(message, 1000)
        case _:
            said = cut(error.message, 1000)
    if error.request_id:
        said += f" (request {error.request_id})"
    kind = error.type or f"status {status}"
    if status in _PASSING_STATUSES or status >= 500 or error.type in PASSING_TYPES:
        busy = f"The Messages API is busy ({kind}): {said}"
        return Postponed(busy, at_least=_retry_after(error))
    return Unanswerable(f"The Messages API refused the request ({kind})", said)


def _retry_after(error: "anthropic.APIStatusError") -> float:
    try:
        seconds = float(error.response.headers.get("retry-after", 0))
    except ValueError:
        return 0
    return min(seconds, _LONGEST_RETRY_AFTER) if seconds > 0 else 0
