"""One streamed request to the Messages API. It is never retried here: jobs do that, durably."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hitl.engine.converse import Usage
from hitl.errors import HitlError
from hitl.jobs import Postponed
from hitl.text import cut, sendable_json

if TYPE_CHECKING:
    import anthropic

UNREADABLE = "unreadable_tool_call"
"""Our own stop reason, for a reply whose params are not JSON."""

_PASSING_STATUSES = {408, 409, 429}
# An error in the middle of a stream has the status 200, so only its type tells.
_PASSING_TYPES = {"overloaded_error", "rate_limit_error", "api_error", "timeout_error"}
_LONGEST_RETRY_AFTER = 3600


@dataclass(frozen=True)
class Reply:
    blocks: list[dict[str, Any]]
    stop_reason: str
    usage: Usage = field(default_factory=Usage)
    stop_details: dict[str, Any] | None = None


class Unanswerable(HitlError):
    """Asking again would not help."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(f"{cause}. {detail}")
        self.cause, self.detail = cause, detail


Model = Callable[[dict[str, Any]], Reply]
"""Answers a request body, or raises `Postponed` or `Unanswerable`."""


class Claude:
    def __init__(self, client: "anthropic.Anthropic | None" = None) -> None:
        import anthropic

        self._client = client or anthropic.Anthropic(max_retries=0)

    def __call__(self, request: dict[str, Any]) -> Reply:
        import anthropic

        client = self._client
        if not (client.api_key or client.auth_token or client.credentials):
            raise Unanswerable("There is no API key", "Set ANTHROPIC_API_KEY, then retry.")
        try:
            return self._stream(request)
        except anthropic.APIConnectionError as error:
            raise Postponed(f"The Messages API cannot be reached: {error.message}") from error
        except anthropic.APIStatusError as error:
            raise _meaning_of(error) from error

    def _stream(self, request: dict[str, Any]) -> Reply:
        with self._client.messages.stream(**request) as stream:
            try:
                finished = "message_stop" in {event.type for event in stream}
            except ValueError:
                return Reply([], UNREADABLE, _usage_of(stream.current_message_snapshot))
            if not (finished and (message := stream.current_message_snapshot).stop_reason):
                raise Postponed("The Messages API ended its stream before the reply was whole.")
        return Reply(
            sendable_json([block.to_dict(mode="json") for block in message.content]),
            message.stop_reason,
            _usage_of(message),
            message.stop_details.to_dict(mode="json") if message.stop_details else None,
        )


def _usage_of(message: "anthropic.types.Message") -> Usage:
    usage = message.usage
    read = usage.cache_read_input_tokens or 0
    everything = usage.input_tokens + read + (usage.cache_creation_input_tokens or 0)
    return Usage(input=everything, output=usage.output_tokens, cache_read=read)


def _meaning_of(error: "anthropic.APIStatusError") -> Postponed | Unanswerable:
    status, said = error.status_code, cut(error.message, 1000)
    if status in _PASSING_STATUSES or status >= 500 or error.type in _PASSING_TYPES:
        return Postponed(f"The Messages API is busy: {said}", at_least=_retry_after(error))
    return Unanswerable(f"The Messages API refused the request ({error.type or status})", said)


def _retry_after(error: "anthropic.APIStatusError") -> float:
    try:
        seconds = float(error.response.headers.get("retry-after", 0))
    except ValueError:
        return 0
    return min(seconds, _LONGEST_RETRY_AFTER) if seconds > 0 else 0
